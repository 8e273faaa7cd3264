"""The best values of chosen inputs, judged at the unfavourable end of each interval.

The search scores a pool of candidates, refines the best few by sequential quadratic programming (SLSQP), and keeps
the best feasible result. Its derivatives come from `Model.differentiate`.

A search is drawn to where the model is too hopeful, and to where no training case has been. So its intervals are
widened to hold together for as many designs as it has variables.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, model_validator
from scipy.optimize import minimize
from scipy.special import ndtri

from cnnfd.aero.performance import Quantity
from cnnfd.data.input_tables import InputTable
from cnnfd.data.sampling import uniform
from cnnfd.errors import InputError, JobError, did_you_mean, listing
from cnnfd.pool import one_thread
from cnnfd.schema import Listed, Section
from cnnfd.studies.case_matrix import CaseMatrix, OperatingPoints
from cnnfd.studies.fleet_prediction import (
    CASES_AT_ONCE,
    FleetPrediction,
    performance_table,
    predict_fleet,
    require_baseline_points,
)
from cnnfd.studies.limits import Limit, LimitSet, require_points
from cnnfd.surrogate.calibration import COVERAGE
from cnnfd.surrogate.inputs import INLET_COLUMNS
from cnnfd.surrogate.model import Model

CANDIDATES, STARTS, ITERATIONS = 256, 4, 60
COST_UNIT = 10  # in half-widths at the baseline, which makes the cost that SLSQP sees about one
LEAST_GAIN = 1e-3  # in that unit: a search ends when a step gains less
SAFETY = 0.02  # keeps a solution on the right side of a constraint, in that constraint's own units
LIMIT_LINE_WEIGHT = 10  # makes the distance to the limit line about as large as the other constraints
BACKTRACKING = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1])  # fractions of the way from an end back to its start
WORST_COST, WORST_MARGIN = 1e9, -1e3  # stand in where a design has no result
AT_EDGE = 1e-3  # of a training range


def _bounds(value: Any) -> Any:
    return None if value == "range" else value


class Goal(Section):
    """The content of a goal file: what to optimise, which inputs to vary, and which limits to keep to."""

    maximise: Quantity | None = None
    minimise: Quantity | None = None
    at: Listed[str] = ()  # the points whose mean counts; by default all
    # The bounds for each input, or for all whose names start so. None stands for the training range.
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
        """The name of the overall quantity to maximise or minimise."""
        return self.maximise or self.minimise or ""

    def at_point(self, label: str) -> Self:
        """Returns the goal for this point alone, with only the limits that hold there."""
        holding = [limit for limit in self.limits if not limit.point or label in limit.point]
        limits = tuple(limit.model_copy(update={"point": ()}) for limit in holding)
        return self.model_copy(update={"at": (), "limits": limits})


class Optimum(NamedTuple):
    """What `cnnfd.optimise` returns."""

    cases: pl.DataFrame  # as cases.csv: every input, at each point
    performance: pl.DataFrame  # as performance.csv, with the changes from the baseline build
    quantity: str  # the one that was optimised
    varied: list[str]  # the names of the inputs that were varied
    at_edge: list[str]  # those of them that ended at the edge of their training range
    basis: str  # says which build the changes are from


class Variables(NamedTuple):
    """The inputs that a search varies, and their bounds in the user's units. Each is an array (variable,)."""

    columns: np.ndarray  # indices among the model's inputs
    low: np.ndarray
    high: np.ndarray

    @property
    def allowance(self) -> float:
        """The factor on a half-width that allows for the search, by Bonferroni's rule. It is one for one variable."""
        tail = (1 - COVERAGE) / 2
        return float(ndtri(tail / len(self.columns)) / ndtri(tail))

    def widened(self, prediction: FleetPrediction) -> FleetPrediction:
        """The prediction with that allowance."""
        half_widths = {name: self.allowance * values for name, values in prediction.half_widths.items()}
        return replace(prediction, half_widths=half_widths)


