"""The element sections of an unstructured CGNS zone. Their layout is found from their contents, not the version."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cnnfd.cfd.formats.cgns_tree import Node
from cnnfd.cfd.mesh import EDGES, Block, polyhedra, ragged
from cnnfd.cfd.stored import damaged
from cnnfd.errors import InputError

MIXED, NGON, NFACE = 20, 22, 23
# ElementType_t: its dimension, its nodes, and how many of those come first and are corners.
KINDS = {
    2: (0, 1, 1),
    **{3: (1, 2, 2), 4: (1, 3, 2)},
    **{5: (2, 3, 3), 6: (2, 6, 3), 7: (2, 4, 4), 8: (2, 8, 4), 9: (2, 9, 4)},
    **{10: (3, 4, 4), 11: (3, 10, 4), 12: (3, 5, 5), 13: (3, 14, 5), 21: (3, 13, 5)},
    **{14: (3, 6, 6), 15: (3, 15, 6), 16: (3, 18, 6), 17: (3, 8, 8), 18: (3, 20, 8), 19: (3, 27, 8)},
}
# Version 3.0 alone put PYRA_13 among the others, which moved those behind it.
VERSION_3_0 = {13: 21} | {code + 1: code for code in range(13, 21)}


@dataclass(frozen=True)
class Section:
    node: Node
    codes: dict[int, int]  # the file's element codes, where they are not the standard's

    @cached_property
    def numbers(self) -> range:
        extent = self.node.children("IndexRange_t").get("ElementRange")
        if extent is None or "ElementConnectivity" not in self.node.arrays():
            raise damaged("an element section lacks its range or its nodes")
        first, last = map(int, extent.value.ravel()[:2])
        if not 0 <= last + 1 - first <= self.node.arrays()["ElementConnectivity"].size:
            raise damaged("an element section's range does not fit its nodes")
        return range(first, last + 1)

    @cached_property
    def kind(self) -> int:
        code = int(self.node.value.ravel()[0])
        return self.codes.get(code, code)

    @property
    def connectivity(self) -> np.ndarray:
        return self.node.arrays()["ElementConnectivity"].read().ravel()

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each element's values start, and how many it has. In a MIXED section its code is just before."""
        count, values = len(self.numbers), self.connectivity
        if (offsets := self.node.arrays().get("ElementStartOffset")) is not None:
            bounds = offsets.read().ravel().astype(np.int64)
            if len(bounds) != count + 1 or bounds[0] != 0 or bounds[-1] > len(values) or (np.diff(bounds) < 1).any():
                raise damaged("the elements' offsets do not fit their nodes")
            return bounds[:-1] + (self.kind == MIXED), np.diff(bounds) - (self.kind == MIXED)
        return _prefixed(values, count, (lambda code: self._kind_of(code)[1]) if self.kind == MIXED else int)

    def groups(self) -> Iterator[tuple[int, np.ndarray | range, np.ndarray]]:
        """Elements of one kind at a time: their dimension, their numbers, and their corners (element, corner)."""
        values, first = self.connectivity, self.numbers.start
        if self.kind == NGON:
            yield from ((2, first + which, nodes) for which, nodes in ragged(values, *self.runs()))
        elif self.kind == MIXED:
            starts = self.runs()[0]
            codes = values[starts - 1]
            for code in np.unique(codes):
                (dimension, _, corners), which = self._kind_of(int(code)), np.flatnonzero(codes == code)
                ((_, nodes),) = ragged(values, starts[which], np.full(len(which), corners))
                yield dimension, first + which, nodes
        elif self.kind != NFACE and len(self.numbers):
            dimension, width, corners = self._kind_of(int(self.node.value.ravel()[0]))
            if len(values) != width * len(self.numbers):
                raise damaged("an element section's size does not fit its kind")
            yield dimension, self.numbers, values.reshape(-1, width)[:, :corners]

    def _kind_of(self, code: int) -> tuple[int, int, int]:
        if self.codes.get(code, code) not in KINDS:
            raise InputError(f"it has elements of type {code}, above second order or unknown. Export linear ones")
        return KINDS[self.codes.get(code, code)]


