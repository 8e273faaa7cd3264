"""Quantities derived at a point, whether a cell, a band of a profile or a plane's mean line."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace

from cnnfd.aero.averaging import meridional_velocity
from cnnfd.aero.gas import Array, Gas

STANDARD_PRESSURE = 101325.0  # Pa
STANDARD_TEMPERATURE = 288.15  # K


def shaft_speed(rpm: Array) -> Array:
    """Convert a shaft speed from rpm to rad/s."""
    return rpm * (math.pi / 30)


@dataclass(frozen=True)
class Flow:
    """The flow at some points, seen in one frame of reference.

    The four arrays broadcast to one shape, which is also the shape of every derived quantity.
    """

    gas: Gas
    total_pressure: Array  # Pa
    total_temperature: Array  # K
    meridional_velocity: Array  # m/s
    tangential_velocity: Array  # m/s, positive in the sense of rotation

    @classmethod
    def of_variables(cls, gas: Gas, pt: Array, tt: Array, vx: Array, vt: Array, vr: Array) -> "Flow":
        """Build the flow from total pressure (Pa), total temperature (K) and the velocity's components (m/s)."""
        return cls(gas, pt, tt, meridional_velocity(vx, vr), vt)

    @cached_property
    def speed(self) -> Array:
        """The magnitude of the velocity, V = sqrt(Vm^2 + Vt^2), in m/s."""
        return (self.meridional_velocity**2 + self.tangential_velocity**2) ** 0.5

    @cached_property
    def _static(self) -> tuple[Array, Array]:
        return self.gas.accelerated(self.total_pressure, self.total_temperature, self.speed**2 / 2)

    @property
    def static_pressure(self) -> Array:
        """The static pressure in Pa, which lies on the isentrope through the total state."""
        return self._static[0]

    @property
    def static_temperature(self) -> Array:
        """The static temperature T in K, from h(T) = h(Tt) - V^2 / 2."""
        return self._static[1]

    @property
    def density(self) -> Array:
        """The density, p / (R T), in kg/m^3."""
        return self.static_pressure / (self.gas.R * self.static_temperature)

    @property
    def mach(self) -> Array:
        """The Mach number, V / a(T)."""
        return self.speed / self.gas.speed_of_sound(self.static_temperature)

    @property
    def angle(self) -> Array:
        """The flow angle, atan2(Vt, Vm), in degrees from the meridional direction."""
        xp = array_namespace(self.speed)
        return xp.atan2(self.tangential_velocity, self.meridional_velocity) * (180 / math.pi)

    @cached_property
    def entropy(self) -> Array:
        """The entropy above that of the standard atmosphere, in J/(kg K).

        s = phi(Tt) - phi(288.15 K) - R ln(Pt / 101325 Pa), where phi is the gas's entropy function.
        """
        xp = array_namespace(self.total_pressure)
        standard = float(self.gas.entropy_function(np.asarray(STANDARD_TEMPERATURE)))
        thermal = self.gas.entropy_function(self.total_temperature) - standard
        return thermal - self.gas.R * xp.log(self.total_pressure / STANDARD_PRESSURE)

    def relative(self, blade_speed: Array) -> "Flow":
        """Return the same flow as seen from a blade that moves at `blade_speed`, U, in m/s.

        The static state is unchanged, and the tangential velocity becomes Vt - U.
        """
        swirl = self.tangential_velocity - blade_speed
        kinetic_energy_drop = (self.tangential_velocity**2 - swirl**2) / 2
        pressure, temperature = self.gas.accelerated(self.total_pressure, self.total_temperature, kinetic_energy_drop)
        return replace(self, total_pressure=pressure, total_temperature=temperature, tangential_velocity=swirl)

    def derived(self, blade_speed: Array) -> dict[str, Array]:
        """Return the static state, Mach numbers, flow angles and entropy, by their names in the result tables.

        The relative values are those seen from a blade that moves at `blade_speed`, in m/s.
        """
        relative = self.relative(blade_speed)
        return {
            "static_pressure": self.static_pressure,
            "static_temperature": self.static_temperature,
            "mach": self.mach,
            "relative_mach": relative.mach,
            "flow_angle": self.angle,
            "relative_flow_angle": relative.angle,
            "entropy": self.entropy,
        }
