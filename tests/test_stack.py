"""The stack of row models, against closed forms and a mean-line compressor that owes nothing to the RANS cases."""

from dataclasses import replace

import mean_line_compressor as compressor
import numpy as np
import pytest

from cnnfd.aero.annulus import Annulus
from cnnfd.data.cases import InputName
from cnnfd.pool import Pool
from cnnfd.surrogate.examples import Examples, Points, Problem
from cnnfd.surrogate.kernel import inverse_covariance
from cnnfd.surrogate.modal.expansion import Kernels, least_squares, matched
from cnnfd.surrogate.modal.fitting import fit_stack
from cnnfd.surrogate.modal.maps import Maps
from cnnfd.surrogate.modal.row_fitting import lined_up
from cnnfd.surrogate.modal.row_kernel import LikeRows, negative_log_posterior
from cnnfd.surrogate.modal.row_process import RowProcess
from cnnfd.surrogate.modal.uncertainty import overall_deviations
from cnnfd.surrogate.regression import Ridge

STAGES = 5
MACHINE = compressor.machine(STAGES)
BUILD = [f"{quantity}.{row}" for quantity in ("clearance", "roughness", "stagger") for row in MACHINE.row_names[1:]]
NAMES = ["rpm", "throttle", "bleed", *BUILD]
PROBLEM = Problem(MACHINE, [InputName.parse(name, MACHINE) for name in NAMES], throttles=[1])


def examples_of(features, integrals, rpm):
    """With uniform flow on planes of one cell."""
    edges = np.zeros((len(rpm), 2, len(MACHINE.planes), 2))
    edges[:, 1] = compressor.RADIUS + np.array([-1e-3, 1e-3])
    shapes = np.ones((len(rpm), 6, len(MACHINE.planes), 1, 1))
    shapes[:, 3:5] = 0
    return Examples(Points(features, rpm, Annulus(edges)), integrals, integrals, shapes)


def solved(features, throttle, vane_effect=0.0):
    given = dict(zip(NAMES, features.T, strict=True))
    inputs = {name: 0.3 * given[name] + ("stagger" not in name) for name in BUILD}
    inputs |= {"rpm": compressor.RPM * (1 + 0.003 * given["rpm"]), "bleed": 0.03 + 0.005 * given["bleed"]}
    setting = 1 + 0.005 * given["throttle"] + vane_effect * given["stagger.S1"]
    return examples_of(features, compressor.solved(STAGES, inputs, throttle, setting).integrals, inputs["rpm"])


def drawn(count, seed):
    return np.random.default_rng(seed).uniform(-1.7, 1.7, (count, len(NAMES)))


def overall(integrals):
    """The logs of the mass flow in and out and of the pressure ratio, and the efficiency."""
    flow, pt, tt = np.log(integrals[:, :3]).transpose(1, 2, 0)
    return np.stack([flow[0], flow[-1], pt[-1] - pt[0], (pt[-1] - pt[0]) / (tt[-1] - tt[0]) / 3.5], axis=1)


def predicted(stack, points):
    return overall(stack.coordinates.integrals(stack.solve(stack.given(points.features, points.rpm), False).planes))


@pytest.mark.parametrize("throttle", ["back_pressure", "exit_flow", "mass_flow"])
def test_fewer_cases_than_inputs_beat_a_direct_regression_under_any_boundary_condition(throttle):
    training, test = solved(drawn(25, 0), throttle), solved(drawn(60, 1), throttle)
    stack, truth = fit_stack(PROBLEM, training, Pool(1))[0], overall(test.integrals)
    direct = Ridge.fit(training.points.features, overall(training.integrals))(test.points.features)
    ours, theirs = (np.abs(answer - truth).mean(axis=0) for answer in (predicted(stack, test.points), direct))
    assert (ours[2:] < theirs[2:] / 5).all() and (ours[:2] < np.maximum(theirs[:2] / 5, 1e-4)).all(), (ours, theirs)
    assert all(NAMES[index].endswith(".S5") for index in stack.boundary.inputs[3:])


@pytest.fixture(scope="module")
def stack():
    return fit_stack(PROBLEM, solved(drawn(25, 0), "back_pressure", vane_effect=0.004), Pool(1))[0]


def test_a_throttle_that_follows_a_vane_is_found(stack):
    assert [NAMES[index] for index in stack.boundary.inputs] == ["rpm", "throttle", "bleed", "stagger.S1"]


def test_the_answer_meets_the_boundary_condition_and_is_continuous(stack):
    features = np.linspace(0, 1, 400)[:, None] * drawn(1, 5) * 1.5
    points = Points(features, compressor.RPM * (1 + 0.003 * features[:, 0]), None)
    given = stack.given(features, points.rpm)
    planes = stack.solve(given, False).planes
    assert np.abs(stack.boundary.mismatch(stack.coordinates, planes, given.setting)).max() < 2e-4
    assert np.abs(np.diff(predicted(stack, points), 2, axis=0)).max() < 2e-6


