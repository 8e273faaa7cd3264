# Changes from the nominal build at the same point, since CFD and test differ by more than builds do.
limits:
  - {quantity: polytropic_efficiency, point: design, min_change: -0.1 pt}
  - {quantity: mass_flow, point: design, min_change: -0.5 %, max_change: 0.5 %}
