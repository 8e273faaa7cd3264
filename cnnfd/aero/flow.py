"""Quantities derived at a point, whether a cell, a band of a profile or a plane's mean line."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace

from cnnfd.aero.averaging import meridional_velocity
from cnnfd.aero.gas import Array, Gas

STANDARD_PRESSURE = 101325.0
STANDARD_TEMPERATURE = 288.15


def shaft_speed(rpm: Array) -> Array:
    """rad/s"""
    return rpm * (math.pi / 30)


@dataclass(frozen=True)
class Flow:
    """The flow seen in one frame. Angles are in degrees from the meridional direction."""

    gas: Gas
    total_pressure: Array
    total_temperature: Array
    meridional_velocity: Array
    tangential_velocity: Array  # positive in the sense of rotation

    @classmethod
    def of_variables(cls, gas: Gas, pt: Array, tt: Array, vx: Array, vt: Array, vr: Array) -> "Flow":
        return cls(gas, pt, tt, meridional_velocity(vx, vr), vt)

    @cached_property
    def speed(self) -> Array:
        return (self.meridional_velocity**2 + self.tangential_velocity**2) ** 0.5

    @cached_property
    def _static(self) -> tuple[Array, Array]:
        return self.gas.accelerated(self.total_pressure, self.total_temperature, self.speed**2 / 2)

    @property
    def static_pressure(self) -> Array:
        return self._static[0]

    @property
    def static_temperature(self) -> Array:
        return self._static[1]

    @property
    def density(self) -> Array:
        return self.static_pressure / (self.gas.R * self.static_temperature)

    @property
    def mach(self) -> Array:
        return self.speed / self.gas.speed_of_sound(self.static_temperature)

    @property
    def angle(self) -> Array:
        xp = array_namespace(self.speed)
        return xp.atan2(self.tangential_velocity, self.meridional_velocity) * (180 / math.pi)

    @cached_property
    def entropy(self) -> Array:
        """J/(kg K) above that of the standard atmosphere."""
        xp = array_namespace(self.total_pressure)
        standard = float(self.gas.entropy_function(np.asarray(STANDARD_TEMPERATURE)))
        thermal = self.gas.entropy_function(self.total_temperature) - standard
        return thermal - self.gas.R * xp.log(self.total_pressure / STANDARD_PRESSURE)

    def relative(self, blade_speed: Array) -> "Flow":
        """The same flow seen from a blade that moves at `blade_speed`."""
        swirl = self.tangential_velocity - blade_speed
        gain = (self.tangential_velocity**2 - swirl**2) / 2
        pressure, temperature = self.gas.accelerated(self.total_pressure, self.total_temperature, gain)
        return replace(self, total_pressure=pressure, total_temperature=temperature, tangential_velocity=swirl)

    def derived(self, blade_speed: Array) -> dict[str, Array]:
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
