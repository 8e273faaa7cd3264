"""The paper's loss: the unweighted sum of four Huber terms, on scaled fields."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import huber_loss

from cnnfd.aero.averaging import area_average, area_profile
from cnnfd.surrogate.unet.network import PassOutput

HEAD_WEIGHT = 0.05  # of a fifth term, not in the paper, on the head that predicts the row coefficients


@dataclass(frozen=True)
class CaseTensors:
    """The scaled inputs and CFD results of some cases, on the device."""

    features: Tensor  # (case, feature)
    fields: Tensor  # (case, variable, plane, span, pitch)
    row_coefficients: Tensor  # (case, coefficient, plane), or empty for a network without the head
    band_area: Tensor  # (case, plane, span) in m², which weights the averages

    def __len__(self) -> int:
        return len(self.features)

    def take(self, indices: Tensor) -> "CaseTensors":
        """The cases with these indices (case,)."""
        return CaseTensors(
            self.features[indices], self.fields[indices], self.row_coefficients[indices], self.band_area[indices]
        )


def total_loss(outputs: list[PassOutput], truth: CaseTensors, threshold: float) -> dict[str, Tensor]:
    """Each loss term by name, as a scalar: averaged over the cases and summed over the network's passes."""
    totals: dict[str, Tensor] = {}
    for fields, row_coefficients in outputs:
        terms = loss_terms(fields, truth.fields, truth.band_area, threshold)
        if row_coefficients.numel():
            terms["head"] = HEAD_WEIGHT * huber_loss(row_coefficients, truth.row_coefficients, delta=threshold)
        totals = {name: totals.get(name, 0) + term for name, term in terms.items()}
    return totals


def loss_terms(predicted: Tensor, truth: Tensor, band_area: Tensor, threshold: float) -> dict[str, Tensor]:
    """The Huber losses of the field, its gradient, its radial profiles and its plane averages, as scalars.

    Fields are scaled and (case, variable, plane, span, pitch), and `band_area` is (case, plane, span).
    `threshold` is the scaled error at which the loss turns from quadratic to linear.
    """
    # Gradients and averages are linear, so each is taken once, of the error.
    error = predicted - truth

    def huber(values: Tensor) -> Tensor:
        return huber_loss(values, values.new_zeros(()).expand_as(values), delta=threshold)

    along_planes, along_span = huber(error.diff(dim=2)), huber(error.diff(dim=3))
    round_pitch = huber(error - error.roll(1, dims=4))
    return {
        "field": huber(error),
        "gradient": (along_planes + along_span + round_pitch) / 3,
        "profile": huber(area_profile(error)),
        "integral": huber(area_average(error, band_area[:, None])),
    }
