"""Overall, stage, row and plane performance from the plane integrals.

Pressure ratios and efficiencies are total to total. Velocity triangles are those of the mean line: the
mass-averaged meridional velocity and angular momentum, at the radius that halves the annulus.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from array_api_compat import array_namespace, device

from cnnfd.aero.averaging import components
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
HEADLINE = ("mass_flow", "pressure_ratio", "polytropic_efficiency")


def corrected_flow(integrals: Array) -> Array:
    """(..., plane): mass flow corrected to the standard atmosphere by each plane's own Pt and Tt."""
    flow, pt, tt, _, _ = components(integrals)
    return flow * (tt / STANDARD_TEMPERATURE) ** 0.5 / (pt / STANDARD_PRESSURE)


@dataclass(frozen=True)
class MeanLine:
    machine: Machine
    integrals: Array  # (..., integral, plane)
    radius: Array  # (..., plane)
    rpm: Array  # (...)

    def overall(self) -> dict[str, Array]:
        """Each (...)."""
        xp = array_namespace(self.integrals)
        corrected = corrected_flow(self.integrals)
        values = {name: value[..., 0] for name, value in self._compression([0], [-1]).items()} | {
            "mass_flow": self.integrals[..., 0, 0],
            "corrected_mass_flow": corrected[..., 0],
            "power": xp.sum(self._row_power, axis=-1),
            "exit_corrected_flow": corrected[..., -1],
        }
        return {name: values[name] for name in OVERALL}

    def stages(self) -> dict[str, Array]:
        """Each (..., stage). The coefficients use the blade speed at the rotor's inlet."""
        stages = self.machine.stages
        inlets, exits = [stage.inlet for stage in stages], [stage.exit for stage in stages]
        rotors = [stage.rotor for stage in stages]
        xp = array_namespace(self.integrals)
        blade_speed = self.blade_speed[..., rotors]
        enthalpy = self.machine.fluid.enthalpy(self.integrals[..., 2, :])
        power = [xp.sum(self._row_power[..., stage.inlet : stage.exit], axis=-1) for stage in stages]
        return self._compression(inlets, exits) | {
            "flow_coefficient": self.integrals[..., 4, rotors] / blade_speed,
            "loading_coefficient": (enthalpy[..., exits] - enthalpy[..., inlets]) / blade_speed**2,
            "power": xp.stack(power, axis=-1),
        }

    def rows(self) -> dict[str, Array]:
        """Each (..., row). Loss, de Haller number, angles and Mach number are in the row's own frame.

        The loss coefficient is the total pressure lost against an isentropic row with the same exit total
        temperature, over the inlet's dynamic head; so a change of radius is not counted as a loss.
        """
        xp = array_namespace(self.integrals)
        before, after = (
            self.flow(planes).relative(self.blade_speed[..., planes] * self._rotating)
            for planes in (slice(None, -1), slice(1, None))
        )
        entropy_rise = after.entropy - before.entropy
        lost = after.total_pressure * xp.expm1(entropy_rise / self.machine.fluid.R)
        return {
            "pressure_ratio": self.integrals[..., 1, 1:] / self.integrals[..., 1, :-1],
            "loss_coefficient": lost / (before.total_pressure - before.static_pressure),
            "entropy_rise": entropy_rise,
            "de_haller": after.speed / before.speed,
            "inlet_angle": before.angle,
            "exit_angle": after.angle,
            "inlet_mach": before.mach,
            "power": self._row_power,
        }

    def planes(self) -> dict[str, Array]:
        """Each (..., plane)."""
        flow, pt, tt, angular_momentum, meridional = components(self.integrals)
        carried = {"mass_flow": flow, "Pt": pt, "Tt": tt, "rVt": angular_momentum, "Vm": meridional}
        return carried | self.flow().derived(self.blade_speed)

    def flow(self, planes: slice = slice(None)) -> Flow:
        _, pt, tt, angular_momentum, meridional = components(self.integrals[..., planes])
        return Flow(self.machine.fluid, pt, tt, meridional, angular_momentum / self.radius[..., planes])

    @cached_property
    def blade_speed(self) -> Array:
        """(..., plane)"""
        return shaft_speed(self.rpm)[..., None] * self.radius

    @cached_property
    def _rotating(self) -> Array:
        flags = [float(row.rotating) for row in self.machine.rows]
        xp = array_namespace(self.integrals)
        return xp.asarray(flags, dtype=self.integrals.dtype, device=device(self.integrals))

    @cached_property
    def _row_power(self) -> Array:
        enthalpy = self.machine.fluid.enthalpy(self.integrals[..., 2, :])
        return self._rotating * self.integrals[..., 0, 1:] * (enthalpy[..., 1:] - enthalpy[..., :-1])

    def _compression(self, inlets: list[int], exits: list[int]) -> dict[str, Array]:
        gas = self.machine.fluid
        cold, hot = self.integrals[..., 2, inlets], self.integrals[..., 2, exits]
        pressure_ratio = self.integrals[..., 1, exits] / self.integrals[..., 1, inlets]
        log_ratio = array_namespace(pressure_ratio).log(pressure_ratio)
        ideal_work = gas.enthalpy(gas.compressed(cold, log_ratio)) - gas.enthalpy(cold)
        return {
            "pressure_ratio": pressure_ratio,
            "polytropic_efficiency": log_ratio / gas.isentropic_log_ratio(cold, hot),
            "isentropic_efficiency": ideal_work / (gas.enthalpy(hot) - gas.enthalpy(cold)),
            "temperature_ratio": hot / cold,
        }
