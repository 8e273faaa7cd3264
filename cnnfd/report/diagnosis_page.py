"""The report of `diagnose`: the worst engines, one of them in detail, and what the probes can show."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from cnnfd.report.canvas import BASELINE, PREDICTED, picture
from cnnfd.report.page import Section, page
from cnnfd.report.summary import TextTable, figures
from cnnfd.studies.diagnosis_tables import DIAGNOSED, KNOWN, Diagnosis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHORTFALL = "polytropic_efficiency_change"
MOST_LINES, MOST_PANELS, MOST_BARS = 12, 3, 63


def diagnosis_page(diagnosis: Diagnosis, baseline: dict[str, float], record: dict[str, Any]) -> str:
    """Returns the report as HTML. `baseline` has the baseline build's value of each input."""
    engines = diagnosis.engines
    diagnosed = engines.filter(status=DIAGNOSED).sort(SHORTFALL)
    text = "Changes are from the baseline build, with 90 % intervals. A row is blamed if it surely costs efficiency."
    sections = [Section("The engines, worst first", text, table=engine_table(engines))]
    if len(diagnosed) and len(diagnosis.inputs):
        worst = diagnosed["build"][0]
        inputs, rows = (table.filter(build=worst) for table in (diagnosis.inputs, diagnosis.rows))
        pictures = [
            picture(partial(_rows, rows=rows), 2.8, "What each row's unknown inputs do to the efficiency."),
            picture(
                partial(_inputs, inputs=inputs, baseline=baseline), 3.4, "The estimates. Dashes are the baseline's."
            ),
        ]
        sections.append(Section(f"The worst engine: {worst}", "Bars are 90 % intervals.", pictures))
        sections.append(_resolution(diagnosis, diagnosed))
    if len(diagnosis.candidates):
        text = "Each is the candidate that helps most, once those above it have been added."
        lines = [[probe, helps, f"{left:.0%}"] for probe, helps, left in diagnosis.candidates.rows()]
        sections.append(
            Section("Probes to add", text, table=(["Probe", "It helps most with", "Uncertainty left"], lines))
        )
    known = len(engines.filter(status=KNOWN))
    if known:
        text = "These are how much more than CFD each probe reads, in SI units, as the engines of known build show."
        lines = [[name, *map(figures, numbers)] for name, *numbers, _ in diagnosis.probes.rows()]
        sections.append(
            Section("The probes' offsets", text, details={"Offsets": (["Probe", "Offset", "Low", "High"], lines)})
        )
    lead = f"Engines: {len(engines)}, of which {len(diagnosed)} were diagnosed and {known} had a known build."
    return page("Diagnosis", lead, diagnosis.remarks, sections, record)


def engine_table(engines: pl.DataFrame) -> TextTable:
    """Returns the engines that no build explains, and then those that fall shortest in efficiency."""
    lines = []
    for line in engines.sort(SHORTFALL, maintain_order=True).head(MOST_LINES).to_dicts():
        change = "-"
        if line[SHORTFALL] is not None:
            change = f"{100 * line[SHORTFALL]:+z.2f} ± {100 * (line[SHORTFALL + '_high'] - line[SHORTFALL]):.2f}"
        lines.append([line["build"], line["status"], change, line["rows_to_blame"] or "", line["failed_probes"] or ""])
    return ["Build", "Status", "Eff. change, pt", "Rows to blame", "Failed probes"], lines


def _resolution(diagnosis: Diagnosis, diagnosed: pl.DataFrame) -> Section:
    left = diagnosis.inputs.join(diagnosed.select("build"), on="build", maintain_order="left")
    left = left.group_by("input", maintain_order=True).agg(pl.col("uncertainty_left").mean())
    text = "An input with 100 % of its uncertainty left is one that the readings say nothing about."
    table = None
    if len(diagnosis.confounded):
        text += " For the pairs in the table, they fix a combination of the two better than either."
        lines = [[one, other, f"{value:+.2f}"] for one, other, value in diagnosis.confounded.head(MOST_LINES).rows()]
        table = ["Input", "Cannot be told from", "Correlation of their errors"], lines
    if len(left) > MOST_BARS:
        left = left.sort("uncertainty_left").head(MOST_BARS)
        text += f" The chart has the {MOST_BARS} inputs that they fix best."
    caption = "The width of each input's interval, over its width before the readings."
    return Section("What the probes can tell", text, [picture(partial(_left, left=left), 3.2, caption)], table)


def _rows(figure: Figure, rows: pl.DataFrame) -> None:
    axes, change = figure.subplots(), 100 * rows[SHORTFALL]
    axes.bar(rows["row"], change, yerr=100 * rows[SHORTFALL + "_high"] - change, color=PREDICTED, capsize=2)
    axes.axhline(0, color=BASELINE, linewidth=0.8)
    axes.set_ylabel("Δ polytropic efficiency, points")


def _inputs(figure: Figure, inputs: pl.DataFrame, baseline: dict[str, float]) -> None:
    parts = pl.col("input").str.splitn(".", 2).struct.rename_fields(["quantity", "place"]).struct.unnest()
    tables = inputs.with_columns(parts).fill_null("").partition_by("quantity")[:MOST_PANELS]
    for axes, table in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables, strict=True):
        axes.errorbar(
            table["place"], table["estimate"], table["high"] - table["estimate"], fmt="o", color=PREDICTED, ms=3
        )
        axes.plot(table["place"], [baseline[name] for name in table["input"]], "_", color=BASELINE, ms=10, mew=2)
        axes.set_title(table["quantity"][0])
        axes.set_xticks(range(0, len(table), len(table) // 25 + 1))
        axes.tick_params("x", labelrotation=90)


def _left(figure: Figure, left: pl.DataFrame) -> None:
    axes = figure.subplots()
    axes.bar(left["input"], 100 * left["uncertainty_left"], color=PREDICTED)
    axes.set(ylabel="Uncertainty left, %", ylim=(0, 100))
    axes.tick_params("x", labelrotation=90)
