"""One local model a row, and how like rows are fitted together.

A row's model takes two steps. The first gives the state behind the row from its inflow and its own inputs. The second
gives its work and its loss, from the same and from the leading entries of that state, which carry its loading.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.layout import Arrays, nested, part
from cnnfd.surrogate.modal.blend import Blend
from cnnfd.surrogate.modal.coordinates import INFLOW, LOADING, POINT
from cnnfd.surrogate.modal.expansion import EXPANSION_LAYOUT, Expansion, least_squares, matched
from cnnfd.surrogate.modal.row_kernel import LikeRows, cauchy_denominators
from cnnfd.surrogate.modal.row_process import Posterior, RowProcess

NO_INPUT = -1  # in place of an input that like rows have, and this one lacks
MOST_CASE_PROBES, MIXED_PROBES, CENTRES = 300, 500, 160
FURTHEST_MIXTURE = 1.2


@dataclass(frozen=True)
class Step:
    """One of the two steps of a row's model."""

    expansion: Expansion
    remote_slopes: np.ndarray  # (output, feature): by the machine's features
    # (output, 1 + draw, term) on the expansion's terms: the log of the variance of the row's own error, and then
    # draws of the error that it shares with like rows. Of the state's entries, only the swirl has them.
    error_weights: np.ndarray

    def arrays(self) -> Arrays:
        """As they are stored."""
        others = {"remote_slopes": self.remote_slopes, "error_weights": self.error_weights}
        return EXPANSION_LAYOUT.pack(self.expansion) | others

    @classmethod
    def restore(cls, arrays: Arrays) -> "Step":
        """Undoes `arrays`."""
        return cls(EXPANSION_LAYOUT.unpack(arrays), arrays["remote_slopes"], arrays["error_weights"])


@dataclass(frozen=True)
class RowModel:
    """A row's features are its inflow, then its `inputs`, and in the second step its loading."""

    inputs: np.ndarray  # indices among the machine's features, or NO_INPUT
    usual_flow: Expansion
    state: Step
    work_and_loss: Step

    def arrays(self) -> Arrays:
        """As they are stored."""
        steps = nested(state=self.state.arrays(), work_and_loss=self.work_and_loss.arrays())
        return steps | nested(usual_flow=EXPANSION_LAYOUT.pack(self.usual_flow)) | {"inputs": self.inputs}

    @classmethod
    def restore(cls, arrays: Arrays) -> "RowModel":
        """Undoes `arrays`."""
        steps = (Step.restore(part(arrays, name)) for name in ("state", "work_and_loss"))
        return cls(arrays["inputs"], EXPANSION_LAYOUT.unpack(part(arrays, "usual_flow")), *steps)


