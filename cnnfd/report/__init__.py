"""Tables in, plots and HTML out."""
