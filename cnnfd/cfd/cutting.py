"""Finds a station's surface in a solution, as polygons that carry the flow at their corners.

A set of polygons is an array (9, polygon, corner): x, r and angle, then Pt, Tt, Vx, Vt, Vr and rho.
Cuts interpolate in cylindrical coordinates, so that points on the hub and casing stay on them.
"""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from cnnfd.aero.machine import Line, Machine, NamedSurface
from cnnfd.cfd.solution import Region, Zone
from cnnfd.cfd.variables import read_variables
from cnnfd.errors import InputError, did_you_mean, listing

# A block's face this close to a station, as a share of its height, is that station: typed positions are
# rounded, and one that overshot a mixing plane would lose the wakes.
FACE_TOLERANCE = 1e-3

CORNERS = np.array(list(product((0, 1), repeat=3)))
EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (a ^ b).bit_count() == 1])


class Cutter:
    def __init__(self, zones: list[Zone], machine: Machine) -> None:
        self.zones = zones
        self.machine = machine
        self._sides = [
            (zone, [(face, zone.cylindrical(machine.axis, face)) for face in _faces(zone)])
            for zone in zones
            if zone.is_volume
        ]

    def surface(self, plane: int) -> list[np.ndarray]:
        """Sets of polygons that together make up the plane."""
        station = self.machine.stations[plane]
        if isinstance(station, NamedSurface):
            return self._named(station.zone)
        if not self._sides:
            raise InputError(
                "the file holds only surfaces, so give the station as {zone: NAME} with one of "
                + listing(zone.name for zone in self.zones)
            )
        if isinstance(station, str):
            return self._interface(self.machine.plane_rows[plane].name, downstream=plane > 0)
        if isinstance(station, Line):
            (x_hub, r_hub), (x_casing, r_casing) = station.hub, station.casing
            lean = (x_casing - x_hub) / (r_casing - r_hub)
            position = x_hub - lean * r_hub
        else:
            position, lean = station, 0.0
        # Stations are in the file's coordinates; ours run with the flow.
        sense = -1 if self.machine.axis.startswith("-") else 1
        return self._along(sense * position, sense * lean, sense)

    def _named(self, name: str) -> list[np.ndarray]:
        surfaces = [({zone.name, zone.family or zone.name}, zone, zone.whole) for zone in self.zones]
        surfaces = [surface for surface in surfaces if not surface[1].is_volume]
        surfaces += [(names, zone, region) for zone in self.zones for names, region in zone.patches]
        if found := [self._face(zone, region) for names, zone, region in surfaces if name in names]:
            return found
        known = sorted({known for names, _, _ in surfaces for known in names})
        if not known:
            raise InputError(f"the file has no surface '{name}', nor any other: give an axial position")
        raise InputError(f"the file has no surface '{name}', only {listing(known)}.{did_you_mean(name, known)}")

    def _interface(self, row: str, downstream: bool) -> list[np.ndarray]:
        """The row's last (or first) face, with those of its other blocks that continue it."""
        faces = [
            (zone, face, nodes)
            for zone, sides in self._sides
            if row in (zone.name, zone.family)
            for face, nodes in sides
        ]
        if not faces:
            raise InputError(
                f"'interface' needs a zone or family named '{row}', and the zones are "
                f"{listing(zone.name for zone in self.zones)}. Give the station's position instead"
            )
        end = (max if downstream else min)((nodes for _, _, nodes in faces), key=lambda n: n[0].mean())
        tolerance = FACE_TOLERANCE * np.ptp(end[1])
        return [
            self._face(zone, face)
            for zone, face, nodes in faces
            if np.abs(nodes[0] - axial_position(end[0], end[1], nodes[1])).max() <= tolerance
        ]

    def _along(self, position: float, lean: float, sense: int) -> list[np.ndarray]:
        """The cone x = position + lean r. Where it is a face between blocks, the upstream side."""
        upstream, downstream = [], []
        for zone, sides in self._sides:
            distances = [nodes[0] - position - lean * nodes[1] for _, nodes in sides]
            tolerance = FACE_TOLERANCE * max(np.ptp(nodes[1]) for _, nodes in sides)
            nearest = int(np.argmin([np.abs(distance).max() for distance in distances]))
            lowest, highest = min(d.min() for d in distances), max(d.max() for d in distances)
            if np.abs(distances[nearest]).max() <= tolerance:
                if lowest + highest < 0:
                    upstream.append(self._face(zone, sides[nearest][0]))
                else:
                    downstream.append((zone, sides[nearest][0]))
            elif lowest < 0 <= highest:
                upstream.append(self._cut(zone, position, lean))
        if found := upstream or [self._face(zone, face) for zone, face in downstream]:
            return found
        extent = sense * np.concatenate([n[0].ravel() for _, sides in self._sides for _, n in sides])
        raise InputError(
            f"the station misses the mesh, which runs from {extent.min():.6g} to {extent.max():.6g} m along "
            f"{self.machine.axis[-1]}. Correct its position or 'axis' in the machine file"
        )

    def _nodes(self, zone: Zone, region: Region) -> np.ndarray:
        points = zone.cylindrical(self.machine.axis, region)
        if not np.isfinite(points).all():
            raise InputError(f"the grid of zone '{zone.name}' holds NaN or infinity. Export it again")
        flow = read_variables(zone, region, points[2], self.machine.axis, self.machine.fluid)
        return np.concatenate([points, flow])

    def _face(self, zone: Zone, region: Region) -> np.ndarray:
        nodes = self._nodes(zone, region).squeeze()
        if nodes.ndim != 3:
            raise InputError(f"the part of zone '{zone.name}' that is named is no surface. Name another")
        quads = np.stack([nodes[:, :-1, :-1], nodes[:, 1:, :-1], nodes[:, 1:, 1:], nodes[:, :-1, 1:]], axis=-1)
        return _unwrapped(quads.reshape(len(nodes), -1, 4))

    def _cut(self, zone: Zone, position: float, lean: float) -> np.ndarray:
        x, r, _ = zone.cylindrical(self.machine.axis, zone.whole)
        behind = x - position - lean * r >= 0
        cells_shape = np.array(behind.shape) - 1
        corners_behind = sum(
            behind[tuple(map(slice, corner, corner + cells_shape))].astype(np.uint8) for corner in CORNERS
        )
        cells = np.argwhere(corners_behind % 8 > 0)
        first = cells.min(axis=0)
        nodes = self._nodes(zone, tuple(map(slice, first, cells.max(axis=0) + 2)))
        i, j, k = np.moveaxis((cells - first)[:, None] + CORNERS, -1, 0)
        hexahedra = _unwrapped(nodes[:, i, j, k])
        return _slice_cells(hexahedra, hexahedra[0] - position - lean * hexahedra[1])


