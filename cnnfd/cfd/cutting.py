"""Picking out the cells near each station, reading their flow, and cutting them into polygons on the station."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from cnnfd.cfd.flow_state import FlowState
from cnnfd.cfd.mesh.cells import CellGroup, Selection
from cnnfd.cfd.mesh.point_cloud import PointCloud
from cnnfd.cfd.polygons import ANGLE, FLOW, RADIUS, X
from cnnfd.cfd.slicing import interpolate_to_nodes, slice_cells, snap_to_layer, unwrap_angles
from cnnfd.cfd.stations import PlacedZone, Station, StationSearch
from cnnfd.cfd.triangulation import triangulate
from cnnfd.cfd.variables import VariableSet

ON_SURFACE = 0.01  # an exported surface within this share of the span of a position is the one that is meant


@dataclass
class ZonePiece:
    """The cells of one volume zone that touch one station, or the faces or points of a surface zone that lie on it."""

    placed: PlacedZone
    groups: list[CellGroup]
    cartesian: np.ndarray  # (3, node): x, y and z in m, in the machine's axes
    # The flow, if it was read. The arrays are at the nodes, or at the groups' cells in turn.
    source: VariableSet | None = None
    variables: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def cylindrical(self) -> np.ndarray:
        """The nodes' x and r in m and their angle in rad, with the shape (3, node)."""
        x, y, z = self.cartesian
        return np.stack([x, np.sqrt(y**2 + z**2), np.arctan2(z, y)])

    def distance(self, station: Station) -> np.ndarray:
        """Return how far each node lies behind the station, in m, with the shape (node,)."""
        position = station.positions[0] if station.is_flat else station.axial(self.cylindrical[RADIUS])
        return np.asarray(self.cylindrical[X] - position)

    def reaches(self, station: Station, upstream: bool) -> bool:
        """Tell whether it has cells upstream of the station, or else downstream. A surface counts on both sides."""
        if not self.placed.zone.mesh.is_volume:
            return True
        distance = self.distance(station)
        furthest = -distance.min() if upstream else distance.max()
        return bool(furthest > station.tolerance)

    def flow_state(self) -> FlowState:
        """Return the flow at the nodes, or at the cells' centres if that is where the zone has it."""
        assert self.source
        _, y, z = self.cartesian
        if self.placed.zone.at_cells:
            y, z = self._at_centres(y), self._at_centres(z)
        return FlowState.of(self.source, self.variables, y, z, self.placed.machine)

    def polygons(
        self, station: Station, flow: np.ndarray | None, blades: int, upstream: bool = True
    ) -> list[np.ndarray]:
        """Return this piece's part of the station's surface, as sets of polygons (quantity, corner, polygon).

        `flow` (variable, node or cell) is interpolated to the corners; None gives the geometry alone. `blades` is
        needed only to join a cloud of points. A face between two cells takes the flow of the `upstream` one.
        """
        zone = self.placed.zone
        nodes = self.cylindrical
        remainders: Sequence[np.ndarray | None] = [None for _ in self.groups]
        if flow is not None:
            if zone.at_cells:
                flow, remainders = interpolate_to_nodes(flow, self.groups, nodes.shape[1])
            nodes = np.concatenate([nodes, flow])
        if isinstance(zone.mesh, PointCloud):
            return [triangulate(nodes, blades)]

        angle_wraps = bool(np.ptp(nodes[ANGLE]) > np.pi)
        if zone.mesh.is_volume:
            distance = snap_to_layer(self.distance(station), self.groups, station.tolerance, upstream)
            cuts = [list(slice_cells(nodes, cells, distance, upstream, angle_wraps)) for cells in self.groups]
        else:
            cuts = [[_whole_faces(nodes, faces, angle_wraps)] for faces in self.groups]
        surface = []
        for group_cuts, remainder in zip(cuts, remainders, strict=True):
            for indices, polygons in group_cuts:
                if remainder is not None:
                    polygons[FLOW] += remainder[:, None, indices]
                surface.append(polygons)
        return surface

    def _at_centres(self, coordinate: np.ndarray) -> np.ndarray:
        return np.concatenate([coordinate[cells.corners].mean(axis=0) for cells in self.groups])


