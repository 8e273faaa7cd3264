"""Several evaluations side by side, and as learning curves."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from cnnfd.report.canvas import picture
from cnnfd.report.page import Section, page
from cnnfd.report.summary import TextTable, figures
from cnnfd.studies.evaluation import EVERYWHERE

# By column: its heading, and the level, quantity, score and factor that give it.
SCORES = {
    "mass_flow_mae_percent": ("Mass flow MAE, %", "overall", "mass_flow", "mae_percent", 1),
    "efficiency_mae_points": ("Efficiency MAE, pt", "overall", "polytropic_efficiency", "mae", 100),
    "Vx_rms": ("Vx rms, m/s", "field", "Vx", "rmse", 1),
}


def comparison(metrics: pl.DataFrame) -> dict[str, float]:
    """Returns the SCORES from one evaluation's metrics. One that is missing or spoilt is NaN, and never zero."""
    line = {}
    for column, (_, level, name, score, factor) in SCORES.items():
        found = metrics.filter(level=level, quantity=name, place=EVERYWHERE)[score].drop_nulls()
        line[column] = factor * float(found[0]) if len(found) else math.nan
    return line


def as_text(table: pl.DataFrame) -> TextTable:
    """Returns the table of a comparison as text, with a row for each evaluation."""
    rows = [
        [_tail(line["evaluation"]), line["model"], str(line["cases"]), *(figures(line[column], 2) for column in SCORES)]
        for line in table.to_dicts()
    ]
    return ["Evaluation", "Model", "Cases", *(heading for heading, *_ in SCORES.values())], rows


def _tail(path: str) -> str:
    return "/".join(Path(path).parts[-2:])


def comparison_page(table: pl.DataFrame, record: dict[str, Any]) -> str:
    """Returns the report of a comparison as HTML, with `record` as its provenance."""
    curves = picture(partial(_curves, table=table), 3.6, "Errors against the number of cases that each model had.")
    section = Section(
        "Errors", "All the models are scored on the same cases, and none was fitted on those.", [curves], as_text(table)
    )
    return page("Models compared", f"Evaluations: {len(table)}.", [], [section], record)


def _curves(figure: Figure, table: pl.DataFrame) -> None:
    grid = figure.subplots(1, len(SCORES))
    for axes, (column, (heading, *_)) in zip(grid, SCORES.items(), strict=True):
        scored = table.filter(pl.col(column).is_finite(), pl.col(column) > 0)
        if scored.is_empty():
            axes.set(title=f"{heading}: no score", xticks=[], yticks=[])
            continue
        for (kind,), lines in scored.sort("cases", "model").group_by("model", maintain_order=True):
            axes.loglog(lines["cases"], lines[column], "o-", label=kind)
        axes.set(title=heading, xlabel="Cases", xticks=table["cases"].unique())
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    labelled = [axes for axes in grid if axes.lines]
    if labelled:
        labelled[0].legend()
