"""Conservative resampling of a surface's polygons onto the span x pitch grid.

Several circles run through each band. On a circle the flow is linear across each polygon, and is integrated
exactly over each cell; then the plane is adjusted evenly to the mesh's own mass flow and mass averages.
The pitch is periodic from angle zero, so the result does not depend on where the periodic boundaries lie.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cnnfd.aero.annulus import Annulus, span_edges
from cnnfd.aero.averaging import match_integrals, plane_integrals
from cnnfd.aero.machine import Grid
from cnnfd.cfd.stations import curve
from cnnfd.errors import InputError

# Tight enough to notice one blade in 300, and so a station that cuts a trailing edge.
COVERAGE_TOLERANCE = 3e-3
AXISYMMETRY_TOLERANCE = 0.01
CIRCLES = 128
NARROW = 4  # passages
FAINTEST_WAKE = 0.005  # of the mass flux


class Sampled(NamedTuple):
    field: np.ndarray  # (variable, span, pitch), before it is adjusted
    edges: np.ndarray  # (2, span + 1)
    integrals: np.ndarray  # the mesh's own mass flow, and its mass-averaged Pt, Tt and r Vt
    uncovered: float  # the share of the plane with a hole or an overlap
    reversed: float  # the share of its area with reversed flow


def sampled(surface: list[np.ndarray], blades: int, grid: Grid, wakes: Sequence[int] = ()) -> Sampled:
    """`wakes` has the blade counts of the rows whose wakes may cross the surface."""
    x, r = np.concatenate([polygons[:2].reshape(2, -1) for polygons in surface], axis=1)
    radii = r.min() + np.ptp(r) * span_edges(grid.span)
    is_flat = np.ptp(x) <= 1e-9 * np.ptp(r)
    edges = np.stack([np.full(len(radii), x[0]) if is_flat else curve(x, r, radii), radii])
    sums, corners = zip(*(_facets(polygons, is_flat) for polygons in surface), strict=True)
    area, twisted, backwards, mass_flow, *carried = np.sum(sums, axis=0)
    if not twisted < AXISYMMETRY_TOLERANCE * area:
        raise InputError(
            "the surface is no surface of revolution across the flow. Check the station and 'axis' in the machine file"
        )
    covered = area * blades / (np.pi * (radii[-1] ** 2 - radii[0] ** 2))
    passages = max(round(covered), 1)
    if abs(covered / passages - 1) > COVERAGE_TOLERANCE:
        raise InputError(
            f"the surface covers {covered:.3f} passages of a row of {blades} blades (one passage of "
            f"{blades / covered:.1f}). Correct 'blades', or move the station into the gap behind the row: it may cut "
            "the blades, or lie in the next row's domain"
        )
    if mass_flow <= 0:
        raise InputError("the net flow is backwards. Reverse 'axis' in the machine file, such as x to -x")
    field, filling = _cell_averages(corners, radii, blades, grid.pitch)
    uncovered = float(np.abs(filling / passages - 1).mean(axis=1) @ np.diff(radii) / np.ptp(radii))
    if uncovered > 2 * COVERAGE_TOLERANCE:
        raise InputError(
            f"{uncovered:.1%} of the surface is a hole or is there twice. Move the station into the gap behind "
            "the row, and check 'blades'"
        )
    if wakes and passages > 1:
        _check_count(corners, radii, passages, blades, wakes)
    integrals = np.array([mass_flow * blades / passages, *np.divide(carried, mass_flow)])
    return Sampled(field, edges, integrals, uncovered, backwards / area)


def _check_count(
    sets: tuple[np.ndarray, ...], radii: np.ndarray, passages: int, blades: int, wakes: Sequence[int]
) -> None:
    """Other counts fit a wide sector too, and folding by one of them would average the wakes away."""
    ends = [chords(corners, np.array([radii[[0, -1]].mean() ** 2 / 2]))[1:] for corners in sets]
    start, end = (np.concatenate(side, axis=1) for side in zip(*ends, strict=True))
    angle, flux = (start[:2] + end[:2]) / 2
    share = np.abs(end[0] - start[0]) / np.abs(end[0] - start[0]).sum()
    ripple = flux / (share @ flux) - 1
    repeats = np.arange(1, min(4 * passages, len(angle) // 2) + 1)  # in the sector
    power = 2 * np.abs(np.exp(1j * np.outer(repeats * blades / passages, angle)) @ (share * ripple)) ** 2
    # Slower changes are inlet distortion.
    passing, is_harmonic = power * (repeats > passages / 2), repeats % passages == 0
    if passing.max(initial=0) > max(FAINTEST_WAKE**2, 20 * power[is_harmonic].sum()):
        raise InputError(
            f"the flow repeats {repeats[passing.argmax()] * blades / passages:.4g} times in a turn, and not {blades} "
            "times. Correct 'blades'"
        )
    # A multiple of the true count fits the wakes' higher harmonics. A narrow sector has no distortion to mislead.
    is_stray = ((repeats * blades)[:, None] % (passages * np.array(wakes)) != 0).all(axis=1)
    if passages <= NARROW and power[is_stray].sum() > max(FAINTEST_WAKE**2, 0.75 * power[is_harmonic].sum()):
        raise InputError(f"with {blades} blades the surface has {passages} passages, but they differ. Correct 'blades'")


def conserving(planes: list[Sampled]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields (variable, plane, span, pitch), the bands' edges, and the integrals that the fields have.

    Cells weight by the flux's modulus, which keeps each between its neighbours' values where the flow reverses.
    The small debt that this leaves is settled here too.
    """
    fields, edges, exact = (np.stack(arrays, axis=1) for arrays in list(zip(*planes, strict=True))[:3])
    have = plane_integrals(fields, Annulus(edges))
    integrals = np.vstack([exact, have[4] * exact[0] / have[0]])  # keeps the density as it is
    return match_integrals(fields, Annulus(edges), integrals, have), edges, integrals


