"""Planes exported as tables of points: one CSV file, or a folder with a file for each plane.

It reads what CFD-Post, Fluent and ParaView write: [Name] and [Data] sections, units in brackets, padded names.
"""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from cnnfd.aero.machine import Files
from cnnfd.cfd import names
from cnnfd.cfd.mesh import Cloud
from cnnfd.cfd.solution import COORDINATES, Conversion, Dimensions, Zone
from cnnfd.cfd.stored import Stored
from cnnfd.errors import InputError
from cnnfd.files import read_text

LIMIT_MB = 2000
PLANE = ("plane", "zone", "station", "surface")


def read_points(path: Path, files: Files) -> list[Zone]:
    paths = (
        sorted(file for file in path.iterdir() if file.suffix.lower() in (".csv", ".txt")) if path.is_dir() else [path]
    )
    if not paths:
        raise InputError("it is a folder with no CSV file in it. Name the solution's file")
    return [
        zone
        for file in paths
        for name, text in _sections(file.stem, read_text(file, LIMIT_MB))
        for zone in _zones(name, file.stem, _table(text, file, files), files)
    ]


def _sections(stem: str, text: str) -> Iterator[tuple[str, str]]:
    parts = re.split(r"^\[([A-Za-z ]+)\][,; \t]*$", text, flags=re.MULTILINE)
    name = stem
    if len(parts) == 1:
        yield name, text
    for heading, body in zip(parts[1::2], parts[2::2], strict=True):
        if heading == "Name":
            name = body.strip().strip(",; ")
        elif heading == "Data":
            yield name, body


def _table(text: str, path: Path, files: Files) -> pl.DataFrame:
    """Under the first line that names the three coordinates."""
    lines = io.StringIO(text)
    for _, line in zip(range(50), lines, strict=False):
        for delimiter in ",;\t":
            header = [
                name.strip()
                for name in next(
                    csv.reader([line.lstrip("#")[:100_000]], delimiter=delimiter, skipinitialspace=True), []
                )
            ]
            if set(COORDINATES) <= set(names.recognised(header, files)):
                try:
                    schema = dict.fromkeys(map(str, range(len(header))), pl.String)
                    cells = pl.read_csv(lines.read().encode(), has_header=False, separator=delimiter, schema=schema)
                except pl.exceptions.PolarsError:
                    raise InputError(f"the rows of {path.name} do not fit its column names. Export it again") from None
                cells = cells.select(pl.all().str.strip_chars().fill_null("")).filter(pl.any_horizontal(pl.all() != ""))
                cells = (
                    cells
                    if delimiter == ","
                    else cells.select(pl.all().str.replace(r"^([+-]?\d*),(\d+([eE].*)?)$", "$1.$2"))
                )
                return pl.DataFrame({name: column for name, column in zip(header, cells, strict=True) if name})
    raise InputError(f"{path.name} has no columns X, Y and Z. Export each plane's points with their coordinates")


def _zones(name: str, family: str, cells: pl.DataFrame, files: Files) -> Iterator[Zone]:
    known = names.recognised(cells.columns, files)
    plane = next((column for column in cells.columns if column.lower() in PLANE), None)
    if cells.is_empty():
        raise InputError(f"plane '{name}' has no points. Export it again")

    def to_si(column: str, dimensions: Dimensions) -> Conversion:
        return names.unit_in(known[column] if column in COORDINATES else column) or (1.0, 0.0)

    for part in cells.partition_by(plane) if plane else [cells]:
        own, numbers = part[plane][0] if plane else name, part.cast(pl.Float64, strict=False)
        for column in known.values():
            if numbers[column].has_nulls():
                cell = part[column][numbers[column].is_null().arg_max() or 0]
                raise InputError(
                    f"in plane '{own}', '{column}' holds '{cell}', which is no number. Export only points inside "
                    "the flow, and the whole file"
                )
        arrays = {column.name: Stored.of(np.asarray(column)) for column in numbers if not column.has_nulls()}
        coordinates = tuple(arrays.pop(known[axis]) for axis in COORDINATES)
        yield Zone(own, Cloud(len(part)), coordinates, arrays, family=family, to_si=to_si)
