"""The error process: a Gaussian process for the machine's total loss, of which only the variances are used.

It ranks cases by likely error, says how alike two cases' errors are, and shows where another case would teach most.
"""

import numpy as np

from cnnfd.surrogate.encoding import LOSS
from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.gaussian_process import MOST_CASES, GaussianProcess

ACTIVE_SIZE = 1024
OPERATING, BUILD = 0.5, -0.5  # prior relevance
LEAST_LOSS = 0.01  # above this the loss is learnt on a log scale


def fit_error_process(problem: Problem, features: np.ndarray, row_coefficients: np.ndarray) -> GaussianProcess:
    """From `features` (case, feature) and `row_coefficients` (case, coefficient, plane)."""
    loss = row_coefficients[:, LOSS].sum(axis=1)
    rows = np.sort(np.random.default_rng(0).permutation(len(features))[:MOST_CASES])
    return GaussianProcess.fit(
        features[rows],
        np.arcsinh(loss[rows, None] / LEAST_LOSS),
        np.where(problem.is_operating, OPERATING, BUILD),
        is_operating=problem.is_operating,
        active_size=ACTIVE_SIZE,
    )
