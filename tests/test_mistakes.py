"""Slips that would otherwise give a plausible, wrong answer."""

import re
from pathlib import Path

import polars as pl
import pytest
from synthetic import Synthetic, write_machine

import cnnfd
from cnnfd.cli import main
from cnnfd.report.summary import predictions

pytestmark = pytest.mark.usefixtures("three_folds")

PREPROCESS = ["preprocess", "cases.csv", "--machine", "machine.yaml", "-o", "data.h5"]
LIMITS = "limits: [{quantity: polytropic_efficiency, min_change: -0.1 pt}]"


@pytest.fixture(autouse=True)
def folder(own_archive, models):
    Path("model").symlink_to(models / "modal")
    Path("points.csv").write_text("point,rpm,throttle\ndesign,7800,0\n")
    Path("limits.yaml").write_text(LIMITS)


def dataset(table, name="data"):
    table.write_csv("cases.csv")
    return cnnfd.preprocess("cases.csv", machine="machine.yaml", output=f"{name}.h5").path


def with_baseline(table):
    return table.with_columns(pl.col("case").replace("case0", "baseline"))


def fleet(builds, **options):
    return cnnfd.fleet("model", builds=builds, **{"points": "points.csv", "output": "out"} | options)


def test_a_training_input_in_another_unit_is_never_learnt(refused):
    dataset(
        pl.read_csv("cases.csv").with_columns(pl.col("clearance.R1") * pl.when(case="case7").then(1000).otherwise(1))
    )
    assert [case["case"] for case in cnnfd.train("data.h5", output="out").record["set_aside"]] == ["case7"]
    refused(
        ["train", "data.h5", "-o", "out", "--keep", "case7"], "clearance.R1 is", "in case7, and about 0.00", "one unit"
    )


def test_a_model_that_explains_nothing_says_so(capsys):
    dataset(pl.read_csv("cases.csv").with_columns(pl.col("throttle", "clearance.R1").shuffle(0)))
    assert main(["train", "data.h5", "-o", "out"]) == 0
    printed = capsys.readouterr()
    assert "learnt from rpm, throttle, clearance." in printed.out
    assert "less than half of the variation in polytropic_efficiency." in " ".join(printed.err.split())


def test_a_results_everyday_name_and_a_repeated_file(refused):
    table = pl.read_csv("cases.csv")
    table.with_columns(Eta=0.9).write_csv("cases.csv")
    refused(PREPROCESS, "column 'Eta'", "this is a result")
    pl.concat([table, table[:1].with_columns(case=pl.lit("copy"), throttle=0.0)]).write_csv("cases.csv")
    refused(PREPROCESS, "line 32", "'case0' and 'copy' differ in their inputs but name one file")


def test_planes_in_other_places_do_not_mix(archive, refused):
    write_machine(Path(), Synthetic().machine(offset=-0.1001))
    assert main(PREPROCESS) == 0
    assert "cross-validated" in cnnfd.evaluate("model", "data.h5", output="scores").basis
    write_machine(Path(), Synthetic().machine(offset=-0.2))
    assert main(PREPROCESS) == 0
    for job in (["evaluate", "model"], ["merge", archive / "data.h5"]):
        refused([*job, "data.h5", "-o", "out"], "lies 5.0 mm from")
    dataset(pl.read_csv("cases.csv").with_columns(case="new " + pl.col("case")))
    assert len(cnnfd.merge([archive / "data.h5", "data.h5"], output="both.h5", moved_planes=True)) == 60


def test_fine_tuning_keeps_the_machines_baseline():
    table = pl.read_csv("cases.csv").sort("clearance.R1")
    middle = table[5:12].sort((pl.col("rpm") - 7700).abs() / 700 + pl.col("throttle").abs() / 0.2)["case"][0]
    table = table.with_columns(pl.col("case").replace(middle, "baseline"))
    others = table.filter(pl.col("case") != "baseline")
    first = cnnfd.train(dataset(pl.concat([table.filter(case="baseline"), others[:10]]), "early"), output="first")
    second = cnnfd.finetune("first", dataset(others, "late"), output="second")
    assert second.record["baseline"] == "baseline" and second.baseline_inputs == first.baseline_inputs
    assert second.baseline["overall", "mass_flow"] == first.baseline["overall", "mass_flow"]
    # Unless it lies outside the new cases.
    assert cnnfd.finetune("first", dataset(others[-10:], "worn"), output="third").record["baseline"] != "baseline"


