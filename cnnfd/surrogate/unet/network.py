"""Inputs to fields: the three input tensors, the baseline, and the inner iterations round the U-Net."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cnnfd.aero.annulus import span_centres
from cnnfd.aero.averaging import INTEGRALS, VARIABLES
from cnnfd.data.cases import InputName
from cnnfd.surrogate.encoding import LOSS
from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.regression import Ridge
from cnnfd.surrogate.unet.layers import InputConvolution, OutputProjection, UNetLayers, level_widths
from cnnfd.surrogate.unet.recipe import Recipe

SHARED_MODULES = ("layers.", "output")  # prefixes of the modules whose shapes do not depend on the machine
CONTEXT = 32  # channels of the context: an embedding of the inputs for each plane, which conditions the U-Net
POSITIONS = 4  # channels of the learnt position embedding
PATTERNS, PATTERN_GAIN = 16, 2.0  # learnt basis fields, which the context's first channels weight
LOADING_MEASURES = 4  # for each row, as `encoding.loading` gives them
LINEAR_RATE_FACTOR = 0.2  # on the learning rate of the linear path to the fields
# The weights with which a plane's context takes its own row's inputs, the previous row's, any other's, and its loading.
OWN, UPSTREAM, REMOTE, LOADING = 1.0, 0.6, 0.22, 2.0


class PassOutput(NamedTuple):
    """What one pass through the network predicts, in scaled units."""

    fields: Tensor  # (case, variable, plane, span, pitch)
    row_coefficients: Tensor  # (case, coefficient, plane), or empty for a network without the head


class ChannelKind(NamedTuple):
    """Inputs of one kind, such as every row's clearance, share an input channel."""

    quantity: str
    is_operating: bool
    is_uniform_in_span: bool


def _kind(name: InputName) -> ChannelKind:
    return ChannelKind(name.quantity.lower(), name.row is None, name.section is None)


