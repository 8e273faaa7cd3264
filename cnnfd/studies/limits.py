"""Limits on performance, as users write them and as bounds on a fleet's results."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from cnnfd.aero.performance import Quantity
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.schema import Listed, Section
from cnnfd.studies.fleet import CHANGE, Answer, answer
from cnnfd.studies.roster import Roster
from cnnfd.surrogate.model import Model

AMBIGUOUS_CHANGE = 0.01  # from here up, a change in efficiency without a unit may be in points


class Amount(NamedTuple):
    number: float
    unit: str


def _amount(value: Any) -> Any:
    text = str(value).strip().replace("\N{MINUS SIGN}", "-")
    unit = next((unit for unit in ("%", "pt") if text.endswith(unit)), "")
    try:
        return Amount(float(text.removesuffix(unit)), unit)
    except ValueError:
        raise ValueError("give a number, with a decimal point, and after it % or pt if you wish") from None


Given = Annotated[Amount, BeforeValidator(_amount)] | None


class Limit(Section):
    quantity: Quantity
    point: Listed[str] = ()  # by default, every point
    min: Given = None
    max: Given = None
    min_change: Given = None
    max_change: Given = None

    @model_validator(mode="after")
    def _is_plain(self) -> Self:
        if not self.amounts:
            raise ValueError("give min, max, min_change or max_change")
        for key, (number, unit) in self.amounts.items():
            is_change = key.endswith(CHANGE)
            if not self.quantity.endswith("efficiency"):
                if unit == "pt" or (unit and not is_change):
                    raise ValueError(f"give {key} in SI units{', or in % of the baseline' * is_change}")
            elif is_change and (unit == "%" or (not unit and abs(number) >= AMBIGUOUS_CHANGE)):
                raise ValueError(f"{key} could mean points or a share of the efficiency: write '{number:g} pt'")
            elif not is_change and (unit == "pt" or (not unit and number > 1)):
                raise ValueError(f"an efficiency is a fraction: write {number / 100:g}, or '{number:g} %'")
        return self

    @property
    def amounts(self) -> dict[str, Amount]:
        return {key: getattr(self, key) for key in ("min", "max", "min_change", "max_change") if getattr(self, key)}


class LimitFile(Section):
    confidence: float = Field(default=0.95, gt=0.5, le=0.999)
    limits: tuple[Limit, ...] = Field(min_length=1)


def require_points(limits: tuple[Limit, ...], roster: Roster, source: str, others: tuple[str, ...] = ()) -> None:
    labels = roster.point_labels
    for label in (*others, *(label for limit in limits for label in limit.point)):
        if label not in labels:
            raise InputError(
                f"{source}: there is no point '{label}', only {listing(labels)}.{did_you_mean(label, labels)}"
            )


class Bound(NamedTuple):
    name: str  # of a quantity, or of its change
    point: int
    side: int  # 1 for a least value, and -1 for a greatest
    value: float
    typed: str  # as the user gave it

    @property
    def quantity(self) -> str:
        return self.name.removesuffix(CHANGE)


@dataclass(frozen=True)
class Bounds:
    each: list[Bound]
    confidence: float = 0.95

    @classmethod
    def of(
        cls, limits: tuple[Limit, ...], model: Model, roster: Roster, source: str, confidence: float = 0.95
    ) -> "Bounds":
        require_points(limits, roster, source)
        labels, each = roster.point_labels, []
        baseline = answer(model, roster.baseline).values
        for limit in limits:
            for label in limit.point or labels:
                point = labels.index(label)
                for key, (number, unit) in limit.amounts.items():
                    is_relative = unit == "%" and key.endswith(CHANGE)
                    value = number * (0.01 if unit else 1) * (baseline[limit.quantity][0, point] if is_relative else 1)
                    side, typed = 1 if key.startswith("min") else -1, f"{number:g} {unit}".strip()
                    each.append(Bound(limit.quantity + key[3:], point, side, float(value), typed))
        for low in each:
            if any(
                high[:3] == (low.name, low.point, -low.side) and low.side * (low.value - high.value) > 0
                for high in each
            ):
                raise InputError(
                    f"{source}: the least {low.name} at '{labels[low.point]}' exceeds the greatest. Swap them"
                )
        return cls(each, confidence)

    @property
    def has_changes(self) -> bool:
        return any(bound.name.endswith(CHANGE) for bound in self.each)

    @property
    def points(self) -> list[int]:
        return sorted({bound.point for bound in self.each})

    def room(self, result: Answer) -> tuple[np.ndarray, np.ndarray]:
        """(build, bound): how far inside each the prediction lies, and its interval's half-width."""
        room = [bound.side * (result.values[bound.name][:, bound.point] - bound.value) for bound in self.each]
        margins = [result.margins[bound.name][:, bound.point] for bound in self.each]
        return np.reshape(room, (-1, len(result.status))).T, np.reshape(margins, (-1, len(result.status))).T
