"""The same operating point at other inlet conditions: equal corrected speed, Mach numbers and efficiency."""

import numpy as np

from cnnfd.aero.averaging import INTEGRALS, VARIABLES
from cnnfd.aero.flow import STANDARD_PRESSURE, STANDARD_TEMPERATURE
from cnnfd.aero.gas import Gas

STANDARD_INLET = np.array([STANDARD_PRESSURE, STANDARD_TEMPERATURE])

# Each dimensional quantity's unit, and the powers of inlet pressure and temperature that it scales with.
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
    return DIMENSIONS.get(name, DIMENSIONLESS)[0]


def factor(name: str, ratio: np.ndarray) -> np.ndarray:
    """(case,): what the quantity is multiplied by when inlet Pt and Tt are multiplied by `ratio` (case, 2)."""
    _, pressure, temperature = DIMENSIONS.get(name, DIMENSIONLESS)
    return np.asarray(ratio[..., 0] ** pressure * ratio[..., 1] ** temperature)


def scaled_fields(fields: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    factors = np.stack([factor(name, ratio) for name in VARIABLES], axis=1).astype(fields.dtype)
    return fields * factors[..., None, None, None]


def at_inlet(integrals: np.ndarray, gas: Gas, inlet: np.ndarray) -> np.ndarray:
    """The plane integrals (case, integral, plane) with inlet Pt and Tt moved to `inlet`.

    Temperatures keep their isentropic pressure ratio, so polytropic efficiency holds even with cp(T).
    """
    ratio = inlet / integrals[:, 1:3, 0]
    moved = integrals * np.stack([factor(name, ratio) for name in INTEGRALS], axis=1)[..., None]
    wanted, scaled = (gas.isentropic_log_ratio(one[:, 2, :1], one[:, 2]) for one in (integrals, moved))
    moved[:, 2] = gas.compressed(moved[:, 2], wanted - scaled)
    return moved
