"""Conservative resampling of a surface's polygons onto the span x pitch grid.

Several circles run through each band. On a circle the flow is linear across each polygon, and is integrated
exactly over each cell. Then the plane is adjusted uniformly to the mesh's own mass flow and mass averages.
The pitch is periodic from angle zero, so the result does not depend on where the periodic boundaries lie.

The radius is measured by r^2 / 2, here called the height, because axial area is then height x angle.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cnnfd.aero.annulus import CASING, HUB, Annulus, span_edges
from cnnfd.aero.averaging import MASS_FLOW, MERIDIONAL_VELOCITY, match_integrals, plane_integrals
from cnnfd.aero.machine import Grid
from cnnfd.cfd.blade_count import check_blade_count
from cnnfd.cfd.polygons import FULL_TURN, chords, expand_ranges, meridional_points, signed_area
from cnnfd.cfd.stations import axial_position
from cnnfd.errors import InputError

# This is tight enough to notice one blade in 300, and so a station that cuts a trailing edge.
COVERAGE_TOLERANCE = 3e-3
AXISYMMETRY_TOLERANCE = 0.01
CIRCLES = 128  # over the whole span

# An array of "integrands" holds the height and the angle at polygons' corners, followed by these quantities.
# The normal flux is the mass flow through the surface for a unit of axial area.
NORMAL_FLUX, DENSITY, AXIAL_FLUX, RADIAL_FLUX, PT, TT, R_VT = range(7)
AREA_WEIGHTED = slice(NORMAL_FLUX, RADIAL_FLUX + 1)
MASS_WEIGHTED = slice(PT, R_VT + 1)


class Sampled(NamedTuple):
    """One plane on the grid, before `conserving` adjusts it. All values are in SI units."""

    field: np.ndarray  # (variable, span, pitch)
    edges: np.ndarray  # (2, span + 1): the axial position and radius of the bands' edges
    integrals: np.ndarray  # (4,): the mesh's own mass flow in the whole annulus, and its mass-averaged Pt, Tt and r Vt
    uncovered: float  # the share of the plane with a hole or an overlap
    reversed_flow: float  # the share of its area in which the flow runs backwards


def sampled(surface: list[np.ndarray], blades: int, grid: Grid, upstream_blades: Sequence[int] = ()) -> Sampled:
    """Average a surface's polygons onto one passage of the grid, or refuse a surface that is not whole passages.

    The polygons carry Pt, Tt, Vx, Vt, Vr and rho, in the form that `polygons` describes. `blades` sets the pitch.
    `upstream_blades` holds the blade counts of the rows whose wakes may cross the surface.
    """
    x, r = meridional_points(surface)
    radii = r.min() + np.ptp(r) * span_edges(grid.span)
    is_flat = np.ptp(x) <= 1e-9 * np.ptp(r)
    positions = np.full(len(radii), x[0]) if is_flat else axial_position(x, r, radii)

    results = [_face_sums(polygons, is_flat) for polygons in surface]
    integrands = [corners for _, corners in results]
    area, tangential_area, reversed_area, mass_flow, *convected = np.sum([sums for sums, _ in results], axis=0)
    if not tangential_area < AXISYMMETRY_TOLERANCE * area:
        raise InputError(
            "the station is not a surface of revolution across the flow. Check it and 'axis' in the machine file"
        )
    passages = _count_passages(area, radii, blades)
    if mass_flow <= 0:
        raise InputError("the net flow is backwards. Reverse 'axis' in the machine file, for example from x to -x")

    field, coverage = _cell_averages(integrands, radii, blades, grid.pitch)
    uncovered = float(np.abs(coverage / passages - 1).mean(axis=1) @ np.diff(radii) / np.ptp(radii))
    if uncovered > 2 * COVERAGE_TOLERANCE:
        raise InputError(
            f"{uncovered:.1%} of the surface is a hole or is there twice. Move the station into the gap behind "
            "the row, and check 'blades'"
        )
    if upstream_blades and passages > 1:
        angle, flux, width = _flux_at_mid_span(integrands, radii)
        check_blade_count(angle, flux, width, passages, blades, upstream_blades)
    integrals = np.array([mass_flow * blades / passages, *np.divide(convected, mass_flow)])
    return Sampled(field, np.stack([positions, radii]), integrals, uncovered, reversed_area / area)


def conserving(planes: list[Sampled]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stack the planes, and adjust each so that its mass flow and mass averages are exactly the mesh's own.

    The results are the fields (variable, plane, span, pitch), the bands' edges (2, plane, span + 1) and the
    integrals (integral, plane). The adjustment also removes the small error of weighting cells by the modulus of the
    mass flux, which is done to keep each between its neighbours' values where the flow reverses.
    """
    fields = np.stack([plane.field for plane in planes], axis=1)
    edges = np.stack([plane.edges for plane in planes], axis=1)
    on_mesh = np.stack([plane.integrals for plane in planes], axis=1)
    on_grid = plane_integrals(fields, Annulus(edges))
    # The velocity takes up the error in mass flow, so the density stays as it is.
    meridional_velocity = on_grid[MERIDIONAL_VELOCITY] * on_mesh[MASS_FLOW] / on_grid[MASS_FLOW]
    integrals = np.vstack([on_mesh, meridional_velocity])
    return match_integrals(fields, Annulus(edges), integrals, on_grid), edges, integrals


