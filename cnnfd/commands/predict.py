from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic.dataclasses import dataclass

from cnnfd.commands.job import SETTINGS, Job
from cnnfd.errors import InputError, listing

if TYPE_CHECKING:
    import polars as pl

    from cnnfd.surrogate.prediction import Prediction
    from cnnfd.surrogate.quantities import Level

TABLES: dict[Level, str] = {
    "overall": "performance.csv",
    "stage": "stages.csv",
    "row": "rows.csv",
    "plane": "planes.csv",
    "profile": "profiles.csv",
}
FIELDS = "fields.h5"
SHOWN = 10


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
    overwrite: bool = False
    """Replace files that this job did not write."""


def run(settings: Predict) -> pl.DataFrame:
    import polars as pl

    from cnnfd.commands import terminal
    from cnnfd.data.dataset import write_dataset
    from cnnfd.data.files import OutputFolder, provenance
    from cnnfd.data.table import csv_writer
    from cnnfd.surrogate.model import MODEL_FILE, Model

    model = Model.load(settings.model)
    cases = model.read(settings.cases)
    tables = {level: name for level, name in TABLES.items() if level != "profile" or settings.profiles}
    names = [*tables.values(), *[FIELDS] * settings.fields]
    if settings.cases.resolve() in [(settings.output / name).resolve() for name in (*TABLES.values(), FIELDS)]:
        raise InputError(f"{settings.cases}: the job would write over this input. Choose another output folder")
    record = provenance(asdict(settings), [settings.model / MODEL_FILE, settings.cases])
    record |= {"seed": model.record["seed"], "predicted": True}
    OutputFolder(settings.output, "predict", names, settings.overwrite).claim(record)
    performance: list[pl.DataFrame] = []
    with ExitStack() as stack:
        advance = stack.enter_context(terminal.progress("Predicting"))
        writers = {level: stack.enter_context(csv_writer(settings.output / name)) for level, name in tables.items()}

        def tabulated() -> Iterator[Prediction]:
            for prediction in model.answer_in_chunks(cases, settings.fields or settings.profiles):
                frames = {level: prediction.table(level) for level in writers}
                for level, append in writers.items():
                    append(frames[level])
                performance.append(frames["overall"])
                advance(sum(map(len, performance)), len(cases))
                yield prediction

        if settings.fields:
            flows = (flow for prediction in tabulated() for flow in _flows(prediction))
            write_dataset(settings.output / FIELDS, model.machine, cases, flows, record)
        else:
            for _ in tabulated():
                pass
    return pl.concat(performance)


def _flows(prediction: Prediction) -> Iterator[dict[str, Any]]:
    arrays = {
        "fields": prediction.fields,
        "margins": prediction.field_margins,
        "edges": prediction.annulus.edges,
        "extrapolating": prediction.extrapolating,
    }
    return (dict(zip(arrays, case, strict=True)) for case in zip(*arrays.values(), strict=True))


def show(settings: Predict, performance: pl.DataFrame) -> None:
    from cnnfd.commands import terminal
    from cnnfd.report.summary import predictions

    terminal.table(*predictions(performance.head(SHOWN)))
    terminal.say(f"Wrote {settings.output / TABLES['overall']} and the tables beside it. Cases: {len(performance)}.")
    flagged = performance.filter("extrapolating")
    if len(flagged):
        inputs = flagged["extrapolating_inputs"].str.split("; ").explode().unique(maintain_order=True)
        terminal.warn(
            f"Extrapolating, so not to be trusted: {len(flagged)} of {len(performance)} cases "
            f"({listing(flagged['case'], 5)}). Check the values and units of {listing(inputs)}."
        )


predict = Job(Predict, show, run=run)
