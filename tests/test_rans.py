"""The default method on real CFD: the demo's model on the 26 cases that it has not seen, and the open data."""

import os
import re
import shutil

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, finished

import cnnfd
from cnnfd.commands.demo import EXAMPLE
from cnnfd.data.dataset import write_dataset
from cnnfd.pool import Pool
from cnnfd.surrogate.modal.fitting import fit_stack
from cnnfd.surrogate.options import Options
from cnnfd.surrogate.plan import TrainingPlan


@pytest.fixture(scope="module")
def model(demo):
    return cnnfd.Model.load(demo / "modal/model")


def inputs_of(dataset):
    return dict(zip(dataset.cases.names, dataset.cases.values.T, strict=True))


def test_errors_and_intervals_meet_their_targets(demo):
    metrics = pl.read_csv(demo / "modal/evaluation/metrics.csv", infer_schema_length=None).filter(place="all")
    line = {(row["level"], row["quantity"]): row for row in metrics.to_dicts()}
    assert line["overall", "mass_flow"]["mae_percent"] < 0.04
    assert line["overall", "polytropic_efficiency"]["mae"] < 0.04e-2
    assert line["field", "Vx"]["rmse"] < 1.2
    for level, lines in metrics.group_by("level"):
        assert 0.84 < lines["coverage"].mean() < 0.97, level
        assert (lines["half_width"] / lines["mae"]).median() < 3, level


def test_ordinary_cases_pass_and_any_input_out_of_range_is_named(model, rans):
    unseen = inputs_of(rans.take(np.flatnonzero(~model.has_seen(rans))))
    assert model.predict(unseen).extrapolating.mean() <= 0.05
    for name, values in inputs_of(rans).items():
        for beyond in (values.min() - np.ptp(values) / 4, values.max() + np.ptp(values) / 4):
            assert model.predict(unseen | {name: beyond}).is_flagged[:, model.inputs.names.index(name)].all()


def trained_and_scored(folder, study, training, test):
    """The evaluation of a model of the cases that match one pattern, on those that match another."""
    data = cnnfd.merge(
        [ROOT / "jobs/studies" / study / "data"], keep=[*training, test], test=test, output=folder / "a.h5"
    )
    cnnfd.train(data.path, output=folder / "model")
    return cnnfd.evaluate(folder / "model", data.path, output=folder / "scores")


def test_one_map_and_nineteen_builds_give_another_builds_map(tmp_path):
    training = ["baseline", "baseline-point_*[13579]", "build_00[01]?"]
    evaluation = trained_and_scored(tmp_path, "off_design", training, "other_*[13579]")
    flow, efficiency = (evaluation.score("overall", name) for name in ("mass_flow", "polytropic_efficiency"))
    assert flow["mae_percent"] < 0.06 and efficiency["mae"] < 0.07e-2
    assert flow["coverage"] > 0.8 and efficiency["coverage"] > 0.8


def test_a_builds_effect_at_part_speed_follows_from_its_effect_at_design(tmp_path):
    folders = [ROOT / "jobs/studies" / name / "data" for name in ("off_design", "off_design_trials")]
    keep = ["baseline*", "build_00[0-3]?", "trial_*"]
    data = cnnfd.merge(folders, keep=keep, test="trial_*", output=tmp_path / "a.h5")
    assert stack_errors(data)[0] < 0.04  # 0.055 if the effect is held constant


def stack_errors(data):
    """The MAE in mass flow, %, and in efficiency, points, on the test cases. Without intervals the fit is quick."""
    plan = TrainingPlan.make(data, Options())
    stack = fit_stack(plan.encoder.problem, plan.examples, Pool(1))[0]
    test = plan.encoder.examples(data.take(np.flatnonzero(np.equal(data.cases.splits, "test"))))
    ours = stack.solve(stack.given(test.points.features, test.points.rpm), with_errors=False).planes
    true = stack.coordinates.planes(test)
    errors = ours.flow[0] - true.flow[0], ours.entropy[-1] / ours.rise[-1] - true.entropy[-1] / true.rise[-1]
    return 100 * np.abs(errors).mean(axis=1)


def test_a_map_with_variable_vanes_gives_other_builds_of_ten_stages(tmp_path):
    folders = [ROOT / "jobs/studies" / name / "data" for name in ("ten_stage_builds", "ten_stage_trials")]
    flow, efficiency = stack_errors(cnnfd.merge(folders, drop="test_*", test="trial_*", output=tmp_path / "a.h5"))
    assert flow < 0.022 and efficiency < 0.013  # 0.027 in mass flow if the vanes act only linearly


def test_the_rise_of_loss_towards_stall_is_learnt_from_blade_shapes(tmp_path):
    folder, chosen = ROOT / "jobs/studies/design/data", {"drop": "geometry_*[05]", "test": "geometry_*[16]"}
    flow, efficiency = stack_errors(cnnfd.merge([folder], **chosen, output=tmp_path / "a.h5"))
    assert flow < 0.035 and efficiency < 0.03


def test_margins_at_many_speeds_are_those_of_each_speed_alone(model):
    builds = {"count": 20, "inputs": {"clearance.R1": [0.001, 0.0025], "stagger.S1": [-1, 1]}}
    speed = model.baseline_inputs["rpm"] * np.linspace(0.97, 1.03, 24)

    def margins(speeds):
        results = cnnfd.fleet(model, builds=builds, points={"rpm": speeds.tolist()}, fill_baseline=True)
        return results.performance.collect()["limit_margin"].to_numpy().reshape(-1, len(speeds))

    exact = np.hstack([margins(part) for part in np.split(speed, 2)])
    assert 0 < np.abs(margins(speed) - exact).max() < 5e-5 < exact.std(axis=0).min() / 10


def test_the_demo_reproduces_the_shipped_archive_and_spares_edits(demo, rans, refused, tmp_path):
    own = cnnfd.Dataset.open(demo / "data.h5")
    shipped = rans.take([rans.cases.labels.index(label) for label in own.cases.labels])
    np.testing.assert_allclose(own.fields(), shipped.fields(), rtol=1e-6, atol=1e-5)
    assert sum(path.stat().st_size for path in EXAMPLE.rglob("*")) < 12e6
    (tmp_path / "cases.csv").write_text("mine")
    refused(["demo", tmp_path], "cases.csv", "--overwrite")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_the_report_with_labels_as_text(demo, rans, tmp_path):
    labels = ["<script>document.title='run'</script>", "<img src=x>", r"$\frac$"]
    some = rans.take([5, 10, 15])
    some.cases.labels[:] = labels
    write_dataset(tmp_path / "data.h5", some.machine, some.cases, some.flows(), {})
    cnnfd.evaluate(demo / "modal/model", tmp_path / "data.h5", output=tmp_path)
    (tmp_path / "probe.html").write_text(
        "<iframe src='report.html' width=1100 onload=\"d = this.contentDocument; document.body.textContent = "
        "['title', d.title, 'drawn', [...d.images].filter(i => i.naturalWidth > 500).length, 'of', d.images.length, "
        "'overflow', d.body.scrollWidth > 1100, d.body.innerText].join(' ')\"></iframe>"
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    options = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = finished("chromium", *options, (tmp_path / "probe.html").as_uri()).stdout
    assert "title Surrogate against CFD drawn 7 of 7 overflow false" in shown
    assert all(label.replace("<", "&lt;").replace(">", "&gt;") in shown for label in labels)
    assert not re.search(r'(src|href)="(?!data:)', (tmp_path / "report.html").read_text())
