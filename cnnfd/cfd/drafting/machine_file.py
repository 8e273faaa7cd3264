"""Drafting a machine file from one solution: its unit of length, its axis, its gas and which rows are rotors."""

from typing import Any

import numpy as np

from cnnfd.aero.averaging import ANGULAR_MOMENTUM, TOTAL_TEMPERATURE
from cnnfd.aero.gas import AIR
from cnnfd.aero.machine import Files, Machine
from cnnfd.cfd import names
from cnnfd.cfd.cutting import pieces_at
from cnnfd.cfd.drafting.rings import sweep
from cnnfd.cfd.drafting.rows import NO_ANNULUS, rows_from_surfaces, rows_from_volumes
from cnnfd.cfd.extraction import sample_planes
from cnnfd.cfd.flow_state import FlowState
from cnnfd.cfd.resampling import conserving
from cnnfd.cfd.stations import LARGEST_RADIUS, PlacedZone, at_position
from cnnfd.cfd.variables import ENERGY, VariableSet
from cnnfd.cfd.zone import Zone
from cnnfd.errors import InputError

SAMPLE_SIZE = 2000  # nodes of each zone
LARGEST_AXIS_MISFIT = 0.8
ROTOR_WORK = 0.2  # a row that does more than this share of the largest row's work is a rotor
GAMMA_OF_AIR = 1.4


def draft(zones: list[Zone], files: Files) -> tuple[dict[str, Any], list[str]]:
    """Return the content of a machine file for these zones, and remarks on what the user should check in it.

    `files` is what the user has said about reading the solution. A mesh that is not an annulus raises InputError.
    """
    remarks: list[str] = []
    reach = np.abs([[placed.axial_extent, placed.radial_extent] for placed in _place(zones, "x", files)]).max()
    if reach > 4 * LARGEST_RADIUS and not files.metres:
        files = files.model_copy(update={"length_unit": "mm"})
        remarks.append("length_unit: the coordinates are too large to be metres, so they are taken for millimetres.")

    axis = _find_axis(zones, files, remarks)
    placed = _place(zones, axis, files)
    volumes = [one for one in placed if one.zone.mesh.is_volume]
    if volumes:
        inlet, rows = rows_from_volumes(volumes, volumes[0].machine.axis_sign, remarks)
    else:
        inlet, rows = rows_from_surfaces(placed)
    content = {"axis": axis, "gas": _find_gas(placed, remarks), "inlet": inlet, "rows": rows}
    _mark_rotors(zones, Machine.model_validate(content | {"files": files}), rows, remarks)
    stated = files.model_dump(exclude_defaults=True)
    if stated:
        content["files"] = stated
    return content, remarks


def _place(zones: list[Zone], axis: str, files: Files) -> list[PlacedZone]:
    """Place the zones in a stand-in machine, of which only the axis and the `files` section matter."""
    row = {"name": "R", "blades": 1, "rotating": True, "exit": 0}
    gas = {"cp": 1005, "gamma": GAMMA_OF_AIR}
    machine = Machine.model_validate({"axis": axis, "gas": gas, "inlet": 0, "rows": [row], "files": files})
    return [PlacedZone(zone, machine) for zone in zones]


def _sample_flow(placed: PlacedZone) -> list[FlowState]:
    """Return the flow at a sample of a zone's nodes or, if its values are at the cells, on a cut through its middle."""
    source = VariableSet.choose(placed.zone, placed.machine)
    if placed.zone.at_cells:
        station = at_position([placed], float(placed.axial_extent.mean()))
        return [piece.flow_state() for piece in pieces_at([station])[0]]
    nodes = placed.zone.mesh.sample_nodes()[:SAMPLE_SIZE]
    _, y, z = placed.cartesian(nodes)
    return [FlowState.of(source, source.read(nodes, placed.machine.files), y, z, placed.machine)]


def _find_axis(zones: list[Zone], files: Files, remarks: list[str]) -> str:
    """Return the axis about which the mesh is most nearly an annulus, with a minus if the flow runs against it."""
    misfits = {axis: _axis_misfit(_place(zones, axis, files)) for axis in "xyz"}
    axis = min(misfits, key=lambda name: misfits[name])
    if misfits[axis] > LARGEST_AXIS_MISFIT:
        raise InputError(NO_ANNULUS)
    try:
        states = [state for placed in _place(zones, axis, files) for state in _sample_flow(placed)]
    except InputError as error:
        remarks.append(f"axis: write -{axis} if the flow runs that way. The flow could not be read: {error}.")
        return axis
    runs_forwards = sum(state.axial_velocity.sum() for state in states) >= 0
    return axis if runs_forwards else f"-{axis}"


