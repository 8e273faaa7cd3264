"""The covariance function of like rows, and the tuning of its hyperparameters.

An example is one row in one case. For two examples with the features a and b, from the rows r and s,

    k = shared C(a, b; l) + sum_i c_i a_i b_i
        + [r = s] (constant + own_r C(a, b; l_r) + map_r C(a, b; m) + sum_i d_i a_i b_i + remote + noise_r)

    C(a, b; l) = 1 / (1 + sum_i (a_i - b_i)^2 / l_i^2)

The first line is what like rows share, which carries a fit from few cases. The second is each row's own, which takes
over where there are many. C is the Cauchy kernel with a length scale for each feature (ARD). It is as accurate as a
Gaussian kernel here, and needs no exponential. The map term sees only the features of the operating point, so that
a sharp bend in a speed line does not shorten the other terms' length scales. `remote` is linear in other rows' inputs.

A row bends most along a few mixtures of its features, such as the incidence at its tip, which no length scale of a
single feature can follow. So C also sees the features' projections on a few directions, which are tuned with the rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve
from scipy.optimize import minimize

from cnnfd.surrogate.kernel import add_noise, cholesky_factor, inverse_covariance
from cnnfd.surrogate.regression import Ridge

CONSTANT = 10.0
JITTER = 1e-9
TUNING_EXAMPLES = 256  # in one covariance matrix, since each step of tuning costs the cube of this
LEAST_TUNING_CASES, MOST_TUNING_CASES = 128, 200
TUNING_STEPS = 20  # more predict no better
DIRECTIONS = 3
REMOTE_KINDS = 3  # an input of the row ahead, of the row behind, or of any other


class Prior(NamedTuple):
    """A log-normal prior on some hyperparameters. One whose median is zero stays zero."""

    median: np.ndarray
    deviation: float  # of each log
    common_freedom: float  # how much of a shift that all of them share goes unpenalised
    step: float  # the optimiser's unit
    furthest: float = 10.0  # that a log may move
    is_signed: bool = False  # then the prior is normal about zero, and the median is its unit


@dataclass(frozen=True)
class LikeRows:
    """The examples of some like rows."""

    features: np.ndarray  # (row, case, feature): about unit variance
    is_map: np.ndarray  # (feature,): true for the features of the map term
    is_throttle: np.ndarray  # (feature,): these are in no linear term
    is_curved: np.ndarray  # (feature,): true for those of the other two Cauchy terms
    inputs: np.ndarray  # (case, input): the features of the whole machine
    remote: np.ndarray  # (row, kind, input): true for the inputs that are remote in each of REMOTE_KINDS

    def of_cases(self, cases: np.ndarray) -> "LikeRows":
        """The same rows in some of the cases."""
        return replace(self, features=self.features[:, cases], inputs=self.inputs[cases])

    @cached_property
    def remote_products(self) -> np.ndarray:
        """(row, kind, case, case): the linear kernel of each kind of remote input."""
        return np.asarray((self.inputs * self.remote[:, :, None]) @ self.inputs.T)

    @cached_property
    def priors(self) -> list[Prior]:
        """One for each member of `RowKernel`, in its order."""
        count, _, width = self.features.shape
        even = ~self.is_throttle / width
        remote_inputs = self.remote.sum(axis=2).max(axis=0).clip(1)
        among_rows = 1 - 0.23 / count
        map_metric = np.where(self.is_throttle, 1 / 400, self.is_map / 4)
        return [
            Prior(np.outer(self.is_curved, np.ones(DIRECTIONS)), 0.45, 0.0, 0.6, 30.0, is_signed=True),
            Prior(np.pad(self.is_curved, (0, DIRECTIONS), constant_values=True) / (9 * width), 1.4, 0.85, 2.0, 8.0),
            Prior(np.ones((count, width + DIRECTIONS)), 1.4, 0.0, 2.0, 6.0),
            Prior(np.pad(map_metric, (0, DIRECTIONS)), 2.0, 0.0, 2.0, 8.0),
            Prior(even, 1.0, 0.85, 2.5),
            Prior(0.02 * even, 1.0, 0.85, 2.5),
            Prior(0.003 / remote_inputs, 2.5, 0.0, 2.5),
            Prior(np.ones(1), 2.5, 0.0, 2.5),
            Prior(np.full(count, 0.1), 1.2, among_rows, 2.5),
            Prior(np.full(count, 0.03), 1.5, 0.7, 2.5),
            Prior(np.full(count, 0.0025), 1.2, among_rows, 1.5),
        ]


class RowKernel(NamedTuple):
    """The hyperparameters, for an output of unit amplitude. A metric is the inverse square of each length scale."""

    directions: np.ndarray  # (feature, direction)
    metric: np.ndarray  # (feature + direction,)
    stretch: np.ndarray  # (row, feature + direction): each row's own metric over the shared one
    map_metric: np.ndarray  # (feature + direction,)
    slopes: np.ndarray  # (feature,): c
    own_slopes: np.ndarray  # (feature,): d
    remote_slopes: np.ndarray  # (kind,)
    shared: np.ndarray  # (1,)
    own: np.ndarray  # (row,)
    map: np.ndarray  # (row,)
    noise: np.ndarray  # (row,)

    def metrics(self, row: int) -> np.ndarray:
        """(3, feature + direction): those of the shared, the own and the map term."""
        return np.stack([self.metric, self.metric * self.stretch[row], self.map_metric])

    def extended(self, features: np.ndarray) -> np.ndarray:
        """The `features` (example, feature), followed by their projections on the directions."""
        return np.hstack([features, features @ self.directions])

    def cauchy(self, first: np.ndarray, second: np.ndarray, metric: np.ndarray) -> np.ndarray:
        """The Cauchy kernel (first, second) between two sets of features (example, feature)."""
        first, second = self.extended(first), self.extended(second)
        left = np.column_stack([first, 1 + first**2 @ metric, np.ones(len(first))])
        right = np.column_stack([-2 * second * metric, np.ones(len(second)), second**2 @ metric])
        denominator = left @ right.T
        return np.asarray(np.divide(1.0, denominator, out=denominator))

    def shared_part(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """What like rows share, between two sets of features (example, feature)."""
        return np.asarray(self.shared * self.cauchy(first, second, self.metric) + (first * self.slopes) @ second.T)

    def own_terms(self, row: int, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A row's own part without its remote term and its noise, and the two Cauchy kernels in it."""
        own, of_map = (self.cauchy(first, second, metric) for metric in self.metrics(row)[1:])
        total = (first * self.own_slopes) @ second.T + CONSTANT
        total += self.own[row] * own
        total += self.map[row] * of_map
        return total, own, of_map

    def variance(self, row: int, features: np.ndarray) -> np.ndarray:
        """The prior variance (example,) without the remote term and the noise."""
        amplitudes = CONSTANT + self.shared + self.own[row] + self.map[row]
        return np.asarray(amplitudes + features**2 @ (self.slopes + self.own_slopes))


