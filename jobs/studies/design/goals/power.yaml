# The least power for nearly the baseline's duty.
minimise: power
vary: {inlet_angle: range, camber: range, chord: range}
limits:
  - {quantity: mass_flow, min_change: -2 %}
  - {quantity: pressure_ratio, min_change: -1.5 %}
