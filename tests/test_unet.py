from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from synthetic import Synthetic

import cnnfd
from cnnfd.aero.machine import Machine
from cnnfd.data.cases import InputName
from cnnfd.surrogate.encoding import from_shapes
from cnnfd.surrogate.examples import MachineCases, Problem
from cnnfd.surrogate.options import Options
from cnnfd.surrogate.plan import TrainingPlan
from cnnfd.surrogate.unet import training
from cnnfd.surrogate.unet.distributed import ProcessGroup
from cnnfd.surrogate.unet.layers import AttentionGate, InputConvolution, OutputProjection, level_widths
from cnnfd.surrogate.unet.loss import loss_terms
from cnnfd.surrogate.unet.method import UNet
from cnnfd.surrogate.unet.network import GuidedNetwork, Network, expansion
from cnnfd.surrogate.unet.recipe import RECIPES

NAMES = ["rpm", "clearance.R1", "clearance.S1", "camber.R1.1", "camber.R1.2"]


def problem(span=8, pitch=8, rows=("R1", "S1")):
    machine = Machine.model_validate(Synthetic(rows).machine() | {"grid": {"span": span, "pitch": pitch}})
    return Problem(machine, [InputName.parse(name, machine) for name in NAMES])


def test_the_papers_recipe_has_the_published_values():
    recipe = RECIPES["paper"]
    assert level_widths(recipe, 64, 64) == [12, 24, 48, 96, 192, 384]
    assert (recipe.learning_rate, recipe.batch_size, recipe.passes, recipe.stop_after) == (0.01, 20, 4, 50)
    rates = [training.learning_rate(recipe, 0, [1.0] + [2.0] * stale) for stale in (19, 20, 39, 40)]
    assert rates == [0.01, 0.005, 0.005, 0.0025]


def test_the_three_input_tensors_land_on_their_rows_and_sections():
    weights = expansion(problem())  # (feature, channel, plane, span)
    assert weights.shape == (5, 3, 3, 8) and (weights[0, 0] == 1).all()
    assert weights[1:3, 1].mean(axis=-1).tolist() == [[0, 1, 0], [0, 0, 1]]
    assert weights[3, 2, 1, 0] > 0.95 > 0.05 > weights[3, 2, 1, -1]
    assert weights[3:, 2, 1].sum(axis=0) == pytest.approx(np.ones(8))


@pytest.mark.parametrize(("kind", "recipe"), [(Network, "paper"), (GuidedNetwork, "default")])
@pytest.mark.parametrize(("span", "pitch", "rows"), [(2, 1, 2), (13, 7, 5), (20, 34, 3)])
def test_any_grid_and_number_of_planes_works(kind, recipe, span, pitch, rows):
    network = kind(problem(span, pitch, ("R1", "S1", "R2", "S2", "R3")[:rows]), RECIPES[recipe])
    answers = network(torch.randn(2, len(NAMES)))
    assert [fields.shape for fields, _ in answers] == [(2, 6, rows + 1, span, pitch)] * RECIPES[recipe].passes


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_first_convolution_is_the_sum_of_its_shares(recipe):
    entry, (fields, inputs) = (
        InputConvolution(5, RECIPES[recipe]),
        (torch.randn(2, 3, 3, 7, 6), torch.randn(2, 2, 3, 7, 1)),
    )
    whole = entry.partial_output(torch.cat([fields, inputs.expand(-1, -1, -1, -1, 6)], dim=1), 0)
    assert torch.allclose(entry.partial_output(fields, 0) + entry.partial_output(inputs, 3), whole, atol=1e-5)


def test_each_cell_of_the_last_layer_gives_its_own_patch():
    last, hidden = OutputProjection(6, RECIPES["default"]), torch.zeros(1, 16, 2, 4, 3)
    before = last.fields(hidden, 7, 6)
    hidden[0, :, 1, 2, 1] = 1
    moved = (last.fields(hidden, 7, 6) != before)[0]
    assert moved.sum() == moved[:, 1, 4:6, 2:4].sum() == 24


def test_the_pitch_axis_is_periodic_and_later_passes_see_earlier_ones():
    torch.manual_seed(0)
    network, features = Network(problem(), RECIPES["paper"]).eval(), torch.randn(1, len(NAMES))
    network.baseline.normal_()
    (first, _), (second, _), *_ = network(features)
    assert not torch.allclose(first, second, atol=1e-3)
    network.baseline.copy_(network.baseline.roll(4, -1))
    assert torch.allclose(network(features)[0][0], first.roll(4, -1), atol=1e-5)


