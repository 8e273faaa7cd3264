"""One CFD file to one case's fields, refused if they cannot be this machine's at this speed."""

from pathlib import Path

import numpy as np

from cnnfd.aero.annulus import Annulus
from cnnfd.aero.averaging import VARIABLES, components, plane_integrals
from cnnfd.aero.flow import shaft_speed
from cnnfd.aero.machine import Machine
from cnnfd.cfd.cgns import open_cgns
from cnnfd.cfd.cutting import Cutter
from cnnfd.cfd.resampling import resample
from cnnfd.errors import InputError

MASS_TOLERANCE = 0.03  # usable solutions lose up to 1 % between planes
WORK_TOLERANCE = 0.15  # wall friction and leakage take a few per cent from Euler's work


def extract(path: Path, machine: Machine, rpm: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fields (variable, plane, span, pitch), band edges (2, plane, span + 1), and the inlet's Pt and Tt.

    The pitch axis and Vt point the way that the rotors turn.
    """
    planes = []
    with open_cgns(path) as zones:
        cutter = Cutter(zones, machine)
        for index, (name, row) in enumerate(zip(machine.planes, machine.plane_rows, strict=True)):
            try:
                planes.append(resample(cutter.surface(index), row.blades, machine.grid))
            except InputError as error:
                place = f"behind {name}" if index else "at the inlet"
                raise InputError(f"{place}, {error}") from None
    fields, edges = (np.stack(arrays, axis=1) for arrays in zip(*planes, strict=True))
    integrals = plane_integrals(fields, Annulus(edges))
    _check_order(edges, machine)
    _check_mass_flow(integrals[0], machine)
    if _sense_of_rotation(integrals, machine, rpm) < 0:
        fields = fields[..., ::-1]
        fields[VARIABLES.index("Vt")] *= -1
    return np.ascontiguousarray(fields, np.float32), np.ascontiguousarray(edges), integrals[1:3, 0]


def _check_order(edges: np.ndarray, machine: Machine) -> None:
    for index in np.flatnonzero(np.diff(edges[0].mean(axis=-1)) <= 0):
        raise InputError(
            f"the plane behind {machine.planes[index + 1]} does not lie downstream of the one before it. "
            "List the rows in the order of the flow, each with its own exit"
        )


def _check_mass_flow(flow: np.ndarray, machine: Machine) -> None:
    bled = {bleed.after for bleed in machine.bleeds}
    for index, change in enumerate(flow[1:] / flow[:-1] - 1):
        before, after = machine.planes[index : index + 2]
        if change > MASS_TOLERANCE or (change < -MASS_TOLERANCE and before not in bled):
            raise InputError(
                f"mass flow changes by {change:+.1%} from plane {before} to plane {after}. "
                "Declare the bleed in the machine file if there is one; else the solution has not converged"
            )


def _sense_of_rotation(integrals: np.ndarray, machine: Machine, rpm: float) -> float:
    """From Euler's equation, which also exposes a wrong speed and velocities in the rotor's frame."""
    _, _, tt, angular_momentum, _ = components(integrals)
    rotating = np.array([row.rotating for row in machine.rows])
    work = np.diff(machine.fluid.enthalpy(tt))
    euler = shaft_speed(abs(rpm)) * np.diff(angular_momentum) * rotating
    if work.sum() <= 0:
        raise InputError("total temperature does not rise through the machine. Only compressors can be learnt")
    sense = float(np.sign(euler @ work))
    mismatch = np.abs(work - sense * euler)
    worst = int(mismatch.argmax())
    if mismatch[worst] > WORK_TOLERANCE * np.abs(work).max():
        raise InputError(
            f"row {machine.rows[worst].name} raises total enthalpy by {work[worst]:.0f} J/kg, but its change "
            f"of swirl at {abs(rpm):g} rpm gives {sense * euler[worst] + 0:.0f} J/kg. Check the 'rpm' column "
            "and 'rotating' in the machine file, and export velocities in the absolute frame"
        )
    return sense
