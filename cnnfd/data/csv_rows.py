"""Splitting CSV text into rows, so that a stray quotation mark never swallows any.

A spreadsheet quotes a cell that holds a line break, and that cell runs on over several lines. In a table typed by
hand, a quotation mark may instead be a ditto mark, mean inches, or open a note without closing it.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from cnnfd.errors import InputError

QUOTE = '"'
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class _Lines:
    """An iterator that remembers the lines of the present row, and can be given some of them back."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self.taken: list[str] = []
        self.given_back: deque[str] = deque()

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        line = self.given_back.popleft() if self.given_back else next(self._lines)
        self.taken.append(line)
        return line


def csv_rows(path: Path, lines: Iterable[str], delimiter: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line. The header is on the line `first`."""
    source = _Lines(islice(lines, first - 1, None))
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    number, width = first, 0
    while True:
        taken: list[str] = []
        source.taken = taken
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # An open quotation mark in a long table makes a cell beyond the reader's limit.
            if len(taken) == 1:
                raise
            row = []
        if len(taken) > 1:
            if _is_stray_quote(taken, delimiter, f"{path}, line {number}"):
                source.given_back.extendleft(reversed(taken[1:]))
                row, taken = _split_as_typed(taken[0], delimiter), taken[:1]
        elif QUOTE in taken[0] and (len(row) < width or taken[0].count(QUOTE) % 2):
            # Two ditto marks in one row, or an open mark in the last row, would make one cell of several.
            row = _split_as_typed(taken[0], delimiter)
        if "".join(row).strip():
            width = width or len(row)
            yield number, row
        number += len(taken)


def _is_stray_quote(lines: list[str], delimiter: str, place: str) -> bool:
    """Whether lines that CSV's rules join into one row are rows of their own. Refuses them if they could be either."""
    try:
        trimmed = (re.sub(f'" +(?={re.escape(delimiter)}|$)', QUOTE, line) for line in lines)
        joined = next(csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True  # the mark is never closed, or not at the end of a cell
    first, *others = (_split_as_typed(line, delimiter) for line in lines)
    quoted = "\n".join(cell for cell in joined if "\n" in cell)
    if delimiter not in quoted or max(map(len, others)) < len(joined) - 1:
        return False  # ordinary text
    if QUOTE in first:
        return True  # a ditto mark
    if any(NUMBER.fullmatch(piece.strip()) for piece in quoted.replace("\n", delimiter).split(delimiter)):
        raise InputError(
            f"{place}: a quotation mark opens a cell that runs on over {len(lines)} lines, which look like rows of "
            "their own. Remove the mark if they are; else remove the cell's line breaks, or save the table as .xlsx"
        )
    return False


def _split_as_typed(line: str, delimiter: str) -> list[str]:
    """One line's cells. A quotation mark is plain text, unless it is one of a pair around a whole cell."""
    mark = re.escape(delimiter)
    pattern = f' *(?:"(?! *{mark})(?P<quoted>(?:[^"]|"")*)" *|(?P<plain>[^{mark}]*)){mark}'
    cells = re.finditer(pattern, line.removesuffix("\n") + delimiter)
    return [cell["plain"].strip() if cell["quoted"] is None else cell["quoted"].replace('""', QUOTE) for cell in cells]
