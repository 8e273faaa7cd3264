"""Meshes, and picking out the few cells that lie near a station without reading the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np

from cnnfd.cfd.stored import damaged

CELLS_AT_ONCE = 1 << 16


def _ring(*corners: int) -> list[tuple[int, int]]:
    return list(zip(corners, (*corners[1:], corners[0]), strict=True))


# Each kind of cell's edges, by its number of corners. CGNS and VTK order the corners alike.
EDGES = {
    4: np.array([*_ring(0, 1, 2), (0, 3), (1, 3), (2, 3)]),
    5: np.array([*_ring(0, 1, 2, 3), (0, 4), (1, 4), (2, 4), (3, 4)]),
    6: np.array([*_ring(0, 1, 2), *_ring(3, 4, 5), (0, 3), (1, 4), (2, 5)]),
    8: np.array([*_ring(0, 1, 2, 3), *_ring(4, 5, 6, 7), (0, 4), (1, 5), (2, 6), (3, 7)]),
}
SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
CUBE = [(layer, *corner) for layer, corner in product((0, 1), SQUARE)]


class Cells(NamedTuple):
    """Cells of one kind, or faces if there are no edges."""

    numbers: np.ndarray  # (cell,): where each one's values are, if the solution is at the cells
    corners: np.ndarray  # (corner, cell): indices into a Selection's nodes
    edges: np.ndarray | None  # (edge, 2): pairs of corners


class Selection(NamedTuple):
    nodes: np.ndarray
    blocks: list[Cells]


class Search(Protocol):
    """A station as one zone sees it."""

    @property
    def band(self) -> tuple[float, float]:
        """The axial positions between which it lies, tolerance included."""

    def sides(self, nodes: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Which nodes are not clearly behind it, and not clearly before. `nodes` picks from a coordinate."""


@dataclass(frozen=True)
class Structured:
    shape: tuple[int, ...]  # of the nodes

    @property
    def is_volume(self) -> bool:
        return sum(size > 1 for size in self.shape) == 3

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return tuple(max(size - 1, 1) for size in self.shape)

    @property
    def cell_count(self) -> int:
        return int(np.prod(self.cell_shape))

    def samples(self) -> np.ndarray:
        """A few nodes from all over it."""
        steps = np.ix_(*(np.unique(np.linspace(0, size - 1, 5).astype(int)) for size in self.shape))
        return np.ravel_multi_index(steps, self.shape).ravel()

    def sides(self) -> Iterator[np.ndarray]:
        """The nodes of each of a block's faces."""
        for direction, size in enumerate(self.shape):
            for end in (0, size - 1):
                yield self.nodes_in(
                    [slice(end, end + 1) if d == direction else slice(0, n) for d, n in enumerate(self.shape)]
                )

    def nodes_in(self, box: Sequence[slice]) -> np.ndarray:
        return _numbers(box, self.shape)

    def faces(self) -> Selection:
        nodes = np.arange(np.prod(self.shape)).reshape([size for size in self.shape if size > 1] or [1])
        if nodes.ndim != 2:
            return Selection(nodes.ravel(), [])
        corners = np.stack([nodes[a : len(nodes) - 1 + a, b : nodes.shape[1] - 1 + b].ravel() for a, b in SQUARE])
        return Selection(nodes.ravel(), [Cells(np.arange(corners.shape[1]), corners, None)])

    def near(self, axial: np.ndarray, searches: Sequence[Search], with_neighbours: bool) -> list[Selection | None]:
        rough, extents = axial.reshape(len(axial), -1), []
        for reduce in (np.minimum.reduce, np.maximum.reduce):
            across = reduce(axial, axis=0)
            extents.append([reduce(rough, axis=1), reduce(across, axis=1), reduce(across, axis=0)])
        return [self._near(extents, search, int(with_neighbours)) for search in searches]

    def _near(self, extents: list[list[np.ndarray]], search: Search, rim: int) -> Selection | None:
        """In each direction, only some layers of cells reach the station; they bound a box."""
        box, (low, high) = [], search.band
        for least, most in zip(*extents, strict=True):
            layers = np.flatnonzero(
                (np.minimum(least[1:], least[:-1]) <= high) & (np.maximum(most[1:], most[:-1]) >= low)
            )
            if not len(layers):
                return None
            box.append(slice(max(layers[0] - rim, 0), min(layers[-1] + 2 + rim, len(least))))
        before, behind = search.sides(lambda coordinate: coordinate[tuple(box)])
        chosen = _any_corner(before) & _any_corner(behind)
        if not chosen.any():
            return None
        if rim:
            chosen = _any_corner(_corners_of(chosen))
        is_used = _corners_of(chosen)
        used, origins = np.flatnonzero(is_used), np.zeros(is_used.shape, bool)
        origins[:-1, :-1, :-1] = chosen
        local = np.empty(is_used.size, np.int64)
        local[used] = np.arange(len(used))
        corners = local[np.ravel_multi_index(np.transpose(CUBE), is_used.shape)[:, None] + np.flatnonzero(origins)]
        nodes = _numbers(box, self.shape)[used]
        cells = _numbers([slice(part.start, part.stop - 1) for part in box], self.cell_shape)[chosen.ravel()]
        return Selection(nodes, [Cells(cells, corners, EDGES[8])])


