"""How fine-tuning carries an earlier model's rows to the new one.

On the same machine, each earlier row is the prior mean of the new one. Another machine's rows have other maps, and
meet other flows, so there the earlier rows only join the new ones as more like rows. Their examples are the earlier
model's answers for random builds, and the fit decides how much of those the new rows share.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.method import Transfer
from cnnfd.surrogate.modal.row_models import RowModel, padded
from cnnfd.surrogate.modal.stack import Stack
from cnnfd.surrogate.regression import Ridge

UNIFORM_END = 3**0.5  # of a feature's range


class EarlierExamples(NamedTuple):
    """An earlier model's answers, for each row of the new machine. Inflows and outputs have a mean of zero."""

    features: np.ndarray  # the new machine's, as `padded` gives them
    inflows: np.ndarray  # (row, INFLOW, case)
    outputs: np.ndarray  # (row, OUTPUTS, case)


@dataclass(frozen=True)
class Earlier:
    """An earlier stack, as a new machine sees it."""

    problem: Problem  # the new one
    transfer: Transfer
    stack: Stack
    speed: Ridge  # the earlier corrected speed, from the earlier features

    @property
    def is_same_machine(self) -> bool:
        """Whether the two machines have the same rows."""
        return bool(self.transfer.problem.machine.layout()["rows"] == self.problem.machine.layout()["rows"])

    def row(self, row: int) -> RowModel:
        """The model that corresponds to this row of the new machine."""
        return self.stack.rows[self.transfer.planes[row + 1] - 1]

    def features(self, features: np.ndarray) -> np.ndarray:
        """The earlier features (case, feature) for new ones. Another machine is asked at its usual operating point."""
        earlier, is_operating = self.transfer.features(features), self.stack.is_operating
        if not self.is_same_machine:
            earlier[:, is_operating] = np.median(self.stack.inlet.inputs[:, is_operating], axis=0)
        return earlier

    def examples(self, count: int) -> EarlierExamples:
        """For so many random builds of the new machine, of which every second lies anywhere on the earlier map."""
        is_build, stack = ~self.problem.is_operating, self.stack
        new = np.random.default_rng(0).uniform(-UNIFORM_END, UNIFORM_END, (count, len(is_build))) * is_build
        features = self.features(new)
        points = np.unique(stack.inlet.inputs[:, stack.is_operating].round(2), axis=0)
        features[::2, stack.is_operating] = np.random.default_rng(0).choice(points, len(features[::2]))
        given = stack.given(features, self.speed(features))
        planes, rows = stack.solve(given, with_errors=False).planes, self.transfer.planes[1:] - 1
        inflows = np.stack([stack.coordinates.inflow(row, planes, given.rpm) for row in rows])
        outputs = stack.coordinates.outputs(planes, given.rpm)[rows]
        centred = (values - values.mean(axis=-1, keepdims=True) for values in (inflows, outputs))
        return EarlierExamples(padded(new), *centred)
