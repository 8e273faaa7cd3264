"""A fleet's figures: the map, histograms, tornado charts, and one build from its stages down to its contours."""

import math

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cnnfd.aero.annulus import span_centres, span_edges
from cnnfd.aero.quantities import Key
from cnnfd.data.results import places_of
from cnnfd.report.canvas import BASELINE, CFD, FLAGGED, PREDICTED, shown
from cnnfd.report.summary import title
from cnnfd.studies.fleet_prediction import CHANGE
from cnnfd.studies.fleet_summary import MAP, FleetSummary
from cnnfd.surrogate.prediction import Prediction

TORNADOES = ("mass_flow", "polytropic_efficiency")
MOST_LABELLED = 12  # speed lines
PANELS_A_ROW = 3
SAME_SPEED = 1e-3  # relative


def compressor_map(figure: Figure, summary: FleetSummary) -> None:
    """Draws pressure ratio and efficiency against corrected flow, with a cross for the scatter at each point."""
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=(3, 2))
    flow, pressure_ratio, efficiency = MAP
    lines, speed_lines = _lines(summary.points, flow), summary.speed_lines
    for axes, name in ((top, pressure_ratio), (bottom, efficiency)):
        label, factor = shown(name)
        for line in lines:
            x, y = line[flow].to_numpy(), factor * line[name].to_numpy()
            across = line[f"{flow}_low", f"{flow}_high"].to_numpy().T
            up = factor * line[f"{name}_low", f"{name}_high"].to_numpy().T
            axes.plot(across, [y, y], [x, x], up, color=PREDICTED, linewidth=1.5)
            axes.plot(x, y, "o-", color=CFD, markersize=3, linewidth=1)
            is_flagged = line["extrapolating"].to_numpy()
            axes.plot(x[is_flagged], y[is_flagged], "o", color=FLAGGED, markersize=4)
            if axes is top and len(lines) <= MOST_LABELLED and line["line"].n_unique() == 1:
                axes.annotate(f"{line['speed'][0]:.0f} rpm", (x[-1], y[-1]), (4, -10), textcoords="offset points")
        if speed_lines:
            axes.plot(speed_lines[flow].T, factor * speed_lines[name].T, color=BASELINE, linewidth=0.6, zorder=1)
        axes.set_ylabel(label)
    top.plot([], [], "o-", color=CFD, markersize=3, label="Baseline build")
    top.plot([], [], "+", color=PREDICTED, markersize=10, label="5 to 95 % of the builds")
    if summary.points["extrapolating"].any():
        top.plot([], [], "o", color=FLAGGED, markersize=4, label="Extrapolating")
    if speed_lines:
        limit_line = speed_lines[flow][:, -1], speed_lines[pressure_ratio][:, -1]
        top.plot(*limit_line, "x--", color=BASELINE, label="Last converged CFD, not surge")
    top.legend()
    bottom.set_xlabel(shown(flow)[0])


def _lines(points: pl.DataFrame, flow: str) -> list[pl.DataFrame]:
    """Groups the points by speed, from stall to choke. If each has its own speed, they make one working line."""
    ordered = points.filter(pl.col(flow).is_finite()).sort(pl.col(flow) / pl.col("pressure_ratio"))
    lines = ordered.with_columns(line=(pl.col("speed").log() / SAME_SPEED).round()).partition_by("line")
    if len(lines) == len(ordered) > 1:
        return [pl.concat(lines).sort("speed")]
    return lines