class EarlierRow(NamedTuple):
    """A step of an earlier model's row, as the prior mean of a new row's."""

    step: Step
    inputs: np.ndarray  # as in `RowModel`
    intercept: np.ndarray  # (earlier feature,): with the slopes, the earlier machine's features from the new ones
    slopes: np.ndarray  # (feature, earlier feature)
    is_operating: np.ndarray  # (feature,)

    def __call__(self, features: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """(2, case, output) at the new row's `features`, in a machine with the features `inputs` (case, feature).

        The first answer is for a central build of the row, and the second for the case's own.
        """
        loading = self.step.expansion.denominators.shape[1] // 2 - INFLOW - len(self.inputs)
        answers = []
        for asked in (inputs * self.is_operating, inputs):
            earlier = self.intercept + asked @ self.slopes
            own = taken(earlier, self.inputs)
            row_features = np.hstack([features[:, :INFLOW], own, features[:, features.shape[1] - loading :]])
            answers.append(self.step.expansion(row_features.T).T + earlier @ self.step.remote_slopes.T)
        return np.stack(answers)


def inputs_of(problem: Problem, alike: list[int]) -> np.ndarray:
    """(row, input): which of the machine's features each of some like rows takes.

    Their own inputs line up by quantity and section. Then come those without a row, but for the speed, which is
    in the inflow.
    """
    names = [problem.machine.row_names[row] for row in alike]
    places = {name: index for index, name in enumerate(problem.features) if name.row in names}
    kinds = dict.fromkeys(name._replace(row=None) for name in places)
    common = [index for index, name in enumerate(problem.features) if name.row is None and name.quantity != "rpm"]
    own = [[places.get(kind._replace(row=row), NO_INPUT) for kind in kinds] for row in names]
    return np.array([inputs + common for inputs in own], int)


def taken(features: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """These columns of the machine's `features` (case, feature), with zeros for NO_INPUT."""
    return np.asarray(features[:, inputs] * (inputs != NO_INPUT))


def like_rows(
    problem: Problem, alike: list[int], inflows: np.ndarray, features: np.ndarray, states: np.ndarray | None = None
) -> LikeRows:
    """The examples of like rows, from their `inflows` (row, INFLOW, case) and the machine's `features`.

    With the `states` (row, STATE, case) behind them, they are those of the second step.
    """
    inputs = inputs_of(problem, alike)
    parts = [inflows.mT, np.stack([taken(features, own) for own in inputs])]
    parts += [] if states is None else [states[:, :LOADING].mT]
    row_features = np.concatenate(parts, axis=2)

    # A throttle acts through the inflow. Only where a row chokes does the inflow stop telling the points apart.
    is_throttle = np.zeros(row_features.shape[2], bool)
    is_throttle[INFLOW : INFLOW + inputs.shape[1]] = problem.is_throttle[inputs[0]] & (inputs[0] != NO_INPUT)
    is_map = is_throttle | (np.arange(len(is_throttle)) < POINT)

    rows = {name: place for place, name in enumerate(problem.machine.row_names)}
    behind = np.array([rows.get(name.row or "", np.nan) for name in problem.features]) - np.array(alike)[:, None]
    remote = np.stack([behind == -1, behind == 1, np.abs(behind) > 1], axis=1)
    return LikeRows(row_features, is_map, is_throttle, features, remote)


def fit_step(
    rows: LikeRows, targets: np.ndarray, weights: np.ndarray, earlier: list[EarlierRow], uncertain: int
) -> list[Step]:
    """One step for each of the like rows, from their `targets` (row, case, output).

    Each line of `weights` (process, output) makes a Gaussian process with a kernel of its own, in whose tuning the
    outputs count by those weights. A process gives the outputs whose weight is a number. The first `uncertain`
    outputs get a model of their errors.
    """
    blends = []
    if earlier:
        guesses = [prior(features, rows.inputs) for prior, features in zip(earlier, rows.features, strict=True)]
        operating = rows.inputs[:, earlier[0].is_operating]
        blends = [Blend.fit(guess, target, operating) for guess, target in zip(guesses, targets, strict=True)]
        targets = targets - np.stack([blend(guess) for blend, guess in zip(blends, guesses, strict=True)])
    processes = [RowProcess(rows, targets[..., ~np.isnan(line)], line[~np.isnan(line)]) for line in weights]

    steps = []
    for row in range(len(targets)):
        probes, inputs = _probes(rows, row)
        posteriors = [process.posterior(row, probes, inputs) for process in processes]
        mean = np.hstack([posterior.mean for posterior in posteriors])
        if earlier:
            mean += blends[row](earlier[row](probes, inputs))
        steps.append(_step(row, processes, posteriors, probes, mean, uncertain))
    return steps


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
    row: int,
    processes: list[RowProcess],
    posteriors: list[Posterior],
    probes: np.ndarray,
    mean: np.ndarray,
    uncertain: int,
) -> Step:
    variances = np.stack([posterior.own_variance + posterior.shared_variance for posterior in posteriors])
    usual = np.median(variances, axis=1)
    deviation = np.sqrt((variances / usual[:, None]).mean(axis=0))
    scale = np.concatenate([one.amplitude * size for one, size in zip(processes, np.sqrt(usual), strict=True)])

    # The cases that are least like the others are the likeliest centres, since the sharpest bends lie there.
    cases = probes[:-MIXED_PROBES]
    centres = np.vstack([cases[np.argsort(-deviation[: len(cases)])[: CENTRES * 3 // 4]], probes[::-1]])[:CENTRES]
    metrics = [metric for process in processes for metric in process.kernel.metrics(row)]
    candidates = np.vstack([cauchy_denominators(centres, metric) for metric in metrics])
    expansion = matched(candidates, probes, mean, deviation, scale + 1e-7 * mean.std(axis=0) + 1e-12)
    remote_slopes = np.hstack([posterior.remote_slopes for posterior in posteriors]).T

    error_weights = []
    terms = expansion.terms(probes.T)
    for process, posterior in zip(processes, posteriors, strict=True):
        draws = least_squares(expansion.denominators, probes, posterior.draws, deviation)
        missed = ((posterior.draws - (draws @ terms).T) ** 2).mean(axis=1)  # by the terms, so counted as the row's own
        for amplitude in process.amplitude[:uncertain] + 1e-12:
            log_variance = np.log(amplitude**2 * (posterior.own_variance + missed))[:, None]
            own = least_squares(expansion.denominators, probes, log_variance, np.ones(len(probes)))
            error_weights.append(np.vstack([own, amplitude * draws]))
    return Step(expansion, remote_slopes, np.stack(error_weights))
