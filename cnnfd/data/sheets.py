"""Tables of builds, of operating points and of vane schedules, as files or as sampling plans."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.data.cases import InputName, input_columns, notes_of
from cnnfd.data.sampling import OFFSET, Space, read_space
from cnnfd.data.table import Table, read_table, table_of
from cnnfd.errors import InputError


@dataclass(frozen=True)
class Sheet:
    """Columns by their names in lower case. A blank cell is NaN."""

    source: str
    labels: list[str]
    columns: dict[str, np.ndarray]
    spelling: dict[str, str] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    assumed: tuple[str, ...] = ()  # the columns whose value for the baseline build is only the middle of a tolerance

    @property
    def file(self) -> str:
        return self.source.partition(", line")[0]

    @classmethod
    def of(cls, table: Table, label: str, machine: Machine, may_be_blank: bool) -> "Sheet":
        given = [name for name in input_columns(table) if name.lower() != label]
        spelling: dict[str, str] = {}
        for column in given:
            prefix = OFFSET if column.lower().startswith(OFFSET) else ""
            try:
                name = prefix + str(InputName.parse(column[len(prefix) :], machine)).lower()
            except InputError as error:
                raise table.refusal(str(error), column=column) from None
            if spelling.setdefault(name, column) != column:
                raise table.refusal(f"it is a second column for {name}. Remove one", column=column)
        values = table.numbers(given, may_be_blank)
        return cls(
            table.place(), table.text(label), dict(zip(spelling, values.T, strict=True)), spelling, notes_of(table)
        )

    @classmethod
    def drawn(cls, space: Space, source: Path, machine: Machine) -> "Sheet":
        sheet = cls.of(table_of(space.draws("build"), "build", str(source)), "build", machine, False)
        if "baseline" in space.model_fields_set:
            return sheet
        unstated = {c for name, one in space.inputs.items() if one.baseline is None for c in one.columns(name)}
        return replace(sheet, assumed=tuple(name for name, spelt in sheet.spelling.items() if spelt in unstated))


def read_builds(path: Path, machine: Machine) -> Sheet:
    """Measured, or drawn from tolerances. A blank leaves its build incomplete."""
    if _is_yaml(path):
        return Sheet.drawn(read_space(path, "builds"), path, machine)
    table = read_table(path, "build", "case")
    return Sheet.of(table, "build" if table.column("build") else "case", machine, may_be_blank=True)


def read_points(path: Path, machine: Machine) -> Sheet:
    """A table, or speed lines and working lines. Blanks are for points that are given in another way."""
    if _is_yaml(path):
        space = read_space(path, "points")
        table = table_of(space.cases().rename({"case": "point"}), "point", str(path))
    else:
        table = read_table(path, "point", "case")
    return Sheet.of(table, "point" if table.column("point") else "case", machine, may_be_blank=True)


def read_schedule(path: Path, machine: Machine) -> Sheet:
    """Its labels are corrected speeds, and come back as the column 'rpm', in rising order."""
    table = read_table(path, "corrected_rpm", "rpm")
    label = table.column("corrected_rpm") or table.column("rpm") or ""
    sheet, speeds = Sheet.of(table, label.lower(), machine, False), np.abs(table.numbers([label])[:, 0])
    order = np.argsort(speeds)
    if (np.diff(speeds[order]) == 0).any():
        raise table.refusal("a speed is given twice. Keep one row for each", column=label)
    columns = {name: values[order] for name, values in (sheet.columns | {"rpm": speeds}).items()}
    return Sheet(sheet.source, sheet.labels, columns, sheet.spelling)


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")
