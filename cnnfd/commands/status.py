from __future__ import annotations

import time
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic.dataclasses import dataclass

from cnnfd.errors import JobError, listing
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.batch.ledger import Element

LONGEST_PAUSE = 30  # seconds between questions to SLURM


@dataclass(frozen=True, config=SETTINGS)
class Status:
    """Say how each step of a run stands, and why any has failed."""

    folder: Path
    """The output of 'run', or of a job that was given --site."""
    _: KW_ONLY
    wait: bool = False
    """First wait until nothing is pending or running, and fail unless every step is done."""


def run(settings: Status) -> list[Element]:
    from cnnfd.batch.ledger import Ledger

    ledger, start = Ledger.find(settings.folder), time.monotonic()
    while settings.wait and ledger.is_moving():
        time.sleep(min(1 + (time.monotonic() - start) / 20, LONGEST_PAUSE))
    return ledger.elements()


def show(settings: Status, elements: list[Element]) -> None:
    groups: dict[tuple[str, str, str], list[Element]] = {}
    for element in elements:
        groups.setdefault((element.stage, element.state, element.cause), []).append(element)
    width = max(len(element.stage) for element in elements)
    for (stage, state, cause), members in groups.items():
        total = sum(element.stage == stage for element in elements)
        count = f"{len(members)} of {total}" * (total > 1)
        which = f"({listing((member.label for member in members), 4)})" * (len(members) < total and state != "done")
        jobs = dict.fromkeys(
            member.job.partition("_")[0] for member in members if member.job and member.job[0].isdigit()
        )
        details = " ".join(filter(None, (count, which, f"job {listing(jobs)}" * bool(jobs))))
        print(f"{stage:{width}}  {state:9}  {': '.join(filter(None, (details, cause)))}".rstrip())
    if settings.wait and any(element.state != "done" for element in elements):
        raise JobError(f"the run did not finish. See: cnnfd logs {settings.folder}")


status = Job(Status, show, run=run)
