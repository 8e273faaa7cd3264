"""Fits a stack to solved cases: the inlet and the bleeds, each step of the rows' models, and the boundary condition."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg.lapack import dpstrf

from cnnfd.pool import Pool
from cnnfd.surrogate.error_process import BUILD, OPERATING
from cnnfd.surrogate.examples import Examples, Problem
from cnnfd.surrogate.gaussian_process import GaussianProcess
from cnnfd.surrogate.kernel import Kernel
from cnnfd.surrogate.modal.boundary import Boundary
from cnnfd.surrogate.modal.coordinates import INFLOW, LOADING, POINT, Coordinates, Planes
from cnnfd.surrogate.modal.earlier import Earlier, EarlierExamples
from cnnfd.surrogate.modal.maps import Maps
from cnnfd.surrogate.modal.row_fitting import EarlierStep, Outputs, fit_step
from cnnfd.surrogate.modal.row_kernel import LikeRows
from cnnfd.surrogate.modal.row_models import (
    EXIT_STATE,
    NO_INPUT,
    OUTPUTS,
    WORK_AND_LOSS,
    RowModel,
    Step,
    padded,
    point_of,
    usual_flow_at,
)
from cnnfd.surrogate.modal.stack import Stack
from cnnfd.surrogate.modal.uncertainty import mismatch_variance

MOST_CASES = 1000  # that the rows learn from: each row's fit costs the cube of this
STATE_SAY = 3.0  # a state's entries weigh as much as this many independent outputs against the prior
# The first guess errs more for a new build than its leave-one-out error says, which is mostly for known builds.
GUESS_CAUTION = 4.0


def fit_stack(problem: Problem, examples: Examples, pool: Pool, earlier: Earlier | None = None) -> tuple[Stack, Planes]:
    """The stack, and the cases' flows with the states that it predicts from their true mean lines."""
    features, rpm = examples.points.features, examples.points.rpm
    coordinates = _coordinates(problem, examples, earlier)
    solved = coordinates.planes(examples)
    relevance, flow_steps = np.where(problem.is_operating, OPERATING, BUILD), np.diff(solved.flow, axis=0)
    at_inlet = np.column_stack([solved.flow[0] - np.log(rpm), *solved.state[0, :2]])
    inlet = GaussianProcess.fit(features, at_inlet, relevance, np.array([1, 0.2, 0]))
    leakage = GaussianProcess.fit(features, flow_steps.T, relevance, _by_size(flow_steps))

    # The rows learn from the mass flows that they will be given, and not from the solver's imbalance.
    planes = solved._replace(flow=solved.flow.copy(), state=solved.state.copy())
    planes.flow[1:] = planes.flow[0] + leakage(features).T.cumsum(axis=0)
    planes.state[0, :2] = inlet(features)[:, 1:].T
    outputs = coordinates.outputs(solved, rpm)
    maps, chosen = Maps.of(features, problem.is_operating), _most_informative(inlet, features)
    rows = RowFit(problem, coordinates, features, rpm, planes, outputs, chosen, maps, pool, earlier).models()

    boundary = Boundary.fit(problem, coordinates, features, planes)
    stack = Stack(
        coordinates=coordinates,
        like_rows=problem.machine.like_rows,
        rows=rows,
        inlet=inlet,
        leakage=leakage,
        boundary=boundary,
        mismatch_error=np.array(boundary.error + 1e-9),
        guess_error=np.array(GUESS_CAUTION * inlet.error[0] + 1e-9),
        usual_slope=np.array(-float(len(rows))),
        is_operating=problem.is_operating,
        build_points=maps.build_points,
    )
    given = stack.given(features[chosen[:200]], rpm[chosen[:200]])
    solution = stack.solve(given, with_errors=True)
    error = np.sqrt(np.median(mismatch_variance(stack, given, solution))) + 1e-9
    return replace(stack, mismatch_error=np.array(error), usual_slope=np.median(solution.mismatch_slope)), planes


