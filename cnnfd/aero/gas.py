"""A thermally perfect gas: p = rho R T, with cp constant or a polynomial in temperature."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from array_api_compat import array_namespace

Array: TypeAlias = Any  # NumPy or torch; the two share no base class

NEWTON_STEPS = 5  # reaches round-off for air at any temperature ratio up to 4
LAST_STEP = 1e-7  # in log temperature: the next would be round-off


@dataclass(frozen=True)
class Gas:
    R: float
    cp_coefficients: tuple[float, ...]  # cp = c0 + c1 T + c2 T^2 + ...

    @classmethod
    def perfect(cls, cp: float, gamma: float) -> "Gas":
        return cls(cp * (gamma - 1) / gamma, (cp,))

    def cp(self, temperature: Array) -> Array:
        return _polynomial(self.cp_coefficients, temperature)

    def enthalpy(self, temperature: Array) -> Array:
        """The integral of cp dT from 0 K."""
        terms = [c / (power + 1) for power, c in enumerate(self.cp_coefficients)]
        return temperature * _polynomial(terms, temperature)

    def entropy_function(self, temperature: Array) -> Array:
        """The integral of cp dT / T, up to a constant."""
        first, *rest = self.cp_coefficients
        terms = [0.0, *(c / (power + 1) for power, c in enumerate(rest))]
        return first * array_namespace(temperature).log(temperature) + _polynomial(terms, temperature)

    def speed_of_sound(self, temperature: Array) -> Array:
        cp = self.cp(temperature)
        return (cp / (cp - self.R) * self.R * temperature) ** 0.5

    def heated(self, temperature: Array, enthalpy_rise: Array) -> Array:
        """The temperature after a rise in enthalpy."""
        target = self.enthalpy(temperature) + enthalpy_rise
        for _ in range(self._steps):
            temperature = temperature + (target - self.enthalpy(temperature)) / self.cp(temperature)
        return temperature

    def compressed(self, temperature: Array, log_pressure_ratio: Array) -> Array:
        """The temperature after an isentropic change in pressure."""
        xp = array_namespace(temperature)
        target = self.entropy_function(temperature) + self.R * log_pressure_ratio
        for _ in range(self._steps):
            step = (target - self.entropy_function(temperature)) / self.cp(temperature)
            temperature = temperature * xp.exp(step)
            if not xp.any(xp.abs(step) > LAST_STEP):
                break
        return temperature

    def isentropic_log_ratio(self, start: Array, end: Array) -> Array:
        """The log of the pressure ratio along the isentrope between two temperatures."""
        return (self.entropy_function(end) - self.entropy_function(start)) / self.R

    def accelerated(self, pressure: Array, temperature: Array, kinetic_energy: Array) -> tuple[Array, Array]:
        """Pressure and temperature after gaining kinetic energy (J/kg) without loss: total to static.

        A negative amount goes from static to total.
        """
        after = self.heated(temperature, -kinetic_energy)
        return pressure * array_namespace(after).exp(self.isentropic_log_ratio(temperature, after)), after

    @property
    def is_perfect(self) -> bool:
        return len(self.cp_coefficients) == 1

    @property
    def _steps(self) -> int:
        return 1 if self.is_perfect else NEWTON_STEPS


def _polynomial(coefficients: Any, value: Array) -> Array:
    if len(coefficients) == 1:
        return coefficients[0]
    result = coefficients[-1] * value
    for coefficient in reversed(coefficients[1:-1]):
        result += coefficient
        result *= value
    return result + coefficients[0]


# Our least-squares fit to CoolProp 8.2's ideal-gas cp of dry air: within 0.02 % from 180 to 1200 K.
AIR = Gas(
    287.05,
    (983.4178, 0.3191162, -2.008662e-3, 5.657929e-6, -6.802873e-9, 3.825655e-12, -8.337522e-16),
)