def _count_passages(area: float, radii: np.ndarray, blades: int) -> int:
    covered = area * blades / (np.pi * (radii[CASING] ** 2 - radii[HUB] ** 2))
    passages: int = max(round(covered), 1)
    if abs(covered / passages - 1) > COVERAGE_TOLERANCE:
        raise InputError(
            f"the surface covers {covered:.3f} passages of a row of {blades} blades, which would be one passage of "
            f"{blades / covered:.1f} blades. Correct 'blades', or move the station into the gap behind the row: it "
            "may cut the blades, or lie in the next row's domain"
        )
    return passages


def _face_sums(polygons: np.ndarray, is_flat: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return sums over a set of polygons by the finite-volume rule, and the integrands at their corners.

    The sums are the axial area, the tangential area, the area with reversed flow, the mass flow, and the products of
    the mass flow with Pt, Tt and r Vt.
    """
    x, r, angle, pt, tt, vx, vt, vr, rho = polygons
    height = r * r / 2
    weights = _centroid_weights(height, angle) if len(x) > 4 else None

    def face_mean(values: np.ndarray) -> np.ndarray:
        if weights is None:
            return np.asarray(values.sum(axis=-2) * (1 / len(x)))
        return np.asarray((values * weights).sum(axis=-2))

    integrands = np.stack([height, angle, rho * vx, rho, rho * vx, rho * vr, pt, tt, r * vt])
    flow = integrands[2:]  # a view of all but the height and the angle
    axial_area = signed_area(height, angle)
    orientation = np.sign(axial_area)
    axial_area = np.abs(axial_area)
    mass_flow = face_mean(flow[AXIAL_FLUX]) * axial_area
    total_tangential_area = 0.0
    if not is_flat:
        radial_area = orientation * face_mean(r) * signed_area(angle, x)
        tangential_area = orientation * signed_area(x, r)
        mass_flow += face_mean(flow[RADIAL_FLUX]) * radial_area + face_mean(rho * vt) * tangential_area
        lean = np.divide(radial_area, axial_area, out=np.zeros_like(axial_area), where=axial_area > 0)
        flow[NORMAL_FLUX] += flow[RADIAL_FLUX] * lean
        total_tangential_area = np.abs(tangential_area).sum()
    convected = face_mean(flow[MASS_WEIGHTED]) @ mass_flow
    sums = [axial_area.sum(), total_tangential_area, axial_area[mass_flow < 0].sum(), mass_flow.sum(), *convected]
    return np.array(sums), integrands


def _centroid_weights(height: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """Return the weights (corner, polygon) that give the mean of a linear field over each polygon.

    The corners of a cut through a cell's corner crowd together, so their plain mean would be biased. Instead the
    polygon is split into a fan of triangles about its middle, which are weighted by their areas.
    """
    u = height - height.mean(axis=0)
    v = angle - angle.mean(axis=0)
    fan = np.abs(u * np.roll(v, -1, axis=0) - v * np.roll(u, -1, axis=0)) + 1e-300
    return np.asarray(((fan + np.roll(fan, 1, axis=0)) / fan.sum(axis=0) + 1 / len(height)) / 3)


def _flux_at_mid_span(integrands: list[np.ndarray], radii: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the middle angle, the normal flux and the width of each arc of the circle at mid-span."""
    height = np.array([radii[[HUB, CASING]].mean() ** 2 / 2])
    crossings = [chords(corners, height) for corners in integrands]
    start_angle, *start_flow = np.concatenate([start for _, start, _ in crossings], axis=1)
    end_angle, *end_flow = np.concatenate([end for _, _, end in crossings], axis=1)
    flux = (start_flow[NORMAL_FLUX] + end_flow[NORMAL_FLUX]) / 2
    return (start_angle + end_angle) / 2, flux, np.abs(end_angle - start_angle)


def _cell_averages(
    integrands: list[np.ndarray], radii: np.ndarray, blades: int, pitch: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the field (variable, span, pitch), and how many times the surface covers each cell (span, pitch)."""
    bands = len(radii) - 1
    edge_heights = radii**2 / 2
    per_band = max(math.ceil(CIRCLES / bands), 2)
    heights = (
        edge_heights[:-1, None] + np.diff(edge_heights)[:, None] * (np.arange(per_band) + 0.5) / per_band
    ).ravel()

    # In each cell, the length of its arcs is followed by the integrals along them of the seven integrands.
    totals: np.ndarray = np.zeros((8, bands * pitch))
    for corners in integrands:
        circle, start, end = chords(corners, heights)
        chord, column, length, values = _integrate_chords(start, end, cells_per_radian=blades * pitch / FULL_TURN)
        cell = (circle // per_band * pitch).take(chord) + column % pitch
        for total, weights in zip(totals, (length, *values), strict=True):
            total += np.bincount(cell, weights, len(total))
    totals = totals.reshape(-1, bands, pitch)
    coverage = totals[0] / per_band
    if coverage.min() <= 0:
        _fill_empty_cells(totals)

    length, sums = totals[0].clip(min=1e-300), totals[1:]
    mass_flux = sums[NORMAL_FLUX].clip(min=1e-300)
    mass = sums[DENSITY].clip(min=1e-300)
    radius = (radii[1:, None] + radii[:-1, None]) / 2
    field = [
        sums[PT] / mass_flux,
        sums[TT] / mass_flux,
        sums[AXIAL_FLUX] / mass,
        sums[R_VT] / (mass_flux * radius),
        sums[RADIAL_FLUX] / mass,
        mass / length,
    ]
    return np.stack(field), coverage


def _integrate_chords(
    start: np.ndarray, end: np.ndarray, cells_per_radian: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Split chords, whose ends are as `chords` gives them, into arcs that each lie in one cell. `end` is overwritten.

    The results are each arc's chord, its cell's number counted round from angle zero and its length in cells, each
    as (arc,), and the integrals along it, as (integrand, arc).
    """
    start_position, start_flow = start[0] * cells_per_radian, start[1:]
    end_position, end_flow = end[0] * cells_per_radian, end[1:]
    low, high = np.minimum(start_position, end_position), np.maximum(start_position, end_position)
    first_column = np.floor(low).astype(np.int64)
    column_counts = np.where(high > low, np.ceil(high).astype(np.int64) - first_column, 0)
    chord, column = expand_ranges(first_column, column_counts)
    left = np.maximum(low.take(chord), column)
    right = np.minimum(high.take(chord), column + 1)
    length = right - left

    # The flow is linear along a chord, so an arc's mean is the value at its middle. The large arrays are reused.
    origin = start_position.take(chord)
    values = np.subtract(end_flow, start_flow, out=end_flow).take(chord, axis=1)
    values *= ((left + right) / 2 - origin) / (end_position.take(chord) - origin)
    values += start_flow.take(chord, axis=1)
    np.abs(values[NORMAL_FLUX], out=values[NORMAL_FLUX])
    values[NORMAL_FLUX] += 1e-9  # a cell at rest gets its area average
    values[AREA_WEIGHTED] *= length
    values[MASS_WEIGHTED] *= values[NORMAL_FLUX]
    return chord, column, length, values


def _fill_empty_cells(totals: np.ndarray) -> None:
    """Give each empty cell the totals of the next band towards mid-span. A faceted wall can leave such cells."""
    lengths = totals[0]
    bands = len(lengths)
    for towards_wall in (range(bands // 2, bands), range(bands // 2, -1, -1)):
        for inner, outer in pairwise(towards_wall):
            totals[:, outer] = np.where(lengths[outer] > 0, totals[:, outer], totals[:, inner])
