# The map of a third build, solved after every choice in the methods had been made. It is only ever scored.
label: third
baseline: false
count: 1
seed: 11
inputs:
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
speed_lines:
  - {rpm: 6493.522, throttle: [-0.4, 0.1], points: 4}
  - {rpm: 6899.367, throttle: [-0.38, 0.08], points: 4}
  - {rpm: 7305.212, throttle: [-0.35, 0.06], points: 4}
  - {rpm: 7711.057, throttle: [-0.32, 0.04], points: 4}
  - {rpm: 8116.902, throttle: [-0.28, 0.02], points: 4}
  - {rpm: 8319.825, throttle: [-0.26, 0], points: 4}
  - {rpm: 8522.747, throttle: [-0.25, -0.02], points: 4}
