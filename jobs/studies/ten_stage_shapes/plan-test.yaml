# Other blade shapes from the same ranges. They are only ever scored.
label: test
baseline: false
count: 20
seed: 25
inputs:
  rpm: 8116.902
  throttle: -0.06
  inlet_angle.IGV: {low: -2, high: 2, sections: 5}
  camber.IGV: {low: -2, high: 2, sections: 5}
  chord.IGV: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R1: {low: -2, high: 2, sections: 5}
  camber.R1: {low: -2, high: 2, sections: 5}
  chord.R1: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S1: {low: -2, high: 2, sections: 5}
  camber.S1: {low: -2, high: 2, sections: 5}
  chord.S1: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R2: {low: -2, high: 2, sections: 5}
  camber.R2: {low: -2, high: 2, sections: 5}
  chord.R2: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S2: {low: -2, high: 2, sections: 5}
  camber.S2: {low: -2, high: 2, sections: 5}
  chord.S2: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R3: {low: -2, high: 2, sections: 5}
  camber.R3: {low: -2, high: 2, sections: 5}
  chord.R3: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S3: {low: -2, high: 2, sections: 5}
  camber.S3: {low: -2, high: 2, sections: 5}
  chord.S3: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R4: {low: -2, high: 2, sections: 5}
  camber.R4: {low: -2, high: 2, sections: 5}
  chord.R4: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S4: {low: -2, high: 2, sections: 5}
  camber.S4: {low: -2, high: 2, sections: 5}
  chord.S4: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R5: {low: -2, high: 2, sections: 5}
  camber.R5: {low: -2, high: 2, sections: 5}
  chord.R5: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S5: {low: -2, high: 2, sections: 5}
  camber.S5: {low: -2, high: 2, sections: 5}
  chord.S5: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R6: {low: -2, high: 2, sections: 5}
  camber.R6: {low: -2, high: 2, sections: 5}
  chord.R6: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S6: {low: -2, high: 2, sections: 5}
  camber.S6: {low: -2, high: 2, sections: 5}
  chord.S6: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R7: {low: -2, high: 2, sections: 5}
  camber.R7: {low: -2, high: 2, sections: 5}
  chord.R7: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S7: {low: -2, high: 2, sections: 5}
  camber.S7: {low: -2, high: 2, sections: 5}
  chord.S7: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R8: {low: -2, high: 2, sections: 5}
  camber.R8: {low: -2, high: 2, sections: 5}
  chord.R8: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S8: {low: -2, high: 2, sections: 5}
  camber.S8: {low: -2, high: 2, sections: 5}
  chord.S8: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R9: {low: -2, high: 2, sections: 5}
  camber.R9: {low: -2, high: 2, sections: 5}
  chord.R9: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S9: {low: -2, high: 2, sections: 5}
  camber.S9: {low: -2, high: 2, sections: 5}
  chord.S9: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.R10: {low: -2, high: 2, sections: 5}
  camber.R10: {low: -2, high: 2, sections: 5}
  chord.R10: {low: 0.9, high: 1.1, sections: 5}
  inlet_angle.S10: {low: -2, high: 2, sections: 5}
  camber.S10: {low: -2, high: 2, sections: 5}
  chord.S10: {low: 0.9, high: 1.1, sections: 5}
