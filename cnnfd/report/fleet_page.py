"""The pages of a fleet and of a sensitivity study."""

import math
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from cnnfd.aero.performance import HEADLINE
from cnnfd.report import fleet_plots, summary
from cnnfd.report.canvas import PREDICTED, picture
from cnnfd.report.page import Section, page
from cnnfd.studies.fleet_summary import BuildDetail, FleetSummary
from cnnfd.studies.pass_off import PASS
from cnnfd.studies.sensitivity import SensitivityResults

MOST_PANELS, MOST_BUILDS, MOST_BARS = 9, 10, 15


def fleet_page(fleet: FleetSummary, remarks: list[str], record: dict[str, Any]) -> str:
    """Returns a fleet's report as HTML, with `remarks` as its warnings and `record` as its provenance."""
    matrix, limits = fleet.matrix, fleet.study.limits
    sections = []
    if fleet.verdicts and limits:
        sections.append(_pass_off(fleet.verdicts.table, limits.confidence))
    sections += [_map(fleet), _scatter(fleet)]
    if fleet.detail:
        sections.append(_detail(fleet.detail))
    lead = f"Builds: {len(matrix.builds)}. Points: {len(matrix.points)}. Method: {fleet.model.record['method']}."
    return page("Fleet", f"{lead} {matrix.basis}", remarks, sections, record)


def _pass_off(verdicts: pl.DataFrame, confidence: float) -> Section:
    text = (
        f"{summary.verdict_counts(verdicts)}. A build passes if its probability of meeting every limit is "
        f"{confidence:g} or more, and fails if its probability of missing one is that high. verdicts.csv has every "
        "build, and the inputs to blame."
    )
    not_passed = verdicts.filter(pl.col("verdict") != PASS)
    if not_passed.is_empty():
        return Section("Pass-off", text)
    worst = not_passed.sort("probability", "room_over_margin", nulls_last=True).head(MOST_BUILDS)
    cells = worst.select(
        "build", "verdict", pl.col("probability").cast(pl.String), pl.coalesce("worst_limit", "reason"), "rows_to_blame"
    )
    header = ["Build", "Verdict", "Probability", "Worst limit, or reason", "Rows to blame"]
    return Section("Pass-off", text, table=(header, [list(row) for row in cells.fill_null("").rows()]))


def _map(fleet: FleetSummary) -> Section:
    text = "The crosses show the scatter of the builds, without those that extrapolate."
    if fleet.matrix.line:
        text += (
            " The limit line joins the last converged training cases towards stall. It is not a prediction of surge."
        )
    return Section("Map", text, [picture(partial(fleet_plots.compressor_map, summary=fleet), 7, "The compressor map.")])


def _scatter(fleet: FleetSummary) -> Section:
    panels = fleet.limited[:MOST_PANELS] or [(name, fleet.focus) for name in HEADLINE]
    draw = partial(fleet_plots.histograms, summary=fleet, panels=panels)
    height = 2.8 * math.ceil(len(panels) / fleet_plots.PANELS_A_ROW)
    pictures = [picture(draw, height, "The builds' results. Any limits are in orange.")]
    rows, _ = fleet.tornado(HEADLINE[0])
    if rows:
        caption = (
            "Each row's contribution to the change from the baseline build at "
            f"{fleet.matrix.point_labels[fleet.focus]}. The bars reach the 5th and the 95th percentile of the builds."
        )
        pictures.append(picture(partial(fleet_plots.row_tornadoes, summary=fleet), 1 + 0.25 * len(rows), caption))
    return Section("Scatter", f"Builds in these charts: {fleet.trusted['build'].n_unique()}.", pictures)


def _detail(detail: BuildDetail) -> Section:
    pair = detail.prediction
    if detail.blamed_row:
        plane, why = pair.machine.planes.index(detail.blamed_row), "most to blame"
    else:
        of_baseline, of_build = pair.values["row", "entropy_rise"]
        row = int(np.nan_to_num(of_build - of_baseline).argmax())
        plane, why = row + 1, "whose loss rises most"  # plane 0 is the inlet
    caption = f"Changes from the baseline build. {pair.machine.planes[plane]} is the row {why}."
    return Section(
        f"Build {detail.build} at {detail.point}",
        "The charts follow this build from its stages to its rows, and then to one row's radial profile and contour.",
        [picture(partial(fleet_plots.loss_path, pair=pair, plane=plane), 3.6, caption)],
        summary.predictions(pair.performance),
    )


def sensitivity_page(results: SensitivityResults, lead: str, record: dict[str, Any]) -> str:
    """Returns a sensitivity study's report as HTML. It opens with the text `lead`, and ends with its provenance."""
    text = (
        "On the left is each row's share of the variance, with its interactions. On the right is the change as one "
        "input goes to the low (grey) and the high (blue) end of its training range, if the point exists there."
    )
    sections = []
    for quantity in HEADLINE:
        inputs, rows = results.inputs.filter(quantity=quantity), results.rows.filter(quantity=quantity)
        if inputs["total_share"].sum() == 0:  # it is the point's target
            continue
        caption = f"Each chart shows no more than the {MOST_BARS} largest."
        chart = picture(partial(_shares, inputs=inputs, rows=rows), 4, caption)
        sections.append(Section(summary.title(quantity), text, [chart]))
    return page("Sensitivity", lead, results.remarks, sections, record)


def _shares(figure: Figure, inputs: pl.DataFrame, rows: pl.DataFrame) -> None:
    left, right = figure.subplots(1, 2)
    rows = rows.filter(pl.col("total_share") > 0).head(MOST_BARS).reverse()
    left.barh(np.arange(len(rows)), 100 * rows["total_share"].to_numpy(), color=PREDICTED)
    left.set_yticks(np.arange(len(rows)), rows["row"].str.slice(0, 40))
    left.set_xlabel("Share of the variance, %")
    single = (
        inputs.filter(pl.col("total_share") > 0)
        .drop_nulls("derivative")
        .fill_null(0)
        .top_k(MOST_BARS, by=pl.col("at_low").abs() + pl.col("at_high").abs())
    )
    ends = single["at_low", "at_high"].to_numpy().T
    fleet_plots.tornado(right, single["input"].to_list(), ends, inputs["quantity"][0])
