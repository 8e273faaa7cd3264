"""A fleet's figures: the map, histograms, tornado charts, and one build from its stages down to its contours."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cnnfd.aero.annulus import span_centres, span_edges
from cnnfd.data.results import places_of
from cnnfd.report.canvas import BASELINE, CFD, FLAGGED, PREDICTED, shown
from cnnfd.report.summary import title
from cnnfd.studies.fleet import CHANGE
from cnnfd.studies.fleet_summary import MAP, FleetSummary
from cnnfd.studies.limits import Bound
from cnnfd.surrogate.prediction import Prediction

TORNADOES = ("mass_flow", "polytropic_efficiency")
MOST_LABELLED = 12  # speed lines


def compressor_map(figure: Figure, summary: FleetSummary) -> None:
    grid, (flow, *others) = figure.subplots(2, 1, sharex=True, height_ratios=(3, 2)), MAP
    lines = _lines(summary.points, flow)
    for axes, name in zip(grid, others, strict=True):
        label, factor = shown(name)
        for line in lines:
            x, y = line[flow].to_numpy(), factor * line[name].to_numpy()
            (left, right), (low, high) = (
                [scale * line[f"{key}_{end}"].to_numpy() for end in ("low", "high")]
                for key, scale in ((flow, 1), (name, factor))
            )
            axes.plot([left, right], [y, y], [x, x], [low, high], color=PREDICTED, linewidth=1.5)
            axes.plot(x, y, "o-", color=CFD, markersize=3, linewidth=1)
            axes.plot(x[line["outside"]], y[line["outside"]], "o", color=FLAGGED, markersize=4)
            if name == "pressure_ratio" and len(lines) <= MOST_LABELLED and line["line"].n_unique() == 1:
                axes.annotate(f"{line['speed'][0]:.0f} rpm", (x[-1], y[-1]), (4, -10), textcoords="offset points")
        if whole := summary.speed_lines:
            axes.plot(whole[flow].T, factor * whole[name].T, color=BASELINE, linewidth=0.6, zorder=1)
        axes.set_ylabel(label)
    grid[0].plot([], [], "o-", color=CFD, markersize=3, label="Baseline build")
    grid[0].plot([], [], "+", color=PREDICTED, markersize=10, label="5 to 95 % of the builds")
    if summary.points["outside"].any():
        grid[0].plot([], [], "o", color=FLAGGED, markersize=4, label="Extrapolating")
    if whole := summary.speed_lines:
        limit = whole[flow][:, -1], whole["pressure_ratio"][:, -1]
        grid[0].plot(*limit, "x--", color=BASELINE, label="Last converged CFD, not surge")
    grid[0].legend()
    grid[1].set_xlabel(shown(flow)[0])


def _lines(points: pl.DataFrame, flow: str) -> list[pl.DataFrame]:
    """Points of one speed, from stall to choke. If each has its own speed, they are one working line."""
    ordered = points.filter(pl.col(flow).is_finite()).sort(pl.col(flow) / pl.col("pressure_ratio"))
    lines = ordered.with_columns(line=(pl.col("speed").log() / 1e-3).round()).partition_by("line")
    return [pl.concat(lines).sort("speed")] if len(lines) == len(ordered) > 1 else lines


def histograms(figure: Figure, summary: FleetSummary, panels: list[tuple[str, int]]) -> None:
    """A panel for each quantity and point."""
    grid = figure.subplots(-(-len(panels) // 3), min(len(panels), 3), squeeze=False).ravel()
    bounds: list[Bound] = summary.bounds.each if summary.bounds else []
    for axes, (name, point) in zip(grid, panels, strict=False):
        label, factor = _change(name.removesuffix(CHANGE)) if name.endswith(CHANGE) else shown(name)
        values = factor * summary.trusted.filter(point=summary.roster.point_labels[point])[name].drop_nulls().to_numpy()
        is_spread = len(values) and np.ptp(values) > 1e-9 * np.abs(values).max()
        axes.hist(values if is_spread else values.round(6), bins=min(len(values) // 4 + 5, 40), color=PREDICTED)
        for bound in bounds:
            if (bound.name, bound.point) == (name, point):
                axes.axvline(factor * bound.value, color=FLAGGED)
        heading = f"{summary.roster.point_labels[point]}, {summary.points['speed'][point]:.0f} rpm"
        axes.set(title=heading, xlabel=label, ylabel="Builds")
        axes.xaxis.set_major_locator(MaxNLocator(5))
    for axes in grid[len(panels) :]:
        axes.remove()


def tornado(axes: Axes, names: list[str], ends: np.ndarray, quantity: str) -> None:
    """`ends` is (2, name): the change at each one's low and high end."""
    (label, factor), order = _change(quantity), np.argsort(np.abs(ends).sum(axis=0))
    for end, colour, shift in zip(ends, (BASELINE, PREDICTED), (0.2, -0.2), strict=True):  # both may go one way
        axes.barh(np.arange(len(order)) + shift, factor * end[order], 0.4, color=colour)
    axes.axvline(0, color=CFD, linewidth=0.8)
    axes.set_yticks(np.arange(len(order)), [names[index] for index in order])
    axes.set_xlabel(label)


