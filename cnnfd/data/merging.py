"""Joining datasets, and making them small enough to keep."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from cnnfd.data.cases import Cases
from cnnfd.data.dataset import Dataset
from cnnfd.errors import InputError, listing

MANTISSA = 23  # bits, in a float32


def merged(datasets: list[Dataset], moved_planes: bool) -> tuple[list[Dataset], Cases]:
    """Returns each dataset without the cases that an earlier one has too, and the table of all the cases together.

    It refuses datasets of different machines or inputs, and two different cases that have one label. Unless
    `moved_planes` is true, the planes of all the datasets must also lie in the same places.
    """
    first = datasets[0]
    parts, values = [], []
    seen: dict[str, tuple[Dataset, bytes]] = {}  # by label: where a case was first found, and its numbers
    for dataset in datasets:
        _require_same_machine(dataset, first, moved_planes)
        inputs = _inputs_in_order_of(first, dataset)
        new_rows = []
        for row, label in enumerate(dataset.cases.labels):
            content = inputs[row].tobytes() + dataset.integrals[row].tobytes()
            if label not in seen:
                seen[label] = dataset, content
                new_rows.append(row)
                continue
            earlier_dataset, earlier_content = seen[label]
            if content != earlier_content:
                raise InputError(
                    f"{dataset.path}: its case '{label}' differs from the one in {earlier_dataset.path}. "
                    "Relabel one in its table, and pre-process that again"
                )
        parts.append(dataset.take(new_rows))
        values.append(inputs[new_rows])

    tables = [part.cases for part in parts]
    splits = [split for cases in tables for split in cases.splits]
    groups = [group for cases in tables for group in cases.groups]
    return parts, Cases(list(seen), first.cases.names, np.concatenate(values), splits, groups, _joined_notes(tables))


def _require_same_machine(dataset: Dataset, first: Dataset, moved_planes: bool) -> None:
    dataset.require_cfd()
    dataset.require_layout(first.machine, str(first.path))
    if not moved_planes:
        cure = ", or pass --moved-planes if its geometry differs"
        dataset.require_planes(first.machine, first.annulus, str(first.path), cure)


def _inputs_in_order_of(first: Dataset, dataset: Dataset) -> np.ndarray:
    """Returns the inputs of `dataset`, shaped (case, input), with the columns in the order of `first`."""
    wanted = [name.lower() for name in first.cases.names]
    own = [name.lower() for name in dataset.cases.names]
    in_only_one = sorted(set(own) ^ set(wanted))
    if in_only_one:
        raise InputError(
            f"{dataset.path}: only one of this dataset and {first.path} has {listing(in_only_one)}. Add the column "
            "to the other's table, with the value that its cases had, and pre-process that again"
        )
    return dataset.cases.values[:, [own.index(name) for name in wanted]]


def _joined_notes(tables: list[Cases]) -> dict[str, list[str]]:
    """Returns every column of notes that any table has. It is blank for the cases of the others."""
    notes: dict[str, list[str]] = {name: [] for cases in tables for name in cases.notes}
    for name, column in notes.items():
        for cases in tables:
            column.extend(cases.notes.get(name, [""] * len(cases)))
    return notes


def matching(labels: list[str], patterns: Sequence[str]) -> np.ndarray:
    """Returns whether each label matches any of the patterns, in which * and ? are wildcards."""
    found = np.zeros(len(labels), bool)
    for pattern in patterns:
        matches = [label == pattern or fnmatchcase(label, pattern) for label in labels]
        if not any(matches):  # a misspelt pattern would leave test cases in a training set
            raise InputError(f"no case's label matches '{pattern}'. The labels are {listing(labels, 6)}")
        found |= matches
    return found


def chosen(labels: list[str], keep: Sequence[str], drop: Sequence[str], count: int | None, seed: int) -> np.ndarray:
    """Returns whether each label is taken: it matches `keep`, if that is given, and does not match `drop`.

    With a `count`, only the first of those cases and `count` - 1 others at random are taken.
    """
    is_wanted = matching(labels, keep) if keep else np.ones(len(labels), bool)
    rows = np.flatnonzero(is_wanted & ~matching(labels, drop))
    if len(rows) == 0:
        raise InputError("--drop leaves no case. Give it patterns that match fewer labels")
    shuffled = [rows[0], *np.random.default_rng(seed).permutation(rows[1:])]
    return np.isin(np.arange(len(labels)), shuffled[:count])


def rounded(values: np.ndarray, bits: int | None) -> np.ndarray:
    """Rounds a float32 array to `bits` bits of mantissa, so that it compresses well. None leaves it as it is.

    The relative error is at most 2^-(bits + 1).
    """
    if bits is None or bits >= MANTISSA:
        return values
    # Treated as integers, the numbers are rounded by adding half a step and clearing the bits below the step.
    step = np.uint32(1 << (MANTISSA - bits))
    kept_bits = ~(step - np.uint32(1))
    return ((values.view(np.uint32) + step // 2) & kept_bits).view(np.float32)
