import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from synthetic import Synthetic, build, write_machine

import cnnfd

pytestmark = pytest.mark.usefixtures("three_folds")

POINTS = [(rpm, throttle) for rpm in (7200, 7700, 8200) for throttle in (-0.15, 0, 0.15)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels(archive, **options):
    return cnnfd.merge(archive / "data.h5", output="some.h5", **options).cases.labels


def test_cases_are_taken_by_label_and_by_count(archive, refused):
    assert labels(archive, keep=["case?", "case29"], drop="*[1-7]") == ["case0", "case8", "case9", "case29"]
    whole, some = cnnfd.Dataset.open(archive / "data.h5"), cnnfd.Dataset.open("some.h5")
    assert (some.fields() == whole.fields()[[0, 8, 9, 29]]).all()
    few, more = labels(archive, count=5), labels(archive, count=12)
    assert len(few) == 5 and few[0] == "case0" and set(few) < set(more) and few != labels(archive, count=5, seed=1)
    refused(["merge", archive / "data.h5", "-o", "no.h5", "--drop", "test*"], "no case's label matches 'test*'")


def test_cases_are_marked_as_test_by_label(archive):
    cases = cnnfd.merge(archive / "data.h5", test="case2?", drop="case1", output="marked.h5").cases
    assert cases.splits == [""] * 19 + ["test"] * 10


def test_a_map_is_scored_by_speed_line_and_as_a_change_from_the_baselines(archive):
    lines = ["case,file,rpm,throttle,clearance.R1"]
    for name, gap in (("nominal", 0.001), ("worn", 0.0013)):
        for number, point in enumerate(POINTS):
            build(*point, gap).write(f"{name}{number}.cgns", shape=(11, 5, 9))
            lines.append(f"{name}{number},{name}{number}.cgns,{point[0]},{point[1]},{gap}")
    Path("cases.csv").write_text("\n".join(lines))
    cnnfd.preprocess("cases.csv", machine=write_machine(Path(), Synthetic().machine()), output="maps.h5")
    cnnfd.merge([archive / "data.h5", "maps.h5"], drop="worn*", output="training.h5")
    cnnfd.train("training.h5", output="model", baseline="nominal4")
    evaluation = cnnfd.evaluate("model", "maps.h5", output="scores")
    assert evaluation.score("change", "polytropic_efficiency", "copied")["mae"] == pytest.approx(12 * 3e-4, rel=0.02)
    assert evaluation.score("change", "polytropic_efficiency")["mae"] < 1e-4
    slowest = np.abs(evaluation.error(("overall", "mass_flow"))[:3]).mean()
    assert evaluation.score("overall", "mass_flow", "7200 rpm")["mae"] == pytest.approx(slowest)
    assert "Changes from the baseline build" in Path("scores/report.html").read_text(encoding="utf-8")


def test_models_are_compared_only_on_the_same_cases(archive, refused):
    cnnfd.merge(archive / "data.h5", keep="case2?", output="test.h5")
    errors = []
    for count in (10, 20):
        cnnfd.merge(archive / "data.h5", drop="case2?", count=count, output="training.h5")
        cnnfd.train("training.h5", output=f"model{count}")
        errors.append(cnnfd.evaluate(f"model{count}", "test.h5", output=f"scores{count}").score("field", "Vx")["rmse"])
    cnnfd.compare(["scores10", "scores20"], output="both")
    table = pl.read_csv("both/comparison.csv")
    assert table["cases"].to_list() == [10, 20] and table["Vx_rms"].to_list() == pytest.approx(errors)
    cnnfd.evaluate("model10", archive / "data.h5", output="others")
    refused(["compare", "scores20", "others", "-o", "no"], "scores other cases")
    refused(["compare", "scores20", "model10", "-o", "no"], "holds no evaluation")


def test_one_failed_prediction_is_no_perfect_score(archive):
    cnnfd.merge(archive / "data.h5", test="case2?", output="data.h5")
    cnnfd.train("data.h5", output="model")
    good = cnnfd.evaluate("model", "data.h5", output="good")
    values = {key: array.copy() for key, array in good.prediction.values.items()}
    for array in values.values():
        array[4] = np.nan
    bad = replace(good, prediction=replace(good.prediction, values=values))
    assert bad.metrics.shape[0] >= good.metrics.shape[0] and np.isnan(bad.score("overall", "mass_flow")["mae"])
    assert bad.errors["case"][0] == "case24"
    for name, metrics in (("bad", bad.metrics), ("lacking", good.metrics.filter(level="row"))):
        shutil.copytree("good", name)
        metrics.write_csv(f"{name}/metrics.csv")
    table = cnnfd.compare(["good", "bad", "lacking"], output="all")
    for column in ("mass_flow_mae_percent", "efficiency_mae_points", "Vx_rms"):
        assert table[column][0] > 0 and table[column][1:].to_list() == [None, None]
    assert cnnfd.compare(["bad", "lacking"], output="none")["Vx_rms"].null_count() == 2


@pytest.mark.parametrize("study", sorted(ROOT.glob("jobs/studies/*.yaml")), ids=lambda path: path.stem)
def test_the_studies_job_files_fit_the_stored_data(study):
    records = [path.read_text() for path in study.with_suffix("").glob("record/*.csv")]
    if "test_*" in study.read_text() and not any("\ntest_" in record for record in records):
        pytest.skip("its test cases have not been solved")
    assert "cnnfd evaluate" in cnnfd.run(study, output="out", dry_run=True).preview
