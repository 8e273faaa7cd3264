"""The paper's figures, from overall performance down to contours, for one `Evaluation`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cnnfd.aero.annulus import span_centres, span_edges
from cnnfd.aero.performance import HEADLINE
from cnnfd.aero.quantities import Key
from cnnfd.data.results import places_of
from cnnfd.report.canvas import BASELINE, CFD, FLAGGED, PREDICTED, shown
from cnnfd.report.summary import title
from cnnfd.studies.evaluation import Evaluation

DISTRIBUTIONS: tuple[Key, ...] = (
    ("stage", "pressure_ratio"),
    ("stage", "polytropic_efficiency"),
    ("row", "loss_coefficient"),
)
PROFILES = ("Pt", "Tt", "Vx", "flow_angle")
CONTOURS = ("Vx", "Pt", "Tt")


def parity(figure: Figure, evaluation: Evaluation) -> None:
    """Prediction against CFD, and under it the error, which is too small to see there."""
    prediction, grid = (
        evaluation.prediction,
        figure.subplots(2, len(HEADLINE), sharex="col", height_ratios=(3, 2)),
    )
    for name, (top, bottom) in zip(HEADLINE, grid.T, strict=True):
        label, factor = shown(name)
        truth, value, margin = (factor * array for array in _at(evaluation, ("overall", name)))
        top.axline((truth.mean(), truth.mean()), slope=1, color=BASELINE, linewidth=1)
        bottom.axhline(0, color=BASELINE, linewidth=1)
        flags = prediction.extrapolating
        for rows, colour, text in ((~flags, PREDICTED, None), (flags, FLAGGED, "Extrapolating")):
            top.plot(truth[rows], value[rows], "o", color=colour, markersize=3.5, label=text)
            error = (value - truth)[rows]
            bottom.errorbar(truth[rows], error, margin[rows], fmt="o", color=colour, markersize=3, elinewidth=0.6)
        top.set(title=label, ylabel="Predicted")
        bottom.set(xlabel="CFD", ylabel="Error, with 90 % interval")
    if prediction.extrapolating.any():
        grid[0, 0].legend()


def distributions(figure: Figure, evaluation: Evaluation, case: int) -> None:
    """Each stage's and row's change from the baseline."""
    grid = figure.subplots(1, len(DISTRIBUTIONS))
    for axes, key in zip(grid, DISTRIBUTIONS, strict=True):
        truth, value, margin = (array[case] for array in _at(evaluation, key))
        baseline = evaluation.model.baseline[key]
        (places,) = places_of(evaluation.model.machine, key[0]).values()
        factor, measure = {"pressure_ratio": (100 / baseline, ", %"), "loss_coefficient": (1, "")}.get(
            key[1], (100, ", points")
        )
        position = np.arange(len(places))
        axes.axhline(0, color=BASELINE, linewidth=1)
        axes.bar(position - 0.2, factor * (truth - baseline), 0.4, color=CFD, label="CFD")
        change, bars = factor * (value - baseline), {"ecolor": FLAGGED, "capsize": 2}
        axes.bar(position + 0.2, change, 0.4, yerr=factor * margin, color=PREDICTED, label="Predicted", **bars)
        axes.set_xticks(position, places, rotation=90 * (len(places) > 8), fontsize=9 if len(places) < 20 else 6)
        axes.set(title=title(key[1]), xlabel=key[0].capitalize(), ylabel=f"Change from baseline{measure}")
    _legend(figure, grid[0])


def profiles(figure: Figure, evaluation: Evaluation, case: int, plane: int) -> None:
    span = span_centres(evaluation.model.machine.grid.span)
    grid = figure.subplots(1, len(PROFILES), sharey=True)
    for axes, name in zip(grid, PROFILES, strict=True):
        label, factor = shown(name)
        truth, value, margin = (factor * array[case, plane] for array in _at(evaluation, ("profile", name)))
        baseline = factor * evaluation.model.baseline["profile", name][plane]
        axes.plot(baseline, span, "--", color=BASELINE, label="Baseline")
        axes.plot(truth, span, "o", color=CFD, markersize=2.5, label="CFD", zorder=3)
        axes.plot(value, span, color=PREDICTED, linewidth=1.2, label="Predicted")
        band = {"color": PREDICTED, "alpha": 0.25, "linewidth": 0, "label": "90 % interval"}
        axes.fill_betweenx(span, value - margin, value + margin, **band)
        axes.set(xlabel=label, ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    grid[0].set_ylabel("Span, hub to casing")
    _legend(figure, grid[0])


def contours(figure: Figure, evaluation: Evaluation, case: int, plane: int) -> None:
    """CFD | prediction | error | uncertainty. The error and the uncertainty share their largest value."""
    cells = evaluation.model.machine.grid
    pitch, span = np.linspace(0, 1, cells.pitch + 1), span_edges(cells.span)
    grid = figure.subplots(len(CONTOURS), 4, sharex=True, sharey=True)
    for line, name in zip(grid, CONTOURS, strict=True):
        label, factor = shown(name)
        truth, value, margin = (factor * array[case, plane] for array in _at(evaluation, ("field", name)))
        error = value - truth
        reach = np.nan_to_num(np.abs([error, margin])).max() or 1
        panels = (
            (truth, "viridis", truth.min(), truth.max()),
            (value, "viridis", truth.min(), truth.max()),
            (error, "RdBu_r", -reach, reach),
            (margin, "Purples", 0, reach),
        )
        for index, (axes, (values, colours, low, high)) in enumerate(zip(line, panels, strict=True)):
            mesh = axes.pcolormesh(pitch, span, values, cmap=colours, vmin=low, vmax=high)
            if index:
                figure.colorbar(mesh, ax=axes, ticks=MaxNLocator(5))
        line[0].set(ylabel=f"{label}\n\nSpan", xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
    for top, bottom, heading in zip(grid[0], grid[-1], ("CFD", "Predicted", "Error", "90 % ±"), strict=True):
        top.set_title(heading)
        bottom.set_xlabel("Pitch")


def _at(evaluation: Evaluation, key: Key) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """CFD, prediction and margin."""
    return evaluation.truth[key], evaluation.prediction.values[key], evaluation.prediction.half_widths[key]


def _legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=4)
