"""Conservative resampling of a surface's polygons onto the span x pitch grid.

Each polygon is a fan of triangles on which the flow is linear. Every triangle is clipped exactly against
the cells that it touches, in coordinates where area is the true axial area. The pitch is periodic from
angle zero, so the result does not depend on where the mesh's periodic boundaries lie.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cnnfd.aero.annulus import Annulus, span_edges
from cnnfd.aero.averaging import match_integrals, plane_integrals
from cnnfd.aero.machine import Grid
from cnnfd.cfd.cutting import axial_position
from cnnfd.errors import InputError

# Tight enough to notice one blade in 300, and so a station that cuts a trailing edge.
COVERAGE_TOLERANCE = 3e-3
AXISYMMETRY_TOLERANCE = 0.01

NEXT = [1, 2, 0]  # each corner's successor round a triangle


@dataclass(frozen=True)
class Facets:
    """The mesh's own faces: each one's mean flow, area and mass flow, and the triangles that fill them."""

    flow: np.ndarray  # (3, face): Pt, Tt, r Vt
    axial_area: np.ndarray
    mass_flow: np.ndarray
    triangles: np.ndarray  # (quantity, corner, triangle): see `_polygon_facets`

    def integrals(self, passages_per_turn: float) -> np.ndarray:
        """Mass flow and mass-averaged Pt, Tt and r Vt, by the finite-volume rule: face value x face flux."""
        total = self.mass_flow.sum()
        return np.array([total * passages_per_turn, *(self.flow @ self.mass_flow / total)])


def resample(surface: list[np.ndarray], blades: int, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The field (variable, span, pitch) and the bands' edges (2, span + 1) of one plane."""
    x, r = np.concatenate([polygons[:2].reshape(2, -1) for polygons in surface], axis=1)
    radii = r.min() + np.ptp(r) * span_edges(grid.span)
    edges = np.stack([axial_position(x, r, radii), radii])
    facets = _facets(surface)
    passages = _passages(facets, radii, blades)
    if facets.mass_flow.sum() <= 0:
        raise InputError("the net flow is backwards. Reverse 'axis' in the machine file, such as x to -x")
    field = _cell_averages(facets.triangles, radii, blades, grid.pitch)[:, None]

    # Weighting by the flux's modulus keeps each cell between its neighbours' values where the flow
    # reverses; the small debt that this leaves is settled over the whole plane.
    annulus = Annulus(edges[:, None])
    target = plane_integrals(field, annulus)
    exact = facets.integrals(blades / passages)
    target[4] *= exact[0] / target[0]  # keeps the density as it is
    target[:4, 0] = exact
    return match_integrals(field, annulus, target)[:, 0], edges


def _facets(surface: list[np.ndarray]) -> Facets:
    parts = zip(*map(_polygon_facets, surface), strict=True)
    flow, area, mass_flow, triangles = (np.concatenate(part, axis=-1) for part in parts)
    if np.abs(area[1]).sum() > AXISYMMETRY_TOLERANCE * area[0].sum():
        raise InputError(
            "the surface is no surface of revolution across the flow. Check the station and 'axis' in the machine file"
        )
    return Facets(flow, area[0], mass_flow, triangles)


def _polygon_facets(polygons: np.ndarray) -> tuple[np.ndarray, ...]:
    x, r, angle, pt, tt, vx, vt, vr, rho = polygons
    real = (polygons[:3] != polygons[:3, :, :1]).any(axis=0)  # padding repeats the first corner
    real[:, 0] = True
    weight = real / real.sum(axis=1, keepdims=True)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray((values * weight).sum(axis=-1))

    def enclosed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        step = np.roll(second, -1, axis=1) - np.roll(second, 1, axis=1)
        return np.asarray(((first - first[:, :1]) * step).sum(axis=1) / 2)

    axial = enclosed(r**2 / 2, angle)
    sense = np.sign(axial)
    axial, radial, tangential = sense * [axial, mean(r) * enclosed(angle, x), enclosed(x, r)]
    mass_flow = mean(rho * vx) * axial + mean(rho * vr) * radial + mean(rho * vt) * tangential

    lean = np.divide(radial, axial, out=np.zeros_like(axial), where=axial > 0)
    flux = rho * (vx + vr * lean[:, None])
    corners = np.stack([r**2 / 2, angle, flux, rho, rho * vx, rho * vr, pt, tt, r * vt])
    centres = np.broadcast_to(mean(corners)[..., None], corners.shape)
    triangles = np.stack([centres, corners, np.roll(corners, -1, axis=-1)], axis=1)
    return mean(corners[6:]), np.stack([axial, tangential]), mass_flow, triangles.reshape(len(corners), 3, -1)


