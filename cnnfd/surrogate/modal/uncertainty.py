"""Carries the errors of the rows' models through the stack, to first order, and so to each overall quantity.

An error in a row's exit swirl is one in the work of the rotor on either side, by Euler's equation. An error in
work or loss changes the flow coefficient of every row behind it. Those rows answer as they do
to a change of mass flow, which the matching has measured already. The exit's pressure is then wrong, and the mass flow
moves to mend that. Like rows share part of their errors, which therefore add up where they are all pushed the same
way, as at an optimum or for a build far from the design point.
"""

import numpy as np
from scipy.spatial.distance import cdist

from cnnfd.aero.flow import STANDARD_TEMPERATURE, shaft_speed
from cnnfd.surrogate.modal.coordinates import Coordinates, Planes
from cnnfd.surrogate.modal.stack import Given, Solution, Stack

# Where no case shows it, a build's effect on a row is allowed to change by these shares for each standard deviation
# of the operating inputs: that on its work, its loss and its swirl.
INTERACTION = np.array([[0.03], [0.07], [0.03]])
LEAST_GAIN = 0.3  # of a plane's flow coefficient with the mass flow, which is one at the inlet and grows from there


def at_fixed_flow(stack: Stack, given: Given, solution: Solution) -> np.ndarray:
    """(case, 2, 2): the covariance of the errors in the exit's rise and entropy, if the mass flow did not move."""
    coordinates, planes, rpm = stack.coordinates, solution.planes, given.rpm
    slopes = np.stack([solution.rise_slopes[1:], solution.entropy_slopes[1:]])  # (2, row, case)
    on_flow_coefficient = np.array([coordinates.exponent - 1, 1])
    # `gain` is d ln(flow coefficient) / d ln(mass flow) behind each row. `downstream` is the later rows' change in
    # rise and entropy, for a unit change in that log flow coefficient.
    gain = np.maximum(1 + np.tensordot(on_flow_coefficient, slopes, axes=1), LEAST_GAIN)
    downstream = (slopes[:, -1:] - slopes) / gain

    # (result, row, output, case): the change in the exit's rise and entropy, for a unit change in each output.
    by_rise, by_entropy = (np.eye(2)[:, kind, None, None] + downstream * on_flow_coefficient[kind] for kind in range(2))
    speed_squared = coordinates.speed_squared(planes.rise[:-1], rpm)
    by_loss = by_entropy * (speed_squared * coordinates.loss_knee[:, None] * np.cosh(planes.loss[1:]))
    effects = np.stack([by_rise * speed_squared, by_loss, by_rise * _rise_by_swirl(coordinates, planes, rpm)], axis=2)

    covariance = _carried(stack, effects, solution.errors[:, 0])
    if solution.errors.shape[1] == 1:
        return covariance
    of_map = _carried(stack, effects, solution.errors[:, 1])
    if not len(stack.build_points):
        return np.asarray(covariance + of_map)
    # Where the builds were solved, they have corrected the map. Away from there, their effects may change.
    squares = cdist(given.features[:-1][stack.is_operating].T, stack.build_points, "sqeuclidean").min(axis=1)
    drifts = INTERACTION * np.sqrt(squares) * effects * solution.departures
    covariance += np.einsum("aroc,broc->cab", drifts, drifts)
    return np.asarray(covariance - np.expm1(-squares)[:, None, None] * of_map)


def _carried(stack: Stack, effects: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(case, 2, 2), from the rows' `errors` (row, output, 1 + draw, case) and their `effects` on the two results.

    The draws come on top of each row's whole variance. They are few, so a search could find where they cancel.
    """
    variances = np.exp(errors[:, :, 0])
    covariance = np.einsum("aroc,broc->cab", effects * variances, effects)
    for alike in stack.like_rows:
        draws = np.einsum("aroc,rodc->aodc", effects[:, alike], errors[alike, :, 1:])
        covariance += np.einsum("aodc,bodc->cab", draws, draws) / draws.shape[2]
    return np.asarray(covariance)


def overall_deviations(stack: Stack, given: Given, solution: Solution) -> dict[str, np.ndarray]:
    """The standard deviation (case,) of each overall quantity, up to a factor that calibration finds."""
    # Four independent kinds of error: the pair at a fixed flow, the boundary condition's, and the first guess's.
    sources = np.zeros((len(given.rpm), 4, 4))
    sources[:, :2, :2] = at_fixed_flow(stack, given, solution)
    sources[:, 2, 2], sources[:, 3, 3] = stack.boundary.error**2, stack.guess_error**2

    # Each of these is (case, source): the change in a log for a unit change in each source.
    slope = solution.mismatch_slope[:, None]
    flow = (slope * [-1, 1, 1, 0] + stack.pull * np.eye(4)[3]) / (slope**2 + stack.pull)
    rise = np.eye(4)[0] + solution.rise_slopes[-1, :, None] * flow
    entropy = np.eye(4)[1] + solution.entropy_slopes[-1, :, None] * flow

    flow = stack.matched_share * flow + (1 - stack.matched_share) * np.eye(4)[3]

    planes, exponent = solution.planes, stack.coordinates.exponent
    total_rise, total_entropy = np.maximum(np.abs(planes.rise[-1, :, None]), 1e-6), planes.entropy[-1, :, None]
    mass_flow, efficiency = np.exp(planes.flow[0, :, None]), (entropy - total_entropy / total_rise * rise) / total_rise
    changes = {
        "mass_flow": mass_flow * flow,
        "corrected_mass_flow": mass_flow * flow,
        "pressure_ratio": np.exp(total_rise - total_entropy) * (rise - entropy),
        "polytropic_efficiency": efficiency,
        "isentropic_efficiency": efficiency,
        "temperature_ratio": rise,
        "power": mass_flow * (total_rise * flow + rise),
        "exit_corrected_flow": flow + (exponent / 2 - 1) * rise + entropy,
    }
    changes |= {"Pt": changes["pressure_ratio"], "Tt": changes["temperature_ratio"]}
    variances = {name: np.einsum("ci,cij,cj->c", change, sources, change) for name, change in changes.items()}
    return {name: np.sqrt(np.nan_to_num(variance).clip(1e-30)) for name, variance in variances.items()}


def _rise_by_swirl(coordinates: Coordinates, planes: Planes, rpm: np.ndarray) -> np.ndarray:
    """(row, case): the change in rise for a unit change in the swirl behind each row."""
    exits = slice(1, None)
    swirl = coordinates.velocities(exits, planes)[1] * coordinates.velocity_scale[exits, :1]
    temperature = STANDARD_TEMPERATURE * np.exp(coordinates.exponent * planes.rise[exits])
    sign = -np.diff(coordinates.rotating.astype(int), append=0)
    work = (sign * coordinates.radius[exits])[:, None] * shaft_speed(rpm) * swirl
    return np.asarray(work / (coordinates.gas.R * temperature))
