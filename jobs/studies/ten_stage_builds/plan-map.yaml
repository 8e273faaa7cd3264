# The nominal build's map, from 89.5 to 103.5 % speed. The vanes are set off from schedule.csv, in degrees.
label: point
baseline: false
count: 30
seed: 22
inputs:
  rpm: [7264.627, 8400.994]
  throttle: [-0.18, 0.04]
  offset.stagger.IGV: [-2, 2]
  offset.stagger.S1: [-1.5, 1.5]
  offset.stagger.S2: [-1, 1]
  clearance.R1: 0.001850
  clearance.S1: 0.001730
  clearance.R2: 0.001620
  clearance.S2: 0.001520
  clearance.R3: 0.001430
  clearance.S3: 0.001350
  clearance.R4: 0.001270
  clearance.S4: 0.001190
  clearance.R5: 0.001130
  clearance.S5: 0.001060
  clearance.R6: 0.001010
  clearance.S6: 0.000950
  clearance.R7: 0.000900
  clearance.S7: 0.000860
  clearance.R8: 0.000820
  clearance.S8: 0.000780
  clearance.R9: 0.000740
  clearance.S9: 0.000700
  clearance.R10: 0.000670
  clearance.S10: 0.000640
  viscosity.R1: 2
  viscosity.S1: 2
  viscosity.R2: 2
  viscosity.S2: 2
  viscosity.R3: 2
  viscosity.S3: 2
  viscosity.R4: 2
  viscosity.S4: 2
  viscosity.R5: 2
  viscosity.S5: 2
  viscosity.R6: 2
  viscosity.S6: 2
  viscosity.R7: 2
  viscosity.S7: 2
  viscosity.R8: 2
  viscosity.S8: 2
  viscosity.R9: 2
  viscosity.S9: 2
  viscosity.R10: 2
  viscosity.S10: 2