def tuned_kernel(rows: LikeRows, targets: np.ndarray, weights: np.ndarray) -> RowKernel:
    """The most probable hyperparameters for standardised `targets` (row, case, output), which count by `weights`."""
    count, cases, _ = targets.shape
    most = int(np.clip(TUNING_EXAMPLES // count, LEAST_TUNING_CASES, MOST_TUNING_CASES))
    subset = np.random.default_rng(0).permutation(cases)[:most]
    rows, targets, counts = rows.of_cases(subset), targets[:, subset], weights > 0
    prior = rows.priors
    sizes = [one.median.size for one in prior]
    steps = np.repeat([one.step for one in prior], sizes)
    reach = np.repeat([one.furthest for one in prior], sizes) / steps

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = negative_log_posterior(position * steps, rows, targets[..., counts], weights[counts])
        return value, gradient * steps

    best = np.zeros(len(steps))
    if counts.any():
        best[: sizes[0]] = _first_directions(rows, targets * np.sqrt(weights)).ravel() / prior[0].step
        options = {"maxiter": TUNING_STEPS, "maxcor": 30, "ftol": 1e-6}
        best = minimize(
            objective, best, method="L-BFGS-B", jac=True, bounds=np.outer(reach, [-1, 1]), options=options
        ).x
    return _shifted(prior, best * steps)[0]


def _first_directions(rows: LikeRows, targets: np.ndarray) -> np.ndarray:
    """(feature, direction): where tuning starts. The rows' outputs change most along these, by a linear fit."""
    pairs = zip(rows.features * rows.is_curved, targets, strict=True)
    slopes = np.hstack([Ridge.fit(features, outputs).slopes for features, outputs in pairs])
    energies, vectors = np.linalg.eigh(slopes @ slopes.T)
    lengths = (energies.clip(0) / (energies[-1] + 1e-300)) ** 0.25
    return np.pad((vectors * lengths)[:, ::-1], ((0, 0), (0, DIRECTIONS)))[:, :DIRECTIONS]


def negative_log_posterior(
    shifts: np.ndarray, rows: LikeRows, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Its value and its gradient, where the logs of the hyperparameters lie `shifts` from their priors' medians.

    Many rows are taken in bundles, whose likelihoods are multiplied.
    """
    kernel, prior_gradient = _shifted(rows.priors, shifts)
    value, gradient = shifts @ prior_gradient / 2, RowKernel(*map(np.zeros_like, kernel))
    count, cases, _ = targets.shape
    bundles = -(-count // max(TUNING_EXAMPLES // cases, 1))
    for bundle in (np.arange(first, count, bundles) for first in range(bundles)):
        value += _add_bundle(kernel, gradient, rows, bundle, targets, weights)
    parts = zip(gradient, kernel, rows.priors, strict=True)
    by_shifts = [(slope * (prior.median if prior.is_signed else part)).ravel() for slope, part, prior in parts]
    return value, np.concatenate(by_shifts) + prior_gradient


def _shifted(prior: list[Prior], shifts: np.ndarray) -> tuple[RowKernel, np.ndarray]:
    """The hyperparameters at these shifts, and the gradient of the negative log prior."""
    values, gradients, start = [], [], 0
    for one in prior:
        shift = shifts[start : start + one.median.size]
        start += len(shift)
        values.append(one.median * (shift if one.is_signed else np.exp(shift)).reshape(one.median.shape))
        gradients.append((shift - one.common_freedom * shift.sum() / len(shift)) / one.deviation**2)
    return RowKernel(*values), np.concatenate(gradients)


def _add_bundle(
    kernel: RowKernel, gradient: RowKernel, rows: LikeRows, bundle: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> float:
    """Gives the negative log likelihood of a bundle's examples, and adds its derivatives to `gradient`."""
    features, targets = np.concatenate(rows.features[bundle]), np.concatenate(targets[bundle])
    count, cases = len(features), rows.features.shape[1]
    blocks = [slice(start, start + cases) for start in range(0, count, cases)]
    shared = kernel.cauchy(features, features, kernel.metric)
    covariance = (features * kernel.slopes) @ features.T
    covariance += kernel.shared * shared
    own_kernels = []
    for row, block in zip(bundle, blocks, strict=True):
        total, *kernels = kernel.own_terms(row, features[block], features[block])
        covariance[block, block] += total + np.tensordot(kernel.remote_slopes, rows.remote_products[row], axes=1)
        own_kernels.append(kernels)
    factor = cholesky_factor(add_noise(covariance, kernel.noise[bundle].repeat(cases), JITTER).T)

    # Each output's amplitude is at its most likely value.
    solved = cho_solve((factor, True), targets, check_finite=False)
    misfit = (solved * targets).sum(axis=0) + 1e-300
    value = count / 2 * weights @ np.log(misfit) + weights.sum() * np.log(factor.diagonal()).sum()

    # The derivatives by each entry of the covariance, and from those by each hyperparameter.
    lower = inverse_covariance(factor)
    by_entry = lower + lower.T
    np.fill_diagonal(by_entry, lower.diagonal())
    by_entry *= weights.sum() / 2
    by_entry -= (solved * (count / 2 * weights / misfit)) @ solved.T
    extended, width = kernel.extended(features), features.shape[1]
    by_amplitude, by_metric = _cauchy_derivatives(by_entry, shared, extended)
    gradient.shared[:] += by_amplitude
    gradient.metric[:] += kernel.shared * by_metric.diagonal()
    gradient.directions[:] += 2 * kernel.shared * (by_metric * kernel.metric)[:width, width:]
    gradient.slopes[:] += _quadratic(by_entry, features)
    for row, block, (own, of_map) in zip(bundle, blocks, own_kernels, strict=True):
        by_own_entry = np.ascontiguousarray(by_entry[block, block])
        gradient.own[row], by_metric = _cauchy_derivatives(by_own_entry, own, extended[block])
        gradient.metric[:] += kernel.own[row] * by_metric.diagonal() * kernel.stretch[row]
        gradient.stretch[row] = kernel.own[row] * by_metric.diagonal() * kernel.metric
        gradient.directions[:] += 2 * kernel.own[row] * (by_metric * kernel.metrics(row)[1])[:width, width:]
        gradient.map[row], by_metric = _cauchy_derivatives(by_own_entry, of_map, extended[block])
        gradient.map_metric[:] += kernel.map[row] * by_metric.diagonal()
        gradient.own_slopes[:] += _quadratic(by_own_entry, features[block])
        gradient.remote_slopes[:] += np.tensordot(rows.remote_products[row], by_own_entry, axes=2)
        gradient.noise[row] = np.trace(by_own_entry)
    return float(value)


def _cauchy_derivatives(by_entry: np.ndarray, values: np.ndarray, features: np.ndarray) -> tuple[float, np.ndarray]:
    """By the amplitude of a Cauchy term with these `values`, and by its metric as a whole matrix, at unit amplitude."""
    weighted = by_entry * values
    by_amplitude = weighted.sum()
    weighted *= values
    return by_amplitude, 2 * features.T @ (weighted @ features - weighted.sum(axis=0)[:, None] * features)


def _quadratic(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """x' M x for each column x."""
    return np.asarray(np.einsum("ij,ij->j", matrix @ columns, columns))