def axial_position(x: np.ndarray, r: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Where the surface of revolution through the points (x, r) lies at `radius`."""
    order = np.argsort(r, axis=None)
    return np.asarray(np.interp(radius, r.ravel()[order], x.ravel()[order]))


def _faces(zone: Zone) -> Iterator[Region]:
    for direction, size in enumerate(zone.shape):
        for index in (0, size - 1):
            yield (*zone.whole[:direction], index, *zone.whole[direction + 1 :])


def _unwrapped(corners: np.ndarray) -> np.ndarray:
    """Puts each polygon's or cell's corners on the same turn of the angle."""
    corners[2] -= 2 * np.pi * np.round((corners[2] - corners[2, :, :1]) / (2 * np.pi))
    return corners


def _slice_cells(cells: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """The polygon where each cell's `distance` is zero; those with fewer corners repeat their first."""
    start, end = distance[:, EDGES[:, 0]], distance[:, EDGES[:, 1]]
    crossed = (start >= 0) != (end >= 0)
    share = start / np.where(crossed, start - end, 1)
    points = cells[:, :, EDGES[:, 0]] * (1 - share) + cells[:, :, EDGES[:, 1]] * share
    counts = crossed.sum(axis=1, keepdims=True)
    radial, tangential = points[1:3] - (points[1:3] * crossed).sum(axis=-1, keepdims=True) / counts
    order = np.argsort(np.where(crossed, np.arctan2(tangential, radial), np.inf), axis=1)[:, : counts.max()]
    order = np.where(np.arange(order.shape[1]) < counts, order, order[:, :1])
    return np.take_along_axis(points, order[None], axis=-1)
