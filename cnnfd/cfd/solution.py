"""What every reader hands over: zones whose arrays are as the file has them, and stay on disk until asked for."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnfd.cfd.mesh import Cloud, Structured, Unstructured
from cnnfd.cfd.stored import Stored

COORDINATES = ("CoordinateX", "CoordinateY", "CoordinateZ")
GAS_CONSTANTS = ("SpecificHeatRatio", "IdealGasConstant", "SpecificHeatPressure", "SpecificHeatVolume")


class Dimensions(NamedTuple):
    """Powers of the base units."""

    mass: int = 0
    length: int = 0
    time: int = 0
    temperature: int = 0


Conversion = tuple[float, float]  # SI = stored x scale + offset


@dataclass(frozen=True)
class Zone:
    name: str
    mesh: Structured | Unstructured | Cloud
    coordinates: tuple[Stored, ...]
    arrays: dict[str, Stored]  # by the file's own names
    at_cells: bool = False
    family: str | None = None
    no_flow: str | None = None  # why there are no arrays
    # The nodes of the boundary patches with a name, and every name that a patch has.
    patch: Callable[[str], list[np.ndarray]] = lambda name: []
    patch_names: Callable[[], set[str]] = set
    # What the file says of an array's unit. It may refuse.
    to_si: Callable[[str, Dimensions], Conversion] = lambda name, dimensions: (1.0, 0.0)
    remarks: list[str] = field(default_factory=list)
    linked: Collection[Path] = ()  # other files that the solution draws on; more may be found as it is read
    gas: dict[str, float] = field(default_factory=dict)  # those of GAS_CONSTANTS that the file states


def turned(vector: list[np.ndarray], axis: str) -> list[np.ndarray]:
    """Cartesian components in a right-handed frame whose first direction is that of the flow."""
    index = "xyz".index(axis[-1])
    axial, first, second = (vector[(index + step) % 3] for step in range(3))
    return [-axial, first, -second] if axis.startswith("-") else [axial, first, second]
