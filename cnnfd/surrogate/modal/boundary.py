"""The exit's boundary condition, which is learnt too, since the inputs need not say what it is.

A back pressure, a throttle line, a nozzle and an exit corrected flow each fix the exit's static pressure as a function
of the operating inputs, and nearly linearly of the logs of the flow and the temperature there.
"""

from dataclasses import dataclass

import numpy as np

from cnnfd.aero.flow import STANDARD_TEMPERATURE
from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.gaussian_process import PROCESS_LAYOUT, GaussianProcess
from cnnfd.surrogate.layout import Arrays, nested, part
from cnnfd.surrogate.modal.coordinates import Coordinates, Planes
from cnnfd.surrogate.regression import standard_scale

INPUT_SIZE, FLOW_SIZE, RISE_SIZE, STATE_SIZE = 2.0, 2.0, 0.5, 0.3  # as priors for each feature's relevance
MOST_BUILD_INPUTS, FEWEST_VALUES = 3, 8
WORTH_AN_INPUT = 0.7  # the share of its error that a fit may keep, if it is to take one more input
EXIT = -1


@dataclass(frozen=True)
class Boundary:
    """The log of the exit's static pressure that the boundary condition asks for."""

    inputs: np.ndarray  # the indices of the machine's features that it depends on
    exit_mean: np.ndarray  # (exit feature,)
    exit_scale: np.ndarray
    process: GaussianProcess  # of those inputs, and linear in the exit's features

    @classmethod
    def fit(cls, problem: Problem, coordinates: Coordinates, features: np.ndarray, planes: Planes) -> "Boundary":
        """From solved cases. Part of the build counts only if the cases show that it does, as when a throttle line
        follows a vane."""
        at_exit, pressure = _exit_features(planes).T, _static_pressure(coordinates, planes)[:, None]
        mean, scale = standard_scale(at_exit)
        scale[:2] = (scale[:2] + 1e-4) / [FLOW_SIZE, RISE_SIZE]
        scale[2:] = 1 / STATE_SIZE
        at_exit = (at_exit - mean) / scale

        def fitted(inputs: np.ndarray) -> "Boundary":
            given = np.hstack([INPUT_SIZE * features[:, inputs], at_exit])
            return cls(inputs, mean, scale, GaussianProcess.fit(given, pressure, np.zeros(len(inputs))))

        best = fitted(np.flatnonzero(problem.is_operating))
        # With only a few builds, each at many points, any input would seem to explain how they differ.
        has_many_values = np.array([len(np.unique(column)) >= FEWEST_VALUES for column in features.T])
        candidates = np.flatnonzero(has_many_values & ~problem.is_operating)
        for _ in range(min(MOST_BUILD_INPUTS, len(candidates))):
            known = features[:, best.inputs]
            terms = np.column_stack([np.ones(len(known)), known, known**2, at_exit[:, :2]])
            likeliest = candidates[_most_telling(terms, features[:, candidates], pressure[:, 0])]
            trial = fitted(np.append(best.inputs, likeliest))
            if not trial.error < WORTH_AN_INPUT * best.error:
                break
            best = trial
        return best

    @property
    def error(self) -> float:
        """The rms leave-one-out error."""
        return float(self.process.error[0])

    def setting(self, features: np.ndarray) -> np.ndarray:
        """(case,): the part of the pressure that depends on the machine's `features` (case, feature)."""
        given = np.zeros((len(features), self.process.inputs.shape[1]))
        given[:, : len(self.inputs)] = INPUT_SIZE * features[:, self.inputs]
        return np.asarray(self.process(given)[:, 0])

    def mismatch(self, coordinates: Coordinates, planes: Planes, setting: np.ndarray) -> np.ndarray:
        """(case,): by how much the log of the exit's pressure exceeds what the boundary condition asks for."""
        slopes = self.process.slopes[len(self.inputs) :, 0] / self.exit_scale
        wanted = setting + slopes @ _exit_features(planes) - slopes @ self.exit_mean
        return np.asarray(_static_pressure(coordinates, planes) - wanted)

    def arrays(self) -> Arrays:
        """As they are stored."""
        own = {"inputs": self.inputs, "exit_mean": self.exit_mean, "exit_scale": self.exit_scale}
        return own | nested(process=PROCESS_LAYOUT.pack(self.process))

    @classmethod
    def restore(cls, arrays: Arrays) -> "Boundary":
        """Undoes `arrays`."""
        process = PROCESS_LAYOUT.unpack(part(arrays, "process"))
        return cls(arrays["inputs"], arrays["exit_mean"], arrays["exit_scale"], process)


def _exit_features(planes: Planes) -> np.ndarray:
    return np.vstack([planes.flow[EXIT], planes.rise[EXIT], planes.state[EXIT]])


def _static_pressure(coordinates: Coordinates, planes: Planes) -> np.ndarray:
    """Its log, to first order in the kinetic energy, which is enough here and is a number at any velocity."""
    tangent, meridional = coordinates.velocities(EXIT, planes)
    temperature = STANDARD_TEMPERATURE * np.exp(coordinates.exponent * planes.rise[EXIT])
    dynamic = meridional**2 * (1 + tangent**2) / (2 * coordinates.gas.R * temperature)
    return np.asarray(planes.rise[EXIT] - planes.entropy[EXIT] - dynamic)


def _most_telling(terms: np.ndarray, candidates: np.ndarray, target: np.ndarray) -> int:
    """The column of `candidates` that explains most of what a linear fit on `terms` leaves of the target."""
    columns = np.column_stack([candidates, target])
    left = columns - terms @ np.linalg.lstsq(terms, columns, rcond=1e-6)[0]
    gains = (left[:, -1] @ left[:, :-1]) ** 2 / ((left[:, :-1] ** 2).sum(axis=0) + 1e-6 * len(left))
    return int(gains.argmax())
