"""Derivatives at one point, and Sobol's shares of the variance, by input and by row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse.csgraph import connected_components

from cnnfd.studies.variation import input_groups
from cnnfd.surrogate.model import Model

QUANTITIES = ("mass_flow", "pressure_ratio", "polytropic_efficiency", "isentropic_efficiency")
STEP = 0.02  # of an input's range, each way: long enough for a network's single precision
TOGETHER = " + "


def sensitivity(
    model: Model, base: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Tables by input and by row, from the inputs `base` and two independent samples (case, input).

    Inputs that the data cannot tell apart share a line, and have no derivative.
    """
    inputs, groups, owners = model.frame.inputs, input_groups(model), np.array(model.rows_of_inputs)
    # Rows that such inputs join cannot be told apart either.
    members = np.array([np.isin(owners, owners[group]) for group in groups])
    count, joined = connected_components(members @ members.T, directed=False)
    rows = [np.concatenate([g for g, own in zip(groups, joined, strict=True) if own == n]) for n in range(count)]

    def evaluate(values: np.ndarray) -> np.ndarray:
        results = model.overall(values)[0]
        return np.stack([results[name] for name in QUANTITIES], axis=-1)

    shares = variance_shares(evaluate, first, second, groups + rows)
    steps = np.diag(STEP * (inputs.high - inputs.low))[inputs.learnt]
    slopes = np.full((len(inputs.names), len(QUANTITIES)), np.nan)
    slopes[inputs.learnt] = (evaluate(base + steps) - evaluate(base - steps)) / (2 * steps.sum(axis=1, keepdims=True))
    lines = []
    for number, group in enumerate(groups + rows):
        names = np.array(inputs.names) if number < len(groups) else owners
        for index, quantity in enumerate(QUANTITIES):
            slope = slopes[group[0], index] if len(group) == 1 else np.nan
            line: dict[str, Any] = {"quantity": quantity, "name": TOGETHER.join(dict.fromkeys(names[group]))}
            line |= {"derivative": slope, "over_range": slope * (inputs.high - inputs.low)[group[0]]}
            line |= dict(zip(("share", "total_share"), shares[:, number, index], strict=True))
            lines.append(line | {"confounded": TOGETHER in line["name"]})
    table, split = pl.DataFrame(lines).fill_nan(None), len(groups) * len(QUANTITIES)
    by_input, by_row = (
        part.sort(pl.col("quantity").cast(pl.Enum(QUANTITIES)), -pl.col("total_share"), maintain_order=True)
        for part in (table[:split].rename({"name": "input"}), table[split:].rename({"name": "row"}))
    )
    return by_input, by_row.drop("derivative", "over_range")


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
