"""Fits a stack to solved cases: the inlet and the bleeds, each step of the rows' models, and the boundary condition."""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from cnnfd.pool import Pool
from cnnfd.surrogate.error_process import BUILD, OPERATING
from cnnfd.surrogate.examples import Examples, Problem
from cnnfd.surrogate.gaussian_process import GaussianProcess
from cnnfd.surrogate.kernel import Kernel
from cnnfd.surrogate.modal.boundary import Boundary
from cnnfd.surrogate.modal.coordinates import Coordinates, Planes
from cnnfd.surrogate.modal.earlier import Earlier
from cnnfd.surrogate.modal.maps import Maps
from cnnfd.surrogate.modal.row_fitting import MOST_CASES, RowFit, by_size
from cnnfd.surrogate.modal.stack import Stack
from cnnfd.surrogate.modal.uncertainty import at_fixed_flow

# Where builds vary, the first guess errs more for a new one than its leave-one-out error says.
GUESS_CAUTION = 4.0
# In an earlier model's standard deviations. Its rows know nothing of flows that spread further, as a map's do
# from those of builds at one point, so they are then left out.
WIDEST_SPREAD = 8.0


def fit_stack(problem: Problem, examples: Examples, pool: Pool, earlier: Earlier | None = None) -> tuple[Stack, Planes]:
    """The stack, and the cases' flows with the states that it predicts from their true mean lines."""
    features, rpm = examples.points.features, examples.points.rpm
    coordinates = _coordinates(problem, examples, earlier)
    if earlier and not _can_carry_rows(earlier, coordinates, examples):
        earlier, coordinates = None, Coordinates.fit(problem.machine, examples)
    solved = coordinates.planes(examples)
    relevance, flow_steps = np.where(problem.is_operating, OPERATING, BUILD), np.diff(solved.flow, axis=0)
    at_inlet = np.column_stack([solved.flow[0] - np.log(rpm), *solved.state[0, :2]])
    inlet = GaussianProcess.fit(features, at_inlet, relevance, np.array([1, 0.2, 0]))
    leakage = GaussianProcess.fit(features, flow_steps.T, relevance, by_size(flow_steps))

    # The rows learn from the mass flows that they will be given, and not from the solver's imbalance.
    planes = solved._replace(flow=solved.flow.copy(), state=solved.state.copy())
    planes.flow[1:] = planes.flow[0] + leakage(features).T.cumsum(axis=0)
    planes.state[0, :2] = inlet(features)[:, 1:].T
    outputs = coordinates.outputs(solved, rpm)
    maps, chosen = Maps.of(features, problem.is_operating), _most_informative(inlet, features)
    rows = RowFit(problem, coordinates, features, rpm, planes, outputs, chosen, maps, pool, earlier).models()

    boundary = Boundary.fit(problem, coordinates, features, planes)
    guess_error = (1 if problem.is_operating.all() else GUESS_CAUTION) * inlet.error[0] + 1e-9
    stack = Stack(
        coordinates=coordinates,
        like_rows=problem.machine.like_rows,
        rows=rows,
        inlet=inlet,
        leakage=leakage,
        boundary=boundary,
        guess_error=np.array(guess_error),
        pull=np.array((boundary.error / guess_error) ** 2 + 1e-12),
        matched_share=np.array(1.0),
        usual_slope=np.array(-float(len(rows))),
        is_operating=problem.is_operating,
        build_points=maps.build_points,
    )
    # Halfway between two cases, the rows' errors are those of a new case.
    first, second = np.random.default_rng(0).choice(chosen, (2, 200))
    given = stack.given((features[first] + features[second]) / 2, (rpm[first] + rpm[second]) / 2)
    solution = stack.solve(given, with_errors=True)
    slope = np.median(solution.mismatch_slope)
    pressure_error = np.sqrt(np.median(at_fixed_flow(stack, given, solution) @ [1, -1] @ [1, -1]))
    # The rows' errors count as the change of mass flow that has the same effect on the exit's pressure.
    variance = guess_error**2 + (pressure_error / (abs(slope) + 1e-3)) ** 2
    pull, share = boundary.error**2 / variance + 1e-12, guess_error**2 / variance
    return replace(stack, pull=np.array(pull), matched_share=np.array(share), usual_slope=slope), planes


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


def _can_carry_rows(earlier: Earlier, coordinates: Coordinates, examples: Examples) -> bool:
    """Rows that learnt one build's map are of another kind than those that learnt builds."""
    if earlier.stack.is_operating.all() != earlier.problem.is_operating.all():
        return False
    planes, rows = coordinates.planes(examples), range(len(coordinates.rotating))
    inflows = np.stack([coordinates.inflow(row, planes, examples.points.rpm) for row in rows])
    return bool(np.sqrt((inflows**2).mean(axis=-1)).max() < WIDEST_SPREAD)


def _most_informative(process: GaussianProcess, features: np.ndarray) -> np.ndarray:
    """The indices of at most MOST_CASES cases, each the one that those before it say least about."""
    if len(features) <= MOST_CASES:
        return np.arange(len(features))
    covariance = Kernel(features, process.hyperparameters).among_known()
    return np.asarray(dpstrf(covariance, tol=0, lower=True, overwrite_a=True)[1][:MOST_CASES] - 1)
