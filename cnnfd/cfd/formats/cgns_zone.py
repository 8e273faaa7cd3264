"""Reading one Zone_t node of a CGNS file: its mesh, its flow and its gas."""

from dataclasses import dataclass
from functools import cached_property

from cnnfd.aero.machine import Files
from cnnfd.cfd import names
from cnnfd.cfd.formats.cgns_elements import Section, cells_of, sections_of
from cnnfd.cfd.formats.cgns_patches import Patches
from cnnfd.cfd.formats.cgns_tree import Node
from cnnfd.cfd.formats.cgns_units import conversion_to_si
from cnnfd.cfd.lazy_array import LazyArray, damaged_file
from cnnfd.cfd.mesh.structured import StructuredMesh
from cnnfd.cfd.mesh.unstructured import ElementGroup, UnstructuredMesh
from cnnfd.cfd.zone import COORDINATES, GAS_CONSTANTS, Conversion, Dimensions, Zone
from cnnfd.errors import InputError, listing

NODE_COUNTS, CELL_COUNTS = 0, 1  # rows of a zone's size, which has three


@dataclass(frozen=True)
class ZoneReader:
    """The reader of the zone called `name`, whose Zone_t `node` lies under `base`."""

    name: str
    node: Node
    base: Node
    version: float  # of the CGNS library that wrote the file

    def zone(self, files: Files) -> Zone:
        """Return the zone. One with no usable flow is not refused here, since no station may lie in it."""
        grid = self._grid()
        positions = grid.arrays()
        coordinates = tuple(self._without_rind(grid, name, positions[name], at_cells=False) for name in COORDINATES)

        solution, why_no_flow = self._solution(files)
        location = "Vertex"
        if solution:
            location = solution.text("GridLocation_t") or "Vertex"
        # On a surface zone the faces are the cells.
        at_cells = location == "CellCenter" or (location == "FaceCenter" and not self._mesh.is_volume)
        if location != "Vertex" and not at_cells:
            solution = None
            why_no_flow = f"its values are at the {location}. Export them at the vertices or the cell centres"
        arrays = {}
        if solution:
            for name, values in solution.arrays().items():
                arrays[name] = self._without_rind(solution, name, values, at_cells)

        def to_si(name: str, dimensions: Dimensions) -> Conversion:
            parent = grid if name in COORDINATES else solution
            assert parent
            array = parent.children("DataArray_t")[name]
            return conversion_to_si(array, [parent, self.node, self.base], name, dimensions)

        patches = Patches(self.name, self.node, self._mesh, self.version)
        return Zone(
            self.name,
            self._mesh,
            coordinates,
            arrays,
            at_cells=at_cells,
            family=self.node.text("FamilyName_t"),
            why_no_flow=why_no_flow,
            patch_nodes=patches.nodes,
            patch_names=patches.names,
            to_si=to_si,
            gas=self._gas(),
        )

    def _grid(self) -> Node:
        grid = self.node.children("GridCoordinates_t").get("GridCoordinates")
        if grid and set(COORDINATES) <= set(grid.arrays()):
            return grid
        broken_links = self.node.broken_links()
        if grid:
            broken_links += grid.broken_links()
        if broken_links:
            raise InputError(f"in zone '{self.name}', {broken_links[0]}. Copy the linked file there")
        raise InputError(f"zone '{self.name}' lacks CoordinateX, Y and Z. Export a 3D grid in Cartesian coordinates")

    def _gas(self) -> dict[str, float]:
        """Return the constants of a perfect gas that the zone, or else its base, states. Other gases have none."""
        for parent in (self.node, self.base):
            equations = parent.child("FlowEquationSet_t")
            if equations is None:
                continue
            model = equations.child("GasModel_t")
            if model is None:
                continue
            if equations.text("GasModel_t") not in ("Ideal", "CaloricallyPerfect"):
                return {}
            arrays = model.arrays()
            stated = [name for name in GAS_CONSTANTS if name in arrays and arrays[name].size == 1]
            return {name: float(arrays[name].read().item()) for name in stated}
        return {}

    @cached_property
    def _mesh(self) -> StructuredMesh | UnstructuredMesh:
        size = self.node.value  # (3, index direction)
        dimension = int(self.base.value.ravel()[0])  # of the cells: 3 for volumes, and 2 for surfaces
        if size.ndim != 2 and size.size == 3:
            size = size.reshape(3, 1)
        if size.ndim != 2 or len(size) != 3 or size.shape[1] > 3 or size[NODE_COUNTS].min() < 1:
            raise damaged_file(f"zone '{self.name}' has no valid size")
        if self.node.text("ZoneType_t") == "Structured":
            return StructuredMesh(tuple(size[NODE_COUNTS, ::-1].tolist()))
        node_count, cell_count = int(size[NODE_COUNTS, 0]), int(size[CELL_COUNTS, 0])

        def read_elements() -> list[ElementGroup]:
            return cells_of(self._sections, dimension, cell_count)

        return UnstructuredMesh(node_count, cell_count, dimension == 3, read_elements)

    @cached_property
    def _sections(self) -> list[Section]:
        return list(sections_of(self.node, self.version).values())

    def _solution(self, files: Files) -> tuple[Node | None, str | None]:
        """Return the FlowSolution_t node to read and None, or else None and the reason why there is no such node."""
        solutions = {name: node for name, node in self.node.children("FlowSolution_t").items() if node.arrays()}
        if files.solution:
            if files.solution in solutions:
                return solutions[files.solution], None
            present = listing(solutions) or "a grid"
            return None, f"it has no solution '{files.solution}', only {present}. Correct 'solution' under 'files'"
        if len(solutions) > 1:  # some may hold only turbulence or residuals
            flows = {name: node for name, node in solutions.items() if names.has_velocity(node.arrays(), files)}
            if flows:
                solutions = flows
        if len(solutions) > 1:
            cure = "Choose one with 'files: {solution: NAME}' in the machine file"
            return None, f"it holds the solutions {listing(solutions)}. {cure}"
        if solutions:
            return next(iter(solutions.values())), None
        broken_links = self.node.broken_links()
        if broken_links:
            return None, f"{broken_links[0]}. Copy the linked file there"
        return None, "it holds a grid but no flow. Export the solution too"

    def _without_rind(self, parent: Node, name: str, values: LazyArray, at_cells: bool) -> LazyArray:
        """Check an array's shape against the mesh, and drop its rind, which is the standard's word for ghost layers."""
        mesh = self._mesh
        shape: tuple[int, ...]
        if isinstance(mesh, StructuredMesh):
            shape = mesh.cell_shape if at_cells else mesh.shape
        else:
            shape = (mesh.cell_count if at_cells else mesh.node_count,)
        rind = parent.child("Rind_t")
        # In each index direction, the number of ghost layers before and after.
        layers = rind.value.reshape(-1, 2)[::-1].tolist() if rind else [[0, 0] for _ in shape]
        with_rind = tuple(before + size + after for size, (before, after) in zip(shape, layers, strict=False))
        if len(layers) != len(shape) or values.shape != with_rind:
            raise InputError(f"in zone '{self.name}', {name} does not fit the grid. Export the whole solution again")
        if values.shape == shape:
            return values
        if isinstance(mesh, UnstructuredMesh):
            raise InputError(f"unstructured zone '{self.name}' has ghost cells. Export it without them")
        region = tuple(slice(before, before + size) for size, (before, _) in zip(shape, layers, strict=True))
        return values.sliced(region)
