"""From whichever complete set of variables a zone holds to ours, checking the gas model on the way."""

from dataclasses import dataclass, replace

import numpy as np

from cnnfd.aero.gas import Gas
from cnnfd.aero.machine import Files, Machine
from cnnfd.cfd import names
from cnnfd.cfd.names import ABSOLUTE, CARTESIAN, CYLINDRICAL, RELATIVE
from cnnfd.cfd.solution import COORDINATES, GAS_CONSTANTS, Conversion, Zone, turned
from cnnfd.errors import InputError, listing

STATICS = ("Density", "Pressure", "Temperature")
TOTALS = ("PressureStagnation", "TemperatureStagnation", "EnergyStagnationDensity")
ENERGY = TOTALS[2]
# Lets through a file's round-off and another solver's R for air, but not a wrong gamma.
GAS_TOLERANCE = 1e-3
CONSTANTS_TOLERANCE = 0.01  # for the cp and R that a file's variables imply
LEAST_SENSITIVITY = 0.01  # of those variables to cp and R; with less, their round-off would pass for a wrong gas
NUDGE = 1e-4  # the relative step of a finite difference
OTHER_UNIT = 3  # a stated constant that is this many times too large or small is non-dimensional, or not in SI units
CHECKED_VALUES = 200


def length_scale(zone: Zone, files: Files) -> float:
    """Metres in the unit of the zone's coordinates."""
    return files.metres or zone.to_si(COORDINATES[0], names.dimensions_of(COORDINATES[0]))[0]


@dataclass(frozen=True)
class Recipe:
    """Which of a zone's arrays to use, and how."""

    zone: Zone
    arrays: dict[str, str]  # the file's name for each that is read, by its standard name without a frame
    frame: str  # of the velocity: ABSOLUTE, RELATIVE, or empty if the machine file decides
    has_rothalpy: bool  # the energy is the standard's rotating one, which leaves out (omega r)^2 / 2

    @classmethod
    def of(cls, zone: Zone, machine: Machine) -> "Recipe":
        if zone.no_flow:
            raise InputError(f"zone '{zone.name}' cannot be used: {zone.no_flow}")
        files, axial = machine.files, machine.axis[-1].upper()
        known = names.recognised(zone.arrays, files)
        for standard, spelt in files.variables.items():
            if spelt not in zone.arrays and not standard.startswith(("Coordinate", RELATIVE)):
                raise _incomplete(zone, f"'{spelt}', which 'variables' in the machine file names")
        # The axial and radial components are the same in both frames.
        for frame in (ABSOLUTE, "", RELATIVE):
            for part, others in (("Axial", ("VelocityAxial", f"Velocity{axial}")), ("R", ("VelocityR",))):
                if same := [
                    known[f + name] for f in (frame, "", ABSOLUTE, RELATIVE) for name in others if f + name in known
                ]:
                    known.setdefault(f"{frame}Velocity{part}", same[0])
        vectors = [("Velocity", CARTESIAN), ("Momentum", CARTESIAN), ("Velocity", CYLINDRICAL)]
        for frame in (ABSOLUTE, "", RELATIVE):
            for quantity, parts in vectors:
                if all(frame + quantity + part in known for part in parts) and (
                    quantity == "Velocity" or "Density" in known
                ):
                    used = {quantity + part: known[frame + quantity + part] for part in parts}
                    used |= {name: known[name] for name in STATICS if name in known}
                    # Totals count only if they are surely in the velocity's frame.
                    is_plain = frame == "" or (
                        frame == ABSOLUTE and not any(ABSOLUTE + name in known for name in TOTALS) and len(used) < 5
                    )
                    totals = {
                        name: own
                        for name in TOTALS
                        if (own := known.get(frame + name) or (known.get(name) if is_plain else None))
                    }
                    if files.frame == "relative" and len(used) >= 5:
                        totals = {}
                    if not machine.fluid.is_perfect:
                        totals.pop(ENERGY, None)  # with cp(T), each solver has its own zero of energy
                    if files.scales and files.scales.temperature is None:
                        used, totals = (
                            {k: v for k, v in part.items() if "Temperature" not in k} for part in (used, totals)
                        )
                    return cls(zone, used | totals, frame, frame == RELATIVE and ENERGY in totals)
        raise _incomplete(zone, "three components of velocity, or of momentum with Density")

    def read(self, indices: np.ndarray, files: Files) -> dict[str, np.ndarray]:
        """In SI units, at these nodes or cells."""
        given = {}
        for standard, own in self.arrays.items():
            values, (scale, offset) = self.zone.arrays[own].take(indices), self._conversion(standard, own, files)
            given[standard] = values if (scale, offset) == (1, 0) else values * scale + offset
        return given

    def _conversion(self, standard: str, own: str, files: Files) -> Conversion:
        dimensions = names.dimensions_of(standard)
        scale, offset = (names.unit_in(own) or self.zone.to_si(own, dimensions)) if files.scales is None else (1.0, 0.0)
        if (scales := files.scales) is not None:
            scale = (
                scales.density**dimensions.mass
                * scales.velocity**-dimensions.time
                * (scales.temperature or 1) ** dimensions.temperature
            )
            scale = scales.pressure if scales.pressure and standard.startswith("Pressure") else scale
        is_gauge = standard.startswith("Pressure") and not names.simplified(own).startswith("absolutepressure")
        return scale, offset + files.gauge_pressure * is_gauge


