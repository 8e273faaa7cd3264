"""One CFD file to one case's fields, refused if they cannot be this machine's at this speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnfd.aero.averaging import VARIABLES
from cnnfd.aero.flow import shaft_speed
from cnnfd.aero.machine import Machine
from cnnfd.cfd.checks import check_efficiency, check_inlet, check_mass_flow, check_order, sense_of_rotation
from cnnfd.cfd.cutting import Piece, pieces_at
from cnnfd.cfd.mesh import Cloud
from cnnfd.cfd.readers import read
from cnnfd.cfd.resampling import Sampled, conserving, sampled
from cnnfd.cfd.solution import Zone
from cnnfd.cfd.stations import Placed, Station, locate
from cnnfd.errors import InputError


class Extracted(NamedTuple):
    """The pitch axis and Vt point the way that the rotors turn."""

    fields: np.ndarray  # (variable, plane, span, pitch)
    edges: np.ndarray  # (2, plane, span + 1)
    inlet: np.ndarray  # Pt and Tt
    checks: np.ndarray
    linked: list[Path]


def extract(path: Path, machine: Machine, rpm: float) -> Extracted:
    return read(path, machine.files, _extract, machine, rpm)


def _extract(zones: list[Zone], machine: Machine, rpm: float) -> Extracted:
    planes, gas_mismatch, is_relative = sampled_planes(zones, machine, rpm)
    fields, edges, integrals = conserving(planes)
    check_order(edges, machine)
    check_inlet(integrals)
    mass_change = check_mass_flow(integrals[0], machine)
    sense, work_mismatch = sense_of_rotation(integrals, machine, rpm, is_relative)
    check_efficiency(integrals, machine)
    if sense < 0:
        fields = fields[..., ::-1]
        fields[VARIABLES.index("Vt")] *= -1
    uncovered, reversed_flow = np.max([plane[3:] for plane in planes], axis=0)
    checks = np.array([uncovered, mass_change, work_mismatch, gas_mismatch, reversed_flow])
    linked = sorted({file.absolute() for zone in zones for file in zone.linked})
    return Extracted(
        np.ascontiguousarray(fields, np.float32), np.ascontiguousarray(edges), integrals[1:3, 0], checks, linked
    )


def sampled_planes(zones: list[Zone], machine: Machine, rpm: float) -> tuple[list[Sampled], float, bool]:
    """With the gas's largest mismatch (NaN if no plane could test it), and whether any velocity was relative."""
    placed, stations, planes, mismatch = [Placed(zone, machine) for zone in zones], [], [], np.nan
    is_relative = False
    for plane in range(len(machine.planes)):
        with _at(machine, plane):
            stations.append(locate(placed, machine, plane))
    for plane, (station, pieces, row) in enumerate(zip(stations, pieces_at(stations), machine.plane_rows, strict=True)):
        with _at(machine, plane):
            surface, own, turns = _surface(station, pieces, machine, plane, rpm)
            planes.append(sampled(surface, row.blades, machine.grid, [one.blades for one in machine.rows[:plane]]))
            if any(isinstance(piece.placed.zone.mesh, Cloud) for piece in pieces):
                # Our own triangles join the points, and would bridge any hole among them.
                planes[-1] = planes[-1]._replace(uncovered=np.nan)
            mismatch, is_relative = float(np.fmax(mismatch, own)), is_relative or turns
        pieces.clear()
    return planes, mismatch, is_relative


@contextmanager
def _at(machine: Machine, plane: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{f'behind {machine.planes[plane]}' if plane else 'at the inlet'}, {error}") from None


def _surface(
    station: Station, pieces: list[Piece], machine: Machine, plane: int, rpm: float
) -> tuple[list[np.ndarray], float, bool]:
    """On a mixing plane it is the upstream side, where the wakes are; but the inlet has only the other."""
    row = machine.plane_rows[plane]
    for upstream in (True, False):
        own = [piece for piece in pieces if piece.reaches(station, upstream)]
        states = [piece.state() for piece in own]
        is_relative = [state.is_relative(machine.files, row.rotating) for state in states]
        # A compressor's blades outrun the flow, so in their frame it swirls backwards. Euler's equation checks this.
        swirl = sum(np.sum(state.tangential * state.radius**2) for state in compress(states, is_relative))
        omega = -np.sign(swirl) * shaft_speed(abs(rpm))
        flows = [state.absolute(machine.fluid, omega * turns) for state, turns in zip(states, is_relative, strict=True)]
        found = [
            p
            for piece, (flow, _) in zip(own, flows, strict=True)
            for p in piece.polygons(station, flow, row.blades, upstream)
        ]
        if found:
            return found, float(np.fmax.reduce([mismatch for _, mismatch in flows])), any(is_relative)
    sense = -1 if machine.axis.startswith("-") else 1
    extent = sense * np.concatenate([placed.extent[0] for placed in station.zones])
    if not any(placed.zone.mesh.is_volume for placed in station.zones):
        places = ", ".join(f"'{one.zone.name}' at {sense * one.extent[0].mean():.5g}" for one in station.zones[:30])
        raise InputError(
            f"the file holds only surfaces ({places}), and none lies there. Give the station as {{zone: NAME}}"
        )
    raise InputError(
        f"the station misses the mesh, which runs from {extent.min():.6g} to {extent.max():.6g} m along "
        f"{machine.axis[-1]}. Correct its position or 'axis' in the machine file"
    )
