"""Works out how a new machine's rows and inputs correspond to those of an earlier model."""

from typing import NamedTuple

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.data.cases import InputName
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.surrogate.encoder import Encoder
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.regression import Ridge

NONE = "none"
OVERLAP = 0.5  # of a new input's range that must lie in the earlier one's, for its values to carry over as they are


class Correspondence(NamedTuple):
    """The parts of a `Transfer` that can be found without loading the earlier method."""

    planes: np.ndarray
    features: Ridge
    lines: list[str]


def correspondence(old: Encoder, new: Encoder, given: dict[str, str]) -> Correspondence:
    """The way from the new machine to the old one. `given` maps some new rows or inputs to earlier ones."""
    known = [*new.machine.row_names, *new.inputs.names]
    for name in given:
        if name.lower() not in map(str.lower, known):
            raise InputError(f"--map: the new data has no row or input '{name}'.{did_you_mean(name, known)}")
    wanted = {name.lower(): earlier for name, earlier in given.items()}
    rows = _earlier_rows(old.machine, new.machine, wanted)
    sources = [_earlier_input(name, new.machine, rows, old.inputs.features, wanted) for name in new.inputs.names]
    is_same_machine = old.machine.layout()["rows"] == new.machine.layout()["rows"]
    features, input_lines = _feature_map(old.inputs, new.inputs, sources, is_same_machine)
    planes = np.array([0, *(old.machine.planes.index(row) for row in rows.values())])
    row_lines = [f"{row} from {earlier}" for row, earlier in rows.items()]
    return Correspondence(planes, features, row_lines + input_lines)


def _feature_map(old: Inputs, new: Inputs, sources: list[str | None], is_same_machine: bool) -> tuple[Ridge, list[str]]:
    """The linear map from the new features to the old ones, and a line in words for each input."""
    old_baseline, new_baseline = old.corrected(old.baseline[None])[0], new.corrected(new.baseline[None])[0]
    # In corrected values, old = new @ matrix + offset.
    matrix, offset, lines = np.zeros((len(new.names), len(old.names))), np.zeros(len(old.names)), []
    for index, (name, source) in enumerate(zip(new.names, sources, strict=True)):
        if source is None:
            if new.learnt[index]:
                lines.append(f"{name} is new")
            continue
        old_index = old.names.index(source)
        low, high = new.low[index], new.high[index]
        overlap = min(high, old.high[old_index]) - max(low, old.low[old_index])
        if is_same_machine or (name != "rpm" and overlap >= OVERLAP * (high - low)):
            matrix[index, old_index] = 1
            lines.append(f"{name} from {source}")
        elif low > 0 and old.low[old_index] > 0:
            matrix[index, old_index] = old_baseline[old_index] / new_baseline[index]
            lines.append(f"{name} from {source}, in proportion to the baseline's")
        else:
            matrix[index, old_index] = 1
            offset[old_index] += old_baseline[old_index] - new_baseline[index]
            lines.append(f"{name} from {source}, as a change from the baseline's")
    # An old input takes the mean of the new ones that map to it, or its baseline value if none does.
    counts = np.count_nonzero(matrix, axis=0)
    matrix = matrix / counts.clip(1)
    offset = np.where(counts, offset / counts.clip(1), old_baseline)

    new_centre = np.where(new.learnt, new.centre, new_baseline)
    intercept = (new_centre @ matrix + offset - old.centre)[old.learnt] / old.unit
    slopes = matrix[new.learnt][:, old.learnt] * new.unit[:, None] / old.unit
    return Ridge(intercept, slopes), lines


def _earlier_rows(old: Machine, new: Machine, wanted: dict[str, str]) -> dict[str, str]:
    """Rotors, stators and inlet guide vanes each go to their like, first to first and last to last."""
    earlier, rows = old.rows_by_kind, {}
    for kind, alike in new.rows_by_kind.items():
        choices = next(earlier[like] for like in (kind, "stator", "guide vane", "rotor") if like in earlier)
        for row, place in zip(alike, np.linspace(0, len(choices) - 1, len(alike)), strict=True):
            rows[new.row_names[row]] = old.row_names[choices[round(place)]]
    return {name: _named(wanted.get(name.lower(), rows[name]), old.row_names, "row") for name in new.row_names}


def _earlier_input(
    name: str, machine: Machine, rows: dict[str, str], earlier: list[str], wanted: dict[str, str]
) -> str | None:
    """The one that the user chose, or else the same quantity on the corresponding row."""
    if name.lower() in wanted:
        choice = wanted[name.lower()]
        return None if choice.lower() == NONE else _named(choice, earlier, "varied input")
    parsed = InputName.parse(name, machine)
    like = str(parsed._replace(row=rows.get(parsed.row or ""))).lower()
    return next((other for other in earlier if other.lower() == like), None)


def _named(name: str, choices: list[str], kind: str) -> str:
    for choice in choices:
        if choice.lower() == name.lower():
            return choice
    raise InputError(
        f"--map: the model has no {kind} '{name}', only {listing(choices, 30)}.{did_you_mean(name, choices)}"
    )
