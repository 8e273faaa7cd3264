"""Cases as a method sees them: scaled to features, and corrected to the standard inlet."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cnnfd.aero.annulus import Annulus
from cnnfd.aero.machine import Machine
from cnnfd.data.cases import InputName

# The prior relevance to a row of its own inputs and the operating point, of the row ahead's, and of any other row's.
OWN, UPSTREAM, REMOTE = 0.5, -0.5, -2.0


@dataclass(frozen=True)
class Problem:
    """The machine that a method learns, and what each of its features is."""

    machine: Machine
    features: list[InputName]
    operating: list[bool] | None = None  # for each feature; by default, true for those that have no row

    @property
    def is_operating(self) -> np.ndarray:
        """(feature,): true for an operating condition, and false for part of the build."""
        if self.operating is not None:
            return np.array(self.operating)
        return np.array([name.row is None for name in self.features])

    def relevance_to_row(self, row: int, extra: int = 0) -> np.ndarray:
        """Each feature's prior relevance to the row with this index, and that of `extra` features of its own."""
        names = self.machine.row_names
        known = {None: OWN, names[max(row - 1, 0)]: UPSTREAM} | {names[row]: OWN}
        return np.array([known.get(name.row, REMOTE) for name in self.features] + [OWN] * extra)


@dataclass(frozen=True)
class Points:
    """Where to predict. Index it to take some of the cases."""

    features: np.ndarray  # (case, feature): about zero mean and unit variance over the training range
    rpm: np.ndarray  # (case,): the corrected speed
    annulus: Annulus
    # Above one, the cases are every build at each of this many operating points, with the points fastest, and a
    # case's features are its build's plus its point's. A method may use that to save time, or ignore it.
    block: int = 1

    def __len__(self) -> int:
        return len(self.rpm)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(self.features[rows], self.rpm[rows], self.annulus[rows])


@dataclass(frozen=True)
class Examples:
    """Solved cases to learn from. `encoding` defines row coefficients and shapes. Index it to take some cases."""

    points: Points
    integrals: np.ndarray  # (case, integral, plane), in SI units
    row_coefficients: np.ndarray  # (case, coefficient, plane)
    shapes: np.ndarray  # (case, variable, plane, span, pitch)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> "Examples":
        return Examples(self.points[rows], self.integrals[rows], self.row_coefficients[rows], self.shapes[rows])


class MachineCases(NamedTuple):
    """All that a method learns one machine from."""

    problem: Problem
    training: Examples
    validation: Examples  # none, unless the method is a network
    baseline: Examples  # one case
