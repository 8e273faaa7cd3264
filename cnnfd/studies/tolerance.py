"""The yield that tolerances give, and the widest ones that meet a target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cnnfd.data.sampling import Space, Variation
from cnnfd.studies.fleet import answer
from cnnfd.studies.limits import Bounds
from cnnfd.studies.pass_off import error_draws, probability
from cnnfd.studies.roster import Roster
from cnnfd.surrogate.model import Model

HALVINGS = 12
COVERED = 0.999  # of the builds, whose value of an input must stay in the range that the model knows
WIDEST = 1000.0


@dataclass(frozen=True)
class Study:
    model: Model
    space: Space
    roster_of: Callable[[Space], Roster]  # whose first build has the nominal values
    bounds: Bounds

    @cached_property
    def roster(self) -> Roster:
        return self.roster_of(self.space)

    @cached_property
    def varied(self) -> list[str]:
        return [name for name, variation in self.space.inputs.items() if variation.freedoms]

    @cached_property
    def _draws(self) -> np.ndarray:
        return error_draws(self.model, self.roster, self.bounds)

    def scaled(self, factors: np.ndarray) -> Space:
        """Each tolerance stretched about its nominal value."""
        stretched = {name: _stretched(self.space.inputs[name], f) for name, f in zip(self.varied, factors, strict=True)}
        return self.space.model_copy(update={"inputs": self.space.inputs | stretched})

    def chances(self, space: Space) -> np.ndarray:
        """(build,): each drawn build's chance of meeting every limit; NaN if the model cannot judge it."""
        roster = self.roster_of(space)
        result = answer(self.model, roster.with_builds(roster.builds[1:]), self.bounds.has_changes)
        return probability(self.bounds, self._draws, result)

    def summary(self, factors: np.ndarray) -> dict[str, Any]:
        """On other builds than the search used. One that cannot be judged counts as lost."""
        space = self.scaled(factors)
        chances = self.chances(space.model_copy(update={"seed": space.seed + 1}))
        counted = np.nan_to_num(chances)
        margin = 1.645 * counted.std() / len(counted) ** 0.5
        return {
            "yield": counted.mean(),
            "yield_low": max(counted.mean() - margin, 0),
            "yield_high": min(counted.mean() + margin, 1),
            "passed_off": (counted >= self.bounds.confidence).mean(),
            "not_judged": np.isnan(chances).mean(),
        }

    def widest(self, target: float, shape: np.ndarray) -> np.ndarray | None:
        """The largest multiple of `shape` that meets the target, each factor stopping where the model does."""

        def meets(multiple: float) -> bool:
            return bool(
                np.nan_to_num(self.chances(self.scaled(np.minimum(multiple * shape, self.ceiling)))).mean() >= target
            )

        low, high = np.log([1e-3 / shape.max(), (self.ceiling / shape).max()])
        if meets(np.exp(high)):
            return self.ceiling
        if not meets(np.exp(low)):
            return None
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if meets(np.exp(middle)) else (low, middle)
        return np.asarray(np.minimum(np.exp(low) * shape, self.ceiling))

    @cached_property
    def _deviations(self) -> list[np.ndarray]:
        """For each tolerance, (build, input): how the drawn builds differ from the nominal one through it."""
        names = [name.lower() for name in self.model.inputs.names]
        columns = ([c.lower().removeprefix("offset.") for c in self.space.inputs[n].columns(n)] for n in self.varied)
        return [(self.roster.builds[1:] - self.roster.builds[0]) * np.isin(names, own) for own in columns]

    @cached_property
    def ceiling(self) -> np.ndarray:
        nominal = answer(self.model, self.roster.with_builds(self.roster.builds[:1])).inputs[0]
        room = self.model.distance_to_bounds(nominal).min(axis=1)
        factors = []
        for deviations in self._deviations:
            reach = np.quantile([-deviations, deviations], COVERED, axis=1)
            factors.append(np.min(room[reach > 0] / reach[reach > 0], initial=WIDEST))
        return np.maximum(factors, 1e-6)

    @cached_property
    def balanced(self) -> np.ndarray:
        """Factors that give each tolerance an equal share of the scatter towards the limits.

        For a given scatter that makes the product of the tolerances greatest.
        """
        roster, has_changes = self.roster, self.bounds.has_changes
        nominal = self.bounds.room(answer(self.model, roster.with_builds(roster.builds[:1]), has_changes))[0]
        scatter = []
        for deviations in self._deviations:
            room = self.bounds.room(
                answer(self.model, roster.with_builds(roster.builds[0] + deviations[:64]), has_changes)
            )[0]
            scatter.append(np.nan_to_num(room - nominal).std(axis=0) / np.maximum(np.abs(nominal[0]), 1e-12))
        return np.asarray(1 / np.linalg.norm(scatter, axis=1).clip(1e-9))


def _stretched(variation: Variation, factor: float) -> Variation:
    centre = variation.nominal
    moved = {
        key: centre + factor * (value - centre)
        for key in ("low", "high", "mean")
        if (value := getattr(variation, key)) is not None
    }
    spread = {"deviation": factor * variation.deviation} if variation.deviation else {}
    return variation.model_copy(update={key: float(f"{value:.6g}") for key, value in (moved | spread).items()})
