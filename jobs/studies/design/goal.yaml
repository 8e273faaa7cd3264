# The most efficient blading that keeps the baseline's duty.
maximise: polytropic_efficiency
vary: {inlet_angle: range, camber: range, chord: range}
limits:
  - {quantity: mass_flow, min_change: -1 %, max_change: 1 %}
  - {quantity: pressure_ratio, min_change: -0.5 %}
