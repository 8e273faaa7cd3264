"""The grid on the planes: bands from hub to casing, each cut into equal cells round one pitch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from cnnfd.aero.gas import Array

AXIAL, RADIAL = 0, 1  # places on the coordinate axis of the bands' edges
HUB, CASING = 0, -1  # places on the span axis


def span_edges(count: int) -> np.ndarray:
    """Return the edges of `count` bands as fractions of span, with the shape (count + 1,).

    Edge j is at (1 - cos(pi j / count)) / 2, which clusters the bands at both walls.
    """
    return (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2


def span_centres(count: int) -> np.ndarray:
    """Return the middles of `count` bands as fractions of span, with the shape (count,)."""
    edges = span_edges(count)
    return (edges[1:] + edges[:-1]) / 2


@dataclass(frozen=True)
class Annulus:
    """The geometry of the planes' bands.

    A band is the conical ring between two neighbouring edges, which differ by dx axially and by dr radially.
    Areas are those of the whole ring, not of one passage.
    """

    edges: Array  # (..., 2, plane, span + 1): axial position and radius, in m

    def __getitem__(self, cases: Any) -> "Annulus":
        """Return the geometry of some of the cases, by indexing the leading axes."""
        return Annulus(self.edges[cases])

    @property
    def radius(self) -> Array:
        """The radius r of each band's middle, in m, with the shape (..., plane, span)."""
        radius = self.edges[..., RADIAL, :, :]
        return (radius[..., 1:] + radius[..., :-1]) / 2

    @property
    def axial_area(self) -> Array:
        """The axial component of each band's area, 2 pi r dr, in m^2, with the shape (..., plane, span)."""
        return 2 * math.pi * self.radius * self._step(RADIAL)

    @property
    def radial_area(self) -> Array:
        """The radial component of each band's area, -2 pi r dx, in m^2, with the shape (..., plane, span).

        It is negative where the station leans downstream towards the casing.
        """
        return -2 * math.pi * self.radius * self._step(AXIAL)

    @property
    def area(self) -> Array:
        """The magnitude of each band's area, in m^2, with the shape (..., plane, span)."""
        return array_namespace(self.edges).hypot(self.axial_area, self.radial_area)

    @property
    def mean_radius(self) -> Array:
        """The radius that halves the annulus's area, sqrt((r_hub^2 + r_casing^2) / 2), in m, as (..., plane)."""
        hub = self.edges[..., RADIAL, :, HUB]
        casing = self.edges[..., RADIAL, :, CASING]
        return ((hub**2 + casing**2) / 2) ** 0.5

    def _step(self, coordinate: int) -> Array:
        return self.edges[..., coordinate, :, 1:] - self.edges[..., coordinate, :, :-1]
