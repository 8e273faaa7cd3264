"""Which cases stay together, and which side of a split or fold they go to."""

from collections import Counter

import numpy as np

from cnnfd.data.cases import Cases

SHARES = {"train": 0.7, "validation": 0.2, "test": 0.1}
STRATA = 10
FEWEST_GROUPS = 5


def groups(cases: Cases, is_build: np.ndarray) -> np.ndarray:
    """A number for each case's group: the user's, or else its build's (the inputs marked in `is_build`).

    A build that alone varies some input, such as the only one with a map, cannot be held out whole: the
    rest would teach nothing about that input. Its cases stand singly, as do all when builds are few.
    """
    builds = np.unique(cases.values[:, is_build], axis=0, return_inverse=True)[1].ravel()
    sizes = Counter(builds.tolist())
    varies = np.ptp(cases.values, axis=0) > 0
    whole = {
        build
        for build, size in sizes.items()
        if len(sizes) >= FEWEST_GROUPS
        and (size == 1 or (np.ptp(cases.values[builds != build], axis=0) > 0)[varies].all())
    }
    points = np.unique(cases.values, axis=0, return_inverse=True)[1].ravel()  # repeats stay together
    keys = [
        f"named {name}" if name else f"build {build}" if build in whole else f"point {point}"
        for name, build, point in zip(cases.groups, builds, points, strict=True)
    ]
    return np.unique(keys, return_inverse=True)[1]


def stratified_order(features: np.ndarray, group: np.ndarray, seed: int) -> np.ndarray:
    """The groups, by tenths of the inputs' first principal component, and shuffled within each tenth."""
    centred = features - features.mean(axis=0)
    direction = np.linalg.svd(centred, full_matrices=False)[2][0]
    score = centred @ (direction * np.sign(direction[np.abs(direction).argmax()]))
    names, member = np.unique(group, return_inverse=True)
    ranked = names[np.argsort(np.bincount(member, score) / np.bincount(member), kind="stable")]
    random = np.random.default_rng(seed)
    return np.concatenate([random.permutation(stratum) for stratum in np.array_split(ranked, STRATA)])


def deal(order: np.ndarray, group: np.ndarray, shares: list[float]) -> np.ndarray:
    """Each case's pile. Group by group, the next goes to the pile that is furthest behind its share."""
    piles, held = np.full(len(group), -1), np.zeros(len(shares))
    for name in order:
        members = group == name
        pile = int(np.argmin((held + 0.5) / shares))
        piles[members] = pile
        held[pile] += members.sum()
    return piles


def folds(features: np.ndarray, group: np.ndarray, seed: int) -> list[np.ndarray]:
    """The cases of each cross-validation fold: ten, or five where cases are plenty and fits are slow."""
    count = min(10 if len(group) <= 200 else 5, len(np.unique(group)))
    piles = deal(stratified_order(features, group, seed), group, [1.0] * count)
    return [np.flatnonzero(piles == pile) for pile in range(count)]


def split(features: np.ndarray, group: np.ndarray, given: list[str], baseline: int, seed: int) -> np.ndarray:
    """'train', 'validation' or 'test' for each case: as given, else with its group, else 70/20/10.

    The baseline is trained on. A side that the user has chosen cases for gets no others, bar training.
    """
    sides = np.array(given, dtype=object)
    sides[baseline] = "train"
    for side in ("train", "validation"):
        sides[(sides == "") & np.isin(group, group[sides == side])] = side
    if "validation" not in sides and "" not in sides:
        sides[(sides == "train") & (group != group[baseline])] = ""
    names = [name for name in SHARES if name == "train" or name not in given]
    if any(given) and "test" in names:
        names.remove("test")
    free = sides == ""
    if free.any():
        order = stratified_order(features[free], group[free], seed)
        sides[free] = np.array(names)[deal(order, group[free], [SHARES[name] for name in names])]
    return sides
