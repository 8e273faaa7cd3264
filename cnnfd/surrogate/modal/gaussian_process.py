"""A Gaussian process whose outputs share one kernel, each with its own amplitude.

    k(a, b) = 1 + sum_i c_i a_i b_i + g + FINE g^8,    g = exp(-sum_i (a_i - b_i)^2 / (2 l_i^2))

The second, finer Gaussian makes the kernel as accurate as a Matern one on our data, for no more than the
one exponential. Its parameters are log l, log c and log noise, found by maximising their posterior.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize

from cnnfd.surrogate.regression import standard_scale

FINE = 0.02
TUNING_CASES = 256  # the parameters are fitted on a subset this large, since each step costs its cube
LENGTH_PRIOR, SLOPE_PRIOR, NOISE_PRIOR = 1.0, 1.5, 3.0  # standard deviations of the logs
COMMON_FREEDOM = 0.8  # how much of a shift that all lengths share goes unpenalised


@dataclass(frozen=True)
class GaussianProcess:
    inputs: np.ndarray  # (case, feature)
    parameters: np.ndarray
    mean: np.ndarray  # (output,)
    coefficients: np.ndarray  # (case, output)

    @classmethod
    def fit(
        cls, inputs: np.ndarray, targets: np.ndarray, relevance: np.ndarray, weights: np.ndarray | None = None
    ) -> "GaussianProcess":
        """`relevance` shifts each feature's prior, in logs; `weights` is each output's say in the kernel."""
        count, width = inputs.shape
        mean, scale = standard_scale(targets)
        weights = (np.ones(len(mean)) if weights is None else weights) * (np.ptp(targets, axis=0) > 0)
        parameters = np.concatenate([np.log(3 * width**0.5) - relevance, 2 * relevance - np.log(width), [-7.0]])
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
        return cls(inputs, parameters, mean, cho_solve((factor, True), targets - mean))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(case, output)"""
        return np.asarray(self.mean + _kernel(inputs, self.inputs, self.parameters)[0] @ self.coefficients)

    def with_deviation(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prediction, and the standard deviation (case, output) of a new solution about it."""
        covariance = _kernel(inputs, self.inputs, self.parameters)[0]
        whitener, amplitude = self._posterior
        _, slopes, noise = _unpacked(self.parameters)
        whitened = covariance @ whitener
        explained = np.einsum("ij,ij->i", whitened, whitened)
        variance = np.maximum(2 + FINE + inputs**2 @ slopes - explained, 0) + noise
        return self.mean + covariance @ self.coefficients, np.sqrt(variance)[:, None] * amplitude

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        factor = _factorised(self.inputs, self.parameters)[0]
        amplitude = np.sqrt(((factor.T @ self.coefficients) ** 2).mean(axis=0))
        return solve_triangular(factor, np.eye(len(factor)), lower=True).T, amplitude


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


def _kernel(first: np.ndarray, second: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
    """The covariance, and its broad and fine Gaussian parts."""
    lengths, slopes, _ = _unpacked(parameters)
    a, b = first / lengths, second / lengths
    broad = a @ b.T
    broad -= (a * a).sum(axis=1)[:, None] / 2
    broad -= (b * b).sum(axis=1) / 2
    np.exp(broad.clip(-60, 0, out=broad), out=broad)  # the floor keeps the powers clear of slow subnormals
    fine = broad * broad
    fine *= fine
    fine *= fine
    fine *= FINE
    covariance = (first * slopes) @ second.T
    covariance += broad
    covariance += fine
    covariance += 1
    return covariance, broad, fine


def _factorised(inputs: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, ...]:
    covariance, broad, fine = _kernel(inputs, inputs, parameters)
    covariance.flat[:: len(inputs) + 1] += _unpacked(parameters)[2] + 1e-11 * covariance.diagonal().max()
    return cholesky(covariance, lower=True, overwrite_a=True, check_finite=False), broad, fine
