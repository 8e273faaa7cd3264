"""Points given as a speed and a target, such as a pressure ratio: finding them on each build's speed line.

The speed line is scanned for where it crosses the target, and the secant method refines that crossing.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from cnnfd.aero.performance import OVERALL
from cnnfd.data.cases import TARGETS
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.limit_line import LimitLine, Status

NO_TARGET = -1
INSIDE = 17  # scanned positions from the choke end (0) to the stall end (1)
SCAN = np.concatenate([[-0.3, -0.15], np.linspace(0, 1, INSIDE), [1.15, 1.3]])
REFINEMENTS = 4
UNDECIDED = 0.25  # of a speed line: a target that lies within the intervals for this long does not fix a point
SHORTEST_LINE = 0.1  # of the throttle's range

Overall = dict[str, np.ndarray]  # by the name of an overall quantity


class OverallModel(Protocol):
    """What the search needs of a `Model`."""

    @property
    def inputs(self) -> Inputs:
        """As `Model.inputs`."""

    @property
    def quantity_correlation(self) -> np.ndarray:
        """As `Model.quantity_correlation`."""

    def overall(self, values: np.ndarray) -> tuple[Overall, Overall]:
        """As `Model.overall`."""

    def overall_mean(self, values: np.ndarray) -> Overall:
        """As `Model.overall_mean`."""


@dataclass(frozen=True)
class Targets:
    """What each operating point must meet."""

    quantity: np.ndarray  # (point,): an index into TARGETS, or NO_TARGET for a point whose throttle is given
    value: np.ndarray  # (point,), in SI units

    @classmethod
    def of(cls, columns: np.ndarray) -> "Targets":
        """From an array (point, target) in the order of TARGETS, with NaN for all but at most one in each row."""
        is_given = np.isfinite(columns)
        return cls(np.where(is_given.any(axis=1), is_given.argmax(axis=1), NO_TARGET), np.nansum(columns, axis=1))

    @property
    def is_set(self) -> np.ndarray:
        """(point,): true where there is a target."""
        return np.asarray(self.quantity != NO_TARGET)

    def take(self, points: np.ndarray | list[int] | slice) -> "Targets":
        """Those of some of the points."""
        return Targets(self.quantity[points], self.value[points])

    def pick(self, results: Overall) -> np.ndarray:
        """Each point's own target quantity, from results (build, point, ...). Every point must have a target."""
        choices = [results[name] for name in TARGETS]
        return np.asarray(np.choose(self.quantity.reshape(-1, *[1] * (choices[0].ndim - 2)), choices))


class Located(NamedTuple):
    """Overall performance with the targets met. Arrays are (build, point), and hold numbers even where none was."""

    inputs: np.ndarray  # (build, point, input), with the throttle at the position that was found
    values: Overall
    half_widths: Overall
    status: np.ndarray  # OK, or why no position was found
    throttle_shift: np.ndarray  # the move from there that raises the target quantity by its half-width


def locate(model: OverallModel, cases: np.ndarray, targets: Targets, line: LimitLine | None) -> Located:
    """Predicts `cases` (build, point, input), having moved the throttle of `line` wherever a point has a target."""
    status, throttle_shift = np.full(cases.shape[:2], Status.OK), np.zeros(cases.shape[:2])
    if line is None or not targets.is_set.any():
        return Located(cases, *model.overall(cases), status, throttle_shift)
    cases, points = cases.copy(), np.flatnonzero(targets.is_set)
    targets = targets.take(points)
    crossing = _crossing(model, cases[:, points], targets, line)
    cases[:, points, line.along], status[:, points] = crossing.position, crossing.status
    values, half_widths = model.overall(cases)

    # An error in the target quantity moves the point along its speed line, and so moves every other quantity.
    of_target = targets.pick({name: half_widths[name][:, points] for name in TARGETS})
    target_columns = np.array([OVERALL.index(name) for name in TARGETS])[targets.quantity]
    for name, correlation in zip(OVERALL, model.quantity_correlation, strict=True):
        own, moved = half_widths[name][:, points], crossing.slopes[name] * of_target
        half_widths[name][:, points] = half_width_at_target(own, moved, correlation[target_columns])
    throttle_shift[:, points] = crossing.throttle_slope * of_target
    for point, quantity, value in zip(points, targets.quantity, targets.value, strict=True):
        values[TARGETS[quantity]][:, point] = value  # exactly, so that a limit at the target's own value is met
        half_widths[TARGETS[quantity]][:, point] = 0
    return Located(cases, values, half_widths, status, throttle_shift)


