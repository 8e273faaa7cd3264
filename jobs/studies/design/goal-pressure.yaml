# The highest pressure ratio that costs no efficiency.
maximise: pressure_ratio
vary: {inlet_angle: range, camber: range, chord: range}
limits:
  - {quantity: polytropic_efficiency, min_change: 0 pt}
