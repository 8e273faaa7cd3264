"""The job `simulate`, which runs the user's solver on every case of a table."""

from __future__ import annotations

from dataclasses import KW_ONLY, asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.batch.work import Work
from cnnfd.errors import JobError
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import polars as pl

    from cnnfd.data.campaign import Campaign, Case
    from cnnfd.data.solver_command import SolverCommand
    from cnnfd.files import OutputFolder

SOLVED = "cases.csv"
FAILED = "failed.csv"


@dataclass(frozen=True, config=SETTINGS)
class Simulate:
    """Run a solver's command once for each row of a case table. An interrupted run resumes by itself.

    The solved cases go to cases.csv, ready for preprocess, and the others to failed.csv.
    """

    cases: Path
    """The case table (CSV)."""
    _: KW_ONLY
    command: str
    """The solver's command line, run without a shell in a new folder for each case. {inputs} becomes a JSON
    file of the case's inputs, {file} the solution to write, and {case}, {folder}, {attempt} or {COLUMN} its value."""
    output: Path
    """The folder for the solutions, their logs and the two tables."""
    solution: str = "solution.cgns"
    """The file that the solver writes, relative to the case's folder."""
    timeout: PositiveFloat | None = None
    """Seconds after which an attempt is ended. Default: no limit."""
    retries: NonNegativeInt = 1
    """How often a failed case is tried again."""
    retry_failed: bool = False
    """Also run the cases that failed in an earlier run."""
    max_failed: NonNegativeInt | None = None
    """How many cases may fail before the job does. Default: a fifth of them, or one."""
    workers: PositiveInt = 1
    """How many cases to run at once."""
    overwrite: bool = False
    """Replace files that this job did not write."""

    def __post_init__(self) -> None:
        path = Path(self.solution)
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise ValueError("--solution must be a file inside each case's folder, such as solution.cgns")


class Checked(NamedTuple):
    """What `check` has read and prepared."""

    campaign: Campaign
    cases: list[Case]
    table: pl.DataFrame  # the same cases, as text
    folder: OutputFolder


def check(settings: Simulate) -> Checked:
    """Reads the case table and the command, and refuses them if they cannot work. It runs and writes nothing."""
    import polars as pl

    from cnnfd.data.campaign import Campaign, Case
    from cnnfd.data.cases import input_columns
    from cnnfd.data.table import read_table

    table = read_table(settings.cases, "case")
    names = input_columns(table)
    values = table.numbers(names)
    columns = {name: table.text(name) for name in table.cells.columns if name.lower() not in ("case", "file")}
    # Numbers reach the solver in one plain form, however the spreadsheet wrote them.
    for name, numbers in zip(names, values.T.tolist(), strict=True):
        columns[name] = [repr(number).removesuffix(".0") for number in numbers]
    as_text = pl.DataFrame({"case": table.text("case")} | columns)
    cases = []
    for cells, numbers in zip(as_text.to_dicts(), values.tolist(), strict=True):
        inputs = dict(zip(names, numbers, strict=True))
        cases.append(Case(cells["case"], cells, inputs))
    command, folder = _command_and_folder(settings, list(columns))
    campaign = Campaign(settings.output.absolute(), command, settings.solution, settings.timeout, settings.retries)
    return Checked(campaign, cases, as_text, folder)


def _command_and_folder(settings: Simulate, columns: list[str] | None) -> tuple[SolverCommand, OutputFolder]:
    from cnnfd.data.campaign import INPUTS, LOG, NOTES
    from cnnfd.data.solver_command import SolverCommand
    from cnnfd.files import OutputFolder, refuse_input_as_output

    refuse_input_as_output([settings.cases], [settings.output / SOLVED, settings.output / FAILED])
    folder = OutputFolder(settings.output, "simulate", [SOLVED, FAILED], settings.overwrite)
    command = SolverCommand.parse(settings.command, columns, Path.cwd(), [settings.solution, INPUTS, LOG, NOTES])
    return command, folder


