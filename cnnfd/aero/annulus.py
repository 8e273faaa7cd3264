"""The grid on the planes: bands from hub to casing, each cut into equal cells round one pitch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from cnnfd.aero.gas import Array


def span_edges(count: int) -> np.ndarray:
    """The bands' edges as fractions of span, clustered at both walls (cosine spacing)."""
    return (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2


def span_centres(count: int) -> np.ndarray:
    edges = span_edges(count)
    return (edges[1:] + edges[:-1]) / 2


@dataclass(frozen=True)
class Annulus:
    """Each band is the frustum between two edges. Areas are those of the whole ring, in m^2."""

    edges: Array  # (..., 2, plane, span + 1): axial position and radius, m

    def __getitem__(self, cases: Any) -> "Annulus":
        return Annulus(self.edges[cases])

    @property
    def radius(self) -> Array:
        """(..., plane, span)"""
        radius = self.edges[..., 1, :, :]
        return (radius[..., 1:] + radius[..., :-1]) / 2

    @property
    def axial_area(self) -> Array:
        """(..., plane, span)"""
        return 2 * math.pi * self.radius * self._step(1)

    @property
    def radial_area(self) -> Array:
        """(..., plane, span); negative where the station leans downstream towards the casing."""
        return -2 * math.pi * self.radius * self._step(0)

    @property
    def area(self) -> Array:
        """(..., plane, span)"""
        return array_namespace(self.edges).hypot(self.axial_area, self.radial_area)

    @property
    def mean_radius(self) -> Array:
        """(..., plane): the radius that halves the annulus's area."""
        return ((self.edges[..., 1, :, 0] ** 2 + self.edges[..., 1, :, -1] ** 2) / 2) ** 0.5

    def _step(self, coordinate: int) -> Array:
        return self.edges[..., coordinate, :, 1:] - self.edges[..., coordinate, :, :-1]
