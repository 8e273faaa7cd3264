# Builds at the design point: clearance in m, and a factor on viscosity that stands in for roughness.
label: build
count: 100
seed: 21
inputs:
  rpm: 8116.902
  throttle: -0.04
  offset.stagger.IGV: 0
  offset.stagger.S1: 0
  offset.stagger.S2: 0
  clearance.R1: [0.000925, 0.002775]
  clearance.S1: [0.000865, 0.002595]
  clearance.R2: [0.000810, 0.002430]
  clearance.S2: [0.000760, 0.002280]
  clearance.R3: [0.000715, 0.002145]
  clearance.S3: [0.000675, 0.002025]
  clearance.R4: [0.000635, 0.001905]
  clearance.S4: [0.000595, 0.001785]
  clearance.R5: [0.000565, 0.001695]
  clearance.S5: [0.000530, 0.001590]
  clearance.R6: [0.000505, 0.001515]
  clearance.S6: [0.000475, 0.001425]
  clearance.R7: [0.000450, 0.001350]
  clearance.S7: [0.000430, 0.001290]
  clearance.R8: [0.000410, 0.001230]
  clearance.S8: [0.000390, 0.001170]
  clearance.R9: [0.000370, 0.001110]
  clearance.S9: [0.000350, 0.001050]
  clearance.R10: [0.000335, 0.001005]
  clearance.S10: [0.000320, 0.000960]
  viscosity.R1: [1, 3]
  viscosity.S1: [1, 3]
  viscosity.R2: [1, 3]
  viscosity.S2: [1, 3]
  viscosity.R3: [1, 3]
  viscosity.S3: [1, 3]
  viscosity.R4: [1, 3]
  viscosity.S4: [1, 3]
  viscosity.R5: [1, 3]
  viscosity.S5: [1, 3]
  viscosity.R6: [1, 3]
  viscosity.S6: [1, 3]
  viscosity.R7: [1, 3]
  viscosity.S7: [1, 3]
  viscosity.R8: [1, 3]
  viscosity.S8: [1, 3]
  viscosity.R9: [1, 3]
  viscosity.S9: [1, 3]
  viscosity.R10: [1, 3]
  viscosity.S10: [1, 3]
