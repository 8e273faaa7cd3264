from __future__ import annotations

from dataclasses import KW_ONLY, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.batch.work import Work
from cnnfd.commands.points import AtPoints, check_files, read_bounds
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import polars as pl

    from cnnfd.data.parts import Parts
    from cnnfd.data.sheets import Sheet
    from cnnfd.files import OutputFolder
    from cnnfd.studies.limits import Bounds
    from cnnfd.studies.roster import Roster
    from cnnfd.surrogate.model import Model

CSV, PARQUET, VERDICTS, REPORT = "performance.csv", "performance.parquet", "verdicts.csv", "report.html"
CASES_A_PART = 100_000
BYTES_A_CASE = 700  # in the parts and both tables
REPORTED_CASES = 200_000  # the report's bands come from an even sample of about this many


@dataclass(frozen=True, config=SETTINGS)
class Fleet(AtPoints):
    """Predict every build at every operating point and, given limits, pass each one off."""

    _: KW_ONLY
    builds: Path
    """The builds: a measured table (CSV or .xlsx), or tolerances to draw them from (YAML)."""
    limits: Path | None = None
    """Limits to pass each build off against (YAML). The verdicts go to verdicts.csv."""
    changes: bool = False
    """Also give each result as a change from the baseline build at the same point."""
    fill_baseline: bool = False
    """Take the baseline's value for inputs that neither table gives."""
    explain: str | None = None
    """The build that the report follows down to its contours. Default: the worst."""
    workers: PositiveInt | None = None
    """Processes to use. Default: one a core."""


class Results(NamedTuple):
    performance: pl.LazyFrame  # it may be larger than memory
    verdicts: pl.DataFrame | None
    remarks: list[str]
    basis: str


def check(settings: Fleet) -> tuple[Model, Sheet, Roster, OutputFolder]:
    from cnnfd.data.parts import require_room
    from cnnfd.data.sheets import read_builds
    from cnnfd.surrogate.model import Model

    model = Model.load(settings.model)
    builds = read_builds(settings.builds, model.machine)
    if settings.explain not in (None, *builds.labels):
        raise InputError(
            f"{settings.builds}: it has no build "
            f"'{settings.explain}'.{did_you_mean(settings.explain or '', builds.labels[:10_000])}"
        )
    roster = settings.roster(model, builds, settings.fill_baseline)
    has_changes = (
        bool(settings.limits and settings.check_limits(settings.limits, model, builds, roster)) or settings.changes
    )
    folder = settings.folder([CSV, PARQUET, REPORT, *[VERDICTS] * bool(settings.limits)])
    require_room(folder, BYTES_A_CASE * (1 + has_changes) * len(roster.builds) * len(roster.points))
    return model, builds, roster, folder


