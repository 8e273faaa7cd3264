"""Finds the cases whose flow does not belong to their inputs: mislabelled, mistyped or unconverged ones.

Doubtful cases are held out together, so that they cannot vouch for one another, and are predicted from the rest.
A large error alone proves little, since a case near stall has one too. So a case is bad only if other inputs explain
its flow far better than its own do, or if its error is far larger than those of the cases around it.

Errors are in units of the dataset's own usual held-out error, so no limit here depends on the machine.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnfd.data.cases import EXIT_FLOW
from cnnfd.data.dataset import Dataset
from cnnfd.errors import listing
from cnnfd.pool import Pool, one_thread
from cnnfd.surrogate.encoder import Encoder
from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.inputs import UNIFORM_RANGE
from cnnfd.surrogate.kernel import Hyperparameters
from cnnfd.surrogate.plane_errors import PlaneErrors, plane_outputs, tuned_kernels

DOUBTFUL = 4.0  # an error above this is looked into
EXPLAINED = 3.0  # other inputs explain a flow if they divide its error by this much
DECISIVE = 15.0  # and raise its log-likelihood by this much
OVERWHELMING = 14.0  # a rise on every plane that settles it, however the cases around it err
INEXPLICABLE = 10.0  # times the error of the cases nearby
EXTREME = 0.1  # the share of the cases at each end of the exit's corrected flow, where the flow may change its nature
EXTREME_ALLOWANCE = 3.0  # how much larger their errors may be
FAR = 6.0  # median absolute deviations of an input's distinct values, which is 4 standard deviations
ABSURD = 12 * UNIFORM_RANGE  # a feature that lies so many ranges from the others
GAP = 0.25  # of the range of an input's other values; chance gives wider gaps among fewer than 50
FEWEST_VALUES = 5  # distinct ones, for any of them to count as far
LONE_SHARE = 0.03  # of the cases
FEWEST_TRUSTED = 8
TRIMMED, MOST_DOUBTFUL = 0.06, 0.1  # of the cases
MOST_AT_ONCE = 1000  # cases, since the time grows with their cube
TRIAL_FEATURES = np.linspace(-1.9, 1.9, 25)  # an input's range and a little more
REFINEMENTS = (1.0, 0.5, 0.1, 0.01, 0.001)  # the reach of each further search about the best value so far
TRIAL_SHARES = (0.25, 0.4, 0.55, 0.7)  # of the way back to the baseline, from which a solver may have started


def bad_cases(dataset: Dataset, encoder: Encoder, pool: Pool) -> dict[str, str]:
    """The label of each bad case, and its likely cause as a clause."""
    shuffled = np.random.default_rng(0).permutation(len(dataset))
    causes: dict[str, str] = {}
    for rows in np.array_split(shuffled, -(-len(dataset) // MOST_AT_ONCE)):
        causes |= Screening.of(dataset.take(np.sort(rows)), encoder, pool).causes()
    return causes


class Trial(NamedTuple):
    """Other inputs that a case may really have had."""

    features: np.ndarray
    other_case: int | None = None
    changed_input: int | None = None


class Verdict(NamedTuple):
    """What the trusted cases make of one that is held out."""

    error: float
    error_nearby: float  # what is usual for the trusted cases most like it
    slip: str | None  # the mistake that would explain it
    is_certain: bool  # that it was made


@dataclass(frozen=True)
class Screening:
    """Cases are known by their indices here."""

    problem: Problem
    labels: list[str]
    values: np.ndarray  # (case, feature), as the table gives them
    features: np.ndarray  # the same, corrected and scaled by the range of those that are not far
    baseline: np.ndarray  # (feature,)
    unit: np.ndarray  # (feature,): the change in a value that makes its feature one larger
    is_far: np.ndarray  # (case, feature): so far from the other values that it sets no range
    is_apart: np.ndarray  # (case, feature): far, or beyond a wide gap
    is_extreme: np.ndarray  # (case,): among those nearest to stall or to choke
    outputs: list[np.ndarray]  # for each row's exit plane, (case, output)
    pool: Pool

    @classmethod
    def of(cls, dataset: Dataset, encoder: Encoder, pool: Pool) -> "Screening":
        """Prepares the dataset's cases for `causes`."""
        inputs = encoder.inputs
        given = inputs.measure(dataset).values
        values, corrected = given[:, inputs.learnt], inputs.corrected(given)
        is_far = np.column_stack([_is_far(column) for column in values.T])
        is_lone = np.column_stack([_is_lone(column) for column in values.T])
        if is_lone.any(axis=1).mean() <= MOST_DOUBTFUL:  # otherwise the study varies its inputs one at a time
            is_far |= is_lone
        is_far &= (~is_far.any(axis=1)).sum() >= FEWEST_TRUSTED
        is_apart = is_far | np.column_stack([_is_beyond_gap(column) for column in values.T])
        if is_apart.any(axis=1).mean() > 0.5 or (~is_apart.any(axis=1)).sum() < FEWEST_TRUSTED:
            is_apart = is_far
        near = np.ma.array(corrected[:, inputs.learnt], mask=is_far)
        low, high = near.min(axis=0).data, near.max(axis=0).data
        unit = np.where(high > low, high - low, np.ptp(values, axis=0) / 10) / UNIFORM_RANGE
        features = (corrected[:, inputs.learnt] - (low + high) / 2) / unit
        baseline = (inputs.corrected(inputs.baseline[None])[0, inputs.learnt] - (low + high) / 2) / unit
        exit_flow = dataset.mean_line().overall()[EXIT_FLOW]
        nearest_stall, nearest_choke = np.quantile(exit_flow, [EXTREME, 1 - EXTREME])
        outputs = plane_outputs(encoder.examples(dataset), encoder.problem)
        return cls(
            encoder.problem,
            dataset.cases.labels,
            values,
            features,
            baseline,
            unit,
            is_far,
            is_apart,
            (exit_flow < nearest_stall) | (exit_flow > nearest_choke),
            outputs,
            pool,
        )

    @one_thread()
    def causes(self) -> dict[str, str]:
        """As `bad_cases`."""
        # A value that stands apart would bend the kernel to suit itself, so those cases are judged before any other.
        # They may also be sound cases in a region of their own, so a large error does not count against them.
        apart = np.flatnonzero(self.is_apart.any(axis=1)).tolist()
        planes = self._planes(apart, self._kernels(apart)) if apart else []
        slips = {case: self._verdict(case, planes).slip for case in apart}
        bad = {case: slip for case, slip in slips.items() if slip}
        # Kernels that were tuned on bad cases take their errors for noise, and so hide them. The worst cases are
        # therefore held out however small their errors seem, and the kernels are tuned again.
        trimmed = self._with_worst(list(bad), self._kernels(list(bad)), TRIMMED, above=0)
        kernels = self._kernels(trimmed)
        bad |= self._judged(self._with_worst(trimmed, kernels, MOST_DOUBTFUL, above=DOUBTFUL), kernels)
        return {self.labels[case]: cause for case, cause in sorted(bad.items())}

    def _kernels(self, held_out: list[int]) -> list[Hyperparameters]:
        trusted = self._all_but(held_out)
        return tuned_kernels(self.problem, self.features[trusted], [y[trusted] for y in self.outputs], self.pool)

    def _all_but(self, held_out: list[int]) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.labels)), held_out)

    def _planes(self, held_out: list[int], kernels: list[Hyperparameters]) -> list[PlaneErrors]:
        trusted = self._all_but(held_out)
        pairs = zip(self.outputs, kernels, strict=True)
        return [PlaneErrors.fit(self.features[trusted], outputs[trusted], kernel) for outputs, kernel in pairs]

    def _with_worst(self, held_out: list[int], kernels: list[Hyperparameters], share: float, above: float) -> list[int]:
        """Adds up to a `share` of the cases, of those whose leave-one-out error is `above` a limit.

        The worst go first, since they also spoil their neighbours' errors.
        """
        count = len(self.labels)
        most = min(len(held_out) + max(int(share * count), 3), count - FEWEST_TRUSTED)
        while len(held_out) < most:
            errors = np.max([plane.left_out for plane in self._planes(held_out, kernels)], axis=0)
            worst = np.argsort(-errors)[: min(most - len(held_out), 1 + count // 100)]
            worst = worst[errors[worst] > above]
            if not len(worst):
                break
            held_out = held_out + self._all_but(held_out)[worst].tolist()
        return held_out

    def _judged(self, held_out: list[int], kernels: list[Hyperparameters]) -> dict[int, str]:
        """The bad ones among these cases, with their causes."""
        planes = self._planes(held_out, kernels)
        verdicts = {case: self._verdict(case, planes) for case in held_out if self._is_doubtful(case, planes)}
        explained = [case for case, verdict in verdicts.items() if verdict.slip]
        causes = {}
        for case, verdict in verdicts.items():
            if not verdict.is_certain and (verdict.slip or verdict.error > INEXPLICABLE):
                # Now with the others back in, so that cases near stall or choke can vouch for their neighbours.
                verdict = self._verdict(case, self._planes([case, *explained], kernels))
            if verdict.slip:
                causes[case] = verdict.slip
            elif verdict.error > INEXPLICABLE * verdict.error_nearby:
                causes[case] = (
                    f"its flow is {verdict.error:.0f} times as far from the prediction as is usual, "
                    "so it may be unconverged, or a solution of something else"
                )
        return causes

    def _is_doubtful(self, case: int, planes: list[PlaneErrors]) -> bool:
        errors, _ = self._fits(case, self.features[[case]], planes)
        return bool(errors.max() > DOUBTFUL or self.is_far[case].any())

    def _verdict(self, case: int, planes: list[PlaneErrors]) -> Verdict:
        own_errors, own_likelihoods = self._fits(case, self.features[[case]], planes)
        own_error = float(own_errors.max())
        nearby = max(planes[own_errors.argmax()].error_near(self.features[case]), 1.0)
        trial = self._best_trial(case, planes)
        errors, likelihoods = self._fits(case, trial.features[None], planes)
        trial_error, gain = errors.max(), likelihoods.sum() - own_likelihoods.sum()
        is_certain = False
        if self.is_far[case].any():
            # So little can be predicted at a far value that the case's own error says nothing.
            is_absurd = np.abs(self.features[case]).max() > ABSURD
            is_explained = trial_error < nearby * (INEXPLICABLE if is_absurd else DOUBTFUL)
        else:
            nearby *= EXTREME_ALLOWANCE if self.is_extreme[case] else 1
            small_enough = max(min(own_error / EXPLAINED, DOUBTFUL), own_error / INEXPLICABLE)
            is_certain = own_error > max(DOUBTFUL, 1.5 * trial_error) and gain > OVERWHELMING * len(planes)
            is_certain &= trial_error < INEXPLICABLE
            is_explained = is_certain or (own_error > DOUBTFUL * nearby and trial_error < small_enough)
        slip = self._slip(case, trial) if is_explained and gain > DECISIVE else None
        return Verdict(own_error, nearby, slip, bool(is_certain))

    def _fits(self, case: int, features: np.ndarray, planes: list[PlaneErrors]) -> np.ndarray:
        """(2, plane, trial): the case's error and log-likelihood if it had each of `features` (trial, feature)."""
        pairs = zip(planes, self.outputs, strict=True)
        return np.stack([plane.judge(features, outputs[case]) for plane, outputs in pairs], axis=1)

    def _best_trial(self, case: int, planes: list[PlaneErrors]) -> Trial:
        """The other inputs under which the case's flow is most likely."""

        def most_likely(trials: list[Trial]) -> Trial:
            likelihoods = self._fits(case, np.array([trial.features for trial in trials]), planes)[1]
            return trials[likelihoods.sum(axis=0).argmax()]

        own, free = self.features[case], np.flatnonzero(self.is_far[case]).tolist()
        if free:
            best = Trial(np.where(self.is_far[case], 0.0, own))
        else:
            trials = [Trial(features, other_case=other) for other, features in enumerate(self.features)]
            trials += [Trial(own + share * (self.baseline - own)) for share in TRIAL_SHARES]
            for index in range(len(own)):
                trials += _varied(own, index, TRIAL_FEATURES)
            best = most_likely(trials)
            free = [] if best.changed_input is None else [best.changed_input]
        for reach in REFINEMENTS:
            for index in free:
                best = most_likely(_varied(best.features, index, best.features[index] + reach * TRIAL_FEATURES))
        return best

    def _slip(self, case: int, trial: Trial) -> str:
        if trial.other_case is not None:
            return f"its flow fits the inputs of {self.labels[trial.other_case]}, so their files may be swapped"
        if trial.changed_input is None:
            return "its flow lies between its own inputs' and the baseline's, so the solver may have stopped early"
        index = trial.changed_input
        stated = self.values[case, index]
        found = stated + (trial.features[index] - self.features[case, index]) * self.unit[index]
        if stated * found < 0 and 0.5 < abs(stated / found) < 2:
            slip = "of the wrong sign"
        elif abs(stated) > 5 * abs(found) or abs(found) > 5 * abs(stated):
            slip = "in another unit"
        else:
            slip = "mistyped"
        name = self.problem.features[index]
        others = [str(self.problem.features[other]) for other in np.flatnonzero(self.is_far[case]) if other != index]
        likewise = f", and so may {listing(others, 5)}" if others else ""
        return f"its flow fits {name} = {found:.3g} and not {stated:g}, so that value may be {slip}{likewise}"


def _varied(features: np.ndarray, index: int, values: np.ndarray) -> list[Trial]:
    is_changed = np.arange(len(features)) == index
    return [Trial(np.where(is_changed, value, features), changed_input=index) for value in values]


def _is_far(values: np.ndarray) -> np.ndarray:
    """By the distinct values, since most cases may share one, as builds share the design speed."""
    levels = np.unique(values)
    centre = np.median(levels)
    is_far = np.abs(values - centre) > FAR * np.median(np.abs(levels - centre))
    return np.asarray(is_far & (len(levels) >= FEWEST_VALUES))


def _is_beyond_gap(values: np.ndarray) -> np.ndarray:
    levels = np.unique(values)
    gaps, middle = np.diff(levels), len(levels) // 2
    is_wide = gaps > max(GAP, 12 / len(levels)) * (np.ptp(levels) - gaps)
    below, above = levels[1 : middle + 1][is_wide[:middle]], levels[middle:-1][is_wide[middle:]]
    is_beyond = (values < below.max(initial=-np.inf)) | (values > above.min(initial=np.inf))
    return np.asarray(is_beyond & (len(levels) >= FEWEST_VALUES))


def _is_lone(values: np.ndarray) -> np.ndarray:
    """True for the very few that differ from a value which all the others share."""
    differs = values != np.median(values)
    return np.asarray(differs & (differs.sum() <= max(LONE_SHARE * len(values), 1)))
