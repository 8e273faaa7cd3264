"""Fits one step of the models of some like rows: their Gaussian processes, and then each row's expansion of those."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from cnnfd.surrogate.modal.blend import Blend
from cnnfd.surrogate.modal.expansion import Kernels, least_squares, matched
from cnnfd.surrogate.modal.row_kernel import LikeRows, RowKernel
from cnnfd.surrogate.modal.row_models import NO_INPUT, Step, padded
from cnnfd.surrogate.modal.row_process import Posterior, RowProcess
from cnnfd.surrogate.regression import Ridge

MOST_CASE_PROBES, MIXED_PROBES = 300, 500
FURTHEST_MIXTURE = 1.2
CASE_CENTRES, CENTRES = 120, 160  # of the kernels that an expansion chooses from, for each metric


class Outputs(NamedTuple):
    """Outputs that share a kernel."""

    weights: np.ndarray  # (output,): how much each counts in tuning it
    uncertain: int  # this many of the first get a model of their errors


class EarlierStep(NamedTuple):
    """A step of an earlier model's row, as the prior mean of a new row's.

    The two steps' features are the same, but for the inputs in their middle.
    """

    step: Step
    inputs: np.ndarray  # the indices of the earlier machine's features that it takes
    new_inputs: np.ndarray  # and of the new machine's that the new step takes
    ahead: int  # how many features come before those
    to_earlier: Ridge  # gives the earlier machine's features from the new ones
    is_operating: np.ndarray  # for each new one

    def __call__(self, features: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """(2, case, output) at the new row's `features` (case, feature), in a machine with the features `inputs`.

        The first answer is for a central build of the row, and the second for the case's own.
        """
        behind = self.step.kernels.directions.shape[1] - self.ahead - len(self.inputs)
        inputs, is_own = inputs.copy(), self.new_inputs != NO_INPUT
        # A probe's own inputs may come from a like row, so the row's features decide them.
        inputs[:, self.new_inputs[is_own]] = features[:, self.ahead + np.flatnonzero(is_own)]
        answers = []
        for asked in (inputs * self.is_operating, inputs):
            earlier = self.to_earlier(asked)
            given = [features.T[: self.ahead], padded(earlier)[self.inputs], features.T[features.shape[1] - behind :]]
            answers.append(self.step(np.vstack(given))[0].T)
        return np.stack(answers)


def fit_step(
    rows: LikeRows, targets: np.ndarray, groups: list[Outputs], earlier: list[EarlierStep], count: int
) -> list[Step]:
    """The step of each of the first `count` like rows, from their `targets` (row, case, output).

    The `groups` divide the outputs, in their order. `earlier` has a step for each row, or none.
    """
    blends = []
    if earlier:
        guesses = [step(features, rows.inputs) for step, features in zip(earlier, rows.features, strict=True)]
        operating = rows.inputs[:, earlier[0].is_operating]
        blends = [Blend.fit(guess, target, operating) for guess, target in zip(guesses, targets, strict=True)]
        targets = targets - np.stack([blend(guess) for blend, guess in zip(blends, guesses, strict=True)])
    by_group = np.split(targets, np.cumsum([len(group.weights) for group in groups])[:-1], axis=-1)
    processes = [RowProcess(rows, own, group.weights) for own, group in zip(by_group, groups, strict=True)]

    steps = []
    for row in range(count):
        probes, inputs = _probes(rows, row)
        posteriors = [process.posterior(row, probes, inputs) for process in processes]
        mean = np.hstack([posterior.mean for posterior in posteriors])
        if earlier:
            mean += blends[row](earlier[row](probes, inputs))
        directions, metrics = _joined_metrics([process.kernel for process in processes], row)
        steps.append(_step(probes, mean, posteriors, directions, metrics, groups))
    return steps


def _joined_metrics(kernels: list[RowKernel], row: int) -> tuple[np.ndarray, np.ndarray]:
    """The directions and the metrics of all these kernels, as `Kernels` holds them."""
    metrics, width = [kernel.metrics(row) for kernel in kernels], len(kernels[0].directions)
    of_directions = block_diag(*(metric[:, width:] for metric in metrics))
    directions = np.vstack([kernel.directions.T for kernel in kernels])
    return directions, np.hstack([np.vstack(metrics)[:, :width], of_directions])


def _probes(rows: LikeRows, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the row's expansion must hold, as the row's features and the machine's.

    Besides the row's own examples, they are those plus a share of the difference between two cases in any like row.
    That reaches any build at any point, and the corners where optima lie.
    """
    count, cases, _ = rows.features.shape
    random = np.random.default_rng(row)
    own = random.permutation(cases)[:MOST_CASE_PROBES]
    start, first, second = random.integers(cases, size=(3, MIXED_PROBES))
    other, share = random.integers(count, size=MIXED_PROBES), random.uniform(0, FURTHEST_MIXTURE, (MIXED_PROBES, 1))
    mixed = rows.features[row, start] + share * (rows.features[other, first] - rows.features[other, second])
    mixed_inputs = rows.inputs[start] + share * (rows.inputs[first] - rows.inputs[second])
    return np.vstack([rows.features[row, own], mixed]), np.vstack([rows.inputs[own], mixed_inputs])


def _step(
    probes: np.ndarray,
    mean: np.ndarray,
    posteriors: list[Posterior],
    directions: np.ndarray,
    metrics: np.ndarray,
    groups: list[Outputs],
) -> Step:
    """The step that gives `mean` (probe, output) at the `probes`, with the errors that the `posteriors` have there."""
    variances = np.stack([posterior.variance for posterior in posteriors])
    usual = np.median(variances, axis=1)
    deviation = np.sqrt((variances / usual[:, None]).mean(axis=0))
    scale = np.concatenate([one.amplitude * size for one, size in zip(posteriors, np.sqrt(usual), strict=True)])

    # The cases that are least like the others are the likeliest centres, since the sharpest bends lie there.
    loneliest = np.argsort(-deviation[:-MIXED_PROBES])[:CASE_CENTRES]
    centres = np.vstack([probes[loneliest], probes[::-1]])[:CENTRES]
    candidates = Kernels.at(centres, directions, metrics)
    kernels = matched(candidates, probes, mean, deviation, scale + 1e-7 * mean.std(axis=0) + 1e-12)

    error_weights, ranges = [], []
    terms = kernels.terms(probes.T)
    weights = least_squares(terms, mean, deviation, probes.shape[1])
    misfits = np.split(mean - (weights @ terms).T, np.cumsum([len(group.weights) for group in groups])[:-1], axis=1)
    for posterior, group, misfit in zip(posteriors, groups, misfits, strict=True):
        draws = least_squares(terms, posterior.draws, deviation, probes.shape[1])
        for output, amplitude in enumerate(posterior.amplitude[: group.uncertain] + 1e-12):
            log_variance = np.log(amplitude**2 * posterior.variance + misfit[:, output] ** 2)[:, None]
            of_variance = least_squares(terms, log_variance, np.ones(len(probes)), probes.shape[1])
            ranges.append([[log_variance.min()], [log_variance.max()]])
            error_weights.append(np.vstack([of_variance, amplitude * draws]))
    remote_slopes = np.hstack([posterior.remote_slopes for posterior in posteriors]).T
    return Step(kernels, weights, remote_slopes, np.stack(error_weights), np.stack(ranges, axis=1))
