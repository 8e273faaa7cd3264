"""The flow that is usual for a row at each point of its own characteristic, which the map of one build shows.

Along one build's map a row's inflow profiles, its inlet angle and its loading all follow its flow coefficient and its
corrected speed. A model that was given all of them could put a bend of the speed line down to any, and would then
misjudge every other build, whose profiles differ. So it is given only their departures from the usual flow. Those
are nearly zero on the map, and leave its bends to the flow coefficient and the speed.
"""

from dataclasses import dataclass

import numpy as np

from cnnfd.surrogate.modal.coordinates import INFLOW, POINT, STATE, Planes
from cnnfd.surrogate.modal.expansion import Expansion

FEWEST_POINTS = 8  # that make a build's cases a map
SIZE = INFLOW - POINT + STATE


def on_maps(features: np.ndarray, is_operating: np.ndarray) -> np.ndarray:
    """The indices of the cases whose build was solved at many points, from the machine's `features` (case, feature)."""
    distinct = np.unique(features.round(2), axis=0, return_index=True)[1]
    _, build, points = np.unique(features[distinct][:, ~is_operating].round(2), axis=0, return_inverse=True, return_counts=True)
    return np.sort(distinct[points[build] >= FEWEST_POINTS])


def without_a_map() -> Expansion:
    """The usual flow where no build has a map: the mean over the cases, which is zero."""
    return Expansion(np.zeros((0, 1 + 2 * POINT)), np.zeros((SIZE, 1 + POINT)))


def departures(usual: Expansion, inflow: np.ndarray) -> np.ndarray:
    """Takes the usual flow from `inflow` (INFLOW, case) in place, and gives the usual state (STATE, case) behind."""
    values = usual(inflow[:POINT])
    inflow[POINT:] -= values[:-STATE]
    return np.asarray(values[-STATE:])
