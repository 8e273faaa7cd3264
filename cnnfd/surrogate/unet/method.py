"""The network behind the contract that `Model` asks of a method."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from cnnfd.surrogate import encoding
from cnnfd.surrogate.doubt import fit_doubt
from cnnfd.surrogate.gaussian_process import GaussianProcess
from cnnfd.surrogate.method import (
    Arrays,
    Detail,
    Estimate,
    Examples,
    Material,
    Points,
    Problem,
    nested,
    part,
    stored_fields,
)
from cnnfd.surrogate.regression import Ridge, standard_scale
from cnnfd.surrogate.transfer import Transfer
from cnnfd.surrogate.unet.loss import Targets
from cnnfd.surrogate.unet.network import GuidedNetwork, Network
from cnnfd.surrogate.unet.recipe import Recipe
from cnnfd.surrogate.unet.scaling import Deviations, MinMax
from cnnfd.surrogate.unet.team import chosen_device
from cnnfd.surrogate.unet.training import Lesson, Run, Trainer, load_weights, weights_of
from cnnfd.surrogate.unet.warm_start import carry_over, refit_linear_paths

# On a CPU, torch convolves a batch of one small case at half the speed.
CELLS_AT_ONCE = {"cpu": 300_000, "cuda": 3_000_000}  # of cases' planes in one forward pass at prediction


@dataclass(frozen=True)
class UNet:
    problem: Problem
    recipe: Recipe
    scaling: MinMax | Deviations
    network: Network
    doubt: GaussianProcess  # of the training cases alone, so that it judges the validation cases as it will new ones

    @classmethod
    def fit(cls, machines: list[Material], recipe: Recipe, run: Run, transfer: Transfer | None = None) -> Self:
        """The network of the first machine. The others each have their own, which shares its convolutions."""
        device = run.team.device
        first, *others = (cls.untrained(m.problem, m.training, m.baseline, recipe, run.seed) for m in machines)
        if transfer:
            first = first.warmed(transfer, machines[0].training)
        for other in others:
            other.network.share(first.network)
        lessons = [
            Lesson(method.network.to(device), method.targets(m.training, device), method.targets(m.validation, device))
            for method, m in zip((first, *others), machines, strict=True)
        ]
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            Trainer(lessons, recipe, run).train()
        return first

    @classmethod
    def untrained(cls, problem: Problem, training: Examples, baseline: Examples, recipe: Recipe, seed: int) -> Self:
        scaling = (Deviations if recipe.guided else MinMax).fit(training, baseline)
        network = _network(problem, recipe, seed)
        if isinstance(network, GuidedNetwork):
            _start_at_linear_fit(network, problem, training, scaling)
            shape = baseline.shapes[0]
            pattern = shape - shape.mean(axis=(2, 3), keepdims=True)
            start = pattern / (pattern.std(axis=(1, 2, 3), keepdims=True) + 1e-5)
        else:
            start = scaling.scaled(baseline)[0][0]
        network.baseline.copy_(torch.from_numpy(start))
        return cls(problem, recipe, scaling, network, fit_doubt(problem, training.points.features, training.codes))

    def warmed(self, transfer: Transfer, training: Examples) -> Self:
        earlier, method = transfer.method, self
        assert isinstance(earlier, UNet)
        carry_over(earlier.network, self.network, self.problem, transfer)
        if isinstance(self.network, GuidedNetwork):
            assert isinstance(self.scaling, Deviations) and isinstance(earlier.scaling, Deviations)
            method = replace(self, scaling=self.scaling.in_units_of(earlier.scaling, transfer.planes))
            refit_linear_paths(self.network, method.targets(training, torch.device("cpu")), self.recipe.batch_size)
        return method

    def targets(self, examples: Examples, device: torch.device) -> Targets:
        points = examples.points
        arrays = (
            self.scaling.features(points),
            *self.scaling.scaled(examples),
            points.annulus.area,
        )
        return Targets(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))

    @torch.no_grad()
    @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    def predict(self, points: Points, detail: Detail) -> Estimate:
        fields = detail == "fields"
        self.network.eval()
        baseline = self.network.baseline
        features = torch.tensor(self.scaling.features(points), dtype=torch.float32, device=baseline.device)
        size = max(CELLS_AT_ONCE[baseline.device.type] // baseline[0].numel(), 1)
        passes: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in range(self.recipe.passes)]
        for start in range(0, len(points), size):
            rows = slice(start, start + size)
            for parts, answer in zip(passes, self.network(features[rows]), strict=True):
                # A head gives the integrals without the fields, which then need not leave the device.
                scaled = answer[0].cpu().numpy() if fields or not self.recipe.guided else np.zeros(0)
                flow, integrals = self.scaling.physical(self.problem, points[rows], scaled, answer[1].cpu().numpy())
                parts.append((flow if fields else np.zeros(0), integrals))
        spread, estimates = np.sqrt(self.doubt.variance(points.features)), []  # calibration adds that of the passes
        for parts in passes:
            flow, integrals = map(np.concatenate, zip(*parts, strict=True))
            estimates.append(Estimate(integrals, spread, flow if fields else None))
        return replace(estimates[-1], passes=estimates[:-1])

    def description(self) -> dict[str, Any]:
        return asdict(self.recipe)

    def arrays(self) -> Arrays:
        return nested(
            scaling=stored_fields(self.scaling), weights=weights_of(self.network), doubt=stored_fields(self.doubt)
        )

    @classmethod
    def restore(cls, problem: Problem, description: dict[str, Any], arrays: Arrays) -> Self:
        recipe = Recipe(**description)
        network = _network(problem, recipe, seed=0)
        load_weights(network, part(arrays, "weights"))
        scaling = (Deviations if recipe.guided else MinMax)(**part(arrays, "scaling"))
        return cls(
            problem, recipe, scaling, network.to(chosen_device("auto")), GaussianProcess(**part(arrays, "doubt"))
        )


def _network(problem: Problem, recipe: Recipe, seed: int) -> Network:
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they were
        torch.default_generator.manual_seed(seed)
        return (GuidedNetwork if recipe.guided else Network)(problem, recipe)


def _start_at_linear_fit(
    network: GuidedNetwork, problem: Problem, training: Examples, scaling: MinMax | Deviations
) -> None:
    features = training.points.features
    fields, codes = scaling.scaled(training)
    network.linear_fields.start_at(Ridge.fit(features, fields))
    centre, scale = standard_scale(codes)
    fit = Ridge.standardised(features, codes)
    network.linear_codes.start_at(Ridge(fit.intercept * scale + centre, fit.slopes * scale))
    loading = encoding.loading(problem, training)
    loading = np.concatenate([loading[:, :1], loading], axis=1)  # the inlet plane feels the first row
    network.linear_loading.start_at(Ridge.standardised(features, loading))
