"""What jobs print. Users' text is never read as markup."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from cnnfd.batch.ranks import launched

LOG_EVERY = 30  # seconds


class Advance(Protocol):
    def __call__(self, done: int, total: int, status: str = "") -> None: ...


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def note(text: str) -> None:
    if launched().rank == 0:
        _console(stderr=True).print(text, soft_wrap=True, style="dim")


def warn(text: str) -> None:
    _console(stderr=True).print(text, soft_wrap=True, style="yellow")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        grid.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    _console().print(grid)


@contextmanager
def progress(title: str) -> Iterator[Advance]:
    """A live bar on a terminal. In a batch job's log, a line now and then."""
    console, logged, is_leader = _console(stderr=True), time.monotonic(), launched().rank == 0
    columns = (TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    status_column = TextColumn("{task.description}", markup=False)
    with Progress(
        *columns,
        status_column,
        console=console,
        transient=True,
        disable=not (is_leader and console.is_terminal),
    ) as bar:
        task = bar.add_task("", total=None)

        def advance(done: int, total: int, status: str = "") -> None:
            nonlocal logged
            bar.update(task, completed=done, total=total, description=status)
            if is_leader and not console.is_terminal and time.monotonic() > logged + LOG_EVERY:
                logged = time.monotonic()
                console.print(f"{title} {done}/{total} {status}".rstrip(), soft_wrap=True)

        yield advance
