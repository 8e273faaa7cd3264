"""Where a station lies in a solution: a surface of revolution x(r), and the zones to look for it in."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cnnfd.aero.machine import Line, Machine, NamedSurface
from cnnfd.cfd.mesh import Structured
from cnnfd.cfd.solution import Zone, turned
from cnnfd.cfd.variables import length_scale
from cnnfd.errors import InputError, did_you_mean, listing

# Nodes this close to a station, as a share of the span, are on it: typed positions are rounded, and one that
# overshot a mixing plane would lose the wakes.
ON_STATION = 1e-3
ON_SURFACE = 0.01  # likewise, for telling which exported surface a position means
LARGEST_RADIUS = 10.0  # m


@dataclass(frozen=True, eq=False)
class Placed:
    """A zone in the machine's frame: metres, with the first coordinate along the flow."""

    zone: Zone
    machine: Machine

    @cached_property
    def scale(self) -> float:
        return length_scale(self.zone, self.machine.files)

    def cartesian(self, nodes: np.ndarray) -> list[np.ndarray]:
        points = [stored.take(nodes) * self.scale for stored in self.zone.coordinates]
        if not all(np.isfinite(values).all() for values in points):
            raise InputError(f"the grid of zone '{self.zone.name}' holds NaN or infinity. Export it again")
        return turned(points, self.machine.axis)

    def meridional(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, first, second = self.cartesian(nodes)
        return x, np.sqrt(first**2 + second**2)

    @cached_property
    def extent(self) -> np.ndarray:
        """(2, 2): the least and greatest axial position and radius of a sample of its nodes."""
        return np.array([(values.min(), values.max()) for values in self.meridional(self.zone.mesh.samples())])


@dataclass(frozen=True)
class Station:
    radii: np.ndarray
    positions: np.ndarray  # linear in between, and constant beyond
    zones: list[Placed]
    span: float
    is_whole_zones: bool = False  # it is those surface zones, wherever they lie

    def axial(self, radius: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(radius, self.radii, self.positions))

    @cached_property
    def is_flat(self) -> bool:
        return bool(np.ptp(self.positions) == 0)

    @property
    def tolerance(self) -> float:
        return ON_STATION * self.span


@dataclass(frozen=True)
class Search:
    """A station, for one zone's coordinates as they are stored."""

    station: Station
    placed: Placed
    axial: np.ndarray  # in metres along the flow
    across: Callable[[], list[np.ndarray]]

    @cached_property
    def band(self) -> tuple[float, float]:
        station, (inner, outer) = self.station, self.placed.extent[1]
        if station.is_flat:
            return station.positions[0] - station.tolerance, station.positions[0] + station.tolerance
        ends = np.array([inner, outer]) + 0.1 * (outer - inner) * np.array([-1, 1])  # the extent is of a sample
        positions = station.axial(station.radii.clip(*ends))
        return positions.min() - station.tolerance, positions.max() + station.tolerance

    def sides(self, nodes: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        station, position = self.station, self.station.positions[0]
        if not station.is_flat:
            position = station.axial(
                self.placed.scale * np.sqrt(sum(nodes(values).astype(float) ** 2 for values in self.across()))
            )
        distance = nodes(self.axial) - position
        return distance <= 1.01 * station.tolerance, distance >= -1.01 * station.tolerance


def locate(zones: list[Placed], machine: Machine, plane: int) -> Station:
    given = machine.stations[plane]
    if isinstance(given, NamedSurface):
        return _named(zones, given.zone)
    if isinstance(given, str):
        return _interface(zones, machine.plane_rows[plane].name, downstream=plane > 0)
    # Stations are in the file's coordinates; ours run with the flow.
    return at_position(zones, given, -1 if machine.axis.startswith("-") else 1)


def at_position(zones: list[Placed], given: float | Line, sense: int = 1) -> Station:
    zones = [placed for placed in zones if placed.zone.mesh.is_volume] or zones
    extents = np.array([placed.extent for placed in zones])
    radii = np.array([0, 2 * extents[:, 1].max()])
    if radii[1] > 2 * LARGEST_RADIUS:
        raise InputError(
            f"the mesh reaches a radius of {radii[1] / 2:.4g} m. If that is not in metres, give "
            "'files: {length_unit: mm}' in the machine file; stations stay in metres"
        )
    if isinstance(given, Line):
        (x_hub, r_hub), (x_casing, r_casing) = given.hub, given.casing
        positions = sense * (x_hub + (x_casing - x_hub) / (r_casing - r_hub) * (radii - r_hub))
        middle = sense * (x_hub + x_casing) / 2
    else:
        positions = np.full(2, middle := sense * given)
    distance = np.maximum(extents[:, 0, 0] - middle, middle - extents[:, 0, 1]).clip(0)
    return Station(radii, positions, zones, float(np.ptp(extents[distance <= distance.min() + 1e-9, 1])))


def _named(zones: list[Placed], name: str) -> Station:
    if surfaces := [one for one in zones if not one.zone.mesh.is_volume and name in (one.zone.name, one.zone.family)]:
        return Station(np.zeros(1), np.zeros(1), surfaces, 0.0, is_whole_zones=True)
    if patches := [(placed, nodes) for placed in zones for nodes in placed.zone.patch(name)]:
        return _through(patches, f"the surface '{name}'")
    known = {known for one in zones for known in one.zone.patch_names()}
    known |= {one.zone.name for one in zones if not one.zone.mesh.is_volume}
    if not known:
        raise InputError(f"the file has no surface '{name}', nor any other: give an axial position")
    raise InputError(f"the file has no surface '{name}', only {listing(sorted(known), 30)}.{did_you_mean(name, known)}")


def _interface(zones: list[Placed], row: str, downstream: bool) -> Station:
    """The row's last (or first) face."""
    own = [placed for placed in zones if row in (placed.zone.name, placed.zone.family) and placed.zone.mesh.is_volume]
    if not own:
        raise InputError(
            f"'interface' needs a volume zone or family named '{row}', and the zones are "
            f"{listing(placed.zone.name for placed in zones)}. Give the station's position instead"
        )
    sense = 1 if downstream else -1
    if all(isinstance(placed.zone.mesh, Structured) for placed in own):
        faces = [(placed, nodes) for placed in own for nodes in placed.zone.mesh.sides()]  # type: ignore[union-attr]
        places = [placed.meridional(nodes) for placed, nodes in faces]
        # The last face, and those of other blocks that continue it.
        x, r = max(places, key=lambda place: sense * place[0].mean())
        slope = np.polyfit(r, x, 1)[0] if np.ptp(r) > 0 else 0
        reach = [np.abs(a - curve(x, r, b) - slope * (b - b.clip(r.min(), r.max()))).max() for a, b in places]
        span = np.ptp([placed.extent[1] for placed in own])
        station = _through(
            [face for face, off in zip(faces, reach, strict=True) if off <= 2 * ON_STATION * span] or faces, "its end"
        )
        return Station(station.radii, station.positions, own, station.span)
    # Without faces to go by, it is the straight line through the furthest nodes near the hub and near the casing.
    x, r = np.concatenate([placed.meridional(np.arange(placed.zone.coordinates[0].size)) for placed in own], axis=1)
    from scipy.spatial import ConvexHull

    hull = ConvexHull(np.stack([r, sense * x], axis=1), qhull_options="QJ")
    lengths = np.abs(np.diff(r[hull.simplices], axis=1))[:, 0] * (hull.equations[:, 1] > 0.5)
    ends = hull.simplices[lengths.argmax()]
    (low, high) = ends[np.argsort(r[ends])]
    return at_position(own, Line(hub=(x[low], r[low]), casing=(x[high], r[high])))


def _through(patches: list[tuple[Placed, np.ndarray]], what: str) -> Station:
    x, r = np.concatenate([placed.meridional(nodes) for placed, nodes in patches], axis=1)
    radii = np.linspace(r.min(), r.max(), 65)
    positions = np.full(len(radii), x.mean()) if np.ptp(x) < 1e-4 * np.ptp(r) else curve(x, r, radii)
    station = Station(radii, positions, list(dict(patches)), float(np.ptp(r)))
    if not np.abs(x - station.axial(r)).max() < station.tolerance:
        raise InputError(f"{what} is no surface of revolution across the flow. Give another station")
    return station


def curve(x: np.ndarray, r: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Where the surface of revolution through the points (x, r) lies at `radius`."""
    order = np.argsort(r, axis=None)
    return np.asarray(np.interp(radius, r.ravel()[order], x.ravel()[order]))
