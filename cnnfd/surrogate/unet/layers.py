"""The residual 3D U-Net with attention. Tensors are (batch, channel, plane, span, pitch).

The pitch axis is periodic; the span and plane axes are padded with zeros. Only span and pitch are halved.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cnnfd.surrogate.unet.recipe import Recipe

HALVING = (1, 2, 2)


class PeriodicConvolution(nn.Conv3d):
    def __init__(self, inputs: int, outputs: int, planes: int, stride: tuple[int, int, int] = (1, 1, 1)) -> None:
        super().__init__(inputs, outputs, (planes, 3, 3), stride, padding=(planes // 2, 1, 0))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(_wrapped(input))


class Entry(nn.Conv3d):
    """The first convolution. With patches, it takes each as one cell of a coarser grid."""

    def __init__(self, inputs: int, recipe: Recipe) -> None:
        self.patch = recipe.patch
        kernel = (recipe.plane_kernel, 3, 3) if self.patch == 1 else (1, self.patch, self.patch)
        padding = (recipe.plane_kernel // 2, 1, 0) if self.patch == 1 else 0
        super().__init__(inputs, recipe.width, kernel, (1, self.patch, self.patch), padding, bias=False)

    def share_of(self, values: Tensor, first: int) -> Tensor:
        """What the channels from `first` on add. Those that no pass or case changes are then convolved only once."""
        if self.patch == 1:
            values = _wrapped(values)
        elif any(short := [-side % self.patch for side in values.shape[-2:]]):
            values = functional.pad(values, (0, short[1], 0, short[0], 0, 0), mode="replicate")
        weight = self.weight[:, first : first + values.shape[1]]
        values = values.contiguous(memory_format=torch.channels_last_3d)
        return functional.conv3d(values, weight, None, self.stride, self.padding)


class Exit(nn.Linear):
    """From each cell's channels to the variables in its patch."""

    def __init__(self, variables: int, recipe: Recipe) -> None:
        super().__init__(recipe.width, variables * recipe.patch**2)
        self.patch = recipe.patch

    def fields(self, hidden: Tensor, span: int, pitch: int) -> Tensor:
        patches = self(hidden.movedim(1, -1)).unflatten(-1, (-1, self.patch, self.patch))
        return patches.permute(0, 4, 1, 2, 5, 3, 6).flatten(5, 6).flatten(3, 4)[..., :span, :pitch]


class PlaneNorm(nn.Module):
    """Zero mean and unit variance over each plane of each case, so that no other case, plane or rank counts."""

    def forward(self, values: Tensor) -> Tensor:
        cells = values.movedim(1, -1)
        return functional.layer_norm(cells, cells.shape[2:]).movedim(-1, 1)


class Upsampling(nn.Module):
    def __init__(self, inputs: int, outputs: int, planes: int) -> None:
        super().__init__()
        self.transposed = nn.ConvTranspose3d(
            inputs, outputs, (planes, 3, 3), HALVING, padding=(planes // 2, 1, 1), output_padding=(0, 1, 0)
        )

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        """`coarse` at the size of `fine`."""
        wrapped = torch.cat([coarse, coarse[..., :1]], dim=-1)
        return self.transposed(wrapped)[..., : fine.shape[-2], : fine.shape[-1]]


class DoubleBlock(nn.Module):
    """Convolution, normalisation and ELU, twice, with a residual from the first convolution to the last ELU."""

    def __init__(self, inputs: int | None, outputs: int, recipe: Recipe, context: int) -> None:
        """Without `inputs`, the caller makes the first convolution."""
        super().__init__()
        self.first = PeriodicConvolution(inputs, outputs, recipe.plane_kernel) if inputs else nn.Identity()
        self.second = PeriodicConvolution(outputs, outputs, recipe.plane_kernel)
        self.norms = nn.ModuleList(
            nn.BatchNorm3d(outputs) if recipe.normalisation == "batch" else PlaneNorm() for _ in range(2)
        )
        self.conditioning = nn.Linear(context, 2 * outputs) if context else None

    def forward(self, values: Tensor, context: Tensor | None) -> Tensor:
        """`context` (batch, plane, channel) scales and shifts each plane's channels."""
        # Taken after the normalisation: before it, the paper's learning rate diverges in the first epoch.
        values = residual = self.norms[0](self.first(values))
        if self.conditioning is not None:
            gain, shift = self.conditioning(context).transpose(1, 2)[..., None, None].chunk(2, dim=1)
            values = torch.addcmul(shift, values, 1 + gain)
        return functional.elu(self.norms[1](self.second(functional.elu(values))) + residual)


class AttentionGate(nn.Module):
    """Additive attention: the decoder's signal decides how much of each cell of the skip passes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Linear(2 * width, max(width // 2, 1))
        self.score = nn.Linear(max(width // 2, 1), 1)

    def opening(self, skip: Tensor, signal: Tensor) -> Tensor:
        cells = torch.cat([skip, signal], dim=1).movedim(1, -1)
        return torch.sigmoid(self.score(functional.relu(self.mix(cells)))).movedim(-1, 1)

    def forward(self, skip: Tensor, signal: Tensor) -> Tensor:
        return skip * self.opening(skip, signal)


def level_widths(recipe: Recipe, span: int, pitch: int) -> list[int]:
    halvings = max(int(math.log2(min(span, pitch) / recipe.patch / recipe.smallest_side)), 1)
    return [round(recipe.width * recipe.growth**level) for level in range(halvings + 1)]


class UNetLayers(nn.Module):
    """All but the first convolution and the last."""

    def __init__(self, widths: list[int], recipe: Recipe, context: int) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.top = DoubleBlock(None, widths[0], recipe, context)
        self.down = nn.ModuleList(PeriodicConvolution(fine, coarse, 3, HALVING) for fine, coarse in steps)
        self.encoders = nn.ModuleList(DoubleBlock(coarse, coarse, recipe, context) for _, coarse in steps)
        self.up = nn.ModuleList(Upsampling(coarse, fine, recipe.plane_kernel) for fine, coarse in steps)
        self.gates = nn.ModuleList(AttentionGate(fine) for fine, _ in steps)
        self.decoders = nn.ModuleList(DoubleBlock(2 * fine, fine, recipe, context) for fine, _ in steps)

    def forward(self, values: Tensor, context: Tensor | None) -> Tensor:
        values = self.top(values, context)
        skips = []
        for down, encoder in zip(self.down, self.encoders, strict=True):
            skips.append(values)
            values = encoder(down(values), context)
        for skip, up, gate, decoder in reversed(list(zip(skips, self.up, self.gates, self.decoders, strict=True))):
            signal = up(values, skip)
            values = decoder(torch.cat([gate(skip, signal), signal], dim=1), context)
        return values


def _wrapped(values: Tensor) -> Tensor:
    cells = values.movedim(1, -1)  # joined in this order, the result stays channels-last whatever its size
    return torch.cat([cells[:, :, :, -1:], cells, cells[:, :, :, :1]], dim=3).movedim(-1, 1)
