"""Points given as a speed and a pressure ratio or mass flow: finding them on each build's speed line."""

from typing import NamedTuple

import numpy as np

from cnnfd.aero.performance import OVERALL
from cnnfd.data.sheets import TARGETS
from cnnfd.studies.roster import Roster
from cnnfd.surrogate.limit_line import Status
from cnnfd.surrogate.model import Model

INSIDE = 17  # scanned positions from the choke end to the stall end
SCAN = np.concatenate([[-0.3, -0.15], np.linspace(0, 1, INSIDE), [1.15, 1.3]])
REFINEMENTS = 4
UNDECIDED = 0.25  # of a speed line: a target that its intervals hold for this long does not fix a point


class Solved(NamedTuple):
    """Each (build, point)."""

    position: np.ndarray
    status: np.ndarray
    slopes: dict[str, np.ndarray]  # of each quantity against the target, along the speed line


def solve(model: Model, roster: Roster, cases: np.ndarray) -> Solved:
    """For complete `cases` (build, point, input) at a roster's points, which all have targets."""
    line, inputs = roster.line, model.frame.inputs
    assert line
    values = cases.copy()
    choke, stall = line.at(inputs.corrected_speed(values))
    length = line.towards_stall * np.maximum(np.abs(stall - choke), 0.1 * line.extent)
    grid = ((choke + stall - length) / 2)[..., None] + length[..., None] * SCAN  # (build, point, position)
    scanned = np.repeat(values[:, :, None], len(SCAN), axis=2)
    scanned[..., line.along] = grid
    results, margins = model.overall(scanned.reshape(len(values), -1, values.shape[-1]))
    results = {name: result.reshape(scanned.shape[:-1]) for name, result in results.items()}

    def of_target(quantities: dict[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        choice = roster.targets.reshape(-1, *[1] * (len(shape) - 2))
        return np.choose(choice, [quantities[name].reshape(shape) for name in TARGETS])

    miss = of_target(results, scanned.shape[:-1]) - roster.target_values[:, None]
    crossed = (miss[..., :-1] > 0) != (miss[..., 1:] > 0)
    crossed &= np.isfinite(miss[..., :-1] + miss[..., 1:])
    is_inside = (SCAN >= 0) & (SCAN <= 1)
    within = crossed & is_inside[:-1] & is_inside[1:]
    crossed = np.where(within.any(axis=-1, keepdims=True), within, crossed)  # roots outside count only alone
    status = np.select([~crossed.any(axis=-1), crossed.sum(axis=-1) > 1], [Status.NO_ROOT, Status.TWO_ROOTS], Status.OK)
    is_held = np.abs(miss) <= of_target(margins, miss.shape)
    undecided = is_held[..., is_inside].sum(axis=-1) > 1 + UNDECIDED * (INSIDE - 1)
    level = np.where(
        roster.targets == TARGETS.index("pressure_ratio"), Status.FLAT_SPEED_LINE, Status.VERTICAL_SPEED_LINE
    )
    status = np.where(undecided, level, status)

    def bracket(array: np.ndarray) -> list[np.ndarray]:
        first = crossed.argmax(axis=-1)[..., None]
        return [np.take_along_axis(np.broadcast_to(array, miss.shape), first + side, -1)[..., 0] for side in (0, 1)]

    (a, b), (miss_a, miss_b) = bracket(grid), bracket(miss)
    low, high = np.minimum(a, b), np.maximum(a, b)
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = {name: np.diff(bracket(results[name]), axis=0)[0] / (miss_b - miss_a) for name in OVERALL}
        for step in range(REFINEMENTS + 1):  # the secant method, kept inside the bracket
            guess = b - miss_b * (b - a) / (miss_b - miss_a)
            a, miss_a, b = b, miss_b, np.where(np.isfinite(guess), guess, b).clip(low, high)
            if step < REFINEMENTS:
                values[..., line.along] = b
                miss_b = of_target(model.bare(values), b.shape) - roster.target_values
    return Solved(b, status, slopes)