def _numbers(box: Sequence[slice], shape: tuple[int, ...]) -> np.ndarray:
    """The flat indices of a box in an array."""
    numbers = np.zeros((), np.int64)
    for part, size in zip(box, shape, strict=True):
        numbers = numbers[..., None] * size + np.arange(part.start, part.stop)
    return numbers.ravel()


def _any_corner(marks: np.ndarray) -> np.ndarray:
    marks = marks[1:] | marks[:-1]
    marks = marks[:, 1:] | marks[:, :-1]
    return np.asarray(marks[..., 1:] | marks[..., :-1])


def _corners_of(cells: np.ndarray) -> np.ndarray:
    padded = np.zeros(np.add(cells.shape, 2), bool)
    padded[1:-1, 1:-1, 1:-1] = cells
    return _any_corner(padded)


class Block(NamedTuple):
    """Elements of one kind in an unstructured mesh."""

    numbers: np.ndarray | range  # as in `Cells`
    nodes: np.ndarray  # (element, corner), counting from `first_node`; it may be a view of the file
    edges: np.ndarray | None
    first_node: int = 0


@dataclass(frozen=True)
class Unstructured:
    node_count: int
    cell_count: int
    is_volume: bool
    blocks: Callable[[], list[Block]]  # of the highest dimension; not kept, since they may be most of the file

    def samples(self) -> np.ndarray:
        return np.unique(np.random.default_rng(0).integers(self.node_count, size=2000))

    def faces(self) -> Selection:
        return self._selection([(block, np.arange(len(block.nodes))) for block in self.blocks()])

    def near(self, axial: np.ndarray, searches: Sequence[Search], with_neighbours: bool) -> list[Selection | None]:
        bands = np.array([search.band for search in searches])
        blocks = self.blocks()
        found = self._in_bands(blocks, axial, bands)
        if with_neighbours:  # they lie within about a cell's length
            reach = [
                max((np.ptp(axial[self._corners(*part)], axis=0).max() for part in parts), default=0) for parts in found
            ]
            found = self._in_bands(blocks, axial, bands + np.outer(reach, [-1, 1]))
        return [self._trimmed(parts, search, with_neighbours) for parts, search in zip(found, searches, strict=True)]

    def _in_bands(
        self, blocks: list[Block], axial: np.ndarray, bands: np.ndarray
    ) -> list[list[tuple[Block, np.ndarray]]]:
        """One pass over the cells serves every band: each node gets a small code for where it lies among them."""
        limits = np.sort(np.nextafter(bands.astype(axial.dtype), np.array([-np.inf, np.inf], axial.dtype)).ravel())
        codes = np.zeros(len(axial) + 1, np.uint8 if len(limits) < 255 else np.uint16)  # the first is for no node
        if len(limits) < 16:
            for limit in limits:
                np.add(codes[1:], axial > limit, out=codes[1:])
        else:
            codes[1:] = np.searchsorted(limits, axial)
        first, last = np.searchsorted(limits, bands.astype(axial.dtype)).T
        is_inside = (
            (np.arange(len(limits) + 1)[:, None] >= first) & (np.arange(len(limits) + 1)[:, None] <= last)
        ).any(axis=1)
        found: list[list[tuple[Block, np.ndarray]]] = [[] for _ in bands]
        for block in blocks:
            kept = []
            for start in range(0, len(block.nodes), CELLS_AT_ONCE):
                try:
                    own = np.ascontiguousarray(
                        codes[1 - block.first_node :].take(block.nodes[start : start + CELLS_AT_ONCE]).T
                    )
                except IndexError:
                    raise damaged("a cell names a node that does not exist") from None
                least, most = own.min(axis=0), own.max(axis=0)
                rows = np.flatnonzero((least != most) | is_inside[least])
                kept.append((rows + start, least[rows], most[rows]))
            rows, least, most = map(np.concatenate, zip(*kept, strict=True))
            for parts, low, high in zip(found, first, last, strict=True):
                if len(own := rows[(least <= high) & (most >= low)]):
                    parts.append((block, own))
        return found

    def _trimmed(
        self, parts: list[tuple[Block, np.ndarray]], search: Search, with_neighbours: bool
    ) -> Selection | None:
        if not parts:
            return None
        nodes, blocks = self._selection(parts)
        before, behind = search.sides(lambda coordinate: coordinate[nodes])
        chosen = [before[cells.corners].any(axis=0) & behind[cells.corners].any(axis=0) for cells in blocks]
        for _ in range(1 + with_neighbours):
            is_used, kept = np.zeros(len(nodes), bool), chosen
            for cells, own in zip(blocks, kept, strict=True):
                is_used[cells.corners[:, own]] = True
            chosen = [is_used[cells.corners].any(axis=0) for cells in blocks]
        local = np.cumsum(is_used) - 1
        blocks = [
            Cells(c.numbers[own], local[c.corners[:, own]], c.edges)
            for c, own in zip(blocks, kept, strict=True)
            if own.any()
        ]
        return Selection(nodes[is_used], blocks) if blocks else None

    def _corners(self, block: Block, rows: np.ndarray) -> np.ndarray:
        corners = block.nodes[rows].T.astype(np.int64) - block.first_node
        if corners.size and not 0 <= corners.min() <= corners.max() < self.node_count:
            raise damaged("a cell names a node that does not exist")
        return corners

    def _selection(self, parts: list[tuple[Block, np.ndarray]]) -> Selection:
        corners = [self._corners(*part) for part in parts]
        nodes, local = np.unique(
            np.concatenate([np.zeros(0, int), *(own.ravel() for own in corners)]), return_inverse=True
        )
        pieces, blocks = np.split(local, np.cumsum([own.size for own in corners])), []
        for (block, rows), own, piece in zip(parts, corners, pieces, strict=False):
            numbers = rows + block.numbers.start if isinstance(block.numbers, range) else block.numbers[rows]
            blocks.append(Cells(numbers, piece.reshape(own.shape), block.edges))
        return Selection(nodes, blocks)


