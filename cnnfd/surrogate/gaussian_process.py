"""A Gaussian process whose outputs share one kernel, each with its own amplitude.

    k(a, b) = 1 + sum_i c_i a_i b_i + g + FINE g^8,    g = exp(-sum_i (a_i - b_i)^2 / (2 l_i^2))

The second, finer Gaussian makes the kernel as accurate as a Matern one on our data, for no more than the
one exponential. Its parameters are log l, log c and log noise, found by maximising their posterior.

Builds at one point and the map of one build say nothing of how a build's effect changes over the map, and a fitted
kernel takes it to be constant. So variances can have a further term, whose size is assumed and not fitted:

    (sum over build features of (DRIFT s_i)^2 a_i b_i) (sum over operating features of a_j b_j),    s = the slopes
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotri, dtrtri
from scipy.optimize import minimize

from cnnfd.surrogate.regression import Ridge, standard_scale

FINE = 0.02
DRIFT = 0.2  # of a build feature's effect, for each unit of an operating feature
ENDLESS = 50.0  # log of a length along which nothing bends
CACHED_VALUES = 100_000
LARGEST_EXPONENT = 28.0  # eight times three of these still fit in a float
TUNING_CASES = 256  # the parameters are fitted on a subset this large, since each step costs its cube
LENGTH_PRIOR, SLOPE_PRIOR, NOISE_PRIOR = 1.0, 1.5, 3.0  # standard deviations of the logs
COMMON_FREEDOM = 0.8  # how much of a shift that all lengths share goes unpenalised


@dataclass(frozen=True)
class GaussianProcess:
    inputs: np.ndarray  # (case, feature)
    parameters: np.ndarray
    mean: np.ndarray  # (output,)
    coefficients: np.ndarray  # (case, output)
    error: np.ndarray  # (output,): the rms of leaving one case out
    usual_variance: np.ndarray  # the mean of leaving one case out, for unit amplitude
    drift: np.ndarray  # (2, feature): the weights in the further term's two sums

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        targets: np.ndarray,
        relevance: np.ndarray,
        weights: np.ndarray | None = None,
        is_operating: np.ndarray | None = None,
    ) -> "GaussianProcess":
        """`relevance` shifts each feature's prior, in logs; `weights` is each output's say in the kernel.

        Features beyond those of `relevance` enter only linearly.
        `is_operating` divides the first features into operating and build ones, for the further term.
        """
        count, width = inputs.shape
        mean, scale = standard_scale(targets)
        weights = (np.ones(len(mean)) if weights is None else weights) * (np.ptp(targets, axis=0) > 0)
        for_lengths, for_slopes = (
            np.pad(relevance, (0, width - len(relevance)), constant_values=v) for v in (-ENDLESS, 0)
        )
        parameters = np.concatenate([np.log(3 * width**0.5) - for_lengths, 2 * for_slopes - np.log(width), [-7.0]])
        if weights.any():
            subset = np.random.default_rng(0).permutation(count)[:TUNING_CASES]
            scaled = ((targets - mean) / scale)[subset][:, weights > 0]
            parameters = minimize(
                negative_log_posterior,
                parameters,
                (inputs[subset], scaled, weights[weights > 0], parameters),
                method="L-BFGS-B",
                jac=True,
                bounds=np.stack([parameters - 9, parameters + 9], axis=1),
                options={"maxiter": 100, "ftol": 1e-6},
            ).x
        factor = _factorised(inputs, parameters)[0]
        coefficients = cho_solve((factor, True), targets - mean)
        variance = 1 / (dtrtri(factor, lower=True)[0] ** 2).sum(axis=0)
        error = np.sqrt(((coefficients * variance[:, None]) ** 2).mean(axis=0))
        drift = np.zeros((2, width))
        if is_operating is not None and is_operating.any() and weights.any():
            amplitude = np.sqrt(((targets - mean) * coefficients).mean(axis=0).clip(1e-300))
            slopes = Ridge.fit(inputs[:, : len(is_operating)], targets / scale).slopes * scale / amplitude
            size = np.average(slopes**2, axis=1, weights=weights)
            drift[:, : len(is_operating)] = DRIFT**2 * size * ~is_operating, is_operating
        return cls(inputs, parameters, mean, coefficients, error, variance.mean(keepdims=True), drift)

    def __call__(self, inputs: np.ndarray, block: int = 1) -> np.ndarray:
        """(case, output). With `block`, the inputs are each build's part plus each of that many points' parts."""
        lengths, slopes, _ = _unpacked(self.parameters)
        linear = self.mean + self.coefficients.sum(axis=0) + inputs @ ((self.inputs * slopes).T @ self.coefficients)
        asked, known = inputs / lengths, self.inputs / lengths
        if block > 1 and (crossed := _crossed(asked, known, self.coefficients, block)) is not None:
            return np.asarray(linear + crossed)
        for rows in _in_cache(len(inputs), len(known)):
            broad, fine = _gaussians(asked[rows], known)
            linear[rows] += np.add(broad, fine, out=broad) @ self.coefficients
        return np.asarray(linear)

    def variance(self, inputs: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        """(case,): that of a new solution about the prediction, for an output of unit amplitude.

        With `reference` (point, feature), which the cases cycle through, that of the difference from it.
        """
        lengths, slopes, noise = _unpacked(self.parameters)

        def drifting(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.asarray(((first * second) @ self.drift.T).prod(axis=1))

        if reference is None:
            prior, known = 2 + FINE + inputs**2 @ slopes + drifting(inputs, inputs) + noise, None
        else:
            cycle = np.arange(len(inputs)) % len(reference)
            paired = reference[cycle]
            squares, known = (inputs - paired) ** 2, self.whitened(reference)
            near = np.exp(-squares @ lengths**-2 / 2)
            prior = 2 * (1 - near + FINE * (1 - near**8) + noise * squares.any(axis=1)) + squares @ slopes
            prior += drifting(inputs, inputs) + drifting(paired, paired) - 2 * drifting(inputs, paired)
        for rows in _in_cache(len(inputs), len(self.inputs)):
            whitened = self.whitened(inputs[rows])
            if known is not None:
                whitened -= known[cycle[rows]]
            prior[rows] -= np.einsum("ij,ij->i", whitened, whitened)
        return np.asarray(prior.clip(noise if reference is None else 0))

    def covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of the errors at two sets of inputs, without the solver's noise."""
        return np.asarray(
            _kernel(first, second, self.parameters, self.drift)[0] - self.whitened(first) @ self.whitened(second).T
        )

    def whitened(self, inputs: np.ndarray) -> np.ndarray:
        covariance = _kernel(inputs, self.inputs, self.parameters, self.drift)[0]
        return np.asarray(dtrmm(1.0, self._whitener, covariance.T, lower=True, overwrite_b=True).T)

    @property
    def noise(self) -> float:
        return _unpacked(self.parameters)[2]

    @cached_property
    def _whitener(self) -> np.ndarray:
        return np.asarray(dtrtri(_factorised(self.inputs, self.parameters, self.drift)[0], lower=True)[0])


