"""From a CGNS tree to zones. What cannot be read correctly is refused by name."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import h5py
import numpy as np

from cnnfd.aero.machine import Files
from cnnfd.cfd import names
from cnnfd.cfd.formats.cgns_adf import AdfFile
from cnnfd.cfd.formats.cgns_elements import Section, blocks_of, nodes_of_elements, sections_of
from cnnfd.cfd.formats.cgns_hdf5 import Hdf5Node
from cnnfd.cfd.formats.cgns_tree import BROKEN, Node
from cnnfd.cfd.mesh import Structured, Unstructured
from cnnfd.cfd.solution import COORDINATES, GAS_CONSTANTS, Conversion, Dimensions, Zone
from cnnfd.cfd.stored import Stored, damaged
from cnnfd.errors import InputError, listing

UNITS = {
    **dict.fromkeys(("Null", "UserDefined", "Kilogram", "Meter", "Second", "Kelvin", "Celsius", "Celcius"), 1.0),
    **{"Gram": 1e-3, "Slug": 14.59390294, "PoundMass": 0.45359237},
    **{"Centimeter": 1e-2, "Millimeter": 1e-3, "Foot": 0.3048, "Inch": 0.0254},
    **{"Rankine": 5 / 9, "Fahrenheit": 5 / 9},
}
ABSOLUTE_ZERO = {"Celsius": 273.15, "Celcius": 273.15, "Fahrenheit": 459.67 * 5 / 9}  # older libraries misspell it


@contextmanager
def open_cgns(path: Path, files: Files) -> Iterator[list[Zone]]:
    """The zones, valid while the file is open."""
    linked: set[Path] = set()
    with ExitStack() as stack:

        @cache
        def root_of(file: Path) -> Node:
            linked.update({file} - {path})
            if h5py.is_hdf5(file):
                opened = stack.enter_context(h5py.File(file, "r", locking=False))
                return Hdf5Node(opened.id, b"/", file, root_of)
            return AdfFile.root(stack.enter_context(file.open("rb")), file, root_of)

        root = root_of(path)
        stamp = root.child("CGNSLibraryVersion_t")
        version = float(stamp.value.ravel()[0]) if stamp else 4.0
        yield [
            replace(_ZoneReader(name, node, base, version).zone(files), linked=linked)
            for base in _bases(root, files)
            for name, node in base.children("Zone_t").items()
        ]


def _bases(root: Node, files: Files) -> list[Node]:
    bases = {name: base for name, base in root.children("CGNSBase_t").items() if base.children("Zone_t")}
    if not bases:
        raise InputError("it holds no CGNS zone. Export the solution as CGNS, or as VTK")
    if files.base:
        if files.base not in bases:
            raise InputError(f"it has no base '{files.base}', only {listing(bases)}. Correct 'base' under 'files'")
        return [bases[files.base]]
    # Bases may hold different rows, or the same ones at different times.
    zones = (
        [(name, node.value.tobytes()) for base in bases.values() for name, node in base.children("Zone_t").items()]
        if len(bases) > 1
        else []
    )
    if len(set(zones)) < len(zones):
        raise InputError(
            f"its bases {listing(bases)} hold the same zones. Choose one with 'files: {{base: NAME}}' in the "
            "machine file"
        )
    return list(bases.values())


@dataclass(frozen=True)
class _ZoneReader:
    name: str
    node: Node
    base: Node
    version: float

    def zone(self, files: Files) -> Zone:
        grid = self.node.children("GridCoordinates_t").get("GridCoordinates")
        positions = grid.arrays() if grid else {}
        if grid is None or not set(COORDINATES) <= set(positions):
            for broken in (*self.node.children(BROKEN), *(grid.children(BROKEN) if grid else ())):
                raise InputError(f"in zone '{self.name}', {broken}. Copy that file there")
            raise InputError(
                f"zone '{self.name}' lacks CoordinateX, Y and Z. Export a 3D grid in Cartesian coordinates"
            )
        coordinates = tuple(self._inner(grid, name, positions[name], at_cells=False) for name in COORDINATES)
        solution, no_flow = self._solution(files)
        location = (solution.text("GridLocation_t") if solution else None) or "Vertex"
        # On a surface zone the faces are the cells.
        at_cells = location == "CellCenter" or (location == "FaceCenter" and not self.mesh.is_volume)
        if location != "Vertex" and not at_cells:
            solution, no_flow = (
                None,
                f"its values are at the {location}. Export them at the vertices or the cell centres",
            )
        arrays = (
            {name: self._inner(solution, name, values, at_cells) for name, values in solution.arrays().items()}
            if solution
            else {}
        )

        def to_si(name: str, dimensions: Dimensions) -> Conversion:
            parent = grid if name in COORDINATES else solution
            assert parent
            return _conversion([parent.children("DataArray_t")[name], parent, self.node, self.base], name, dimensions)

        family = self.node.text("FamilyName_t")
        return Zone(
            self.name,
            self.mesh,
            coordinates,
            arrays,
            at_cells,
            family,
            no_flow,
            self.patch,
            self.patch_names,
            to_si,
            gas=self._gas(),
        )

    def _gas(self) -> dict[str, float]:
        """The constants of a perfect gas that the zone, or else its base, states. Other gases have none."""
        for parent in (self.node, self.base):
            equations = parent.child("FlowEquationSet_t")
            if equations and (model := equations.child("GasModel_t")):
                if equations.text("GasModel_t") not in ("Ideal", "CaloricallyPerfect"):
                    return {}
                arrays = model.arrays()
                return {
                    name: float(arrays[name].read().item())
                    for name in GAS_CONSTANTS
                    if name in arrays and arrays[name].size == 1
                }
        return {}

    @cached_property
    def mesh(self) -> Structured | Unstructured:
        size, dimension = self.node.value, int(self.base.value.ravel()[0])
        if size.ndim != 2 and size.size == 3:
            size = size.reshape(3, 1)
        if size.ndim != 2 or len(size) != 3 or size.shape[1] > 3 or size[0].min() < 1:
            raise damaged(f"zone '{self.name}' has no valid size")
        if self.node.text("ZoneType_t") == "Structured":
            return Structured(tuple(size[0, ::-1].tolist()))
        nodes, cells = int(size[0, 0]), int(size[1, 0])
        return Unstructured(
            nodes, cells, dimension == 3, lambda: blocks_of(list(self._sections.values()), dimension, cells)
        )

    @cached_property
    def _sections(self) -> dict[str, Section]:
        return sections_of(self.node, self.version)

    def _solution(self, files: Files) -> tuple[Node | None, str | None]:
        solutions = {name: node for name, node in self.node.children("FlowSolution_t").items() if node.arrays()}
        if files.solution:
            if files.solution in solutions:
                return solutions[files.solution], None
            return (
                None,
                f"it has no solution '{files.solution}', only {listing(solutions) or 'a grid'}. Correct "
                "'solution' under 'files'",
            )
        if len(solutions) > 1:  # those of turbulence or residuals alone are no rivals
            solutions = {
                n: node for n, node in solutions.items() if names.has_velocity(node.arrays(), files)
            } or solutions
        if len(solutions) > 1:
            return (
                None,
                f"it holds the solutions {listing(solutions)}. Choose one with 'files: {{solution: NAME}}' in the "
                "machine file",
            )
        if solutions:
            return next(iter(solutions.values())), None
        return None, next(
            (f"{broken}. Copy that file there" for broken in self.node.children(BROKEN)),
            "it holds a grid but no flow. Export the solution too",
        )

    def _inner(self, parent: Node, name: str, values: Stored, at_cells: bool) -> Stored:
        """Without its rind, the ghost layers."""
        mesh, rind = self.mesh, parent.child("Rind_t")
        shape: tuple[int, ...]
        if isinstance(mesh, Structured):
            shape = mesh.cell_shape if at_cells else mesh.shape
        else:
            shape = (mesh.cell_count if at_cells else mesh.node_count,)
        layers = rind.value.reshape(-1, 2)[::-1].tolist() if rind else [[0, 0]] * len(shape)
        if len(layers) != len(shape) or values.shape != tuple(
            size + sum(ends) for size, ends in zip(shape, layers, strict=True)
        ):
            raise InputError(f"in zone '{self.name}', {name} does not fit the grid. Export the whole solution again")
        if values.shape == shape:
            return values
        if isinstance(mesh, Unstructured):
            raise InputError(f"unstructured zone '{self.name}' has ghost cells. Export it without them")
        return values.inner(
            tuple(slice(before, before + size) for size, (before, _) in zip(shape, layers, strict=True))
        )

    @cached_property
    def _patches(self) -> list[tuple[set[str], Node]]:
        """Boundaries and joins, each with its own name and its family's."""
        groups = {"ZoneBC_t": ("BC_t",), "ZoneGridConnectivity_t": ("GridConnectivity_t", "GridConnectivity1to1_t")}
        return [
            ({name, patch.text("FamilyName_t") or name}, patch)
            for label, kinds in groups.items()
            for group in self.node.children(label).values()
            for kind in kinds
            for name, patch in group.children(kind).items()
        ]

    def patch_names(self) -> set[str]:
        return {name for own, _ in self._patches for name in own} | set(self._face_sections)

    @property
    def _face_sections(self) -> list[str]:
        return [name for name, section in self._sections.items() if 5 <= section.kind <= 9 or len(self._sections) > 2]

    def patch(self, name: str) -> list[np.ndarray]:
        found = [self._nodes_of(patch) for own, patch in self._patches if name in own]
        if not found and name in self._face_sections:
            numbers = self._sections[name].numbers
            found = [nodes_of_elements([self._sections[name]], np.arange(numbers.start, numbers.stop))]
        count = int(np.prod(self.mesh.shape)) if isinstance(self.mesh, Structured) else self.mesh.node_count
        if any(not len(nodes) or nodes.min() < 0 or nodes.max() >= count for nodes in found):
            raise damaged(f"patch '{name}' of zone '{self.name}' lies outside the grid")
        return found

    def _nodes_of(self, patch: Node) -> np.ndarray:
        ranges = {name: node.value for name, node in patch.children("IndexRange_t").items() if "Donor" not in name}
        lists = {
            name: node.data.read()
            for name, node in patch.children("IndexArray_t").items()
            if name in ("PointList", "ElementList") and node.data
        }
        location = patch.text("GridLocation_t") or "Vertex"
        if not ranges and not lists:
            raise damaged(f"a patch of zone '{self.name}' has no extent")
        if isinstance(self.mesh, Structured):
            # Indices count from 1, in Fortran's order, and may run backwards. A face has its first corner's.
            indices = next(iter((ranges | lists).values())).reshape(-1, len(self.mesh.shape))[:, ::-1]
            first, last = indices.min(axis=0), indices.max(axis=0)
            last = np.minimum(last + (location != "Vertex") * (last > first), self.mesh.shape)
            return self.mesh.nodes_in(list(map(slice, first.clip(1) - 1, last)))
        name, values = next(iter((ranges | lists).items()))
        limit = max(self.mesh.node_count, *(section.numbers.stop for section in self._sections.values()))
        numbers = np.arange(max(values.min(), 1), min(values.max(), limit) + 1) if name in ranges else values.ravel()
        if location == "Vertex" and name.startswith("Point"):
            return numbers.astype(np.int64) - 1
        return nodes_of_elements(list(self._sections.values()), numbers)


def _conversion(lineage: list[Node], name: str, dimensions: Dimensions) -> Conversion:
    """The standard lets the nearest node that states a class or units decide them."""
    data_class, units = (
        next(filter(None, (node.text(label) for node in lineage)), "")
        for label in ("DataClass_t", "DimensionalUnits_t")
    )
    scale, offset = 1.0, 0.0
    # Some writers leave junk in the conversion of an array that needs none.
    if data_class == "NormalizedByDimensional" and (stated := lineage[0].child("DataConversion_t")):
        scale, offset = map(float, stated.value.ravel()[:2])
    elif data_class.startswith("Normalized") and name not in COORDINATES:
        raise InputError(
            f"{name} is non-dimensional ({data_class}). Give the solver's reference values in the machine file, "
            "as 'files: {scales: {density: ..., velocity: ..., length: ...}}'"
        )
    for unit, power in zip(units.split(), dimensions, strict=False):
        if power and unit not in UNITS:
            raise InputError(f"{name} is in the unknown unit {unit}. Export it in SI units")
        factor = UNITS.get(unit, 1.0) ** power
        scale, offset = scale * factor, offset * factor + ABSOLUTE_ZERO.get(unit, 0.0) * bool(power)
    return scale, offset
