"""The stack of row models, and the mass flow at which it meets the boundary condition.

A march goes through the rows from the inlet, at a given mass flow. Newton's method then moves that flow until the
exit's pressure is the boundary condition's. It starts from a direct regression on the inputs, and is drawn back to
that as far as it is the more certain of the two. So it has an answer where the mass flow is itself an input, where a
speed line is vertical, and where it is flat.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.surrogate.gaussian_process import PROCESS_LAYOUT, GaussianProcess
from cnnfd.surrogate.layout import Arrays, nested, part
from cnnfd.surrogate.modal.boundary import Boundary
from cnnfd.surrogate.modal.coordinates import (
    COORDINATES_LAYOUT,
    FURTHEST,
    INFLOW,
    LOADING,
    LOSS,
    STATE,
    WORK,
    Coordinates,
    Planes,
)
from cnnfd.surrogate.modal.row_models import RowModel
from cnnfd.surrogate.modal.usual_flow import departures

# The first three are in the log of the mass flow.
DIFFERENCE = 1e-4  # over which slopes are taken
LONGEST_STEP = 0.03
SETTLED = 4e-4  # after a last step this short, the error is of the order of its square
MOST_ROUNDS = 4
LARGEST_LOSS, LARGEST_WORK = 9.0, 1.0  # on the log scale, and as a row's rise: both far beyond any compressor's


class Given(NamedTuple):
    """All that a march needs and that does not depend on the mass flow. The cases are on each last axis."""

    rpm: np.ndarray
    features: np.ndarray  # (feature + 1, case), ending in the zeros that NO_INPUT picks
    first_guess: np.ndarray  # of the log of the mass flow
    inlet_state: np.ndarray  # (2, case)
    flow_ratios: np.ndarray  # (plane, case): the log of each plane's mass flow over the inlet's
    remote: np.ndarray  # (row, STATE + 2, case): what other rows' inputs add to each output
    setting: np.ndarray  # of the boundary condition

    def take(self, cases: np.ndarray) -> "Given":
        """For the cases with these indices."""
        return Given(*(values[..., cases] for values in self))


class Solution(NamedTuple):
    """The matched flow, and what its uncertainty is worked out from. The cases are on each last axis."""

    planes: Planes
    rise_slopes: np.ndarray  # (plane, case): by the log of the mass flow
    entropy_slopes: np.ndarray
    mismatch_slope: np.ndarray  # (case,)
    errors: np.ndarray  # (row, 3, 1 + draw, case): of work, loss and swirl, as in `Step`; empty unless asked for


@dataclass(frozen=True)
class Stack:
    """A machine's mean line and states, from its features."""

    coordinates: Coordinates
    like_rows: list[list[int]]
    rows: list[RowModel]
    inlet: GaussianProcess  # the log of mass flow over speed, and the first two entries of the inlet's state
    leakage: GaussianProcess  # the log of each plane's mass flow over that of the plane before, as bleeds change it
    boundary: Boundary
    # How far the mismatch in pressure can be trusted, and the first guess: as standard deviations of their errors.
    mismatch_error: np.ndarray
    guess_error: np.ndarray

    def given(self, features: np.ndarray, rpm: np.ndarray) -> Given:
        """For the machine's `features` (case, feature) at the corrected speeds `rpm` (case,)."""
        count, inlet = len(rpm), self.inlet(features).T
        flow_ratios = np.zeros((len(self.rows) + 1, count))
        np.cumsum(self.leakage(features).T, axis=0, out=flow_ratios[1:])
        padded = np.vstack([features.T, np.zeros(count)])
        remote = (self._remote_slopes @ padded[:-1]).reshape(len(self.rows), -1, count)
        setting = self.boundary.setting(features)
        return Given(rpm, padded, inlet[0] + np.log(rpm), inlet[1:], flow_ratios, remote, setting)

    def march(self, given: Given, flow: np.ndarray, with_errors: bool = False) -> tuple[Planes, np.ndarray]:
        """The flow on every plane for the log `flow` (case,) at the inlet, and `Solution.errors`."""
        coordinates, shape = self.coordinates, given.flow_ratios.shape
        rise, entropy, loss = np.zeros((3, *shape))
        planes = Planes(flow + given.flow_ratios, rise, entropy, np.empty((shape[0], STATE, shape[1])), loss)
        planes.state[0, :2], planes.state[0, 2:] = given.inlet_state, 0
        errors = np.empty((len(self.rows) * with_errors, 3, self.rows[0].state.error_weights.shape[1], shape[1]))
        for row, model in enumerate(self.rows):
            features = np.empty((INFLOW + len(model.inputs) + LOADING, shape[1]))
            features[:INFLOW] = coordinates.inflow(row, planes, given.rpm)
            usual_state = departures(model.usual_flow, features[:INFLOW])
            features[INFLOW:-LOADING] = given.features[model.inputs]
            first, second = model.state, model.work_and_loss
            first_terms = first.expansion.terms(features[:-LOADING])
            state = np.add(first.expansion.weights @ first_terms, given.remote[row, :STATE], planes.state[row + 1])
            features[-LOADING:] = _limited(state, FURTHEST)[:LOADING] - usual_state[:LOADING]

            second_terms = second.expansion.terms(features)
            answer = second.expansion.weights @ second_terms + given.remote[row, STATE:]
            speed_squared = coordinates.speed_squared(rise[row], given.rpm)
            loss[row + 1] = _limited(answer[LOSS], LARGEST_LOSS)
            rise[row + 1] = rise[row] + _limited(answer[WORK] * speed_squared, LARGEST_WORK)
            added = coordinates.loss_knee[row] * np.sinh(loss[row + 1]) * speed_squared
            entropy[row + 1] = entropy[row] + _limited(added, LARGEST_WORK)
            if with_errors:
                np.matmul(second.error_weights, second_terms, out=errors[row, :2])
                np.matmul(first.error_weights, first_terms, out=errors[row, 2:])
        return planes, errors

    def causes(self, planes: Planes, rpm: np.ndarray, plane: int) -> np.ndarray:
        """(case, cause): the inflow of the row ahead of the plane, and the state that it leaves there."""
        row = max(plane - 1, 0)
        inflow = self.coordinates.inflow(row, planes, rpm)
        usual_state = departures(self.rows[row].usual_flow, inflow)
        return np.vstack([inflow, planes.state[row + 1] - usual_state]).T

    def solve(
        self, given: Given, with_errors: bool, start: np.ndarray | None = None, rounds: int = MOST_ROUNDS
    ) -> Solution:
        """A round is three marches: two for the slopes, and one where they point. A last, short step is linear."""
        start, count = given.first_guess if start is None else start, len(given.rpm)
        twice = given.take(np.tile(np.arange(count), 2))
        both = self.march(twice, np.concatenate([start, start + DIFFERENCE]))[0]
        mismatches = self.boundary.mismatch(self.coordinates, both, twice.setting)
        *slopes, slope = ((values[..., count:] - values[..., :count]) / DIFFERENCE for values in (*both, mismatches))

        flow = start + self._step(given, start, mismatches[:count], slope)
        planes, errors = self.march(given, flow, with_errors)
        last = self._step(given, flow, self.boundary.mismatch(self.coordinates, planes, given.setting), slope)
        for values, by_flow in zip(planes, slopes, strict=True):
            values += np.multiply(by_flow, last)
        solution = Solution(planes, Planes(*slopes).rise, Planes(*slopes).entropy, slope, errors)

        # Another round takes over gradually, so that the answer stays continuous in the inputs.
        share = (np.abs(last) / SETTLED - 1).clip(0, 1)
        unsettled = np.flatnonzero(share > 0)
        if len(unsettled) and rounds > 1:
            better = self.solve(given.take(unsettled), with_errors, (flow + last)[unsettled], rounds - 1)
            for values, new in zip((*planes, *solution[1:]), (*better.planes, *better[1:]), strict=True):
                values[..., unsettled] += share[unsettled] * (new - values[..., unsettled])
        return solution

    @property
    def pull(self) -> float:
        """The weight of the first guess, against that of the mismatch."""
        return float(self.mismatch_error / self.guess_error) ** 2

    def arrays(self) -> Arrays:
        """As they are stored."""
        parts = {f"row{index}": model.arrays() for index, model in enumerate(self.rows)}
        parts["coordinates"] = COORDINATES_LAYOUT.pack(self.coordinates)
        parts["inlet"], parts["leakage"] = PROCESS_LAYOUT.pack(self.inlet), PROCESS_LAYOUT.pack(self.leakage)
        parts["boundary"] = self.boundary.arrays()
        return nested(**parts) | {"mismatch_error": self.mismatch_error, "guess_error": self.guess_error}

    @classmethod
    def restore(cls, machine: Machine, arrays: Arrays) -> "Stack":
        """Undoes `arrays`."""
        coordinates = COORDINATES_LAYOUT.unpack(part(arrays, "coordinates"), gas=machine.fluid)
        return cls(
            coordinates,
            machine.like_rows,
            [RowModel.restore(part(arrays, f"row{index}")) for index in range(len(machine.rows))],
            PROCESS_LAYOUT.unpack(part(arrays, "inlet")),
            PROCESS_LAYOUT.unpack(part(arrays, "leakage")),
            Boundary.restore(part(arrays, "boundary")),
            arrays["mismatch_error"],
            arrays["guess_error"],
        )

    @cached_property
    def _remote_slopes(self) -> np.ndarray:
        return np.vstack([step.remote_slopes for model in self.rows for step in (model.state, model.work_and_loss)])

    def _step(self, given: Given, flow: np.ndarray, mismatch: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The Gauss-Newton step on mismatch^2 + pull (flow - first guess)^2, held within LONGEST_STEP."""
        step = -(mismatch * slope + self.pull * (flow - given.first_guess)) / (slope**2 + self.pull)
        return np.asarray(step / (1 + (step / LONGEST_STEP) ** 4) ** 0.25)


def _limited(values: np.ndarray, limit: float) -> np.ndarray:
    """Clips in place. `np.clip` takes several times as long for one case."""
    return np.asarray(np.maximum(np.minimum(values, limit, out=values), -limit, out=values))
