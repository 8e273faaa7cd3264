"""How well the training cases pin down a new one, as the kernel of a process for the machine's total loss.

It ranks cases by likely error, says how alike two cases' errors are, and shows where another case would teach most.
"""

import numpy as np

from cnnfd.surrogate.encoding import LOSS
from cnnfd.surrogate.gaussian_process import MOST_CASES, GaussianProcess
from cnnfd.surrogate.method import Problem

WITNESSES = 1024
OPERATING, BUILD = 0.5, -0.5  # prior relevance


def fit_doubt(problem: Problem, features: np.ndarray, codes: np.ndarray) -> GaussianProcess:
    loss = codes[:, LOSS].sum(axis=1)
    rows = np.sort(np.random.default_rng(0).permutation(len(features))[:MOST_CASES])
    relevance = np.where(problem.is_operating, OPERATING, BUILD)
    return GaussianProcess.fit(
        features[rows],
        np.arcsinh(loss[rows, None] / 0.01),
        relevance,
        is_operating=problem.is_operating,
        witnesses=WITNESSES,
    )
