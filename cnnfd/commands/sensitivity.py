from __future__ import annotations

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field, NonNegativeInt
from pydantic.dataclasses import dataclass

from cnnfd.commands.points import AtPoints, check_files
from cnnfd.errors import InputError, listing
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from cnnfd.files import OutputFolder
    from cnnfd.studies.roster import Roster
    from cnnfd.surrogate.model import Model

INPUTS, ROWS, REPORT = "inputs.csv", "rows.csv", "report.html"
SAMPLES = {"modal": 2048, "unet": 256}


@dataclass(frozen=True, config=SETTINGS)
class Sensitivity(AtPoints):
    """Derivatives of overall performance, and shares of its variance, by input and by row.

    Each input varies over its training range, except those that the one point in --points holds.
    """

    _: KW_ONLY
    tolerances: Path | None = None
    """Vary only these inputs, as the file says (YAML)."""
    samples: Annotated[int, Field(ge=16, le=2**20)] | None = None
    """Draws for the variance shares. Default: 2048, or 256 for a network."""
    seed: NonNegativeInt = 0
    """Decides the draws."""


class Tables(NamedTuple):
    inputs: pl.DataFrame
    rows: pl.DataFrame
    remarks: list[str]


def check(settings: Sensitivity) -> tuple[Model, Roster, OutputFolder]:
    from cnnfd.data.sampling import read_space
    from cnnfd.data.sheets import Sheet
    from cnnfd.surrogate.model import Model

    model, builds = Model.load(settings.model), Sheet("", ["baseline"], {})
    if settings.tolerances:
        count = 2 * (settings.samples or SAMPLES[model.record["method"]])
        space = read_space(settings.tolerances, "builds", count)
        space = space.model_copy(
            update={"count": count, "baseline": True, "seed": settings.seed, "method": "latin_hypercube"}
        )
        builds = Sheet.drawn(space, settings.tolerances, model.machine)
    roster = settings.roster(model, builds)
    if len(roster.points) > 1:
        raise InputError(f"{settings.points}: it has {len(roster.points)} points, and a study is at one. Keep that one")
    return model, roster, settings.folder([INPUTS, ROWS, REPORT])


def run(settings: Sensitivity) -> Tables:
    import numpy as np

    from cnnfd.data.table import write_csv
    from cnnfd.files import write_bytes
    from cnnfd.report.fleet_page import sensitivity_page
    from cnnfd.studies.fleet import baseline_answer
    from cnnfd.studies.sensitivity import onto_speed_lines, sensitivity

    model, roster, folder = check(settings)
    nominal = baseline_answer(model, roster, settings.points)
    first, second = _samples(settings, model, roster, base := nominal.inputs[0, 0])
    if np.array_equal(first, second):
        raise InputError(f"{settings.points}: it holds every input, so nothing varies. Remove those that should")
    line, target = roster.line, roster.target_name(0)
    # On a map the throttle's range differs from speed to speed, and the corners of the box are no part of it.
    on_lines = bool(line and not line.fills_ranges and not settings.tolerances and np.ptp(first[:, line.along]))
    inputs, rows = sensitivity(model, roster, base, first, second, on_lines)
    remarks = [
        f"The data cannot tell these apart, so they are not ranked singly: {names}."
        for names in inputs.filter("confounded")["input"].unique(maintain_order=True)
    ]
    outside = model.flags(onto_speed_lines(model, line, first) if line and on_lines else first, line)[0]
    outside, names = outside.any(axis=1).mean(), np.compress(outside.mean(axis=0) > 0.02, model.inputs.names)
    remarks += ["The point itself lies outside the training data."] * bool(nominal.extrapolating.any())
    remarks += [
        f"{outside:.0%} of the draws lie outside the training data, so the shares are doubtful. "
        f"Check the values and units of {listing(names)}, or hold them with --points."
    ] * bool(outside > 0.1)
    record, over = settings.record(model), "their tolerances" if settings.tolerances else "their training ranges"
    page = sensitivity_page(
        inputs,
        rows,
        f"At {roster.point_labels[0]}{f', at constant {target}' if target else ''}, with inputs varying over {over}.",
        remarks,
        record,
    )
    folder.claim(record)
    write_csv(settings.output / INPUTS, inputs)
    write_csv(settings.output / ROWS, rows)
    write_bytes(settings.output / REPORT, page.encode())
    return Tables(inputs, rows, remarks)


def _samples(settings: Sensitivity, model: Model, roster: Roster, base: np.ndarray) -> list[np.ndarray]:
    import numpy as np

    from cnnfd.data.sampling import uniform
    from cnnfd.data.sheets import read_points, read_schedule
    from cnnfd.studies.variation import drawn, input_groups

    if settings.tolerances:
        return np.split(base + roster.builds[1:] - roster.reference, 2)
    names = [name.lower() for name in model.inputs.names]
    sheets = [
        read(path, model.machine)
        for read, path in ((read_points, settings.points), (read_schedule, settings.schedule))
        if path
    ]
    is_held = np.isin(names, [column for sheet in sheets for column in sheet.columns])
    if roster.line and roster.target_name(0):
        is_held[roster.line.along] = True
    groups = [group for group in input_groups(model) if not is_held[group].any()]
    unit = uniform(settings.samples or SAMPLES[model.record["method"]], 2 * len(groups) or 2, settings.seed)
    return [drawn(model, groups, half[:, : len(groups)], base) for half in np.split(unit, 2, axis=1)]


def show(settings: Sensitivity, tables: Tables) -> None:
    from cnnfd.report.summary import figures
    from cnnfd.workflow import terminal

    leading = tables.inputs.filter(quantity="polytropic_efficiency").head(8)
    lines = [
        [name, *(figures(end and 100 * end, 2) for end in ends), f"{100 * share:.1f}"]
        for name, *ends, share in leading["input", "at_low", "at_high", "total_share"].rows()
    ]
    terminal.table(["Input", "Efficiency at its lowest, pt", "At its highest", "Share of variance, %"], lines)
    terminal.say(f"Wrote {settings.output / INPUTS} and {ROWS}.\nReport: {settings.output / REPORT}")
    for remark in tables.remarks:
        terminal.warn(remark)


sensitivity = Job(Sensitivity, show, run=run, check=check, check_early=check_files)
