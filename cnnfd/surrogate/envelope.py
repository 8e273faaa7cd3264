"""Where the training cases lie, and which inputs take a new case outside them.

Four tests, each with a limit set by how far the training cases lie from one another:
an input beyond its range; inputs that break a relation which the cases keep (Mahalanobis distance);
many inputs that all push a result the same way; and operating conditions in a part of the map that no case came near.

The third is for optima. Among sixty inputs an ordinary case lies eight deviations from the centre, so distance alone
would pass one that spends all eight on raising the efficiency, where no case has gone beyond three.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from cnnfd.surrogate.inputs import LEAST_MARGIN, Inputs
from cnnfd.surrogate.regression import Ridge

MARGIN = (LEAST_MARGIN, 0.2)  # least and most that an input may pass its range by, as a share of the range
RIDGE = 0.01  # a relation may be broken by about 3 % of a range without counting much
LEAST_GAP = 0.15 * 12**0.5  # 15 % of the ranges, in feature units
SLACK = 1.15
LEAST_PUSH = 3.0  # standard deviations of a result's linear trend that never count as unusual
SHARPNESS = 32  # of the smooth maximum that an optimiser is given
# Similarity leaves out Reynolds number and changing cp, so it is trusted only this far in Pt and Tt.
INLET_REACH = np.array([0.3, 0.15])


@dataclass(frozen=True)
class Envelope:
    features: np.ndarray  # (case, feature) of the training cases
    operating: np.ndarray  # which features are operating conditions
    precision: np.ndarray
    limits: np.ndarray  # margin, Mahalanobis distance, gap
    pushes: np.ndarray  # (feature, trend): each result's rise and fall, where one is the limit

    @classmethod
    def fit(cls, features: np.ndarray, operating: np.ndarray, results: np.ndarray) -> "Envelope":
        """`results` is (case, result)."""
        distinct = np.unique(features, axis=0)
        count, width = distinct.shape
        ordered = np.sort(distinct, axis=0)
        overshoot = np.maximum(ordered[1] - ordered[0], ordered[-1] - ordered[-2]) / 12**0.5
        margin = np.clip(2 * np.mean(overshoot), *MARGIN)

        centred = distinct - distinct.mean(axis=0)
        precision = np.linalg.inv(centred.T @ centred / count + RIDGE * np.eye(width))
        inside = ((centred @ precision) * centred).sum(axis=1)
        left_out = inside / np.maximum(1 - inside / (count - 1), 1e-6) * (count / (count - 1)) ** 2
        # A full grid of levels has few distinct distances, all of them ordinary: hence the floor.
        distance = max(SLACK * np.sqrt(np.quantile(left_out, 0.98)), width**0.5 + 2)

        points = np.unique(distinct[:, operating].round(3), axis=0)
        nearest = np.sort(cdist(points, points), axis=1)[:, 1] if len(points) > 1 else [0.0]
        gap = max(1.5 * np.quantile(nearest, 0.98), LEAST_GAP)

        slopes = Ridge.standardised(features, results).slopes
        trends = centred @ (pushes := np.hstack([slopes, -slopes]))
        reach = np.maximum(SLACK * trends.max(axis=0), LEAST_PUSH * trends.std(axis=0)) + 1e-9
        return cls(distinct, operating, precision, np.array([margin, distance, gap]), pushes / reach)

    def remoteness(self, features: np.ndarray) -> np.ndarray:
        """(case,): a smooth bound on the second and third tests, where one is the limit."""
        centred = features - self.features.mean(axis=0)
        distance = np.sqrt(((centred @ self.precision) * centred).sum(axis=1)) / self.limits[1]
        return np.asarray(
            np.linalg.norm(np.column_stack([distance, (centred @ self.pushes).clip(0)]), SHARPNESS, axis=1)
        )

    def allowance(self, inputs: Inputs) -> np.ndarray:
        """(input,): how far each may pass its training range."""
        allowance = np.where(
            inputs.learnt, self.limits[0] * (inputs.high - inputs.low), inputs.tolerances * np.abs(inputs.high)
        )
        if not inputs.has_dimensional_condition:
            allowance[-2:] = np.where(inputs.learnt[-2:], allowance[-2:], INLET_REACH * inputs.baseline[-2:])
        return allowance

    def responsible(self, inputs: Inputs, values: np.ndarray) -> np.ndarray:
        """(case, input): true for the inputs that put a case outside."""
        (_, distance, gap), allowance = self.limits, self.allowance(inputs)
        corrected = inputs.corrected(values)
        outside = (corrected < inputs.low - allowance) | (corrected > inputs.high + allowance)

        features = inputs.scaled(values)
        centred = features - self.features.mean(axis=0)
        shares = (centred @ self.precision) * centred
        blamed = _largest(shares) & (shares.sum(axis=1, keepdims=True) > distance**2)
        trends = centred @ self.pushes
        pushed = trends.max(axis=1) > 1
        blamed[pushed] |= _largest(centred[pushed] * self.pushes.T[trends[pushed].argmax(axis=1)])
        if self.operating.any():
            known, asked = np.unique(self.features[:, self.operating], axis=0), features[:, self.operating]
            offsets = (asked - known[cdist(asked, known).argmin(axis=1)]) ** 2
            blamed[:, self.operating] |= _largest(offsets) & (offsets.sum(axis=1, keepdims=True) > gap**2)
        # An input beyond its range explains the rest, and the others are not to blame.
        outside[:, inputs.learnt] |= blamed & ~outside[:, inputs.learnt].any(axis=1, keepdims=True)
        return np.asarray(outside)


def _largest(shares: np.ndarray) -> np.ndarray:
    return np.asarray(shares >= 0.25 * shares.max(axis=1, keepdims=True))
