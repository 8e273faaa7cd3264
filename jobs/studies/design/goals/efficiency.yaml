# The highest efficiency at any duty.
maximise: polytropic_efficiency
vary: {inlet_angle: range, camber: range, chord: range}
