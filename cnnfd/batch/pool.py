"""Work on the local cores."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Result = TypeVar("Result")

WORTH_A_POOL = 3.0  # seconds of work; starting the processes takes about one


def run_all(tasks: Sequence[Callable[[], Result]], workers: int | None) -> Iterator[Result]:
    """The tasks' results in order. They run here until the rest look long enough to repay a pool."""
    for done, task in enumerate(tasks, start=1):
        start = time.perf_counter()
        result = task()
        estimate = (time.perf_counter() - start) * (len(tasks) - done)
        yield result
        if workers != 1 and estimate > WORTH_A_POOL and len(tasks) - done > 1:
            from joblib import Parallel, cpu_count, delayed

            pool = Parallel(min(workers or cpu_count(), len(tasks) - done), return_as="generator")
            yield from pool(delayed(task)() for task in tasks[done:])
            return
