"""What jobs print. Users' text is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table


class Advance(Protocol):
    def __call__(self, done: int, total: int, status: str = "") -> None: ...


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def warn(text: str) -> None:
    _console(stderr=True).print(text, soft_wrap=True, style="yellow")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        grid.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    _console().print(grid)


@contextmanager
def progress(title: str) -> Iterator[Advance]:
    """A live bar on a terminal. In a batch job's log, a line at each tenth of a long run."""
    console = _console(stderr=True)
    columns = (TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    status_column = TextColumn("{task.description}", markup=False)
    with Progress(*columns, status_column, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def advance(done: int, total: int, status: str = "") -> None:
            bar.update(task, completed=done, total=total, description=status)
            is_slow = (bar.tasks[0].elapsed or 0) > 10
            if is_slow and not console.is_terminal and done % max(total // 10, 1) == 0:
                console.print(f"{title} {done}/{total} {status}".rstrip(), soft_wrap=True)

        yield advance
