"""The job `run`, which runs or submits the steps of a job file."""

from __future__ import annotations

import shlex
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic.dataclasses import dataclass

from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.workflow.start import Started


@dataclass(frozen=True, config=SETTINGS)
class Run:
    """Run a job file's steps here, or queue them all on SLURM. Steps that are up to date are left alone."""

    job: Path
    """The job file (YAML): one step, or a pipeline."""
    _: KW_ONLY
    output: Path | None = None
    """The folder for the steps' outputs. Default: the file's 'output', or else one named after the file."""
    site: Path | None = None
    """A site profile (YAML). With it the work is submitted to SLURM, and does not run here."""
    dry_run: bool = False
    """Check everything and print what would be submitted or run. This needs no SLURM."""


def run_file(settings: Run) -> Started:
    """Runs or submits the job file, and returns where its outputs go and which steps were queued."""
    from cnnfd.workflow.start import run_job_file

    return run_job_file(settings.job, settings.output, settings.site, settings.dry_run)


def show(settings: object, started: Started) -> None:
    """Prints the preview of a dry run, or the steps that were queued, or that all of them are up to date."""
    from cnnfd.workflow import terminal

    if started.preview:
        print(started.preview)
    elif started.queued:
        folder = shlex.quote(str(started.output))
        terminal.say(f"Queued {', '.join(started.queued)}.\nFollow it with: cnnfd status {folder}")
    else:
        terminal.say(f"{started.output} is up to date.")


run = Job(Run, show, run=run_file)
