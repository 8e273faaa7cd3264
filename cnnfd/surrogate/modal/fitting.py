"""Fits a stack to solved cases."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpstrf

from cnnfd.pool import Pool
from cnnfd.surrogate.error_process import BUILD, OPERATING
from cnnfd.surrogate.examples import Examples, Problem
from cnnfd.surrogate.gaussian_process import GaussianProcess
from cnnfd.surrogate.kernel import Kernel
from cnnfd.surrogate.method import Transfer
from cnnfd.surrogate.modal.boundary import Boundary
from cnnfd.surrogate.modal.coordinates import POINT, Coordinates, Planes
from cnnfd.surrogate.modal.row_kernel import LikeRows
from cnnfd.surrogate.modal.usual_flow import departures, on_maps, without_a_map
from cnnfd.surrogate.modal.row_models import EarlierRow, RowModel, Step, fit_step, inputs_of, like_rows, taken
from cnnfd.surrogate.modal.stack import Stack
from cnnfd.surrogate.modal.uncertainty import at_fixed_flow, mismatch_variance

USE = 1
MOST_CASES = 1000  # that the rows learn from: each row's fit costs the cube of this
STATE_SAY = 3.0  # a state's entries weigh as much as this many independent outputs against the prior
ROTOR_KERNELS = np.array([[1, np.nan], [np.nan, 1]])  # one for the work, and one for the loss
STATOR_KERNELS = np.array([[0.0, 1]])  # a stator's work is the solver's error, which would mislead a kernel
# The first guess errs more for a new build than its leave-one-out error says, which is mostly for known builds.
GUESS_CAUTION = 4.0


def fit_stack(
    problem: Problem, examples: Examples, pool: Pool, earlier: tuple[Stack, Transfer] | None = None
) -> tuple[Stack, Planes]:
    """The stack, and the cases' flows with the states that it predicts from their true mean lines.

    The rows of an `earlier` stack are the prior means of the new ones.
    """
    features, rpm, groups = examples.points.features, examples.points.rpm, problem.machine.like_rows
    coordinates = _coordinates(problem, examples, earlier)
    solved = coordinates.planes(examples)
    relevance = np.where(problem.is_operating, OPERATING, BUILD)
    at_inlet = np.column_stack([solved.flow[0] - np.log(rpm), *solved.state[0, :2]])
    inlet = GaussianProcess.fit(features, at_inlet, relevance, np.array([1, 0.2, 0]))
    leakage = GaussianProcess.fit(
        features, np.diff(solved.flow, axis=0).T, relevance, _by_size(np.diff(solved.flow, axis=0))
    )
    chosen = _most_informative(inlet, features)

    # The rows learn from the mass flows that they will be given, and not from the solver's imbalance.
    planes = solved._replace(flow=solved.flow.copy(), state=solved.state.copy())
    planes.flow[1:] = planes.flow[0] + leakage(features).T.cumsum(axis=0)
    planes.state[0, :2] = inlet(features)[:, 1:].T

    def by_row(tasks: list[partial[list[Step]]]) -> list[Step]:
        steps = dict(zip(np.concatenate(groups), (step for fitted in pool.run(tasks) for step in fitted), strict=True))
        return [steps[row] for row in range(len(steps))]

    mapped = on_maps(features, problem.is_operating)[:MOST_CASES]
    if len(mapped) and USE:
        tasks = []
        for alike in groups:
            inflow = np.stack([coordinates.inflow(row, planes, rpm)[:, mapped] for row in alike])
            targets = np.concatenate([inflow[:, POINT:], planes.state[np.add(alike, 1)][..., mapped]], axis=1)
            is_map = np.ones(POINT, bool)
            rows = LikeRows(inflow[:, :POINT].mT, is_map, ~is_map, features[mapped, :0], np.zeros((len(alike), 3, 0), bool))
            weights = STATE_SAY * _by_size(np.concatenate(targets, axis=1))[None]
            tasks.append(partial(fit_step, rows, targets.mT, weights, [], 1))
        usual_flows = [step.expansion for step in by_row(tasks)]
    elif earlier:
        usual_flows = [earlier[0].rows[plane - 1].usual_flow for plane in earlier[1].planes[1:]]
    else:
        usual_flows = [without_a_map()] * len(problem.machine.rows)

    def inflows(alike: list[int]) -> tuple[np.ndarray, np.ndarray]:
        inflow = np.stack([coordinates.inflow(row, planes, rpm) for row in alike])
        usual = np.stack([departures(usual_flows[row], one) for row, one in zip(alike, inflow)])
        return inflow, planes.state[np.add(alike, 1)] - usual

    tasks = []
    for alike in groups:
        rows, targets = like_rows(problem, alike, inflows(alike)[0], features), solved.state[np.add(alike, 1)]
        weights = STATE_SAY * _by_size(np.concatenate(targets, axis=1))[None]
        priors = _earlier_rows(problem, alike, earlier, is_first_step=True)
        tasks.append(partial(fit_step, rows.of_cases(chosen), targets.mT[:, chosen], weights, priors, 1))
    first_steps = by_row(tasks)

    # Work and loss are learnt from predicted states. True ones carry the row's own effect upstream, and mislead.
    inputs = {row: own for alike in groups for row, own in zip(alike, inputs_of(problem, alike), strict=True)}
    for row, step in enumerate(first_steps):
        row_features = np.vstack([inflows([row])[0][0], taken(features, inputs[row]).T])
        planes.state[row + 1] = step.expansion(row_features) + step.remote_slopes @ features.T

    work = np.diff(solved.rise, axis=0) / coordinates.speed_squared(solved.rise[:-1], rpm)
    outputs = np.stack([work, solved.loss[1:]], axis=-1)[:, chosen]
    tasks = []
    for alike in groups:
        inflow, states = inflows(alike)
        rows = like_rows(problem, alike, inflow, features, states)
        weights = ROTOR_KERNELS if coordinates.rotating[alike[0]] else STATOR_KERNELS
        priors = _earlier_rows(problem, alike, earlier, is_first_step=False)
        tasks.append(partial(fit_step, rows.of_cases(chosen), outputs[alike], weights, priors, 2))
    models = [RowModel(inputs[row], usual_flows[row], first_steps[row], step) for row, step in enumerate(by_row(tasks))]

    boundary = Boundary.fit(problem, coordinates, features, planes)
    guess_error = GUESS_CAUTION * inlet.error[0] + 1e-9
    stack = Stack(coordinates, groups, models, inlet, leakage, boundary, np.array(boundary.error + 1e-9), guess_error)
    some = chosen[:200]
    solution = stack.solve(stack.given(features[some], rpm[some]), with_errors=True)
    variance = np.median(mismatch_variance(stack, at_fixed_flow(stack, solution, rpm[some])))
    return replace(stack, mismatch_error=np.sqrt(variance) + 1e-9), planes


def _coordinates(problem: Problem, examples: Examples, earlier: tuple[Stack, Transfer] | None) -> Coordinates:
    if earlier is None:
        return Coordinates.fit(problem.machine, examples)
    stack, transfer = earlier
    inherited = stack.coordinates.of_planes(transfer.planes)
    fitted = Coordinates.fit(problem.machine, examples, inherited)
    old, new = transfer.problem.machine, problem.machine
    if old.layout()["rows"] != new.layout()["rows"]:
        return fitted
    # The same machine's new cases may lie elsewhere on its map, so their means are no common origin.
    same_span = old.grid.span == new.grid.span
    return replace(
        fitted,
        velocity_mean=inherited.velocity_mean,
        profile_mean=inherited.profile_mean if same_span else fitted.profile_mean,
        loss_knee=inherited.loss_knee,
        inflow_mean=inherited.inflow_mean,
    )


def _earlier_rows(
    problem: Problem, alike: list[int], earlier: tuple[Stack, Transfer] | None, is_first_step: bool
) -> list[EarlierRow]:
    if earlier is None:
        return []
    stack, transfer = earlier
    models, to_earlier = [stack.rows[transfer.planes[row + 1] - 1] for row in alike], transfer.features
    steps = [model.state if is_first_step else model.work_and_loss for model in models]
    return [
        EarlierRow(step, model.inputs, to_earlier.intercept, to_earlier.slopes, problem.is_operating)
        for step, model in zip(steps, models, strict=True)
    ]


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
