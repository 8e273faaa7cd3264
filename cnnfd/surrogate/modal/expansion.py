"""A row's Gaussian processes in a form that is quick to evaluate: a linear function plus a few Cauchy kernels.

A process's mean has three kernels for every example of every like row, and a prediction takes it several times for
each row. So it is matched, at many probes and to within a fraction of its own uncertainty, by far fewer kernels.
They are chosen one at a time, each to cut the misfit most (orthogonal least squares).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from cnnfd.surrogate.kernel import cholesky_factor

TOLERANCE = 0.2  # the rms misfit that is left, over the process's standard deviation
KERNELS_A_FEATURE, FEWEST_ALLOWED = 2, 60  # the most kernels that an expansion may have
RIDGE = 1e-10  # on a kernel's weight: it keeps them from cancelling one another to more digits than there are
LINEAR_RIDGE = 1e-7  # on a slope: inputs that depend on one another differ by their rounding


class Kernels(NamedTuple):
    """Cauchy kernels. Arrays have the cases on their last axis, which is the quickest order for many small steps."""

    directions: np.ndarray  # (direction, feature), on which the features are projected
    metrics: np.ndarray  # (metric, feature + direction): weights on the squares of the features and their projections
    # (kernel, metric + 1 + feature): a kernel is one over this times (each metric's sum of squares, 1, features)
    denominators: np.ndarray

    @classmethod
    def at(cls, centres: np.ndarray, directions: np.ndarray, metrics: np.ndarray) -> "Kernels":
        """One for each of the `centres` (centre, feature) with each of the metrics."""
        axes = np.vstack([np.eye(centres.shape[1]), directions])
        along = centres @ axes.T
        blocks = [
            np.column_stack([np.tile(choice, (len(centres), 1)), 1 + along**2 @ metric, -2 * along * metric @ axes])
            for choice, metric in zip(np.eye(len(metrics)), metrics, strict=True)
        ]
        return cls(directions, metrics, np.vstack(blocks))

    def terms(self, features: np.ndarray) -> np.ndarray:
        """(1 + feature + kernel, case): one, the `features` (feature, case), and each kernel's value there."""
        squares, end = len(self.metrics), self.denominators.shape[1]
        terms = np.empty((end + len(self.denominators), features.shape[1]))
        along = np.empty((self.metrics.shape[1], features.shape[1]))
        np.square(features, out=along[: len(features)])
        np.square(self.directions @ features, out=along[len(features) :])
        np.matmul(self.metrics, along, out=terms[:squares])
        terms[squares], terms[squares + 1 : end] = 1, features
        kernels = np.matmul(self.denominators, terms[:end], out=terms[end:])
        np.divide(1.0, kernels, out=kernels)  # twice as quick as np.reciprocal
        return terms[squares:]


def matched(
    candidates: Kernels, probes: np.ndarray, values: np.ndarray, deviation: np.ndarray, scale: np.ndarray
) -> Kernels:
    """The fewest of the `candidates` that match `values` (probe, output) at `probes` (probe, feature).

    A value's standard deviation is its probe's `deviation` times its output's `scale`.
    """
    linear = 1 + probes.shape[1]
    terms = candidates.terms(probes.T) / deviation
    targets = (values - values.mean(axis=0)) / scale / deviation[:, None]
    gram = _ridged(terms @ terms.T, linear)
    moments = terms @ targets

    # A Cholesky factorisation of the Gram matrix, whose pivots after the linear terms are chosen for their gain.
    most = max(KERNELS_A_FEATURE * probes.shape[1], FEWEST_ALLOWED)
    factor = np.zeros((min(linear + most, len(gram)), len(gram)))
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
    return candidates._replace(denominators=candidates.denominators[np.array(chosen[linear:], int) - linear])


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
