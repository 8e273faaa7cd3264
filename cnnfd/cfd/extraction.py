"""Turning one CFD file into one case's fields, which are refused if they cannot be this machine's at this speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnfd.aero.averaging import INLET, MASS_FLOW, TOTAL_CONDITIONS, VARIABLES
from cnnfd.aero.flow import shaft_speed
from cnnfd.aero.machine import Machine
from cnnfd.cfd.checks import CHECKS, check_efficiency, check_euler_work, check_inlet, check_mass_flow, check_order
from cnnfd.cfd.cutting import ZonePiece, pieces_at
from cnnfd.cfd.flow_state import FlowState
from cnnfd.cfd.mesh.point_cloud import PointCloud
from cnnfd.cfd.readers import read
from cnnfd.cfd.resampling import Sampled, conserving, sampled
from cnnfd.cfd.stations import PlacedZone, Station, locate
from cnnfd.cfd.zone import Zone
from cnnfd.errors import InputError


class Extracted(NamedTuple):
    """One case, in SI units and the absolute frame. The pitch axis and Vt point the way that the rotors turn."""

    fields: np.ndarray  # (variable, plane, span, pitch), in single precision
    edges: np.ndarray  # (2, plane, span + 1): the axial position and radius of the bands' edges
    inlet: np.ndarray  # (2,): the inlet's mass-averaged Pt and Tt
    checks: np.ndarray  # (check,), in the order of CHECKS
    linked: list[Path]  # the other files that the solution draws on


class SampledPlanes(NamedTuple):
    """A solution's planes on the grid, with what reading them revealed."""

    planes: list[Sampled]
    gas_mismatch: float  # the largest on any plane, or NaN if none could test the gas
    is_relative: bool  # whether any velocity was in a rotating frame


class _Surface(NamedTuple):
    polygons: list[np.ndarray]
    gas_mismatch: float
    is_relative: bool


def extract(path: Path, machine: Machine, rpm: float) -> Extracted:
    """Read the solution at `path`, cut and resample the machine's planes, and check them.

    `rpm` is the physical shaft speed, whose sign does not matter. A solution that cannot be used raises InputError.
    """
    return read(path, machine.files, _extract, machine, rpm)


def _extract(zones: list[Zone], machine: Machine, rpm: float) -> Extracted:
    planes, gas_mismatch, is_relative = sample_planes(zones, machine, rpm)
    fields, edges, integrals = conserving(planes)
    check_order(edges, machine)
    check_inlet(integrals)
    mass_change = check_mass_flow(integrals[MASS_FLOW], machine)
    sense, work_mismatch = check_euler_work(integrals, machine, rpm, is_relative)
    check_efficiency(integrals, machine)
    if sense < 0:  # a left-handed machine is stored as its mirror image
        fields = fields[..., ::-1]
        fields[VARIABLES.index("Vt")] *= -1
    checks = {
        "uncovered": np.max([plane.uncovered for plane in planes]),
        "mass_change": mass_change,
        "work_mismatch": work_mismatch,
        "gas_mismatch": gas_mismatch,
        "reversed_flow": np.max([plane.reversed_flow for plane in planes]),
    }
    return Extracted(
        fields=np.ascontiguousarray(fields, np.float32),
        edges=np.ascontiguousarray(edges),
        inlet=integrals[TOTAL_CONDITIONS, INLET],
        checks=np.array([checks[name] for name in CHECKS]),
        linked=sorted({file.absolute() for zone in zones for file in zone.linked}),
    )


def sample_planes(zones: list[Zone], machine: Machine, rpm: float) -> SampledPlanes:
    """Cut each of the machine's stations from the zones, and resample it. `rpm` makes relative velocities absolute."""
    placed = [PlacedZone(zone, machine) for zone in zones]
    stations = []
    for index in range(len(machine.planes)):
        with _naming_plane(machine, index):
            stations.append(locate(placed, machine, index))

    planes = []
    gas_mismatch, is_relative = np.nan, False
    for index, (station, pieces) in enumerate(zip(stations, pieces_at(stations), strict=True)):
        upstream_blades = [row.blades for row in machine.rows[:index]]
        with _naming_plane(machine, index):
            surface = _cut(station, pieces, machine, index, rpm)
            plane = sampled(surface.polygons, machine.plane_rows[index].blades, machine.grid, upstream_blades)
        if any(isinstance(piece.placed.zone.mesh, PointCloud) for piece in pieces):
            # Our own triangles join the points, and would bridge any hole among them.
            plane = plane._replace(uncovered=np.nan)
        planes.append(plane)
        gas_mismatch = float(np.fmax(gas_mismatch, surface.gas_mismatch))
        is_relative = is_relative or surface.is_relative
        pieces.clear()  # frees their memory
    return SampledPlanes(planes, gas_mismatch, is_relative)


@contextmanager
def _naming_plane(machine: Machine, plane: int) -> Iterator[None]:
    """Put the plane's name in front of any refusal."""
    try:
        yield
    except InputError as error:
        where = "at the inlet" if plane == INLET else f"behind {machine.planes[plane]}"
        raise InputError(f"{where}, {error}") from None


def _cut(station: Station, pieces: list[ZonePiece], machine: Machine, plane: int, rpm: float) -> _Surface:
    """Return the station's polygons, with the absolute flow at their corners.

    On a mixing plane the upstream side is taken, where the wakes are. The inlet may have only a downstream side.
    """
    row = machine.plane_rows[plane]
    for upstream in (True, False):
        side = [piece for piece in pieces if piece.reaches(station, upstream)]
        states = [piece.flow_state() for piece in side]
        relative = [state for state in states if state.is_relative(machine.files, row.rotating)]
        omega = _sense_of_frame(relative) * shaft_speed(abs(rpm))
        flows, mismatches = [], []
        for state in states:
            frame_speed = omega if state.is_relative(machine.files, row.rotating) else 0.0
            flow, mismatch = state.absolute(machine.fluid, frame_speed)
            flows.append(flow)
            mismatches.append(mismatch)
        polygons = []
        for piece, flow in zip(side, flows, strict=True):
            polygons += piece.polygons(station, flow, row.blades, upstream)
        if polygons:
            return _Surface(polygons, float(np.fmax.reduce(mismatches)), bool(relative))
    raise _station_misses(station, machine)


def _sense_of_frame(states: list[FlowState]) -> float:
    """Return +1 or -1 for the sense in which the frame of these relative flows turns.

    A compressor's blades outrun the flow, so in their frame it swirls backwards. Euler's equation checks this later.
    """
    swirl = sum(np.sum(state.tangential_velocity * state.radius**2) for state in states)
    return float(-np.sign(swirl))


def _station_misses(station: Station, machine: Machine) -> InputError:
    extents = [machine.axis_sign * placed.axial_extent for placed in station.zones]  # along the file's own axis
    if any(placed.zone.mesh.is_volume for placed in station.zones):
        return InputError(
            f"the station misses the mesh, which runs from {np.min(extents):.6g} to {np.max(extents):.6g} m along "
            f"{machine.axis[-1]}. Correct its position or 'axis' in the machine file"
        )
    surfaces = [f"'{one.zone.name}' at {extent.mean():.5g}" for one, extent in zip(station.zones, extents, strict=True)]
    return InputError(
        f"the file holds only surfaces ({', '.join(surfaces[:30])}), and none lies there. "
        "Give the station as {zone: NAME}"
    )
