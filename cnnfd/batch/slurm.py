"""Asking SLURM about jobs, and releasing or cancelling them."""

import os
import shutil
import subprocess
from typing import NamedTuple

from cnnfd.errors import JobError

TIMEOUT = 120  # seconds


class Live(NamedTuple):
    state: str
    reason: str


def queued(jobs: list[str], token: str | None) -> dict[str, Live]:
    """Those of `jobs` that are pending or running. The token tells ours from later ones with the same number."""
    if not jobs:
        return {}
    try:
        lines = _call("squeue", "--noheader", "--array", "--format=%i|%T|%k|%r", f"--jobs={_roots(jobs)}")
    except JobError as error:
        if "Invalid job id" in str(error):  # SLURM has forgotten the only job that was asked for
            return {}
        raise
    found = (line.split("|", 3) for line in lines if line.count("|") >= 3)
    return {job: Live(state, reason) for job, state, comment, reason in found if token in (None, comment)}


def endings(jobs: list[str]) -> dict[str, str]:
    """Each job's final state, where the site keeps accounts."""
    try:
        lines = _call(
            "sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State", f"--jobs={_roots(jobs)}"
        )
    except JobError:
        return {}
    return {job: state for job, _, state in (line.partition("|") for line in lines)}


def release(jobs: list[str]) -> None:
    if jobs:
        _call("scontrol", "release", _roots(jobs))


def cancel(jobs: list[str]) -> None:
    if jobs:
        _call("scancel", *_roots(jobs).split(","))


def _roots(jobs: list[str]) -> str:
    return ",".join(dict.fromkeys(job.partition("_")[0] for job in jobs))


def _call(*words: str) -> list[str]:
    if shutil.which(words[0]) is None:
        raise JobError(f"there is no {words[0]} here. Run this on the cluster's login node, outside any container")
    # A user's own defaults, such as SQUEUE_STATES, would hide jobs.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SACCT_", "SCANCEL_"))}
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", env=environment, timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        raise JobError(f"{words[0]} gave no answer in {TIMEOUT} s. Try again when SLURM is back") from None
    if done.returncode:
        raise JobError(f"{words[0]} failed: {done.stderr.strip()}")
    return done.stdout.splitlines()
