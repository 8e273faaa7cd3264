"""The job `logs`, which prints the ends of the logs of a run."""

from __future__ import annotations

import shutil
from collections import deque
from dataclasses import KW_ONLY
from pathlib import Path

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.workflow.job import SETTINGS, Job


@dataclass(frozen=True, config=SETTINGS)
class Logs:
    """Print the ends of a run's logs: those of its failed steps, or else of all that have started."""

    folder: Path
    """The output of 'run', or of a job that was given --site."""
    step: str | None = None
    """Print only the logs of the step with this name."""
    _: KW_ONLY
    lines: PositiveInt = 40
    """How many lines of each log to print."""


def run(settings: Logs) -> dict[Path, str]:
    """Returns the last lines of each chosen log, by its path."""
    from cnnfd.batch.run_folder import RunFolder
    from cnnfd.batch.run_status import read_status

    has_slurm = shutil.which("squeue") is not None
    statuses = read_status(RunFolder.find(settings.folder), ask_slurm=has_slurm)
    if settings.step is None:
        failed = [status for status in statuses if status.state == "failed"]
        chosen = failed or statuses
    else:
        chosen = [status for status in statuses if status.step == settings.step]
        if not chosen:
            names = dict.fromkeys(status.step for status in statuses)
            raise InputError(
                f"the run has no step '{settings.step}', only {listing(names)}.{did_you_mean(settings.step, names)}"
            )
    tails = {}
    for status in chosen:
        if status.log and status.log not in tails:
            with status.log.open(errors="replace", encoding="utf-8") as file:
                tails[status.log] = "".join(deque(file, maxlen=settings.lines))
    return tails


def show(settings: Logs, tails: dict[Path, str]) -> None:
    """Prints the end of each log under its path."""
    if not tails:
        print("Nothing has started yet.")
    for log, text in tails.items():
        print(f"==> {log} <==\n{text}")


logs = Job(Logs, show, run=run)
