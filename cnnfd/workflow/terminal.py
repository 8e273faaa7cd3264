"""What jobs print: messages, tables and progress. Text from users is never read as markup."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from cnnfd.batch.ranks import launched

LOG_EVERY = 30  # seconds between lines of progress in a log


class Advance(Protocol):
    """The function through which a job reports its progress."""

    def __call__(self, done: int, total: int, status: str = "") -> None:
        """Reports that `done` of `total` items are finished. `status` is shown after the count."""


def _console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    """Prints a result on standard output."""
    _console().print(text, soft_wrap=True)


def note(text: str) -> None:
    """Prints a remark about progress on standard error, from rank 0 only."""
    if launched().rank == 0:
        _console(stderr=True).print(text, soft_wrap=True, style="dim")


def warn(text: str) -> None:
    """Prints a warning on standard error."""
    _console(stderr=True).print(text, soft_wrap=True, style="yellow")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table of text on standard output, with the first column aligned left and the others right."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        grid.add_column(name, justify="left" if index == 0 else "right", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    _console().print(grid)


@contextmanager
def progress(title: str) -> Iterator[Advance]:
    """Yields a function to report progress with. Rank 0 shows it as a bar on a terminal, or as lines in a log."""
    console = _console(stderr=True)
    is_first_rank = launched().rank == 0
    shows_bar = is_first_rank and console.is_terminal
    writes_lines = is_first_rank and not console.is_terminal
    last_line_at = time.monotonic()
    status_column = TextColumn("{task.description}", markup=False)
    columns = (TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), status_column)
    with Progress(*columns, console=console, transient=True, disable=not shows_bar) as bar:
        task = bar.add_task("", total=None)

        def advance(done: int, total: int, status: str = "") -> None:
            nonlocal last_line_at
            bar.update(task, completed=done, total=total, description=status)
            if writes_lines and time.monotonic() > last_line_at + LOG_EVERY:
                last_line_at = time.monotonic()
                console.print(f"{title} {done}/{total} {status}".rstrip(), soft_wrap=True)

        yield advance
