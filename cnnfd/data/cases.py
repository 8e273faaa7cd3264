"""The case table: which columns are inputs, and what each input's name says about it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.aero.performance import OVERALL
from cnnfd.data.table import Table, read_table
from cnnfd.errors import InputError, did_you_mean, listing

SPLITS = ("train", "validation", "test")
BOOKKEEPING = ("case", "file", "split", "group")
INLET = ("inlet_total_pressure", "inlet_total_temperature")
EXIT_FLOW = "exit_corrected_flow"
TARGETS = ("pressure_ratio", "mass_flow", "corrected_mass_flow")  # results that may take the throttle's place
RESULTS = {name + end for name in (*OVERALL, "efficiency") for end in ("", "_low", "_high")}
RESULTS |= {"extrapolating", "extrapolating_inputs", "pr", "eff", "eta", "eta_p", "eta_poly", "eta_is"}
MAX_INPUTS = 5000
ROUNDING = 1e-3  # relative: two rows whose inputs differ by less may be one case, typed twice


class InputName(NamedTuple):
    """The parts of QUANTITY.ROW.SECTION. An operating condition has no row, and only geometry has a section."""

    quantity: str
    row: str | None = None
    section: int | None = None

    def __str__(self) -> str:
        return ".".join(str(part) for part in self if part is not None)

    @classmethod
    def parse(cls, name: str, machine: Machine) -> "InputName":
        """Splits a name into its parts, with the row spelt as the machine spells it. Refuses an unknown row."""
        quantity, *rest = (part.strip() for part in name.split("."))
        if not rest:
            return cls(name.lower() if name.lower() in ("rpm", EXIT_FLOW, *INLET) else name)
        bleeds, rows = machine.bleed_spellings, machine.row_spellings
        if len(rest) == 1 and rest[0].lower() in bleeds:
            return cls(f"{quantity}.{bleeds[rest[0].lower()]}")
        if re.search(r"[\[(].*[\])]$", name) and rest[0].lower() not in rows:
            raise InputError("names take no unit. Remove it, and give the values in the unit of the training cases")
        if not quantity or len(rest) > 2 or not all(part.isdecimal() for part in rest[1:]):
            raise InputError("name an input QUANTITY, QUANTITY.ROW or QUANTITY.ROW.SECTION, such as camber.R1.3")
        if rest[0].lower() not in rows:
            known = [*rows.values(), *bleeds.values()]
            raise InputError(
                f"the machine has no row or bleed '{rest[0]}', only {listing(known, 50)}. Correct the name, "
                f"or rename the column to note.NAME if it is no input.{did_you_mean(rest[0], known)}"
            )
        return cls(quantity, rows[rest[0].lower()], int(rest[1]) if rest[1:] else None)


@dataclass(frozen=True)
class Cases:
    """Labelled values of the inputs, in the user's units. A blank split or group is left to us."""

    labels: list[str]
    names: list[str]
    values: np.ndarray  # (case, input)
    splits: list[str]
    groups: list[str]
    notes: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def column(self, name: str) -> np.ndarray:
        """The values (case,) of the input with this name."""
        return self.values[:, self.names.index(name)]

    def take(self, rows: Sequence[int] | np.ndarray) -> "Cases":
        """The cases with these indices."""

        def pick(column: list[str]) -> list[str]:
            return [column[row] for row in rows]

        notes = {name: pick(column) for name, column in self.notes.items()}
        values = self.values[np.asarray(rows, int)]
        return Cases(pick(self.labels), self.names, values, pick(self.splits), pick(self.groups), notes)


def read_solved_cases(path: Path, machine: Machine) -> tuple[Cases, list[Path]]:
    """A table of cases with CFD solutions, and those solutions' paths."""
    table = read_table(path, "case")
    for name, meaning in (("file", "each case's CFD solution"), ("rpm", "each case's shaft speed")):
        if table.column(name) is None:
            raise table.refusal(f"there is no column '{name}'. Add it, with {meaning}")
    for name in table.cells.columns:
        if name.lower() in RESULTS:
            raise table.refusal(
                f"this is a result, and a model that learnt from it would know its own answer. "
                f"Remove it, or rename it to note.{name}; if it is a boundary condition, give it another name",
                column=name,
            )
    files = table.text("file")
    if "" in files:
        raise table.refusal("the cell is blank. Give the CFD solution's path", files.index(""), "file")
    cases = cases_of(table, machine)
    _check_splits(table, cases)
    paths = [path.parent / Path(file.replace("\\", "/")).expanduser() for file in files]
    _check_shared_files(table, cases, paths)
    return cases, paths


def _check_shared_files(table: Table, cases: Cases, paths: list[Path]) -> None:
    """One solution cannot be that of two sets of inputs, and nothing shows which row is the wrong one."""
    first_rows: dict[Path, int] = {}
    for row, path in enumerate(paths):
        first = first_rows.setdefault(path, row)
        if first != row and not np.allclose(cases.values[first], cases.values[row], rtol=ROUNDING, atol=0):
            raise table.refusal(
                f"'{cases.labels[first]}' and '{cases.labels[row]}' differ in their inputs but name one file. "
                "Correct the path, or remove one of them",
                row,
                "file",
            )


def input_columns(table: Table) -> list[str]:
    """The table's columns that are inputs: all but the labels, files, splits, groups and notes."""
    columns = [name for name in table.cells.columns if name.lower() not in BOOKKEEPING and not _is_note(name)]
    if len(columns) > MAX_INPUTS:
        raise table.refusal(f"there are {len(columns)} inputs, and the limit is {MAX_INPUTS}. Remove some")
    return columns


def _is_note(column: str) -> bool:
    return column.lower().startswith("note.")


def notes_of(table: Table) -> dict[str, list[str]]:
    """The text of each note.NAME column, which is carried along to the results."""
    return {"note." + name[5:]: table.text(name) for name in filter(_is_note, table.cells.columns)}


def cases_of(table: Table, machine: Machine) -> Cases:
    """The table's cases. Refuses a cell that is no number, and a speed or an inlet condition that is impossible."""
    columns = input_columns(table)
    names: dict[str, str] = {}
    for column in columns:
        try:
            name = str(InputName.parse(column, machine))
        except InputError as error:
            raise table.refusal(str(error), column=column) from None
        if name.lower() in names:
            raise table.refusal(f"it is a second column for {name}. Remove one", column=column)
        names[name.lower()] = name
    values = table.numbers(columns)
    for index, name in enumerate(names):
        if name not in ("rpm", *INLET):
            continue
        wrong = values[:, index] == 0 if name == "rpm" else values[:, index] <= 0
        if wrong.any():
            row = int(wrong.argmax())
            raise table.refusal(f"{values[row, index]:g} is not possible. Give it in rpm, Pa or K", row, columns[index])
    return Cases(
        table.text("case"),
        list(names.values()),
        values,
        [split.lower() for split in table.text("split")],
        table.text("group"),
        notes_of(table),
    )


def _check_splits(table: Table, cases: Cases) -> None:
    sides: dict[str, str] = {}
    for row, (split, group) in enumerate(zip(cases.splits, cases.groups, strict=True)):
        if split and split not in SPLITS:
            raise table.refusal(f"'{split}' is no split. Use {listing(SPLITS)} or a blank", row, "split")
        if group == '"':
            raise table.refusal("a ditto mark would be a group of its own. Write out the group's name", row, "group")
        if split and group and sides.setdefault(group, split) != split:
            raise table.refusal(
                f"group '{group}' is in both {sides[group]} and {split}. Keep a group on one side",
                row,
                "split",
            )
