"""What a model's held-out errors were measured on, and what its training cases cannot show."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from cnnfd.aero.quantities import Key, Quantities
from cnnfd.data.splits import FEWEST_GROUPS
from cnnfd.surrogate.inputs import Inputs

SAME_POINT = 0.02  # of each operating input's range
SAME_EXIT_FLOW = 0.02  # of its value, since builds differ in it at one setting of the throttle
MOST_CENTRES = 300


@dataclass(frozen=True)
class Scope:
    """The part of a model's record that says what its printed errors are worth."""

    # For each kind of held-out case: `cases` in words, their `count`, and their mean absolute errors in `mass_flow`
    # (relative) and `polytropic_efficiency`.
    errors: list[dict[str, Any]]
    untested: str | None  # a sentence on what no held-out case shows

    @classmethod
    def of(
        cls, inputs: Inputs, values: np.ndarray, folds: list[np.ndarray], predicted: Quantities, truth: Quantities
    ) -> "Scope":
        """`values` (case, input) are all the model's cases. The quantities are those of the `folds`, in their order."""
        build = np.unique(values[:, ~inputs.is_operating], axis=0, return_inverse=True)[1].ravel()
        is_usual = _at_usual_point(inputs, values, build)
        scored = np.concatenate(folds)
        is_new = np.concatenate([~np.isin(build[fold], np.delete(build, fold)) for fold in folds])
        # The usual point has a line of its own only if many builds were solved nowhere else.
        only_there = len(set(build) - set(build[~is_usual]))
        at_one_point = is_new & is_usual[scored] & (only_there >= len(set(build)) / 3)
        kinds = {
            "New builds, all at one operating point": at_one_point,
            "New builds, across the map": is_new & ~at_one_point,
            "New points of builds that it was trained on": ~is_new,
        }
        flow: Key = ("overall", "mass_flow")
        efficiency: Key = ("overall", "polytropic_efficiency")
        errors = [
            {
                "cases": words,
                "count": int(rows.sum()),
                "mass_flow": float(np.abs(predicted[flow] / truth[flow] - 1)[rows].mean()),
                "polytropic_efficiency": float(np.abs(predicted[efficiency] - truth[efficiency])[rows].mean()),
            }
            for words, rows in kinds.items()
            if rows.any()
        ]
        elsewhere = len(set(build[scored][is_new & ~is_usual[scored]]))
        return cls(errors, _untested(len(set(build)), bool(is_new.any()), bool(is_usual.all()), elsewhere))


def _at_usual_point(inputs: Inputs, values: np.ndarray, build: np.ndarray) -> np.ndarray:
    """(case,): whether it lies at the operating point that the most builds share."""
    tolerance = SAME_POINT * (inputs.high - inputs.low)
    for index in inputs.learnt_of_kind("exit_flow"):
        tolerance[index] = SAME_EXIT_FLOW * inputs.high[index]
    operating = inputs.is_operating & inputs.learnt
    if not operating.any():
        return np.ones(len(values), bool)
    points = inputs.corrected(values)[:, operating] / tolerance[operating]
    is_near = cdist(points[:: len(points) // MOST_CENTRES + 1], points, "chebyshev") <= 1
    return np.asarray(max(is_near, key=lambda cases: (len(set(build[cases])), cases.sum())))


def _untested(builds: int, has_new: bool, is_one_point: bool, elsewhere: int) -> str | None:
    """`elsewhere` counts the builds that were held out whole, and have cases away from the usual point."""
    cure = "To measure that, solve a few other builds across the map: 'cnnfd suggest' chooses them."
    if builds == 1:
        return "The cases are all of one build, so they show nothing of any other."
    if not has_new:
        return "No build was held out whole, so these errors do not show that of a new build. Add more builds."
    if is_one_point:
        return "The cases are all at one operating point, so they show nothing of any other."
    if elsewhere == 0:
        return (
            "New builds were tested at one operating point only. These errors do not show that of another build off "
            f"design, which can be many times larger. {cure}"
        )
    if elsewhere < FEWEST_GROUPS:
        return f"The error of another build off design rests on only {elsewhere} of the builds. {cure}"
    return None
