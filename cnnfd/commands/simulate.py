from __future__ import annotations

from dataclasses import KW_ONLY, asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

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

SOLVED, FAILED = "cases.csv", "failed.csv"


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
    """Cases to run at once."""
    overwrite: bool = False
    """Replace files that this job did not write."""

    def __post_init__(self) -> None:
        if Path(self.solution).is_absolute() or ".." in Path(self.solution).parts or not Path(self.solution).name:
            raise ValueError("--solution is a file inside each case's folder, such as solution.cgns")


def check(settings: Simulate) -> tuple[Campaign, list[Case], pl.DataFrame, OutputFolder]:
    import polars as pl

    from cnnfd.data.campaign import Campaign, Case
    from cnnfd.data.cases import input_columns
    from cnnfd.data.table import read_table

    table = read_table(settings.cases, "case")
    names = input_columns(table)
    values = table.numbers(names)
    # Numbers reach the solver in one plain form, however the spreadsheet wrote them.
    columns = {name: table.text(name) for name in table.cells.columns if name.lower() not in ("case", "file")}
    columns |= {
        name: [repr(v).removesuffix(".0") for v in column]
        for name, column in zip(names, values.T.tolist(), strict=True)
    }
    rows = pl.DataFrame({"case": table.text("case")} | columns)
    cases = [
        Case(cells["case"], cells, dict(zip(names, numbers, strict=True)))
        for cells, numbers in zip(rows.to_dicts(), values.tolist(), strict=True)
    ]
    command, folder = _command_and_folder(settings, list(columns))
    campaign = Campaign(settings.output.absolute(), command, settings.solution, settings.timeout, settings.retries)
    return campaign, cases, rows, folder


def _command_and_folder(settings: Simulate, columns: list[str] | None) -> tuple[SolverCommand, OutputFolder]:
    from cnnfd.data.campaign import INPUTS, LOG, NOTES
    from cnnfd.data.solver_command import SolverCommand
    from cnnfd.files import OutputFolder, refuse_input_as_output

    refuse_input_as_output([settings.cases], [settings.output / SOLVED, settings.output / FAILED])
    folder = OutputFolder(settings.output, "simulate", [SOLVED, FAILED], settings.overwrite)
    return SolverCommand.parse(settings.command, columns, Path.cwd(), [settings.solution, INPUTS, LOG, NOTES]), folder


def _new_and_again(settings: Simulate, campaign: Campaign, cases: list[Case]) -> tuple[set[int], set[int]]:
    outcomes = [campaign.outcome(case) for case in cases]
    again = {row for row, outcome in enumerate(outcomes) if settings.retry_failed and outcome and outcome["cause"]}
    return {row for row, outcome in enumerate(outcomes) if not outcome}, again


def _unfinished(settings: Simulate) -> set[int]:
    return set.union(*_new_and_again(settings, *check(settings)[:2]))


def plan(settings: Simulate) -> Work[pl.DataFrame]:
    campaign, cases, rows, folder = check(settings)
    campaign.command.require_program()
    new, again = _new_and_again(settings, campaign, cases)
    tasks = {row: partial(campaign.run, cases[row]) for row in sorted(new | again)}
    gather = partial(_gather, settings, campaign, cases, rows, folder)
    return Work(tasks, gather, settings.workers, stop=campaign.stop, optional=again)


def _gather(
    settings: Simulate, campaign: Campaign, cases: list[Case], rows: pl.DataFrame, folder: OutputFolder
) -> pl.DataFrame:
    import polars as pl

    from cnnfd.data.campaign import LOG
    from cnnfd.data.table import write_csv
    from cnnfd.files import all_or_nothing, provenance
    from cnnfd.workflow import terminal

    solved, failed = [], []
    for case in cases:
        outcome = campaign.outcome(case)
        if outcome is None:
            raise JobError(f"{settings.output}: the files of case '{case.label}' have gone. Run the job again")
        if outcome["cause"]:
            failed.append(
                {"case": case.label, "cause": outcome["cause"], "log": f"{outcome['attempt']}/{LOG}"} | case.cells
            )
            terminal.warn(f"Case '{case.label}' failed: {outcome['cause']}. See {settings.output / failed[-1]['log']}")
        else:
            file = {"case": case.label, "file": f"{outcome['attempt']}/{settings.solution}"}
            solved.append(file | case.cells | {"note.attempts": str(outcome["attempts"])} | campaign.notes(outcome))
    tables = {
        name: pl.DataFrame(lines, infer_schema_length=None) if lines else rows.clear()
        for name, lines in ((SOLVED, solved), (FAILED, failed))
    }
    # A block of its own, since the tables must be in place even if too many cases have failed.
    with all_or_nothing():
        folder.claim(provenance(asdict(settings), [settings.cases]))
        for name, table in tables.items():
            write_csv(settings.output / name, table)
    allowed = max(len(cases) // 5, 1) if settings.max_failed is None else settings.max_failed
    if len(failed) > allowed or not solved:
        raise JobError(
            f"{len(failed)} of {len(cases)} cases failed; {settings.output / FAILED} has the causes. "
            "Cure them and pass --retry-failed, or raise --max-failed; the solved cases are kept"
        )
    return tables[SOLVED]


def show(settings: Simulate, solved: pl.DataFrame) -> None:
    from cnnfd.workflow import terminal

    terminal.say(f"Wrote {settings.output / SOLVED}, for 'cnnfd preprocess'. Cases solved: {len(solved)}.")


simulate = Job(
    Simulate,
    show,
    plan=plan,
    check=check,
    check_early=lambda settings, _: _command_and_folder(settings, None),
    unfinished=_unfinished,
    title="Simulating",
    launch=lambda _: "host",
)
