"""The default method: Gaussian processes for the rows, stacked, and for the modes of the flow on each plane."""
