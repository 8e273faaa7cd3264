# More geometries, in place of those that found no steady flow.
label: added
baseline: false
count: 30
seed: 6
inputs:
  rpm: 8116.902
  throttle: -0.12
  inlet_angle.IGV: {low: -3, high: 3, sections: 5}
  camber.IGV: {low: -3, high: 3, sections: 5}
  chord.IGV: {low: 0.85, high: 1.15, sections: 5}
  inlet_angle.R1: {low: -3, high: 3, sections: 5}
  camber.R1: {low: -3, high: 3, sections: 5}
  chord.R1: {low: 0.85, high: 1.15, sections: 5}
  inlet_angle.S1: {low: -3, high: 3, sections: 5}
  camber.S1: {low: -3, high: 3, sections: 5}
  chord.S1: {low: 0.85, high: 1.15, sections: 5}
  inlet_angle.R2: {low: -3, high: 3, sections: 5}
  camber.R2: {low: -3, high: 3, sections: 5}
  chord.R2: {low: 0.85, high: 1.15, sections: 5}
  inlet_angle.S2: {low: -3, high: 3, sections: 5}
  camber.S2: {low: -3, high: 3, sections: 5}
  chord.S2: {low: 0.85, high: 1.15, sections: 5}
  inlet_angle.R3: {low: -3, high: 3, sections: 5}
  camber.R3: {low: -3, high: 3, sections: 5}
  chord.R3: {low: 0.85, high: 1.15, sections: 5}
  inlet_angle.S3: {low: -3, high: 3, sections: 5}
  camber.S3: {low: -3, high: 3, sections: 5}
  chord.S3: {low: 0.85, high: 1.15, sections: 5}
