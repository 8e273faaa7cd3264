"""The pages of a fleet and of a sensitivity study."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from cnnfd.aero.performance import HEADLINE
from cnnfd.report import fleet_plots, summary
from cnnfd.report.canvas import PREDICTED, picture
from cnnfd.report.page import Section, page
from cnnfd.studies.fleet_summary import Detail, FleetSummary
from cnnfd.studies.pass_off import PASS

MOST_PANELS, MOST_BUILDS, MOST_BARS = 9, 10, 15


def fleet_page(fleet: FleetSummary, remarks: list[str], record: dict[str, Any]) -> str:
    roster, focus = fleet.roster, fleet.roster.point_labels[fleet.focus]
    sections = [] if fleet.verdicts is None else [_pass_off(fleet, fleet.verdicts)]
    text = "The crosses leave out the builds that extrapolate."
    if roster.line:
        text += (
            " The limit line joins the last converged training cases towards stall. It is not a prediction of surge."
        )
    sections.append(
        Section("Map", text, [picture(partial(fleet_plots.compressor_map, summary=fleet), 7, "The compressor map.")])
    )
    panels = fleet.limited[:MOST_PANELS] or [(name, fleet.focus) for name in HEADLINE]
    draw = partial(fleet_plots.histograms, summary=fleet, panels=panels)
    pictures = [picture(draw, 2.8 * -(-len(panels) // 3), "The builds' results. Any limits are in orange.")]
    if rows := len(fleet.tornado(HEADLINE[0])[0]):
        caption = f"Each row's part in the change from the baseline build at {focus}, from 5 to 95 % of the builds."
        pictures.append(picture(partial(fleet_plots.row_tornadoes, summary=fleet), 1 + 0.25 * rows, caption))
    sections.append(Section("Scatter", f"From {fleet.trusted['build'].n_unique()} builds.", pictures))
    sections += [_detail(fleet.detail)] if fleet.detail else []
    lead = f"Builds: {len(roster.builds)}. Points: {len(roster.points)}. Method: {fleet.model.record['method']}."
    return page("Fleet", f"{lead} {roster.basis}", remarks, sections, record)


def _pass_off(fleet: FleetSummary, verdicts: pl.DataFrame) -> Section:
    assert fleet.bounds
    counts = ", ".join(f"{name}: {count}" for name, count in verdicts["verdict"].value_counts(sort=True).rows())
    worst = (
        verdicts.filter(pl.col("verdict") != PASS)
        .sort("probability", "room_over_margin", nulls_last=True)
        .head(MOST_BUILDS)
    )
    cells = worst.select(
        "build", "verdict", pl.col("probability").cast(pl.String), pl.coalesce("worst_limit", "reason"), "rows_to_blame"
    )
    table = (
        ["Build", "Verdict", "Probability", "Worst limit, or reason", "Rows to blame"],
        list(map(list, cells.fill_null("").rows())),
    )
    text = (
        f"{counts.capitalize()}. A build passes if it meets every limit with a probability of "
        f"{fleet.bounds.confidence:g} "
        "or more, and fails if it misses one as surely. verdicts.csv has every build, and the inputs to blame."
    )
    return Section("Pass-off", text, table=table if len(worst) else None)


def _detail(detail: Detail) -> Section:
    pair = detail.prediction
    if detail.blamed:
        plane, why = pair.machine.planes.index(detail.blamed), "most to blame"
    else:
        rises = np.nan_to_num(np.diff(pair.values["row", "entropy_rise"], axis=0)[0])
        plane, why = 1 + int(rises.argmax()), "whose loss rises most"
    caption = f"Changes from the baseline build. {pair.machine.planes[plane]} is the row {why}."
    return Section(
        f"Build {detail.build} at {detail.point}",
        "From overall performance to the stage, the row, its radial profile and its contour.",
        [picture(partial(fleet_plots.loss_path, pair=pair, plane=plane), 3.6, caption)],
        summary.predictions(pair.performance),
    )


def sensitivity_page(
    inputs: pl.DataFrame, rows: pl.DataFrame, lead: str, remarks: list[str], record: dict[str, Any]
) -> str:
    sections = [
        Section(
            summary.title(quantity),
            "Left: each row's share of the variance, with its interactions. Right: the change as one input goes to "
            "the low (grey) and the high (blue) end of its training range, if the point exists there.",
            [
                picture(
                    partial(_shares, inputs=inputs.filter(quantity=quantity), rows=rows.filter(quantity=quantity)),
                    4,
                    f"The {MOST_BARS} largest at most.",
                )
            ],
        )
        for quantity in HEADLINE
        if inputs.filter(quantity=quantity)["total_share"].sum()  # a point's target does not vary
    ]
    return page("Sensitivity", lead, remarks, sections, record)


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
