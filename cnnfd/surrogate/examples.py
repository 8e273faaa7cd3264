"""Cases as a method sees them: scaled to features, and corrected to the standard inlet."""

from dataclasses import dataclass, field
from functools import cached_property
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
    throttles: list[int] = field(default_factory=list)  # the features that move a point along its speed line

    @property
    def is_operating(self) -> np.ndarray:
        """(feature,): true for an operating condition, and false for part of the build."""
        if self.operating is not None:
            return np.array(self.operating)
        return np.array([name.row is None for name in self.features])

    def relevance_to_row(self, row: int) -> np.ndarray:
        """Each feature's prior relevance to the row with this index."""
        names = self.machine.row_names
        known = {None: OWN, names[max(row - 1, 0)]: UPSTREAM} | {names[row]: OWN}
        return np.array([known.get(name.row, REMOTE) for name in self.features])


@dataclass(frozen=True)
class Points:
    """Where to predict. Index it to take some of the cases."""

    features: np.ndarray  # (case, feature): about zero mean and unit variance over the training range
    rpm: np.ndarray  # (case,): the corrected speed
    annulus: Annulus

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

    @cached_property
    def mean_shapes(self) -> np.ndarray:
        """(case, 4, plane, span): Pt, Tt, Vx and Vt round the pitch, with all but Vx weighted by mass flux."""
        pt, tt, axial, swirl, _, density = np.moveaxis(self.shapes, 1, 0)
        flux = np.abs(density * axial)
        pt, tt, swirl = (
            np.einsum("...p,...p", flux, one, dtype=float) / flux.sum(-1, float) for one in (pt, tt, swirl)
        )
        return np.stack([pt, tt, axial.mean(axis=-1, dtype=float), swirl], axis=1)

    def __getitem__(self, rows: Any) -> "Examples":
        return Examples(self.points[rows], self.integrals[rows], self.row_coefficients[rows], self.shapes[rows])


class MachineCases(NamedTuple):
    """All that a method learns one machine from."""

    problem: Problem
    training: Examples
    validation: Examples  # none, unless the method is a network
    baseline: Examples  # one case