def _in_cache(count: int, width: int) -> list[slice]:
    size = max(CACHED_VALUES // width, 64)
    return [slice(start, start + size) for start in range(0, count, size)]


def _crossed(asked: np.ndarray, known: np.ndarray, coefficients: np.ndarray, block: int) -> np.ndarray | None:
    """The Gaussians' share of the prediction at every build b plus point p, by one matrix product each:

        exp(-|b + p - x|^2 / 2) = exp(-|b - x|^2 / 2) exp(p.x - |p|^2 / 2) exp(-b.p)

    None where the factors would overflow.
    """
    points = asked[:block] - asked[:block].mean(axis=0)
    builds = asked[::block] - points[0]
    by_build, by_pair = _log_gaussian(builds, known), -builds @ points.T
    by_point = known @ points.T - (points**2).sum(axis=1) / 2
    if max(np.abs(by_point).max(), np.abs(by_pair).max()) > LARGEST_EXPONENT:
        return None
    factors = [np.exp(exponent) for exponent in (by_build.clip(-3 * LARGEST_EXPONENT), by_point, by_pair)]
    total = np.zeros((len(builds), block, coefficients.shape[1]))
    for weight in (1, FINE):
        products = factors[0] @ (factors[1][..., None] * coefficients[:, None]).reshape(len(known), -1)
        total += weight * factors[2][..., None] * products.reshape(total.shape)
        factors = [np.square(np.square(np.square(factor))) for factor in factors]
    return total.reshape(len(asked), -1)


def negative_log_posterior(
    parameters: np.ndarray, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray
) -> tuple[float, np.ndarray]:
    """Its value and gradient, with each output's amplitude at its most likely value."""
    count, width = inputs.shape
    lengths, slopes, noise = _unpacked(parameters)
    factor, broad, fine = _factorised(inputs, parameters)
    inverse = dpotri(factor, lower=True)[0]
    inverse += np.tril(inverse, -1).T
    solved = inverse @ targets
    misfit = (solved * targets).sum(axis=0) + 1e-300
    value = count / 2 * weights @ np.log(misfit) + weights.sum() * np.log(factor.diagonal()).sum()

    by_covariance = (weights.sum() * inverse - (solved * (count * weights / misfit)) @ solved.T) / 2
    by_distance = by_covariance * (broad + 8 * fine)
    scaled = inputs / lengths
    gradient = np.concatenate(
        [
            2 * (by_distance.sum(axis=1) @ scaled**2 - ((by_distance @ scaled) * scaled).sum(axis=0)),
            ((by_covariance @ inputs) * inputs).sum(axis=0) * slopes,
            [np.trace(by_covariance) * noise],
        ]
    )

    shift = parameters - prior
    pull = shift.copy()
    for block, deviation in ((slice(width), LENGTH_PRIOR), (slice(width, -1), SLOPE_PRIOR)):
        pull[block] = (shift[block] - COMMON_FREEDOM * shift[block].mean()) / deviation**2
    pull[-1] /= NOISE_PRIOR**2
    return value + shift @ pull / 2, gradient + pull


def _unpacked(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    lengths, slopes = np.exp(parameters[:-1]).reshape(2, -1)
    return lengths, slopes, float(np.exp(parameters[-1]))


def _log_gaussian(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """-|a - b|^2 / 2 for every pair, as one matrix product."""
    a, b = (-(values * values).sum(axis=1, keepdims=True) / 2 for values in (first, second))
    return np.asarray(np.hstack([first, a, np.ones_like(a)]) @ np.hstack([second, np.ones_like(b), b]).T)


def _gaussians(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The broad and the fine one, between inputs in units of their lengths."""
    broad = _log_gaussian(first, second)
    np.exp(broad.clip(-60, 0, out=broad), out=broad)  # the floor keeps the powers clear of slow subnormals
    fine = broad * broad
    fine *= fine
    fine *= fine
    fine *= FINE
    return broad, fine


def _kernel(
    first: np.ndarray, second: np.ndarray, parameters: np.ndarray, drift: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """The covariance, and its broad and fine Gaussian parts."""
    lengths, slopes, _ = _unpacked(parameters)
    broad, fine = _gaussians(first / lengths, second / lengths)
    covariance = (first * slopes) @ second.T
    if drift is not None and drift[0].any():
        build, point = ((first[:, row > 0] * row[row > 0]) @ second[:, row > 0].T for row in drift)
        covariance += np.multiply(build, point, out=build)
    covariance += broad
    covariance += fine
    covariance += 1
    return covariance, broad, fine


def _factorised(inputs: np.ndarray, parameters: np.ndarray, drift: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
    covariance, broad, fine = _kernel(inputs, inputs, parameters, drift)
    covariance.flat[:: len(inputs) + 1] += _unpacked(parameters)[2] + 1e-11 * covariance.diagonal().max()
    return cholesky(covariance, lower=True, overwrite_a=True, check_finite=False), broad, fine
