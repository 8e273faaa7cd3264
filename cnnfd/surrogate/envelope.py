"""The training envelope: where the training cases lie, and which inputs take a new case outside them.

A case is outside if it fails any of four tests. Their limits come from how far the training cases lie from one another.

1. Range: an input lies beyond the values that it had in training.
2. Distance: inputs break a relation that the training cases keep, as the Mahalanobis distance shows.
3. Trend: many inputs all push a result the same way, further than in any training case.
4. Gap: the operating point lies in a part of the map that no training case came near.

The trend test is for optima. Among sixty inputs an ordinary case lies eight deviations from the centre, so distance
alone would pass one that spends all eight on raising the efficiency, where no case has gone beyond three.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from cnnfd.surrogate.inputs import INLET_COLUMNS, LEAST_OVERSHOOT, UNIFORM_RANGE, Inputs
from cnnfd.surrogate.regression import Ridge

MOST_OVERSHOOT = 0.2  # that an input may pass its range by, as a share of the range
RIDGE = 0.01  # a relation may be broken by about 3 % of a range without counting much
LEAST_GAP = 0.15 * UNIFORM_RANGE  # 15 % of the ranges, in feature units
HEADROOM = 1.15  # a limit lies this far beyond what the training cases reach
LEAST_TREND = 3.0  # standard deviations of a result's linear trend that never count as unusual
NORM_ORDER = 32  # of the smooth maximum that an optimiser is given
# Similarity leaves out Reynolds number and changing cp, so it is trusted only for these relative changes of Pt and Tt.
INLET_REACH = np.array([0.3, 0.15])


@dataclass(frozen=True)
class Envelope:
    """The training cases' features, and the limits of the four tests."""

    features: np.ndarray  # (case, feature): the distinct training cases
    is_operating: np.ndarray  # (feature,)
    overshoot: np.ndarray  # how far an input may pass its range, as a share of the range
    inlet_reach: np.ndarray
    precision: np.ndarray  # (feature, feature): the inverse covariance
    distance_limit: np.ndarray
    trends: np.ndarray  # (feature, trend): the slopes of each result's rise and fall, scaled so that one is the limit
    gap_limit: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, is_operating: np.ndarray, results: np.ndarray) -> "Envelope":
        """From the training cases' `features` (case, feature) and some of their `results` (case, result)."""
        distinct = np.unique(features, axis=0)
        count, width = distinct.shape
        # A new case passes the range by about as much as the outermost case passes the next one.
        ordered = np.sort(distinct, axis=0)
        outermost_steps = np.maximum(ordered[1] - ordered[0], ordered[-1] - ordered[-2]) / UNIFORM_RANGE
        overshoot = np.clip(2 * np.mean(outermost_steps), LEAST_OVERSHOOT, MOST_OVERSHOOT)

        centred = distinct - distinct.mean(axis=0)
        precision = np.linalg.inv(centred.T @ centred / count + RIDGE * np.eye(width))
        squares = ((centred @ precision) * centred).sum(axis=1)
        # Each case's squared distance from the others, as if it had been left out of the covariance.
        left_out = squares / np.maximum(1 - squares / (count - 1), 1e-6) * (count / (count - 1)) ** 2
        # A full grid of levels has few distinct distances, all of them ordinary: hence the floor.
        distance_limit = max(HEADROOM * np.sqrt(np.quantile(left_out, 0.98)), width**0.5 + 2)

        slopes = Ridge.standardised(features, results).slopes
        slopes = np.hstack([slopes, -slopes])
        reached = centred @ slopes
        trend_limits = np.maximum(HEADROOM * reached.max(axis=0), LEAST_TREND * reached.std(axis=0)) + 1e-9

        points = np.unique(distinct[:, is_operating].round(3), axis=0)
        nearest = np.sort(cdist(points, points), axis=1)[:, 1] if len(points) > 1 else [0.0]
        gap_limit = max(1.5 * np.quantile(nearest, 0.98), LEAST_GAP)
        return cls(
            features=distinct,
            is_operating=is_operating,
            overshoot=np.array(overshoot),
            inlet_reach=INLET_REACH,
            precision=precision,
            distance_limit=np.array(distance_limit),
            trends=slopes / trend_limits,
            gap_limit=np.array(gap_limit),
        )

    def extrapolation_index(self, features: np.ndarray) -> np.ndarray:
        """(case,): a smooth upper bound on the distance and trend tests, which a case passes if this is below one."""
        centred = features - self.features.mean(axis=0)
        distance = np.sqrt(((centred @ self.precision) * centred).sum(axis=1)) / self.distance_limit
        tests = np.column_stack([distance, (centred @ self.trends).clip(0)])
        return np.asarray(np.linalg.norm(tests, NORM_ORDER, axis=1))

    def bounds(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest corrected value (input,) that pass the range test."""
        allowance = np.where(
            inputs.learnt, self.overshoot * (inputs.high - inputs.low), inputs.tolerances * np.abs(inputs.high)
        )
        if not inputs.has_dimensional_condition:
            by_similarity = self.inlet_reach * inputs.baseline[INLET_COLUMNS]
            allowance[INLET_COLUMNS] = np.where(inputs.learnt[INLET_COLUMNS], allowance[INLET_COLUMNS], by_similarity)
        return inputs.low - allowance, inputs.high + allowance

    def flagged_inputs(self, inputs: Inputs, values: np.ndarray) -> np.ndarray:
        """(case, input): true for the inputs that put a case outside. `values` are in the user's units."""
        low, high = self.bounds(inputs)
        corrected = inputs.corrected(values)
        is_flagged = (corrected < low) | (corrected > high)

        features = inputs.scaled(values)
        centred = features - self.features.mean(axis=0)
        terms = (centred @ self.precision) * centred
        is_cause = _main_terms(terms) & (terms.sum(axis=1, keepdims=True) > self.distance_limit**2)

        reached = centred @ self.trends
        too_far = reached.max(axis=1) > 1
        is_cause[too_far] |= _main_terms(centred[too_far] * self.trends.T[reached[too_far].argmax(axis=1)])

        if self.is_operating.any():
            known, asked = np.unique(self.features[:, self.is_operating], axis=0), features[:, self.is_operating]
            terms = (asked - known[cdist(asked, known).argmin(axis=1)]) ** 2
            is_in_gap = terms.sum(axis=1, keepdims=True) > self.gap_limit**2
            is_cause[:, self.is_operating] |= _main_terms(terms) & is_in_gap

        # An input beyond its range explains the other tests' failures too, so no other input is named then.
        is_in_range = ~is_flagged[:, inputs.learnt].any(axis=1, keepdims=True)
        is_flagged[:, inputs.learnt] |= is_cause & is_in_range
        return np.asarray(is_flagged)


def _main_terms(terms: np.ndarray) -> np.ndarray:
    """(case, term): true for those that are at least a quarter of the case's largest."""
    return np.asarray(terms >= 0.25 * terms.max(axis=1, keepdims=True))
