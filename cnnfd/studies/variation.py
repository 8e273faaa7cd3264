"""Drawing cases from where a model was trained, keeping together the inputs that its data cannot tell apart."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from cnnfd.surrogate.model import Model

LEAST_VARIANCE = 0.005  # of a combination of inputs, each of unit variance, that the data still resolves
LEAST_LINK = 0.02
TOGETHER = " + "


def input_groups(model: Model) -> list[np.ndarray]:
    """The varied inputs, singly or, if some combination of them hardly varied in training, together."""
    features = model.training_features
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    energies, vectors = np.linalg.eigh(standard.T @ standard / len(standard))
    unseen = vectors[:, energies < LEAST_VARIANCE]
    count, group = connected_components(np.abs(unseen @ unseen.T) > LEAST_LINK, directed=False)
    learnt = np.flatnonzero(model.inputs.learnt)
    return [learnt[group == number] for number in range(count)]


def named_groups(model: Model) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The inputs that can be told apart, and the rows that can, each by its name."""
    groups, names, owners = input_groups(model), np.array(model.inputs.names), np.array(model.rows_of_inputs)
    members = np.array([np.isin(owners, owners[group]) for group in groups])
    count, joined = connected_components(members @ members.T, directed=False)
    rows = [np.concatenate([g for g, own in zip(groups, joined, strict=True) if own == n]) for n in range(count)]
    by_input = {TOGETHER.join(names[group]): group for group in groups}
    return by_input, {TOGETHER.join(dict.fromkeys(owners[group])): group for group in rows}


def evident_groups(model: Model) -> list[np.ndarray]:
    """As `input_groups`, less those that only look related for want of cases."""
    groups, is_operating = [], ~model.is_build_input
    for group in input_groups(model):
        known = np.unique(model.training_inputs[:, group], axis=0)
        rank = np.linalg.matrix_rank((known - known.mean(axis=0)) / (np.ptp(known, axis=0) + 1e-300), rtol=1e-4)
        is_chance = len(known) < 2 * len(group) and rank == min(len(group), len(known) - 1)
        # A few settings that recur with the operating point are a vane schedule.
        is_scheduled = 2 * len(known) <= len(model.training_inputs) and is_operating[group].any()
        groups += list(group[:, None]) if is_chance and not is_scheduled else [group]
    return groups


def drawn(model: Model, groups: list[np.ndarray], unit: np.ndarray, base: np.ndarray) -> np.ndarray:
    """(case, input), from (case, group) in the unit cube. A single input fills its range evenly.

    A group takes a training case's values, since between them it may never have been.
    """
    values = np.tile(base, (len(unit), 1))
    seen = model.inputs.at_inlet(model.training_inputs, base[-2:])
    for group, share in zip(groups, unit.T, strict=True):
        if len(group) == 1:
            values[:, group] = seen[:, group].min() + share[:, None] * np.ptp(seen[:, group])
        else:
            known = np.unique(seen[:, group], axis=0)
            values[:, group] = known[(share * len(known)).astype(int)]
    return values
