"""Carrying a trained network over to new data, perhaps of a machine with other rows, inputs and grid."""

import numpy as np
import torch
from torch import Tensor

from cnnfd.aero.averaging import VARIABLES
from cnnfd.surrogate.method import Problem
from cnnfd.surrogate.regression import Ridge
from cnnfd.surrogate.transfer import Transfer
from cnnfd.surrogate.unet.loss import Targets
from cnnfd.surrogate.unet.network import COMMON, GuidedNetwork, LinearPath, Network, channel_kinds

ENTRY_WEIGHT = "entry.weight"


@torch.no_grad()
def carry_over(old: Network, new: Network, problem: Problem, transfer: Transfer) -> None:
    """Convolutions are shared by all planes, so they fit any machine. Levels that only one grid has start afresh."""
    theirs = {name: value.cpu() for name, value in old.state_dict().items()}
    for name, value in new.state_dict().items():
        if name.startswith(COMMON) and name in theirs:
            value.copy_(theirs[name])

    # The input channels are the field's, one for each kind of input, and then any that mark position.
    before, after, fields = channel_kinds(transfer.problem), channel_kinds(problem), len(VARIABLES)
    entry = new.state_dict()[ENTRY_WEIGHT].zero_()
    entry[:, :fields], entry[:, fields + len(after) :] = (
        theirs[ENTRY_WEIGHT][:, :fields],
        theirs[ENTRY_WEIGHT][:, fields + len(before) :],
    )
    slopes = torch.tensor(transfer.features.slopes, dtype=torch.float32)
    spread = [network.expansion.cpu().abs().amax(dim=(2, 3)).sign() for network in (old, new)]  # (feature, channel)
    gains = spread[1].T @ slopes @ spread[0] / (spread[1].T @ (slopes != 0).float() @ spread[0]).clamp(min=1)
    entry[:, fields : fields + len(after)] = torch.einsum(
        "ab,obpst->oapst", gains, theirs[ENTRY_WEIGHT][:, fields : fields + len(before)]
    )
    if isinstance(old, GuidedNetwork) and isinstance(new, GuidedNetwork):
        _carry_over_planes(old.cpu(), new, problem, transfer, slopes)


def _carry_over_planes(
    old: GuidedNetwork, new: GuidedNetwork, problem: Problem, transfer: Transfer, slopes: Tensor
) -> None:
    planes, intercept = (
        torch.from_numpy(transfer.planes),
        torch.tensor(transfer.features.intercept, dtype=torch.float32),
    )

    def regridded(values: Tensor) -> Tensor:
        return torch.from_numpy(transfer.regridded(values.detach().numpy(), problem.machine.grid))

    new.position.copy_(regridded(old.position))
    new.patterns.copy_(regridded(old.patterns))
    new.head.weight.copy_(old.head.weight[planes])
    new.head.bias.copy_(old.head.bias[planes])
    parts = len(old.linear_codes.intercept)
    coupling = old.coupling.weight.view(parts, -1, old.coupling.in_features)[:, planes][:, :, planes]
    new.coupling.weight.copy_(coupling.flatten(0, 1))

    heard = (old.embedding.weight * old.attenuation[..., None])[planes]
    of_features, of_loading = heard.split([len(intercept), 4], dim=1)
    new.embedding.weight.copy_(torch.cat([slopes @ of_features, of_loading], dim=1) / new.attenuation[..., None])
    new.embedding.bias.copy_(old.embedding.bias[planes] + intercept @ of_features)
    for theirs, ours, moved in (
        (old.linear_fields, new.linear_fields, regridded),
        (old.linear_codes, new.linear_codes, lambda values: values[..., planes]),
        (old.linear_loading, new.linear_loading, lambda values: values[..., planes, :]),
    ):
        ours.intercept.copy_(moved(theirs(intercept[None])[0]))
        ours.slopes.copy_(moved(torch.tensordot(slopes, theirs.slopes, dims=1)))


@torch.no_grad()
def refit_linear_paths(network: GuidedNetwork, targets: Targets, batch_size: int) -> None:
    """Adds to them the least-squares fit to what the whole network now gets wrong."""
    answers = [network.eval()(features)[-1] for features in targets.features.split(batch_size)]
    paths: tuple[LinearPath, ...] = (network.linear_fields, network.linear_codes)
    for path, wanted, parts in zip(paths, (targets.fields, targets.codes), zip(*answers, strict=True), strict=True):
        fit = Ridge.fit(targets.features.numpy().astype(np.float64), (wanted - torch.cat(parts)).numpy())
        path.intercept.add_(torch.from_numpy(fit.intercept))
        path.slopes.add_(torch.from_numpy(fit.slopes))
