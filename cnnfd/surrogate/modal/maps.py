"""What an archive holds of maps: builds that were solved at many points, and where the other builds were solved."""

from dataclasses import dataclass

import numpy as np

FEWEST_POINTS = 8  # that make a map


@dataclass(frozen=True)
class Maps:
    """The cases on maps that stand for those of the other builds."""

    cases: np.ndarray  # their indices
    # (point, operating feature): where the other builds were solved, if there is one map and those points are few.
    # Such an archive cannot show how a build's effect changes over the map. For any other this is empty.
    build_points: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, is_operating: np.ndarray) -> "Maps":
        """From the machine's `features` (case, feature). Values that agree to two places count as the same."""
        distinct, places = np.unique(features.round(2), axis=0, return_index=True)
        _, build, points = np.unique(distinct[:, ~is_operating], axis=0, return_inverse=True, return_counts=True)
        is_map = points >= FEWEST_POINTS
        is_mapped = is_map[build]
        if len(points) > 1 and is_map.mean() > 0.5:  # most builds have their own, so none need stand for the others
            return cls(places[:0], distinct[:0, is_operating])
        others = np.unique(distinct[~is_mapped][:, is_operating].round(1), axis=0)
        is_crossed = is_map.sum() == 1 and len(others) < FEWEST_POINTS
        return cls(np.sort(places[is_mapped]), others if is_crossed else others[:0])