def test_errors_add_up_where_every_row_is_pushed_the_same_way(stack):
    features = np.zeros((2, len(NAMES)))
    stage = np.array([int(name[-1]) for name in BUILD])
    features[0, 3:], features[1, 3:] = 1.7, 1.7 * (-1) ** stage
    given = stack.given(features, np.full(2, compressor.RPM))
    solution = stack.solve(given, True)
    together = overall_deviations(stack, given, solution)["polytropic_efficiency"]
    # Drawn for each row apart from its like, the same errors would add only as squares.
    apart = replace(stack, like_rows=[[row] for row in range(len(stack.rows))])
    aligned, mixed = together / overall_deviations(apart, given, solution)["polytropic_efficiency"]
    assert aligned > max(mixed, 1.2)


def test_a_poor_first_guess_on_either_side_finds_the_same_flow(stack):
    stack = replace(stack, matched_share=np.array(1.0))  # so that the answer is the matched flow alone
    points = solved(drawn(30, 3), "back_pressure").points
    given = stack.given(points.features, points.rpm)
    flows = [
        stack.solve(given._replace(first_guess=given.first_guess + off), False).planes.flow[0]
        for off in (-0.02, 0, 0.04)
    ]
    assert np.ptp(flows, axis=0).max() < 2e-4


def test_far_outside_the_data_the_answer_is_finite(stack):
    features = 8 * np.sign(drawn(20, 2))
    assert np.isfinite(predicted(stack, Points(features, np.full(20, compressor.RPM), None))).all()


def test_the_uncertainty_grows_outside_the_data_but_does_not_run_away(stack):
    features = np.vstack([drawn(20, 4), 2 * drawn(20, 4)])
    features[:, :3] = 0
    given = stack.given(features, np.full(40, compressor.RPM))
    inside, outside = np.split(overall_deviations(stack, given, stack.solve(given, True))["mass_flow"], 2)
    assert np.median(outside / inside) > 1.5 and outside.max() < 100 * np.median(inside)


def test_a_vertical_speed_line_keeps_its_pressures_apart():
    """Below some back pressure the last stator chokes: the flow ahead of it stays, and its loss takes up the rest."""

    def choked(features):
        unchoked = features.copy()
        unchoked[:, 1] = features[:, 1].clip(0)
        cases = solved(unchoked, "back_pressure")
        fall = np.exp(0.005 * features[:, 1].clip(None, 0))
        cases.integrals[:, 1, -1] *= fall
        cases.integrals[:, 4, -1] /= fall
        return examples_of(features, cases.integrals, cases.points.rpm)

    training, test = choked(drawn(60, 0)), choked(drawn(60, 1))
    errors = predicted(fit_stack(PROBLEM, training, Pool(1))[0], test.points) - overall(test.integrals)
    direct = Ridge.fit(training.points.features, overall(training.integrals))(test.points.features)
    assert (np.abs(errors).mean(axis=0) < np.abs(direct - overall(test.integrals)).mean(axis=0) / 2).all()


def like_rows(count, cases, random):
    is_throttle = np.array([False, False, False, True])
    remote = random.random((count, 3, 5)) < 0.4
    features, inputs = random.normal(size=(count, cases, 4)), random.normal(size=(cases, 5))
    return LikeRows(features, np.array([True, True, False, True]), is_throttle, ~is_throttle, inputs, remote)


@pytest.mark.parametrize("count, cases", [(1, 20), (3, 12), (5, 90)])
def test_the_row_kernels_gradient_is_that_of_its_posterior(count, cases):
    random = np.random.default_rng(0)
    rows, targets, weights = like_rows(count, cases, random), random.normal(size=(count, cases, 2)), np.array([1, 0.5])
    shifts, *directions = random.normal(0, 0.5, (4, sum(prior.median.size for prior in rows.priors)))
    gradient = negative_log_posterior(shifts, rows, targets, weights)[1]
    for direction in directions:
        ahead, behind = (
            negative_log_posterior(shifts + h * direction, rows, targets, weights)[0] for h in (1e-4, -1e-4)
        )
        assert gradient @ direction == pytest.approx((ahead - behind) / 2e-4, rel=1e-3)


