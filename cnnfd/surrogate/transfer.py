"""How a new machine's rows and inputs correspond to those of an earlier model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cnnfd.aero.annulus import span_centres
from cnnfd.aero.machine import Grid, Machine
from cnnfd.data.cases import InputName
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.surrogate.frame import Frame
from cnnfd.surrogate.method import Arrays, Method, Problem, nested, part, stored_fields
from cnnfd.surrogate.regression import Ridge

NONE = "none"
OVERLAP = 0.5  # of a new input's range that must lie in the earlier one's, for its values to carry over as they are


@dataclass(frozen=True)
class Transfer:
    """An earlier method, and the way to it."""

    problem: Problem
    method: Method
    planes: np.ndarray  # the earlier plane for each new one
    features: Ridge  # the earlier features from the new ones
    lines: list[str]  # the correspondence, in words

    @classmethod
    def between(cls, old: Frame, method: Method, new: Frame, given: dict[str, str]) -> "Transfer":
        """`given` overrides the earlier row or input for a new one."""
        wanted = {name.lower(): earlier for name, earlier in given.items()}
        known = [*new.machine.row_names, *new.inputs.names]
        for name in given:
            if name.lower() not in map(str.lower, known):
                raise InputError(f"--map: the new data has no row or input '{name}'.{did_you_mean(name, known)}")
        rows = _rows(old.machine, new.machine, wanted)
        lines = [f"{row} from {earlier}" for row, earlier in rows.items()]
        is_same = old.machine.layout()["rows"] == new.machine.layout()["rows"]

        # Corrected values: earlier = new @ matrix + offset. Several inputs that share one give it their mean.
        before, after = old.inputs, new.inputs
        old_base, new_base = before.corrected(before.baseline[None])[0], after.corrected(after.baseline[None])[0]
        matrix, offset = np.zeros((len(after.names), len(before.names))), np.zeros(len(before.names))
        for source, name in enumerate(after.names):
            earlier = _input(name, new.machine, rows, before.features, wanted)
            if earlier is None:
                lines += [f"{name} is new"] * bool(after.learnt[source])
                continue
            target = before.names.index(earlier)
            low, high = after.low[source], after.high[source]
            shared = min(high, before.high[target]) - max(low, before.low[target])
            if is_same or (name != "rpm" and shared >= OVERLAP * (high - low)):
                slope, shift, how = 1.0, 0.0, ""
            elif low > 0 and before.low[target] > 0:
                slope, shift, how = old_base[target] / new_base[source], 0.0, ", in proportion to the baseline's"
            else:
                slope, shift, how = 1.0, old_base[target] - new_base[source], ", as a change from the baseline's"
            matrix[source, target], offset[target] = slope, offset[target] + shift
            lines.append(f"{name} from {earlier}{how}")
        sources = np.count_nonzero(matrix, axis=0)
        matrix, offset = matrix / sources.clip(1), np.where(sources, offset / sources.clip(1), old_base)

        centre = np.where(after.learnt, (after.low + after.high) / 2, new_base)
        intercept = ((centre @ matrix + offset - (before.low + before.high) / 2)[before.learnt]) / before.unit
        slopes = matrix[after.learnt][:, before.learnt] * after.unit[:, None] / before.unit
        planes = np.array([0, *(old.machine.planes.index(row) for row in rows.values())])
        return cls(old.problem, method, planes, Ridge(intercept, slopes), lines)

    def regridded(self, fields: np.ndarray, grid: Grid) -> np.ndarray:
        """(..., plane, span, pitch) of the earlier machine on the new planes and grid, by the nearest cell."""
        old = self.problem.machine.grid
        span = np.abs(span_centres(grid.span)[:, None] - span_centres(old.span)).argmin(axis=1)
        pitch = ((np.arange(grid.pitch) + 0.5) * old.pitch / grid.pitch).astype(int)
        return fields.take(self.planes, axis=-3).take(span, axis=-2).take(pitch, axis=-1)

    def description(self) -> dict[str, Any]:
        machine, features = self.problem.machine.model_dump(mode="json"), list(map(str, self.problem.features))
        problem = {"machine": machine, "features": features, "operating": self.problem.operating}
        return problem | {"method": self.method.description(), "lines": self.lines}

    def arrays(self) -> Arrays:
        return nested(method=self.method.arrays(), features=stored_fields(self.features)) | {"planes": self.planes}

    @classmethod
    def restore(cls, kind: Any, description: dict[str, Any], arrays: Arrays) -> "Transfer":
        machine = Machine.model_validate(description["machine"])
        features = [InputName.parse(name, machine) for name in description["features"]]
        problem = Problem(machine, features, description.get("operating"))
        method = kind.restore(problem, description["method"], part(arrays, "method"))
        return cls(problem, method, arrays["planes"], Ridge(**part(arrays, "features")), description["lines"])


def _rows(old: Machine, new: Machine, wanted: dict[str, str]) -> dict[str, str]:
    """Rotors, stators and inlet guide vanes each go to their like, first to first and last to last."""

    def kinds(machine: Machine) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for row in machine.rows:
            found.setdefault("rotor" if row.rotating else "stator" if "rotor" in found else "vane", []).append(row.name)
        return found

    earlier, rows = kinds(old), dict[str, str]()
    for kind, names in kinds(new).items():
        choices = earlier.get(kind) or earlier.get("stator") or earlier.get("vane") or earlier["rotor"]
        rows |= {
            name: choices[round(place)]
            for name, place in zip(names, np.linspace(0, len(choices) - 1, len(names)), strict=True)
        }
    return {name: _named(wanted.get(name.lower(), rows[name]), old.row_names, "row") for name in new.row_names}


def _input(name: str, machine: Machine, rows: dict[str, str], earlier: list[str], wanted: dict[str, str]) -> str | None:
    if name.lower() in wanted:
        return None if wanted[name.lower()].lower() == NONE else _named(wanted[name.lower()], earlier, "varied input")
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
