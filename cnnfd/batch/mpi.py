"""Work on MPI ranks. Every rank works, and rank 0 also hands out the tasks as the others come free."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cnnfd.batch.ranks import Ranks
from cnnfd.batch.work import Result, Task, Work
from cnnfd.errors import InputError, account_of

POLL = 0.001  # seconds


def on_ranks(ranks: Ranks, plan: Callable[[], Work[Result]], advance: Callable[[int, int], None]) -> Result:
    """Rank 0 plans and gathers, and every rank gets the result or the refusal.

    Any other error ends all the ranks at once, since they would wait for the failed one for ever.
    """
    world = _world(ranks)
    try:
        if world.rank:
            while (task := world.sendrecv(None, dest=0, source=0)) is not None:
                task()
        outcome = _shared(world, _lead(world, plan, advance) if world.rank == 0 else None)
    except BaseException as error:
        try:
            print(account_of(error), file=sys.stderr, flush=True)
            time.sleep(0.5)  # an abort can overtake the message on its way to the launcher
        finally:
            world.Abort(1)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _world(ranks: Ranks) -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):  # mpi4py raises the second when it finds no MPI library
        raise InputError("several ranks need mpi4py and an MPI library. Run: pip install mpi4py mpich") from None
    if MPI.COMM_WORLD.size != ranks.size:
        raise InputError(
            f"{ranks.launcher} started {ranks.size} copies, but MPI sees {MPI.COMM_WORLD.size}: each would do all "
            "of the work. Use the mpiexec of the MPI library that mpi4py loads, or srun --mpi=pmi2 with MPICH"
        )
    return MPI.COMM_WORLD


def _lead(world: Any, plan: Callable[[], Work[Result]], advance: Callable[[int, int], None]) -> Any:
    try:
        work = plan()
    except InputError as refusal:
        _hand_out(world, [], advance)
        return refusal
    _hand_out(world, work.share(), advance)
    try:
        return work.finish()
    except InputError as refusal:
        return refusal


def _hand_out(world: Any, tasks: list[Task], advance: Callable[[int, int], None]) -> None:
    """Only this thread calls MPI, and it polls, because a blocking receive would spin on the core."""
    from mpi4py import MPI

    waiting, busy, done, status = iter(tasks), set(), 0, MPI.Status()
    listening = world.size - 1
    pool = ThreadPoolExecutor(1)  # not a `with`: on an error that would wait for the task
    finished: list[None] = []
    own = pool.submit(_work_through, waiting, finished)
    while listening or not own.done():
        if own.done():
            own.result()
        if world.iprobe(status=status):
            world.recv(source=status.source)
            done += status.source in busy
            busy.add(status.source)
            world.send(task := next(waiting, None), dest=status.source)
            listening -= task is None
        else:
            time.sleep(POLL)
        advance(done + len(finished), len(tasks))
    own.result()


def _work_through(tasks: Any, finished: list[None]) -> None:
    for task in tasks:  # a list's iterator gives each item once, whichever thread asks
        task()
        finished.append(None)


def _shared(world: Any, outcome: Any) -> Any:
    barrier = world.Ibarrier()
    while not barrier.Test():
        time.sleep(10 * POLL)
    return world.bcast(outcome)
