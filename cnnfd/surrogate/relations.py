"""The relations that the training cases keep among their inputs, as a Mahalanobis distance for each group of inputs.

A covariance of more inputs than cases is full of relations that are accidents. So the groups are small where they can
be, and the variance along each principal axis of a group is that of cases which took no part in finding the axis.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtr, stdtrit

RIDGE = 0.01  # a relation may be broken by about 3 % of a range without counting much
HEADROOM = 1.15  # a limit lies this far beyond what the training cases reach
FOLDS = 10
FALSE_ALARMS = 0.01  # how often any one test may fail by chance


@dataclass(frozen=True)
class Relations:
    """The principal axes of every group, side by side. Throughout, `centred` is (case, feature) less the mean."""

    axes: np.ndarray  # (feature, axis): scaled so that a distance of one is the group's limit
    origins: np.ndarray  # (axis,): where the middle of the group's cases lies along each
    starts: np.ndarray  # (group,): the index of each group's first axis

    @classmethod
    def fit(cls, centred: np.ndarray, is_operating: np.ndarray, groups: list[np.ndarray]) -> "Relations":
        """From the training cases, and the indices of each group's features."""
        builds = distinct_cases(centred * ~is_operating)
        axes, origins = [], []
        for group in groups:
            cases = distinct_cases(centred[:, group]) if is_operating[group].any() else builds[:, group]
            own_axes = np.zeros((centred.shape[1], len(group)))
            own_axes[group] = _scaled_axes(cases)
            axes.append(own_axes)
            origins.append(cases.mean(axis=0) @ own_axes[group])
        sizes = [len(group) for group in groups]
        return cls(np.hstack(axes), np.concatenate(origins), np.cumsum([0, *sizes[:-1]]))

    def squared_distances(self, centred: np.ndarray) -> np.ndarray:
        """(case, group): above one where a case breaks the group's relations."""
        along = centred @ self.axes
        along -= self.origins
        along *= along
        return np.add.reduceat(along, self.starts, axis=1)

    def terms(self, centred: np.ndarray, group: int) -> np.ndarray:
        """(case, feature): what each feature adds to the squared distance in the group with this index."""
        own = self._axes_of_groups[group]
        along = centred @ self.axes[:, own] - self.origins[own]
        return np.asarray((along @ self.axes[:, own].T) * centred)

    @cached_property
    def _axes_of_groups(self) -> list[np.ndarray]:
        return np.split(np.arange(len(self.origins)), self.starts[1:])


def distinct_cases(features: np.ndarray) -> np.ndarray:
    """One of each set of cases (case, feature) that agree to about 3 % of the ranges, as one build's map does."""
    _, first = np.unique(features.round(1), axis=0, return_index=True)
    return np.asarray(features[np.sort(first)])


def correlated_groups(features: np.ndarray, is_operating: np.ndarray, owners: np.ndarray) -> list[np.ndarray]:
    """Groups of features that are correlated beyond chance, although they have different `owners` (feature,).

    These are such as the clearances that were always set alike, or a vane and the speed that it is scheduled with.
    """
    width = features.shape[1]
    correlation = np.abs(np.atleast_2d(np.corrcoef(features.T))).clip(max=1 - 1e-12)
    # The evidence is the number of builds, or of operating points, that move an input from its usual value.
    builds, points = distinct_cases(features * ~is_operating), distinct_cases(features * is_operating)
    moved = sum((cases != np.median(cases, axis=0)).sum(axis=0) for cases in (builds, points))
    freedom = np.maximum(np.minimum.outer(moved, moved) - 2, 1)
    chance = 2 * stdtr(freedom, -correlation * np.sqrt(freedom / (1 - correlation**2)))
    pairs = width * (width - 1) / 2
    is_linked = (chance * pairs < FALSE_ALARMS) & np.not_equal.outer(owners, owners)
    count, component = connected_components(is_linked, directed=False)
    groups = [np.flatnonzero(component == number) for number in range(count)]
    return [group for group in groups if len(group) > 1]


def _scaled_axes(cases: np.ndarray) -> np.ndarray:
    """The principal axes (feature, axis) of distinct cases (case, feature), scaled so that the limit is one."""
    squares = np.empty(cases.shape)
    fold_of_case = np.random.default_rng(0).permutation(len(cases)) % FOLDS
    for fold in np.unique(fold_of_case):
        held_out, others = cases[fold_of_case == fold], cases[fold_of_case != fold]
        squares[fold_of_case == fold] = ((held_out - others.mean(axis=0)) @ _principal_axes(others)) ** 2
    # The variances rise from one axis to the next, and whatever says otherwise is sampling noise.
    variances = isotonic_regression(squares.mean(axis=0)).x
    distances = np.sqrt((squares / (variances + RIDGE)).sum(axis=1))
    # A few cases, or a full grid of levels, have few distinct distances, all of them ordinary: hence the floor.
    free_axes = (variances / (variances + RIDGE)).sum()
    limit = max(HEADROOM * np.quantile(distances, 0.98), free_axes**0.5 + stdtrit(len(cases), 1 - FALSE_ALARMS))
    return np.asarray(_principal_axes(cases) / np.sqrt(variances + RIDGE) / limit)


def _principal_axes(cases: np.ndarray) -> np.ndarray:
    """(feature, axis), from the least variance to the most."""
    centred = cases - cases.mean(axis=0)
    return np.asarray(np.linalg.eigh(centred.T @ centred)[1])