def _whole_faces(nodes: np.ndarray, faces: CellGroup, angle_wraps: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a surface's faces in the form that `slice_cells` yields."""
    polygons = nodes[:, faces.corners]
    if angle_wraps:
        unwrap_angles(polygons)
    return np.arange(len(faces.numbers)), polygons


def pieces_at(stations: list[Station], with_flow: bool = True) -> list[list[ZonePiece]]:
    """Return, for each station, a piece of every zone that touches it. Without `with_flow`, only the grid is read.

    Each zone is visited once, and each of its arrays is read once for all the stations.
    """
    stations_by_zone: dict[PlacedZone, list[int]] = {}
    for index, station in enumerate(stations):
        for placed in station.zones:
            stations_by_zone.setdefault(placed, []).append(index)

    found: list[list[ZonePiece]] = [[] for _ in stations]
    for placed, indices in stations_by_zone.items():
        if placed.zone.mesh.is_volume:
            selections = _select_cells(placed, [stations[index] for index in indices])
        else:
            selections = [_select_faces(placed, stations[index]) for index in indices]
        touched = {index: selection for index, selection in zip(indices, selections, strict=True) if selection}
        if touched:
            for index, piece in zip(touched, _read_pieces(placed, list(touched.values()), with_flow), strict=True):
                found[index].append(piece)
    return found


def _read_pieces(placed: PlacedZone, selections: list[Selection], with_flow: bool) -> list[ZonePiece]:
    nodes = [selection.nodes for selection in selections]
    points = np.stack(placed.cartesian(np.concatenate(nodes)))
    pieces = [
        ZonePiece(placed, selection.groups, points[:, part])
        for selection, part in zip(selections, _consecutive_slices(nodes), strict=True)
    ]
    if not with_flow:
        return pieces
    indices = nodes
    if placed.zone.at_cells:
        indices = [np.concatenate([cells.numbers for cells in selection.groups]) for selection in selections]
    source = VariableSet.choose(placed.zone, placed.machine)
    variables = source.read(np.concatenate(indices), placed.machine.files)
    for piece, part in zip(pieces, _consecutive_slices(indices), strict=True):
        piece.source = source
        piece.variables = {name: values[part] for name, values in variables.items()}
    return pieces


def _consecutive_slices(arrays: list[np.ndarray]) -> list[slice]:
    """Return where each array lies in the concatenation of them all."""
    ends = np.cumsum([len(array) for array in arrays])
    return [slice(end - len(array), end) for array, end in zip(arrays, ends, strict=True)]


def _select_cells(placed: PlacedZone, stations: list[Station]) -> list[Selection | None]:
    zone, machine = placed.zone, placed.machine
    assert not isinstance(zone.mesh, PointCloud)
    along = "xyz".index(machine.axis[-1])
    # Single precision is ample for finding the cells, and halves the memory that is scanned.
    axial = zone.coordinates[along].read().astype(np.float32)
    factor = placed.scale * machine.axis_sign
    if factor != 1:
        axial *= factor

    @cache
    def read_transverse() -> list[np.ndarray]:
        return [coordinate.read() for index, coordinate in enumerate(zone.coordinates) if index != along]

    # A sample bounds the zone only roughly, but spares the exact search for most stations.
    start, end = placed.axial_extent
    allowance = (end - start) / 2 + max(station.span for station in stations) / 10
    nearby = {}
    for index, station in enumerate(stations):
        search = StationSearch(station, placed, axial, read_transverse)
        low, high = search.axial_range
        if low <= end + allowance and high >= start - allowance:
            nearby[index] = search
    selections = {}
    if nearby:
        found = zone.mesh.cells_near(axial, list(nearby.values()), with_neighbours=zone.at_cells)
        selections = dict(zip(nearby, found, strict=True))
    return [selections.get(index) for index in range(len(stations))]


def _select_faces(placed: PlacedZone, station: Station) -> Selection | None:
    everything = placed.zone.mesh.faces()
    is_cloud = isinstance(placed.zone.mesh, PointCloud)
    if station.is_whole_zones:
        return everything if everything.groups or is_cloud else None
    x, r = placed.meridional(everything.nodes)
    is_on_station = np.abs(x - station.axial(r)) <= ON_SURFACE * station.span
    if is_cloud:
        return Selection(everything.nodes[is_on_station], []) if is_on_station.any() else None
    groups = []
    for faces in everything.groups:
        is_kept = is_on_station[faces.corners].all(axis=0)
        if is_kept.any():
            groups.append(CellGroup(faces.numbers[is_kept], faces.corners[:, is_kept], None))
    return Selection(everything.nodes, groups) if groups else None
