from __future__ import annotations

from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.commands.job import SETTINGS, Job
from cnnfd.errors import InputError

if TYPE_CHECKING:
    from cnnfd.data.dataset import Dataset


@dataclass(frozen=True, config=SETTINGS)
class Preprocess:
    """Reduce CFD solutions to a dataset of the flow on every inter-row plane."""

    cases: Path
    """The case table (CSV)."""
    _: KW_ONLY
    machine: Path
    """The machine file (YAML)."""
    output: Path
    """The dataset to write. Its performance table goes beside it, as NAME.csv."""
    max_set_aside: NonNegativeInt | None = None
    """How many bad cases may be left out before the job fails. Default: a tenth of them, or one."""
    workers: PositiveInt | None = None
    """Processes to use. Default: one a core."""
    overwrite: bool = False
    """Replace files that this job did not write."""


def run(settings: Preprocess) -> Dataset:
    from cnnfd.aero.machine import Machine
    from cnnfd.batch.pool import run_all
    from cnnfd.commands import terminal
    from cnnfd.data.archive import Archive
    from cnnfd.data.cases import read_solved_cases
    from cnnfd.data.files import provenance
    from cnnfd.data.table import write_csv
    from cnnfd.data.yaml_file import read_yaml

    machine = read_yaml(settings.machine, Machine)
    cases, files = read_solved_cases(settings.cases, machine)
    _check_outputs(settings, files)
    archive = Archive(cases, files, machine, settings.output)
    to_do, set_aside = archive.to_do(), {}
    with terminal.progress("Pre-processing") as advance:
        causes = run_all([archive.parts[row].make for row in to_do], settings.workers)
        for done, (row, cause) in enumerate(zip(to_do, causes, strict=True), start=1):
            if cause:
                set_aside[cases.labels[row]] = f"{files[row]}: {cause}"
            advance(done, len(to_do))
    _report_set_aside(settings, set_aside, len(cases))
    record = provenance(asdict(settings), [settings.cases, settings.machine]) | {"set_aside": set_aside}
    dataset = archive.gather([row for row, label in enumerate(cases.labels) if label not in set_aside], record)
    write_csv(settings.output.with_suffix(".csv"), dataset.performance())
    return dataset


def _check_outputs(settings: Preprocess, files: list[Path]) -> None:
    from cnnfd.aero.performance import OVERALL
    from cnnfd.data.dataset import is_dataset
    from cnnfd.data.files import refuse_overwrite, require_folder

    if settings.output.is_dir() or settings.output.suffix.lower() == ".csv":
        raise InputError(f"{settings.output}: the output is an HDF5 file. Name one, such as data.h5")
    require_folder(settings.output.parent)
    table = settings.output.with_suffix(".csv")
    inputs = {path.resolve() for path in (settings.cases, settings.machine, *files)}
    for path in (settings.output, table):
        if path.resolve() in inputs:
            raise InputError(f"{path}: the job would write over this input. Give the output another name")
    if settings.overwrite:
        return
    if settings.output.exists() and not is_dataset(settings.output):
        raise refuse_overwrite(settings.output)
    if table.exists():
        with table.open("rb") as file:
            if not file.readline().startswith(",".join(["case", *OVERALL]).encode()):
                raise refuse_overwrite(table)


def _report_set_aside(settings: Preprocess, set_aside: dict[str, str], total: int) -> None:
    from cnnfd.commands import terminal

    if len(set_aside) == total:
        label, cause = next(iter(set_aside.items()))
        raise InputError(f"{settings.cases}: no case can be used. For case '{label}', {cause}")
    for label, cause in set_aside.items():
        terminal.warn(f"Set aside case '{label}', {cause}")
    allowed = max(total // 10, 1) if settings.max_set_aside is None else settings.max_set_aside
    if len(set_aside) > allowed:
        raise InputError(
            f"{settings.cases}: {len(set_aside)} of {total} cases were set aside, and {allowed} may be. "
            "Cure them or raise --max-set-aside, then run again; the finished cases are kept"
        )


def show(dataset: Dataset) -> None:
    from cnnfd.commands import terminal

    grid, set_aside = dataset.machine.grid, len(dataset.record["set_aside"])
    terminal.say(
        f"Wrote {dataset.path} and {dataset.path.with_suffix('.csv')}. Cases: {len(dataset)}"
        f"{f', with {set_aside} more set aside' if set_aside else ''}. "
        f"Planes: {len(dataset.machine.planes)} of {grid.span} x {grid.pitch}."
    )


preprocess = Job(Preprocess, run, show)
