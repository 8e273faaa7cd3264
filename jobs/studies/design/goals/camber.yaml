# The highest pressure ratio from camber alone.
maximise: pressure_ratio
vary: {camber: range}
limits:
  - {quantity: polytropic_efficiency, min_change: -0.2 pt}
