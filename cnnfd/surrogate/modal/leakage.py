"""A prior on how the loss that a clearance causes changes over the map: it grows with the row's loading.

Most other losses grow towards choke, so a model that has seen a clearance vary at only one point would get even the
sign of that trend wrong. Where the cases show the trend, the processes correct this prior.
"""

import re
from dataclasses import dataclass

import numpy as np

from cnnfd.surrogate.method import Problem
from cnnfd.surrogate.regression import Ridge

CLEARANCE = re.compile("clear|gap", re.IGNORECASE)
ROTOR, STATOR = 6.0, 2.0  # a clearance's share of its row's loss grows with this power of the turning
TURNING_RANGE = (0.0, 1.15)  # over the median turning; beyond it a row has stalled


@dataclass(frozen=True)
class Leakage:
    slopes: np.ndarray  # (feature, row): of the row's scaled loss with its own clearances
    turning_intercept: np.ndarray  # (row,), over the median turning
    turning_slopes: np.ndarray
    power: np.ndarray  # (row,)

    @classmethod
    def fit(cls, problem: Problem, features: np.ndarray, turning: np.ndarray, loss: np.ndarray) -> "Leakage":
        """`turning` and `loss` are (case, row)."""
        rows = problem.machine.rows
        is_own = [
            [name.row == row.name and bool(CLEARANCE.search(name.quantity)) for row in rows]
            for name in problem.features
        ]
        usual = np.median(turning, axis=0)
        is_loaded = np.abs(usual) > 2 * turning.std(axis=0) + 1e-9
        linear = Ridge.fit(features, np.divide(turning, usual, out=np.ones_like(turning), where=is_loaded))
        power = np.array([ROTOR if row.rotating else STATOR for row in rows])
        # Only the operating point counts: what a build does to the turning is in the fitted slope.
        turning_slopes = linear.slopes * problem.is_operating[:, None]
        intercept = 1 - np.median(features, axis=0) @ turning_slopes
        return cls(Ridge.fit(features, loss).slopes.clip(0) * is_own, intercept, turning_slopes, power)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(case, row): what it adds to the scaled loss."""
        turning = Ridge(self.turning_intercept, self.turning_slopes)(features).clip(*TURNING_RANGE)
        return np.asarray(features @ self.slopes * (turning**self.power - 1))
