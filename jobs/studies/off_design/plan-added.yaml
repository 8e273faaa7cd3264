# More builds, in place of those that found no steady flow.
label: added
baseline: false
count: 19
seed: 5
inputs:
  rpm: 8116.902
  throttle: -0.04
  clearance.R1: [0.000735, 0.002205]
  clearance.S1: [0.000685, 0.002055]
  clearance.R2: [0.000640, 0.001920]
  clearance.S2: [0.000600, 0.001800]
  clearance.R3: [0.000560, 0.001680]
  clearance.S3: [0.000525, 0.001575]
  viscosity.R1: [1, 3]
  viscosity.S1: [1, 3]
  viscosity.R2: [1, 3]
  viscosity.S2: [1, 3]
  viscosity.R3: [1, 3]
  viscosity.S3: [1, 3]