@dataclass(frozen=True)
class Cloud:
    """Points with nothing to join them."""

    node_count: int
    is_volume = False
    cell_count = 0

    def samples(self) -> np.ndarray:
        return np.arange(self.node_count)

    def faces(self) -> Selection:
        return Selection(self.samples(), [])


def ragged(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of `values`, grouped by length: which runs, and their values (run, length)."""
    if len(starts) and (lengths.min() < 0 or starts.min() < 0 or (starts + lengths).max() > len(values)):
        raise damaged("the elements' offsets do not fit their nodes")
    for length in np.unique(lengths[lengths > 0]):
        which = np.flatnonzero(lengths == length)
        yield which, values[starts[which, None] + np.arange(length)]


def polyhedra(
    face_nodes: np.ndarray,
    face_starts: np.ndarray,
    face_lengths: np.ndarray,
    cells: np.ndarray,
    faces: np.ndarray,
    first_node: int,
) -> list[Block]:
    """From each face's nodes, and pairs that say which cell a face bounds.

    A polyhedron becomes the list of its edges' two ends. Every edge is in two faces, and is kept from one.
    """
    if len(faces) and not 0 <= faces.min() <= faces.max() < len(face_starts):
        raise damaged("a cell names a face that does not exist")
    ends, owners = [], []
    for which, nodes in ragged(face_nodes, face_starts[faces], face_lengths[faces]):
        following = np.roll(nodes, -1, axis=1)
        ends.append(np.stack([np.minimum(nodes, following).ravel(), np.maximum(nodes, following).ravel()], axis=1))
        owners.append(cells[which].repeat(nodes.shape[1]))
    if not ends:
        return []
    pairs, owner = np.concatenate(ends), np.concatenate(owners)
    order = np.lexsort([pairs[:, 1], pairs[:, 0], owner])
    pairs, owner = pairs[order], owner[order]
    is_new = np.concatenate([[True], (pairs[1:] != pairs[:-1]).any(axis=1) | (owner[1:] != owner[:-1])])
    numbers, starts, counts = np.unique(owner[is_new], return_index=True, return_counts=True)
    return [
        Block(numbers[which], nodes, np.arange(nodes.shape[1]).reshape(-1, 2), first_node)
        for which, nodes in ragged(pairs[is_new].ravel(), 2 * starts, 2 * counts)
    ]
