from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.batch.work import Work
from cnnfd.errors import listing
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import polars as pl

    from cnnfd.aero.quantities import Level
    from cnnfd.data.cases import Cases
    from cnnfd.data.parts import Parts
    from cnnfd.files import OutputFolder
    from cnnfd.surrogate.method import Detail
    from cnnfd.surrogate.model import Model

TABLES: dict[Level, str] = {
    "overall": "performance.csv",
    "stage": "stages.csv",
    "row": "rows.csv",
    "plane": "planes.csv",
    "profile": "profiles.csv",
}
FIELDS = "fields.h5"
SHOWN = 10
BYTES_A_RESULT = 44  # with its interval, in a part and in a table


@dataclass(frozen=True, config=SETTINGS)
class Predict:
    """Predict overall, stage, row and plane performance, with 90 % intervals."""

    model: Path
    """The model's folder."""
    cases: Path
    """The case table (CSV), with a column for each input."""
    _: KW_ONLY
    output: Path
    """The folder for performance.csv, stages.csv, rows.csv and planes.csv."""
    profiles: bool = False
    """Also write the radial profiles, as profiles.csv."""
    fields: bool = False
    """Also write the flow on every plane, as fields.h5."""
    vtk: bool = False
    """Also write each case's planes for ParaView, as LABEL.vtu."""
    workers: PositiveInt | None = None
    """Processes to use. Default: one a core."""
    overwrite: bool = False
    """Replace files that this job did not write."""


def check(settings: Predict) -> tuple[Model, Cases, OutputFolder]:
    from cnnfd.data.dataset import field_bytes
    from cnnfd.data.parts import require_room
    from cnnfd.files import OutputFolder, refuse_input_as_output
    from cnnfd.surrogate.model import Model

    model = Model.load(settings.model)
    cases = model.read(settings.cases)
    refuse_input_as_output([settings.cases], [settings.output / name for name in (*TABLES.values(), FIELDS)])
    names = [*(TABLES[level] for level in _levels(settings)), *[FIELDS] * settings.fields]
    names += map(_vtk_name, cases.labels if settings.vtk else ())
    folder = OutputFolder(settings.output, "predict", names, settings.overwrite)
    numbers = sum(value.size for key, value in model.baseline.items() if key[0] in _levels(settings))
    copies = 2 * (settings.fields or settings.vtk) + 2 * settings.fields + 2 * settings.vtk
    require_room(folder, len(cases) * (BYTES_A_RESULT * numbers + copies * field_bytes(model.machine)))
    return model, cases, folder


def _check_early(settings: Predict, awaited: list[Path]) -> None:
    from cnnfd.data.cases import input_columns
    from cnnfd.data.table import read_table

    if settings.cases not in awaited:
        table = read_table(settings.cases, "case")
        table.numbers(input_columns(table))


def plan(settings: Predict) -> Work[pl.DataFrame]:
    from cnnfd.data.parts import Parts, runs
    from cnnfd.files import digest

    model, cases, folder = check(settings)
    wanted = [settings.profiles, settings.fields, settings.vtk]
    detail: Detail = "fields" if any(wanted) else "planes"
    parts = Parts(settings.output, "predict", digest(model.identity, cases.labels, cases.values, cases.notes, wanted))
    most = model.chunk_size(detail) * (8 if any(wanted) else 1)
    slices = runs(len(cases), model.least_batch, most)
    tasks = {
        number: partial(
            _predict_part, settings, model.identity, cases.take(range(len(cases))[rows]), detail, parts, number
        )
        for number, rows in enumerate(slices)
        if not parts.path(number, "overall").exists()
    }
    return Work(tasks, partial(_gather, settings, model, cases, folder, parts, len(slices)), settings.workers)


def _levels(settings: Predict) -> list[Level]:
    return [level for level in TABLES if level != "profile" or settings.profiles]


def _vtk_name(label: str) -> str:
    from cnnfd.files import file_name

    return f"{file_name(label)}.vtu"


def _predict_part(settings: Predict, identity: str, cases: Cases, detail: Detail, parts: Parts, number: int) -> None:
    import polars as pl

    from cnnfd.data.arrays import write_arrays
    from cnnfd.surrogate.model import model_of

    prediction = model_of(settings.model, identity).answer(cases, detail)
    if settings.fields or settings.vtk:
        flow = {"fields": prediction.fields, "margins": prediction.field_margins, "edges": prediction.annulus.edges}
        write_arrays(parts.path(number, "fields"), flow | {"extrapolating": prediction.extrapolating})
    for level in reversed(_levels(settings)):  # the overall table comes last, and says that the part is whole
        table = prediction.table(level)
        # Seven figures are more than the model has, and halve the long tables.
        parts.write(number, level, table if level == "overall" else table.cast({pl.Float64: pl.Float32}))


def _gather(
    settings: Predict, model: Model, cases: Cases, folder: OutputFolder, parts: Parts, count: int
) -> pl.DataFrame:
    import polars as pl

    from cnnfd.data.arrays import read_arrays
    from cnnfd.data.dataset import write_dataset
    from cnnfd.data.table import csv_writer
    from cnnfd.data.vtk_export import planes_as_vtu
    from cnnfd.files import provenance, write_bytes
    from cnnfd.surrogate.storage import MODEL_FILE

    def flows() -> Iterator[dict[str, Any]]:
        for number in range(count):
            arrays = read_arrays(parts.path(number, "fields"))[0]
            yield from (dict(zip(arrays, case, strict=True)) for case in zip(*arrays.values(), strict=True))

    record = provenance(asdict(settings), [settings.model / MODEL_FILE, settings.cases])
    record |= {"seed": model.record["seed"], "model": model.identity, "predicted": True}
    performance = pl.concat(parts.read(number, "overall") for number in range(count))
    folder.claim(record)
    if settings.fields:
        write_dataset(settings.output / FIELDS, model.machine, cases, flows(), record)
    for label, flow in zip(cases.labels, flows() if settings.vtk else (), strict=False):
        content = planes_as_vtu(model.machine, flow["edges"], flow["fields"], flow["margins"])
        write_bytes(settings.output / _vtk_name(label), content)
    for level in reversed(_levels(settings)):
        with csv_writer(settings.output / TABLES[level]) as append:
            for number in range(count):
                append(parts.read(number, level))
    parts.remove()
    return performance


def show(settings: Predict, performance: pl.DataFrame) -> None:
    from cnnfd.report.summary import predictions
    from cnnfd.workflow import terminal

    terminal.table(*predictions(performance.head(SHOWN)))
    terminal.say(f"Wrote {settings.output / TABLES['overall']} and the tables beside it. Cases: {len(performance)}.")
    flagged = performance.filter("extrapolating")
    if len(flagged):
        inputs = flagged["extrapolating_inputs"].str.split("; ").explode().unique(maintain_order=True)
        terminal.warn(
            f"Extrapolating, so not to be trusted: {len(flagged)} of {len(performance)} cases "
            f"({listing(flagged['case'], 5)}). Check the values and units of {listing(inputs)}."
        )


predict = Job(
    Predict, show, plan=plan, title="Predicting", check=check, check_early=_check_early, launch=lambda _: "mpi"
)