def channel_kinds(problem: Problem) -> list[ChannelKind]:
    """The kind of each channel that the inputs are expanded to, in the channels' order."""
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
    """A linear layer with separate weights for each plane."""

    def __init__(self, planes: int, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(planes, inputs, outputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(planes, outputs))

    def forward(self, values: Tensor) -> Tensor:
        """From (case, plane, inputs) to (case, plane, outputs)."""
        return torch.einsum("bpi,pio->bpo", values, self.weight) + self.bias


class LinearPath(nn.Module):
    """A linear regression from the inputs to an array, which bypasses the U-Net."""

    def __init__(self, features: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.intercept = nn.Parameter(torch.zeros(shape))
        self.slopes = nn.Parameter(torch.zeros(features, *shape))

    @torch.no_grad()
    def start_at(self, fit: Ridge) -> None:
        """Takes the coefficients of a ridge regression as its first weights."""
        self.intercept.copy_(torch.from_numpy(fit.intercept))
        self.slopes.copy_(torch.from_numpy(fit.slopes))

    def forward(self, features: Tensor) -> Tensor:
        """From (case, feature) to (case, *shape)."""
        return self.intercept + torch.tensordot(features, self.slopes, dims=1)


class Network(nn.Module):
    """The paper's network: y0 = f(x, baseline), then yi = f(x, yi-1).

    The passes run inside one `forward`, as distributed training needs with batch normalisation.
    """

    baseline: Tensor  # (variable, plane, span, pitch)
    expansion: Tensor  # (feature, channel, plane, span)
    mixed_precision = False  # whether the U-Net trains in bfloat16; it always predicts in float32

    def __init__(self, problem: Problem, recipe: Recipe, extra_channels: int = 0, context: int = 0) -> None:
        super().__init__()
        grid, self.passes = problem.machine.grid, recipe.passes
        shape = (len(VARIABLES), len(problem.machine.planes), grid.span, grid.pitch)
        self.register_buffer("baseline", torch.zeros(shape))
        self.register_buffer("expansion", torch.from_numpy(expansion(problem)), persistent=False)
        self.entry = InputConvolution(len(VARIABLES) + self.expansion.shape[1] + extra_channels, recipe)
        self.layers = UNetLayers(level_widths(recipe, grid.span, grid.pitch), recipe, context)
        self.output = OutputProjection(len(VARIABLES), recipe)

    def share(self, other: "Network") -> None:
        """Ties this network's weights to those of another machine's, in every layer that fits any machine."""
        other_modules = dict(other.named_modules())
        for name, module in list(self.named_modules()):
            is_leaf = not list(module.children())
            if is_leaf and name.startswith(SHARED_MODULES) and name in other_modules:
                self.set_submodule(name, other_modules[name])

    def input_term(self, features: Tensor) -> Tensor:
        """What the inputs (case, feature) add to the first convolution's output.

        It is one cell wide in the pitch, round which the inputs do not vary.
        """
        channels = torch.tensordot(features, self.expansion, dims=1)[..., None]
        return self.entry.partial_output(channels, len(VARIABLES))

    def one_pass(self, fields: Tensor, input_term: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """The U-Net's last hidden layer and its output fields, both in float32, from the previous pass's fields."""
        is_mixed = self.mixed_precision and self.training
        # Autocast's cache of cast weights cannot be captured in a CUDA graph.
        with torch.autocast(fields.device.type, torch.bfloat16, cache_enabled=False) if is_mixed else nullcontext():
            hidden = self.layers(self.entry.partial_output(fields, 0) + input_term, context).float()
        return hidden, self.output.fields(hidden, *fields.shape[-2:])

    def forward(self, features: Tensor) -> list[PassOutput]:
        """The output of each pass, for scaled inputs (case, feature). The last is the prediction."""
        input_term, fields, outputs = self.input_term(features), self.baseline[None], []
        no_codes = features[:, :0]
        for _ in range(self.passes):
            _, fields = self.one_pass(fields, input_term, None)
            outputs.append(PassOutput(fields, no_codes))
        return outputs

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        """The optimiser's parameter groups. A group's `rate_factor` multiplies the learning rate."""
        return [{"params": list(self.parameters()), "rate_factor": 1.0, "weight_decay": recipe.weight_decay}]


class GuidedNetwork(Network):
    """The default recipe's network. Its fields are deviations from the baseline, and are the sum of three parts:

        a linear regression on the inputs + learnt patterns, weighted by the context + the U-Net's correction

    The baseline comes in as channels that say where the wakes and the walls are. A head predicts the row
    coefficients, so that overall performance does not depend on averages of the fields.
    """

    cause_weights: Tensor  # (plane, feature + loading measure)

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        super().__init__(problem, recipe, len(VARIABLES) + POSITIONS, CONTEXT)
        features, planes = len(problem.features), len(problem.machine.planes)
        self.linear_fields = LinearPath(features, tuple(self.baseline.shape))
        self.linear_codes = LinearPath(features, (len(INTEGRALS), planes))
        self.linear_loading = LinearPath(features, (planes, LOADING_MEASURES)).requires_grad_(False)
        self.position = nn.Parameter(torch.zeros(POSITIONS, *self.baseline.shape[1:]))
        self.register_buffer("cause_weights", torch.from_numpy(_cause_weights(problem)), persistent=False)
        self.embedding = PlaneLinear(planes, features + LOADING_MEASURES, CONTEXT, gain=0.3)
        self.patterns = nn.Parameter(torch.zeros(PATTERNS, *self.baseline.shape))
        self.head = PlaneLinear(planes, recipe.width + CONTEXT, len(INTEGRALS), gain=0)
        self.coupling = nn.Linear(planes, len(INTEGRALS) * planes, bias=False)
        for parameter in (*self.output.parameters(), self.coupling.weight):
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> list[PassOutput]:
        """The output of each pass, for scaled inputs (case, feature). The last is the prediction."""
        planes = self.baseline.shape[1]
        causes = torch.cat([features[:, None].expand(-1, planes, -1), self.linear_loading(features)], dim=2)
        context = nn.functional.silu(self.embedding(causes * self.cause_weights))  # (case, plane, channel)

        fixed_channels = torch.cat([self.baseline, self.position])[None]
        first_fixed = self.entry.in_channels - fixed_channels.shape[1]
        input_term = self.input_term(features) + self.entry.partial_output(fixed_channels, first_fixed)

        patterns = torch.einsum("bpc,cvpst->bvpst", context[..., :PATTERNS], self.patterns)
        first_guess = self.linear_fields(features) + PATTERN_GAIN * patterns
        fields, outputs = first_guess, []
        for _ in range(self.passes):
            hidden, correction = self.one_pass(fields, input_term, context)
            fields = first_guess + correction
            plane_means = hidden.mean(dim=(3, 4)).transpose(1, 2)  # (case, plane, channel)
            local = self.head(torch.cat([plane_means, context], dim=2)).transpose(1, 2)  # (case, coefficient, plane)
            # A row's loss moves the whole machine along its throttle line, and so changes every other row.
            rematching = self.coupling(local[:, LOSS]).view_as(local)
            outputs.append(PassOutput(fields, self.linear_codes(features) + local + rematching))
        return outputs

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        """As for `Network`. The linear paths start near their answer, so they have no weight decay."""
        fields, row_coefficients = list(self.linear_fields.parameters()), list(self.linear_codes.parameters())
        rest = [value for name, value in self.named_parameters() if not name.startswith("linear_")]
        return [
            {"params": rest, "rate_factor": 1.0, "weight_decay": recipe.weight_decay},
            {"params": row_coefficients, "rate_factor": 1.0, "weight_decay": 0.0},
            {"params": fields, "rate_factor": LINEAR_RATE_FACTOR, "weight_decay": 0.0},
        ]


def _cause_weights(problem: Problem) -> np.ndarray:
    """(plane, feature + loading measure): factors on what each plane's context is made from.

    A smaller factor needs a larger weight, so weight decay favours a row's own inputs without ruling others out.
    """
    rows, table = [row.name for row in problem.machine.plane_rows], []
    for plane, row in enumerate(rows):
        # An operating condition has no row, and counts as every row's own.
        weights = {rows[max(plane - 1, 0)]: UPSTREAM} | {row: OWN, None: OWN}
        table.append([weights.get(name.row, REMOTE) for name in problem.features] + [LOADING] * LOADING_MEASURES)
    return np.array(table, np.float32)
