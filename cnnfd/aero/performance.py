"""Overall, stage, row and plane performance from the plane integrals.

Pressure ratios and efficiencies are total to total. Velocity triangles are those of the mean line: the
mass-averaged meridional velocity and angular momentum, at the radius that halves the annulus.

In the equations, 1 and 2 are the planes before and behind, h is the gas's enthalpy and phi its entropy function.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from array_api_compat import array_namespace, device

from cnnfd.aero.averaging import (
    EXIT,
    INLET,
    MASS_FLOW,
    MERIDIONAL_VELOCITY,
    TOTAL_PRESSURE,
    TOTAL_TEMPERATURE,
    components,
)
from cnnfd.aero.flow import STANDARD_PRESSURE, STANDARD_TEMPERATURE, Flow, shaft_speed
from cnnfd.aero.gas import Array
from cnnfd.aero.machine import Machine

Quantity = Literal[
    "mass_flow",
    "corrected_mass_flow",
    "pressure_ratio",
    "polytropic_efficiency",
    "isentropic_efficiency",
    "temperature_ratio",
    "power",
    "exit_corrected_flow",
]
OVERALL: tuple[str, ...] = get_args(Quantity)
HEADLINE = ("mass_flow", "pressure_ratio", "polytropic_efficiency")  # the three that summaries show

# Row i lies between planes i and i + 1.
ROW_INLETS, ROW_EXITS = slice(None, -1), slice(1, None)


def corrected_flow(integrals: Array) -> Array:
    """Return each plane's corrected mass flow in kg/s, with the shape (..., plane).

    It is m sqrt(Tt / 288.15 K) / (Pt / 101325 Pa), from the plane's own `integrals` (..., integral, plane).
    """
    flow, pt, tt, _, _ = components(integrals)
    return flow * (tt / STANDARD_TEMPERATURE) ** 0.5 / (pt / STANDARD_PRESSURE)


@dataclass(frozen=True)
class MeanLine:
    """The mean-line view of one or more operating points, from which all performance is computed.

    Each of `overall`, `stages`, `rows` and `planes` gives a mapping from the names of a result table's columns to
    arrays. Angles are in degrees, efficiencies are fractions, and all else is in SI units.
    """

    machine: Machine
    integrals: Array  # (..., integral, plane)
    radius: Array  # (..., plane): the mean radius, in m
    rpm: Array  # (...): the physical shaft speed

    def overall(self) -> dict[str, Array]:
        """Return the OVERALL quantities between the first and last planes, each with the shape (...).

        pressure_ratio          Pt2 / Pt1
        temperature_ratio       Tt2 / Tt1
        polytropic_efficiency   R ln(Pt2 / Pt1) / (phi(Tt2) - phi(Tt1))
        isentropic_efficiency   (h(Tt2s) - h(Tt1)) / (h(Tt2) - h(Tt1)), with Tt2s reached isentropically at Pt2
        power                   the sum of the rotors' powers, so work on air that is later bled counts
        """
        xp = array_namespace(self.integrals)
        corrected = corrected_flow(self.integrals)
        values = {name: value[..., 0] for name, value in self._compression([INLET], [EXIT]).items()}
        values |= {
            "mass_flow": self.integrals[..., MASS_FLOW, INLET],
            "corrected_mass_flow": corrected[..., INLET],
            "power": xp.sum(self._row_power, axis=-1),
            "exit_corrected_flow": corrected[..., EXIT],
        }
        return {name: values[name] for name in OVERALL}

    def stages(self) -> dict[str, Array]:
        """Return each stage's ratios, efficiencies, coefficients and power, each with the shape (..., stage).

        Ratios and efficiencies are defined as in `overall`. With U and Vm at the inlet of the stage's first rotor:

            flow_coefficient      Vm / U
            loading_coefficient   (h(Tt2) - h(Tt1)) / U^2
        """
        stages = self.machine.stages
        inlets = [stage.inlet for stage in stages]
        exits = [stage.exit for stage in stages]
        rotor_inlets = [stage.rotor for stage in stages]
        xp = array_namespace(self.integrals)
        blade_speed = self.blade_speed[..., rotor_inlets]
        enthalpy = self.machine.fluid.enthalpy(self.integrals[..., TOTAL_TEMPERATURE, :])
        power = [xp.sum(self._row_power[..., stage.inlet : stage.exit], axis=-1) for stage in stages]
        return self._compression(inlets, exits) | {
            "flow_coefficient": self.integrals[..., MERIDIONAL_VELOCITY, rotor_inlets] / blade_speed,
            "loading_coefficient": (enthalpy[..., exits] - enthalpy[..., inlets]) / blade_speed**2,
            "power": xp.stack(power, axis=-1),
        }

    def rows(self) -> dict[str, Array]:
        """Return each row's performance, each quantity with the shape (..., row).

        Loss, de Haller number, angles and Mach number are in the row's own frame, which a prime marks:

            loss_coefficient   Pt2' (exp((s2 - s1) / R) - 1) / (Pt1' - p1)
            de_haller          V2' / V1'
            power              m2 (h(Tt2) - h(Tt1)) for a rotor, and zero for a stator

        The loss is measured against an isentropic row with the same exit total temperature, so a change of radius
        is not counted as a loss.
        """
        xp = array_namespace(self.integrals)
        before = self._in_row_frame(ROW_INLETS)
        after = self._in_row_frame(ROW_EXITS)
        total_pressure = self.integrals[..., TOTAL_PRESSURE, :]
        entropy_rise = after.entropy - before.entropy
        pressure_loss = after.total_pressure * xp.expm1(entropy_rise / self.machine.fluid.R)
        return {
            "pressure_ratio": total_pressure[..., ROW_EXITS] / total_pressure[..., ROW_INLETS],
            "loss_coefficient": pressure_loss / (before.total_pressure - before.static_pressure),
            "entropy_rise": entropy_rise,
            "de_haller": after.speed / before.speed,
            "inlet_angle": before.angle,
            "exit_angle": after.angle,
            "inlet_mach": before.mach,
            "power": self._row_power,
        }

    def planes(self) -> dict[str, Array]:
        """Return each plane's integrals and the quantities of `Flow.derived`, each with the shape (..., plane)."""
        flow, pt, tt, angular_momentum, meridional = components(self.integrals)
        averages = {"mass_flow": flow, "Pt": pt, "Tt": tt, "rVt": angular_momentum, "Vm": meridional}
        return averages | self.flow().derived(self.blade_speed)

    def flow(self, planes: slice = slice(None)) -> Flow:
        """Return the absolute mean-line flow on all the planes, or on a slice of them, as arrays (..., plane)."""
        _, pt, tt, angular_momentum, meridional = components(self.integrals[..., planes])
        return Flow(self.machine.fluid, pt, tt, meridional, angular_momentum / self.radius[..., planes])

    @cached_property
    def blade_speed(self) -> Array:
        """The blade speed U at each plane's mean radius, in m/s, with the shape (..., plane)."""
        return shaft_speed(self.rpm)[..., None] * self.radius

    @cached_property
    def _rotating(self) -> Array:
        """One for each rotor and zero for each stator, with the shape (row,)."""
        flags = [float(row.rotating) for row in self.machine.rows]
        xp = array_namespace(self.integrals)
        return xp.asarray(flags, dtype=self.integrals.dtype, device=device(self.integrals))

    @cached_property
    def _row_power(self) -> Array:
        enthalpy = self.machine.fluid.enthalpy(self.integrals[..., TOTAL_TEMPERATURE, :])
        work = enthalpy[..., ROW_EXITS] - enthalpy[..., ROW_INLETS]
        return self._rotating * self.integrals[..., MASS_FLOW, ROW_EXITS] * work

    def _in_row_frame(self, planes: slice) -> Flow:
        """Return the flow on one plane of each row, relative for rotors and absolute for stators."""
        return self.flow(planes).relative(self.blade_speed[..., planes] * self._rotating)

    def _compression(self, inlets: list[int], exits: list[int]) -> dict[str, Array]:
        """Return the ratios and efficiencies between pairs of planes, each with the shape (..., pair)."""
        gas = self.machine.fluid
        inlet_tt = self.integrals[..., TOTAL_TEMPERATURE, inlets]
        exit_tt = self.integrals[..., TOTAL_TEMPERATURE, exits]
        pressure_ratio = self.integrals[..., TOTAL_PRESSURE, exits] / self.integrals[..., TOTAL_PRESSURE, inlets]
        log_ratio = array_namespace(pressure_ratio).log(pressure_ratio)
        ideal_work = gas.enthalpy(gas.isentropic_temperature(inlet_tt, log_ratio)) - gas.enthalpy(inlet_tt)
        return {
            "pressure_ratio": pressure_ratio,
            "polytropic_efficiency": log_ratio / gas.isentropic_log_ratio(inlet_tt, exit_tt),
            "isentropic_efficiency": ideal_work / (gas.enthalpy(exit_tt) - gas.enthalpy(inlet_tt)),
            "temperature_ratio": exit_tt / inlet_tt,
        }