def row_tornadoes(figure: Figure, summary: FleetSummary) -> None:
    for axes, quantity in zip(figure.subplots(1, len(TORNADOES)), TORNADOES, strict=True):
        tornado(axes, *summary.tornado(quantity), quantity)


def loss_path(figure: Figure, pair: Prediction, plane: int) -> None:
    """Of the second case against the first: stages, rows, then the profile and the contour behind one row."""
    stages, rows, profile, contour = figure.subplots(1, 4, width_ratios=(2, 3, 2, 3))
    for axes, key in ((stages, ("stage", "polytropic_efficiency")), (rows, ("row", "entropy_rise"))):
        (label, factor), (places,) = _change(key[1]), places_of(pair.machine, key[0]).values()  # type: ignore[arg-type]
        colours = [FLAGGED if axes is rows and index == plane - 1 else PREDICTED for index in range(len(places))]
        axes.bar(np.arange(len(places)), factor * np.diff(pair.values[key], axis=0)[0], color=colours)  # type: ignore[index]
        axes.set_xticks(
            np.arange(len(places)), places, rotation=90 * (len(places) > 7), fontsize=9 if len(places) < 14 else 6
        )
        axes.axhline(0, color=CFD, linewidth=0.8)
        axes.set(xlabel=key[0].capitalize(), ylabel=label)
    cells, where = pair.machine.grid, f"Behind {pair.machine.planes[plane]}"
    entropy = np.diff(pair.values["profile", "entropy"][:, plane - 1 : plane + 1], axis=0)[0]
    profile.plot(entropy[0], span_centres(cells.span), "--", color=BASELINE, label="Before the row")
    profile.plot(entropy[1], span_centres(cells.span), color=FLAGGED, label="Behind it")
    profile.set(xlabel=_change("entropy")[0], ylabel="Span, hub to casing", ylim=(0, 1))
    profile.legend(fontsize=8)
    change = np.diff(pair.values["field", "Vx"][:, plane], axis=0)[0]
    reach = np.nan_to_num(np.abs(change)).max() or 1
    mesh = contour.pcolormesh(
        np.linspace(0, 1, cells.pitch + 1), span_edges(cells.span), change, cmap="RdBu_r", vmin=-reach, vmax=reach
    )
    figure.colorbar(mesh, ax=contour, label=_change("Vx")[0])
    contour.set(title=where, xlabel="Pitch")


def _change(quantity: str) -> tuple[str, float]:
    if quantity.endswith("efficiency"):
        return f"Δ {title(quantity).lower()}, points", 100
    label, factor = shown(quantity)
    return f"Δ {label if quantity == 'Vx' else label[0].lower() + label[1:]}", factor
