"""Reads structured, vertex-centred CGNS/HDF5. What it cannot read correctly, it refuses by name."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from cnnfd.cfd.solution import Region, Zone
from cnnfd.errors import InputError, listing

SI_UNITS = ("Kilogram", "Meter", "Second", "Kelvin")
UNSTATED = ("Null", "UserDefined")
DATA = " data"  # the CGNS mapping keeps each node's value under this name


class Node:
    """A CGNS node. Its children are listed once: on small files that costs more than the arrays."""

    def __init__(self, group: h5py.Group) -> None:
        self.group = group

    @cached_property
    def _by_kind(self) -> dict[str, dict[str, "Node"]]:
        children: dict[str, dict[str, Node]] = defaultdict(dict)
        for name in self.group:
            if not name.startswith(" "):
                child = self.group[name]
                children[np.asarray(child.attrs.get("label", "")).astype(str).item()][name] = Node(child)
        return children

    def children(self, kind: str) -> dict[str, "Node"]:
        return self._by_kind[kind]

    @property
    def value(self) -> np.ndarray:
        return np.asarray(self.group[DATA])

    @cached_property
    def _text(self) -> str:
        return self.value.tobytes().decode("latin-1").replace("\0", " ").strip()

    def text(self, kind: str) -> str | None:
        """The text of the first child of that kind."""
        return next((child._text for child in self.children(kind).values()), None)

    def arrays(self) -> dict[str, h5py.Dataset]:
        found = {name: child.group.get(DATA) for name, child in self.children("DataArray_t").items()}
        return {name: array for name, array in found.items() if array is not None}


@contextmanager
def open_cgns(path: Path) -> Iterator[list[Zone]]:
    """The zones of every base, valid while the file is open."""
    if not path.is_file():
        raise InputError("the file does not exist. Correct the 'file' column, which is relative to the table")
    if not h5py.is_hdf5(path):
        raise InputError("it is not CGNS in HDF5 form. Export it as such; 'cgnsconvert -h' converts ADF")
    try:
        with h5py.File(path, "r", locking=False) as file:
            zones = [
                _zone(name, node, base)
                for base in Node(file).children("CGNSBase_t").values()
                for name, node in base.children("Zone_t").items()
            ]
            if not zones:
                raise InputError("it is HDF5 but holds no CGNS zone. Export the solution as CGNS")
            yield zones
    except (OSError, KeyError, RuntimeError) as error:
        # The operating system's errors carry a number: those are the storage's fault, not the case's.
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"the file is damaged or cut short ({error}). Export it again") from None


def _zone(name: str, node: Node, base: Node) -> Zone:
    if node.text("ZoneType_t") != "Structured":
        raise InputError(f"zone '{name}' is unstructured, and only structured zones can be read")
    grid = node.children("GridCoordinates_t").get("GridCoordinates")
    positions = grid.arrays() if grid else {}
    if grid is None or not all(f"Coordinate{axis}" in positions for axis in "XYZ"):
        raise InputError(f"zone '{name}' lacks CoordinateX, Y and Z. Export a 3D grid in the same file")
    solutions = node.children("FlowSolution_t")
    if len(solutions) != 1:
        found = f"{len(solutions)} flow solutions ({listing(solutions)})" if solutions else "no flow solution"
        raise InputError(f"zone '{name}' holds {found}. Export exactly one")
    (solution,) = solutions.values()
    location = solution.text("GridLocation_t") or "Vertex"
    if location != "Vertex":
        raise InputError(f"zone '{name}' holds {location} values. Export the solution at the vertices")
    for parent in (grid, solution):
        if any(rind.value.any() for rind in parent.children("Rind_t").values()):
            raise InputError(f"zone '{name}' has rind (ghost) layers. Export it without them")
        for array in parent.children("DataArray_t").values():
            _require_si(name, [array, parent, node, base])
    x, y, z = (positions[f"Coordinate{axis}"] for axis in "XYZ")
    arrays = solution.arrays()
    for array_name, values in (positions | arrays).items():
        if values.shape != x.shape:
            raise InputError(f"in zone '{name}', {array_name} does not fit the grid. Export the file again")
    return Zone(name, node.text("FamilyName_t"), (x, y, z), arrays, _patches(node))


def _require_si(zone: str, lineage: list[Node]) -> None:
    """The standard lets the nearest node that states a class or units decide them."""
    data_class, units = (
        next(filter(None, (node.text(kind) for node in lineage)), "") for kind in ("DataClass_t", "DimensionalUnits_t")
    )
    if data_class.startswith("Normalized"):
        raise InputError(f"zone '{zone}' is non-dimensional ({data_class}). Export it in SI units")
    for found, expected in zip(units.split(), SI_UNITS, strict=False):
        if found != expected and found not in UNSTATED:
            raise InputError(f"zone '{zone}' uses the unit {found}. Export it in SI units")


def _patches(zone: Node) -> list[tuple[set[str], Region]]:
    patches: list[tuple[set[str], Region]] = []
    for group in zone.children("ZoneBC_t").values():
        for name, patch in group.children("BC_t").items():
            extent = patch.children("IndexRange_t").get("PointRange")
            if extent and patch.text("GridLocation_t") in (None, "Vertex"):
                # Indices count from 1, in Fortran's order, and may run backwards.
                first, last = np.sort(extent.value, axis=0)[:, ::-1]
                region = tuple(slice(int(a) - 1, int(b)) for a, b in zip(first, last, strict=True))
                patches.append(({name, patch.text("FamilyName_t") or name}, region))
    return patches