@dataclass(frozen=True)
class RowFit:
    """The fit of every row's model. It puts the states that it predicts into `planes`."""

    problem: Problem
    coordinates: Coordinates
    features: np.ndarray  # (case, feature)
    rpm: np.ndarray
    planes: Planes
    outputs: np.ndarray  # (row, OUTPUTS, case), as solved
    chosen: np.ndarray  # the indices of the cases to learn from
    maps: Maps
    pool: Pool
    earlier: Earlier | None

    def models(self) -> list[RowModel]:
        """Fits the steps in their order."""
        usual_flows = self._usual_flows
        states = self._by_row(self._state_task)
        # Work and loss are learnt from predicted states. True ones carry the row's own effect upstream, and mislead.
        for row, step in enumerate(states):
            given, usual = self._departures(row)
            departure = step(given)[0] + step.remote_slopes @ self.features.T
            self.planes.state[row + 1] = usual[EXIT_STATE] + departure
        steps = zip(usual_flows, states, self._by_row(self._work_and_loss_task), strict=True)
        return [RowModel(self._inputs[row], self._conditions, *three) for row, three in enumerate(steps)]

    @cached_property
    def _usual_flows(self) -> list[Step | None]:
        if len(self.maps.cases):
            return list(self._by_row(self._usual_flow_task))
        if self.earlier and self.earlier.is_same_machine:
            return [self.earlier.row(row).usual_flow for row in range(len(self.outputs))]
        return [None] * len(self.outputs)

    def _usual_flow_task(self, alike: list[int]) -> Callable[[], list[Step]]:
        inflows = np.stack([self.coordinates.inflow(row, self.planes, self.rpm) for row in alike])
        points = np.stack([point_of(inflow, self._padded, self._conditions) for inflow in inflows])
        is_point = np.arange(points.shape[1]) < POINT
        no_remote = np.zeros_like(self._remote(alike))
        rows = LikeRows(points.mT, is_point, np.zeros_like(is_point), is_point, self.features, no_remote)
        targets = np.concatenate([self.outputs[alike], inflows[:, POINT:]], axis=1)
        groups = [Outputs(np.array([self.coordinates.rotating[alike[0]], 1.0]), 2), _state_outputs(targets[:, 2:])]
        earlier = self._earlier_steps(alike, lambda model: (model.usual_flow, model.conditions), POINT)
        cases = self.maps.cases[:MOST_CASES]
        return partial(fit_step, rows.of_cases(cases), targets.mT[:, cases], groups, earlier, len(alike))

    def _state_task(self, alike: list[int]) -> Callable[[], list[Step]]:
        given, usual = map(np.stack, zip(*map(self._departures, alike), strict=True))
        targets = (self.outputs[alike] - usual)[:, EXIT_STATE]
        earlier = self._earlier_steps(alike, lambda model: (model.state, model.inputs), INFLOW)
        return self._task(alike, given, targets, EXIT_STATE, [_state_outputs(targets)], earlier)

    def _work_and_loss_task(self, alike: list[int]) -> Callable[[], list[Step]]:
        given, usual = map(np.stack, zip(*map(self._departures, alike), strict=True))
        loading = (self.planes.state[np.add(alike, 1)] - usual[:, EXIT_STATE])[:, :LOADING]
        targets = (self.outputs[alike] - usual)[:, WORK_AND_LOSS]
        # A stator's work is the solver's error, which needs no kernel of its own and would mislead the loss's.
        is_rotor = self.coordinates.rotating[alike[0]]
        groups = [Outputs(np.ones(1), 1)] * 2 if is_rotor else [Outputs(np.array([0.0, 1.0]), 2)]
        earlier = self._earlier_steps(alike, lambda model: (model.work_and_loss, model.inputs), INFLOW)
        return self._task(alike, np.concatenate([given, loading], axis=1), targets, WORK_AND_LOSS, groups, earlier)

    def _task(
        self,
        alike: list[int],
        given: np.ndarray,
        targets: np.ndarray,
        wanted: slice,
        groups: list[Outputs],
        earlier: list[EarlierStep],
    ) -> Callable[[], list[Step]]:
        """The fit of `targets` (row, output, case) to the features `given` (row, feature, case)."""
        place, inputs = np.arange(given.shape[1]), self._inputs[alike[0]]
        # A throttle acts through the inflow. Only where a row chokes does the inflow stop telling the points apart.
        is_throttle = np.isin(place, INFLOW + np.flatnonzero(np.isin(inputs, self.problem.throttles)))
        is_map = is_throttle | (place < POINT)
        # Where no case shows how a build's effect changes over the map, it is taken to stay the same.
        is_curved = ~is_map if len(self.maps.build_points) else ~is_throttle
        given, targets, remote = given[..., self.chosen], targets[..., self.chosen], self._remote(alike)
        if self._earlier_examples:
            features, inflows, outputs = self._earlier_examples
            own = np.stack([features[self._inputs[row]] for row in alike])
            joining = np.concatenate([inflows[alike], own, outputs[alike, EXIT_STATE]], axis=1)[:, : given.shape[1]]
            given, targets = np.concatenate([given, joining]), np.concatenate([targets, outputs[alike, wanted]])
            remote = np.concatenate([remote, np.zeros_like(remote)])
        rows = LikeRows(given.mT, is_map, is_throttle, is_curved, self.features[self.chosen], remote)
        return partial(fit_step, rows, targets.mT, groups, earlier, len(alike))

    @cached_property
    def _earlier_examples(self) -> EarlierExamples | None:
        if self.earlier is None or self.earlier.is_same_machine:
            return None
        return self.earlier.examples(len(self.chosen))

    def _by_row(self, task: Callable[[list[int]], Callable[[], list[Step]]]) -> list[Step]:
        """Runs the task of each set of like rows, and gives the steps in the order of the flow."""
        groups = self.problem.machine.like_rows
        steps = [step for fitted in self.pool.run([task(alike) for alike in groups]) for step in fitted]
        return [steps[place] for place in np.argsort(np.concatenate(groups))]

    def _departures(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """The features (feature, case) of the step that gives the row's state, and its usual outputs."""
        inflow = self.coordinates.inflow(row, self.planes, self.rpm)
        usual = usual_flow_at(self._usual_flows[row], inflow, self._padded, self._conditions)
        return np.vstack([inflow - usual[OUTPUTS:], self._padded[self._inputs[row]]]), usual[:OUTPUTS]

    def _earlier_steps(
        self, alike: list[int], step_of: Callable[[RowModel], tuple[Step | None, np.ndarray]], ahead: int
    ) -> list[EarlierStep]:
        if self.earlier is None or not self.earlier.is_same_machine:
            return []
        to_earlier, is_operating = self.earlier.transfer.features, self.problem.is_operating
        found = [step_of(self.earlier.row(row)) for row in alike]
        return [EarlierStep(step, inputs, ahead, to_earlier, is_operating) for step, inputs in found if step]

    def _remote(self, alike: list[int]) -> np.ndarray:
        """As `LikeRows.remote`."""
        places = {name: place for place, name in enumerate(self.problem.machine.row_names)}
        owners = np.array([places.get(name.row or "", np.nan) for name in self.problem.features])
        behind = owners - np.array(alike)[:, None]
        return np.stack([behind == -1, behind == 1, np.abs(behind) > 1], axis=1)

    @cached_property
    def _inputs(self) -> dict[int, np.ndarray]:
        """Which features each row takes. Like rows' own line up by quantity and section.

        Then come those without a row, but for the speed, which is in the inflow.
        """
        features, names, found = self.problem.features, self.problem.machine.row_names, {}
        common = [index for index, name in enumerate(features) if name.row is None and name.quantity != "rpm"]
        for alike in self.problem.machine.like_rows:
            places = {name: index for index, name in enumerate(features) if name.row in np.take(names, alike)}
            kinds = dict.fromkeys(name._replace(row=None) for name in places)
            for row in alike:
                own = [places.get(kind._replace(row=names[row]), NO_INPUT) for kind in kinds]
                found[row] = np.array(own + common, int)
        return found

    @cached_property
    def _padded(self) -> np.ndarray:
        return padded(self.features)

    @cached_property
    def _conditions(self) -> np.ndarray:
        """The operating features other than the speed and the throttle, which a row's point stands for."""
        is_speed = [name.quantity == "rpm" for name in self.problem.features]
        return np.setdiff1d(np.flatnonzero(self.problem.is_operating & ~np.array(is_speed)), self.problem.throttles)


def _coordinates(problem: Problem, examples: Examples, earlier: Earlier | None) -> Coordinates:
    if earlier is None:
        return Coordinates.fit(problem.machine, examples)
    inherited = earlier.stack.coordinates.of_planes(earlier.transfer.planes)
    fitted = Coordinates.fit(problem.machine, examples, inherited)
    old, new = earlier.transfer.problem.machine, problem.machine
    if not earlier.is_same_machine:
        return fitted
    # The same machine's new cases may lie elsewhere on its map, so their means are no common origin.
    return replace(
        fitted,
        velocity_mean=inherited.velocity_mean,
        profile_mean=inherited.profile_mean if old.grid.span == new.grid.span else fitted.profile_mean,
        loss_knee=inherited.loss_knee,
        inflow_mean=inherited.inflow_mean,
    )


def _state_outputs(targets: np.ndarray) -> Outputs:
    """For `targets` (row, output, case) that start with a state."""
    return Outputs(STATE_SAY * _by_size(np.concatenate(targets, axis=1)), 1)


def _by_size(values: np.ndarray) -> np.ndarray:
    """Weights that sum to one, for `values` (output, case)."""
    size = values.std(axis=1)
    return np.asarray(size / (size.sum() or 1))


def _most_informative(process: GaussianProcess, features: np.ndarray) -> np.ndarray:
    """The indices of at most MOST_CASES cases, each the one that those before it say least about."""
    if len(features) <= MOST_CASES:
        return np.arange(len(features))
    covariance = Kernel(features, process.hyperparameters).among_known()
    return np.asarray(dpstrf(covariance, tol=0, lower=True, overwrite_a=True)[1][:MOST_CASES] - 1)