def _axis_misfit(zones: list[PlacedZone]) -> float:
    """Return a measure that is near zero if the zones are placed about their true axis, and about 1 or more if not."""
    volumes = [placed for placed in zones if placed.zone.mesh.is_volume]
    if not volumes:  # planes across the flow are thin along the axis
        thicknesses = [np.ptp(placed.axial_extent) / (np.ptp(placed.radial_extent) or 1e-300) for placed in zones]
        return float(np.median(thicknesses))
    # In the gaps, a sector covers the same angle at every radius.
    ends = np.array([placed.axial_extent for placed in volumes])
    swept = sweep(volumes, np.linspace(ends.min(), ends.max(), 14)[1:-1])
    spreads = [1.0]  # the worst possible, in case no cut meets the mesh
    if swept:
        shares = np.array([[ring.share for ring in rings] for rings in swept])
        spreads = list(np.ptp(shares, axis=1) / shares.max(axis=1))
    return float(np.quantile(spreads, 0.25)) * 10


def _find_gas(zones: list[PlacedZone], remarks: list[str]) -> dict[str, float]:
    """Return the `gas` key, with R from p = rho R T and gamma from the total energy. Air's values fill any gaps."""
    estimates: dict[str, list[np.ndarray]] = {"R": [], "gamma": []}
    for placed in zones:
        if not {"Density", "Pressure"} <= set(names.recognise(placed.zone.arrays, placed.machine.files)):
            continue
        try:
            states = _sample_flow(placed)
        except InputError:
            continue
        for state in states:
            pressure, density = state.variables["Pressure"], state.variables["Density"]
            if "Temperature" in state.variables:
                estimates["R"].append(pressure / (density * state.variables["Temperature"]))
            if ENERGY in state.variables:
                kinetic_energy = (state.axial_velocity**2 + state.radial_velocity**2 + state.tangential_velocity**2) / 2
                estimates["gamma"].append(1 + pressure / (state.variables[ENERGY] - density * kinetic_energy))

    found = {name: float(np.median(np.concatenate(values))) for name, values in estimates.items() if values}
    is_plausible = 1 < found.get("gamma", GAMMA_OF_AIR) < 2 and 10 < found.get("R", AIR.R) < 5000
    if not is_plausible:
        found = {}
    unknown = [name for name in estimates if name not in found]
    if unknown:
        remarks.append(
            f"gas: {' or '.join(unknown)} could not be read off the file. Give the solver's own values, or 'air' if "
            "it used cp(T)."
        )
    gamma = found.get("gamma", GAMMA_OF_AIR)
    gas_constant = found.get("R", AIR.R)
    return {"cp": round(gas_constant * gamma / (gamma - 1), 2), "gamma": round(gamma, 4)}


def _mark_rotors(zones: list[Zone], machine: Machine, rows: list[dict[str, Any]], remarks: list[str]) -> None:
    """Name the drafted `rows` in place, and mark as rotors those that raise the total temperature.

    This cuts the drafted stations, so it also shows whether they work.
    """
    try:
        _, _, integrals = conserving(sample_planes(zones, machine, rpm=0.0).planes)
    except InputError as error:
        remarks.append(f"rotating: every row is marked true, since the stations could not be tried: {error}.")
        return
    work = np.diff(machine.fluid.enthalpy(integrals[TOTAL_TEMPERATURE]))
    threshold = ROTOR_WORK * np.abs(work).max()
    is_rotor = work > threshold
    if not is_rotor.any() or (work < -threshold).any():
        remarks.append(
            "rotating: total temperature does not rise row by row. Mark the rotors, and if their velocities are "
            "relative add 'files: {frame: relative}'."
        )
        return
    for row, name, rotates in zip(rows, _row_names(is_rotor), is_rotor, strict=True):
        row["name"] = name
        row["rotating"] = bool(rotates)
    turning = np.diff(integrals[ANGULAR_MOMENTUM])
    rpm = abs(work[is_rotor].sum() / turning[is_rotor].sum()) * 30 / np.pi
    remarks.append(f"Every station was tried. By Euler's equation the shaft turns at about {rpm:.0f} rpm.")


def _row_names(is_rotor: np.ndarray) -> list[str]:
    """Return names such as IGV, R1, S1 and R2. A second stator in a stage is S1b, and a third S1bb."""
    row_names: list[str] = []
    stage = 0
    for rotates in is_rotor:
        if rotates:
            stage += 1
            name = f"R{stage}"
        elif stage:
            name = f"S{stage}"
        else:
            name = "IGV"
        while name in row_names:
            name += "b"
        row_names.append(name)
    return row_names
