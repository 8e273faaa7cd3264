"""Refusing at the start a job that would run out of memory or of disk space later."""

import shutil
from pathlib import Path

from cnnfd.errors import InputError

GROUPS = Path("/sys/fs/cgroup")  # Linux's control groups, by which SLURM and containers limit memory
OWN_GROUPS = Path("/proc/self/cgroup")  # lists the groups that this process is in


def memory_limit() -> int:
    """Returns the bytes of memory that this process may use: the computer's, or less if a control group says so."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        text = file.read_bytes().strip()
        if text.isdigit():  # otherwise it is "max"
            limits.append(int(text))
    return min(limits)


def _limit_files() -> list[Path]:
    """Returns the files that hold the memory limits of this process's control groups, and of those above them."""
    if not OWN_GROUPS.exists():
        return []
    files = []
    for line in OWN_GROUPS.read_text(encoding="utf-8").splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers == "":  # version 2 of control groups
            name = "memory.max"
        elif controllers == "memory":  # version 1
            name = "memory.limit_in_bytes"
        else:
            continue
        group = Path(own.lstrip("/"))
        files += [GROUPS / controllers / folder / name for folder in (group, *group.parents)]
    return [file for file in files if file.exists()]


def require_memory(needed: float, source: object) -> None:
    """Refuses a job that needs more bytes of memory than it may use. `source` names its data in the message."""
    limit = memory_limit()
    if needed > limit:
        raise InputError(
            f"{source}: the job needs about {_size(needed)} of memory, and the limit here is {_size(limit)}. "
            "Ask for more, take fewer cases with 'cnnfd merge --count', or pre-process on a coarser grid"
        )


def require_space(needed: float, folder: Path, own: list[Path]) -> None:
    """Refuses a job that needs more bytes in `folder` than are free there.

    `own` are files and folders that the job has written before and will use again, so their size counts as free.
    """
    nearest_existing = next(place for place in (folder, *folder.parents) if place.exists())
    usage = shutil.disk_usage(nearest_existing)
    if usage.total == 0 or needed <= usage.free:  # some mounts do not report their size
        return
    free = usage.free + sum(_bytes_in(path) for path in own)
    if needed > free:
        raise InputError(
            f"{folder}: the job needs about {_size(needed)} there, and {_size(free)} is free. "
            "Make room, choose another output, or ask for fewer results"
        )


def _bytes_in(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"
