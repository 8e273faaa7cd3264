"""The best values of chosen inputs, judged by the unfavourable end of each interval."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from scipy.optimize import minimize

from cnnfd.aero.performance import Quantity
from cnnfd.data.sampling import uniform
from cnnfd.pool import one_thread
from cnnfd.schema import Listed, Section
from cnnfd.studies.fleet import Answer, answer
from cnnfd.studies.limits import Bounds, Limit
from cnnfd.studies.roster import Roster
from cnnfd.surrogate.model import Model

CANDIDATES, STARTS, ITERATIONS = 256, 4, 60
STEP = 2e-3  # of each input's bounds
LEAST_GAIN = 1e-3  # of a step, in tens of half-widths: one-sided differences cannot resolve less
SAFETY = 0.02  # keeps a solution on the right side of a constraint, in its own units


def _bounds(value: Any) -> Any:
    return None if value == "range" else value


class Goal(Section):
    maximise: Quantity | None = None
    minimise: Quantity | None = None
    at: Listed[str] = ()  # the points whose mean counts; by default all
    vary: dict[str, Annotated[tuple[float, float] | None, BeforeValidator(_bounds)]] = Field(min_length=1)
    each_point: bool = False  # gives every point its own values, as a vane schedule does
    caution: float = Field(default=1.0, ge=0)  # in half-widths of the 90 % interval
    limits: tuple[Limit, ...] = ()

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.maximise is None) == (self.minimise is None):
            raise ValueError("give one of maximise and minimise")
        for name, bounds in self.vary.items():
            if bounds and bounds[0] >= bounds[1]:
                raise ValueError(f"the bounds of {name} must rise, as [low, high]")
        return self

    @property
    def quantity(self) -> str:
        return self.maximise or self.minimise or ""

    def at_points(self, labels: list[str]) -> Self:
        """With only the limits that hold at these points."""
        limits = (one.model_copy(update={"point": ()}) for one in self.limits if set(one.point or labels) & set(labels))
        return self.model_copy(update={"at": (), "limits": tuple(limits)})


@dataclass(frozen=True)
class Search:
    """Designs are (design, variable) in the unit cube of the bounds."""

    model: Model
    roster: Roster
    goal: Goal
    bounds: Bounds
    variables: np.ndarray  # which inputs
    low: np.ndarray
    high: np.ndarray

    def shares(self, designs: np.ndarray) -> np.ndarray:
        shares = np.tile(self.roster.reference, (len(designs), 1))
        shares[:, self.variables] = self.low + designs * (self.high - self.low)
        return shares

    @one_thread()
    def best(self, seed: int) -> np.ndarray | None:
        """The best design's share of the inputs, or None if none was found that meets the limits."""
        known = np.vstack([self.roster.reference, self.model.training_inputs])[:, self.variables]
        pool = np.vstack(
            [((known - self.low) / (self.high - self.low)).clip(0, 1), uniform(CANDIDATES, len(self.low), seed)]
        )
        scores, is_allowed = self._judged(pool)
        scale = 10 * self.model.baseline_half_width(self.goal.quantity)
        order = np.lexsort([scores[:, 0], -scores[:, 1:].clip(max=0).sum(axis=1), ~is_allowed])

        @lru_cache(maxsize=1)
        def linearised(key: bytes) -> tuple[np.ndarray, np.ndarray]:
            design, steps = np.frombuffer(key), STEP * np.eye(len(self.low))
            near = self._judged(np.vstack([design, design + steps]))[0]
            near[:, 0] = (near[:, 0] - scores[order[0], 0]) / scale
            return near[0], np.ascontiguousarray((near[1:] - near[0]).T / STEP)

        def part(which: int, rows: Any, less: float = 0) -> Any:
            return lambda design: linearised(design.tobytes())[which][rows] - less

        constraints = {"type": "ineq", "fun": part(0, slice(1, None), SAFETY), "jac": part(1, slice(1, None))}
        ending = {"maxiter": ITERATIONS, "ftol": LEAST_GAIN}
        options = {"bounds": [(0, 1)] * len(self.low), "constraints": constraints, "options": ending}
        ends = [
            minimize(part(0, 0), start, jac=part(1, 0), method="SLSQP", **options).x.clip(0, 1)
            for start in pool[order[:STARTS]]
        ]
        # The way back from each end to its start, in case the end lies just outside what is allowed.
        back = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1])[:, None, None]
        finalists = (np.array(ends) * (1 - back) + pool[order[:STARTS]] * back).reshape(-1, len(self.low))
        scores, is_allowed = self._judged(finalists)
        return self.shares(finalists[is_allowed][[scores[is_allowed, 0].argmin()]])[0] if is_allowed.any() else None

    def _judged(self, designs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(design, 1 + constraint): the cost, then what must not be negative; and whether all is well."""
        result = answer(self.model, self.roster.with_builds(self.shares(designs)), self.bounds.has_changes)
        room, margins = self.bounds.room(result)
        usual = [self.model.baseline_half_width(bound.quantity) for bound in self.bounds.each]
        room = (room - self.goal.caution * margins) / usual
        inside = 1 - self.model.extrapolation_index(result.inputs).max(axis=1)
        if line := self.roster.line:
            speed = self.model.inputs.corrected_speed(result.inputs)
            inside = np.minimum(inside, 10 * line.distance_to_limit(speed, result.inputs[..., line.along]).min(axis=1))
        scores = np.column_stack([np.nan_to_num(self._cost(result), nan=1e9), np.nan_to_num(room, nan=-1e3), inside])
        return scores, (scores[:, 0] < 1e9) & (scores[:, 1:-1] >= 0).all(axis=1) & ~result.extrapolating.any(axis=1)

    def _cost(self, result: Answer) -> np.ndarray:
        goal, labels = self.goal, self.roster.point_labels
        value, margin = result.values[goal.quantity], result.margins[goal.quantity]
        cost = (-value if goal.maximise else value) + goal.caution * margin
        return np.asarray(cost[:, [labels.index(label) for label in goal.at or labels]].mean(axis=1))
