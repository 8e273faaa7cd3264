"""Dividing cases into training, validation and test sets, or into folds, while keeping related cases together."""

from collections import Counter

import numpy as np

from cnnfd.data.cases import Cases

SHARES = {"train": 0.7, "validation": 0.2, "test": 0.1}
STRATA = 10
FEWEST_GROUPS = 5
FOLDS_OF_FEW, FOLDS_OF_MANY = 10, 5
MOST_CASES_OF_FEW, MOST_GROUPS_OF_FEW = 150, 60


def groups(cases: Cases, is_build: np.ndarray) -> np.ndarray:
    """Return a group number for each case, with the shape (case,). A group is always held out whole.

    `is_build` (input,) marks the inputs that describe a build. A case's group is the one that the user named, or
    else its build. There are two exceptions, in which only exact repeats of a case stay together: when there are
    fewer than FEWEST_GROUPS builds, and for a build that alone varies some input, such as the only build with a map.
    Holding that build out would leave nothing to learn that input from.
    """
    builds = _number_distinct_rows(cases.values[:, is_build])
    points = _number_distinct_rows(cases.values)
    kept_whole = _builds_kept_whole(cases.values, builds)
    keys = []
    for name, build, point in zip(cases.groups, builds, points, strict=True):
        if name:
            keys.append(f"named {name}")
        elif build in kept_whole:
            keys.append(f"build {build}")
        else:
            keys.append(f"point {point}")
    _, numbers = np.unique(keys, return_inverse=True)
    return numbers


def _number_distinct_rows(values: np.ndarray) -> np.ndarray:
    _, numbers = np.unique(values, axis=0, return_inverse=True)
    return numbers.ravel()


def _builds_kept_whole(values: np.ndarray, builds: np.ndarray) -> set[int]:
    sizes = Counter(builds.tolist())
    if len(sizes) < FEWEST_GROUPS:
        return set()
    varies = np.ptp(values, axis=0) > 0

    def others_vary_every_input(build: int) -> bool:
        varies_in_others = np.ptp(values[builds != build], axis=0) > 0
        return bool(varies_in_others[varies].all())

    return {build for build, size in sizes.items() if size == 1 or others_vary_every_input(build)}


def stratified_order(features: np.ndarray, group: np.ndarray, seed: int) -> np.ndarray:
    """Return the distinct group numbers in an order that spreads every set over the range of the inputs.

    `features` (case, input) holds scaled inputs, and `group` (case,) the group numbers. The groups are sorted along
    the features' first principal component, cut into STRATA strata, and shuffled within each stratum.
    """
    centred = features - features.mean(axis=0)
    direction = np.linalg.svd(centred, full_matrices=False).Vh[0]
    # A singular vector's sign is arbitrary, so it is fixed here to give the same split on every computer.
    direction = direction * np.sign(direction[np.abs(direction).argmax()])
    numbers, member_of = np.unique(group, return_inverse=True)
    mean_score = np.bincount(member_of, centred @ direction) / np.bincount(member_of)
    ranked = numbers[np.argsort(mean_score, kind="stable")]
    random = np.random.default_rng(seed)
    return np.concatenate([random.permutation(stratum) for stratum in np.array_split(ranked, STRATA)])


def assign_to_sets(order: np.ndarray, group: np.ndarray, shares: list[float]) -> np.ndarray:
    """Return the index in `shares` of the set that each case goes to, with the shape (case,).

    The groups are taken in `order`, and each goes to the set that is furthest behind its share of the cases.
    """
    sets = np.full(len(group), -1)
    sizes = np.zeros(len(shares))
    for number in order:
        members = group == number
        chosen = int(np.argmin((sizes + 0.5) / shares))
        sets[members] = chosen
        sizes[chosen] += members.sum()
    return sets


def folds(features: np.ndarray, group: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return the indices of the cases in each cross-validation fold, given features (case, input) and groups (case,).

    There are ten folds, or five where there are many cases and fits are slow, but never more folds than groups.
    """
    group_count = len(np.unique(group))
    has_few = len(group) <= MOST_CASES_OF_FEW and group_count <= MOST_GROUPS_OF_FEW
    count = min(FOLDS_OF_FEW if has_few else FOLDS_OF_MANY, group_count)
    sets = assign_to_sets(stratified_order(features, group, seed), group, [1.0] * count)
    return [np.flatnonzero(sets == fold) for fold in range(count)]


def split(features: np.ndarray, group: np.ndarray, given: list[str], baseline: int, seed: int) -> np.ndarray:
    """Return 'train', 'validation' or 'test' for each case, with the shape (case,).

    `given` is the user's choice for each case, or an empty string. The case at the index `baseline` is always
    trained on. A case with no choice follows its group into training or validation, and the rest are divided by
    SHARES. Validation gets none of those if the user chose cases for it, and test gets none if the user chose any.
    """
    sides = np.array(given, dtype=object)
    sides[baseline] = "train"
    for side in ("train", "validation"):
        shares_a_group = np.isin(group, group[sides == side])
        sides[(sides == "") & shares_a_group] = side
    if "validation" not in sides and "" not in sides:
        # Training needs validation cases, so the training cases are divided again.
        sides[(sides == "train") & (group != group[baseline])] = ""

    open_sides = ["train"]
    if "validation" not in given:
        open_sides.append("validation")
    if not any(given):
        open_sides.append("test")
    is_free = sides == ""
    if is_free.any():
        order = stratified_order(features[is_free], group[is_free], seed)
        sets = assign_to_sets(order, group[is_free], [SHARES[side] for side in open_sides])
        sides[is_free] = np.array(open_sides)[sets]
    return sides
