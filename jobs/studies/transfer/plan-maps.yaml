# Eight builds of the second compressor, the nominal one among them, at 95, 100 and 105 % speed.
count: 7
seed: 4
inputs:
  clearance.R1: [0.000690, 0.002070]
  clearance.S1: [0.000650, 0.001950]
  clearance.R2: [0.000615, 0.001845]
  clearance.S2: [0.000580, 0.001740]
  viscosity.R1: [1, 3]
  viscosity.S1: [1, 3]
  viscosity.R2: [1, 3]
  viscosity.S2: [1, 3]
speed_lines:
  - {rpm: 9731.601, throttle: [-0.3, 0.13], points: 8}
  - {rpm: 10243.791, throttle: [-0.28, 0.1], points: 9}
  - {rpm: 10755.981, throttle: [-0.25, 0.06], points: 8}
