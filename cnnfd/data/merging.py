"""Joining datasets, and making them small enough to keep."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from cnnfd.data.cases import Cases
from cnnfd.data.dataset import Dataset
from cnnfd.errors import InputError, listing

MANTISSA = 23


def merged(datasets: list[Dataset], moved_planes: bool) -> tuple[list[Dataset], Cases]:
    """What each dataset adds to those before it, and all of those cases."""
    first, parts, values = datasets[0], [], []
    names = [name.lower() for name in first.cases.names]
    known: dict[str, tuple[Dataset, bytes]] = {}
    for dataset in datasets:
        dataset.require_cfd()
        dataset.require_layout(first.machine, str(first.path))
        if not moved_planes:
            cure = ", or pass --moved-planes if its geometry differs"
            dataset.require_planes(first.machine, first.annulus, str(first.path), cure)
        own = [name.lower() for name in dataset.cases.names]
        if odd := sorted(set(own) ^ set(names)):
            raise InputError(
                f"{dataset.path}: only one of it and {first.path} has {listing(odd)}. Add the column to the other's "
                "table, with the value that its cases had, and pre-process that again"
            )
        ordered, new = dataset.cases.values[:, [own.index(name) for name in names]], []
        for row, label in enumerate(dataset.cases.labels):
            content = ordered[row].tobytes() + dataset.integrals[row].tobytes()
            if label not in known:
                known[label] = dataset, content
                new.append(row)
            elif known[label][1] != content:
                raise InputError(
                    f"{dataset.path}: its case '{label}' differs from the one in {known[label][0].path}. "
                    "Relabel one in its table, and pre-process that again"
                )
        parts.append(dataset.take(new))
        values.append(ordered[new])
    every = [part.cases for part in parts]
    notes = {
        name: [note for cases in every for note in cases.notes.get(name, [""] * len(cases))]
        for name in dict.fromkeys(name for cases in every for name in cases.notes)
    }
    splits, groups = ([text for cases in every for text in getattr(cases, key)] for key in ("splits", "groups"))
    return parts, Cases(list(known), first.cases.names, np.concatenate(values), splits, groups, notes)


def matching(labels: list[str], patterns: Sequence[str]) -> np.ndarray:
    found = np.zeros(len(labels), bool)
    for pattern in patterns:
        # A misspelt pattern would leave test cases in a training set.
        if not any(own := [label == pattern or fnmatchcase(label, pattern) for label in labels]):
            raise InputError(f"no case's label matches '{pattern}'. They are {listing(labels, 6)}")
        found |= own
    return found


def chosen(labels: list[str], keep: Sequence[str], drop: Sequence[str], count: int | None, seed: int) -> np.ndarray:
    """For each label, whether it is taken."""
    rows = np.flatnonzero((matching(labels, keep) if keep else True) & ~matching(labels, drop))
    if not len(rows):
        raise InputError("--drop leaves no case. Correct it")
    shuffled = [rows[0], *np.random.default_rng(seed).permutation(rows[1:])]
    return np.isin(np.arange(len(labels)), shuffled[:count])


def rounded(values: np.ndarray, bits: int | None) -> np.ndarray:
    """To the nearest float32 whose mantissa ends in zeros after `bits`: a relative error of 2^-(bits + 1)."""
    if bits is None or bits >= MANTISSA:
        return values
    step = np.uint32(1 << (MANTISSA - bits))
    return ((values.view(np.uint32) + step // 2) & ~(step - np.uint32(1))).view(np.float32)
