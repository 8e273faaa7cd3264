from __future__ import annotations

import time
from pathlib import Path

from pydantic.dataclasses import dataclass

from cnnfd.errors import InputError, listing
from cnnfd.workflow.job import SETTINGS, Job

PATIENCE = 60  # seconds for the jobs to leave the queue, so that the run can be submitted again at once


@dataclass(frozen=True, config=SETTINGS)
class Cancel:
    """Cancel a run's pending and running jobs. Finished work is kept, and submitting again continues from it."""

    folder: Path
    """The output of 'run', or of a job that was given --site."""


def run(settings: Cancel) -> list[str]:
    from cnnfd.batch import slurm
    from cnnfd.batch.lease import holder, leased
    from cnnfd.batch.ledger import Ledger

    ledger = Ledger.find(settings.folder)
    if owner := holder(ledger.folder):
        raise InputError(f"{settings.folder}: process {owner['pid']} on {owner['host']} is running it. Interrupt that")
    with leased(ledger.folder):
        if jobs := list(ledger.live()):
            ledger.write(ledger.read() | {"cancelled": True})
            slurm.cancel(jobs)
            deadline = time.monotonic() + PATIENCE
            while ledger.live() and time.monotonic() < deadline:
                time.sleep(1)
    return jobs


def show(settings: Cancel, jobs: list[str]) -> None:
    print(f"Cancelled jobs {listing(jobs)}." if jobs else "Nothing of this run is in the queue.")


cancel = Job(Cancel, show, run=run)
