"""Planes exported as tables of points: one CSV file, or a folder with a file for each plane.

It reads what CFD-Post, Fluent and ParaView write: [Name] and [Data] sections, units in brackets, and padded names.
Polars is imported inside the functions, so that reading other formats does not wait for it.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cnnfd.aero.machine import Files
from cnnfd.cfd import names
from cnnfd.cfd.formats.base import Format
from cnnfd.cfd.lazy_array import LazyArray
from cnnfd.cfd.mesh.point_cloud import PointCloud
from cnnfd.cfd.zone import COORDINATES, NO_CONVERSION, Conversion, Dimensions, Zone
from cnnfd.errors import InputError
from cnnfd.files import read_text

if TYPE_CHECKING:
    import polars as pl

SUFFIXES = (".csv", ".txt")
LIMIT_MB = 2000
HEADER_LINES = 50  # the column names must be within this many lines of the top
LONGEST_HEADER = 100_000  # characters
PLANE_COLUMNS = ("plane", "zone", "station", "surface")
DECIMAL_COMMA = r"^([+-]?\d*),(\d+([eE].*)?)$"


def is_point_table(path: Path, header: bytes) -> bool:
    """Tell whether a path is a folder or is named like a table. Plain text has no signature to look for."""
    return path.is_dir() or path.suffix.lower() in SUFFIXES


@contextmanager
def open_point_tables(path: Path, files: Files) -> Iterator[list[Zone]]:
    """Read a table, or every table in a folder, and yield a zone of unconnected points for each plane."""
    paths = [path]
    if path.is_dir():
        paths = sorted(file for file in path.iterdir() if file.suffix.lower() in SUFFIXES)
    if not paths:
        raise InputError("it is a folder with no CSV file in it. Name the solution's file")
    zones: list[Zone] = []
    for file in paths:
        for name, text in _sections(file.stem, read_text(file, LIMIT_MB)):
            zones += _zones(name, file.stem, _table(text, file, files), files)
    yield zones


def _sections(default_name: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each [Data] section, or of the whole text if it has no sections."""
    _, *parts = re.split(r"^\[([A-Za-z ]+)\][,; \t]*$", text, flags=re.MULTILINE)
    name = default_name
    if not parts:
        yield name, text
    for heading, body in zip(parts[0::2], parts[1::2], strict=True):
        if heading == "Name":
            name = body.strip().strip(",; ")
        elif heading == "Data":
            yield name, body


def _table(text: str, path: Path, files: Files) -> pl.DataFrame:
    """Return the cells, as text, under the first line that names the three coordinates."""
    lines = io.StringIO(text)
    for line in islice(lines, HEADER_LINES):
        for delimiter in ",;\t":
            reader = csv.reader([line.lstrip("#")[:LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True)
            header = [name.strip() for name in next(reader, [])]
            if set(COORDINATES) <= set(names.recognise(header, files)):
                return _cells(lines.read(), header, delimiter, path)
    raise InputError(f"{path.name} has no columns X, Y and Z. Export each plane's points with their coordinates")


def _cells(text: str, header: list[str], delimiter: str, path: Path) -> pl.DataFrame:
    import polars as pl

    schema = {str(index): pl.String for index in range(len(header))}
    try:
        cells = pl.read_csv(text.encode(), has_header=False, separator=delimiter, schema=schema)
    except pl.exceptions.PolarsError:
        raise InputError(f"the rows of {path.name} do not fit its column names. Export it again") from None
    cells = cells.select(pl.all().str.strip_chars().fill_null(""))
    cells = cells.filter(pl.any_horizontal(pl.all() != ""))
    if delimiter != ",":
        cells = cells.select(pl.all().str.replace(DECIMAL_COMMA, "$1.$2"))
    return pl.DataFrame({name: column for name, column in zip(header, cells, strict=True) if name})


def _zones(name: str, family: str, cells: pl.DataFrame, files: Files) -> Iterator[Zone]:
    """Yield a zone for each value in the table's plane column, or one called `name` if it has no such column."""
    import polars as pl

    columns = names.recognise(cells.columns, files)
    plane_column = next((column for column in cells.columns if column.lower() in PLANE_COLUMNS), None)
    if cells.is_empty():
        raise InputError(f"plane '{name}' has no points. Export it again")

    def to_si(array: str, dimensions: Dimensions) -> Conversion:
        column = columns[array] if array in COORDINATES else array
        return names.unit_in(column) or NO_CONVERSION

    planes = cells.partition_by(plane_column) if plane_column else [cells]
    for plane in planes:
        plane_name = plane[plane_column][0] if plane_column else name
        numbers = plane.cast(pl.Float64, strict=False)
        for column in columns.values():
            if numbers[column].has_nulls():
                first_bad_cell = plane[column].filter(numbers[column].is_null())[0]
                raise InputError(
                    f"in plane '{plane_name}', '{column}' holds '{first_bad_cell}', which is not a number. Export "
                    "only points inside the flow, and check that the file is complete"
                )
        arrays = {column.name: LazyArray.of(np.asarray(column)) for column in numbers if not column.has_nulls()}
        coordinates = tuple(arrays.pop(columns[axis]) for axis in COORDINATES)
        yield Zone(plane_name, PointCloud(len(plane)), coordinates, arrays, family=family, to_si=to_si)


FORMAT = Format("points", is_point_table, open_point_tables)
