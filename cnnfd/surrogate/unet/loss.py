"""The paper's loss: the unweighted sum of four Huber terms, on scaled fields."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import huber_loss

from cnnfd.aero.averaging import area_average, area_profile

CODE_WEIGHT = 0.05  # of our fifth term, on the head for the plane integrals


@dataclass(frozen=True)
class Targets:
    """Scaled cases, on the device."""

    features: Tensor
    fields: Tensor
    codes: Tensor  # empty for a network without the head
    band_area: Tensor

    def __len__(self) -> int:
        return len(self.features)

    def take(self, rows: Tensor) -> "Targets":
        return Targets(*(tensor[rows] for tensor in vars(self).values()))


def total_loss(answers: list[tuple[Tensor, Tensor]], targets: Targets, threshold: float) -> dict[str, Tensor]:
    """Each term, summed over the passes."""
    totals: dict[str, Tensor] = {}
    for fields, codes in answers:
        terms = loss_terms(fields, targets.fields, targets.band_area, threshold)
        if codes.numel():
            terms["head"] = CODE_WEIGHT * huber_loss(codes, targets.codes, delta=threshold)
        totals = {name: totals.get(name, 0) + term for name, term in terms.items()}
    return totals


def loss_terms(predicted: Tensor, truth: Tensor, band_area: Tensor, threshold: float) -> dict[str, Tensor]:
    """Fields are (batch, variable, plane, span, pitch), and `band_area` is (batch, plane, span).

    Gradient and averages are linear, so each is taken once, of the error.
    """
    error = predicted - truth

    def huber(values: Tensor) -> Tensor:
        return huber_loss(values, values.new_zeros(()).expand_as(values), delta=threshold)

    differences = (error.diff(dim=2), error.diff(dim=3), error - error.roll(1, dims=4))
    along_planes, along_span, round_pitch = map(huber, differences)
    return {
        "field": huber(error),
        "gradient": (along_planes + along_span + round_pitch) / 3,
        "profile": huber(area_profile(error)),
        "integral": huber(area_average(error, band_area[:, None])),
    }
