"""The next CFD cases to run: one at a time, each the one that would cut the mean variance most."""

import numpy as np
from scipy.linalg.blas import dger

from cnnfd.surrogate.model import Model


def suggest(model: Model, candidates: np.ndarray, count: int) -> tuple[list[int], list[float]]:
    """Which of the candidates (case, input) to run, in order, and the share of the uncertainty left after each.

    The candidates also stand for where the model will be used.
    """
    covariance, noise = model.error_covariance(candidates)
    chosen: list[int] = []
    left, before = [], np.trace(covariance)
    for _ in range(count):
        variance = covariance.diagonal().clip(0) + noise
        gain = np.einsum("ij,ij->j", covariance, covariance) / variance
        gain[chosen] = -1
        chosen.append(best := int(gain.argmax()))
        column = covariance[:, best].copy()
        covariance = dger(-1 / variance[best], column, column, a=covariance, overwrite_a=True)
        left.append(float(np.sqrt(max(np.trace(covariance), 0) / before)))
    return chosen, left
