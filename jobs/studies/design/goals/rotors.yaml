# The most efficient rotors that pass more flow.
maximise: polytropic_efficiency
vary: {inlet_angle.R1: range, inlet_angle.R2: range, inlet_angle.R3: range, camber.R1: range, camber.R2: range, camber.R3: range}
limits:
  - {quantity: mass_flow, min_change: 2 %}
