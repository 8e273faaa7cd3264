"""The element sections of an unstructured CGNS zone. Their layout is found from their contents, not the version."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cnnfd.cfd.formats.cgns_tree import Node
from cnnfd.cfd.lazy_array import damaged_file
from cnnfd.cfd.mesh.cells import EDGES
from cnnfd.cfd.mesh.unstructured import ElementGroup, polyhedra, runs_by_length
from cnnfd.errors import InputError


class ElementShape(NamedTuple):
    """What one of the standard's element types is made of. Its corners come first among its nodes."""

    dimension: int
    nodes: int
    corners: int


# The numbers are those of the standard's ElementType_t.
MIXED, NGON, NFACE = 20, 22, 23
SHAPES = {
    2: ElementShape(0, 1, 1),  # NODE
    3: ElementShape(1, 2, 2),  # BAR_2
    4: ElementShape(1, 3, 2),  # BAR_3
    5: ElementShape(2, 3, 3),  # TRI_3
    6: ElementShape(2, 6, 3),  # TRI_6
    7: ElementShape(2, 4, 4),  # QUAD_4
    8: ElementShape(2, 8, 4),  # QUAD_8
    9: ElementShape(2, 9, 4),  # QUAD_9
    10: ElementShape(3, 4, 4),  # TETRA_4
    11: ElementShape(3, 10, 4),  # TETRA_10
    12: ElementShape(3, 5, 5),  # PYRA_5
    13: ElementShape(3, 14, 5),  # PYRA_14
    14: ElementShape(3, 6, 6),  # PENTA_6
    15: ElementShape(3, 15, 6),  # PENTA_15
    16: ElementShape(3, 18, 6),  # PENTA_18
    17: ElementShape(3, 8, 8),  # HEXA_8
    18: ElementShape(3, 20, 8),  # HEXA_20
    19: ElementShape(3, 27, 8),  # HEXA_27
    21: ElementShape(3, 13, 5),  # PYRA_13
}
FACE_TYPES = {code for code, shape in SHAPES.items() if shape.dimension == 2}
# Version 3.0 alone put PYRA_13 among the others, which moved those behind it.
VERSION_3_0 = {13: 21} | {code + 1: code for code in range(13, 21)}


