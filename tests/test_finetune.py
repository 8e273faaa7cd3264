from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from synthetic import Synthetic, build, write_machine

import cnnfd
from cnnfd.pool import Pool
from cnnfd.surrogate.encoder import Encoder
from cnnfd.surrogate.examples import MachineCases
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.method import Context, Transfer
from cnnfd.surrogate.modal.method import Modal
from cnnfd.surrogate.options import Options
from cnnfd.surrogate.plan import TrainingPlan
from cnnfd.surrogate.transfer import correspondence
from cnnfd.surrogate.unet.method import UNet
from cnnfd.surrogate.unet.recipe import recipe_for
from cnnfd.surrogate.unet.warm_start import carry_over

pytestmark = pytest.mark.usefixtures("three_folds")

ROWS = ("IGV", "R1", "S1", "R2", "S2")


def dataset(folder, rows, count, speed=1.0, grid=None, gap="clearance.R1"):
    lines = [f"case,file,rpm,throttle,{gap}"]
    draws = np.random.default_rng(1).uniform((7000, -0.2, 0.0005), (8400, 0.2, 0.0015), (count, 3)).round(6)
    for number, inputs in enumerate(draws * [speed, 1, 1]):
        build(*inputs, rows=rows).write(folder / f"{number}.cgns", shape=(11, 5, 9))
        lines.append(f"new{number},{number}.cgns,{','.join(map(str, inputs))}")
    (folder / "cases.csv").write_text("\n".join(lines))
    machine = write_machine(folder, Synthetic(rows).machine() | ({"grid": grid} if grid else {}))
    return cnnfd.preprocess(folder / "cases.csv", machine=machine, output=folder / "data.h5").path


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("other"), ROWS, 12, 0.7, {"span": 18, "pitch": 17}, "clearance.R2")


@pytest.fixture(scope="module")
def more(tmp_path_factory):
    return dataset(tmp_path_factory.mktemp("more"), ("R1", "S1"), 12)


@pytest.mark.parametrize("method", ["modal", "unet"])
def test_a_model_moves_to_another_machine(models, other, tmp_path, method, capsys):
    epochs = {"epochs": 3} if method == "unet" else {}
    model = cnnfd.finetune(models / method, other, output=tmp_path, **epochs)
    printed = capsys.readouterr().err
    for line in ("IGV from S1", "R2 from R1", "clearance.R2 from clearance.R1", "rpm from rpm, in proportion"):
        assert line in printed
    point = {"rpm": 5400, "throttle": 0.05, "clearance.R2": 0.001}
    prediction, exact = model.predict(point, fields=True), build(*point.values(), rows=ROWS).exact()
    assert prediction.fields.shape == (1, 6, 6, 18, 17) and model.record["baseline"].startswith("new")
    assert prediction.performance["mass_flow", "polytropic_efficiency"].row(0) == pytest.approx(
        (exact["mass_flow"], exact["polytropic_efficiency"]), rel=2e-3 if method == "modal" else 1e-2
    )


def test_a_prior_beats_training_from_scratch_on_few_cases(models, archive, more, tmp_path, refused):
    model = cnnfd.finetune(models / "modal", more, output=tmp_path / "tuned")
    assert model.record["error_over_scratch"] < 0.5
    assert model.has_seen(cnnfd.Dataset.open(archive / "data.h5")).all()
    both = cnnfd.merge([archive / "data.h5", more], output=tmp_path / "both.h5").path
    assert len(cnnfd.evaluate(tmp_path / "tuned", both, output=tmp_path / "scores").errors) == 12
    refused(["finetune", models / "modal", archive / "data.h5", "-o", tmp_path / "again"], "Only 0 of them are new")


def test_a_carried_network_starts_where_the_earlier_one_ended(models, more):
    earlier = cnnfd.Model.load(models / "unet")
    plan = TrainingPlan.make(cnnfd.Dataset.open(more), Options(method="unet"), earlier)
    old, examples = earlier.method.loaded.network.cpu(), plan.examples
    new = UNet.untrained(plan.encoder.problem, examples, examples[[0]], recipe_for(plan.options), 0).network
    carry_over(old, new, plan.encoder.problem, plan.transfer)
    new.baseline.copy_(old.baseline)
    values = plan.encoder.inputs.measure(plan.dataset).values
    before, after = (
        network(torch.tensor(frame.inputs.scaled(values), dtype=torch.float32))[-1]
        for network, frame in ((old, earlier.encoder), (new, plan.encoder))
    )
    for theirs, ours in zip(before, after, strict=True):
        assert (ours - theirs).std() < 0.01 * theirs.std()


