"""The physics: pure functions of NumPy or torch arrays, in SI units."""
