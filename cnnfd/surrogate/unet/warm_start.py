"""Carrying a trained network over to new data, perhaps of a machine with other rows, inputs and grid."""

import numpy as np
import torch
from torch import Tensor

from cnnfd.aero.averaging import VARIABLES
from cnnfd.surrogate.examples import Problem
from cnnfd.surrogate.method import Transfer
from cnnfd.surrogate.regression import Ridge
from cnnfd.surrogate.unet.loss import CaseTensors
from cnnfd.surrogate.unet.network import (
    LOADING_MEASURES,
    SHARED_MODULES,
    GuidedNetwork,
    LinearPath,
    Network,
    channel_kinds,
)


@torch.no_grad()
def carry_over(old: Network, new: Network, problem: Problem, transfer: Transfer) -> None:
    """Sets the weights of `new`, the network for `problem`, from those of `old`, which it moves to the CPU.

    Convolutions are shared by all planes, so they fit any machine. A level that only the new grid has starts afresh.
    """
    old_weights = old.cpu().state_dict()
    for name, value in new.state_dict().items():
        if name.startswith(SHARED_MODULES) and name in old_weights:
            value.copy_(old_weights[name])
    # (new feature, old feature): the old network's inputs are new features @ slopes + intercept.
    slopes = torch.tensor(transfer.features.slopes, dtype=torch.float32)
    _carry_over_input_convolution(old, new, problem, transfer, slopes)
    if isinstance(old, GuidedNetwork) and isinstance(new, GuidedNetwork):
        _carry_over_planes(old, new, problem, transfer, slopes)


def _carry_over_input_convolution(
    old: Network, new: Network, problem: Problem, transfer: Transfer, slopes: Tensor
) -> None:
    """Its channels are the flow variables, then one for each kind of input, and then any that mark position."""
    variables = len(VARIABLES)
    old_end, new_end = (variables + len(channel_kinds(one)) for one in (transfer.problem, problem))
    old_weight, new_weight = old.entry.weight, new.entry.weight
    new_weight[:, :variables] = old_weight[:, :variables]
    new_weight[:, new_end:] = old_weight[:, old_end:]

    # (feature, channel): one where the feature is expanded into the channel, and zero elsewhere.
    old_channels, new_channels = (network.expansion.abs().amax(dim=(2, 3)).sign() for network in (old, new))
    # (new channel, old channel): the mean slope of the pairs of features that link the two.
    links = new_channels.T @ (slopes != 0).float() @ old_channels
    gains = new_channels.T @ slopes @ old_channels / links.clamp(min=1)
    new_weight[:, variables:new_end] = torch.einsum("ab,obpst->oapst", gains, old_weight[:, variables:old_end])


def _carry_over_planes(
    old: GuidedNetwork, new: GuidedNetwork, problem: Problem, transfer: Transfer, slopes: Tensor
) -> None:
    """Gives each new plane the weights of the old plane that it is mapped to, on the new grid."""
    planes = torch.from_numpy(transfer.planes)
    intercept = torch.tensor(transfer.features.intercept, dtype=torch.float32)

    def regridded(values: Tensor) -> Tensor:
        return torch.from_numpy(transfer.regridded(values.detach().numpy(), problem.machine.grid))

    new.position.copy_(regridded(old.position))
    new.patterns.copy_(regridded(old.patterns))
    new.head.weight.copy_(old.head.weight[planes])
    new.head.bias.copy_(old.head.bias[planes])
    parts = len(old.linear_codes.intercept)
    coupling = old.coupling.weight.view(parts, -1, old.coupling.in_features)[:, planes][:, :, planes]
    new.coupling.weight.copy_(coupling.flatten(0, 1))

    # Layers that are linear in the old inputs are composed with the map from the new inputs to the old.
    effective = (old.embedding.weight * old.cause_weights[..., None])[planes]
    of_features, of_loading = effective.split([len(intercept), LOADING_MEASURES], dim=1)
    new.embedding.weight.copy_(torch.cat([slopes @ of_features, of_loading], dim=1) / new.cause_weights[..., None])
    new.embedding.bias.copy_(old.embedding.bias[planes] + intercept @ of_features)
    for old_path, new_path, to_new_planes in (
        (old.linear_fields, new.linear_fields, regridded),
        (old.linear_codes, new.linear_codes, lambda values: values[..., planes]),
        (old.linear_loading, new.linear_loading, lambda values: values[..., planes, :]),
    ):
        new_path.intercept.copy_(to_new_planes(old_path(intercept[None])[0]))
        new_path.slopes.copy_(to_new_planes(torch.tensordot(slopes, old_path.slopes, dims=1)))


@torch.no_grad()
def refit_linear_paths(network: GuidedNetwork, cases: CaseTensors, batch_size: int) -> None:
    """Adds to the linear paths a ridge regression of the whole network's errors on `cases`, which are on the CPU."""
    network.eval()
    outputs = [network(features)[-1] for features in cases.features.split(batch_size)]

    def add_fit(path: LinearPath, errors: Tensor) -> None:
        fit = Ridge.fit(cases.features.numpy().astype(np.float64), errors.numpy())
        path.intercept.add_(torch.from_numpy(fit.intercept))
        path.slopes.add_(torch.from_numpy(fit.slopes))

    add_fit(network.linear_fields, cases.fields - torch.cat([output.fields for output in outputs]))
    add_fit(network.linear_codes, cases.row_coefficients - torch.cat([output.row_coefficients for output in outputs]))