def test_the_mapping_can_be_overridden(models, other, refused):
    earlier = cnnfd.Model.load(models / "modal")
    options = Options(mapping=(("igv", "R1"), ("throttle", "none")))
    lines = TrainingPlan.make(cnnfd.Dataset.open(other), options, earlier).transfer.lines
    assert "IGV from R1" in lines and "throttle is new" in lines
    command = ["finetune", models / "modal", other, "-o", Path(other).with_name("never"), "--map"]
    refused([*command, "R2=R9"], "no row 'R9'")
    refused([*command, "R7=R1"], "no row or input 'R7'")


def test_a_network_learns_several_machines_and_remembers_their_cases(archive, other, more, models, tmp_path, refused):
    both = cnnfd.train([archive / "data.h5", other], output=tmp_path / "both", method="unet", epochs=3)
    alone = cnnfd.Model.load(models / "unet")
    assert both.machine == alone.machine and both.record["split"] == alone.record["split"]
    name = "weights/layers.decoders.0.second.weight"
    assert np.abs(both.method.arrays()[name] - alone.method.arrays()[name]).max() > 1e-4
    point = {"rpm": 7700, "throttle": 0.05, "clearance.R1": 0.0011}
    exact = build(*point.values()).exact()["mass_flow"]
    assert both.predict(point).performance["mass_flow"][0] == pytest.approx(exact, rel=2e-3)
    refused(["finetune", tmp_path / "both", other, "-o", tmp_path / "tuned"], "Only 1 of them")
    refused(["train", archive / "data.h5", other, "-o", tmp_path / "no"], "only a network")
    refused(["train", archive / "data.h5", more, "-o", tmp_path / "no", "--method", "unet"], "cnnfd merge")


def test_machines_share_every_convolution_but_the_first(archive, other):
    plans = [
        TrainingPlan.make(cnnfd.Dataset.open(path), Options(method="unet")) for path in (archive / "data.h5", other)
    ]
    first, second = (
        UNet.untrained(p.encoder.problem, p.examples, p.examples[[0]], recipe_for(p.options), 0).network for p in plans
    )
    second.share(first)
    own = {name.rpartition(".")[0] for name, value in first.named_parameters() if value not in set(second.parameters())}
    assert {name for name in own if name.startswith(("entry", "layers", "output"))} == {"entry"}


def fitted(dataset, earlier=None):
    """An encoder and its `modal` method, without the cross-validation."""
    encoder = Encoder.of(dataset, Inputs.of(dataset, (), False))
    transfer = earlier and Transfer(earlier[0].problem, earlier[1], *correspondence(earlier[0], encoder, {}))
    examples = encoder.examples(dataset)
    cases = MachineCases(encoder.problem, examples, examples[:0], examples[:1])
    return encoder, Modal.fit(cases, Context(pool=Pool(1), transfer=transfer))


def errors(model, test):
    encoder, method = model
    predicted, truth = (
        encoder.predict(method, encoder.inputs.measure(test).values, "mean_only").values,
        test.performance(),
    )
    return np.array(
        [(truth[name] - predicted["overall", name]).abs().mean() for name in ("mass_flow", "polytropic_efficiency")]
    )


def test_like_rows_with_their_own_inputs_carry_over_on_the_same_machine(rans):
    new, test = rans.take(range(50, 65)), rans.take(range(65, 131))
    assert (errors(fitted(new, fitted(rans.take(range(50)))), test) < errors(fitted(new), test)).all()


def test_a_model_of_builds_at_one_point_does_not_spoil_a_map(tmp_path):
    data = cnnfd.merge(
        [ROOT / "jobs/studies/off_design/data"], keep=["build_00[01]?", "baseline-*"], output=tmp_path / "a.h5"
    )
    is_build = np.char.startswith(data.cases.labels, "build")
    builds, points = data.take(np.flatnonzero(is_build)), np.flatnonzero(~is_build)
    new, test = data.take(points[::2]), data.take(points[1::2])
    assert (errors(fitted(new, fitted(builds)), test) < 1.2 * errors(fitted(new), test)).all()


def test_a_map_with_scheduled_vanes_carries_over_to_builds_at_one_point(tmp_path):
    keep = ["build_00[012]?", "point_00[01]?"]
    data = cnnfd.merge([ROOT / "jobs/studies/ten_stage_builds/data"], keep=keep, output=tmp_path / "a.h5")
    earlier, new, test = data.take([*range(8), *range(29, 48)]), data.take(range(8, 18)), data.take(range(18, 29))
    assert errors(fitted(new, fitted(earlier)), test)[0] < 0.03  # kg/s of 48, where the builds scatter by 0.1


def test_repeated_cases_change_nothing(rans):
    once, twice = fitted(rans.take(range(14))), fitted(rans.take([*range(14), *range(14)]))
    assert errors(twice, rans.take(range(14, 40))) == pytest.approx(errors(once, rans.take(range(14, 40))), rel=0.02)
