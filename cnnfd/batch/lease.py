"""One command at a time in a folder. `flock` may hold on one node only; making a link is atomic everywhere.

Leases are numbered links, and only the highest counts. Taking over from a dead owner means making the next
one, so two commands that both find it dead cannot both win.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from cnnfd.batch import slurm
from cnnfd.errors import InputError

FREE = "null"


def holder(folder: Path) -> dict[str, str] | None:
    """The process that holds the folder, unless it is known to have ended."""
    number = _latest(folder)
    try:
        owner: dict[str, str] | None = json.loads(os.readlink(folder / f"lease.{number}")) if number else None  # noqa: PTH115
    except FileNotFoundError:  # replaced since it was listed
        return holder(folder)
    if owner is None:
        return None
    if owner["host"] == socket.gethostname():
        return owner if _identity(int(owner["pid"])) == owner["started"] else None
    if owner["job"] and (owner["job"] == os.environ.get("SLURM_JOB_ID") or not slurm.queued([owner["job"]], None)):
        return None  # its job has ended, or was requeued and is now this one
    return owner


@contextmanager
def leased(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    number, pid = _latest(folder) + 1, os.getpid()
    if owner := holder(folder):
        raise InputError(
            f"{folder.parent}: process {owner['pid']} on {owner['host']} is using it. Wait for it, or choose another "
            f"output. If that process has gone, delete {folder / 'lease.*'}"
        )
    us = {"host": socket.gethostname(), "pid": str(pid), "started": _identity(pid)}
    try:
        (folder / f"lease.{number}").symlink_to(json.dumps(us | {"job": os.environ.get("SLURM_JOB_ID", "")}))
        is_ours = _latest(folder) == number
    except FileExistsError:
        is_ours = False
    if not is_ours:
        raise InputError(f"{folder.parent}: another command has just started there. Wait for it")
    try:
        yield
    finally:
        (folder / f"lease.{number + 1}").symlink_to(FREE)
        for link in folder.glob("lease.*"):
            if int(link.suffix[1:]) <= number:
                link.unlink(missing_ok=True)


def _latest(folder: Path) -> int:
    return max((int(link.suffix[1:]) for link in folder.glob("lease.*")), default=0)


def _identity(pid: int) -> str:
    """Tells a process from a later one with its number. Relative to the boot, since the clock may be set."""
    try:
        process = psutil.Process(pid)
        return "" if process.status() == psutil.STATUS_ZOMBIE else f"{process.create_time() - psutil.boot_time():.2f}"
    except psutil.NoSuchProcess:
        return ""
