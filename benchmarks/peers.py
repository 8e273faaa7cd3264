"""Other public tools on a study's split. Each gets standardised data, a budget of core-seconds and one core.

They need `pip install -r benchmarks/requirements.txt`.
"""

import copy
import itertools
import time
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from neuralop.models import FNO
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from smt.applications import PODI

from cnnfd import Dataset
from cnnfd.aero.averaging import plane_integrals
from cnnfd.surrogate.encoder import Encoder
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.unet.network import expansion

SCALARS = ("mass_flow", "polytropic_efficiency")
POD_MODES = 30
MOST_KRIGING_INPUTS = 20  # with more, SMT's KPLS stands in, which has fewer lengths to tune
KRIGING = {"eval_noise": True, "n_start": 1}  # with SMT's default of no noise, errors on a map are ten times as large
FNO_BATCH, FNO_PATIENCE = 4, 30


class Answer(NamedTuple):
    overall: dict[str, np.ndarray]
    fields: np.ndarray | None
    converged: bool


class Standardised:
    """Inputs of unit variance, and fields as deviations from their mean, scaled by variable and plane."""

    def __init__(self, training: Dataset, test: Dataset) -> None:
        self.test, self.encoder = test, Encoder.of(training, inputs := Inputs.of(training, (), False))
        self.known, self.asked = (inputs.scaled(inputs.measure(cases).values) for cases in (training, test))
        fields = training.fields()
        self.mean = fields.mean(axis=0)
        spread = np.sqrt(fields.var(axis=0).mean(axis=(2, 3), keepdims=True))
        # The inlet's Pt and Tt hold only noise, which must not count as much as a wake.
        self.scale = np.maximum(spread, 0.1 * spread.max(axis=1, keepdims=True))
        self.fields = (fields - self.mean) / self.scale

    def answer(self, scaled: np.ndarray, converged: bool) -> Answer:
        fields = self.mean + self.scale * scaled.reshape(-1, *self.mean.shape)
        predicted = replace(self.test, integrals=plane_integrals(fields, self.test.annulus))
        return Answer(predicted.mean_line().overall(), fields, converged)


def podi(training: Dataset, test: Dataset, budget: float) -> Answer:
    """Modes are trained in order of energy, and those that the budget does not reach are left out."""
    data, model, deadline = Standardised(training, test), PODI(), time.process_time() + budget
    snapshots = data.fields.reshape(len(training), -1).T.astype(float)
    model.compute_pod(snapshots, n_modes=min(POD_MODES, len(training) - 1), seed=0)
    if data.known.shape[1] > MOST_KRIGING_INPUTS:
        model.set_interp_options("KPLS", [KRIGING | {"n_comp": 3}])
    else:
        model.set_interp_options("KRG", [KRIGING])
    model.set_training_values(data.known)
    coefficients = []
    for process in itertools.takewhile(lambda _: time.process_time() < deadline, model.get_interp_coeff()):
        process.train()
        coefficients.append(process.predict_values(data.asked)[:, 0])
    flat = model.mean + model.basis[:, : len(coefficients)] @ np.reshape(coefficients, (-1, len(test)))
    return data.answer(flat.T, len(coefficients) == model.n_modes)


def scalar_gp(training: Dataset, test: Dataset, budget: float) -> Answer:
    """One process a quantity: linear plus Matern, with a length for each input."""
    data, truth, overall = Standardised(training, test), training.mean_line().overall(), {}
    width = data.known.shape[1]
    kernel = (
        kernels.ConstantKernel() * kernels.Matern(np.full(width, 2 * width**0.5), (0.1, 1e4), nu=2.5)
        + kernels.ConstantKernel(1 / width, (1e-8, 1e2)) * kernels.DotProduct()
        + kernels.WhiteKernel(1e-3, (1e-8, 1))
    )
    for name in SCALARS:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # lengths at their upper bound
            process = GaussianProcessRegressor(kernel, normalize_y=True).fit(data.known, truth[name])
        overall[name] = process.predict(data.asked)
    return Answer(overall, None, True)


def fno(training: Dataset, test: Dataset, budget: float) -> Answer:
    """Its channels are the paper's three input tensors and the mean flow. A fifth of the cases validate it."""
    torch.manual_seed(0)
    data, deadline = Standardised(training, test), time.process_time() + budget
    spread, wanted = torch.from_numpy(expansion(data.encoder.problem)), torch.from_numpy(data.fields)
    pattern = torch.from_numpy(data.mean - data.mean.mean(axis=(2, 3), keepdims=True))
    pattern /= pattern.std(dim=(1, 2, 3), keepdim=True)
    network = FNO((min(pattern.shape[1], 8), 12, 8), len(pattern) + spread.shape[1], len(pattern), hidden_channels=24)

    def predicted(features: np.ndarray) -> torch.Tensor:
        inputs = torch.tensordot(torch.from_numpy(features).float(), spread, dims=1)[..., None]
        parts = (inputs.expand(-1, -1, *pattern.shape[1:]), pattern.expand(len(features), *pattern.shape))
        return network(torch.cat(parts, dim=1))

    def loss(rows: np.ndarray) -> torch.Tensor:
        return torch.nn.functional.huber_loss(predicted(data.known[rows]), wanted[rows])

    random = np.random.default_rng(0)
    validation, fitting = np.split(random.permutation(len(training)), [len(training) // 5])
    optimiser = torch.optim.AdamW(network.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=FNO_PATIENCE // 4)
    lowest, best, stale = np.inf, network, 0
    while stale < FNO_PATIENCE and time.process_time() < deadline:
        for rows in np.array_split(random.permutation(fitting), -(-len(fitting) // FNO_BATCH)):
            optimiser.zero_grad()
            loss(rows).backward()
            optimiser.step()
        with torch.no_grad():
            schedule.step(score := loss(validation).item())
        lowest, best, stale = (score, copy.deepcopy(network), 0) if score < lowest else (lowest, best, stale + 1)
    network = best
    with torch.no_grad():
        return data.answer(predicted(data.asked).numpy(), stale >= FNO_PATIENCE)
