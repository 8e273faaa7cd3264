# The most flow that costs no efficiency.
maximise: mass_flow
vary: {inlet_angle: range, camber: range, chord: range}
limits:
  - {quantity: polytropic_efficiency, min_change: 0 pt}
