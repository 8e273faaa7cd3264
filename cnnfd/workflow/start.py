"""The two ways into the engine: running or submitting a job file, and submitting one job."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from cnnfd.batch.run_folder import RunFolder
from cnnfd.batch.site import Resources, Site
from cnnfd.data.yaml_file import read_yaml
from cnnfd.errors import InputError
from cnnfd.files import expand_home
from cnnfd.workflow.definition import JobDefinition
from cnnfd.workflow.outdated import Run
from cnnfd.workflow.pipeline import JobFile, Step
from cnnfd.workflow.queueing import preview_scripts, read_site, submit_run
from cnnfd.workflow.resolving import resolve_steps
from cnnfd.workflow.runner import preview_commands, run_locally


class Started(NamedTuple):
    """What `cnnfd.run` returns, and what any job returns when it is given a site."""

    output: Path  # to give to `status`, `logs` and `cancel`
    queued: list[str]  # the names of the steps that were submitted to SLURM
    preview: str = ""  # for a dry run: the commands or the batch scripts


def run_job_file(path: Path, output: Path | None, site_file: Path | None, dry_run: bool) -> Started:
    """Runs a job file's outdated steps here, or submits them if there is a site profile.

    Their outputs go under `output`. The default is the file's own 'output', or else a folder named after the file.
    """
    job_file = read_yaml(path, JobFile)
    base = path.parent.resolve()
    if output is None:
        output = base / expand_home(job_file.output) if job_file.output else Path(path.stem)
    output = output.resolve()

    site = read_site(site_file, dry_run) if site_file else None
    written_steps = job_file.steps
    if site is None:
        # Without SLURM, resources mean nothing: a job shares its work among the cores by itself.
        written_steps = tuple(step.model_copy(update={"resources": Resources()}) for step in written_steps)
    try:
        steps = resolve_steps(written_steps, site or Site(), base, output)
    except InputError as error:
        raise InputError(f"{path}, {error}") from None

    first_output = steps[0].invocations[0].output
    if output == base and len(written_steps) == 1 and not written_steps[0].sweep:
        output = first_output  # so that several one-step files in a folder do not share their records
    is_file = steps[0].job.writes_file and output == first_output
    return _start(Run(steps, RunFolder.for_output(output, is_file), base), output, site, dry_run)


def submit_job(job: JobDefinition[..., Any], settings: Any, site_file: Path, dry_run: bool) -> Started:
    """Submits one job to SLURM, as a run of one step with the resources that the site profile gives that job."""
    job.require_files(settings)
    site = read_site(site_file, dry_run)
    here = Path.cwd()
    step = Step(job=job.__name__, **asdict(settings))
    steps = resolve_steps((step,), site, base=here, output=here)
    output = steps[0].invocations[0].output
    return _start(Run(steps, RunFolder.for_output(output, job.writes_file), here), output, site, dry_run)


def _start(run: Run, output: Path, site: Site | None, dry_run: bool) -> Started:
    if dry_run:
        preview = preview_scripts(run, site) if site else preview_commands(run)
        return Started(output, [], preview)
    if site is None:
        run_locally(run)
        return Started(output, [])
    submit_run(run, site)
    return Started(output, [name for name, numbers in run.outdated.items() if numbers])