def _passages(facets: Facets, radii: np.ndarray, blades: int) -> int:
    covered = facets.axial_area.sum() * blades / (np.pi * (radii[-1] ** 2 - radii[0] ** 2))
    passages = max(round(covered), 1)
    if abs(covered / passages - 1) > COVERAGE_TOLERANCE:
        raise InputError(
            f"the surface covers {covered:.3f} passages of a row of {blades} blades (one passage of "
            f"{blades / covered:.1f}). Correct 'blades', or move the station into the gap behind the row"
        )
    return int(passages)


def _cell_averages(triangles: np.ndarray, radii: np.ndarray, blades: int, pitch: int) -> np.ndarray:
    bands = len(radii) - 1
    band_edges = radii**2 / 2
    height, across = triangles[0], triangles[1] * (blades * pitch / (2 * np.pi))  # a cell is 1 across
    index, band, column = _touching(height, across, band_edges)
    area, weights = _clip_to_unit_square(
        (height.take(index, axis=1) - band_edges[band]) / np.diff(band_edges)[band],
        across.take(index, axis=1) - column,
    )
    flux, *pieces = ((values.take(index, axis=1) * weights).sum(axis=0) for values in triangles[2:])
    cell = band * pitch + column % pitch

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, bands * pitch).reshape(bands, pitch)

    if total(area).min() < 0.01:
        raise InputError("the surface has a hole in it. Move the station into the gap behind the row")
    rho, axial_flux, radial_flux = (total(area * values) / total(area) for values in pieces[:3])
    carrier = area * (np.abs(flux) + 1e-9 * np.abs(flux).mean())
    pt, tt, angular_momentum = (total(carrier * values) / total(carrier) for values in pieces[3:])
    radius = (radii[1:, None] + radii[:-1, None]) / 2
    return np.stack([pt, tt, axial_flux / rho, angular_momentum / radius, radial_flux / rho, rho])


def _touching(height: np.ndarray, across: np.ndarray, band_edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Triangle, band and column of every cell within a triangle's bounding box."""
    first_band = np.searchsorted(band_edges[1:-1], height.min(axis=0), side="right")
    bands = np.maximum(np.searchsorted(band_edges[1:-1], height.max(axis=0)) - first_band + 1, 0)
    first_column = np.floor(across.min(axis=0)).astype(int)
    columns = np.ceil(across.max(axis=0)).astype(int) - first_column
    counts = bands * columns
    index = np.repeat(np.arange(len(counts)), counts)
    band, column = np.divmod(np.arange(len(index)) - (np.cumsum(counts) - counts)[index], columns[index])
    return index, first_band[index] + band, first_column[index] + column


def _clip_to_unit_square(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each triangle's area inside the unit square, and the barycentric weights of that part's centroid.

    `u` and `v` are (corner, triangle). By Green's theorem the area is the integral of v du round the
    outline, once both are clamped to the square. Along an edge that is a flat, a ramp and a flat.
    """
    du, dv = u[NEXT] - u, v[NEXT] - v
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = u - v * (du / dv), u + (1 - v) * (du / dv)  # u where the edge meets v = 0 and v = 1
        slope = np.where(du == 0, 0, dv / du)
    start, end = np.clip(u, 0, 1), np.clip(u[NEXT], 0, 1)
    left, right = np.minimum(start, end), np.maximum(start, end)
    # fmin and fmax pass over the NaN of an edge that runs along a side.
    ramp_left, ramp_right = (np.fmax(np.fmin(pick(low, high), right), left) for pick in (np.fmin, np.fmax))
    knots = [(a, np.clip(v + (a - u) * slope, 0, 1)) for a in (left, ramp_left, ramp_right, right)]
    area, u_moment, v_moment = np.zeros((3, *u.shape))
    for (a0, b0), (a1, b1) in pairwise(knots):
        width, total = a1 - a0, b0 + b1
        area += width * total
        u_moment += width * (a0 * (total + b0) + a1 * (total + b1))
        v_moment += width * (total * total - b0 * b1)
    area, u_moment, v_moment = ((np.sign(du) * part).sum(axis=0) for part in (area, u_moment, v_moment))

    whole = du[0] * dv[1] - dv[0] * du[1]
    solid = (np.abs(area) > 1e-12) & (whole != 0)
    centre_u, centre_v = (moment / np.where(solid, 3 * area, 1) for moment in (u_moment, v_moment))
    weights = (du * (centre_v - v) - dv * (centre_u - u))[NEXT] / np.where(solid, whole, 1)
    return np.where(solid, np.abs(area) / 2, 0), np.clip(weights, 0, 1)
