"""The job `sample`, which makes a case table from a sampling plan."""

from __future__ import annotations

from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic.dataclasses import dataclass

from cnnfd.errors import InputError
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, config=SETTINGS)
class Sample:
    """Make a case table: a Latin hypercube, a Sobol sequence, speed lines, or builds at each point."""

    space: Path
    """The sampling plan (YAML)."""
    _: KW_ONLY
    output: Path
    """The case table to write (CSV)."""
    overwrite: bool = False
    """Replace an existing table that differs from the new one."""


def check(settings: Sample) -> tuple[pl.DataFrame, bytes | None]:
    """Returns the cases, and the content of the file to write, which is None if the file already holds them."""
    from cnnfd.data.sampling import read_space
    from cnnfd.data.table import spreadsheet_safe
    from cnnfd.files import require_folder

    if settings.output.is_dir() or settings.output.suffix.lower() != ".csv":
        raise InputError(f"{settings.output}: the output is a CSV file. Name one, such as cases.csv")
    require_folder(settings.output.parent)
    cases = read_space(settings.space, "cases").cases()
    content = spreadsheet_safe(cases).write_csv().encode()
    if settings.output.exists() and settings.output.read_bytes() == content:
        return cases, None
    # Users add to these tables, and CFD may have been run from one.
    if settings.output.exists() and not settings.overwrite:
        raise InputError(f"{settings.output}: it holds another table. Choose another output, or pass --overwrite")
    return cases, content


def run(settings: Sample) -> pl.DataFrame:
    """Writes the case table and its record, unless the table is there already, and returns the cases."""
    from cnnfd.files import all_or_nothing, provenance, write_bytes, write_json

    cases, content = check(settings)
    if content is not None:
        record = settings.output.with_suffix(".cnnfd.json")
        with all_or_nothing(settings.output, record):
            write_bytes(settings.output, content)
            write_json(record, provenance(asdict(settings), [settings.space]))
    return cases


def show(settings: Sample, cases: pl.DataFrame) -> None:
    """Prints where the table is, and its size."""
    from cnnfd.workflow import terminal

    terminal.say(f"Wrote {settings.output}. Cases: {len(cases)}. Inputs: {cases.width - 1}.")


sample = Job(Sample, show, run=run, check=check, writes_file=True)
