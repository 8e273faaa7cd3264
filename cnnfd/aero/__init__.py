"""The physics: pure functions of NumPy or torch arrays, in SI units.

In the shapes that docstrings give, `...` stands for any leading axes, such as the cases.
docs/performance.md collects the equations.
"""