@dataclass(frozen=True)
class Section:
    """One Elements_t node, which holds a consecutive range of a zone's elements."""

    node: Node
    codes: dict[int, int]  # the standard's element type for each of the file's that differs from it

    @cached_property
    def numbers(self) -> range:
        """The elements' numbers, which count from 1 through all of the zone's sections."""
        extent = self.node.children("IndexRange_t").get("ElementRange")
        if extent is None or "ElementConnectivity" not in self.node.arrays():
            raise damaged_file("an element section lacks its range or its nodes")
        first, last = map(int, extent.value.ravel()[:2])
        if not 0 <= last + 1 - first <= self.node.arrays()["ElementConnectivity"].size:
            raise damaged_file("an element section's range does not fit its nodes")
        return range(first, last + 1)

    @cached_property
    def element_type(self) -> int:
        """The section's element type, as the current standard numbers it."""
        code = int(self.node.value.ravel()[0])
        return self.codes.get(code, code)

    @property
    def connectivity(self) -> np.ndarray:
        """The flat array that lists every element's nodes, or for NFACE its faces."""
        return self.node.arrays()["ElementConnectivity"].read().ravel()

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return where each element starts in `connectivity`, and how many values it has, each as (element,).

        This is for MIXED, NGON and NFACE sections. In a MIXED one, an element's type is just before its start.
        """
        count, values = len(self.numbers), self.connectivity
        offsets = self.node.arrays().get("ElementStartOffset")
        if offsets is not None:
            bounds = offsets.read().ravel().astype(np.int64)
            if len(bounds) != count + 1 or bounds[0] != 0 or bounds[-1] > len(values) or (np.diff(bounds) < 1).any():
                raise damaged_file("the elements' offsets do not fit their nodes")
            starts, lengths = bounds[:-1], np.diff(bounds)
            if self.element_type == MIXED:
                return starts + 1, lengths - 1
            return starts, lengths
        # Files without offsets put a number before each element: its type if MIXED, or else its length.
        if self.element_type == MIXED:
            return _prefixed_runs(values, count, lambda code: self._shape_of(code).nodes)
        return _prefixed_runs(values, count, lambda length: length)

    def groups(self) -> Iterator[tuple[int, np.ndarray | range, np.ndarray]]:
        """Yield the elements one type at a time: their dimension, their numbers and their corners (element, corner).

        Elements and nodes count from 1. An NFACE section lists faces and not nodes, so it yields nothing.
        """
        values, first = self.connectivity, self.numbers.start
        if self.element_type == NGON:
            for indices, nodes in runs_by_length(values, *self.runs()):
                yield 2, first + indices, nodes
        elif self.element_type == MIXED:
            starts, _ = self.runs()
            codes = values[starts - 1]
            for code in np.unique(codes):
                shape = self._shape_of(int(code))
                indices = np.flatnonzero(codes == code)
                _, nodes = next(runs_by_length(values, starts[indices], np.full(len(indices), shape.corners)))
                yield shape.dimension, first + indices, nodes
        elif self.element_type != NFACE and len(self.numbers):
            shape = self._shape_of(int(self.node.value.ravel()[0]))
            if len(values) != shape.nodes * len(self.numbers):
                raise damaged_file("an element section's size does not fit its type")
            yield shape.dimension, self.numbers, values.reshape(-1, shape.nodes)[:, : shape.corners]

    def _shape_of(self, code: int) -> ElementShape:
        element_type = self.codes.get(code, code)
        if element_type not in SHAPES:
            raise InputError(
                f"it has elements of type {code}, which is unknown or above second order. Export linear elements"
            )
        return SHAPES[element_type]


def _prefixed_runs(values: np.ndarray, count: int, length_of: Callable[[int], int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and lengths of `count` elements, each of which follows a prefix that gives its length.

    Stepping through the elements one by one would be slow. Like elements come together, so each step looks ahead
    and takes all those with the same prefix.
    """
    starts, lengths = np.empty((2, count), np.int64)
    done = position = 0
    look_ahead = 4
    while done < count:
        if position >= len(values):
            raise damaged_file("an element section is shorter than its range")
        prefix = int(values[position])
        length = length_of(prefix)
        if length < 1:
            raise damaged_file("an element section is shorter than its range")
        stride = length + 1
        is_alike = values[position::stride][: min(look_ahead, count - done)] == prefix
        taken = len(is_alike) if is_alike.all() else int(is_alike.argmin())
        starts[done : done + taken] = position + 1 + stride * np.arange(taken)
        lengths[done : done + taken] = length
        done += taken
        position += taken * stride
        look_ahead = 2 * taken + 2
    return starts, lengths


def sections_of(zone: Node, version: float) -> dict[str, Section]:
    """Return a Zone_t node's element sections by name, given the `version` of the library that wrote it."""
    codes = VERSION_3_0 if 2.999 < version < 3.099 else {}
    return {name: Section(node, codes) for name, node in zone.children("Elements_t").items()}


def cells_of(sections: list[Section], dimension: int, cell_count: int) -> list[ElementGroup]:
    """Return a zone's cells, which are its elements of the given `dimension`, having checked their number.

    Values at the cells are in the order of the cells' element numbers, whatever boundary faces come between.
    """
    if dimension == 3 and any(section.element_type == NGON for section in sections):
        return _polyhedral_cells(sections, cell_count)
    numbers, corners = [], []
    for section in sections:
        for group_dimension, group_numbers, group_corners in section.groups():
            if group_dimension == dimension:
                numbers.append(group_numbers)
                corners.append(group_corners)
    found = sum(map(len, corners))
    if found != cell_count:
        raise damaged_file(f"a zone of {cell_count} cells has {found} in its sections")
    return [
        ElementGroup(ranks, nodes, EDGES[nodes.shape[1]] if dimension == 3 else None, first_node=1)
        for ranks, nodes in zip(_ranks(numbers), corners, strict=True)
    ]