def enclosed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each polygon's signed area in two coordinates (corner, polygon)."""
    if len(first) == 4:
        return (
            np.asarray(
                (first[2] - first[0]) * (second[3] - second[1]) - (first[3] - first[1]) * (second[2] - second[0])
            )
            / 2
        )
    return np.asarray(((first - first[0]) * (np.roll(second, -1, axis=0) - np.roll(second, 1, axis=0))).sum(axis=0) / 2)


def _facets(polygons: np.ndarray, is_flat: bool) -> tuple[np.ndarray, np.ndarray]:
    """Sums by the finite-volume rule, face value x face flux; and what is carried to the cells."""
    x, r, angle, pt, tt, vx, vt, vr, rho = polygons
    height = r * r / 2
    axial = enclosed(height, angle)
    weight: np.ndarray | float = 1 / len(x)
    if len(x) > 4:  # the corners of a cut through a cell's corner crowd together
        u, v = height - height.mean(axis=0), angle - angle.mean(axis=0)
        fan = np.abs(u * np.roll(v, -1, axis=0) - v * np.roll(u, -1, axis=0)) + 1e-300
        weight = ((fan + np.roll(fan, 1, axis=0)) / fan.sum(axis=0) + weight) / 3

    def mean(values: np.ndarray) -> np.ndarray:
        return np.asarray(values.sum(axis=-2) * weight if np.isscalar(weight) else (values * weight).sum(axis=-2))

    corners = np.stack([height, angle, rho * vx, rho, rho * vx, rho * vr, pt, tt, r * vt])
    sense, axial, twisted = np.sign(axial), np.abs(axial), 0.0
    mass_flow = mean(corners[4]) * axial
    if not is_flat:
        radial, tangential = sense * mean(r) * enclosed(angle, x), sense * enclosed(x, r)
        mass_flow += mean(corners[5]) * radial + mean(rho * vt) * tangential
        corners[2] += corners[5] * np.divide(radial, axial, out=np.zeros_like(axial), where=axial > 0)
        twisted = np.abs(tangential).sum()
    sums = [axial.sum(), twisted, axial[mass_flow < 0].sum(), mass_flow.sum(), *(mean(corners[6:]) @ mass_flow)]
    return np.array(sums), corners


