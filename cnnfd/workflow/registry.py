"""Finding a job from the name that a job file gives.

Jobs are plug-ins to the engine, which depends on none of them: the job NAME is whatever the module
`cnnfd.commands.NAME` defines under that same name.
"""

import pkgutil
from importlib import import_module
from typing import Any

from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.workflow.definition import JobDefinition

JOB_PACKAGE = "cnnfd.commands"


def all_jobs() -> dict[str, JobDefinition[..., Any]]:
    """Returns every job, by name, in alphabetical order."""
    jobs = {}
    for module in pkgutil.iter_modules(import_module(JOB_PACKAGE).__path__):
        job = getattr(import_module(f"{JOB_PACKAGE}.{module.name}"), module.name, None)
        if isinstance(job, JobDefinition):
            jobs[module.name] = job
    return jobs


def find_job(name: str) -> JobDefinition[..., Any]:
    """Returns the job of this name. It refuses one that cannot be a step of a job file, such as `status`."""
    jobs = {key: job for key, job in all_jobs().items() if job.check is not None}
    if name not in jobs:
        raise InputError(
            f"'{name}' is not a job that a step can run. Use one of {listing(jobs, 30)}.{did_you_mean(name, jobs)}"
        )
    return jobs[name]