@dataclass(frozen=True)
class OptimisationStudy:
    """A goal that has been checked against the model and the points. `run` finds its optimum."""

    model: Model
    goal: Goal
    matrix: CaseMatrix  # its one build gives the varied inputs
    variables: Variables
    goal_source: str  # this and the next say where the inputs came from, for messages
    points_source: str

    @classmethod
    def of(
        cls, model: Model, goal: Goal, operating: OperatingPoints, goal_source: str = "the goal"
    ) -> "OptimisationStudy":
        """Checks the goal, and narrows its bounds to the training ranges."""
        inputs, points_source = model.inputs, operating.points.source
        if goal.quantity in inputs.names:
            raise InputError(f"{goal_source}: {goal.quantity} is an input of this model. Choose a result to optimise")
        variables = _variables(model, goal, goal_source)
        columns = {inputs.names[index].lower(): inputs.baseline[[index]] for index in variables.columns}
        spelling = {inputs.names[index].lower(): inputs.names[index] for index in variables.columns}
        matrix = CaseMatrix.of(model, InputTable(goal_source, ["optimum"], columns, spelling), operating)
        require_points(goal.limits, matrix, goal_source, goal.at)
        if all(matrix.target_name(point) == goal.quantity for point in _counted_points(goal, matrix)):
            raise InputError(
                f"{points_source}: it fixes {goal.quantity}, so that cannot be optimised. Give another target"
            )
        return cls(model, goal, matrix, variables, goal_source, points_source)

    def run(self, seed: int = 0) -> Optimum:
        """Returns the optimum, or raises a `JobError` if no design meets the limits. `seed` decides the candidates."""
        model, matrix, goal = self.model, self.matrix, self.goal
        require_baseline_points(model, matrix, self.points_source)
        problems = [(matrix, goal)]
        if goal.each_point:
            labels = matrix.point_labels
            problems = [(matrix.take_points([row]), goal.at_point(label)) for row, label in enumerate(labels)]

        inputs, performance = [], []
        for own_matrix, own_goal in problems:
            optimum = own_matrix.with_builds(self._best_build(own_matrix, own_goal, seed)[None], ["optimum"])
            prediction = self.variables.widened(predict_fleet(model, optimum, changes=True))
            performance.append(performance_table(model, optimum, prediction))
            inputs.append(prediction.inputs[0])
        values = np.vstack(inputs)
        cases = model.case_table([f"optimum-{label}" for label in matrix.point_labels], values)
        cases = cases.with_columns(pl.Series(name, note) for name, note in matrix.point_notes.items())
        varied = [model.inputs.names[index] for index in self.variables.columns]
        return Optimum(cases, pl.concat(performance), goal.quantity, varied, self._at_edge(values), matrix.basis)

    def _best_build(self, matrix: CaseMatrix, goal: Goal, seed: int) -> np.ndarray:
        limits = LimitSet.of(goal.limits, self.model, matrix, self.goal_source)
        best = Search(self.model, matrix, goal, limits, self.variables).best_build(seed)
        if best is None:
            raise JobError(
                f"{self.goal_source}: no design was found that surely meets the limits at "
                f"{listing(matrix.point_labels)} and stays within the training data. Ease the limits, widen the "
                "bounds, or lower 'caution'"
            )
        return best

    def _at_edge(self, values: np.ndarray) -> list[str]:
        inputs = self.model.inputs
        corrected = inputs.corrected(values)
        distance = np.minimum(corrected - inputs.low, inputs.high - corrected)
        is_at_edge = (distance < AT_EDGE * (inputs.high - inputs.low)).any(axis=0)
        return [inputs.names[index] for index in self.variables.columns if is_at_edge[index]]


class Scores(NamedTuple):
    """How good some designs are."""

    cost: np.ndarray  # (design,): what is minimised, in SI units
    constraints: np.ndarray  # (design, constraint): none may be negative. The last keeps to the training data
    is_feasible: np.ndarray  # (design,): whether it has a result, meets the limits and does not extrapolate


