"""Fits the rows' models: what each step is given, what it learns, and from which cases."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cnnfd.data.cases import InputName
from cnnfd.pool import Pool
from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.modal.coordinates import INFLOW, LOADING, POINT, SPEED, Coordinates, Planes
from cnnfd.surrogate.modal.earlier import Earlier, EarlierExamples
from cnnfd.surrogate.modal.maps import Maps
from cnnfd.surrogate.modal.row_kernel import LikeRows
from cnnfd.surrogate.modal.row_models import (
    EXIT_STATE,
    NO_INPUT,
    OUTPUTS,
    WORK,
    WORK_AND_LOSS,
    RowModel,
    Step,
    growth,
    padded,
    point_of,
    usual_flow_at,
)
from cnnfd.surrogate.modal.step_fitting import EarlierStep, Outputs, fit_step

MOST_CASES = 1000  # that the rows learn from: each row's fit costs the cube of this
# A build's effect on a rotor's work coefficient and exit state grows as this power of its corrected speed, as the
# effects of compressibility do. Its effect on the loss hardly does.
SPEED_EXPONENT = 2.0
STATE_SAY = 3.0  # a state's entries weigh as much as this many independent outputs against the prior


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
            self.planes.state[row + 1] = usual[EXIT_STATE] + self._growth([row])[0, EXIT_STATE] * departure
        steps = zip(usual_flows, states, self._by_row(self._work_and_loss_task), strict=True)
        return [
            RowModel(self._inputs[row], self._conditions, self._speed_gain(row), *three)
            for row, three in enumerate(steps)
        ]

    @cached_property
    def _usual_flows(self) -> list[Step | None]:
        rows = range(len(self.outputs))
        inherited = [self.earlier.row(row) for row in rows] if self.earlier and self.earlier.is_same_machine else []
        if not len(self.maps.cases) and not (inherited and inherited[0].usual_flow):
            return [None for _ in rows]
        if not len(self.maps.cases) and not len(self._conditions) and not len(inherited[0].conditions):
            return [model.usual_flow for model in inherited]
        return list(self._by_row(self._usual_flow_task))

    def _usual_flow_task(self, alike: list[int]) -> Callable[[], list[Step]]:
        inflows = np.stack([self.coordinates.inflow(row, self.planes, self.rpm) for row in alike])
        points = np.stack([point_of(inflow, self._padded, self._conditions) for inflow in inflows])
        is_point = np.arange(points.shape[1]) < POINT
        no_remote = np.zeros_like(self._remote(alike))
        is_unused = is_point & self.problem.is_operating.all()
        is_curved = ~is_unused
        rows = LikeRows(points.mT, is_curved, is_unused, is_curved, self.features, no_remote)
        targets = np.concatenate([self.outputs[alike], inflows[:, POINT:]], axis=1)
        groups = [Outputs(np.array([self.coordinates.rotating[alike[0]], 1.0]), 2), _state_outputs(targets[:, 2:])]
        earlier = self._earlier_steps(alike, lambda model: (model.usual_flow, model.conditions), POINT)
        cases = self.maps.cases[:: len(self.maps.cases) // MOST_CASES + 1]
        if not len(cases):  # an inherited usual flow is written anew in the new features
            cases = self.chosen
            targets = np.stack([step(own.T, self.features)[1].T for step, own in zip(earlier, points, strict=True)])
        return partial(fit_step, rows.of_cases(cases), targets.mT[:, cases], groups, earlier, len(alike))

    def _state_task(self, alike: list[int]) -> Callable[[], list[Step]]:
        given, usual = map(np.stack, zip(*map(self._departures, alike), strict=True))
        targets = ((self.outputs[alike] - usual) / self._growth(alike))[:, EXIT_STATE]
        earlier = self._earlier_steps(alike, lambda model: (model.state, model.inputs), INFLOW)
        return self._task(alike, given, targets, EXIT_STATE, [_state_outputs(targets)], earlier)

    def _work_and_loss_task(self, alike: list[int]) -> Callable[[], list[Step]]:
        given, usual = map(np.stack, zip(*map(self._departures, alike), strict=True))
        factors = self._growth(alike)
        loading = ((self.planes.state[np.add(alike, 1)] - usual[:, EXIT_STATE]) / factors[:, EXIT_STATE])[:, :LOADING]
        targets = ((self.outputs[alike] - usual) / factors)[:, WORK_AND_LOSS]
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

    def _speed_gain(self, row: int) -> np.ndarray:
        """As `RowModel.speed_gain`."""
        gain = np.zeros((OUTPUTS, 1))
        if self._usual_flows[row] and self.coordinates.rotating[row]:
            gain[WORK] = gain[EXIT_STATE] = SPEED_EXPONENT * self.coordinates.inflow_scale[row, SPEED]
        return gain

    def _growth(self, rows: list[int]) -> np.ndarray:
        """(row, OUTPUTS, case): the steps learn the departures over this."""
        inflows = (self.coordinates.inflow(row, self.planes, self.rpm) for row in rows)
        return np.stack([growth(self._speed_gain(row), inflow) for row, inflow in zip(rows, inflows, strict=True)])

    def _earlier_steps(
        self, alike: list[int], step_of: Callable[[RowModel], tuple[Step | None, np.ndarray]], ahead: int
    ) -> list[EarlierStep]:
        if self.earlier is None or not self.earlier.is_same_machine:
            return []
        to_earlier, is_operating = self.earlier.transfer.features, self.problem.is_operating
        steps = []
        for row in alike:
            step, inputs = step_of(self.earlier.row(row))
            new_inputs = self._conditions if ahead == POINT else self._inputs[row]
            steps += [EarlierStep(step, inputs, new_inputs, ahead, to_earlier, is_operating)] if step else []
        return steps

    def _remote(self, alike: list[int]) -> np.ndarray:
        """As `LikeRows.remote`."""
        places = {name: place for place, name in enumerate(self.problem.machine.row_names)}
        owners = np.array([places.get(name.row or "", np.nan) for name in self.problem.features])
        behind = owners - np.array(alike)[:, None]
        return np.stack([behind == -1, behind == 1, np.abs(behind) > 1], axis=1)

    @cached_property
    def _inputs(self) -> dict[int, np.ndarray]:
        """Which features each row takes: its own, and those without a row but for the speed, which is in the inflow."""
        features, names, found = self.problem.features, self.problem.machine.row_names, {}
        common = [index for index, name in enumerate(features) if name.row is None and name.quantity != "rpm"]
        for alike in self.problem.machine.like_rows:
            columns = lined_up(features, [names[row] for row in alike])
            for row in alike:
                found[row] = np.array([column.get(names[row], NO_INPUT) for column in columns] + common, int)
        return found

    @cached_property
    def _padded(self) -> np.ndarray:
        return padded(self.features)

    @cached_property
    def _conditions(self) -> np.ndarray:
        """The operating features other than the speed and the throttle, which a row's point stands for.

        If no build input varies, a map is learnt best from the inputs themselves. Then it is all of them.
        """
        if self.problem.is_operating.all():
            return np.arange(len(self.problem.features))
        is_speed = [name.quantity == "rpm" for name in self.problem.features]
        return np.setdiff1d(np.flatnonzero(self.problem.is_operating & ~np.array(is_speed)), self.problem.throttles)


def lined_up(features: list[InputName], rows: list[str]) -> list[dict[str, int]]:
    """The inputs of like rows that count as the same, each as the index of its feature in the rows that have it.

    Inputs of one quantity and section go together. Those of another join them if no row has both, so that an input
    which is spelt otherwise in some rows still finds its like. If it is no like, the rows' own terms make up for it.
    """
    by_name: dict[InputName, dict[str, int]] = {}
    for index, name in enumerate(features):
        if name.row is not None and name.row in rows:
            by_name.setdefault(name._replace(row=None), {})[name.row] = index
    columns: list[dict[str, int]] = []
    for places in by_name.values():
        vacant = next((column for column in columns if column.keys().isdisjoint(places)), None)
        if vacant is None:
            columns.append(places)
        else:
            vacant.update(places)
    return columns


def _state_outputs(targets: np.ndarray) -> Outputs:
    """For `targets` (row, output, case) that start with a state."""
    return Outputs(STATE_SAY * by_size(np.concatenate(targets, axis=1)), 1)


def by_size(values: np.ndarray) -> np.ndarray:
    """Weights that sum to one, for `values` (output, case)."""
    size = values.std(axis=1)
    return np.asarray(size / (size.sum() or 1))
