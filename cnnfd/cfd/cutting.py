"""From the cells near a station to polygons on it, which carry the flow at their corners.

A set of polygons is an array (quantity, corner, polygon): x, r and angle, then any flow variables.
Cuts interpolate in cylindrical coordinates, so that points on the hub and casing stay on them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from cnnfd.cfd.clouds import triangulated
from cnnfd.cfd.mesh import Cells, Cloud, Selection
from cnnfd.cfd.stations import ON_SURFACE, Placed, Search, Station
from cnnfd.cfd.variables import Recipe, State

MOSTLY = 0.9


@dataclass
class Piece:
    """One zone's cells or faces at one station."""

    placed: Placed
    blocks: list[Cells]
    cartesian: np.ndarray  # (3, node)
    given: dict[str, np.ndarray] = field(default_factory=dict)  # at the nodes, or at the cells block by block
    recipe: Recipe | None = None

    @cached_property
    def points(self) -> np.ndarray:
        """(3, node): x, r and angle."""
        x, first, second = self.cartesian
        return np.stack([x, np.sqrt(first**2 + second**2), np.arctan2(second, first)])

    def distance(self, station: Station) -> np.ndarray:
        return np.asarray(self.points[0] - (station.positions[0] if station.is_flat else station.axial(self.points[1])))

    def reaches(self, station: Station, upstream: bool) -> bool:
        """Whether it has cells on that side of the station."""
        return not self.placed.zone.mesh.is_volume or bool(
            ((-1 if upstream else 1) * self.distance(station)).max() > station.tolerance
        )

    def state(self) -> State:
        assert self.recipe
        _, first, second = self.cartesian
        if self.placed.zone.at_cells:
            first, second = (
                np.concatenate([a[cells.corners].mean(axis=0) for cells in self.blocks]) for a in (first, second)
            )
        return State.of(self.recipe, self.given, first, second, self.placed.machine.axis)

    def polygons(
        self, station: Station, flow: np.ndarray | None, blades: int, upstream: bool = True
    ) -> list[np.ndarray]:
        """`flow` is (variable, node or cell). On a face between two cells it is that of the `upstream` one."""
        points, x = self.points, self.points[0]
        corrections: Sequence[np.ndarray | None] = [None] * len(self.blocks)
        if flow is not None and self.placed.zone.at_cells:
            flow, corrections = _at_nodes(flow, self.blocks, len(x))
        nodes = points if flow is None else np.concatenate([points, flow])
        if isinstance(self.placed.zone.mesh, Cloud):
            return [triangulated(nodes, blades)]
        wraps, found = np.ptp(points[2]) > np.pi, []
        distance = (
            _snapped(self.distance(station), self.blocks, station.tolerance, upstream)
            if self.placed.zone.mesh.is_volume
            else x
        )
        for cells, correction in zip(self.blocks, corrections, strict=True):
            if cells.edges is None:
                sets = [(np.arange(len(cells.numbers)), _unwrapped(nodes[:, cells.corners], wraps))]
            else:
                sets = list(_sliced(nodes, cells, distance, distance >= 0 if upstream else distance > 0, wraps))
            for which, polygons in sets:
                if correction is not None:
                    polygons[3:] += correction[:, None, which]
                found.append(polygons)
        return found


def pieces_at(stations: list[Station], with_flow: bool = True) -> list[list[Piece]]:
    """For each station. A zone is visited once, and each of its arrays is read once for all the stations."""
    found: list[list[Piece]] = [[] for _ in stations]
    visits: dict[Placed, list[int]] = {}
    for index, station in enumerate(stations):
        for placed in station.zones:
            visits.setdefault(placed, []).append(index)
    for placed, own in visits.items():
        selections = dict(zip(own, _selections(placed, [stations[index] for index in own]), strict=True))
        if not (chosen := {index: selection for index, selection in selections.items() if selection}):
            continue
        nodes = [selection.nodes for selection in chosen.values()]
        points = np.split(
            np.stack(placed.cartesian(np.concatenate(nodes))), np.cumsum([len(n) for n in nodes])[:-1], axis=1
        )
        pieces = [
            Piece(placed, selection.blocks, own_points)
            for selection, own_points in zip(chosen.values(), points, strict=True)
        ]
        if with_flow:
            places = (
                [np.concatenate([cells.numbers for cells in s.blocks]) for s in chosen.values()]
                if placed.zone.at_cells
                else nodes
            )
            recipe = Recipe.of(placed.zone, placed.machine)
            given, ends = recipe.read(np.concatenate(places), placed.machine.files), np.cumsum([0, *map(len, places)])
            for piece, start, end in zip(pieces, ends, ends[1:], strict=False):
                piece.given, piece.recipe = {name: values[start:end] for name, values in given.items()}, recipe
        for index, piece in zip(chosen, pieces, strict=True):
            found[index].append(piece)
    return found


def _selections(placed: Placed, stations: list[Station]) -> Sequence[Selection | None]:
    zone, axis = placed.zone, placed.machine.axis
    if not zone.mesh.is_volume:
        return [_on_surface(placed, station) for station in stations]
    assert not isinstance(zone.mesh, Cloud)
    along = "xyz".index(axis[-1])
    # Single precision is ample for finding the cells, and halves the memory that is scanned.
    axial = zone.coordinates[along].read().astype(np.float32)
    if (factor := placed.scale * (-1 if axis.startswith("-") else 1)) != 1:
        axial *= factor
    across = cache(lambda: [stored.read() for index, stored in enumerate(zone.coordinates) if index != along])
    searches, (low, high) = [Search(station, placed, axial, across) for station in stations], placed.extent[0]
    # A sample bounds the zone only roughly, but spares the exact search for most stations.
    slack = (high - low) / 2 + max(station.span for station in stations) / 10
    is_near = [search.band[0] <= high + slack and search.band[1] >= low - slack for search in searches]
    near = iter(
        zone.mesh.near(axial, [s for s, own in zip(searches, is_near, strict=True) if own], zone.at_cells)
        if any(is_near)
        else ()
    )
    return [next(near) if own else None for own in is_near]


