"""What is assumed where the cases say nothing: how builds act off design, and how far an earlier model holds."""

import numpy as np
import pytest

from cnnfd.surrogate.gaussian_process import GaussianProcess
from cnnfd.surrogate.modal.blend import Blend

IS_OPERATING = np.array([True, False, False])


def drifting(inputs):
    point, builds = inputs[:, :1], inputs[:, 1:]
    return point**2 + (builds * [0.1, 0.05] * (1 + point * [0.2, -0.2])).sum(axis=1, keepdims=True)


def half_widths(process, asked):
    targets = process(process.inputs) + process.hyperparameters.noise * process.coefficients
    amplitude = ((targets - process.mean) * process.coefficients).mean()
    return 1.645 * np.sqrt(amplitude * process.variance(asked))


def test_builds_at_one_point_and_one_map_leave_other_maps_in_doubt():
    random = np.random.default_rng(0)
    anywhere, asked = random.uniform(-1.7, 1.7, (2, 80, 3))
    crossed = anywhere * np.where(np.arange(80)[:, None] < 20, IS_OPERATING, ~IS_OPERATING)

    def fitted(inputs, **options):
        targets = drifting(inputs) + random.normal(0, 1e-3, (80, 1))
        process = GaussianProcess.fit(inputs, targets, np.zeros(3), **options)
        widths = half_widths(process, asked)
        return (np.abs(process(asked) - drifting(asked))[:, 0] < widths).mean(), widths.mean()

    (covered, width), (overconfident, _) = fitted(crossed, is_operating=IS_OPERATING), fitted(crossed)
    assert overconfident < 0.7 and covered > 0.85
    assert fitted(anywhere, is_operating=IS_OPERATING)[1] < width / 5


def test_the_variance_of_a_difference_follows_from_the_covariance():
    inputs, (first, second) = np.split(np.random.default_rng(0).normal(size=(22, 3)), [20])
    process = GaussianProcess.fit(inputs, drifting(inputs), np.zeros(3), is_operating=IS_OPERATING)
    pair = np.stack([first, second])
    expected = [1, -1] @ process.covariance(pair) @ [1, -1] + 2 * process.hyperparameters.noise
    assert process.interaction[0].any() and process.difference_variance(first[None], second[None])[0] == pytest.approx(
        expected, rel=1e-4
    )


def test_variances_from_a_few_witnesses_still_know_a_lone_case():
    crowd, lone, asked = (
        np.random.default_rng(0).normal(0, 0.1, (300, 3)),
        [[2.0, 2, 2]],
        np.array([[2, 2, 2], [-2, 2, -2]]),
    )
    inputs = np.vstack([crowd, lone])
    few, every = (GaussianProcess.fit(inputs, drifting(inputs), np.zeros(3), active_size=count) for count in (30, 301))
    near, far = few.variance(asked)
    assert near < far / 100 and (few.variance(crowd) >= every.variance(crowd)).all()
    assert few(asked) == pytest.approx(every(asked))


def test_features_beyond_the_relevance_enter_linearly():
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    process = GaussianProcess.fit(inputs, np.sin(inputs).sum(axis=1, keepdims=True), np.zeros(1))
    bends = [np.diff(process(np.outer([0, 1, 2], along))[:, 0], 2)[0] for along in np.eye(2)]
    assert abs(bends[0]) > 0.3 and bends[1] == pytest.approx(0, abs=1e-9)


def test_an_earlier_models_map_and_builds_are_weighed_apart():
    point, build, unrelated = np.random.default_rng(0).normal(size=(3, 200, 1))
    guess = np.stack([point**2, point**2 + build])
    assert Blend.fit(guess, 5 * point + 2 * point**2 + 0.5 * build, point).weight.ravel() == pytest.approx([2, 0.5])
    assert Blend.fit(guess, 0.1 * unrelated, point).weight.max() < 0.05
    # The same build throughout says nothing against the earlier model's view of builds.
    assert Blend.fit(guess[[0, 0]], 2 * point**2, point).weight.ravel() == pytest.approx([2, 1])
