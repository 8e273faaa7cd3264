"""Moving an operating point to other inlet conditions, at equal corrected speed, Mach numbers and efficiency.

If the inlet's Pt is multiplied by delta and its Tt by theta, a quantity is multiplied by delta^a theta^b.
"""

import numpy as np

from cnnfd.aero.averaging import INLET, INTEGRALS, TOTAL_CONDITIONS, TOTAL_TEMPERATURE, VARIABLES
from cnnfd.aero.flow import STANDARD_PRESSURE, STANDARD_TEMPERATURE
from cnnfd.aero.gas import Gas

STANDARD_INLET = np.array([STANDARD_PRESSURE, STANDARD_TEMPERATURE])

# Each dimensional quantity's unit, and its powers a and b.
DIMENSIONS: dict[str, tuple[str, float, float]] = {
    "mass_flow": ("kg/s", 1, -0.5),
    "power": ("W", 1, 0.5),
    "rho": ("kg/m³", 1, -1),
    "rVt": ("m²/s", 0, 0.5),
    "rpm": ("rpm", 0, 0.5),
    **dict.fromkeys(("Pt", "static_pressure"), ("Pa", 1, 0)),
    **dict.fromkeys(("Tt", "static_temperature"), ("K", 0, 1)),
    **dict.fromkeys(("Vx", "Vt", "Vr", "Vm"), ("m/s", 0, 0.5)),
    **dict.fromkeys(("corrected_mass_flow", "exit_corrected_flow"), ("kg/s", 0, 0)),
    **dict.fromkeys(("entropy", "entropy_rise"), ("J/(kg K)", 0, 0)),
    **dict.fromkeys(("flow_angle", "relative_flow_angle", "inlet_angle", "exit_angle"), ("°", 0, 0)),
}
DIMENSIONLESS = ("", 0.0, 0.0)


def unit(name: str) -> str:
    """Return the unit of the quantity called `name`, or an empty string if it has none."""
    return DIMENSIONS.get(name, DIMENSIONLESS)[0]


def factor(name: str, ratio: np.ndarray) -> np.ndarray:
    """Return the factor by which the quantity called `name` scales, with the shape (case,).

    `ratio` has the shape (case, 2), and holds the factors on the inlet's Pt and Tt.
    """
    _, pressure_power, temperature_power = DIMENSIONS.get(name, DIMENSIONLESS)
    delta, theta = ratio[..., 0], ratio[..., 1]
    return np.asarray(delta**pressure_power * theta**temperature_power)


def scaled_fields(fields: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Return `fields` (case, variable, plane, span, pitch) with the inlet's Pt and Tt multiplied by `ratio`.

    `ratio` has the shape (case, 2).
    """
    factors = np.stack([factor(name, ratio) for name in VARIABLES], axis=1).astype(fields.dtype)
    return fields * factors[..., None, None, None]


def at_inlet(integrals: np.ndarray, gas: Gas, inlet: np.ndarray) -> np.ndarray:
    """Return the plane integrals (case, integral, plane) of the same operating points at other inlet conditions.

    `inlet` holds the new Pt (Pa) and Tt (K), with the shape (2,) or (case, 2). Each plane's Tt keeps its isentropic
    pressure ratio to the inlet, so polytropic efficiency is unchanged even when cp varies with temperature.
    """
    ratio = inlet / integrals[:, TOTAL_CONDITIONS, INLET]
    moved = integrals * np.stack([factor(name, ratio) for name in INTEGRALS], axis=1)[..., None]
    wanted = _isentropic_log_ratio_from_inlet(integrals, gas)
    actual = _isentropic_log_ratio_from_inlet(moved, gas)
    moved[:, TOTAL_TEMPERATURE] = gas.isentropic_temperature(moved[:, TOTAL_TEMPERATURE], wanted - actual)
    return moved


def _isentropic_log_ratio_from_inlet(integrals: np.ndarray, gas: Gas) -> np.ndarray:
    temperature = integrals[:, TOTAL_TEMPERATURE]
    return gas.isentropic_log_ratio(temperature[:, INLET, None], temperature)