@dataclass(frozen=True)
class State:
    """The flow at some points, in the frame that the file has it in."""

    recipe: Recipe
    given: dict[str, np.ndarray]
    radius: np.ndarray
    axial: np.ndarray
    radial: np.ndarray
    tangential: np.ndarray

    @classmethod
    def of(
        cls, recipe: Recipe, given: dict[str, np.ndarray], first: np.ndarray, second: np.ndarray, axis: str
    ) -> "State":
        """`first` and `second` are the points' coordinates across the flow."""
        zone, radius = recipe.zone, np.sqrt(first**2 + second**2)
        for name, values in given.items():
            if not np.isfinite(values).all():
                raise InputError(
                    f"{recipe.arrays[name]} in zone '{zone.name}' holds NaN or infinity: the solution diverged"
                )
            if name in (*STATICS, *TOTALS[:2]) and values.min() <= 0:
                cure = "If it is a gauge pressure, give 'files: {gauge_pressure: PASCALS}' in the machine file"
                raise InputError(
                    f"{recipe.arrays[name]} falls to {values.min():.4g} in zone '{zone.name}'. "
                    + (cure if "Pressure" in name else "Export a converged solution, in absolute units")
                )
        if "VelocityTheta" in given:
            sense = -1 if axis.startswith("-") else 1
            return cls(
                recipe,
                given,
                radius,
                sense * given["VelocityAxial"],
                given["VelocityR"],
                sense * given["VelocityTheta"],
            )
        velocity = [
            given[f"Velocity{c}"] if "VelocityX" in given else given[f"Momentum{c}"] / given["Density"]
            for c in CARTESIAN
        ]
        axial, a, b = turned(velocity, axis)
        with np.errstate(invalid="ignore", divide="ignore"):
            cos, sin = first / radius, second / radius
        return cls(recipe, given, radius, axial, a * cos + b * sin, b * cos - a * sin)

    def is_relative(self, files: Files, in_rotor: bool) -> bool:
        return in_rotor and (self.recipe.frame == RELATIVE or (not self.recipe.frame and files.frame == "relative"))

    def absolute(self, gas: Gas, omega: float) -> tuple[np.ndarray, float]:
        """(6, point): Pt, Tt, Vx, Vt, Vr and rho; and the gas's mismatch, which is NaN if it cannot be tested.

        `omega` is the speed of the frame, in rad/s about the flow's direction.
        """
        given, zone, meridional = self.given, self.recipe.zone, self.axial**2 + self.radial**2
        kinetic, swirl = (meridional + self.tangential**2) / 2, self.tangential + omega * self.radius
        if self.recipe.has_rothalpy and "Density" in given:
            given = given | {ENERGY: given[ENERGY] + given["Density"] * (omega * self.radius) ** 2 / 2}
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            pressure, temperature = _static_state(zone, given, kinetic, gas)
            pt, tt = gas.accelerated(pressure, temperature, -(meridional + swirl**2) / 2)
        if not (np.isfinite(pt).all() and temperature.min() > 0):
            raise InputError(
                f"zone '{zone.name}' has velocities too high for its temperature or energy. Check that the solution "
                "converged, and give 'scales' under 'files' in the machine file if it is not in SI units"
            )
        some = slice(None, None, len(pt) // CHECKED_VALUES + 1)
        mismatch = self._gas_mismatch({name: values[some] for name, values in given.items()}, kinetic[some], gas)
        density = given["Density"] if "Density" in given else pressure / (gas.R * temperature)
        return np.stack([pt, tt, self.axial, swirl, self.radial, density]), mismatch

    def _gas_mismatch(self, given: dict[str, np.ndarray], kinetic: np.ndarray, gas: Gas) -> float:
        """The relative error in cp or R that the zone implies; NaN unless it fixes both. A wrong gas is refused."""
        zone = self.recipe.zone
        errors = _gas_errors(zone, given, kinetic, gas)
        if len(errors) == 2:
            return np.nan  # two variables only fix the state, and agree with any gas
        for name, error in errors.items():
            if abs(error) > GAS_TOLERANCE:
                raise InputError(
                    f"{self.recipe.arrays.get(name, name)} in zone '{zone.name}' is {abs(error):.2%} from what the "
                    "other variables give with this gas. Set 'gas' in the machine file to the solver's; or, under "
                    "'files', give its 'gauge_pressure', 'frame' or 'scales'"
                )
        # At low Mach numbers a wrong cp hardly moves the totals, so a small error may still mean a very wrong gas.
        # One Newton step finds the cp and R that would remove the errors.
        nudged = (
            replace(gas, cp_coefficients=tuple(c * (1 + NUDGE) for c in gas.cp_coefficients)),
            replace(gas, R=gas.R * (1 + NUDGE)),
        )
        present = np.array(list(errors.values()))
        changed = np.array([list(_gas_errors(zone, given, kinetic, other).values()) for other in nudged])
        left, sensitivities, right = np.linalg.svd((changed - present).T / NUDGE, full_matrices=False)
        is_felt = sensitivities > LEAST_SENSITIVITY
        corrections = right[is_felt].T @ (left[:, is_felt].T @ present / sensitivities[is_felt])
        mismatch = float(np.abs(corrections).max())
        if mismatch > CONSTANTS_TOLERANCE:
            raise InputError(
                f"the variables in zone '{zone.name}' do not fit with this gas: they imply a cp or an R that is "
                f"{mismatch:.1%} from it. Set 'gas' in the machine file to the solver's"
            )
        return mismatch if is_felt.sum() == len(nudged) else np.nan


def _gas_errors(zone: Zone, given: dict[str, np.ndarray], kinetic: np.ndarray, gas: Gas) -> dict[str, float]:
    """By name, the median relative error of each variable, and each constant that the file states, with this gas."""
    pressure, temperature = _static_state(zone, given, kinetic, gas)
    density, cp = pressure / (gas.R * temperature), gas.cp(temperature)
    implied = dict(zip(STATICS, (density, pressure, temperature), strict=True))
    if given.keys() & set(TOTALS):
        energy = density * (gas.enthalpy(temperature) + kinetic) - pressure
        implied |= zip(TOTALS, (*gas.accelerated(pressure, temperature, -kinetic), energy), strict=True)
    errors = {name: float(np.median(given[name] / implied[name] - 1)) for name in implied if name in given}
    constants = dict(zip(GAS_CONSTANTS, (cp / (cp - gas.R), gas.R, cp, cp - gas.R), strict=True))
    for name, stated in zone.gas.items():
        ratio = float(np.median(stated / constants[name]))
        if 1 / OTHER_UNIT < ratio < OTHER_UNIT:
            errors[name] = ratio - 1
    return errors


def _static_state(
    zone: Zone, given: dict[str, np.ndarray], kinetic: np.ndarray, gas: Gas
) -> tuple[np.ndarray, np.ndarray]:
    """Totals come first, so that a file's own Pt and Tt pass through unchanged."""
    density, pressure, temperature, pt, tt, energy = (given.get(name) for name in (*STATICS, *TOTALS))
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
    needed = "two of Pressure, Temperature and Density, or both stagnation values in the velocity's frame"
    raise _incomplete(zone, needed + " (total energy serves only if 'gas' has a constant cp)" * (not gas.is_perfect))


def _incomplete(zone: Zone, needed: str) -> InputError:
    return InputError(
        f"zone '{zone.name}' holds only {listing(zone.arrays, 30) or 'a grid'}. Export {needed}; or if they are there, "
        "name them in the machine file, as in 'files: {variables: {Pressure: NAME}}'"
    )
