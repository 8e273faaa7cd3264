# How the example compressor's builds scatter: clearances in m, and vane rigging errors in degrees.
count: 2000
inputs:
  clearance.R1: {mean: 0.00147, deviation: 0.00015}
  clearance.S1: {mean: 0.00137, deviation: 0.00014}
  clearance.R2: {mean: 0.00128, deviation: 0.00013}
  clearance.S2: {mean: 0.0012, deviation: 0.00012}
  clearance.R3: {mean: 0.00112, deviation: 0.00011}
  clearance.S3: {mean: 0.00105, deviation: 0.0001}
  offset.stagger.IGV: [-0.5, 0.5]
  offset.stagger.S1: [-0.3, 0.3]
