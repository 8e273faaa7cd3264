"""One question has one answer, whichever job is asked, and in Python."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from synthetic import build

import cnnfd
import cnnfd.cli
from cnnfd.aero.performance import OVERALL
from cnnfd.data.dataset import write_dataset

pytestmark = pytest.mark.usefixtures("three_folds")

LIMITS = "limits: [{quantity: polytropic_efficiency, min_change: -0.1 pt}]\n"
CHANGE = "polytropic_efficiency_change"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(models / "modal")


def write(**texts):
    for name, text in texts.items():
        Path(f"{name}.{'csv' if text.startswith(('build,', 'point,')) else 'yaml'}").write_text(text)


def fleet(**options):
    return cnnfd.fleet("model", builds="builds.csv", points="points.csv", output="fleet", workers=1, **options)


def efficiency(throttle, clearance):
    return build(7800, throttle, clearance).exact()["polytropic_efficiency"]


def test_predict_python_and_fleet_flag_the_same_points():
    grid = [(rpm, throttle) for rpm in (7050, 7700, 8350, 9000) for throttle in np.linspace(-0.24, 0.24, 25)]
    points = pl.DataFrame(grid, ["rpm", "throttle"], orient="row").with_row_index("point")
    points.write_csv("points.csv")
    points.rename({"point": "case"}).with_columns(pl.lit(0.001).alias("clearance.R1")).write_csv("cases.csv")
    write(builds="build,clearance.R1\na,0.001\n")
    flags = ["extrapolating", "extrapolating_inputs", "status"]
    expected = fleet().performance.collect()
    assert set(expected["status"]) == {"ok", "beyond the limit line", "beyond the choke end"}
    by_job = cnnfd.predict("model", "cases.csv", output="predicted", workers=1)
    for table in (by_job, cnnfd.Model.load("model").predict("cases.csv").performance):
        assert table[flags].equals(expected[flags])
        np.testing.assert_allclose(table["pressure_ratio_high"], expected["pressure_ratio_high"], rtol=1e-7)


@pytest.mark.parametrize("gaps", [(0.0014, 0.0014), (0.0014, 0.0012)])
def test_worn_clearances_in_the_points_are_not_the_baseline_build(gaps):
    nominal = cnnfd.Model.load("model").baseline_inputs["clearance.R1"]
    goal = "maximise: polytropic_efficiency\nvary: {throttle: range}\n"
    write(points="point,rpm,clearance.R1\na,7800,{}\nb,7800,{}\n".format(*gaps), goal=goal, limits=LIMITS)
    optimum = cnnfd.optimise("model", goal="goal.yaml", points="points.csv", output="best")
    throttle, before = optimum.cases["throttle"][0], cnnfd.Model.load("model").baseline_inputs["throttle"]
    exact = [efficiency(throttle, gap) - efficiency(before, nominal) for gap in gaps]
    assert optimum.performance[CHANGE].to_list() == pytest.approx(exact, abs=1e-4)

    write(builds=f"build,throttle\noptimum,{throttle}\n")
    in_points = fleet(limits="limits.yaml")
    assert in_points.performance.collect()[CHANGE].to_list() == pytest.approx(exact, abs=1e-4)
    assert in_points.verdicts["verdict", "inputs_to_blame"].row(0) == ("fail", "clearance.R1 (100%)")
    write(given="baseline: false\ncount: 20\ninputs: {throttle: [-0.01, 0.01]}")
    options = {"tolerances": "given.yaml", "points": "points.csv", "limits": "limits.yaml", "output": "yield"}
    assert cnnfd.tolerance("model", **options).yields["yield"][0] < 0.01

    write(builds=f"build,throttle,clearance.R1\noptimum,{throttle},{gaps[0]}\n", points="point,rpm\na,7800\n")
    in_builds = fleet(changes=True).performance.collect()
    for column in (CHANGE, f"{CHANGE}_low"):
        assert in_builds[column][0] == pytest.approx(optimum.performance[column][0], abs=1e-6)


def test_tolerances_about_a_worn_engine_must_say_which_baseline_they_mean(demo, refused):
    write(points="point,rpm,clearance.R1\na,8117,0.002\n", given="inputs: {stagger.R1: [-0.1, 0.1]}", limits=LIMITS)
    words = ["--tolerances", "given.yaml", "--points", "points.csv", "--limits", "limits.yaml", "-o", "out"]
    refused(["tolerance", demo / "modal/model", *words], "points.csv gives another clearance.R1", "baseline: true")


def test_a_vane_setting_in_the_points_holds_for_the_baseline_build_too(demo):
    model = cnnfd.Model.load(demo / "modal/model")
    write(
        points="point,rpm,stagger.IGV\na,8117,3\n",
        builds=f"build,clearance.R1\nsame,{model.baseline_inputs['clearance.R1']}\n",
    )
    options = {"builds": "builds.csv", "points": "points.csv", "fill_baseline": True, "changes": True}
    assert cnnfd.fleet(demo / "modal/model", output="out", **options).performance.collect()["mass_flow_change"][0] == 0


def test_sensitivity_and_predict_agree_for_a_build_that_the_point_gives():
    write(points="point,rpm,throttle,offset.clearance.R1\nworn,7800,0.05,0.0002\n")
    model, tables = cnnfd.Model.load("model"), cnnfd.sensitivity("model", points="points.csv", output="out", samples=16)
    gap = model.baseline_inputs["clearance.R1"] + 0.0002
    asked = {"rpm": 7800, "throttle": [0.05, model.training_inputs[:, 1].min()], "clearance.R1": gap}
    change = model.predict(asked).performance["mass_flow"].diff()[1]
    assert tables.inputs.filter(quantity="mass_flow", input="throttle")["at_low"][0] == pytest.approx(change, abs=1e-8)


def test_at_a_target_the_ends_of_a_sensitivity_are_a_fleets():
    model = cnnfd.Model.load("model")
    gaps = model.baseline_inputs["clearance.R1"], model.training_inputs[:, 2].max()
    write(points="point,rpm,pressure_ratio\na,7800,1.175\n", builds="build,clearance.R1\na,{}\nb,{}\n".format(*gaps))
    lines = cnnfd.sensitivity("model", points="points.csv", output="out", samples=16).inputs.filter(
        input="clearance.R1"
    )
    table = fleet().performance.collect()
    for quantity, change in lines["quantity", "at_high"].rows():
        assert change == pytest.approx(table[quantity].diff()[1], abs=1e-6)


def test_a_sensitivity_over_a_map_keeps_to_its_speed_lines():
    data = cnnfd.merge(sorted((ROOT / "jobs/studies/third_map/data").glob("*.h5")), output="all.h5")
    write_dataset(Path("map.h5"), data.machine, replace(data.cases, splits=[""] * len(data)), data.flows(), {})
    model = cnnfd.train("map.h5", output="map", workers=1)
    tables, base = cnnfd.sensitivity("map", output="out", samples=256), model.baseline_inputs
    assert tables.remarks == []
    stall = model.limit_line.ends_at(model.inputs.corrected_speed(model.inputs.baseline))[1]
    flow = model.predict(base | {"throttle": [base["throttle"], float(stall)]}).performance["mass_flow"]
    assert tables.inputs.filter(quantity="mass_flow", input="throttle")["at_high"][0] == pytest.approx(flow.diff()[1])


def test_no_suggested_case_is_beyond_the_limit_line_that_predict_knows():
    cnnfd.suggest("model", output="next", count=20)
    assert "beyond the limit line" not in cnnfd.Model.load("model").predict("next/cases.csv").performance["status"]


def test_notes_go_with_their_builds_and_points():
    write(
        builds="build,clearance.R1,note.serial,note.by\na,0.001,007,Ann\nb,0.0012,008,Bo\n",
        points="point,rpm,throttle,note.rating,note.by\np,7800,0,cruise,Cy\nq,7400,0,idle,Di\n",
    )
    fleet()
    table = pl.read_csv("fleet/performance.csv", infer_schema=False).select("^note.*$")
    assert table.columns == ["note.serial", "note.by", "note.rating", "note.point.by"]
    assert table.rows()[1:3] == [("007", "Ann", "idle", "Di"), ("008", "Bo", "cruise", "Cy")]
    write(goal="maximise: polytropic_efficiency\nvary: {clearance: range}\neach_point: true")
    optimum = cnnfd.optimise("model", goal="goal.yaml", points="points.csv", output="best")
    assert optimum.cases["note.rating"].to_list() == optimum.performance["note.rating"].to_list() == ["cruise", "idle"]


def test_predict_and_fleet_agree_at_a_target(capsys):
    lines = "ratio,7800,1.175,,\nflow,7800,,23.5,\nfar,7800,1.5,,\nstall,7800,,22.3,\ngiven,7800,,,0.05\n"
    write(points="point,rpm,pressure_ratio,mass_flow,throttle\n" + lines, builds="build,clearance.R1\na,0.001\nmm,1\n")
    expected = fleet().performance.collect()
    assert {"ok", "no root", "beyond the limit line"} <= set(expected["status"])
    crossed = pl.read_csv("builds.csv").join(pl.read_csv("points.csv"), how="cross", maintain_order="left_right")
    crossed.drop("build", "point").with_row_index("case").write_csv("cases.csv")
    assert cnnfd.cli.main(["predict", "model", "cases.csv", "-o", "out", "--fields", "--vtk", "--workers", "1"]) == 0
    assert "1 of 10 cases have no result" in " ".join(capsys.readouterr().err.split())

    in_python = cnnfd.Model.load("model").predict("cases.csv", fields=True)
    flags = ["extrapolating", "extrapolating_inputs", "status"]
    numbers = ["throttle", *(name + end for name in OVERALL for end in ("", "_low", "_high"))]
    for table in (pl.read_csv("out/performance.csv"), in_python.performance):
        assert table[flags].equals(expected[flags])
        np.testing.assert_allclose(table[numbers], expected[numbers], rtol=1e-6, atol=1e-7)
    written = cnnfd.Dataset.open("out/fields.h5")
    assert written.cases.names == cnnfd.Model.load("model").inputs.names
    np.testing.assert_allclose(written.cases.column("throttle"), expected["throttle"], atol=1e-7)
    np.testing.assert_allclose(written.fields(), in_python.fields, rtol=1e-6)


def test_predict_reports_the_throttle_in_a_batch_that_has_no_target():
    cases = {"rpm": 7800, "clearance.R1": 0.001, "throttle": [0.05] * 299 + [None]}
    table = cnnfd.predict("model", cases | {"pressure_ratio": [None] * 299 + [1.175]}, output="out", workers=1)
    assert table["throttle"][0] == 0.05 and table["pressure_ratio"][-1] == 1.175


@pytest.mark.parametrize("position", [{"throttle": 0.05}, {"pressure_ratio": 1.175}])
def test_a_sensitivity_has_the_models_derivatives(position):
    model, point = cnnfd.Model.load("model"), {"rpm": 7800} | position
    study = cnnfd.sensitivity(model, points=point, samples=16).inputs
    both = study.join(model.derivatives(model.baseline_inputs | point), on=["quantity", "input"])
    assert len(both) == len(study)
    np.testing.assert_allclose(both["derivative"], both["derivative_right"], rtol=1e-9, atol=1e-12)
