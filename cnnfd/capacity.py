"""Refusing at the start a job that would run out of memory or of disk space later."""

import shutil
from pathlib import Path

from cnnfd.errors import InputError

GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limit() -> int:
    """In bytes: the computer's, or that of a control group above this process, as SLURM and containers set."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for line in OWN_GROUPS.read_text(encoding="utf-8").splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers in ("", "memory"):  # version 2, and version 1
            name, group = "memory.limit_in_bytes" if controllers else "memory.max", Path(own.lstrip("/"))
            files = [GROUPS / controllers / folder / name for folder in (group, *group.parents)]
            limits += [int(text) for file in files if file.exists() and (text := file.read_bytes().strip()).isdigit()]
    return min(limits)


def require_memory(needed: float, source: object) -> None:
    if needed > (limit := memory_limit()):
        raise InputError(
            f"{source}: the job needs about {_size(needed)} of memory, and the limit here is {_size(limit)}. "
            "Ask for more, take fewer cases with 'cnnfd merge --count', or pre-process on a coarser grid"
        )


def require_space(needed: float, folder: Path, own: list[Path]) -> None:
    """What the job has written before, in the files and folders `own`, is used again."""
    usage = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists()))
    free = usage.free if usage.total else needed  # some mounts do not say
    if needed > free:
        free += sum(file.stat().st_size for path in own for file in (path, *path.rglob("*")) if file.is_file())
    if needed > free:
        raise InputError(
            f"{folder}: the job needs about {_size(needed)} there, and {_size(free)} is free. "
            "Choose another output, or ask for less"
        )


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"
