"""Measuring how much of a circle about the axis lies in the mesh, at the hub, at mid-span and at the casing."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnnfd.cfd.cutting import ZonePiece, pieces_at
from cnnfd.cfd.polygons import ANGLE, FULL_TURN, RADIUS, chords, meridional_points
from cnnfd.cfd.stations import PlacedZone, Station, at_position

SPANS = np.array([0.12, 0.5, 0.88])  # of the circles; the outer two stay clear of fillets and tip gaps
NEAR_HUB, MID_SPAN, NEAR_CASING = range(len(SPANS))
STATIONS_AT_ONCE = 50  # in one pass over the mesh
SMALLEST_BREAK = 2e-5  # rad; a narrower break between two arcs is round-off


class Ring(NamedTuple):
    """The part of one circle that lies in the mesh."""

    x: float  # m
    radius: float  # m
    share: float  # of a full turn
    arcs: int  # the number of separate arcs that it is in


def sweep(volumes: list[PlacedZone], positions: np.ndarray) -> list[list[Ring]]:
    """Return the three rings at each of the axial `positions` (m), leaving out positions that miss the mesh."""
    found = []
    for batch in np.array_split(positions, len(positions) // STATIONS_AT_ONCE + 1):
        # A tiny span gives a tiny tolerance, so that no station is moved onto a nearby layer of nodes.
        stations = [replace(at_position(volumes, float(x)), span=1e-6) for x in batch]
        for station, pieces in zip(stations, pieces_at(stations, with_flow=False), strict=True):
            rings = rings_at(station, pieces)
            if rings:
                found.append(rings)
    return found


def rings_at(station: Station, pieces: list[ZonePiece]) -> list[Ring]:
    """Return the rings at SPANS on one station, or an empty list if it does not meet the mesh at mid-span."""
    surface = [polygons for piece in pieces for polygons in piece.polygons(station, flow=None, blades=1)]
    if not surface:
        return []
    x, r = meridional_points(surface)
    radii = r.min() + np.ptp(r) * SPANS
    crossings = [chords(polygons[RADIUS : ANGLE + 1], radii) for polygons in surface]
    circles = np.concatenate([circle for circle, _, _ in crossings])
    starts = np.concatenate([start.ravel() for _, start, _ in crossings])
    ends = np.concatenate([end.ravel() for _, _, end in crossings])
    rings = []
    for index, radius in enumerate(radii):
        start, end = starts[circles == index], ends[circles == index]
        share = float(np.abs(end - start).sum() / FULL_TURN)
        rings.append(Ring(float(x.mean()), float(radius), share, _count_arcs(start, end)))
    return rings if rings[MID_SPAN].share > 0 else []


def _count_arcs(start: np.ndarray, end: np.ndarray) -> int:
    """Return the number of separate arcs that chords between these angles make up."""
    low = np.minimum(start, end) % FULL_TURN
    high = low + np.abs(end - start)
    order = np.argsort(low)
    low = low[order]
    reached = np.maximum.accumulate(high[order])
    next_low = np.append(low[1:], low[:1] + FULL_TURN)
    return max(int((next_low - reached > SMALLEST_BREAK).sum()), 1)
