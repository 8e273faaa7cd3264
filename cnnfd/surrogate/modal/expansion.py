"""A row's Gaussian processes in a form that is quick to evaluate: a linear function plus a few Cauchy kernels.

A process's mean has three kernels for every example of every like row, and a prediction takes it several times for
each row. So it is matched, at many probes and to within a fraction of its own uncertainty, by far fewer kernels.
They are chosen one at a time, each to cut the misfit most (orthogonal least squares).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from cnnfd.surrogate.kernel import cholesky_factor
from cnnfd.surrogate.layout import Layout

TOLERANCE = 0.15  # the rms misfit that is left, over the process's standard deviation
MOST_KERNELS = 160
RIDGE = 1e-10  # on a kernel's weight: it keeps them from cancelling one another to more digits than there are
LINEAR_RIDGE = 1e-7  # on a slope: inputs that depend on one another differ by their rounding


@dataclass(frozen=True)
class Expansion:
    """Its arrays have the cases on their last axis, which is the quickest order for many small steps."""

    denominators: np.ndarray  # (kernel, 1 + 2 feature): each kernel is one over this times (1, features, features^2)
    weights: np.ndarray  # (output, 1 + feature + kernel)

    def terms(self, features: np.ndarray) -> np.ndarray:
        """(1 + feature + kernel, case): what the weights multiply, at `features` (feature, case)."""
        return terms_of(self.denominators, features)


EXPANSION_LAYOUT = Layout(Expansion, denominators="denominators", weights="weights")


def terms_of(denominators: np.ndarray, features: np.ndarray) -> np.ndarray:
    """As `Expansion.terms`."""
    width, count = features.shape
    terms = np.empty((1 + width + len(denominators), count))
    terms[0] = 1
    terms[1 : 1 + width] = features
    kernels = terms[1 + width :]
    np.matmul(denominators, np.concatenate([terms[: 1 + width], np.square(features)]), out=kernels)
    np.reciprocal(kernels, out=kernels)
    return terms


def matched(
    candidates: np.ndarray, probes: np.ndarray, values: np.ndarray, deviation: np.ndarray, scale: np.ndarray
) -> Expansion:
    """The expansion that matches `values` (probe, output) at `probes` (probe, feature), from `candidates`' kernels.

    A value's standard deviation is its probe's `deviation` times its output's `scale`.
    """
    linear = 1 + probes.shape[1]
    terms = terms_of(candidates, probes.T) / deviation
    targets = (values - values.mean(axis=0)) / scale / deviation[:, None]
    gram = _ridged(terms @ terms.T, linear)
    moments = terms @ targets

    # A Cholesky factorisation of the Gram matrix, whose pivots after the linear terms are chosen for their gain.
    factor = np.zeros((linear + min(MOST_KERNELS, len(candidates)), len(gram)))
    norms, misfit, chosen = gram.diagonal().copy(), (targets**2).sum(), []
    for step in range(len(factor)):
        if step >= linear and misfit < TOLERANCE**2 * targets.size:
            break
        best = step if step < linear else int(((moments**2).sum(axis=1) / norms).argmax())
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / np.sqrt(norms[best])
        gain = moments[best] / np.sqrt(norms[best])
        moments -= np.outer(factor[step], gain)
        misfit -= gain @ gain
        norms -= factor[step] ** 2
        norms[best] = np.inf
        chosen.append(best)
    denominators = candidates[np.array(chosen[linear:], int) - linear]
    return Expansion(denominators, least_squares(terms_of(denominators, probes.T), values, deviation, linear - 1))


def least_squares(terms: np.ndarray, values: np.ndarray, deviation: np.ndarray, features: int) -> np.ndarray:
    """The weights on `terms` (term, probe) that best match `values` (probe, output), given each probe's `deviation`."""
    terms, targets = terms / deviation, (values - values.mean(axis=0)) / deviation[:, None]
    factor = cholesky_factor(_ridged(terms @ terms.T, 1 + features))
    weights = cho_solve((factor, True), terms @ targets).T
    weights[:, 0] += values.mean(axis=0)
    return np.ascontiguousarray(weights)


def _ridged(gram: np.ndarray, linear: int) -> np.ndarray:
    ridge = np.full(len(gram), RIDGE)
    ridge[1:linear] = LINEAR_RIDGE
    return np.asarray(gram + np.diag(ridge * gram[0, 0]))