def _rows_to_run(settings: Simulate, checked: Checked) -> tuple[set[int], set[int]]:
    """Returns the rows that have no outcome yet, and those that have failed and are to be tried again."""
    new, to_retry = set(), set()
    for row, case in enumerate(checked.cases):
        outcome = checked.campaign.outcome(case)
        if outcome is None:
            new.add(row)
        elif outcome["cause"] and settings.retry_failed:
            to_retry.add(row)
    return new, to_retry


def _unfinished(settings: Simulate) -> set[int]:
    new, to_retry = _rows_to_run(settings, check(settings))
    return new | to_retry


def plan(settings: Simulate) -> Work[pl.DataFrame]:
    """Returns a task for each case that is to be run. The gather writes both tables, and returns the solved cases."""
    checked = check(settings)
    campaign = checked.campaign
    campaign.command.require_program()  # not in `check`, since the solver may exist only on the compute nodes
    new, to_retry = _rows_to_run(settings, checked)
    tasks = {row: partial(campaign.run, checked.cases[row]) for row in sorted(new | to_retry)}
    return Work(tasks, partial(_gather, settings, checked), settings.workers, stop=campaign.stop, optional=to_retry)


def _gather(settings: Simulate, checked: Checked) -> pl.DataFrame:
    import polars as pl

    from cnnfd.data.table import write_csv
    from cnnfd.files import all_or_nothing, provenance

    solved, failed = _solved_and_failed(settings, checked)
    tables = {}
    for name, lines in ((SOLVED, solved), (FAILED, failed)):
        tables[name] = pl.DataFrame(lines, infer_schema_length=None) if lines else checked.table.clear()
    # This has a block of its own, since the tables must be in place even if too many cases have failed.
    with all_or_nothing():
        checked.folder.claim(provenance(asdict(settings), [settings.cases]))
        for name, table in tables.items():
            write_csv(settings.output / name, table)
    total = len(checked.cases)
    allowed = max(total // 5, 1) if settings.max_failed is None else settings.max_failed
    if len(failed) > allowed or not solved:
        raise JobError(
            f"{len(failed)} of {total} cases failed; {settings.output / FAILED} has the causes. "
            "Cure them and pass --retry-failed, or raise --max-failed. The solved cases are kept"
        )
    return tables[SOLVED]


def _solved_and_failed(settings: Simulate, checked: Checked) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """Returns the lines of the two tables, and warns of each case that has failed."""
    from cnnfd.data.campaign import LOG
    from cnnfd.workflow import terminal

    solved, failed = [], []
    for case in checked.cases:
        outcome = checked.campaign.outcome(case)
        if outcome is None:
            raise JobError(f"{settings.output}: the files of case '{case.label}' have gone. Run the job again")
        if outcome["cause"]:
            log = f"{outcome['attempt']}/{LOG}"
            failed.append({"case": case.label, "cause": outcome["cause"], "log": log} | case.cells)
            terminal.warn(f"Case '{case.label}' failed: {outcome['cause']}. See {settings.output / log}")
        else:
            file = f"{outcome['attempt']}/{settings.solution}"
            notes = {"note.attempts": str(outcome["attempts"])} | checked.campaign.notes(outcome)
            solved.append({"case": case.label, "file": file} | case.cells | notes)
    return solved, failed


def show(settings: Simulate, solved: pl.DataFrame) -> None:
    """Prints where the table of solved cases is, and how many there are."""
    from cnnfd.workflow import terminal

    terminal.say(f"Wrote {settings.output / SOLVED}, for 'cnnfd preprocess'. Cases solved: {len(solved)}.")


simulate = Job(
    Simulate,
    show,
    plan=plan,
    check=check,
    check_early=lambda settings, awaited: _command_and_folder(settings, columns=None),
    unfinished=_unfinished,
    title="Simulating",
    launch=lambda settings: "host",
)
