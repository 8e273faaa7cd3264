"""Finds the cases whose flow does not belong to their inputs: mislabelled, mistyped or unconverged ones.

Doubtful cases are held out together, so that they cannot vouch for one another, and are predicted from the rest.
A large error alone proves little, since a case near stall has one too. So a case is bad only if other inputs explain
its flow far better than its own do, or if its error is far larger than those of the cases around it.

Errors are in units of the dataset's own usual held-out error. docs/methods.md lists the steps.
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

# Errors, in units of the usual held-out error of the cases nearby.
OUTLIER_ERROR = 4.0  # a case with a larger error is tried with other inputs
GROSS_ERROR = 10.0  # a case with a larger error is bad even if no other inputs explain it
END_SHARE, END_ALLOWANCE = 0.1, 3.0  # the cases nearest to stall, and to choke, may have errors so much larger
ENOUGH_CASES = 30  # fewer hardly show what is usual, so their errors may be larger in proportion

# Other inputs explain a flow if they divide its error by this ratio, and raise its log-likelihood by this gain.
LEAST_ERROR_RATIO, LEAST_LIKELIHOOD_GAIN = 3.0, 15.0
CERTAIN_GAIN_PER_PLANE = 14.0  # a gain that settles it, however the cases nearby err

# A value is far from its column's others if it is one of the very few that differ at all, or lies this many median
# absolute deviations from their median. It is apart if it is far, or lies beyond a wide gap in the column.
FAR_DEVIATIONS = 6.0  # which is four standard deviations
LONE_SHARE = 0.03  # of the cases
WIDE_GAP = 0.25  # of the range of the other values; chance gives wider gaps among fewer than 50
GROSS_FEATURE = 12 * UNIFORM_RANGE  # a feature so many ranges from the others needs only a rough explanation
FEWEST_VALUES = 5  # distinct ones, for deviations and gaps to mean anything

# How many cases are held out, and how the other inputs are searched.
TRIMMED_SHARE, MOST_HELD_OUT = 0.06, 0.1  # of the cases
FEWEST_TRUSTED = 8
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


class Finding(NamedTuple):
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
    is_near_end: np.ndarray  # (case,): among those nearest to stall or to choke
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
        if is_lone.any(axis=1).mean() <= MOST_HELD_OUT:  # otherwise the study varies its inputs one at a time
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
        nearest_stall, nearest_choke = np.quantile(exit_flow, [END_SHARE, 1 - END_SHARE])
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
        slips = {case: self._finding(case, planes).slip for case in apart}
        bad = {case: slip for case, slip in slips.items() if slip}
        # Kernels that were tuned on bad cases take their errors for noise, and so hide them. The worst cases are
        # therefore held out however small their errors seem, and the kernels are tuned again.
        trimmed = self._with_worst(list(bad), self._kernels(list(bad)), TRIMMED_SHARE, above=0)
        kernels = self._kernels(trimmed)
        bad |= self._judged(self._with_worst(trimmed, kernels, MOST_HELD_OUT, above=OUTLIER_ERROR), kernels)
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
        findings = {case: self._finding(case, planes) for case in held_out if self._is_outlier(case, planes)}
        explained = [case for case, finding in findings.items() if finding.slip]
        causes = {}
        for case, finding in findings.items():
            if not finding.is_certain and (finding.slip or finding.error > GROSS_ERROR):
                # Now with the others back in, so that cases near stall or choke can vouch for their neighbours.
                finding = self._finding(case, self._planes([case, *explained], kernels))
            if finding.slip:
                causes[case] = finding.slip
            elif finding.error > GROSS_ERROR * finding.error_nearby:
                causes[case] = (
                    f"its flow is {finding.error:.0f} times as far from the prediction as is usual, "
                    "so it may be unconverged, or a solution of something else"
                )
        return causes

    def _is_outlier(self, case: int, planes: list[PlaneErrors]) -> bool:
        errors, _ = self._fits(case, self.features[[case]], planes)
        return bool(errors.max() > OUTLIER_ERROR or self.is_far[case].any())

    def _finding(self, case: int, planes: list[PlaneErrors]) -> Finding:
        own_errors, own_likelihoods = self._fits(case, self.features[[case]], planes)
        own_error = float(own_errors.max())
        nearby = max(planes[own_errors.argmax()].error_near(self.features[case]), 1.0)
        trial = self._best_trial(case, planes)
        errors, likelihoods = self._fits(case, trial.features[None], planes)
        trial_error, gain = errors.max(), likelihoods.sum() - own_likelihoods.sum()
        is_certain = False
        if self.is_far[case].any():
            # So little can be predicted at a far value that the case's own error says nothing.
            is_gross = np.abs(self.features[case]).max() > GROSS_FEATURE
            is_explained = trial_error < nearby * (GROSS_ERROR if is_gross else OUTLIER_ERROR)
        else:
            nearby *= END_ALLOWANCE if self.is_near_end[case] else 1
            nearby *= max(ENOUGH_CASES / len(self.labels), 1)
            small_enough = max(min(own_error / LEAST_ERROR_RATIO, OUTLIER_ERROR), own_error / GROSS_ERROR)
            is_certain = own_error > max(OUTLIER_ERROR, 1.5 * trial_error) and gain > CERTAIN_GAIN_PER_PLANE * len(
                planes
            )
            is_certain &= trial_error < GROSS_ERROR
            is_explained = is_certain or (own_error > OUTLIER_ERROR * nearby and trial_error < small_enough)
        slip = self._slip(case, trial) if is_explained and gain > LEAST_LIKELIHOOD_GAIN else None
        return Finding(own_error, nearby, slip, bool(is_certain))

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
    is_far = np.abs(values - centre) > FAR_DEVIATIONS * np.median(np.abs(levels - centre))
    return np.asarray(is_far & (len(levels) >= FEWEST_VALUES))


def _is_beyond_gap(values: np.ndarray) -> np.ndarray:
    levels = np.unique(values)
    gaps, middle = np.diff(levels), len(levels) // 2
    is_wide = gaps > max(WIDE_GAP, 12 / len(levels)) * (np.ptp(levels) - gaps)
    below, above = levels[1 : middle + 1][is_wide[:middle]], levels[middle:-1][is_wide[middle:]]
    is_beyond = (values < below.max(initial=-np.inf)) | (values > above.min(initial=np.inf))
    return np.asarray(is_beyond & (len(levels) >= FEWEST_VALUES))


def _is_lone(values: np.ndarray) -> np.ndarray:
    """True for the very few that differ from a value which all the others share."""
    differs = values != np.median(values)
    return np.asarray(differs & (differs.sum() <= max(LONE_SHARE * len(values), 1)))
