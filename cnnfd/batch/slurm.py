"""Asking SLURM about jobs, and releasing or cancelling them.

A job ID is text, such as "812" for a plain job or "812_3" for a member of a job array.
"""

import os
import shutil
import subprocess
from typing import NamedTuple

from cnnfd.errors import JobError

TIMEOUT = 120  # seconds


class QueuedJob(NamedTuple):
    """What squeue says of a job that is pending or running."""

    state: str  # such as PENDING or RUNNING
    reason: str  # why it is pending, such as Priority or Dependency


def array_id(job_id: str) -> str:
    """Returns the ID of the whole job array that a job belongs to. A plain job's ID stays as it is."""
    return job_id.partition("_")[0]


def queued(job_ids: list[str], token: str | None) -> dict[str, QueuedJob]:
    """Returns those of these jobs, and of their arrays, that are pending or running, by job ID.

    SLURM uses IDs again. With a `token`, only the jobs that have it as their comment count.
    """
    if not job_ids:
        return {}
    try:
        lines = _call("squeue", "--noheader", "--array", "--format=%i|%T|%k|%r", f"--jobs={_id_list(job_ids)}")
    except JobError as error:
        if "Invalid job id" in str(error):  # SLURM has forgotten the only job that was asked for
            return {}
        raise
    jobs = {}
    for line in lines:
        if line.count("|") < 3:
            continue
        job_id, state, comment, reason = line.split("|", 3)
        if token is None or token == comment:
            jobs[job_id] = QueuedJob(state, reason)
    return jobs


def final_states(job_ids: list[str]) -> dict[str, str]:
    """Returns each job's state according to sacct, such as TIMEOUT. It is empty if the cluster has no accounting."""
    try:
        lines = _call(
            "sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State", f"--jobs={_id_list(job_ids)}"
        )
    except JobError:
        return {}
    states = {}
    for line in lines:
        job_id, _, state = line.partition("|")
        states[job_id] = state
    return states


def release(job_ids: list[str]) -> None:
    """Lets these held jobs start, with the whole of their arrays."""
    if job_ids:
        _call("scontrol", "release", _id_list(job_ids))


def cancel(job_ids: list[str]) -> None:
    """Cancels these jobs, with the whole of their arrays."""
    if job_ids:
        _call("scancel", *_array_ids(job_ids))


def _array_ids(job_ids: list[str]) -> list[str]:
    return list(dict.fromkeys(array_id(job_id) for job_id in job_ids))


def _id_list(job_ids: list[str]) -> str:
    return ",".join(_array_ids(job_ids))


def _call(*words: str) -> list[str]:
    """Runs one of SLURM's programs, and returns the lines that it prints."""
    program = words[0]
    if shutil.which(program) is None:
        raise JobError(f"there is no {program} here. Run this on the cluster's login node, outside any container")
    # A user's own defaults, such as SQUEUE_STATES, would hide jobs.
    user_defaults = ("SQUEUE_", "SACCT_", "SCANCEL_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(user_defaults)}
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=environment, timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        raise JobError(f"{program} gave no answer in {TIMEOUT} s. Try again when SLURM is back") from None
    if done.returncode != 0:
        raise JobError(f"{program} failed: {done.stderr.strip()}")
    return done.stdout.splitlines()
