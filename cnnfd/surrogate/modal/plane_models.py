"""The flow on each plane: its proper orthogonal modes, whose coefficients follow from what the stack predicts there."""

from dataclasses import dataclass

import numpy as np

from cnnfd.surrogate.examples import OWN, Problem
from cnnfd.surrogate.gaussian_process import PROCESS_LAYOUT, GaussianProcess
from cnnfd.surrogate.layout import Arrays, nested, part
from cnnfd.surrogate.modes import MODES_LAYOUT, Modes
from cnnfd.surrogate.regression import standard_scale

MODE_SAY = 20  # a plane's modes weigh as much as this many independent outputs against the prior
STD, REL, NL, PH = 0, 0.5, None, 1
NEAR = 2  # rows: the inputs of any row that is further from the plane reach it only through the stack


@dataclass(frozen=True)
class PlaneModel:
    """One plane's shapes, as `encoding` defines them."""

    inputs: np.ndarray  # the indices of the machine's features that it takes, besides its causes
    cause_mean: np.ndarray
    cause_scale: np.ndarray
    modes: Modes
    process: GaussianProcess

    @classmethod
    def fit(
        cls,
        problem: Problem,
        plane: int,
        features: np.ndarray,
        causes: np.ndarray,
        modes: Modes,
        coefficients: np.ndarray,
    ) -> "PlaneModel":
        """From the machine's `features`, the plane's `causes`, and the `coefficients` (case, mode) of its modes."""
        row, names = max(plane - 1, 0), problem.machine.row_names
        near = {None, *names[max(row - NEAR, 0) : row + NEAR + 1]}
        inputs = np.flatnonzero([name.row in near for name in problem.features] | problem.is_operating)
        mean, scale = standard_scale(causes)
        scale = scale**STD * np.r_[PH, PH, np.ones(len(scale) - 2)]
        given = np.hstack([features[:, inputs], (causes - mean) / scale])
        relevance = np.r_[problem.relevance_to_row(row)[inputs], np.full(len(mean), REL)[:NL]]
        size = coefficients.std(axis=0)
        process = GaussianProcess.fit(
            given, coefficients, relevance, MODE_SAY * size / (size.sum() or 1), problem.is_operating[inputs]
        )
        return cls(inputs, mean, scale, modes, process)

    def __call__(self, features: np.ndarray, causes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shapes (case, variable, span, pitch), and their spread (case,)."""
        given = np.hstack([features[:, self.inputs], (causes - self.cause_mean) / self.cause_scale])
        return self.modes(self.process(given)), np.sqrt(self.process.variance(given))

    def arrays(self) -> Arrays:
        """As they are stored."""
        own = {"inputs": self.inputs, "cause_mean": self.cause_mean, "cause_scale": self.cause_scale}
        return own | nested(modes=MODES_LAYOUT.pack(self.modes), process=PROCESS_LAYOUT.pack(self.process))

    @classmethod
    def restore(cls, arrays: Arrays) -> "PlaneModel":
        """Undoes `arrays`."""
        modes, process = MODES_LAYOUT.unpack(part(arrays, "modes")), PROCESS_LAYOUT.unpack(part(arrays, "process"))
        return cls(arrays["inputs"], arrays["cause_mean"], arrays["cause_scale"], modes, process)
