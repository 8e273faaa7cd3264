"""Whether planes can be those of this machine at this speed. Each refusal names the likely cause."""

import numpy as np

from cnnfd.aero.averaging import components
from cnnfd.aero.flow import shaft_speed
from cnnfd.aero.machine import Machine
from cnnfd.errors import InputError

MASS_TOLERANCE = 0.02  # usable solutions lose up to 1 % between planes
WORK_TOLERANCE = 0.15  # wall friction and leakage take a few per cent from Euler's work
# Relative velocities meet Euler's equation at any speed. A wrong one shows only as work in the stators.
STATOR_TOLERANCE = 0.05
MOST_EFFICIENCY = 1.02
INLET_RANGE = {"total pressure": (500.0, 2e7, "Pa"), "total temperature": (100.0, 2000.0, "K")}
# Each case's worst value over its planes, as a fraction; NaN if the check could not be made.
CHECKS = ("uncovered", "mass_change", "work_mismatch", "gas_mismatch", "reversed_flow")


def check_order(edges: np.ndarray, machine: Machine) -> None:
    for index in np.flatnonzero(np.diff(edges[0].mean(axis=-1)) <= 0):
        raise InputError(
            f"the plane behind {machine.planes[index + 1]} does not lie downstream of the one before it. "
            "List the rows in the order of the flow, each with its own exit"
        )


def check_inlet(integrals: np.ndarray) -> None:
    for (name, (low, high, unit)), value in zip(INLET_RANGE.items(), integrals[1:3, 0], strict=True):
        if not low < value < high:
            raise InputError(
                f"the inlet's {name} is {value:.4g} {unit}. Under 'files' in the machine file, give 'scales' if the "
                "solution is non-dimensional, or 'gauge_pressure' if its pressure is relative"
            )


def check_mass_flow(flow: np.ndarray, machine: Machine) -> float:
    bled, changes = {bleed.after for bleed in machine.bleeds}, flow[1:] / flow[:-1] - 1
    changes = np.where(np.isin(machine.planes[:-1], list(bled)), changes.clip(0), changes)
    if abs(changes[worst := int(np.abs(changes).argmax())]) > MASS_TOLERANCE:
        raise InputError(
            f"mass flow changes by {changes[worst]:+.1%} from plane {machine.planes[worst]} to plane "
            f"{machine.planes[worst + 1]}. "
            "Declare the bleed in the machine file if there is one; else the solution has not converged, or its "
            "pressure needs a 'gauge_pressure'"
        )
    return float(abs(changes[worst]))


def sense_of_rotation(integrals: np.ndarray, machine: Machine, rpm: float, is_relative: bool) -> tuple[float, float]:
    """From Euler's equation, which also exposes a wrong speed, length unit or frame; with its mismatch."""
    _, _, tt, angular_momentum, _ = components(integrals)
    rotating = np.array([row.rotating for row in machine.rows])
    work = np.diff(machine.fluid.enthalpy(tt))
    euler = shaft_speed(abs(rpm)) * np.diff(angular_momentum) * rotating
    sense = float(np.sign(euler @ work))
    mismatch = np.abs(work - sense * euler) / (np.abs(work).max() or 1e-300)
    excess = mismatch / np.where(~rotating & is_relative, STATOR_TOLERANCE, WORK_TOLERANCE)
    if not excess[worst := int(excess.argmax())] <= 1:
        raise InputError(
            f"row {machine.rows[worst].name} raises total enthalpy by {work[worst]:.0f} J/kg, but its change "
            f"of swirl at {abs(rpm):g} rpm gives {sense * euler[worst] + 0:.0f} J/kg. Check the 'rpm' column, and "
            "in the machine file 'rotating' and, under 'files', 'frame' (absolute or relative), 'length_unit' and "
            "'gauge_pressure'"
        )
    return sense, float(mismatch.max())


def check_efficiency(integrals: np.ndarray, machine: Machine) -> None:
    (low, high), (cold, hot) = integrals[1:3, [0, -1]]
    if hot <= cold:
        raise InputError("total temperature does not rise through the machine. Only compressors can be learnt")
    if (efficiency := np.log(high / low) / machine.fluid.isentropic_log_ratio(cold, hot)) > MOST_EFFICIENCY:
        raise InputError(
            f"its polytropic efficiency is {efficiency:.3f}. Check 'gas' in the machine file, and under 'files' "
            "the 'gauge_pressure'"
        )
