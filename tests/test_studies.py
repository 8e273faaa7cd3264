"""Sensitivities, tolerances, optima and suggestions, against the synthetic machine's closed forms."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from scipy.optimize import brentq
from scipy.stats import norm
from synthetic import build

import cnnfd
from cnnfd.data.dataset import write_dataset
from cnnfd.data.sampling import uniform
from cnnfd.studies.sensitivity import sobol_indices


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(models / "modal")
    Path("point.csv").write_text("point,rpm,throttle\ndesign,7800,0\n")


def efficiency(rpm=7800, throttle=0, clearance=0.001):
    return build(rpm, throttle, clearance).exact()["polytropic_efficiency"]


def test_variance_shares_are_those_of_ishigamis_function():
    def ishigami(x):
        return (np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2)[:, None]

    first, second = np.split(np.pi * (2 * uniform(4096, 6, 0) - 1), 2, axis=1)
    shares = sobol_indices(ishigami, first, second, [np.array(group) for group in ([0], [1], [2], [0, 2])])
    assert shares[..., 0] == pytest.approx(
        np.array([[0.3139, 0.4424, 0, 0.5576], [0.5576, 0.4424, 0.2437, 0.5576]]), abs=0.01
    )


def test_derivatives_and_shares_match_the_closed_form():
    tables, model = cnnfd.sensitivity("model", output="out"), cnnfd.Model.load("model")
    rpm, throttle, gap = list(model.baseline_inputs.values())[:3]
    lines = {row["input"]: row for row in tables.inputs.filter(quantity="mass_flow").to_dicts()}
    slopes = {"rpm": 0.003 * (1 - 0.2 * throttle - 5 * gap), "throttle": -0.0006 * rpm, "clearance.R1": -0.015 * rpm}
    assert {name: line["derivative"] for name, line in lines.items()} == pytest.approx(slopes, rel=0.04)
    ends = tables.inputs.filter(quantity="polytropic_efficiency", input="throttle")["at_low", "at_high"].row(0)
    changes = [
        efficiency(rpm, end, gap) - efficiency(rpm, throttle, gap)
        for end in np.sort(model.training_inputs[:, 1])[[0, -1]]
    ]
    assert ends == pytest.approx(changes, abs=3e-4) and max(ends) < 0  # it falls both ways

    # Efficiency is 0.92 - 0.3 throttle^2 - 12 clearance, less the stator's loss; so take the exact function.
    draws = (
        model.training_inputs[:, :3].min(axis=0)
        + np.ptp(model.training_inputs[:, :3], axis=0) * (np.arange(12)[:, None] + 0.5) / 12
    )
    cube = np.array([[[efficiency(a, b, c) for c in draws[:, 2]] for b in draws[:, 1]] for a in draws[:, 0]])
    exact = [cube.mean(axis=tuple({0, 1, 2} - {axis})).var() / cube.var() for axis in range(3)]
    shares = dict(tables.inputs.filter(quantity="polytropic_efficiency")["input", "share"].rows())
    assert [shares[name] for name in slopes] == pytest.approx(exact, abs=0.02)
    rows = dict(tables.rows.filter(quantity="polytropic_efficiency")["row", "share"].rows())
    assert rows["R1"] == shares["clearance.R1"]
    held = cnnfd.sensitivity("model", points="point.csv", output="out").inputs.filter(quantity="polytropic_efficiency")
    assert held["total_share"].to_list() == pytest.approx([1, 0, 0], abs=0.01)


@pytest.mark.usefixtures("three_folds")
def test_inputs_that_moved_together_are_named_and_not_ranked(archive):
    data = cnnfd.Dataset.open(archive / "data.h5")
    values = np.column_stack([data.cases.values, 2 * data.cases.column("clearance.R1")])
    cases = replace(data.cases, names=[*data.cases.names, "clearance.S1"], values=values)
    write_dataset(Path("twins.h5"), data.machine, cases, data.flows(), {})
    cnnfd.train("twins.h5", output="twins")
    tables = cnnfd.sensitivity("twins", output="out")
    (line,) = tables.inputs.filter("confounded", quantity="mass_flow").to_dicts()
    assert line["input"] == "clearance.R1 + clearance.S1" and line["derivative"] is None
    assert "R1 + S1" in tables.rows["row"] and "moved together in the training data" in tables.remarks[0]


def test_a_larger_rotor_clearance_costs_efficiency_on_real_cfd(demo):
    inputs = cnnfd.sensitivity(demo / "modal/model", output="out", samples=64).inputs
    slopes = dict(inputs.filter(quantity="polytropic_efficiency")["input", "derivative"].rows())
    assert all(slopes[f"clearance.R{stage}"] < 0 for stage in (1, 2, 3)) and not inputs["confounded"].any()


def test_yield_and_the_widest_tolerance_match_the_normal_distribution(refused):
    Path("given.yaml").write_text("inputs: {clearance.R1: {mean: 0.001, deviation: 1e-4}}")
    least = efficiency(clearance=0.0011) - efficiency()
    Path("limits.yaml").write_text(f"limits: [{{quantity: polytropic_efficiency, min_change: {100 * least} pt}}]")
    options = {"tolerances": "given.yaml", "limits": "limits.yaml", "points": "point.csv", "output": "out"}
    tables = cnnfd.tolerance("model", **options, target_yield=0.95)
    assert tables.yields["yield"].to_list() == pytest.approx([norm.cdf(1), 0.95, 0.95], abs=0.01)
    widest = yaml.safe_load(Path("out/widest.yaml").read_text())["inputs"]["clearance.R1"]
    assert widest["deviation"] == pytest.approx(1e-4 / norm.ppf(0.95), rel=0.05)
    verdicts = cnnfd.fleet(
        "model", builds="out/widest.yaml", points="point.csv", limits="limits.yaml", output="f"
    ).verdicts
    assert verdicts["probability"].mean() == pytest.approx(0.95, abs=0.01)
    Path("limits.yaml").write_text("limits: [{quantity: polytropic_efficiency, min: 99 %}]")
    refused(
        ["tolerance", "model", *(f"--{k}={v}" for k, v in options.items()), "--target-yield=0.9"], "no tolerances reach"
    )


def test_a_tolerance_that_hardly_matters_is_opened_up():
    Path("given.yaml").write_text("count: 500\ninputs: {clearance.R1: [0.0009, 0.0011], offset.rpm: [-2, 2]}")
    Path("limits.yaml").write_text("limits: [{quantity: polytropic_efficiency, min_change: -0.06 pt}]")
    tables = cnnfd.tolerance(
        "model", tolerances="given.yaml", limits="limits.yaml", points="point.csv", output="out", target_yield=0.9
    )
    (_, scaled, gap, _), (_, _, speed, _) = tables.factors.rows()
    assert scaled == pytest.approx(0.625, rel=0.1) and gap > 0.6 * scaled and speed > 20 * scaled


def test_the_optimum_is_the_closed_forms_and_keeps_to_its_limit():
    Path("speed.csv").write_text("point,rpm\nfast,8000\nslow,7500\n")
    goal = "maximise: polytropic_efficiency\nvary: {throttle: range, clearance: [0.0008, 0.0014]}\n"
    Path("goal.yaml").write_text(goal)
    free = cnnfd.optimise("model", goal="goal.yaml", points="speed.csv", output="out").cases
    assert free["clearance.R1"].to_list() == pytest.approx([0.0008] * 2) and abs(free["throttle"][0]) < 0.02
    Path("goal.yaml").write_text(goal + "each_point: true\nlimits: [{quantity: mass_flow, min: 24.3, point: fast}]")
    optimum = cnnfd.optimise("model", goal="goal.yaml", points="speed.csv", output="out")
    edge = brentq(lambda throttle: build(8000, throttle, 0.0008).mass_flow - 24.3, -1, 1)
    assert optimum.cases["throttle"][0] == pytest.approx(edge, abs=3e-3) and abs(optimum.cases["throttle"][1]) < 0.02
    assert optimum.performance["mass_flow_low"][0] >= 24.3
    assert not cnnfd.Model.load("model").predict("out/cases.csv").extrapolating.any()
    Path("goal.yaml").write_text(goal + "limits: [{quantity: mass_flow, min: 40}]")
    with pytest.raises(cnnfd.JobError, match="no design was found"):
        cnnfd.optimise("model", goal="goal.yaml", points="speed.csv", output="out")


def test_an_optimums_intervals_allow_for_the_search():
    Path("speed.csv").write_text("point,rpm\nfast,8000\n")
    goal = {"maximise": "polytropic_efficiency", "vary": {"throttle": "range", "clearance": "range"}}
    optimum = cnnfd.optimise("model", goal=goal, points="speed.csv")
    tables = optimum.performance, cnnfd.Model.load("model").predict(optimum.cases).performance
    searched, plain = (table["mass_flow_high"][0] - table["mass_flow_low"][0] for table in tables)
    assert searched / plain == pytest.approx(1.960 / 1.645, rel=0.01)  # two designs at 95 % each


def test_suggestions_are_new_spread_out_and_go_where_the_data_is_not():
    cases = cnnfd.suggest("model", output="out", count=6)
    assert cases["note.uncertainty_left"].is_sorted(descending=True) and cases["note.uncertainty_left"][-1] < 0.9
    assert cases["rpm"].n_unique() == 6 and len(cnnfd.Model.load("model").predict("out/cases.csv").performance) == 6
    known = cnnfd.Model.load("model").training_inputs[:, :3]
    near = pl.DataFrame(
        np.vstack([known * 1.0001, [7700, 0.35, 0.001]]), ["rpm", "throttle", "clearance.R1"], orient="row"
    )
    near.with_row_index("case").write_csv("near.csv")
    assert cnnfd.suggest("model", output="out", count=1, candidates="near.csv")["throttle"][0] == 0.35


@pytest.mark.usefixtures("three_folds")
def test_with_fewer_cases_than_inputs_the_rows_are_still_told_apart(rans):
    cnnfd.train(cnnfd.merge([rans.path], count=14, output="few.h5").path, output="sparse")
    assert cnnfd.suggest("sparse", output="out", count=20)["clearance.R1"].n_unique() == 20
    found = cnnfd.sensitivity("sparse")  # each row shows its effect on its own plane, however few the cases
    assert not found.inputs["confounded"].any() and {"IGV", "R1", "S3"} < set(found.rows["row"])


def test_suggestions_keep_to_a_vane_schedule(archive):
    data = cnnfd.Dataset.open(archive / "data.h5")
    line = np.arange(len(data)) % 3
    values = np.column_stack([data.cases.values, np.array([[20, 12], [12, 5], [0, 0]])[line]])
    values[:, 0] = np.array([7600, 7700, 7800])[line]
    cases = replace(data.cases, names=[*data.cases.names, "stagger.R1", "stagger.S1"], values=values)
    write_dataset(Path("vanes.h5"), data.machine, cases, data.flows(), {})
    cnnfd.train("vanes.h5", output="vanes")
    assert set(cnnfd.suggest("vanes", output="out")["stagger.R1", "stagger.S1"].rows()) <= {(20, 12), (12, 5), (0, 0)}


def test_a_sensitivity_at_a_target_holds_it():
    Path("target.csv").write_text("point,rpm,mass_flow\ndesign,7800,23\n")
    lines = cnnfd.sensitivity("model", points="target.csv", output="out", samples=64).inputs.filter(
        input="clearance.R1"
    )
    slopes, gap = (
        dict(lines["quantity", "derivative"].rows()),
        cnnfd.Model.load("model").baseline_inputs["clearance.R1"],
    )
    ratios = [build(7800, (1 - 23 / 23.4 - 5 * c) / 0.2, c).exact()["pressure_ratio"] for c in (gap, gap + 1e-5)]
    assert slopes["mass_flow"] == 0 and slopes["pressure_ratio"] == pytest.approx(np.diff(ratios)[0] / 1e-5, rel=0.03)


@pytest.mark.parametrize(
    "plan", ["baseline: false\ninputs: {clearance.R1: [0.0013, 0.0014]}", "inputs: {offset.clearance.R1: [0, 3e-4]}"]
)
def test_tolerance_and_fleet_measure_from_the_same_baseline(plan):
    Path("given.yaml").write_text(f"count: 200\n{plan}")
    Path("limits.yaml").write_text("limits: [{quantity: polytropic_efficiency, min_change: -0.12 pt}]")
    options = {"points": "point.csv", "limits": "limits.yaml", "output": "out"}
    chance = cnnfd.fleet("model", builds="given.yaml", fill_baseline=True, **options).verdicts["probability"].mean()
    assert cnnfd.tolerance("model", tolerances="given.yaml", **options).yields["yield"][0] == pytest.approx(
        chance, abs=0.02
    )
    assert chance < 0.4 and Path("out/report.html").exists() and Path("out/tolerance.html").exists()


def test_a_schedule_is_optimised_across_hot_and_standard_days():
    standard = cnnfd.Model.load("model").baseline_inputs["inlet_total_temperature"]
    Path("days.csv").write_text(f"point,rpm,inlet_total_temperature\nstandard,7800,{standard}\nhot,7800,305\n")
    Path("goal.yaml").write_text("maximise: polytropic_efficiency\nvary: {throttle: range}\neach_point: true")
    assert (
        cnnfd.optimise("model", goal="goal.yaml", points="days.csv", output="out").cases["inlet_total_temperature"][1]
        == 305
    )
