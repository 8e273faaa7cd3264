"""Telling the rows of statistics that people add to a table from its cases, builds or points.

A label alone cannot: 'max' and 'std' are good names for builds. So a row's numbers must bear its label out.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cnnfd.errors import InputError, listing, notify


class Statistic(NamedTuple):
    """A summary that people type under a table."""

    labels: str  # a pattern, with the words of Excel in a few other languages
    formulas: list[Callable[[np.ndarray], Any]]
    may_be_a_name: bool  # whether real rows often have such a label


def _sample_variance(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else 0.0


DEVIATIONS: list[Callable[[np.ndarray], Any]] = [np.std, lambda values: _sample_variance(values) ** 0.5]
STATISTICS = [
    Statistic(r"means?|averages?|avg|ave|mittel(wert)?|durchschnitt|moyenne|media|promedio", [np.mean], False),
    Statistic(r"(sub ?)?totals?|sums?|summe|gesamt|ergebnis|somme|suma|somma|totale", [np.sum], False),
    Statistic(r"median[ae]?|médiane", [np.median], False),
    Statistic(r"(standard|std?) ?dev(iation)?( ?[sp])?|stabw|standardabweichung|écart type", DEVIATIONS, False),
    Statistic(r"variance|varianz", [np.var, _sample_variance], False),
    Statistic(r"max(imum|ima|i)?|highest|largest", [np.max], True),
    Statistic(r"min(imum|ima|i)?|lowest|smallest", [np.min], True),
    Statistic(r"std?|sd|sigma|\u03c3", DEVIATIONS, True),
    Statistic(r"range|spread|spannweite", [np.ptp], True),
    Statistic(r"count|n|anzahl", [len], True),
]
# Words that may stand around a statistic's name, as in 'Fleet average' or 'Mean of all builds:'.
FILLER = r"(?:[\W_]|\b(?:grand|overall|fleet|batch|column|sample|all|of|the|values?|builds?|cases?|points?)\b)*"


def rows_above_summary(cells: pl.DataFrame, label: str, place: Callable[[int], str]) -> int:
    """How many of the table's rows are real, the rest being statistics of them. Refuses a row that could be either.

    `cells` is the table's text, `label` its column of labels in lower case, and `place` gives a row's file and line.
    """
    cells = cells.rename(str.lower)
    named, count = _named_statistics(cells, label), len(cells)
    if not named or len(named) == count:
        return count
    is_plain = ~np.isin(np.arange(count), list(named))
    labels, summaries = cells[label], []
    for row, statistic in sorted(named.items()):
        is_above = is_plain & (np.arange(count) < row)
        # A row at the top can only be a statistic of those below it.
        matches, mismatches = _compared(cells, label, row, is_above if is_above.any() else is_plain, statistic)
        is_under_table = not is_plain[row:].any()
        agrees = matches > 0 and mismatches == 0
        # Statistics that were pasted as values go out of date when the table changes.
        may_be_outdated = is_under_table and (matches >= max(mismatches, 1) or not statistic.may_be_a_name)
        if agrees and is_under_table and is_plain.sum() > 1:
            summaries.append(row)
        elif agrees or may_be_outdated or summaries:
            raise InputError(
                f"{place(row)}: '{labels[row]}' may be a statistic of the other rows, or a {label} of its own. "
                "Remove the row, or give it another label"
            )
    if not summaries:
        return count
    notify(
        f"{place(summaries[0])}: left out {listing(labels[row] for row in summaries)}, whose numbers are "
        f"statistics of the rows above. To use such a row as a {label}, give it another label."
    )
    return summaries[0]


def _named_statistics(cells: pl.DataFrame, label: str) -> dict[int, Statistic]:
    """By row, the statistic that its label names. A row that names a CFD file is a case, whatever its label."""
    words = cells[label].str.to_lowercase().str.replace_all(r"[\s._-]+", " ")
    named = {}
    for statistic in STATISTICS:
        for row in words.str.contains(f"^{FILLER}(?:{statistic.labels}){FILLER}$").arg_true():
            # A formula that is dragged across the column 'file' leaves 0 there, or an error such as #DIV/0!.
            if "file" not in cells.columns or re.fullmatch(r"\d*|#.*", cells["file"][row]):
                named[row] = statistic
    return named


def _compared(
    cells: pl.DataFrame, label: str, row: int, is_counted: np.ndarray, statistic: Statistic
) -> tuple[int, int]:
    """How many of the row's numbers are the statistic of the counted rows in their column, and how many are not."""
    matches = mismatches = 0
    for column in cells.columns:
        if column in (label, "file") or column.startswith("note."):
            continue
        text = cells[column].str.replace(",", ".", literal=True).str.replace("\N{MINUS SIGN}", "-")
        values = text.cast(pl.Float64, strict=False).to_numpy()
        others = values[is_counted & np.isfinite(values)]
        if not np.isfinite(values[row]) or not len(others):
            continue
        is_near = partial(np.isclose, values[row], rtol=1e-6, atol=_rounding(text[row], others))
        if not any(is_near(formula(others)) for formula in statistic.formulas):
            mismatches += 1
        elif np.ptp(others) > 0 or values[row] != others[0]:  # a real row shares a constant column's value too
            matches += 1
    return matches, mismatches


def _rounding(cell: str, others: np.ndarray) -> float:
    """How far a spreadsheet may have rounded a cell: half of its last digit, if that is small beside the column."""
    half_digit = float(Decimal(1).scaleb(int(Decimal(cell).as_tuple().exponent))) / 2
    return min(half_digit, float(np.ptp(others)) / 4)
