"""The contract between `Model` and a method. Everything here is corrected to the standard inlet."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from cnnfd.aero.annulus import Annulus
from cnnfd.aero.machine import Machine
from cnnfd.data.cases import InputName

Arrays = dict[str, np.ndarray]
# Overall may leave swirl and velocity meaningless. Bare is overall without spreads, which are most of its cost.
Detail = Literal["bare", "overall", "planes", "fields"]
ONLY_OVERALL = ("bare", "overall")
Progress = Callable[[int, int, str], None]  # steps done, steps in all, and a word on how it is going


@dataclass(frozen=True)
class Problem:
    machine: Machine
    features: list[InputName]
    operating: list[bool] | None = None  # for each feature; by default, those that have no row

    @property
    def is_operating(self) -> np.ndarray:
        if self.operating is not None:
            return np.array(self.operating)
        return np.array([name.row is None for name in self.features])


@dataclass(frozen=True)
class Points:
    """Where to predict."""

    features: np.ndarray  # (case, feature): about zero mean and unit variance over the training range
    rpm: np.ndarray
    annulus: Annulus
    block: int = 1  # above one: the features are each build's plus each of this many points', points fastest

    def __len__(self) -> int:
        return len(self.rpm)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(self.features[rows], self.rpm[rows], self.annulus[rows])


@dataclass(frozen=True)
class Examples:
    """What to learn from. `encoding` defines codes and shapes."""

    points: Points
    integrals: np.ndarray  # (case, integral, plane)
    codes: np.ndarray  # (case, part, plane)
    shapes: np.ndarray  # (case, variable, plane, span, pitch)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> "Examples":
        return Examples(self.points[rows], self.integrals[rows], self.codes[rows], self.shapes[rows])


class Material(NamedTuple):
    """What a network learns one machine from."""

    problem: Problem
    training: Examples
    validation: Examples
    baseline: Examples


@dataclass(frozen=True)
class Estimate:
    """A method's answer. Spreads only rank the cases by likely error; calibration makes intervals of them.

    `Model` makes the fields match the integrals exactly, so a method need only come close.
    """

    integrals: np.ndarray  # (case, integral, plane)
    spread: np.ndarray  # (case,)
    fields: np.ndarray | None = None
    field_spread: np.ndarray | None = None  # (case, plane)
    passes: list["Estimate"] = field(default_factory=list)  # an iterative method's earlier answers


class Method(Protocol):
    """Its class also has `restore(problem, description, arrays)`."""

    def predict(self, points: Points, detail: Detail) -> Estimate: ...

    def arrays(self) -> Arrays: ...

    def description(self) -> dict[str, Any]: ...


def nested(**parts: Arrays) -> Arrays:
    """Several parts' arrays in one flat mapping."""
    return {f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()}


def part(arrays: Arrays, name: str) -> Arrays:
    """Undoes `nested` for one part."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def stored_fields(item: Any) -> Arrays:
    """The fields of a dataclass that holds only arrays."""
    return {entry.name: getattr(item, entry.name) for entry in dataclasses.fields(item)}
