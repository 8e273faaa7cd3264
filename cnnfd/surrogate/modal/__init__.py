"""Gaussian processes on plane integrals and on proper orthogonal modes: the method for a few hundred cases."""
