"""The surrogate: `Model`, and the two methods behind it."""
