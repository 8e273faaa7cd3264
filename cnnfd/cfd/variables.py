"""From whichever complete set of variables a zone holds to ours, checking the gas model on the way."""

import numpy as np

from cnnfd.aero.gas import Gas
from cnnfd.cfd.solution import Region, Zone, turned
from cnnfd.errors import InputError, listing

THERMODYNAMIC = (
    "Density",
    "Pressure",
    "Temperature",
    "PressureStagnation",
    "TemperatureStagnation",
    "EnergyStagnationDensity",
)
# Lets through a file's round-off and another solver's R for air, but not a wrong gamma.
GAS_TOLERANCE = 1e-3


def read_variables(zone: Zone, region: Region, angle: np.ndarray, axis: str, gas: Gas) -> np.ndarray:
    """(6, ...): Pt, Tt, Vx, Vt, Vr and rho at the region's nodes, whose angles are `angle`."""
    given = {name: _read(zone, name, region) for name in THERMODYNAMIC if name in zone.arrays}
    if not gas.is_perfect:
        given.pop("EnergyStagnationDensity", None)  # with cp(T), each solver has its own zero of energy
    for name, values in given.items():
        if name != "EnergyStagnationDensity" and values.min() <= 0:
            raise InputError(
                f"{name} falls to {values.min():.4g} in zone '{zone.name}'. "
                "Export absolute SI values, not gauge ones, from a converged solution"
            )
    axial, first, second = turned(_velocity(zone, region, given), axis)
    kinetic = (axial**2 + first**2 + second**2) / 2
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        pressure, temperature = _static_state(zone, given, kinetic, gas)
        pt, tt = gas.accelerated(pressure, temperature, -kinetic)
    if not (np.isfinite(pt).all() and temperature.min() > 0):
        raise InputError(
            f"zone '{zone.name}' has velocities too high for its temperature or energy. "
            "Check that the solution converged and is in SI units"
        )
    density = pressure / (gas.R * temperature)
    energy = density * (gas.enthalpy(temperature) + kinetic) - pressure
    implied = dict(zip(THERMODYNAMIC, (density, pressure, temperature, pt, tt, energy), strict=True))
    for name, values in given.items():
        mismatch = np.median(np.abs(values / implied[name] - 1))
        if mismatch > GAS_TOLERANCE:
            raise InputError(
                f"{name} in zone '{zone.name}' is {mismatch:.2%} from what the other variables give with "
                "this gas. Set 'gas' in the machine file to the solver's, and export absolute-frame values"
            )
    cos, sin = np.cos(angle), np.sin(angle)
    vt, vr = second * cos - first * sin, first * cos + second * sin
    return np.stack([pt, tt, axial, vt, vr, given.get("Density", density)])


def _read(zone: Zone, name: str, region: Region) -> np.ndarray:
    values = np.asarray(zone.arrays[name][region], float)
    if not np.isfinite(values).all():
        raise InputError(f"{name} in zone '{zone.name}' holds NaN or infinity: the solution diverged")
    return values


def _velocity(zone: Zone, region: Region, given: dict[str, np.ndarray]) -> list[np.ndarray]:
    if all(f"Velocity{axis}" in zone.arrays for axis in "XYZ"):
        return [_read(zone, f"Velocity{axis}", region) for axis in "XYZ"]
    if "Density" in given and all(f"Momentum{axis}" in zone.arrays for axis in "XYZ"):
        return [_read(zone, f"Momentum{axis}", region) / given["Density"] for axis in "XYZ"]
    raise _incomplete(zone, "VelocityX, Y and Z, or MomentumX, Y and Z with Density")


def _static_state(
    zone: Zone, given: dict[str, np.ndarray], kinetic: np.ndarray, gas: Gas
) -> tuple[np.ndarray, np.ndarray]:
    """Totals come first, so that a file's own Pt and Tt pass through unchanged."""
    density, pressure, temperature, pt, tt, energy = (given.get(name) for name in THERMODYNAMIC)
    if pt is not None and tt is not None:
        return gas.accelerated(pt, tt, kinetic)
    if tt is not None:
        temperature = gas.heated(tt, -kinetic)
    elif temperature is None and density is not None and pressure is not None:
        temperature = pressure / (gas.R * density)
    elif temperature is None and density is not None and energy is not None:
        temperature = (energy / density - kinetic) / (gas.cp_coefficients[0] - gas.R)
    if temperature is not None:
        if pressure is not None:
            return pressure, temperature
        if density is not None:
            return density * gas.R * temperature, temperature
        if pt is not None:
            return gas.accelerated(pt, gas.heated(temperature, kinetic), kinetic)
    raise _incomplete(zone, "two of Pressure, Temperature and Density, or both stagnation values")


def _incomplete(zone: Zone, needed: str) -> InputError:
    return InputError(f"zone '{zone.name}' holds only {listing(zone.arrays) or 'a grid'}. Export {needed}")
