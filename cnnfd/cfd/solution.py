"""What a reader hands over: structured zones whose arrays stay on disk until a part is asked for."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Region = tuple[slice | int, ...]


@dataclass(frozen=True)
class Zone:
    """Vertex data in SI units under the CGNS standard's names; any array can be sliced like NumPy's."""

    name: str
    family: str | None
    coordinates: tuple[Any, Any, Any]
    arrays: dict[str, Any]
    patches: list[tuple[set[str], Region]] = field(default_factory=list)  # names of each, and its nodes

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.coordinates[0].shape)

    @property
    def is_volume(self) -> bool:
        return sum(size > 1 for size in self.shape) == 3

    @property
    def whole(self) -> Region:
        return (slice(None),) * len(self.shape)

    def cylindrical(self, axis: str, region: Region) -> np.ndarray:
        """(3, ...): distance along the flow, radius, and angle, right-handed about the flow direction."""
        axial, first, second = turned([np.asarray(c[region], float) for c in self.coordinates], axis)
        return np.stack([axial, np.hypot(first, second), np.arctan2(second, first)])


def turned(vector: list[np.ndarray], axis: str) -> list[np.ndarray]:
    """Cartesian components in a right-handed frame whose first direction is that of the flow."""
    index = "xyz".index(axis[-1])
    axial, first, second = (vector[(index + step) % 3] for step in range(3))
    return [-axial, first, -second] if axis.startswith("-") else [axial, first, second]