def _prefixed(values: np.ndarray, count: int, length_of: Callable[[int], int]) -> tuple[np.ndarray, np.ndarray]:
    """Each element follows a number that gives its length. Like elements come in runs, which are taken whole."""
    starts, lengths = np.empty((2, count), np.int64)
    done, position, ahead = 0, 0, 4
    while done < count:
        if position >= len(values) or (length := length_of(prefix := int(values[position]))) < 1:
            raise damaged("an element section is shorter than its range")
        alike = values[position :: length + 1][: min(ahead, count - done)] == prefix
        run = len(alike) if alike.all() else int(alike.argmin())
        starts[done : done + run], lengths[done : done + run] = position + 1 + (length + 1) * np.arange(run), length
        done, position, ahead = done + run, position + run * (length + 1), 2 * run + 2
    return starts, lengths


def sections_of(zone: Node, version: float) -> dict[str, Section]:
    codes = VERSION_3_0 if 2.999 < version < 3.099 else {}
    return {name: Section(node, codes) for name, node in zone.children("Elements_t").items()}


def blocks_of(sections: list[Section], dimension: int, cell_count: int) -> list[Block]:
    """The cells. Their values are in the order of their numbers, whatever boundary faces come between."""
    if dimension == 3 and any(section.kind == NGON for section in sections):
        return _polyhedra(sections, cell_count)
    groups = [(numbers, nodes) for one in sections for own, numbers, nodes in one.groups() if own == dimension]
    if sum(len(nodes) for _, nodes in groups) != cell_count:
        raise damaged(f"a zone of {cell_count} cells has {sum(len(nodes) for _, nodes in groups)} in its sections")
    places = _places([numbers for numbers, _ in groups])
    return [
        Block(own, nodes, EDGES[nodes.shape[1]] if dimension == 3 else None, 1)
        for own, (_, nodes) in zip(places, groups, strict=True)
    ]


def _places(numbers: list[np.ndarray | range]) -> list[np.ndarray | range]:
    """Each element's rank among all of these."""
    if all(isinstance(own, range) for own in numbers):
        before = [sum(len(other) for other in numbers if other[0] < own[0]) for own in numbers]
        return [range(start, start + len(own)) for start, own in zip(before, numbers, strict=True)]
    arrays = [np.arange(own.start, own.stop) if isinstance(own, range) else own for own in numbers]
    ordered = np.sort(np.concatenate(arrays))
    return [np.searchsorted(ordered, own) for own in arrays]


def _polyhedra(sections: list[Section], cell_count: int) -> list[Block]:
    ordered = sorted(sections, key=lambda section: section.numbers.start)
    polygons, solids = ([section for section in ordered if section.kind == kind] for kind in (NGON, NFACE))
    numbers = np.concatenate([np.arange(one.numbers.start, one.numbers.stop) for one in polygons])
    nodes = [one.connectivity for one in polygons]
    shifts = np.cumsum([0, *map(len, nodes)])
    runs = [one.runs() for one in polygons]
    starts = np.concatenate([own + shift for (own, _), shift in zip(runs, shifts, strict=False)])
    pairs, done = [], 0
    for section in solids:
        for which, faces in ragged(section.connectivity, *section.runs()):
            pairs.append([(done + which).repeat(faces.shape[1]), np.searchsorted(numbers, np.abs(faces.ravel()))])
        done += len(section.numbers)
    if not solids:
        if not all("ParentElements" in one.node.arrays() for one in polygons):
            raise InputError("its polygons have neither NFACE cells nor ParentElements. Export it with one of them")
        parents = np.concatenate(
            [one.node.arrays()["ParentElements"].read().reshape(2, -1) for one in polygons], axis=1
        )
        distinct, cells = np.unique(parents[parents > 0], return_inverse=True)
        pairs, done = [[cells, np.nonzero(parents > 0)[1]]], len(distinct)
    if done != cell_count or not pairs:
        raise damaged(f"a zone of {cell_count} cells has {done} in its sections")
    lengths = np.concatenate([own for _, own in runs])
    cells, faces = np.concatenate(pairs, axis=1)
    return polyhedra(np.concatenate(nodes), starts, lengths, cells, faces, first_node=1)


def nodes_of_elements(sections: list[Section], wanted: np.ndarray) -> np.ndarray:
    found = [np.zeros(0, int)]
    for section in sections:
        if ((wanted >= section.numbers.start) & (wanted < section.numbers.stop)).any():
            found += [nodes[np.isin(numbers, wanted)].ravel() for _, numbers, nodes in section.groups()]
    return np.unique(np.concatenate(found)) - 1