def half_width_at_target(own: np.ndarray, moved: np.ndarray, correlation: np.ndarray | float) -> np.ndarray:
    """A quantity's half-width when the throttle is moved to meet a target.

    `own` is its half-width at a fixed throttle, and `moved` its change when the target quantity rises by that
    quantity's half-width. The errors of the two have the given `correlation`, so they partly cancel.
    """
    return np.asarray(np.sqrt((own**2 + moved**2 - 2 * correlation * own * moved).clip(0)), own.dtype)


class _Crossing(NamedTuple):
    position: np.ndarray
    status: np.ndarray
    slopes: Overall  # of each quantity against the target quantity, along the speed line
    throttle_slope: np.ndarray


def _crossing(model: OverallModel, cases: np.ndarray, targets: Targets, line: LimitLine) -> _Crossing:
    """Where each speed line meets its target. Every point has one."""
    choke, stall = line.ends_at(model.inputs.corrected_speed(cases))
    length = line.towards_stall * np.maximum(np.abs(stall - choke), SHORTEST_LINE * line.extent)
    positions = ((choke + stall - length) / 2)[..., None] + length[..., None] * SCAN  # (build, point, position)
    scanned = np.repeat(cases[:, :, None], len(SCAN), axis=2)
    scanned[..., line.along] = positions
    results, half_widths = model.overall(scanned.reshape(len(cases), -1, cases.shape[-1]))
    results = {name: result.reshape(positions.shape) for name, result in results.items()}
    half_widths = {name: half_width.reshape(positions.shape) for name, half_width in half_widths.items()}
    miss = targets.pick(results) - targets.value[:, None]
    first, status = _bracket(miss, targets.pick(half_widths), targets)

    def at_ends(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = np.take_along_axis(array, np.stack([first, first + 1], axis=-1), axis=-1)
        return ends[..., 0], ends[..., 1]

    (previous, latest), (previous_miss, latest_miss) = at_ends(positions), at_ends(miss)
    low, high = np.minimum(previous, latest), np.maximum(previous, latest)

    def slope_of(array: np.ndarray) -> np.ndarray:
        (start, end), (start_miss, end_miss) = at_ends(array), at_ends(miss)
        return np.asarray(np.nan_to_num((end - start) / (end_miss - start_miss), posinf=0, neginf=0))

    trial = cases.copy()
    with np.errstate(divide="ignore", invalid="ignore"):
        for step in range(REFINEMENTS + 1):
            guess = latest - latest_miss * (latest - previous) / (latest_miss - previous_miss)
            previous, previous_miss = latest, latest_miss
            latest = np.where(np.isfinite(guess), guess, latest).clip(low, high)
            if step < REFINEMENTS:
                trial[..., line.along] = latest
                latest_miss = targets.pick(model.overall_mean(trial)) - targets.value
        return _Crossing(latest, status, {name: slope_of(results[name]) for name in OVERALL}, slope_of(positions))


def _bracket(miss: np.ndarray, half_width: np.ndarray, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
    """The scanned position after which `miss` (build, point, position) changes sign, and the `Status` of that."""
    is_crossed = (miss[..., :-1] > 0) != (miss[..., 1:] > 0)
    is_crossed &= np.isfinite(miss[..., :-1] + miss[..., 1:])
    is_inside = (SCAN >= 0) & (SCAN <= 1)
    is_crossed_inside = is_crossed & is_inside[:-1] & is_inside[1:]
    # A crossing beyond the ends of the line counts only if there is none between them.
    is_crossed = np.where(is_crossed_inside.any(axis=-1, keepdims=True), is_crossed_inside, is_crossed)
    count = is_crossed.sum(axis=-1)
    status = np.select([count == 0, count > 1], [Status.NO_ROOT, Status.TWO_ROOTS], Status.OK)

    is_undecided = (np.abs(miss) <= half_width)[..., is_inside].sum(axis=-1) > 1 + UNDECIDED * (INSIDE - 1)
    is_pressure = targets.quantity == TARGETS.index("pressure_ratio")
    why_undecided = np.where(is_pressure, Status.FLAT_SPEED_LINE, Status.VERTICAL_SPEED_LINE)
    return is_crossed.argmax(axis=-1), np.where(is_undecided, why_undecided, status)