def chords(corners: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where circles cross polygons, whose first quantity is a height: each one's circle, and its two ends' others."""
    height, (_, sides, count) = corners[0], corners.shape
    first, last = np.searchsorted(heights, height.min(axis=0)), np.searchsorted(heights, height.max(axis=0))
    polygon, circle = _expanded(first, last - first)
    level, flat = heights[circle], corners.reshape(len(corners), -1)
    is_above = height.take(polygon, axis=1) > level
    following, ends = np.roll(is_above, -1, axis=0), []
    for is_crossed in (following > is_above, following < is_above):
        corner = (is_crossed * np.arange(sides, dtype=np.int16)[:, None]).max(axis=0).astype(np.int64)
        start, end = corner * count + polygon, np.where(corner == sides - 1, 0, corner + 1) * count + polygon
        low = flat[0].take(start)
        share = (level - low) / (flat[0].take(end) - low)
        before, step = flat[1:].take(start, axis=1), flat[1:].take(end, axis=1)
        step -= before
        step *= share
        ends.append(np.add(before, step, out=step))
    return circle, ends[0], ends[1]


def _expanded(first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each owner `counts` times, with the numbers from its `first` upwards."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (first + counts - np.cumsum(counts)).take(owner)


def _cell_averages(
    sets: tuple[np.ndarray, ...], radii: np.ndarray, blades: int, pitch: int
) -> tuple[np.ndarray, np.ndarray]:
    """The field, and how many times each cell is covered."""
    bands, bounds = len(radii) - 1, radii**2 / 2
    per_band = max(-(-CIRCLES // bands), 2)
    heights = (bounds[:-1, None] + np.diff(bounds)[:, None] * (np.arange(per_band) + 0.5) / per_band).ravel()
    totals: np.ndarray = np.zeros((8, bands * pitch))
    for corners in sets:
        circle, start, end = chords(corners, heights)
        a, b = start[0] * (blades * pitch / (2 * np.pi)), end[0] * (blades * pitch / (2 * np.pi))  # a cell is 1 across
        low, high = np.minimum(a, b), np.maximum(a, b)
        first = np.floor(low).astype(np.int64)
        chord, column = _expanded(first, (np.ceil(high).astype(np.int64) - first) * (high > low))
        left, right = np.maximum(low.take(chord), column), np.minimum(high.take(chord), column + 1)
        length, origin = right - left, a.take(chord)
        values = np.subtract(end[1:], start[1:], out=end[1:]).take(chord, axis=1)
        values *= ((left + right) / 2 - origin) / (b.take(chord) - origin)
        values += start[1:].take(chord, axis=1)
        carrier = np.abs(values[0], out=values[0])
        carrier += 1e-9
        values[:4] *= length
        values[4:] *= carrier
        cell = (circle // per_band * pitch).take(chord) + column % pitch
        for total, weights in zip(totals, (length, *values), strict=True):
            total += np.bincount(cell, weights, len(total))
    totals = totals.reshape(-1, bands, pitch)
    filling = totals[0] / per_band
    # A faceted wall can leave a cell of its thin band empty. It takes the nearest band's flow.
    for order in (range(bands // 2, bands), range(bands // 2, -1, -1)) if filling.min() <= 0 else ():
        for inner, outer in pairwise(order):
            totals[:, outer] = np.where(totals[0, outer] > 0, totals[:, outer], totals[:, inner])
    length, carrier, rho, axial_flux, radial_flux, pt, tt, angular_momentum = totals.clip(
        min=[[[1e-300]]] * 3 + [[[-np.inf]]] * 5
    )
    radius = (radii[1:, None] + radii[:-1, None]) / 2
    field = [
        pt / carrier,
        tt / carrier,
        axial_flux / rho,
        angular_momentum / (carrier * radius),
        radial_flux / rho,
        rho / length,
    ]
    return np.stack(field), filling
