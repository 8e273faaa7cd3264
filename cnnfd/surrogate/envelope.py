"""The training envelope: where the training cases lie, and which inputs take a new case outside them.

A case is outside if it fails any of four tests. Their limits come from how far the training cases lie from one another.

1. Range: an input lies beyond the values that it had in training.
2. Distance: inputs break a relation that the training cases keep, within a row, the operating point or the build.
3. Trend: many inputs all push a result or a row's inflow the same way, further than in any training case.
4. Gap: the operating point lies in a part of the map that no training case came near.

The trend test is for optima. Among sixty inputs an ordinary case lies eight deviations from the centre, so distance
alone would pass one that spends all eight on raising the efficiency, where no case has gone beyond three.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import stdtrit

from cnnfd.pool import one_thread
from cnnfd.surrogate.inputs import INLET_COLUMNS, LEAST_OVERSHOOT, UNIFORM_RANGE, Inputs
from cnnfd.surrogate.relations import FALSE_ALARMS, HEADROOM, Relations, correlated_groups, distinct_cases

# The most that an input may pass its range by, as a share of the range. A quarter is always an extrapolation.
MOST_OVERSHOOT = 0.24
TIED_MOVE = 0.6  # of a range
LEAST_GAP = 0.15 * UNIFORM_RANGE  # 15 % of the ranges, in feature units
CASES_AT_ONCE = 1024  # few enough to stay in the processor's cache
NORM_ORDER = 32  # of the smooth maximum that an optimiser is given
# Similarity leaves out Reynolds number and changing cp, so it is trusted only for these relative changes of Pt and Tt.
INLET_REACH = np.array([0.3, 0.15])


@dataclass(frozen=True)
class Envelope:
    """The training cases' features, and the limits of the four tests."""

    features: np.ndarray  # (case, feature): the distinct training cases
    is_operating: np.ndarray  # (feature,)
    overshoot: np.ndarray  # (feature,): how far an input may pass its range, as a share of the range
    inlet_reach: np.ndarray
    relations: Relations
    trends: np.ndarray  # (feature, trend): the slopes of each result's rise and fall, scaled so that one is the limit
    gap_limit: np.ndarray

    @classmethod
    @one_thread()
    def fit(
        cls, features: np.ndarray, is_operating: np.ndarray, rows: Sequence[str | None], slopes: np.ndarray
    ) -> "Envelope":
        """From the training cases' `features` (case, feature), and the blade row of each feature that has one.

        `slopes` (feature, result) are those of the results whose trends are tested.
        """
        distinct = np.unique(features, axis=0)
        centred = distinct - distinct.mean(axis=0)
        owners = np.where(is_operating, "", [row or "" for row in rows])
        of_rows = [np.flatnonzero(owners == row) for row in np.unique(owners) if row]
        # Any build may be asked for at any point, so no group joins all the build's inputs to the operating point's.
        sides = [np.flatnonzero(side) for side in (is_operating, ~is_operating) if side.any()]
        correlated = correlated_groups(distinct, is_operating, owners)
        relations = Relations.fit(centred, is_operating, [*of_rows, *sides, *correlated])

        # An input is tied if moving it alone by TIED_MOVE breaks its row's relations, as a blade's sections are.
        # The distance test guards those, so their ranges can be as wide as ordinary cases need.
        axes_of_rows = relations.axes[:, : sum(map(len, of_rows))]
        is_tied = np.linalg.norm(axes_of_rows, axis=1) * UNIFORM_RANGE * TIED_MOVE > 1
        overshoot = np.where(is_tied, np.inf, MOST_OVERSHOOT)
        for kind in (is_operating, is_tied, ~is_operating & ~is_tied):
            if kind.any():
                overshoot[kind] = np.clip(_usual_overshoot(distinct[:, kind]), LEAST_OVERSHOOT, overshoot[kind])

        points = np.unique(distinct[:, is_operating].round(3), axis=0)
        nearest = np.sort(cdist(points, points), axis=1)[:, 1] if len(points) > 1 else [0.0]
        gap_limit = max(1.5 * np.quantile(nearest, 0.98), LEAST_GAP)
        return cls(
            features=distinct,
            is_operating=is_operating,
            overshoot=overshoot,
            inlet_reach=INLET_REACH,
            relations=relations,
            trends=_scaled_trends(centred, is_operating, slopes),
            gap_limit=np.array(gap_limit),
        )

    def extrapolation_index(self, features: np.ndarray) -> np.ndarray:
        """(case,): a smooth upper bound on the distance and trend tests, which a case passes if this is below one."""
        centred = features - self._centre
        distances = np.sqrt(self.relations.squared_distances(centred))
        tests = np.hstack([distances, (centred @ self.trends).clip(0)])
        return np.asarray(np.linalg.norm(tests, NORM_ORDER, axis=1))

    def bounds(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest corrected value (input,) that pass the range test."""
        allowance = inputs.tolerances * np.abs(inputs.high)
        allowance[inputs.learnt] = self.overshoot * (inputs.high - inputs.low)[inputs.learnt]
        if not inputs.has_dimensional_condition:
            by_similarity = self.inlet_reach * inputs.baseline[INLET_COLUMNS]
            allowance[INLET_COLUMNS] = np.where(inputs.learnt[INLET_COLUMNS], allowance[INLET_COLUMNS], by_similarity)
        return inputs.low - allowance, inputs.high + allowance

    def flagged_inputs(self, inputs: Inputs, values: np.ndarray) -> np.ndarray:
        """(case, input): true for the inputs that put a case outside. `values` are in the user's units."""
        low, high = self.bounds(inputs)
        corrected = inputs.corrected(values)
        is_flagged = (corrected < low) | (corrected > high)
        is_cause = np.zeros_like(is_flagged)
        for start in range(0, len(values), CASES_AT_ONCE):
            cases = slice(start, start + CASES_AT_ONCE)
            is_cause[cases, inputs.learnt] = self._causes(inputs.scaled(values[cases]))
        # An input beyond its range explains the other tests' failures too, so no other input is named then.
        is_in_range = ~is_flagged[:, inputs.learnt].any(axis=1, keepdims=True)
        return np.asarray(is_flagged | (is_cause & is_in_range))

    def _causes(self, features: np.ndarray) -> np.ndarray:
        """(case, feature): true for the features that make a case fail the distance, the trend or the gap test."""
        centred = features - self._centre
        is_cause = np.zeros(features.shape, bool)

        is_broken = self.relations.squared_distances(centred) > 1
        for group in np.flatnonzero(is_broken.any(axis=0)).tolist():
            cases = is_broken[:, group]
            is_cause[cases] |= _main_terms(self.relations.terms(centred[cases], group))

        reached = centred @ self.trends
        too_far = reached.max(axis=1) > 1
        is_cause[too_far] |= _main_terms(centred[too_far] * self.trends.T[reached[too_far].argmax(axis=1)])

        if self.is_operating.any():
            known, asked = self._operating_points, features[:, self.is_operating]
            terms = (asked - known[cdist(asked, known, "sqeuclidean").argmin(axis=1)]) ** 2
            in_gap = terms.sum(axis=1) > self.gap_limit**2
            is_cause[np.ix_(in_gap, self.is_operating)] |= _main_terms(terms[in_gap])
        return is_cause

    @cached_property
    def _centre(self) -> np.ndarray:
        return np.asarray(self.features.mean(axis=0))

    @cached_property
    def _operating_points(self) -> np.ndarray:
        return np.unique(self.features[:, self.is_operating], axis=0)


def _usual_overshoot(features: np.ndarray) -> float:
    """The share of its range that hardly any ordinary case passes any of these `features` (case, feature) by.

    One new case in as many as there are passes each end. It does so by an exponentially distributed amount, whose mean
    is about the step from the outermost case to the next.
    """
    cases = np.sort(distinct_cases(features), axis=0)
    count, width = cases.shape
    step = np.mean([cases[1] - cases[0], cases[-1] - cases[-2]]) / UNIFORM_RANGE if count > 2 else 0
    return float(step * np.log(2 * width / (count + 1) / FALSE_ALARMS))


def _scaled_trends(centred: np.ndarray, is_operating: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The slopes (feature, trend) of each result's rise and fall, scaled so that one is the limit."""
    slopes = np.hstack([slopes, -slopes])
    # An ordinary case is any build at any point, even if the training cases have only one build's map.
    parts = [distinct_cases(centred * side) @ slopes for side in (~is_operating, is_operating)]
    mean, variance = sum(part.mean(axis=0) for part in parts), sum(part.var(axis=0) for part in parts)
    count = max(*map(len, parts), 2)
    # Student's prediction limit, with the false alarms shared among the trends.
    deviations = stdtrit(count - 1, 1 - FALSE_ALARMS / slopes.shape[1]) * ((count + 1) / (count - 1)) ** 0.5
    limits = np.maximum(HEADROOM * (centred @ slopes).max(axis=0), mean + deviations * np.sqrt(variance))
    return np.asarray(slopes / np.where(limits > 0, limits, np.inf))


def _main_terms(terms: np.ndarray) -> np.ndarray:
    """(case, term): true for those that are at least a quarter of the case's largest."""
    return np.asarray(terms >= 0.25 * terms.max(axis=1, keepdims=True))
