import numpy as np
import pytest
from scipy.stats import kstest, truncnorm

import cnnfd


@pytest.fixture
def sample(tmp_path):
    def draw(plan):
        (tmp_path / "space.yaml").write_text(plan)
        return cnnfd.sample(tmp_path / "space.yaml", output=tmp_path / "cases.csv", overwrite=True)

    return draw


@pytest.mark.parametrize("method", ["latin_hypercube", "sobol"])
def test_every_stratum_of_every_input_has_one_case(sample, method):
    plan = f"method: {method}\ncount: 32\ninputs: {{rpm: 8000, a.R1: [1, 3], b.R1: {{low: -1, high: 0, baseline: 0}}}}"
    cases = sample(plan)
    assert cases.row(0) == ("baseline", 8000, 2, 0) and cases["case"][1] == "case_0001"
    for unit in ((cases["a.R1"][1:] - 1) / 2, cases["b.R1"][1:] + 1):
        assert sorted((32 * unit).floor()) == list(range(32))
    assert sample(plan).equals(cases) and not sample(f"seed: 1\n{plan}").equals(cases)


def test_a_tolerance_is_a_cut_off_normal(sample):
    drawn = sample("count: 500\nbaseline: false\ninputs: {a: {mean: 1e-3, deviation: 2e-4, low: 8e-4}}")["a"]
    assert kstest(drawn, truncnorm(-1, np.inf, 1e-3, 2e-4).cdf).statistic < 0.003


def test_sections_vary_smoothly_within_their_range(sample):
    sections = sample("count: 50\ninputs: {camber.R1: {low: -2, high: 2, sections: 5}}").drop("case")
    assert sections.columns == [f"camber.R1.{section}" for section in range(1, 6)]
    values = sections.to_numpy()
    assert np.abs(values).max() <= 2 and np.linalg.matrix_rank(values, tol=1e-3) == 3
    assert np.abs(np.diff(values, 3)).max() < 1e-5


def test_builds_are_crossed_with_speed_lines(sample):
    lines = "speed_lines:\n- {rpm: 7000, throttle: [0, 1], points: 3}\n- {throttle: 0.5, rpm: 8000, points: 1}\n"
    points = sample(lines + "inputs: {a.R1: 2}")
    assert points.rows()[1::2] == [("point_0002", 7000, 0.5, 2), ("point_0004", 8000, 0.5, 2)]
    cases = sample(lines + "count: 2\ninputs: {a.R1: [0, 1]}")
    assert cases["case"][5] == "build_0001-point_0002" and cases["a.R1"].n_unique() == 3
    assert cases["rpm", "throttle"].rows() == points["rpm", "throttle"].rows() * 3


@pytest.mark.parametrize(
    ("plan", "fragment"),
    [
        ("inputs: {a: [0, 1]}", "'count' is missing"),
        ("count: 5\ninputs:\n  a: [1, 0]", "line 3"),
        ("count: 5\ninputs: {a: [0,5, 1]}", "two as [from, to]"),
        ("count: 5\ninputs: {a: {low: 0, hihg: 1}}", "Did you mean 'high'?"),
        ("count: 5\ninputs: {rpm: [0, 1]}\nspeed_lines: [{RPM: 1, points: 2}]", "given twice"),
        ("speed_lines: [{rpm: 1, points: 2}, {throttle: 1, points: 2}]", "same inputs"),
        ("count: 9000000\ninputs: {a: [0, 1]}\nspeed_lines: [{rpm: 1, points: 2}]", "the limits are"),
    ],
)
def test_a_bad_plan_is_refused(tmp_path, refused, plan, fragment):
    (tmp_path / "space.yaml").write_text(plan)
    refused(["sample", tmp_path / "space.yaml", "-o", tmp_path / "cases.csv"], "space.yaml", fragment)


def test_a_different_table_is_not_replaced(sample, tmp_path, refused):
    sample("count: 3\ninputs: {a: [0, 1]}")
    cnnfd.sample(tmp_path / "space.yaml", output=tmp_path / "cases.csv")
    (tmp_path / "space.yaml").write_text("count: 4\ninputs: {a: [0, 1]}")
    refused(["sample", tmp_path / "space.yaml", "-o", tmp_path / "cases.csv"], "another table")