def histograms(figure: Figure, summary: FleetSummary, panels: list[tuple[str, int]]) -> None:
    """Draws a histogram of the builds, with any limits, for each pair of a quantity and a point's index."""
    rows, columns = math.ceil(len(panels) / PANELS_A_ROW), min(len(panels), PANELS_A_ROW)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    limits = summary.study.limits.each if summary.study.limits else []
    for axes, (name, point) in zip(grid, panels, strict=False):
        label, factor = _change(name.removesuffix(CHANGE)) if name.endswith(CHANGE) else shown(name)
        point_label = summary.matrix.point_labels[point]
        values = factor * summary.trusted.filter(point=point_label)[name].drop_nulls().to_numpy()
        is_spread = len(values) > 0 and np.ptp(values) > 1e-9 * np.abs(values).max()
        if not is_spread:  # round-off alone is too narrow to divide into bins
            values = values.round(6)
        axes.hist(values, bins=min(len(values) // 4 + 5, 40), color=PREDICTED)
        for limit in limits:
            if limit.name == name and limit.point == point:
                axes.axvline(factor * limit.value, color=FLAGGED)
        axes.set(title=f"{point_label}, {summary.points['speed'][point]:.0f} rpm", xlabel=label, ylabel="Builds")
        axes.xaxis.set_major_locator(MaxNLocator(5))
    for axes in grid[len(panels) :]:
        axes.remove()


def tornado(axes: Axes, names: list[str], ends: np.ndarray, quantity: str) -> None:
    """Draws a tornado chart. `ends` (2, name) holds the quantity's change at the low and the high end, in SI units."""
    label, factor = _change(quantity)
    order = np.argsort(np.abs(ends).sum(axis=0))
    # The two bars lie side by side, because both may go the same way.
    for end, colour, shift in zip(ends, (BASELINE, PREDICTED), (0.2, -0.2), strict=True):
        axes.barh(np.arange(len(order)) + shift, factor * end[order], 0.4, color=colour)
    axes.axvline(0, color=CFD, linewidth=0.8)
    axes.set_yticks(np.arange(len(order)), [names[index] for index in order])
    axes.set_xlabel(label)


def row_tornadoes(figure: Figure, summary: FleetSummary) -> None:
    """Draws each row's contribution to the fleet's scatter in mass flow and in efficiency."""
    for axes, quantity in zip(figure.subplots(1, len(TORNADOES)), TORNADOES, strict=True):
        rows, band = summary.tornado(quantity)
        tornado(axes, rows, band, quantity)


def loss_path(figure: Figure, pair: Prediction, plane: int) -> None:
    """Draws the change from the first case to the second: by stage, by row, and on the plane with this index."""
    stages, rows, profile, contour = figure.subplots(1, 4, width_ratios=(2, 3, 2, 3))
    _change_bars(stages, pair, ("stage", "polytropic_efficiency"))
    _change_bars(rows, pair, ("row", "entropy_rise"), marked=plane - 1)

    cells = pair.machine.grid
    entropy = _difference(pair, ("profile", "entropy"))
    profile.plot(entropy[plane - 1], span_centres(cells.span), "--", color=BASELINE, label="Before the row")
    profile.plot(entropy[plane], span_centres(cells.span), color=FLAGGED, label="Behind it")
    profile.set(xlabel=_change("entropy")[0], ylabel="Span, hub to casing", ylim=(0, 1))
    profile.legend(fontsize=8)

    change = _difference(pair, ("field", "Vx"))[plane]
    largest = np.nan_to_num(np.abs(change)).max() or 1
    pitch, span = np.linspace(0, 1, cells.pitch + 1), span_edges(cells.span)
    mesh = contour.pcolormesh(pitch, span, change, cmap="RdBu_r", vmin=-largest, vmax=largest)
    figure.colorbar(mesh, ax=contour, label=_change("Vx")[0])
    contour.set(title=f"Behind {pair.machine.planes[plane]}", xlabel="Pitch")


def _difference(pair: Prediction, key: Key) -> np.ndarray:
    first, second = pair.values[key]
    return np.asarray(second - first)


def _change_bars(axes: Axes, pair: Prediction, key: Key, marked: int | None = None) -> None:
    level, quantity = key
    label, factor = _change(quantity)
    places = places_of(pair.machine, level)[level]
    positions = np.arange(len(places))
    colours = [FLAGGED if position == marked else PREDICTED for position in positions]
    axes.bar(positions, factor * _difference(pair, key), color=colours)
    axes.set_xticks(positions, places, rotation=90 if len(places) > 7 else 0, fontsize=9 if len(places) < 14 else 6)
    axes.axhline(0, color=CFD, linewidth=0.8)
    axes.set(xlabel=level.capitalize(), ylabel=label)


def _change(quantity: str) -> tuple[str, float]:
    """Returns the axis label for a change in a quantity, and the factor from SI units to the label's."""
    if quantity.endswith("efficiency"):
        return f"Δ {title(quantity).lower()}, points", 100
    label, factor = shown(quantity)
    if quantity != "Vx":
        label = label[0].lower() + label[1:]
    return f"Δ {label}", factor
