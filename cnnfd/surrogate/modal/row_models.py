"""One local model a row. It takes up to three steps, each of which is an expansion in kernels.

1. If some build has a map, the first step gives that build's flow at the row's point: its flow coefficient and its
   corrected speed. The other steps then deal only in departures from this usual flow. Along a map everything follows
   the point, so they could otherwise put a bend of a speed line down to a profile, and misjudge every other build.
2. The next gives the state behind the row, from its inflow and its own inputs.
3. The last gives its work and its loss, from the same and from that state's swirl angle, velocity
   coefficient and first mode. Those stand for its turning and diffusion, along which loss is most nonlinear.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnnfd.surrogate.layout import Arrays, Layout, nested, part
from cnnfd.surrogate.modal.coordinates import INFLOW, LOADING, POINT, SPEED, STATE
from cnnfd.surrogate.modal.expansion import Kernels

NO_INPUT = -1  # in place of an input that like rows have, and this one lacks. It picks a line of zeros
# A row's outputs are its work, its loss and the state behind it. The usual flow has the rest of the inflow after them.
WORK, WORK_AND_LOSS, EXIT_STATE, OUTPUTS = 0, slice(2), slice(2, 2 + STATE), 2 + STATE
UNCERTAIN = 3  # the first outputs have a model of their errors: work, loss and swirl
STEPS = ("usual_flow", "state", "work_and_loss")


@dataclass(frozen=True)
class Step:
    """One step of a row's model."""

    kernels: Kernels
    weights: np.ndarray  # (output, term)
    remote_slopes: np.ndarray  # (output, feature): by the machine's features
    # (output, 1 + draw, term): the log of the variance of the row's error, and then
    # draws of the part that it shares with like rows.
    error_weights: np.ndarray
    log_variance_range: np.ndarray  # (2, output, 1): as far as it was fitted. Beyond that the fit would run away

    def __call__(self, features: np.ndarray, with_errors: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The outputs (output, case) without their remote term and, if asked for, their errors (..., case)."""
        terms = self.kernels.terms(features)
        if not with_errors:
            return self.weights @ terms, terms[:0]
        errors, (least, most) = self.error_weights @ terms, self.log_variance_range
        errors[:, 0] = np.minimum(np.maximum(errors[:, 0], least), most)
        return self.weights @ terms, errors

    def arrays(self) -> Arrays:
        """As they are stored."""
        return STEP_LAYOUT.pack(self) | KERNELS_LAYOUT.pack(self.kernels)

    @classmethod
    def restore(cls, arrays: Arrays) -> "Step":
        """Undoes `arrays`."""
        return STEP_LAYOUT.unpack(arrays, kernels=KERNELS_LAYOUT.unpack(arrays))


STEP_LAYOUT = Layout(
    Step,
    weights="weights",
    remote_slopes="remote_slopes",
    error_weights="error_weights",
    log_variance_range="log_variance_range",
)
KERNELS_LAYOUT = Layout(Kernels, directions="directions", metrics="metrics", denominators="denominators")


class RowAnswer(NamedTuple):
    """The cases are on each last axis."""

    outputs: np.ndarray  # (OUTPUTS, case)
    departures: np.ndarray  # likewise, from the usual flow
    errors: list[np.ndarray]  # if asked for: of the departures, and of any usual flow, each as in `Step`


@dataclass(frozen=True)
class RowModel:
    """The steps, and which of the machine's features they take."""

    inputs: np.ndarray  # indices of features, or NO_INPUT
    conditions: np.ndarray  # those that the usual flow takes besides the row's point, such as scheduled vanes
    speed_gain: np.ndarray  # (OUTPUTS, 1): the log of each departure's growth, for a unit of the speed's feature
    usual_flow: Step | None
    state: Step
    work_and_loss: Step

    def __call__(self, inflow: np.ndarray, features: np.ndarray, remote: np.ndarray, with_errors: bool) -> RowAnswer:
        """From the `inflow` (INFLOW, case), the machine's `padded` features, and the `remote` terms (OUTPUTS, case)."""
        given = np.empty((INFLOW + len(self.inputs) + LOADING, inflow.shape[1]))
        given[:INFLOW], given[INFLOW:-LOADING] = inflow, features[self.inputs]
        if self.usual_flow:
            usual, usual_errors = self.usual_flow(point_of(inflow, features, self.conditions), with_errors)
            given[POINT:INFLOW] -= usual[OUTPUTS:]

        departures = remote.copy()
        state, state_errors = self.state(given[:-LOADING], with_errors)
        departures[EXIT_STATE] += state
        given[-LOADING:] = departures[EXIT_STATE][:LOADING]
        work_and_loss, errors = self.work_and_loss(given, with_errors)
        departures[WORK_AND_LOSS] += work_and_loss
        if self.usual_flow:
            departures *= growth(self.speed_gain, inflow)

        of_departures = [np.concatenate([errors, state_errors])] if with_errors else []
        if self.usual_flow:
            return RowAnswer(departures + usual[:OUTPUTS], departures, [*of_departures, usual_errors])
        return RowAnswer(departures, departures, of_departures)

    @property
    def remote_slopes(self) -> np.ndarray:
        """(OUTPUTS, feature): what the inputs of other rows add."""
        return np.vstack([self.work_and_loss.remote_slopes, self.state.remote_slopes])

    def arrays(self) -> Arrays:
        """As they are stored."""
        steps = zip(STEPS, (self.usual_flow, self.state, self.work_and_loss), strict=True)
        own = {"inputs": self.inputs, "conditions": self.conditions, "speed_gain": self.speed_gain}
        return nested(**{name: step.arrays() for name, step in steps if step}) | own

    @classmethod
    def restore(cls, arrays: Arrays) -> "RowModel":
        """Undoes `arrays`."""
        usual_flow, state, work_and_loss = (part(arrays, name) for name in STEPS)
        usual = Step.restore(usual_flow) if usual_flow else None
        own = arrays["inputs"], arrays["conditions"], arrays["speed_gain"]
        return cls(*own, usual, Step.restore(state), Step.restore(work_and_loss))


def growth(speed_gain: np.ndarray, inflow: np.ndarray) -> np.ndarray:
    """(OUTPUTS, case): the factor on a row's departures from its usual flow, at the speeds of its `inflow`."""
    return np.asarray(np.exp(speed_gain * inflow[SPEED]))


def padded(features: np.ndarray) -> np.ndarray:
    """The machine's `features` (case, feature) as (feature + 1, case), ending in the zeros that NO_INPUT picks."""
    return np.vstack([features.T, np.zeros(len(features))])


def point_of(inflow: np.ndarray, features: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """The features (feature, case) of the usual flow, from a row's inflow and the machine's `padded` features."""
    return np.concatenate([inflow[:POINT], features[conditions]])


def usual_flow_at(step: Step | None, inflow: np.ndarray, features: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """(OUTPUTS + INFLOW, case): the usual outputs and the usual inflow, whose point is zero. Without a map, zeros."""
    usual = np.zeros((OUTPUTS + INFLOW, inflow.shape[1]))
    if step:
        usual[:OUTPUTS], usual[OUTPUTS + POINT :] = np.split(step(point_of(inflow, features, conditions))[0], [OUTPUTS])
    return usual
