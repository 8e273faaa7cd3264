"""Derivatives at one point, and Sobol's shares of the variance, by input and by row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from cnnfd.studies.fleet import answer
from cnnfd.studies.roster import Roster
from cnnfd.studies.variation import TOGETHER, named_groups
from cnnfd.surrogate.limit_line import LimitLine, Status
from cnnfd.surrogate.model import Model

QUANTITIES = ("mass_flow", "pressure_ratio", "polytropic_efficiency", "isentropic_efficiency")
STEP = 0.02  # of an input's range, each way: long enough for a network's single precision


def sensitivity(
    model: Model, roster: Roster, base: np.ndarray, first: np.ndarray, second: np.ndarray, on_lines: bool = False
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Tables by input and by row at a roster's one point, from its inputs `base` and two samples (case, input).

    Inputs that the data cannot tell apart share a line, and have no derivative. If the point has a target, the
    throttle moves to keep it: to first order for the derivatives, where that is exact, and for the shares.
    `on_lines` passes the samples through `onto_speed_lines`.
    """
    inputs, (singly, by_rows) = model.inputs, named_groups(model)
    groups, rows, names = list(singly.values()), list(by_rows.values()), [*singly, *by_rows]
    line, target = roster.line, roster.target_name(0)
    if line and target:
        step = STEP * np.diag(inputs.high - inputs.low)[line.along]
        near = model.overall_mean(np.stack([base, base - step, base + step]))
        along = {name: (values[2] - values[1]) / (near[target][2] - near[target][1]) for name, values in near.items()}

    def evaluate(values: np.ndarray) -> np.ndarray:
        results = model.overall_mean(values)
        if target:
            drift = results[target] - near[target][0]
            results = {name: result - along[name] * drift for name, result in results.items()} | {target: 0 * drift}
        return np.stack([results[name] for name in QUANTITIES], axis=-1)

    def evaluate_sample(values: np.ndarray) -> np.ndarray:
        return evaluate(onto_speed_lines(model, line, values) if line and on_lines else values)

    shares = variance_shares(evaluate_sample, first, second, groups + rows).clip(max=1)
    steps = np.diag(STEP * (inputs.high - inputs.low))[inputs.learnt]
    slopes = np.full((len(inputs.names), len(QUANTITIES)), np.nan)
    slopes[inputs.learnt] = (evaluate(base + steps) - evaluate(base - steps)) / (2 * steps.sum(axis=1, keepdims=True))
    changes = _changes_at_ends(model, roster, base)
    if line and target:
        slopes[line.along] = changes[:, line.along] = 0
    lines = []
    for number, group in enumerate(groups + rows):
        for index, quantity in enumerate(QUANTITIES):
            slope, low, high = (a[group[0], index] if len(group) == 1 else np.nan for a in (slopes, *changes))
            entry: dict[str, Any] = {"quantity": quantity, "name": names[number]}
            entry |= {"derivative": slope, "at_low": low, "at_high": high, "over_range": high - low}
            entry |= dict(zip(("share", "total_share"), shares[:, number, index], strict=True))
            lines.append(entry | {"confounded": TOGETHER in entry["name"]})
    table, split = pl.DataFrame(lines).fill_nan(None), len(groups) * len(QUANTITIES)
    by_input, by_row = (
        part.sort(pl.col("quantity").cast(pl.Enum(QUANTITIES)), -pl.col("total_share"), maintain_order=True)
        for part in (table[:split].rename({"name": "input"}), table[split:].rename({"name": "row"}))
    )
    return by_input, by_row.drop("derivative", "at_low", "at_high", "over_range")


def onto_speed_lines(model: Model, line: LimitLine, values: np.ndarray) -> np.ndarray:
    """Cases (case, input) with the throttle's whole training range squeezed between the ends of their speed lines."""
    inputs, moved = model.inputs, values.copy()
    share = (values[:, line.along] - inputs.low[line.along]) / line.extent
    low, high = np.sort(line.ends_at(inputs.corrected_speed(values)), axis=0)
    moved[:, line.along] = low + share * (high - low)
    return moved


def _changes_at_ends(model: Model, roster: Roster, base: np.ndarray) -> np.ndarray:
    """(2, input, quantity): the change as one input goes to its lowest and its highest value, as a fleet gives it.

    On a map the throttle stops at the ends of the point's speed line, and a change that leaves the line is NaN.
    """
    inputs, line = model.inputs, roster.line
    seen = inputs.at_inlet(model.training_inputs, base[-2:])
    ends = np.stack([seen.min(axis=0), seen.max(axis=0)])
    is_mapped = line is not None and not line.fills_ranges
    if line and is_mapped:
        speed, position = inputs.corrected_speed(base), ends[:, line.along]
        ends[:, line.along] = np.where(
            line.status(speed, position) == Status.OK, position, np.sort(line.ends_at(speed))
        )
    changes = np.full((2, len(inputs.names), len(QUANTITIES)), np.nan)
    for change, end in zip(changes, ends, strict=True):
        cases = np.vstack([base, base + np.diag(end - base)[inputs.learnt]])
        result = answer(model, roster.with_builds(cases - roster.points[0]))
        values = np.stack([result.values[name][:, 0] for name in QUANTITIES], axis=-1)
        if (is_mapped or roster.target_name(0)) and result.status[0, 0] == Status.OK:
            values[result.status[:, 0] != Status.OK] = np.nan
        change[inputs.learnt] = (values[1:] - values[0]).round(10)
    return changes


def variance_shares(
    evaluate: Callable[[np.ndarray], np.ndarray], first: np.ndarray, second: np.ndarray, groups: list[np.ndarray]
) -> np.ndarray:
    """(2, group, output): each group's share alone, and with its interactions.

    Saltelli's and Jansen's estimators: each compares a sample with itself after one group was drawn again.
    """
    a, b = evaluate(first), evaluate(second)
    mean, variance = np.vstack([a, b]).mean(axis=0), np.vstack([a, b]).var(axis=0) + 1e-300
    found: dict[bytes, list[np.ndarray]] = {}
    for group in groups:
        if group.tobytes() not in found:
            mixed = first.copy()
            mixed[:, group] = second[:, group]
            change = np.zeros_like(a) if np.array_equal(mixed, first) else evaluate(mixed) - a
            total = (change**2).mean(axis=0) / 2
            found[group.tobytes()] = [((b - mean) * change).mean(axis=0).clip(0, total), total]
    return np.stack([found[group.tobytes()] for group in groups], axis=1) / variance
