"""What each input does alone to the baseline build: the grounds for blame, and for tornado charts."""

from dataclasses import dataclass

import numpy as np

from cnnfd.studies.fleet import answer
from cnnfd.studies.roster import Roster
from cnnfd.surrogate.model import Model

KNOTS = 7


@dataclass(frozen=True)
class Effects:
    varied: np.ndarray  # the inputs
    levels: np.ndarray  # (input, knot)
    curves: dict[str, np.ndarray]  # (input, knot, point), NaN where a point has no root
    baseline: dict[str, np.ndarray]  # (point,)
    departures: np.ndarray  # (point, input), as in the roster

    @classmethod
    def of_fleet(cls, model: Model, roster: Roster) -> "Effects":
        """Over the values that the builds have, as far as the model knows them: one typo must not bend a curve."""
        complete, departures = roster.builds[~np.isnan(roster.builds).any(axis=1)], roster.departures
        if departures.any():
            complete = np.vstack([complete, roster.reference + np.unique(departures, axis=0)])
        roster = roster.baseline
        varied = np.flatnonzero((complete != roster.reference).any(axis=0))
        down, up = model.distance_to_bounds(roster.reference + roster.points).max(axis=1)[:, varied]
        centre = roster.reference[varied]
        values = complete[:, varied].clip(centre - down, centre + up) if len(varied) else np.zeros((1, 0))
        levels = np.sort(np.vstack([np.quantile(values, np.linspace(0, 1, KNOTS), axis=0), centre]), axis=0).T
        probes = np.tile(roster.reference, (levels.size + 1, 1))
        probes[np.arange(1, len(probes)), varied.repeat(KNOTS + 1)] = levels.ravel()
        results = answer(model, roster.with_builds(probes)).values
        curves = {name: (a[1:] - a[0]).reshape(*levels.shape, len(roster.points)) for name, a in results.items()}
        return cls(varied, levels, curves, {name: array[0] for name, array in results.items()}, departures)

    def of(self, builds: np.ndarray, quantity: str, point: int, groups: dict[str, np.ndarray]) -> np.ndarray:
        """(build, group): each group of inputs' part in the builds' change from the baseline."""
        builds, effects = builds + self.departures[point], np.zeros(builds.shape)
        for index, levels, curve in zip(self.varied, self.levels, self.curves[quantity][..., point], strict=True):
            if (is_known := np.isfinite(curve)).any():
                effects[:, index] = np.interp(builds[:, index], levels[is_known], curve[is_known])
        return np.stack([effects[:, group].sum(axis=1) for group in groups.values()], axis=1)
