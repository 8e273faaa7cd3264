"""plan -> work -> gather, on the local cores or on MPI ranks. A SLURM array takes shares of the same plan."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cnnfd.files import all_or_nothing
from cnnfd.pool import Pool

Result = TypeVar("Result")
Task = Callable[[], object]


@dataclass(frozen=True)
class Work(Generic[Result]):
    """Each task writes one part, atomically, under a name that depends on everything that decides it."""

    tasks: Mapping[int, Task]  # those whose parts are missing, by a number that does not depend on progress
    gather: Callable[[], Result]
    workers: int | None = None
    # Given by tasks that only wait for other programs: they run on threads, and this ends them early.
    stop: Callable[[], None] | None = field(default=None, kw_only=True)
    optional: Collection[int] = field(default=(), kw_only=True)  # tasks that would only replace a part

    @property
    def missing(self) -> list[int]:
        return [number for number in self.tasks if number not in self.optional]

    def share(self, shard: int = 0, shards: int = 1) -> list[Task]:
        return [task for number, task in self.tasks.items() if number % shards == shard]

    def run(self, tasks: list[Task]) -> Iterator[object]:
        """Yields once for each task that ends."""
        return _on_threads(tasks, self.workers, self.stop) if self.stop else Pool(self.workers).run(tasks)

    def finish(self) -> Result:
        """Gathers the parts. The results replace any earlier ones together, or not at all."""
        with all_or_nothing():
            return self.gather()


def _on_threads(tasks: list[Task], workers: int | None, stop: Callable[[], None]) -> Iterator[object]:
    with ThreadPoolExecutor(workers or 1) as pool:
        try:
            running = {pool.submit(task) for task in tasks}
            while running:
                # Wakes often, since Ctrl-C may be delivered to another thread, and only this one acts on it.
                done, running = wait(running, timeout=0.1, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            stop()
            raise