def test_tolerances_about_another_build_must_say_what_changes_are_from(refused):
    Path("model").unlink()
    own = cnnfd.train(dataset(with_baseline(pl.read_csv("cases.csv"))), output="model").baseline_inputs["clearance.R1"]
    worn = f"count: 20\ninputs: {{clearance.R1: [{own + 4e-4}, {own + 4.2e-4}]}}\n"
    Path("worn.yaml").write_text(worn)
    for job in (["fleet", "model", "--builds"], ["tolerance", "model", "--tolerances"]):
        refused([*job, "worn.yaml", "--points", "points.csv", "--limits", "limits.yaml", "-o", "out"], "centres on")
    for stated, verdict, basis in (("true", "pass", "worn.yaml"), ("false", "fail", "case 'baseline'")):
        Path("worn.yaml").write_text(f"{worn}baseline: {stated}")
        results = fleet("worn.yaml", limits="limits.yaml")
        assert set(results.verdicts["verdict"]) == {verdict} and basis in results.basis


def test_a_verdict_says_whose_fault_it_is_and_where():
    Path("builds.csv").write_text("build,clearance.R1\nbaseline,1\nsound,0.001\nslip,2\nunmeasured,#N/A\n")
    assert fleet("builds.csv", limits="limits.yaml").verdicts["reason"].to_list() == [
        "extrapolating: clearance.R1",
        "the baseline build is extrapolating: clearance.R1",
        "extrapolating: clearance.R1",
        "not measured: clearance.R1",
    ]
    Path("builds.csv").write_text("build,clearance.R1\nbaseline,0.001\n")
    Path("two.csv").write_text("point,rpm,throttle\ndesign,7800,0\nstall,7800,0.4\n")
    verdicts = fleet("builds.csv", points="two.csv", limits="limits.yaml").verdicts
    assert verdicts["reason"][0] == "beyond the limit line at stall"
    Path("two.csv").write_text("point,rpm,throttle\nslow,780,0.4\n")
    assert fleet("builds.csv", points="two.csv", limits="limits.yaml").verdicts["reason"][0] == "extrapolating: rpm"


def test_a_target_is_shown_in_full_and_cannot_be_optimised(refused):
    Path("builds.csv").write_text("build,clearance.R1\nbaseline,0.001\nworn,0.0014\n")
    Path("points.csv").write_text("point,rpm,mass_flow\ndesign,7800,23.25\n")
    results = fleet("builds.csv", limits="limits.yaml")
    assert predictions(results.performance.collect().rename({"build": "case"}))[1][0][1] == "23.250"
    assert results.verdicts["worst_limit"][1] == "polytropic_efficiency_change >= -0.1 pt at design"
    Path("goal.yaml").write_text("maximise: mass_flow\nvary: {clearance: range}")
    refused(["optimise", "model", "--goal", "goal.yaml", "--points", "points.csv", "-o", "best"], "fixes mass_flow")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("build,R1 clearance\na,0.001", "Did you mean 'clearance.R1'?"),
        ("build,offset.clearence.R1\na,0", "Did you mean 'offset.clearance.R1'?"),
        ("build,clearance.R1 [mm]\na,1", "names take no unit"),
        ("build,clearance.R1\n,mm\na,1", "if it holds units"),
        ("build;clearance.R1;Date\na;0,0011;01.02.2024", "column 'Date'"),
    ],
)
def test_a_message_names_the_real_cause(table, message):
    Path("builds.csv").write_text(table)
    with pytest.raises(cnnfd.InputError, match=re.escape(message)):
        fleet("builds.csv")


def test_python_takes_a_list_of_cases_and_says_that_finetune_needs_a_models_folder():
    model = cnnfd.Model.load("model")
    assert len(model.predict([model.baseline_inputs] * 2).performance) == 2
    with pytest.raises(cnnfd.InputError, match=r"^finetune: 'model' is a path, and cannot be a Model"):
        cnnfd.finetune(model, "data.h5", output="out")
