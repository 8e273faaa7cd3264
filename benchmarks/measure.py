"""Times a command, and samples the memory of all its processes together."""

import contextlib
import subprocess
import sys
import time
from typing import NamedTuple

import psutil

CNNFD = [sys.executable, "-m", "cnnfd"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def measured(*words: object, watch: bool = True, **options) -> Cost:
    """Watching the memory takes some time from a command that needs every core."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL, **options) as process:
        parent = psutil.Process(process.pid)
        while watch and process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(one.memory_info().rss for one in (parent, *parent.children(recursive=True))))
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"failed: {words}")
    return Cost(time.perf_counter() - start, peak / 1e6)
