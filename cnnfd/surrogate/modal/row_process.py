"""The Gaussian process of some like rows, once it has seen their examples.

It is exact within a row. Between rows, the shared part passes through a few hundred inducing points (the partially
independent conditional, or PIC), so the cost grows only in step with the number of rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from cnnfd.surrogate.kernel import add_noise, cholesky_factor, triangular_inverse
from cnnfd.surrogate.modal.row_kernel import JITTER, LikeRows, RowKernel, tuned_kernel

MOST_CANDIDATES, MOST_INDUCING_POINTS = 900, 320
DRAWS = 16  # of the shared part's error


class Posterior(NamedTuple):
    """What the process says of one row at some probes, in the targets' units. Errors are for unit amplitude."""

    mean: np.ndarray  # (probe, output), without the remote term
    remote_slopes: np.ndarray  # (input, output)
    amplitude: np.ndarray  # (output,)
    variance: np.ndarray  # (probe,), with the noise
    draws: np.ndarray  # (probe, draw): of the part of the error that like rows share.


@dataclass(frozen=True)
class SharedBasis:
    """Functions whose products give the kernel's shared part, as far as the inducing points show it."""

    kernel: RowKernel
    inducing_points: np.ndarray  # (point, feature)
    inverse_factor: np.ndarray

    @classmethod
    def of(cls, kernel: RowKernel, features: np.ndarray) -> "SharedBasis":
        """Takes the most informative of the examples `features` (example, feature) for inducing points."""
        candidates = np.random.default_rng(0).permutation(features)[:MOST_CANDIDATES]
        covariance = kernel.cauchy(candidates, candidates, kernel.metric)
        factor, pivots, rank, _ = dpstrf(covariance.T, tol=1e-8, lower=True)
        count = min(rank, MOST_INDUCING_POINTS)
        inverse = triangular_inverse(np.tril(factor[:count, :count]))
        return cls(kernel, candidates[pivots[:count] - 1], inverse)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        curved = self.kernel.cauchy(features, self.inducing_points, self.kernel.metric) @ self.inverse_factor.T
        return np.hstack([features * np.sqrt(self.kernel.slopes), curved * np.sqrt(self.kernel.shared)])


class RowProcess:
    """Fits `targets` (row, case, output). The outputs share a kernel, and count by `weights` in tuning it."""

    def __init__(self, rows: LikeRows, targets: np.ndarray, weights: np.ndarray) -> None:
        self.rows, self.means = rows, targets.mean(axis=1)
        targets = targets - self.means[:, None]
        spread = np.sqrt((targets**2).mean(axis=(0, 1)))
        varies = spread > 1e-10 * np.abs(self.means).max(axis=0)
        self.kernel = tuned_kernel(rows, targets / np.where(varies, spread, 1), weights * varies)
        self._basis = SharedBasis.of(self.kernel, np.concatenate(rows.features))

        # Each row's examples, whitened by all of its covariance that the shared basis leaves.
        self._values = [self._basis(features) for features in rows.features]
        self._factors = []
        for row, (features, values) in enumerate(zip(rows.features, self._values, strict=True)):
            covariance = self._unshared(row, features, rows.inputs, values)
            self._factors.append(cholesky_factor(add_noise(covariance, self.kernel.noise[row], JITTER).T))
        self._whitened_values = [self._whitened(row, values) for row, values in enumerate(self._values)]
        whitened_targets = [self._whitened(row, values) for row, values in enumerate(targets)]

        # The shared basis's weights have a unit normal prior, which makes this a ridge regression.
        design, observed = np.concatenate(self._whitened_values), np.concatenate(whitened_targets)
        identity = np.eye(design.shape[1])
        self._weight_root = triangular_inverse(cholesky_factor(design.T @ design + identity)).T
        self._weights = self._weight_root @ (self._weight_root.T @ (design.T @ observed))
        residuals = observed - design @ self._weights
        self._residuals = np.split(residuals, len(targets))
        self.amplitude = np.sqrt(((residuals**2).sum(axis=0) + (self._weights**2).sum(axis=0)) / len(residuals))

    def posterior(self, row: int, probes: np.ndarray, inputs: np.ndarray) -> Posterior:
        """At the row's features `probes` (probe, feature), in a machine with the features `inputs` (probe, input)."""
        values = self._basis(probes)
        whitened = self._whitened(row, self._unshared(row, probes, inputs, values).T).T
        remote = self._remote_variances(row)
        remote_slopes = self._whitened(row, self.rows.inputs * remote).T @ self._residuals[row]
        mean = self.means[row] + values @ self._weights + whitened @ self._residuals[row] - inputs @ remote_slopes

        prior = self.kernel.variance(row, probes) + inputs**2 @ remote - (values**2).sum(axis=1)
        own_variance = (prior - (whitened**2).sum(axis=1)).clip(0) + self.kernel.noise[row]
        shared_error = (values - whitened @ self._whitened_values[row]) @ self._weight_root
        normal = np.random.default_rng(0).normal(size=(shared_error.shape[1], DRAWS))
        variance = own_variance + (shared_error**2).sum(axis=1)
        return Posterior(mean, remote_slopes, self.amplitude, variance, shared_error @ normal)

    def _unshared(self, row: int, features: np.ndarray, inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The covariance with the row's examples, less what the shared basis with these `values` explains."""
        known = self.rows.features[row]
        covariance = self.kernel.own_terms(row, features, known)[0] + self.kernel.shared_part(features, known)
        covariance += (inputs * self._remote_variances(row)) @ self.rows.inputs.T
        covariance -= values @ self._values[row].T
        return np.asarray(covariance)

    def _remote_variances(self, row: int) -> np.ndarray:
        return np.asarray(self.kernel.remote_slopes @ self.rows.remote[row])

    def _whitened(self, row: int, values: np.ndarray) -> np.ndarray:
        return np.asarray(solve_triangular(self._factors[row], values, lower=True, check_finite=False))
