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
from scipy.linalg.blas import dgemm, dsymm, dsyrk, dtrmm
from scipy.linalg.lapack import dpotri, dpstrf, dtrtri
from scipy.optimize import minimize

from cnnfd.pool import one_thread
from cnnfd.surrogate.regression import Ridge, standard_scale

MOST_CASES = 5000  # a kernel's memory grows with the square of this, and its time with the cube
FINE = 0.02
DRIFT = 0.2  # of a build feature's effect, for each unit of an operating feature
ENDLESS = 50.0  # log of a length along which nothing bends
CACHED_VALUES = 100_000
LARGEST_EXPONENT = 28.0  # eight times three of these still fit in a float
TUNING_CASES = 256  # the parameters are fitted on a subset this large, since each step costs its cube
LENGTH_PRIOR, SLOPE_PRIOR, NOISE_PRIOR = 1.0, 1.5, 3.0  # standard deviations of the logs
COMMON_FREEDOM = 0.8  # how much of a shift that all lengths share goes unpenalised
STRIDES = (1.0, 3.0, 2.0)  # the optimiser's units for lengths, slopes and noise, which halve its steps
FURTHEST = 9.0  # that a parameter may move from its prior
WITNESSES = 512  # a variance rests on at most this many cases, since it costs their square


@dataclass(frozen=True)
class GaussianProcess:
    inputs: np.ndarray  # (case, feature), each the one that those before it say least about
    witnesses: np.ndarray  # how many of them variances rest on
    parameters: np.ndarray
    mean: np.ndarray  # (output,)
    coefficients: np.ndarray  # (case, output)
    error: np.ndarray  # (output,): the rms of leaving one case out
    usual_variance: np.ndarray  # the mean of leaving one case out, for unit amplitude
    drift: np.ndarray  # (2, feature): the weights in the further term's two sums

    @classmethod
    @one_thread()
    def fit(
        cls,
        inputs: np.ndarray,
        targets: np.ndarray,
        relevance: np.ndarray,
        weights: np.ndarray | None = None,
        is_operating: np.ndarray | None = None,
        witnesses: int = WITNESSES,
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
            parameters = _tuned(parameters, inputs[subset], scaled, weights[weights > 0])
        covariance = _with_noise(_among(inputs, parameters), parameters)
        factor, order, rank, _ = dpstrf(covariance, tol=0, lower=True, overwrite_a=True)
        assert rank == count, "the noise keeps a kernel definite"
        inputs, targets, witnesses = inputs[order - 1], targets[order - 1], min(witnesses, count)
        coefficients = cho_solve((factor, True), targets - mean, check_finite=False)
        whitener = np.tril(dtrtri(factor[:witnesses, :witnesses], lower=True)[0])
        variance = 1 / (whitener**2).sum(axis=0)
        missed = whitener.T @ (whitener @ (targets - mean)[:witnesses]) * variance[:, None]
        drift = np.zeros((2, width))
        if is_operating is not None and is_operating.any() and weights.any():
            amplitude = np.sqrt(((targets - mean) * coefficients).mean(axis=0).clip(1e-300))
            slopes = Ridge.fit(inputs[:, : len(is_operating)], targets / scale).slopes * scale / amplitude
            size = np.average(slopes**2, axis=1, weights=weights)
            drift[:, : len(is_operating)] = DRIFT**2 * size * ~is_operating, is_operating
        error, usual = np.sqrt((missed**2).mean(axis=0)), variance.mean(keepdims=True)
        return cls(inputs, np.array(witnesses), parameters, mean, coefficients, error, usual, drift)

    @cached_property
    def slopes(self) -> np.ndarray:
        """(feature, output): those of the linear part."""
        return np.asarray((self.inputs * _unpacked(self.parameters)[1]).T @ self.coefficients)

    def __call__(self, inputs: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
        """(case, output). With `offsets` (point, feature), at each of the inputs plus each of them, points fastest."""
        if offsets is not None and len(offsets) == 1:
            return self(inputs + offsets)
        lengths = _unpacked(self.parameters)[0]
        linear = self.mean + self.coefficients.sum(axis=0) + inputs @ self.slopes
        if offsets is not None:
            bent = _crossed(inputs / lengths, offsets / lengths, self.inputs / lengths, self.coefficients)
            if bent is None:
                return self(summed(inputs, offsets))
            return np.asarray(summed(linear, offsets @ self.slopes) + bent)
        known = _augmented(self.inputs / lengths, True)
        for rows in _in_cache(len(inputs), len(known)):
            broad, fine = _gaussians(_augmented(inputs[rows] / lengths) @ known.T)
            linear[rows] += np.add(broad, fine, out=broad) @ self.coefficients
        return np.asarray(linear)

    @one_thread()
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
        for rows in _in_cache(len(inputs), int(self.witnesses)):
            whitened = self.whitened(inputs[rows])
            if known is not None:
                whitened -= known[cycle[rows]]
            prior[rows] -= np.einsum("ij,ij->i", whitened, whitened)
        return np.asarray(prior.clip(noise if reference is None else 0))

    def covariance(self, inputs: np.ndarray) -> np.ndarray:
        """(case, case): of the errors, without the solver's noise."""
        covariance, whitened = _among(inputs, self.parameters, self.drift), self.whitened(inputs)
        return np.asarray(dgemm(-1.0, whitened.T, whitened.T, 1.0, covariance, trans_a=True, overwrite_c=True))

    def whitened(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(dtrmm(1.0, self._whitener, self._kernel(inputs)[0].T, lower=True, overwrite_b=True).T)

    @property
    def noise(self) -> float:
        return _unpacked(self.parameters)[2]

    @cached_property
    def _kernel(self) -> "Kernel":
        return Kernel(self.inputs[: int(self.witnesses)], self.parameters, self.drift)

    @cached_property
    def _whitener(self) -> np.ndarray:
        covariance = _among(self.inputs[: int(self.witnesses)], self.parameters, self.drift)
        return np.asarray(dtrtri(_factor(_with_noise(covariance, self.parameters)), lower=True, overwrite_c=True)[0])


class Kernel:
    """Between any inputs and the `known` ones, whose side of each matrix product is made once."""

    def __init__(self, known: np.ndarray, parameters: np.ndarray, drift: np.ndarray | None = None) -> None:
        self.lengths, slopes, _ = _unpacked(parameters)
        self.scaled, self.sloped = _augmented(known / self.lengths, True).T, (known * slopes).T
        sums = drift if drift is not None and drift[0].any() else ()
        self.drifting = [(row > 0, (known * row)[:, row > 0].T) for row in sums]

    def __call__(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(case, known): the covariance, and its broad and fine Gaussian parts."""
        broad, fine = _gaussians(_augmented(inputs / self.lengths) @ self.scaled)
        covariance = inputs @ self.sloped
        if self.drifting:
            build, point = (inputs[:, columns] @ known for columns, known in self.drifting)
            covariance += np.multiply(build, point, out=build)
        covariance += broad
        covariance += fine
        covariance += 1
        return covariance, broad, fine


def summed(builds: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each row of the one plus each of the other, points fastest."""
    return np.asarray((builds[:, None] + points).reshape(-1, *builds.shape[1:]))


def _in_cache(count: int, width: int) -> list[slice]:
    size = max(CACHED_VALUES // width, 64)
    return [slice(start, start + size) for start in range(0, count, size)]


def _crossed(builds: np.ndarray, points: np.ndarray, known: np.ndarray, coefficients: np.ndarray) -> np.ndarray | None:
    """The Gaussians' share of the prediction at every build b plus point p, by one matrix product each:

        exp(-|b + p - x|^2 / 2) = exp(-|b - x|^2 / 2) exp(p.x - |p|^2 / 2) exp(-b.p)

    None where the factors would overflow.
    """
    builds, points = builds + points.mean(axis=0), points - points.mean(axis=0)
    by_build, by_pair = _augmented(builds) @ _augmented(known, True).T, -builds @ points.T
    by_point = known @ points.T - (points**2).sum(axis=1) / 2
    if max(np.abs(by_point).max(), np.abs(by_pair).max()) > LARGEST_EXPONENT:
        return None
    factors = [np.exp(exponent) for exponent in (by_build.clip(-3 * LARGEST_EXPONENT), by_point, by_pair)]
    total = np.zeros((len(builds), len(points), coefficients.shape[1]))
    for weight in (1, FINE):
        products = factors[0] @ (factors[1][..., None] * coefficients[:, None]).reshape(len(known), -1)
        total += weight * factors[2][..., None] * products.reshape(total.shape)
        factors = [_eighth_power(factor) for factor in factors] if weight == 1 else []
    return total.reshape(-1, coefficients.shape[1])


def _tuned(prior: np.ndarray, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    strides = np.repeat(STRIDES, [inputs.shape[1], inputs.shape[1], 1])

    def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = negative_log_posterior(prior + steps * strides, inputs, targets, weights, prior)
        return value, gradient * strides

    bounds, options = np.outer(FURTHEST / strides, [-1, 1]), {"maxiter": 40, "maxcor": 30, "ftol": 1e-6}
    found = minimize(objective, 0 * prior, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return np.asarray(prior + found.x * strides)


def negative_log_posterior(
    parameters: np.ndarray, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray
) -> tuple[float, np.ndarray]:
    """Its value and gradient, with each output's amplitude at its most likely value."""
    count, width = inputs.shape
    lengths, slopes, noise = _unpacked(parameters)
    covariance, broad, fine = (part.T for part in Kernel(inputs, parameters)(inputs))
    factor = _factor(_with_noise(covariance, parameters))
    log_determinant = np.log(factor.diagonal()).sum()
    # From here on, symmetric matrices have only their lower triangle, and zeros above it.
    inverse = dpotri(factor, lower=True, overwrite_c=True)[0]
    solved = dsymm(1.0, inverse, targets, lower=True)
    misfit = (solved * targets).sum(axis=0) + 1e-300
    value = count / 2 * weights @ np.log(misfit) + weights.sum() * log_determinant

    weighted = solved * np.sqrt(count * weights / misfit)
    by_covariance = dsyrk(-1.0, weighted, beta=weights.sum(), c=inverse, lower=True, overwrite_c=True)
    np.fill_diagonal(by_covariance, by_covariance.diagonal() / 2)
    by_distance = fine
    by_distance *= 8
    by_distance += broad
    by_distance *= by_covariance
    scaled = inputs / lengths
    gradient = np.concatenate(
        [
            (by_distance.sum(axis=0) + by_distance.sum(axis=1)) @ scaled**2 - 2 * _quadratic(by_distance, scaled),
            _quadratic(by_covariance, inputs) * slopes,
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


def _quadratic(lower: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->j", dtrmm(1.0, lower, columns, lower=True), columns))


def _augmented(values: np.ndarray, is_second: bool = False) -> np.ndarray:
    """Such that first @ second.T is -|a - b|^2 / 2 for every pair."""
    extra = [-np.einsum("ij,ij->i", values, values) / 2, np.ones(len(values))]
    return np.column_stack([values, *(extra[::-1] if is_second else extra)])


def _eighth_power(values: np.ndarray) -> np.ndarray:
    power = np.square(values)
    return np.asarray(np.square(np.square(power, out=power), out=power))


def _gaussians(exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The broad and the fine one. The floor keeps the powers clear of slow subnormals."""
    broad = np.exp(exponents.clip(-60, 0, out=exponents), out=exponents)
    fine = _eighth_power(broad)
    fine *= FINE
    return broad, fine


def _among(inputs: np.ndarray, parameters: np.ndarray, drift: np.ndarray | None = None) -> np.ndarray:
    """The covariance, in the order of memory in which LAPACK can overwrite it."""
    kernel, covariance = Kernel(inputs, parameters, drift), np.empty((len(inputs), len(inputs)))
    for rows in _in_cache(len(inputs), len(inputs)):
        covariance[rows] = kernel(inputs[rows])[0]
    return covariance.T


def _with_noise(covariance: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    diagonal = covariance.diagonal()
    np.fill_diagonal(covariance, diagonal + _unpacked(parameters)[2] + 1e-11 * diagonal.max())
    return covariance


def _factor(covariance: np.ndarray) -> np.ndarray:
    return np.asarray(cholesky(covariance, lower=True, overwrite_a=True, check_finite=False))
