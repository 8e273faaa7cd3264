"""Derivatives at one point, and Sobol's shares of the variance, by input and by row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from cnnfd.studies.variation import TOGETHER, named_groups
from cnnfd.surrogate.model import Model

QUANTITIES = ("mass_flow", "pressure_ratio", "polytropic_efficiency", "isentropic_efficiency")
STEP = 0.02  # of an input's range, each way: long enough for a network's single precision


def sensitivity(
    model: Model, base: np.ndarray, first: np.ndarray, second: np.ndarray, held: tuple[str, int] | None = None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Tables by input and by row, from the inputs `base` and two independent samples (case, input).

    Inputs that the data cannot tell apart share a line, and have no derivative. `held` is a quantity, and the
    input that moves to keep it constant; that move is taken to first order, which is exact for the derivatives.
    """
    inputs, (singly, by_rows) = model.frame.inputs, named_groups(model)
    groups, rows, names = list(singly.values()), list(by_rows.values()), [*singly, *by_rows]
    if held:
        step = STEP * np.diag(inputs.high - inputs.low)[held[1]]
        ends = model.bare(np.stack([base, base - step, base + step]))
        along = {name: (values[2] - values[1]) / (ends[held[0]][2] - ends[held[0]][1]) for name, values in ends.items()}

    def evaluate(values: np.ndarray) -> np.ndarray:
        return at_target(model.bare(values))

    def at_target(results: dict[str, np.ndarray]) -> np.ndarray:
        if held:
            drift = results[held[0]] - ends[held[0]][0]
            results = {name: result - along[name] * drift for name, result in results.items()} | {held[0]: 0 * drift}
        return np.stack([results[name] for name in QUANTITIES], axis=-1)

    shares = variance_shares(evaluate, first, second, groups + rows).clip(max=1)
    steps = np.diag(STEP * (inputs.high - inputs.low))[inputs.learnt]
    slopes = np.full((len(inputs.names), len(QUANTITIES)), np.nan)
    slopes[inputs.learnt] = (evaluate(base + steps) - evaluate(base - steps)) / (2 * steps.sum(axis=1, keepdims=True))
    seen, changes = inputs.at_inlet(model.seen, base[-2:]), np.full((2, *slopes.shape), np.nan)
    for change, end in zip(changes, (seen.min(axis=0), seen.max(axis=0)), strict=True):
        cases = np.vstack([base, base + np.diag(end - base)[inputs.learnt]])
        moved = at_target(results := model.bare(cases))
        if held:  # the speed line may end before it meets the target
            cases -= np.outer(results[held[0]] - ends[held[0]][0], step) * 2 / np.diff(ends[held[0]][1:])
            moved[1:][~inputs.is_in_range(cases[1:])[:, held[1]]] = np.nan
        change[inputs.learnt] = (moved[1:] - moved[0]).round(10)
    if held:
        slopes[held[1]] = changes[:, held[1]] = 0
    lines = []
    for number, group in enumerate(groups + rows):
        for index, quantity in enumerate(QUANTITIES):
            slope, low, high = (a[group[0], index] if len(group) == 1 else np.nan for a in (slopes, *changes))
            line: dict[str, Any] = {"quantity": quantity, "name": names[number]}
            line |= {"derivative": slope, "at_low": low, "at_high": high, "over_range": high - low}
            line |= dict(zip(("share", "total_share"), shares[:, number, index], strict=True))
            lines.append(line | {"confounded": TOGETHER in line["name"]})
    table, split = pl.DataFrame(lines).fill_nan(None), len(groups) * len(QUANTITIES)
    by_input, by_row = (
        part.sort(pl.col("quantity").cast(pl.Enum(QUANTITIES)), -pl.col("total_share"), maintain_order=True)
        for part in (table[:split].rename({"name": "input"}), table[split:].rename({"name": "row"}))
    )
    return by_input, by_row.drop("derivative", "at_low", "at_high", "over_range")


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