def test_each_loss_term_answers_to_its_own_kind_of_error():
    def terms(error):
        found = loss_terms(error.expand(1, 6, 3, 4, 4), torch.zeros(1, 6, 3, 4, 4), torch.ones(1, 3, 4), 1.0)
        return [float(term) for term in found.values()]  # field, gradient, profile, integral

    wave = torch.tensor([0.25, -0.25] * 2)
    assert terms(torch.tensor(0.5)) == [0.125, 0, 0.125, 0.125]
    assert terms(torch.tensor(3.0)) == [2.5, 0, 2.5, 2.5]
    assert terms(wave) == pytest.approx([1 / 32, 1 / 24, 0, 0])
    assert terms(wave[:, None]) == pytest.approx([1 / 32, 1 / 24, 1 / 32, 0])
    assert terms(wave[:3, None, None]) == pytest.approx([1 / 32, 1 / 24, 1 / 32, 1 / 32])


def test_an_attention_gate_answers_to_both_of_its_inputs():
    torch.manual_seed(0)
    gate, (skip, signal, other) = AttentionGate(8), torch.randn(3, 1, 8, 2, 4, 4)
    coefficients = gate.coefficients(skip, signal)
    assert coefficients.min() > 0 and coefficients.max() < 1 and torch.equal(gate(skip, signal), skip * coefficients)
    for changed in (gate.coefficients(other, signal), gate.coefficients(skip, other)):
        assert (changed - coefficients).abs().mean() > 0.005


def test_a_trained_default_network_uses_its_gates_and_ignores_its_mode(models):
    network = cnnfd.Model.load(models / "unet").method.loaded.network.cpu()
    features = torch.randn(4, 3)
    fields = network.train()(features)[-1][0]
    assert torch.allclose(network.eval()(features[:1])[-1][0], fields[:1], atol=1e-5)
    fields.square().sum().backward()
    assert all(weight.grad.abs().max() > 0 for weight in network.layers.gates.parameters())


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_can_overfit_a_few_cases(archive, recipe):
    plan = TrainingPlan.make(cnnfd.Dataset.open(archive / "data.h5"), Options())
    few = plan.examples[:4]
    # Equal inputs but for one, on which the cases lie in no order: no linear path can fit them.
    few.points.features[:] = np.array([[-1.5, 0, 0], [-0.5, 0, 0], [0.5, 0, 0], [1.5, 0, 0]])
    run = training.Run(0, ProcessGroup(torch.device("cpu")), lambda *at: None, None, "")
    settings = replace(
        RECIPES[recipe],
        epochs=500 if recipe == "paper" else 150,
        passes=1,
        smallest_side=4,
        learning_rate=0.01,
        stop_after=None,
        halve_after=None,
    )
    fields = (
        UNet.train([MachineCases(plan.encoder.problem, few, few, few[[0]])], settings, run)
        .predict(few.points, "fields")
        .fields
    )
    truth = from_shapes(few.shapes, few.integrals, few.points)
    assert (fields - truth)[:, 2].std() < (0.5 if recipe == "paper" else 0.25) * (truth - truth.mean(axis=0))[
        :, 2
    ].std()


def test_an_interrupted_training_resumes_to_the_same_weights(archive, models, tmp_path, monkeypatch):
    epoch, calls = training.Trainer._epoch, []

    def interrupted_once(self, shared):
        calls.append(len(self.history))
        if calls == [0, 1, 2]:
            raise KeyboardInterrupt
        return epoch(self, shared)

    monkeypatch.setattr(training, "SAVE_EVERY", 0)
    monkeypatch.setattr(training, "SAVE_SHARE", float("inf"))
    monkeypatch.setattr(training.Trainer, "_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        cnnfd.train(archive / "data.h5", output=tmp_path, method="unet", epochs=3)
    resumed = cnnfd.train(archive / "data.h5", output=tmp_path, method="unet", epochs=3, device="auto").method.arrays()
    assert calls == [0, 1, 2, 2] and pl.read_csv(tmp_path / "history.csv")["epoch"].to_list() == [1, 2, 3]
    for name, values in cnnfd.Model.load(models / "unet").method.arrays().items():
        np.testing.assert_allclose(resumed[name], values, rtol=0, atol=1e-3 * torch.cuda.is_available())


def test_the_papers_recipe_trains_and_stops_early(archive, tmp_path, monkeypatch):
    monkeypatch.setitem(RECIPES, "paper", replace(RECIPES["paper"], stop_after=1))
    model = cnnfd.train(archive / "data.h5", output=tmp_path, method="unet", recipe="paper")
    losses = pl.read_csv(tmp_path / "history.csv")["validation"]
    assert len(losses) < 100 and losses.arg_min() == len(losses) - 2
    assert model.predict(model.baseline_inputs, fields=True).fields.shape == (1, 6, 3, 8, 8)
