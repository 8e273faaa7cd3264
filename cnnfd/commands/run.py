from __future__ import annotations

from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic.dataclasses import dataclass

from cnnfd.errors import InputError
from cnnfd.files import home_expanded
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.batch.site import Site
    from cnnfd.workflow.runner import Runner


@dataclass(frozen=True, config=SETTINGS)
class Run:
    """Run a job file's steps here, or queue them all on SLURM. Steps that are up to date are left alone."""

    job: Path
    """The job file (YAML): one step, or a pipeline."""
    _: KW_ONLY
    output: Path | None = None
    """The folder for the steps' outputs. Default: the file's 'output', or else one named after the file."""
    site: Path | None = None
    """A site profile (YAML). Submits to SLURM instead of running here."""
    dry_run: bool = False
    """Check everything and print what would be submitted or run. Needs no SLURM."""


class Started(NamedTuple):
    output: Path  # to give to status, logs and cancel
    queued: list[str]  # the names of the stages
    preview: str = ""  # of a dry run


def run_file(settings: Run) -> Started:
    from cnnfd.batch.ledger import Ledger
    from cnnfd.batch.site import Resources, Site
    from cnnfd.data.yaml_file import read_yaml
    from cnnfd.workflow.pipeline import JobFile, stages_of
    from cnnfd.workflow.runner import Runner, read_site

    content, base = read_yaml(settings.job, JobFile), settings.job.parent.resolve()
    output = (
        settings.output or (base / home_expanded(content.output) if content.output else Path(settings.job.stem))
    ).resolve()
    site = read_site(settings.site, settings.dry_run) if settings.site else None
    # Here a job shares its work among the cores by itself.
    steps = tuple(step if site else step.model_copy(update={"resources": Resources()}) for step in content.steps)
    try:
        stages = stages_of(steps, site or Site(), base, output)
    except InputError as error:
        raise InputError(f"{settings.job}, {error}") from None
    if output == base and len(content.steps) == 1 and not content.steps[0].sweep:
        output = stages[0].elements[0].settings.output
    ledger = Ledger.beside(
        output, is_file=stages[0].job.writes_file and output == stages[0].elements[0].settings.output
    )
    return _start(Runner(stages, ledger, base), output, site, settings.dry_run)


def submit(job: Job[..., Any], settings: Any, site_file: Path, dry_run: bool) -> Started:
    """One job, as a pipeline of one step with the site's resources for it."""
    from cnnfd.batch.ledger import Ledger
    from cnnfd.workflow.pipeline import Step, stages_of
    from cnnfd.workflow.runner import Runner, read_site

    job.require_files(settings)
    site, here = read_site(site_file, dry_run), Path.cwd()
    stages = stages_of((Step(job=job.__name__, **asdict(settings)),), site, here, here)
    output = stages[0].elements[0].settings.output
    return _start(Runner(stages, Ledger.beside(output, job.writes_file), here), output, site, dry_run)


def _start(runner: Runner, output: Path, site: Site | None, dry_run: bool) -> Started:
    if dry_run:
        return Started(output, [], runner.scripts(site) if site else runner.commands())
    if site is None:
        runner.run_here()
        return Started(output, [])
    runner.submit(site)
    return Started(output, [name for name, numbers in runner.outdated.items() if numbers])


def show(settings: object, started: Started) -> None:
    import shlex

    from cnnfd.workflow import terminal

    if started.preview:
        print(started.preview)
    elif started.queued:
        terminal.say(
            f"Queued {', '.join(started.queued)}.\nFollow it with: cnnfd status {shlex.quote(str(started.output))}"
        )
    else:
        terminal.say(f"{started.output} is up to date.")


run = Job(Run, show, run=run_file)