def test_with_few_examples_the_process_is_the_exact_one():
    random = np.random.default_rng(1)
    rows = like_rows(3, 15, random)
    targets = np.sin(rows.features[..., :1]) + rows.features[..., 2:3] ** 2 + random.normal(0, 0.1, (3, 15, 1))
    process, probes, inputs = RowProcess(rows, targets, np.ones(1)), random.normal(size=(6, 4)), np.zeros((6, 5))
    kernel, known, own = process.kernel, np.concatenate(rows.features), slice(0, 15)
    covariance, across = kernel.shared_part(known, known), kernel.shared_part(probes, known)
    for row, features in enumerate(rows.features):
        block, remote = slice(15 * row, 15 * row + 15), np.tensordot(kernel.remote_slopes, rows.remote_products[row], 1)
        covariance[block, block] += (
            kernel.own_terms(row, features, features)[0] + remote + kernel.noise[row] * np.eye(15)
        )
    across[:, own] += kernel.own_terms(0, probes, known[own])[0]
    solved_across = np.linalg.solve(covariance, across.T).T
    posterior = process.posterior(0, probes, inputs)
    mean = process.means[0] + solved_across @ np.concatenate(targets - process.means[:, None])
    variance = kernel.variance(0, probes) + kernel.noise[0] - (solved_across * across).sum(axis=1)
    assert posterior.mean == pytest.approx(mean, abs=1e-4)
    assert posterior.variance == pytest.approx(variance, rel=1e-3)


def test_a_bend_along_a_mixture_of_features_is_learnt_from_few_cases():
    random = np.random.default_rng(3)
    features, probes, mixture = random.normal(size=(3, 30, 20)), random.normal(size=(200, 20)), random.normal(size=20)
    every, inputs = np.ones(20, bool), np.zeros((30, 1))
    rows = LikeRows(features, ~every, ~every, every, inputs, np.zeros((3, 3, 1), bool))

    def loss(at):
        return np.exp(at @ mixture / np.linalg.norm(mixture) / 2)[..., None]

    errors = RowProcess(rows, loss(features), np.ones(1)).posterior(0, probes, np.zeros((200, 1))).mean - loss(probes)
    linear = Ridge.fit(np.concatenate(features), np.concatenate(loss(features)))(probes) - loss(probes)
    assert np.abs(errors).mean() < np.abs(linear).mean() / 4


def test_an_expansion_finds_the_kernels_that_a_function_is_made_of():
    random = np.random.default_rng(2)
    centres, probes, asked = random.normal(size=(3, 200, 5))
    direction, metrics = np.array([[1, 0, -1, 2, 0]]), np.array([np.ones(6), [4, 4, 0, 0, 0, 0]])

    def function(at):
        first, second = at - centres[7], at - centres[3]
        broad = 1 / (1 + (first**2).sum(axis=1) + (first @ direction[0]) ** 2)
        return (at[:, 0] + broad - 2 / (1 + 4 * (second[:, :2] ** 2).sum(axis=1)))[:, None]

    candidates = Kernels.at(centres[:20], direction, metrics)
    kernels = matched(candidates, probes, function(probes), np.ones(200), np.array([1e-2]))
    weights = least_squares(kernels.terms(probes.T), function(probes), np.ones(200), 5)
    assert len(kernels.denominators) == 2
    assert pytest.approx(function(asked), abs=1e-5) == (weights @ kernels.terms(asked.T)).T


def test_like_inputs_line_up_however_they_are_spelt():
    def columns(*names):
        return lined_up([InputName.parse(name, MACHINE) for name in names], ["R1", "R2"])

    expected = [{"R1": 0, "R2": 1}, {"R1": 2, "R2": 3}]
    assert columns("gap.R1", "gap.R2", "finish.R1", "finish.R2", "gap.S1") == expected
    assert columns("a.R1", "b.R2", "c.R1", "d.R2") == expected
    assert columns("gap.R1", "finish.R1", "finish.R2", "gap.R2") == [{"R1": 0, "R2": 3}, {"R1": 1, "R2": 2}]


def test_a_map_is_told_from_builds_at_one_point():
    is_operating, scattered = np.array([True, False]), np.random.default_rng(3).uniform(-1.7, 1.7, (30, 2))
    crossed = scattered * np.where(np.arange(30)[:, None] < 12, is_operating, ~is_operating)
    maps = Maps.of(crossed, is_operating)
    assert list(maps.cases) == list(range(12)) and maps.build_points.tolist() == [[0]]
    assert not len(Maps.of(scattered, is_operating).cases)
    assert not len(Maps.of(np.vstack([crossed[:12], scattered]), is_operating).build_points)


@pytest.mark.parametrize("size", [1, 65, 66, 203])
def test_the_inverse_by_halves_is_the_inverse(size):
    values = np.random.default_rng(size).normal(size=(size, size))
    covariance = values @ values.T + np.eye(size)
    inverse = inverse_covariance(np.linalg.cholesky(covariance))
    np.testing.assert_allclose(inverse, np.tril(np.linalg.inv(covariance)), atol=1e-10)
