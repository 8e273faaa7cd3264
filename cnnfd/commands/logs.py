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
    """Only this step's."""
    _: KW_ONLY
    lines: PositiveInt = 40
    """How many lines of each."""


def run(settings: Logs) -> dict[Path, str]:
    from cnnfd.batch.ledger import Ledger

    elements = Ledger.find(settings.folder).elements(ask_slurm=shutil.which("squeue") is not None)
    names = list(dict.fromkeys(element.stage for element in elements))
    if settings.step not in (None, *names):
        raise InputError(
            f"the run has no step '{settings.step}', only {listing(names)}.{did_you_mean(settings.step or '', names)}"
        )
    chosen = [e for e in elements if (e.stage == settings.step if settings.step else e.state == "failed")] or elements
    tails = {}
    for log in dict.fromkeys(element.log for element in chosen if element.log):
        with log.open(errors="replace", encoding="utf-8") as file:
            tails[log] = "".join(deque(file, settings.lines))
    return tails


def show(settings: Logs, tails: dict[Path, str]) -> None:
    print("\n".join(f"==> {log} <==\n{text}" for log, text in tails.items()) or "Nothing has started yet.")


logs = Job(Logs, show, run=run)
