"""The residual 3D U-Net with attention. Tensors are (case, channel, plane, span, pitch).

The pitch axis is periodic; the span and plane axes are padded with zeros. Only span and pitch are halved.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cnnfd.surrogate.unet.recipe import Recipe

HALVING = (1, 2, 2)  # the stride from one level to the next


class PeriodicConvolution(nn.Conv3d):
    """A convolution over `planes` x 3 x 3 cells that wraps round the pitch."""

    def __init__(self, inputs: int, outputs: int, planes: int, stride: tuple[int, int, int] = (1, 1, 1)) -> None:
        super().__init__(inputs, outputs, (planes, 3, 3), stride, padding=(planes // 2, 1, 0))

    def forward(self, input: Tensor) -> Tensor:
        """From `inputs` channels to `outputs`, on a grid that is coarser by the stride."""
        return super().forward(_pad_periodically(input))


class InputConvolution(nn.Conv3d):
    """The first convolution. If the recipe has patches, it is a patch embedding: each patch becomes one cell."""

    def __init__(self, inputs: int, recipe: Recipe) -> None:
        self.patch = recipe.patch
        if self.patch == 1:
            kernel, padding = (recipe.plane_kernel, 3, 3), (recipe.plane_kernel // 2, 1, 0)
        else:
            kernel, padding = (1, self.patch, self.patch), (0, 0, 0)
        super().__init__(inputs, recipe.width, kernel, (1, self.patch, self.patch), padding, bias=False)

    def partial_output(self, values: Tensor, first: int) -> Tensor:
        """What `values` add to the output, as the input channels from number `first` on.

        A convolution is a sum over its input channels, so those that no pass changes need convolving only once.
        """
        missing_span, missing_pitch = (-side % self.patch for side in values.shape[-2:])
        if self.patch == 1:
            values = _pad_periodically(values)
        elif missing_span or missing_pitch:
            values = functional.pad(values, (0, missing_pitch, 0, missing_span, 0, 0), mode="replicate")
        weight = self.weight[:, first : first + values.shape[1]]
        values = values.contiguous(memory_format=torch.channels_last_3d)
        return functional.conv3d(values, weight, None, self.stride, self.padding)


class OutputProjection(nn.Linear):
    """The last layer, from each cell's channels to the flow variables in every cell of its patch."""

    def __init__(self, variables: int, recipe: Recipe) -> None:
        super().__init__(recipe.width, variables * recipe.patch**2)
        self.patch = recipe.patch

    def fields(self, hidden: Tensor, span: int, pitch: int) -> Tensor:
        """Scaled fields (case, variable, plane, span, pitch), from the last hidden layer."""
        # (case, plane, coarse span, coarse pitch, variable, span within the patch, pitch within the patch)
        patches = self(hidden.movedim(1, -1)).unflatten(-1, (-1, self.patch, self.patch))
        fields = patches.permute(0, 4, 1, 2, 5, 3, 6).flatten(5, 6).flatten(3, 4)
        return fields[..., :span, :pitch]


class PlaneLayerNorm(nn.Module):
    """Layer normalisation over each plane of each case, so that no other case, plane or rank affects the result."""

    def forward(self, values: Tensor) -> Tensor:
        """The values, with zero mean and unit variance over each plane's channels and cells."""
        cells = values.movedim(1, -1)
        return functional.layer_norm(cells, cells.shape[2:]).movedim(-1, 1)


class Upsampling(nn.Module):
    """A transposed convolution that doubles the span and the pitch, and wraps round the pitch."""

    def __init__(self, inputs: int, outputs: int, planes: int) -> None:
        super().__init__()
        self.transposed = nn.ConvTranspose3d(
            inputs, outputs, (planes, 3, 3), HALVING, padding=(planes // 2, 1, 1), output_padding=(0, 1, 0)
        )

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        """`coarse` with `outputs` channels, on the grid of `fine`, whose values are not used."""
        wrapped = torch.cat([coarse, coarse[..., :1]], dim=-1)
        return self.transposed(wrapped)[..., : fine.shape[-2], : fine.shape[-1]]


class DoubleBlock(nn.Module):
    """Convolution, normalisation and ELU, twice, with a residual from the first convolution to the last ELU."""

    def __init__(self, inputs: int | None, outputs: int, recipe: Recipe, context: int) -> None:
        """If `inputs` is None, the caller makes the first convolution. `context` is the context's width, or zero."""
        super().__init__()
        self.first = PeriodicConvolution(inputs, outputs, recipe.plane_kernel) if inputs else nn.Identity()
        self.second = PeriodicConvolution(outputs, outputs, recipe.plane_kernel)
        self.norms = nn.ModuleList(
            nn.BatchNorm3d(outputs) if recipe.normalisation == "batch" else PlaneLayerNorm() for _ in range(2)
        )
        self.conditioning = nn.Linear(context, 2 * outputs) if context else None

    def forward(self, values: Tensor, context: Tensor | None) -> Tensor:
        """`outputs` channels on the same grid.

        `context` (case, plane, channel) scales and shifts each plane's channels: feature-wise linear modulation (FiLM).
        """
        # The residual is taken after the normalisation. Taken before, it diverges at the paper's learning rate.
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

    def coefficients(self, skip: Tensor, signal: Tensor) -> Tensor:
        """The attention coefficients (case, 1, plane, span, pitch), from 0 to 1, for two tensors of one shape."""
        cells = torch.cat([skip, signal], dim=1).movedim(1, -1)
        return torch.sigmoid(self.score(functional.relu(self.mix(cells)))).movedim(-1, 1)

    def forward(self, skip: Tensor, signal: Tensor) -> Tensor:
        """The skip connection, weighted cell by cell."""
        return skip * self.coefficients(skip, signal)


def level_widths(recipe: Recipe, span: int, pitch: int) -> list[int]:
    """The number of channels at each level of the U-Net, finest first, for a grid of `span` x `pitch` cells."""
    halvings = max(int(math.log2(min(span, pitch) / recipe.patch / recipe.smallest_side)), 1)
    return [round(recipe.width * recipe.growth**level) for level in range(halvings + 1)]


class UNetLayers(nn.Module):
    """The encoder and the decoder: all but the first convolution and the output projection."""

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
        """The last hidden layer, from the first convolution's output, whose shape it has."""
        values = self.top(values, context)
        skips = []
        for down, encoder in zip(self.down, self.encoders, strict=True):
            skips.append(values)
            values = encoder(down(values), context)
        for skip, up, gate, decoder in reversed(list(zip(skips, self.up, self.gates, self.decoders, strict=True))):
            signal = up(values, skip)
            values = decoder(torch.cat([gate(skip, signal), signal], dim=1), context)
        return values


def _pad_periodically(values: Tensor) -> Tensor:
    """Adds a cell at each end of the pitch, copied from the other end."""
    cells = values.movedim(1, -1)  # joined in this order, the result stays channels-last whatever its size
    return torch.cat([cells[:, :, :, -1:], cells, cells[:, :, :, :1]], dim=3).movedim(-1, 1)