def _ranks(numbers: list[np.ndarray | range]) -> list[np.ndarray | range]:
    """Replace each group's element numbers by their ranks among those of all the groups."""
    if all(isinstance(group, range) for group in numbers):
        starts = [sum(len(other) for other in numbers if other[0] < group[0]) for group in numbers]
        return [range(start, start + len(group)) for start, group in zip(starts, numbers, strict=True)]
    arrays = [np.arange(group.start, group.stop) if isinstance(group, range) else group for group in numbers]
    ordered = np.sort(np.concatenate(arrays))
    return [np.searchsorted(ordered, group) for group in arrays]


def _polyhedral_cells(sections: list[Section], cell_count: int) -> list[ElementGroup]:
    """Build cells from NGON sections, which list each face's nodes, and the cells that those faces bound."""
    ordered = sorted(sections, key=lambda section: section.numbers.start)
    face_sections = [section for section in ordered if section.element_type == NGON]
    cell_sections = [section for section in ordered if section.element_type == NFACE]

    nodes, starts, lengths = [], [], []
    offset = 0
    for section in face_sections:
        section_starts, section_lengths = section.runs()
        nodes.append(section.connectivity)
        starts.append(section_starts + offset)
        lengths.append(section_lengths)
        offset += len(nodes[-1])

    if cell_sections:
        pairs, found = _pairs_from_nface(face_sections, cell_sections)
    else:
        pairs, found = _pairs_from_parents(face_sections)
    if found != cell_count or not pairs:
        raise damaged_file(f"a zone of {cell_count} cells has {found} in its sections")
    cells, faces = np.concatenate(pairs, axis=1)
    return polyhedra(np.concatenate(nodes), np.concatenate(starts), np.concatenate(lengths), cells, faces, first_node=1)


def _pairs_from_nface(face_sections: list[Section], cell_sections: list[Section]) -> tuple[list[list[np.ndarray]], int]:
    """Return batches of [cells, faces] in which each face bounds its cell, and the number of cells."""
    face_numbers = np.concatenate([np.arange(one.numbers.start, one.numbers.stop) for one in face_sections])
    pairs = []
    cell_count = 0
    for section in cell_sections:
        for indices, faces in runs_by_length(section.connectivity, *section.runs()):
            cells = (cell_count + indices).repeat(faces.shape[1])
            # The sign of a face's number is only its orientation.
            pairs.append([cells, np.searchsorted(face_numbers, np.abs(faces.ravel()))])
        cell_count += len(section.numbers)
    return pairs, cell_count


def _pairs_from_parents(face_sections: list[Section]) -> tuple[list[list[np.ndarray]], int]:
    """Return the same as `_pairs_from_nface`, from the cell on each side of each face. Zero stands for none."""
    if not all("ParentElements" in section.node.arrays() for section in face_sections):
        raise InputError("its polygons have neither NFACE cells nor ParentElements. Export it with one of them")
    parts = [section.node.arrays()["ParentElements"].read().reshape(2, -1) for section in face_sections]
    parents = np.concatenate(parts, axis=1)
    distinct, cells = np.unique(parents[parents > 0], return_inverse=True)
    _, faces = np.nonzero(parents > 0)
    return [[cells, faces]], len(distinct)


def nodes_of_elements(sections: list[Section], wanted: np.ndarray) -> np.ndarray:
    """Return the distinct corner nodes, counting from 0, of the elements whose numbers in the file are `wanted`."""
    found = [np.zeros(0, int)]
    for section in sections:
        if ((wanted >= section.numbers.start) & (wanted < section.numbers.stop)).any():
            found += [nodes[np.isin(numbers, wanted)].ravel() for _, numbers, nodes in section.groups()]
    return np.unique(np.concatenate(found)) - 1
