"""Bad cases in real RANS archives are found and left out, and sound ones are not."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT
from synthetic import write_archive

import cnnfd
from cnnfd.cli import main
from cnnfd.data.dataset import write_dataset
from cnnfd.pool import Pool
from cnnfd.surrogate.options import Options
from cnnfd.surrogate.plan import TrainingPlan

pytestmark = pytest.mark.usefixtures("three_folds")

INCH = 0.0254


def spoilt(dataset, path, edit=lambda column: None, flows=None):
    """A copy of the dataset, after `edit` has changed the columns of its inputs that it asks for by name."""
    values = dataset.cases.values.copy()
    edit(lambda name: values[:, dataset.cases.names.index(name)])
    write_dataset(path, dataset.machine, replace(dataset.cases, values=values), flows or dataset.flows(), {})
    return cnnfd.Dataset.open(path)


def set_aside(dataset, **options):
    plan = TrainingPlan.make(dataset, Options(**options)).screened(Pool(1))
    return {case.case: case.cause for case in plan.set_aside}


def errors(model, test):
    predicted = model.predict(dict(zip(test.cases.names, test.cases.values.T, strict=True))).performance
    return np.array(
        [(predicted[n] - test.performance()[n]).abs().mean() for n in ("mass_flow", "polytropic_efficiency")]
    )


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return cnnfd.merge([ROOT / "jobs/studies/design/data"], count=90, output=tmp_path_factory.mktemp("d") / "a.h5")


def test_a_model_of_a_spoilt_archive_is_nearly_that_of_the_clean_one(rans, demo, tmp_path, capsys):
    flows, labels = list(rans.flows()), rans.cases.labels
    flows[11], flows[42] = flows[42], flows[11]

    def edit(column):
        column("clearance.R1")[23] /= INCH

    bad = spoilt(rans, tmp_path / "bad.h5", edit, flows)
    assert main(["train", str(bad.path), "-o", str(tmp_path / "model")]) == 0
    printed = " ".join(capsys.readouterr().err.split())
    assert f"{labels[11]}: its flow fits the inputs of {labels[42]}" in printed
    assert f"{labels[23]}: its flow fits clearance.R1 = 0.00" in printed and "another unit" in printed

    model, clean = cnnfd.Model.load(tmp_path / "model"), cnnfd.Model.load(demo / "modal/model")
    assert [case["case"] for case in model.record["set_aside"]] == [labels[11], labels[23], labels[42]]
    test = rans.take(np.flatnonzero(np.equal(rans.cases.splits, "test")))
    assert (errors(model, test) < 1.5 * errors(clean, test)).all()
    assert model.predict(model.baseline_inputs | {"clearance.R1": 0.005}).extrapolating.all()
    # They are not scored as if they were unseen test cases, until they have been corrected.
    assert len(cnnfd.evaluate(tmp_path / "model", bad.path, output=tmp_path / "scores").errors) == len(test)
    assert not model.has_set_aside(rans).any()


def test_several_cases_in_inches_cannot_vouch_for_one_another(rans, tmp_path):
    def edit(column):
        column("clearance.R2")[[3, 52, 77]] /= INCH
        for row in rans.machine.row_names[1:]:
            column(f"clearance.{row}")[8] /= INCH

    causes = set_aside(spoilt(rans, tmp_path / "bad.h5", edit))
    assert list(causes) == [rans.cases.labels[row] for row in (3, 8, 52, 77)]
    assert all("another unit" in cause for cause in causes.values())


@pytest.mark.parametrize(
    ("name", "factor", "slip"),
    [
        ("stagger.IGV", -1, "wrong sign"),
        ("throttle", -1, "wrong sign"),
        ("throttle", 100, "another unit"),
        ("stagger.S1", 60, "another unit"),
        ("stagger.IGV", np.pi / 180, "another unit"),
        ("clearance.R1", 1000, "another unit"),
    ],
)
def test_a_slip_in_one_value_is_named(rans, tmp_path, name, factor, slip):
    is_training = np.not_equal(rans.cases.splits, "test")
    row = np.argsort(np.abs(rans.cases.column(name)) * is_training)[-15]

    def edit(column):
        column(name)[row] *= factor

    ((label, cause),) = set_aside(spoilt(rans, tmp_path / "bad.h5", edit)).items()
    assert label == rans.cases.labels[row] and f"fits {name} = " in cause and slip in cause


def test_a_slip_in_an_input_that_is_otherwise_constant_does_not_make_it_look_harmless(design, tmp_path):
    def edit(column):
        column("throttle")[7] *= -1

    assert list(set_aside(spoilt(design, tmp_path / "bad.h5", edit))) == [design.cases.labels[7]]


def test_a_solver_that_stopped_half_way_from_the_baseline_is_found(rans, tmp_path):
    flows = list(rans.flows())
    flows[31] = flows[31] | {"fields": (flows[31]["fields"] + flows[0]["fields"]) / 2}
    assert list(set_aside(spoilt(rans, tmp_path / "bad.h5", flows=flows))) == [rans.cases.labels[31]]


def test_kept_cases_stay_and_a_bad_baseline_is_refused(rans, tmp_path):
    flows, labels = list(rans.flows()), rans.cases.labels
    flows[0], flows[42] = flows[42], flows[0]
    bad = spoilt(rans, tmp_path / "bad.h5", flows=flows)
    with pytest.raises(cnnfd.InputError, match=f"the baseline, case 'baseline', looks wrong: .* {labels[42]}"):
        set_aside(bad)
    assert list(set_aside(bad, keep=("base*",))) == [labels[42]]
    assert set_aside(bad, keep=("*",)) == {}
    with pytest.raises(cnnfd.InputError, match="Did you mean 'baseline'"):
        set_aside(bad, keep=("baselin",))


def test_fine_tuning_screens_its_cases_too(models, tmp_path):
    table = write_archive(tmp_path, 15, seed=2)
    new = cnnfd.preprocess(table, machine=tmp_path / "machine.yaml", output=tmp_path / "new.h5")

    def edit(column):
        column("clearance.R1")[4] /= INCH

    model = cnnfd.finetune(models / "modal", spoilt(new, tmp_path / "bad.h5", edit).path, output=tmp_path / "model")
    assert [case["case"] for case in model.record["set_aside"]] == ["case4"]


@pytest.mark.parametrize(("study", "test"), [("design", []), ("off_design", []), ("transfer", "build_000[67]-*")])
def test_no_clean_case_is_set_aside_even_near_stall_or_choke(study, test, tmp_path):
    dataset = cnnfd.merge([ROOT / "jobs/studies" / study / "data"], test=test, output=tmp_path / "all.h5")
    assert set_aside(dataset) == {}


def test_a_baseline_at_the_centre_of_many_inputs_is_sound_and_a_swap_around_it_is_found(tmp_path):
    dataset = cnnfd.merge([ROOT / "jobs/studies/ten_stage_shapes/data"], test="test_*", output=tmp_path / "all.h5")
    flows, labels = list(dataset.flows()), dataset.cases.labels
    flows[5], flows[9] = flows[9], flows[5]
    assert set(set_aside(spoilt(dataset, tmp_path / "bad.h5", flows=flows))) == {labels[5], labels[9]}


@pytest.mark.parametrize("count", [10, 14, 20])
def test_round_off_in_a_few_exact_cases_is_no_fault(archive, count):
    dataset, random = cnnfd.Dataset.open(archive / "data.h5"), np.random.default_rng(count)
    for _ in range(10):
        assert set_aside(dataset.take(np.sort(random.permutation(len(dataset))[:count]))) == {}
