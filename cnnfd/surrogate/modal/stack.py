"""The stack of row models, and the mass flow at which it meets the boundary condition.

A march goes through the rows from the inlet, at a given mass flow. The secant method then moves that flow until the
exit's pressure is the boundary condition's. It starts from a direct regression on the inputs. The two estimates are
weighted by the inverses of their variances, so the regression decides where the pressure says little about the flow:
on a flat speed line, or where the mass flow is itself an input.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.surrogate.gaussian_process import PROCESS_LAYOUT, GaussianProcess
from cnnfd.surrogate.layout import Arrays, Layout, nested, part
from cnnfd.surrogate.modal.boundary import Boundary
from cnnfd.surrogate.modal.coordinates import COORDINATES_LAYOUT, FURTHEST, STATE, Coordinates, Planes
from cnnfd.surrogate.modal.row_models import EXIT_STATE, UNCERTAIN, RowModel, padded

SHORTEST_STEP, LONGEST_STEP = 1e-6, 0.03  # in the log of the mass flow
LONGEST_PRESSURE_STEP = 0.15  # likewise in the exit's pressure, which is the tighter limit on a long machine
LINEAR_MISMATCH = 0.1  # beyond this the mismatch counts as a log, since it runs away on the side of choke
# The error of a secant's root is of the order of the product of its distances from the secant's two ends. This
# limit on that product is in the log of the exit's pressure, squared.
SETTLED = 4e-6
MOST_MARCHES = 16
LARGEST_LOSS, LARGEST_WORK = 9.0, 1.0  # on the log scale, and as a row's rise: both far beyond any compressor's


class Given(NamedTuple):
    """All that a march needs and that does not depend on the mass flow. The cases are on each last axis."""

    rpm: np.ndarray
    features: np.ndarray  # as `padded` gives them
    first_guess: np.ndarray  # of the log of the mass flow
    inlet_state: np.ndarray  # (2, case)
    flow_ratios: np.ndarray  # (plane, case): the log of each plane's mass flow over the inlet's
    remote: np.ndarray  # (row, OUTPUTS, case): what other rows' inputs add to each output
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
    errors: np.ndarray  # (row, 1 or 2, UNCERTAIN, 1 + draw, case), as in `RowAnswer`; empty unless asked for
    departures: np.ndarray  # (row, UNCERTAIN, case): from the usual flow; likewise


@dataclass(frozen=True)
class Stack:
    """A machine's mean line and states, from its features."""

    coordinates: Coordinates
    like_rows: list[list[int]]
    rows: list[RowModel]
    inlet: GaussianProcess  # the log of mass flow over speed, and the first two entries of the inlet's state
    leakage: GaussianProcess  # the log of each plane's mass flow over that of the plane before, as bleeds change it
    boundary: Boundary
    guess_error: np.ndarray  # the standard deviation of the first guess's error
    pull: np.ndarray  # the weight of the first guess in the matching, against that of the mismatch
    matched_share: np.ndarray  # the weight of the matched mass flow in the answer, against that of the first guess
    usual_slope: np.ndarray  # of the mismatch, by the log of the mass flow
    is_operating: np.ndarray  # (feature,)
    build_points: np.ndarray  # as in `Maps`

    def given(self, features: np.ndarray, rpm: np.ndarray) -> Given:
        """For the machine's `features` (case, feature) at the corrected speeds `rpm` (case,)."""
        count, inlet = len(rpm), self.inlet(features).T
        flow_ratios = np.zeros((len(self.rows) + 1, count))
        np.cumsum(self.leakage(features).T, axis=0, out=flow_ratios[1:])
        remote = (self._remote_slopes @ features.T).reshape(len(self.rows), -1, count)
        setting = self.boundary.setting(features)
        return Given(rpm, padded(features), inlet[0] + np.log(rpm), inlet[1:], flow_ratios, remote, setting)

    def march(self, given: Given, flow: np.ndarray, with_errors: bool = False) -> tuple[Planes, np.ndarray, np.ndarray]:
        """The flow on every plane for the log `flow` (case,) at the inlet, and the last two members of a `Solution`."""
        coordinates, (plane_count, count) = self.coordinates, given.flow_ratios.shape
        rise, entropy, loss = np.zeros((3, plane_count, count))
        planes = Planes(flow + given.flow_ratios, rise, entropy, np.empty((plane_count, STATE, count)), loss)
        planes.state[0, :2], planes.state[0, 2:] = given.inlet_state, 0
        uncertain_rows, draws = len(self.rows) * with_errors, self.rows[0].state.error_weights.shape[1]
        errors = np.empty((uncertain_rows, 2 if self.rows[0].usual_flow else 1, UNCERTAIN, draws, count))
        departures = np.empty((uncertain_rows, UNCERTAIN, count))
        for row, model in enumerate(self.rows):
            answer = model(coordinates.inflow(row, planes, given.rpm), given.features, given.remote[row], with_errors)
            speed_squared = coordinates.speed_squared(rise[row], given.rpm)
            planes.state[row + 1] = _limited(answer.outputs[EXIT_STATE], FURTHEST)
            loss[row + 1] = _limited(answer.outputs[1], LARGEST_LOSS)
            rise[row + 1] = rise[row] + _limited(answer.outputs[0] * speed_squared, LARGEST_WORK)
            added = coordinates.loss_knee[row] * np.sinh(loss[row + 1]) * speed_squared
            entropy[row + 1] = entropy[row] + _limited(added, LARGEST_WORK)
            if with_errors:
                errors[row], departures[row] = answer.errors, answer.departures[:UNCERTAIN]
        return planes, errors, departures

    def solve(self, given: Given, with_errors: bool) -> Solution:
        """The flow that meets the boundary condition. Most cases take two or three marches."""
        planes = self.march(given, given.first_guess)[0]
        mismatch = self._mismatch(given, planes)
        step = self._step(given, given.first_guess, mismatch, self.usual_slope)
        solution = self._secant(given, with_errors, planes, mismatch, step, MOST_MARCHES - 1)
        # Part of the way from the first guess has only made up for the rows' errors.
        flow = solution.planes.flow
        flow -= (1 - self.matched_share) * (flow[0] - given.first_guess)
        return solution

    def _secant(
        self, given: Given, with_errors: bool, before: Planes, mismatch: np.ndarray, step: np.ndarray, marches: int
    ) -> Solution:
        """Marches a `step` on from the flow `before`, which had this `mismatch`, and follows the secant to its root."""
        step = np.copysign(np.maximum(np.abs(step), SHORTEST_STEP), step)
        here, *uncertain = self.march(given, before.flow[0] + step, with_errors)
        now = self._mismatch(given, here)
        slope = (now - mismatch) / step
        last = self._step(given, here.flow[0], now, slope)
        planes = Planes(*(_extended(start, end, last / step) for start, end in zip(before, here, strict=True)))
        slopes = (here.rise - before.rise) / step, (here.entropy - before.entropy) / step
        solution = Solution(planes, *slopes, slope, *uncertain)

        # Another march takes over gradually, so that the answer stays continuous in the inputs.
        share = (np.abs(last * (last + step)) * (slope**2 + 1) / SETTLED - 1).clip(0, 1)
        rest = np.flatnonzero(share > 0)
        if len(rest) and marches > 1:
            start = Planes(*(values[..., rest] for values in here))
            better = self._secant(given.take(rest), with_errors, start, now[rest], last[rest], marches - 1)
            for values, new in zip((*planes, *solution[1:]), (*better.planes, *better[1:]), strict=True):
                values[..., rest] += share[rest] * (new - values[..., rest])
        return solution

    def arrays(self) -> Arrays:
        """As they are stored."""
        parts = {f"row{index}": model.arrays() for index, model in enumerate(self.rows)}
        parts["coordinates"] = COORDINATES_LAYOUT.pack(self.coordinates)
        parts["inlet"], parts["leakage"] = PROCESS_LAYOUT.pack(self.inlet), PROCESS_LAYOUT.pack(self.leakage)
        parts["boundary"] = self.boundary.arrays()
        return nested(**parts) | STACK_LAYOUT.pack(self)

    @classmethod
    def restore(cls, machine: Machine, arrays: Arrays) -> "Stack":
        """Undoes `arrays`."""
        return STACK_LAYOUT.unpack(
            arrays,
            coordinates=COORDINATES_LAYOUT.unpack(part(arrays, "coordinates"), gas=machine.fluid),
            like_rows=machine.like_rows,
            rows=[RowModel.restore(part(arrays, f"row{index}")) for index in range(len(machine.rows))],
            inlet=PROCESS_LAYOUT.unpack(part(arrays, "inlet")),
            leakage=PROCESS_LAYOUT.unpack(part(arrays, "leakage")),
            boundary=Boundary.restore(part(arrays, "boundary")),
        )

    @cached_property
    def _remote_slopes(self) -> np.ndarray:
        return np.vstack([model.remote_slopes for model in self.rows])

    def _mismatch(self, given: Given, planes: Planes) -> np.ndarray:
        mismatch = self.boundary.mismatch(self.coordinates, planes, given.setting)
        return np.asarray(LINEAR_MISMATCH * np.arcsinh(mismatch / LINEAR_MISMATCH))

    def _step(self, given: Given, flow: np.ndarray, mismatch: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """The Gauss-Newton step on mismatch^2 + pull (flow - first guess)^2, held within the longest step."""
        step = -(mismatch * slope + self.pull * (flow - given.first_guess)) / (slope**2 + self.pull)
        longest = min(LONGEST_STEP, LONGEST_PRESSURE_STEP / (abs(float(self.usual_slope)) + 1e-9))
        return np.asarray(step / (1 + (step / longest) ** 4) ** 0.25)


STACK_LAYOUT = Layout(
    Stack,
    guess_error="guess_error",
    pull="pull",
    matched_share="matched_share",
    usual_slope="usual_slope",
    is_operating="is_operating",
    build_points="build_points",
)


def _extended(start: np.ndarray, end: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The values that lie a `share` of the step from `start` to `end` further on."""
    values = end - start
    values *= share
    values += end
    return np.asarray(values)


def _limited(values: np.ndarray, limit: float) -> np.ndarray:
    """Clips in place. `np.clip` takes several times as long for one case."""
    return np.asarray(np.maximum(np.minimum(values, limit, out=values), -limit, out=values))