def _on_surface(placed: Placed, station: Station) -> Selection | None:
    selection = placed.zone.mesh.faces()
    is_cloud = isinstance(placed.zone.mesh, Cloud)
    if station.is_whole_zones:
        return selection if selection.blocks or is_cloud else None
    x, r = placed.meridional(selection.nodes)
    is_on = np.abs(x - station.axial(r)) <= ON_SURFACE * station.span
    if is_cloud:
        return Selection(selection.nodes[is_on], []) if is_on.any() else None
    kept = [(cells, is_on[cells.corners].all(axis=0)) for cells in selection.blocks]
    blocks = [Cells(cells.numbers[own], cells.corners[:, own], None) for cells, own in kept if own.any()]
    return Selection(selection.nodes, blocks) if blocks else None


def _at_nodes(flow: np.ndarray, blocks: list[Cells], count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Means of the cells round each node, and what each cell's own value has over the mean of its corners.

    Interpolating the first and adding the second is smooth along the flow, and keeps the wakes' full depth.
    """
    parts = np.split(flow, np.cumsum([len(cells.numbers) for cells in blocks])[:-1], axis=1)
    totals = np.zeros((len(flow) + 1, count))
    for cells, values in zip(blocks, parts, strict=True):
        corners = cells.corners.ravel()
        totals[0] += np.bincount(corners, minlength=count)
        for total, own in zip(totals[1:], values, strict=True):
            total += np.bincount(corners, np.tile(own, len(cells.corners)), count)
    nodal = totals[1:] / totals[0].clip(1)
    return nodal, [
        values - nodal.take(cells.corners, axis=1).mean(axis=1) for cells, values in zip(blocks, parts, strict=True)
    ]


def _snapped(distance: np.ndarray, blocks: list[Cells], tolerance: float, upstream: bool) -> np.ndarray:
    """Zero for the nodes within the tolerance, if they are a whole layer: a block's face or a mixing plane."""
    is_near = np.abs(distance) <= tolerance
    if not is_near.any():
        return distance
    is_before = distance < -tolerance if upstream else distance > tolerance
    ending = passing = 0
    for cells in blocks:
        starts = is_before[cells.corners].any(axis=0)
        passes = (~is_before & ~is_near)[cells.corners].any(axis=0)
        ending, passing = (
            ending + (starts & ~passes & is_near[cells.corners].any(axis=0)).sum(),
            passing + (starts & passes).sum(),
        )
    return np.where(is_near, 0.0, distance) if ending >= MOSTLY * (ending + passing) else distance


def _unwrapped(corners: np.ndarray, wraps: bool) -> np.ndarray:
    """Puts each polygon's corners on the same turn of the angle."""
    if wraps:
        corners[2] -= 2 * np.pi * np.round((corners[2] - corners[2, :1]) / (2 * np.pi))
    return corners


def _sliced(
    nodes: np.ndarray, cells: Cells, distance: np.ndarray, is_behind: np.ndarray, wraps: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Which cells are crossed, and the polygons in them, a number of corners at a time."""
    assert cells.edges is not None
    sides = is_behind[cells.corners]
    is_crossed = sides[cells.edges[:, 0]] != sides[cells.edges[:, 1]]  # (edge, cell)
    counts = is_crossed.sum(axis=0)
    for count in np.flatnonzero(np.bincount(counts)[3:]) + 3:
        which = np.flatnonzero(counts == count)
        crossed, corners = (a if len(which) == len(counts) else a[:, which] for a in (is_crossed, cells.corners))
        edges = np.flatnonzero(crossed[:, 0])
        # A plane between two layers of a block crosses the same edges of every cell.
        if is_alike := bool(crossed[edges].all()):
            start, end = corners[cells.edges[edges].T]
        else:
            edge = np.nonzero(crossed.T)[1].reshape(-1, count).T
            start, end = (corners[cells.edges[edge, side], np.arange(len(which))] for side in (0, 1))
        before, step = nodes.take(start, axis=1), nodes.take(end, axis=1)
        step -= before
        if wraps:
            step[2] -= 2 * np.pi * np.round(step[2] / (2 * np.pi))
        near = distance[start]
        step *= near / (near - distance[end])
        polygons = _unwrapped(np.add(before, step, out=step), wraps)
        yield which, polygons if count == 3 else _in_order(polygons, is_alike)


def _in_order(polygons: np.ndarray, is_alike: bool) -> np.ndarray:
    """Corners by their bearing from the polygon's middle."""
    radial, tangential = polygons[1:3] - polygons[1:3].mean(axis=1, keepdims=True)
    if is_alike:
        size = np.ptp(radial, axis=0) * np.ptp(tangential, axis=0)
        order = np.argsort(np.arctan2(tangential[:, size.argmax()], radial[:, size.argmax()]))
        turn = radial[order] * tangential[np.roll(order, -1)] - tangential[order] * radial[np.roll(order, -1)]
        if (turn >= 0).all():
            return polygons[:, order]
    order = np.argsort(np.arctan2(tangential, radial), axis=0) * polygons.shape[2] + np.arange(polygons.shape[2])
    return polygons.reshape(len(polygons), -1).take(order, axis=1)