def plan(settings: Fleet) -> Work[Results]:
    from cnnfd.data.parts import Parts, runs
    from cnnfd.files import digest

    model, builds, roster, folder = check(settings)
    bounds = read_bounds(settings.limits, model, roster) if settings.limits else None
    changes = settings.changes or bool(bounds and bounds.has_changes)
    key = digest(
        model.identity,
        *vars(replace(roster, line=None)).values(),
        roster.line and roster.line.along,
        changes,
        settings.limits and settings.limits.read_bytes(),
    )
    parts, points = Parts(settings.output, "fleet", key), len(roster.points)
    slices = runs(len(roster.builds), -(-8 * model.least_batch // points), max(CASES_A_PART // points, 1))
    tasks = {
        number: partial(
            _part,
            settings.model,
            model.identity,
            roster.take_builds(rows),
            bounds,
            changes,
            parts,
            number,
        )
        for number, rows in enumerate(slices)
        if not parts.path(number, "performance").exists()
    }
    return Work(
        tasks, partial(_gather, settings, model, builds, roster, bounds, folder, parts, len(slices)), settings.workers
    )


def _part(
    folder: Path, identity: str, roster: Roster, bounds: Bounds | None, changes: bool, parts: Parts, number: int
) -> None:
    from cnnfd.pool import one_thread
    from cnnfd.studies import fleet, pass_off
    from cnnfd.surrogate.model import model_of

    model = model_of(folder, identity)
    with one_thread():
        result = fleet.answer(model, roster, changes)
        if bounds:
            draws = pass_off.error_draws(model, roster, bounds)
            parts.write(number, "verdicts", pass_off.verdicts(model, roster, bounds, draws, result))
        parts.write(number, "performance", fleet.table(model, roster, result))


def _gather(
    settings: Fleet,
    model: Model,
    builds: Sheet,
    roster: Roster,
    bounds: Bounds | None,
    folder: OutputFolder,
    parts: Parts,
    count: int,
) -> Results:
    import polars as pl

    from cnnfd.data.table import csv_writer, write_csv
    from cnnfd.files import atomic, write_bytes
    from cnnfd.report.fleet_page import fleet_page
    from cnnfd.studies.effects import Effects
    from cnnfd.studies.fleet_summary import FleetSummary
    from cnnfd.studies.pass_off import explained

    effects, verdicts, record = Effects.of_fleet(model, roster), None, settings.record(model)
    paths = [parts.path(number, "performance") for number in range(count)]
    if missing := [path for path in paths if not path.exists()]:
        raise FileNotFoundError(f"{missing[0]}: a part has gone, so nothing was gathered. Run the job again")
    folder.claim(record)
    if bounds:
        found = pl.concat(parts.read(number, "verdicts") for number in range(count))
        verdicts = explained(model, roster, bounds, effects, found).with_columns(
            **{k: pl.Series(v) for k, v in builds.notes.items()}
        )
        write_csv(settings.output / VERDICTS, verdicts)
    with atomic(settings.output / PARQUET) as temporary:
        pl.scan_parquet(paths, glob=False).sink_parquet(temporary, compression="lz4")
    points, sample, troubles = len(roster.points), [], []
    stride = -(-len(roster.builds) * points // REPORTED_CASES)
    with csv_writer(settings.output / CSV) as append:
        for number in range(count):
            append(table := parts.read(number, "performance"))
            sample.append(table.filter(pl.int_range(pl.len()) // points % stride == 0))
            amiss = table.filter(pl.col("extrapolating") | (pl.col("status") != "ok"))
            troubles.append(
                amiss.group_by("status", "extrapolating_inputs").agg(pl.len(), pl.col("build", "point").first())
            )
    remarks = _remarks(
        pl.concat(troubles), len(roster.builds) * points, roster.line and model.inputs.names[roster.line.along]
    )
    summary = FleetSummary(model, roster, bounds, effects, pl.concat(sample), verdicts, settings.explain)
    write_bytes(settings.output / REPORT, fleet_page(summary, remarks, record).encode())
    parts.remove()
    return Results(pl.scan_parquet((settings.output / PARQUET).absolute(), glob=False), verdicts, remarks, roster.basis)


def _remarks(troubles: pl.DataFrame, total: int, along: object) -> list[str]:
    import polars as pl

    def counted(cases: pl.DataFrame) -> str:
        return f"{cases['len'].sum()} of {total} cases, such as {cases['build'][0]} at {cases['point'][0]}"

    ordered, names = troubles.sort("build", "point"), pl.col("extrapolating_inputs")
    remarks = [
        f"{str(status).capitalize()}: {counted(group)}."
        for (status,), group in ordered.filter(pl.col("status") != "ok").group_by("status", maintain_order=True)
    ]
    if len(outside := ordered.filter(names.is_not_null(), (pl.col("status") == "ok") | (names != str(along)))):
        inputs = outside["extrapolating_inputs"].str.split("; ").explode().unique(maintain_order=True)
        blamed = listing(name for name in inputs if name != along or outside["status"].eq("ok").any())
        remarks.append(
            f"Extrapolating in {blamed}, so not to be trusted: {counted(outside)}. Check the values and units."
        )
    return remarks


def show(settings: Fleet, results: Results) -> None:
    import polars as pl

    from cnnfd.workflow import terminal

    count = results.performance.select(pl.len()).collect().item()
    terminal.say(f"Wrote {settings.output / CSV} and .parquet. Cases: {count}. {results.basis}")
    if results.verdicts is not None:
        counts = results.verdicts["verdict"].value_counts(sort=True).rows()
        terminal.say(f"Wrote {settings.output / VERDICTS}. {', '.join(f'{v}: {n}' for v, n in counts).capitalize()}.")
    terminal.say(f"Report: {settings.output / REPORT}")
    for remark in results.remarks:
        terminal.warn(remark)


fleet = Job(Fleet, show, plan=plan, title="Predicting", check=check, check_early=check_files, launch=lambda _: "mpi")
