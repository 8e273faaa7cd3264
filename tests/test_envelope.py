"""The `extrapolating` flag, on drawn inputs: how often it is raised, and which relations it keeps."""

import numpy as np
import pytest
from conftest import ROOT

import cnnfd
from cnnfd.aero.similarity import STANDARD_INLET
from cnnfd.data.cases import INLET
from cnnfd.data.roles import Role
from cnnfd.surrogate.envelope import Envelope
from cnnfd.surrogate.inputs import FEATURE_LIMIT, LINE_REACH, Inputs
from cnnfd.surrogate.trends import trend_slopes

SPAN = np.linspace(0, 1, 5)
QUADRATIC = np.stack([(1 - SPAN) ** 2, 2 * SPAN * (1 - SPAN), SPAN**2])


class Flag:
    """The flag for training cases (case, input): the speed, the throttle, and then as many inputs for each row."""

    def __init__(self, cases, rows, slopes=None):
        each = (cases.shape[1] - 2) // rows
        roles = [Role("speed"), Role("valve"), *(Role("build", f"R{row}") for row in range(rows) for _ in range(each))]
        names = ["rpm", *map(str, range(1, len(roles))), *INLET]
        roles += [Role("inlet_pressure"), Role("inlet_temperature")]
        values = self.with_inlet(cases)
        low, high = values.min(axis=0), values.max(axis=0)
        constants = np.array(FEATURE_LIMIT), np.array(LINE_REACH)
        self.inputs = inputs = Inputs(names, [], values[0], low, high, high > low, np.ones(2), roles, *constants)
        if slopes is None:
            slopes = np.random.default_rng(0).normal(size=(len(inputs.features), 2 + 2 * rows))
        owners = [roles[index].row for index in np.flatnonzero(inputs.learnt)]
        self.envelope = Envelope.fit(inputs.scaled(values), inputs.is_operating[inputs.learnt], owners, slopes)

    @staticmethod
    def with_inlet(cases):
        return np.hstack([cases, np.tile(STANDARD_INLET, (len(cases), 1))])

    def __call__(self, cases):
        return self.envelope.flagged_inputs(self.inputs, self.with_inlet(cases))


def scattered(random, count, width):
    return random.uniform(1, 2, (count, 2 + width))


def at_one_point(builds):
    return np.hstack([np.full((len(builds), 2), 1.5), builds[:, 2:]])


def shapes(random, count, rows):
    """Three quantities a row, each at five sections of which three are free."""
    sections = random.uniform(1, 2, (count, 3 * rows, 3)) @ QUADRATIC
    return np.hstack([np.full((count, 2), 1.5), sections.reshape(count, -1)])


def study(name, random, count):
    """The training cases, ordinary cases, and the number of rows."""
    if name == "shapes":
        return shapes(random, count, 21), shapes(random, 400, 21), 21
    if name == "scattered":
        return scattered(random, count, 21), scattered(random, 400, 21), 7
    one_map = np.hstack([scattered(random, 30, 0), np.full((30, 40), 1.5)])
    return np.vstack([at_one_point(scattered(random, count, 40)), one_map]), scattered(random, 400, 40), 20


@pytest.mark.parametrize("count", [20, 80])
@pytest.mark.parametrize("name", ["scattered", "builds and a map", "shapes"])
def test_ordinary_cases_pass_and_one_input_a_quarter_outside_does_not(name, count):
    random, shares = np.random.default_rng(0), []
    for _ in range(3):
        training, ordinary, rows = study(name, random, count)
        flag = Flag(training, rows)
        columns = random.choice(np.flatnonzero(flag.inputs.learnt), len(ordinary))
        ends = np.stack([training.min(axis=0), training.max(axis=0)]) + np.outer([-0.25, 0.25], np.ptp(training, 0))
        outside = ordinary.copy()
        outside[np.arange(len(outside)), columns] = ends[random.integers(2, size=len(outside)), columns]
        shares.append([flag(cases).any(axis=1).mean() for cases in (ordinary, outside)])
    of_ordinary, of_outside = np.mean(shares, axis=0)
    assert of_ordinary <= 0.15 and of_outside >= 0.95


@pytest.mark.parametrize("levels", [None, 2])
def test_clearances_that_were_always_equal_must_stay_so(levels):
    random = np.random.default_rng(0)
    cases = at_one_point(scattered(random, 225, 40))
    cases[:, 2::4] = random.integers(1, 1 + levels, (225, 1)) if levels else cases[:, [2]]
    flag, ordinary = Flag(cases[:25], 20), cases[25:]
    assert flag(ordinary).any(axis=1).mean() <= 0.15
    ordinary[:, 6] += np.where(ordinary[:, 6] < 1.5, 0.3, -0.3)
    assert flag(ordinary).any(axis=1).mean() >= 0.95


def test_a_vane_must_stay_on_its_schedule():
    cases = scattered(np.random.default_rng(0), 225, 40)
    cases[:, 2] = 3 - cases[:, 0]
    flag, ordinary = Flag(cases[:25], 20), cases[25:]
    assert flag(ordinary).any(axis=1).mean() <= 0.15
    ordinary[:, 2] += np.where(ordinary[:, 2] < 1.5, 0.3, -0.3)
    assert flag(ordinary).any(axis=1).mean() >= 0.95


def test_many_small_pushes_the_same_way_are_beyond_the_envelope():
    flag = Flag(at_one_point(scattered(np.random.default_rng(0), 30, 40)), 20, slopes=np.ones((40, 1)))
    aligned, mixed = flag.envelope.extrapolation_index(np.array([[0.8] * 40, [0.8, -0.8] * 20]))
    assert aligned > 1 > mixed


def test_the_trends_include_each_rows_inflow():
    model = cnnfd.Model.load(ROOT / "tests/stored/1/modal")
    inputs, rows = model.inputs, len(model.machine.rows)
    slopes = trend_slopes(model.encoder, model.method, model.training_inputs)[:, -rows:]
    for feature, column in enumerate(np.flatnonzero(inputs.learnt)):
        cases = np.tile(model.training_inputs.mean(axis=0), (2, 1))
        cases[:, column] += inputs.unit[feature] * np.array([-1, 1])
        planes = model.predict(cases).values
        flow, pt, tt = (planes["plane", name][:, :rows] for name in ("mass_flow", "Pt", "Tt"))
        coefficient = (flow * tt**0.5 / pt) / (inputs.rpm(cases)[:, None] / tt**0.5)
        np.testing.assert_allclose(slopes[feature], np.log(coefficient[1] / coefficient[0]) / 2, atol=1e-9)
