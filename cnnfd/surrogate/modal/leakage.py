"""A prior on how the loss that a clearance causes changes over the map: it grows with the row's loading.

Most other losses grow towards choke, so a model that has seen a clearance vary at only one point would get even the
sign of that trend wrong. Where the cases show the trend, the processes correct this prior.
"""

from dataclasses import dataclass

import numpy as np

from cnnfd.surrogate.examples import Examples, Problem
from cnnfd.surrogate.layout import Layout
from cnnfd.surrogate.regression import Ridge

ROTOR, STATOR = 6.0, 2.0  # a clearance's share of its row's loss grows with this power of the turning
TURNING_RANGE = (0.0, 1.15)  # over the median turning; beyond it a row has stalled
ELSEWHERE = 0.4  # of the loss that a clearance adds at its end of the span, the most that it adds in another third
SIGNIFICANT = 2.0  # standard errors


def find_clearances(problem: Problem, examples: Examples) -> np.ndarray:
    """(feature, row): true for an input that acts as a clearance of that row.

    A leakage vortex adds its loss at one end of the span. Roughness adds it at both ends, or all along the blade.
    """
    gas, features = problem.machine.fluid, examples.points.features
    pt, tt, axial, *_, density = np.moveaxis(examples.shapes.mean(axis=-1, dtype=float), 1, 0)  # (case, plane, span)
    flux = axial * density * examples.points.annulus.axial_area
    # Shapes are over their plane's means, so each plane's own entropy is added back.
    mean_pt, mean_tt = examples.integrals[:, 1, :, None], examples.integrals[:, 2, :, None]
    entropy = gas.isentropic_log_ratio(mean_tt[:, :1], tt * mean_tt) - np.log(pt * mean_pt / mean_pt[:, :1])
    found = np.zeros((len(problem.features), len(problem.machine.rows)), bool)
    if entropy.shape[-1] < 3:
        return found
    thirds = zip(np.array_split(entropy * flux, 3, axis=-1), np.array_split(flux, 3, axis=-1), strict=True)
    rise = np.diff(np.stack([carried.sum(-1) / flow.sum(-1) for carried, flow in thirds], axis=-1), axis=1)
    for place, row in enumerate(problem.machine.row_names):
        is_own = np.array([name.row == row and name.section is None for name in problem.features])
        own = np.flatnonzero(is_own & ~problem.is_operating)
        terms = np.column_stack([features[:, own], features[:, problem.is_operating], np.ones(len(features))])
        solver = np.linalg.pinv(terms)
        slopes = solver @ rise[:, place]  # (term, third)
        residuals = rise[:, place] - terms @ slopes
        # Each case's own residual counts, since those of a map are far larger than those of builds at one point.
        errors = np.sqrt(solver**2 @ residuals**2)
        for feature, slope, error in zip(own, slopes, errors, strict=False):
            end = 0 if slope[0] > slope[2] else 2
            is_local = np.delete(slope, end).max() < ELSEWHERE * slope[end]
            found[feature, place] = is_local and slope[end] > SIGNIFICANT * error[end]
    return found


@dataclass(frozen=True)
class Leakage:
    slopes: np.ndarray  # (feature, row): of the row's scaled loss with its own clearances
    turning_intercept: np.ndarray  # (row,), over the median turning
    turning_slopes: np.ndarray
    power: np.ndarray  # (row,)
    turning_range: np.ndarray

    @classmethod
    def fit(
        cls, problem: Problem, features: np.ndarray, turning: np.ndarray, loss: np.ndarray, is_clearance: np.ndarray
    ) -> "Leakage":
        """`turning` and `loss` are (case, row), and `is_clearance` is (feature, row)."""
        rows = problem.machine.rows
        usual = np.median(turning, axis=0)
        is_loaded = np.abs(usual) > 2 * turning.std(axis=0) + 1e-9
        linear = Ridge.fit(features, np.divide(turning, usual, out=np.ones_like(turning), where=is_loaded))
        power = np.array([ROTOR if row.rotating else STATOR for row in rows])
        # Only the operating point counts: what a build does to the turning is in the fitted slope.
        turning_slopes = linear.slopes * problem.is_operating[:, None]
        intercept = 1 - np.median(features, axis=0) @ turning_slopes
        return cls(
            Ridge.fit(features, loss).slopes.clip(0) * is_clearance,
            intercept,
            turning_slopes,
            power,
            np.array(TURNING_RANGE),
        )

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """(case, row): what it adds to the scaled loss."""
        turning = Ridge(self.turning_intercept, self.turning_slopes)(features).clip(*self.turning_range)
        return np.asarray(features @ self.slopes * (turning**self.power - 1))


LEAKAGE_LAYOUT = Layout(
    Leakage,
    slopes="slopes",
    turning_intercept="turning_intercept",
    turning_slopes="turning_slopes",
    power="power",
    turning_range="turning_range",
)
