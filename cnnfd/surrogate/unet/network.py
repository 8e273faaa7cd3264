"""Inputs to fields: the three input tensors, the baseline, and the inner iterations round the U-Net."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cnnfd.aero.annulus import span_centres
from cnnfd.aero.averaging import INTEGRALS, VARIABLES
from cnnfd.data.cases import InputName
from cnnfd.surrogate.encoding import LOSS
from cnnfd.surrogate.method import Problem
from cnnfd.surrogate.regression import Ridge
from cnnfd.surrogate.unet.layers import Entry, Exit, UNetLayers, level_widths
from cnnfd.surrogate.unet.recipe import Recipe

COMMON = ("layers.", "output")  # the parts that fit any machine
CONTEXT = 32
POSITIONS = 4
PATTERNS, PATTERN_GAIN = 16, 2.0  # learnt fields that each plane's context mixes
LINEAR_PACE = 0.2
OWN, UPSTREAM, REMOTE, LOADING = 1.0, 0.6, 0.22, 2.0  # how strongly a plane's context hears each kind of cause


def _kind(name: InputName) -> tuple[str, bool, bool]:
    return name.quantity.lower(), name.row is None, name.section is None


def channel_kinds(problem: Problem) -> list[tuple[str, bool, bool]]:
    return list(dict.fromkeys(map(_kind, problem.features)))


def expansion(problem: Problem) -> np.ndarray:
    """(feature, channel, plane, span): how the paper's three input tensors are spread over the field.

    An operating condition fills a channel. A build variable fills its row's exit plane in its quantity's
    channel. Geometry does likewise, interpolated along the span between evenly spaced sections.
    """
    planes, span = problem.machine.planes, span_centres(problem.machine.grid.span)
    kinds, channels = list(map(_kind, problem.features)), channel_kinds(problem)
    weights = np.zeros((len(kinds), len(channels), len(planes), len(span)), np.float32)
    for index, (name, kind) in enumerate(zip(problem.features, kinds, strict=True)):
        spread = weights[index, channels.index(kind)]
        if name.row is None:
            spread[:] = 1
        elif name.section is None:
            spread[planes.index(name.row)] = 1
        else:
            sections = sorted(
                other.section or 0
                for other, other_kind in zip(problem.features, kinds, strict=True)
                if other_kind == kind and other.row == name.row
            )
            is_own = np.equal(sections, name.section)
            spread[planes.index(name.row)] = np.interp(span, np.linspace(0, 1, len(sections)), is_own)
    return weights


class PlaneLinear(nn.Module):
    """A linear layer with weights for each plane: (batch, plane, inputs) to (batch, plane, outputs)."""

    def __init__(self, planes: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(planes, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(planes, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.einsum("bpi,pio->bpo", values, self.weight) + self.bias


class LinearPath(nn.Module):
    """From the inputs straight to an array. Training starts it at the least-squares fit."""

    def __init__(self, features: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.intercept = nn.Parameter(torch.zeros(shape))
        self.slopes = nn.Parameter(torch.zeros(features, *shape))

    @torch.no_grad()
    def start_at(self, fit: Ridge) -> None:
        self.intercept.copy_(torch.from_numpy(fit.intercept))
        self.slopes.copy_(torch.from_numpy(fit.slopes))

    def forward(self, features: Tensor) -> Tensor:
        return self.intercept + torch.tensordot(features, self.slopes, dims=1)


class Network(nn.Module):
    """The paper's network: y0 = f(x, baseline), then yi = f(x, yi-1).

    The passes run inside one `forward`, as distributed training needs with batch normalisation.
    """

    baseline: Tensor
    expansion: Tensor
    mixed = False  # whether the U-Net trains in bfloat16. Predictions never do: studies take small differences

    def __init__(self, problem: Problem, recipe: Recipe, extra_channels: int = 0, context: int = 0) -> None:
        super().__init__()
        grid, self.passes = problem.machine.grid, recipe.passes
        shape = (len(VARIABLES), len(problem.machine.planes), grid.span, grid.pitch)
        self.register_buffer("baseline", torch.zeros(shape))
        self.register_buffer("expansion", torch.from_numpy(expansion(problem)), persistent=False)
        self.entry = Entry(len(VARIABLES) + self.expansion.shape[1] + extra_channels, recipe)
        self.layers = UNetLayers(level_widths(recipe, grid.span, grid.pitch), recipe, context)
        self.output = Exit(len(VARIABLES), recipe)

    def share(self, other: "Network") -> None:
        """Takes another machine's layers for its own, but for the entry, whose channels are this one's inputs."""
        other_modules = dict(other.named_modules())
        for name, module in list(self.named_modules()):
            if name.startswith(COMMON) and not list(module.children()) and name in other_modules:
                self.set_submodule(name, other_modules[name])

    def entered(self, features: Tensor) -> Tensor:
        """The input tensors' share of the first convolution. It is one cell wide, as they are alike round the pitch."""
        return self.entry.share_of(torch.tensordot(features, self.expansion, dims=1)[..., None], len(VARIABLES))

    def one_pass(self, fields: Tensor, inputs: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """The last hidden layer and the output. The linear paths, the head and the loss never lose precision."""
        with torch.autocast(fields.device.type, torch.bfloat16, self.mixed and self.training, cache_enabled=False):
            hidden = self.layers(self.entry.share_of(fields, 0) + inputs, context).float()
        return hidden, self.output.fields(hidden, *fields.shape[-2:])

    def forward(self, features: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each pass's scaled fields and codes (batch, part, plane). Codes are empty without a head."""
        inputs, fields, answers = self.entered(features), self.baseline[None], []
        for _ in range(self.passes):
            fields = self.one_pass(fields, inputs, None)[1]
            answers.append((fields, features[:, :0]))
        return answers

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        """For the optimiser. A group's pace multiplies the learning rate."""
        return [{"params": list(self.parameters()), "pace": 1.0, "weight_decay": recipe.weight_decay}]


class GuidedNetwork(Network):
    """The same U-Net, left with only what a linear path and a few learnt patterns cannot give.

    Its fields are deviations from the baseline, whose own pattern comes in as channels that say where the
    wakes and walls are.
    """

    attenuation: Tensor

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        super().__init__(problem, recipe, len(VARIABLES) + POSITIONS, CONTEXT)
        features, planes = len(problem.features), len(problem.machine.planes)
        self.linear_fields = LinearPath(features, tuple(self.baseline.shape))
        self.linear_codes = LinearPath(features, (len(INTEGRALS), planes))
        self.linear_loading = LinearPath(features, (planes, 4)).requires_grad_(False)
        self.position = nn.Parameter(torch.zeros(POSITIONS, *self.baseline.shape[1:]))
        self.register_buffer("attenuation", torch.from_numpy(_attenuation(problem)), persistent=False)
        self.embedding = PlaneLinear(planes, features + 4, CONTEXT, gain=0.3)
        self.patterns = nn.Parameter(torch.zeros(PATTERNS, *self.baseline.shape))
        self.head = PlaneLinear(planes, recipe.width + CONTEXT, len(INTEGRALS), gain=0)
        self.coupling = nn.Linear(planes, len(INTEGRALS) * planes, bias=False)
        for parameter in (*self.output.parameters(), self.coupling.weight):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> list[tuple[Tensor, Tensor]]:
        planes = self.baseline.shape[1]
        causes = torch.cat([features[:, None].expand(-1, planes, -1), self.linear_loading(features)], dim=2)
        context = nn.functional.silu(self.embedding(causes * self.attenuation))
        landmarks = torch.cat([self.baseline, self.position])[None]
        inputs = self.entered(features) + self.entry.share_of(landmarks, self.entry.in_channels - landmarks.shape[1])
        patterns = torch.einsum("bpc,cvpst->bvpst", context[..., :PATTERNS], self.patterns)
        fields = direct = self.linear_fields(features) + PATTERN_GAIN * patterns
        answers = []
        for _ in range(self.passes):
            hidden, correction = self.one_pass(fields, inputs, context)
            fields = direct + correction
            local = self.head(torch.cat([hidden.mean(dim=(3, 4)).transpose(1, 2), context], dim=2)).transpose(1, 2)
            # A row's loss moves the whole machine along its throttle line.
            matched = self.coupling(local[:, LOSS]).view_as(local)
            answers.append((fields, self.linear_codes(features) + local + matched))
        return answers

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        """The linear paths start near their answer, so they are not pulled towards zero."""
        fields, codes = list(self.linear_fields.parameters()), list(self.linear_codes.parameters())
        rest = [value for name, value in self.named_parameters() if not name.startswith("linear_")]
        return [
            {"params": rest, "pace": 1.0, "weight_decay": recipe.weight_decay},
            {"params": codes, "pace": 1.0, "weight_decay": 0.0},
            {"params": fields, "pace": LINEAR_PACE, "weight_decay": 0.0},
        ]


def _attenuation(problem: Problem) -> np.ndarray:
    """(plane, cause). Weight decay then favours a row's own inputs, without ruling the others out."""
    rows, table = [row.name for row in problem.machine.plane_rows], []
    for plane, row in enumerate(rows):
        weights = {rows[max(plane - 1, 0)]: UPSTREAM} | {row: OWN, None: OWN}
        table.append([weights.get(name.row, REMOTE) for name in problem.features] + [LOADING] * 4)
    return np.array(table, np.float32)