@dataclass(frozen=True)
class Search:
    """The search for one set of values. A design is an array (variable,) that runs from 0 to 1 between the bounds."""

    model: Model
    matrix: CaseMatrix
    goal: Goal
    limits: LimitSet
    variables: Variables

    @one_thread()
    def best_build(self, seed: int) -> np.ndarray | None:
        """Returns the term (input,) of the best feasible build that was found, or None if there is none."""
        columns, low, high = self.variables
        known = np.vstack([self.matrix.baseline_build, self.model.training_inputs])[:, columns]
        pool = np.vstack([((known - low) / (high - low)).clip(0, 1), uniform(CANDIDATES, len(columns), seed)])
        pieces = np.array_split(pool, min(len(pool) * len(self.matrix.points) // CASES_AT_ONCE + 1, len(pool)))
        scored = [self.scores(self.builds_of(piece)) for piece in pieces]
        scores = Scores(*map(np.concatenate, zip(*scored, strict=True)))
        violation = -scores.constraints.clip(max=0).sum(axis=1)
        # The last key counts most: feasible designs come first, then those that violate least, then the cheapest.
        ranking = np.lexsort([scores.cost, violation, ~scores.is_feasible])
        starts = pool[ranking[:STARTS]]
        ends = np.array([self._refine(start, scores.cost[ranking[0]]) for start in starts])

        # An end may lie just outside what is feasible, so the way back to its start is tried too.
        back = BACKTRACKING[:, None, None]
        finalists = self.builds_of((ends * (1 - back) + starts * back).reshape(-1, len(columns)))
        scores = self.scores(finalists)
        if not scores.is_feasible.any():
            return None
        return np.asarray(finalists[np.where(scores.is_feasible, scores.cost, np.inf).argmin()])

    def builds_of(self, designs: np.ndarray) -> np.ndarray:
        """Returns the builds' terms (design, input) for designs (design, variable)."""
        columns, low, high = self.variables
        builds = np.tile(self.matrix.baseline_build, (len(designs), 1))
        builds[:, columns] = low + designs * (high - low)
        return builds

    def scores(self, builds: np.ndarray) -> Scores:
        """Predicts the builds with these terms (design, input) at the matrix's points, and scores them."""
        model, goal, limits = self.model, self.goal, self.limits
        prediction = self.variables.widened(predict_fleet(model, self.matrix.with_builds(builds), limits.has_changes))
        value = prediction.values[goal.quantity]
        cost_at_points = (-value if goal.maximise else value) + goal.caution * prediction.half_widths[goal.quantity]
        cost = cost_at_points[:, _counted_points(goal, self.matrix)].mean(axis=1)
        cautious_margins = limits.margins(prediction) - goal.caution * limits.half_widths(prediction)
        margins = cautious_margins / [model.baseline_half_width(limit.quantity) for limit in limits.each]
        is_feasible = np.isfinite(cost) & (margins >= 0).all(axis=1) & ~prediction.extrapolating.any(axis=1)
        constraints = np.column_stack([np.nan_to_num(margins, nan=WORST_MARGIN), self._depth_in_data(prediction)])
        return Scores(np.nan_to_num(cost, nan=WORST_COST), constraints, is_feasible)

    def _depth_in_data(self, prediction: FleetPrediction) -> np.ndarray:
        """Returns a measure (design,) that is positive inside the training data and short of the limit line."""
        model, line = self.model, self.matrix.line
        depth = 1 - model.extrapolation_index(prediction.inputs).max(axis=1)
        if line:
            speed = model.inputs.corrected_speed(prediction.inputs)
            to_limit_line = line.distance_to_limit(speed, prediction.inputs[..., line.along]).min(axis=1)
            depth = np.minimum(depth, LIMIT_LINE_WEIGHT * to_limit_line)
        return np.asarray(depth)

    def _refine(self, start: np.ndarray, reference_cost: float) -> np.ndarray:
        """Returns the design at which SLSQP ends, from the design `start`."""
        columns, low, high = self.variables
        cost_unit = COST_UNIT * self.model.baseline_half_width(self.goal.quantity)

        def cost_and_constraints(builds: np.ndarray) -> np.ndarray:
            scores = self.scores(builds)
            return np.column_stack([(scores.cost - reference_cost) / cost_unit, scores.constraints - SAFETY])

        # SLSQP asks for the cost and for the constraints in separate calls, so the latest design's are kept.
        @lru_cache(maxsize=1)
        def values_at(*design: float) -> np.ndarray:
            return np.asarray(cost_and_constraints(self.builds_of(np.array([design])))[0])

        @lru_cache(maxsize=1)
        def gradients_at(*design: float) -> np.ndarray:
            by_input = self.model.differentiate(cost_and_constraints, self.builds_of(np.array([design])), columns)[0]
            return np.ascontiguousarray(by_input.T * (high - low))

        result = minimize(
            lambda design: values_at(*design)[0],
            start,
            jac=lambda design: gradients_at(*design)[0],
            method="SLSQP",
            bounds=[(0, 1)] * len(columns),
            constraints={
                "type": "ineq",
                "fun": lambda design: values_at(*design)[1:],
                "jac": lambda design: gradients_at(*design)[1:],
            },
            options={"maxiter": ITERATIONS, "ftol": LEAST_GAIN},
        )
        return np.asarray(result.x.clip(0, 1))


def _counted_points(goal: Goal, matrix: CaseMatrix) -> list[int]:
    """Returns the indices of the points whose mean is optimised."""
    point_of_label = {label: point for point, label in enumerate(matrix.point_labels)}
    return [point_of_label[label] for label in goal.at or matrix.point_labels]


def _variables(model: Model, goal: Goal, source: str) -> Variables:
    inputs = model.inputs
    training = inputs.at_inlet(model.training_inputs, inputs.baseline[INLET_COLUMNS])
    bounds: dict[int, tuple[float, float]] = {}
    for pattern, given in goal.vary.items():
        # camber stands for camber.R1, camber.R1.2 and the rest.
        matches = [name for name in inputs.features if f"{name.lower()}.".startswith(f"{pattern.lower()}.")]
        if not matches:
            raise InputError(
                f"{source}: the model has not learnt an input '{pattern}'.{did_you_mean(pattern, inputs.features)}"
            )
        for name in matches:
            index = inputs.names.index(name)
            lowest, highest = training[:, index].min(), training[:, index].max()
            low, high = given or (lowest, highest)
            low, high = max(low, lowest), min(high, highest)
            if low >= high:
                raise InputError(
                    f"{source}: {name} was trained from {lowest:g} to {highest:g}. Give bounds in that range"
                )
            bounds[index] = low, high
    lows, highs = np.array(list(bounds.values())).T
    return Variables(np.array(list(bounds)), lows, highs)
