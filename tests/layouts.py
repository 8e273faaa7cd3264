"""Writes the synthetic machine's zones in the many ways that solvers do."""

from itertools import permutations, product

import h5py
import numpy as np
from cgns_writer import node, text, write_cgns

COORDINATES = ("CoordinateX", "CoordinateY", "CoordinateZ")
HEXAHEDRON = [(a, b, c) for c in (0, 1) for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
FACES = [(0, 3, 2, 1), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)]
PRISMS = [(0, 1, 2, 4, 5, 6), (0, 2, 3, 4, 6, 7)]
# Six round one diagonal, so that neighbours' faces match.
TETRAHEDRA = [
    [HEXAHEDRON.index(tuple(np.eye(3, dtype=int)[list(path[:steps])].sum(axis=0))) for steps in range(4)]
    for path in permutations(range(3))
]
TETRA_4, PENTA_6, HEXA_8, QUAD_4, MIXED, NGON, NFACE = 10, 14, 17, 7, 20, 22, 23


def mapped(zones, change):
    return {name: {key: change(values) for key, values in arrays.items()} for name, arrays in zones.items()}


def hexahedra(shape):
    """(cell, 8): node numbers from zero, with the cells in the order of their own flat indices."""
    number = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    cells = np.subtract(shape, 1)
    return np.stack([number[tuple(map(slice, corner, corner + cells))].ravel() for corner in HEXAHEDRON], axis=1)


def centres(values):
    return np.mean(
        [
            values[tuple(slice(a, size - 1 + a) for a, size in zip(c, values.shape, strict=True))]
            for c in product((0, 1), repeat=values.ndim)
        ],
        axis=0,
    )


def at_centres(machine, shape):
    """Zones whose flow is the formula's at each cell's centre."""
    zones = machine.zones(shape)
    for index, arrays in enumerate(zones.values()):
        flow = machine.zone(index, [centres(values) for values in machine.nodes(index, shape)])
        arrays |= {name: values for name, values in flow.items() if name not in COORDINATES}
    return zones


def each_zone(path):
    with h5py.File(path, "r+") as file:
        yield from (zone for zone in file["Base"].values() if isinstance(zone, h5py.Group) and "ZoneType" in zone)


def write_cell_centred(path, zones, rind=(0,) * 6):
    """`rind` is the ghost layers at imin, imax, jmin and so on. They hold NaN."""
    ghosts = np.reshape(rind, (3, 2))
    write_cgns(
        path,
        {
            name: {k: v if k in COORDINATES else np.pad(v, ghosts, constant_values=np.nan) for k, v in arrays.items()}
            for name, arrays in zones.items()
        },
    )
    for zone in each_zone(path):
        node(zone["FlowSolution"], "GridLocation", "GridLocation_t", text("CellCenter"))
        if any(rind):
            node(zone["FlowSolution"], "Rind", "Rind_t", np.array(rind, np.int32))


def section(zone, name, kind, first, count, connectivity, offsets=None):
    elements = node(zone, name, "Elements_t", np.array([kind, 0], np.int32))
    node(elements, "ElementRange", "IndexRange_t", np.array([first, first + count - 1], np.int32))
    node(elements, "ElementConnectivity", "DataArray_t", np.ravel(connectivity).astype(np.int32))
    if offsets is not None:
        node(elements, "ElementStartOffset", "DataArray_t", np.asarray(offsets, np.int32))
    return elements


def write_unstructured(path, zones, kind="hexahedra", offsets=True):
    """Each zone's last face is a section of its own, named after the zone with '_exit', and numbered first."""
    write_cgns(path, mapped(zones, lambda values: values.reshape(-1, 1, 1)))
    for zone, (name, arrays) in zip(each_zone(path), zones.items(), strict=True):
        shape = arrays["CoordinateX"].shape
        cells = hexahedra(shape) + 1
        for parent in ("GridCoordinates", "FlowSolution"):
            for array in zone[parent].values():
                values = array[" data"][()].ravel()
                del array[" data"]
                array[" data"] = values
        del zone["ZoneType"], zone[" data"]
        node(zone, "ZoneType", "ZoneType_t", text("Unstructured"))
        if arrays["Pressure"].shape != shape:
            node(zone["FlowSolution"], "GridLocation", "GridLocation_t", text("CellCenter"))
        last = cells.reshape(*np.subtract(shape, 1), 8)[-1][..., [1, 2, 6, 5]].reshape(-1, 4)
        if kind in ("polyhedra", "parents"):
            count = _polyhedra(zone, cells, kind, offsets)
        else:
            section(zone, f"{name}_exit", QUAD_4, 1, len(last), last)
            count = _cells(zone, cells, kind, offsets, len(last) + 1)
        zone[" data"] = np.array([[np.prod(shape)], [count], [0]], np.int32)


def _cells(zone, cells, kind, offsets, first):
    if kind == "mixed":
        half = len(cells) // 2
        elements = [[HEXA_8, *cell] for cell in cells[:half]]
        elements += [[PENTA_6, *prism] for prism in cells[half:, PRISMS].reshape(-1, 6)]
        elements = [elements[index] for index in np.random.default_rng(0).permutation(len(elements))]
        bounds = np.cumsum([0, *map(len, elements)]) if offsets else None
        section(zone, "Cells", MIXED, first, len(elements), np.concatenate(elements), bounds)
        return len(elements)
    code, cells = (TETRA_4, cells[:, TETRAHEDRA].reshape(-1, 4)) if kind == "tetrahedra" else (HEXA_8, cells)
    section(zone, "Cells", code, first, len(cells), cells)
    return len(cells)


def _polyhedra(zone, cells, kind, offsets):
    every = cells[:, FACES].reshape(-1, 4)
    _, first, which = np.unique(np.sort(every, axis=1), axis=0, return_index=True, return_inverse=True)
    is_owner = first[which.ravel()] == np.arange(len(every))

    def runs(name, code, start, values):
        prefixed = values if offsets else np.insert(values, 0, values.shape[1], axis=1)
        return section(
            zone,
            name,
            code,
            start,
            len(values),
            prefixed,
            values.shape[1] * np.arange(len(values) + 1) if offsets else None,
        )

    faces = runs("Faces", NGON, 1, every[first])
    if kind == "polyhedra":
        runs("Cells", NFACE, len(first) + 1, (np.where(is_owner, 1, -1) * (which.ravel() + 1)).reshape(-1, 6))
    else:
        parents = np.zeros((2, len(first)), np.int32)
        parents[1 - is_owner, which.ravel()] = np.arange(len(every)) // 6 + len(first) + 1
        node(faces, "ParentElements", "DataArray_t", parents)
    return len(cells)


def o_grid(machine, index, shape):
    """The passage as a block in its middle, and one that wraps round that and meets itself."""
    along, span, across = shape
    core = np.stack(np.meshgrid(np.linspace(0.2, 0.8, along), np.linspace(0.3, 0.7, across), indexing="ij"))
    rim = np.concatenate([core[:, :-1, 0], core[:, -1, :-1], core[:, :0:-1, -1], core[:, 0, ::-1]], axis=1)
    outside = (rim - [[0.2], [0.3]]) / [[0.6], [0.4]]
    ring = rim[..., None] + (outside - rim)[..., None] * np.linspace(0, 1, 6)
    s = np.linspace(0, 1, span)[:, None]
    return [
        machine.zone(index, machine.place(index, *np.broadcast_arrays(a[:, None], s, p[:, None])))
        for a, p in (core, ring)
    ]


def link(parent, name, file, inside):
    """As the CGNS library writes one."""
    group = node(parent, name, "")
    group[" path"], group[" file"] = text(f"{inside}\0"), text(f"{file}\0")
    group[" link"] = h5py.ExternalLink(file, inside)
    group.attrs["type"] = np.array(b"LK", "S3")


def write_vtk(path, zones):
    from vtkmodules import vtkIOLegacy, vtkIOXML
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonCore import vtkPoints
    from vtkmodules.vtkCommonDataModel import vtkCompositeDataSet, vtkMultiBlockDataSet, vtkStructuredGrid
    from vtkmodules.vtkFiltersCore import vtkAppendFilter

    blocks, joined = vtkMultiBlockDataSet(), vtkAppendFilter()
    for index, (name, arrays) in enumerate(zones.items()):
        grid, points = vtkStructuredGrid(), vtkPoints()
        grid.SetDimensions(arrays["CoordinateX"].shape)
        vectors = {
            key: np.stack([arrays[key + axis].ravel("F") for axis in "XYZ"], axis=1)
            for key in ("Coordinate", "Velocity")
        }
        points.SetData(numpy_to_vtk(vectors["Coordinate"], deep=True))
        grid.SetPoints(points)
        for key, values in {
            "U": vectors["Velocity"],
            "p": arrays["Pressure"].ravel("F"),
            "rho": arrays["Density"].ravel("F"),
        }.items():
            (array := numpy_to_vtk(values, deep=True)).SetName(key)
            (grid.GetPointData() if len(values) == grid.GetNumberOfPoints() else grid.GetCellData()).AddArray(array)
        blocks.SetBlock(index, grid)
        blocks.GetMetaData(index).Set(vtkCompositeDataSet.NAME(), name)
        joined.AddInputData(grid)
    joined.Update()
    writers = {
        ".vtm": vtkIOXML.vtkXMLMultiBlockDataWriter,
        ".vtu": vtkIOXML.vtkXMLUnstructuredGridWriter,
        ".vtk": vtkIOLegacy.vtkUnstructuredGridWriter,
    }
    writer = writers[path.suffix]()
    writer.SetFileName(str(path))
    writer.SetInputData(blocks if path.suffix == ".vtm" else joined.GetOutput())
    writer.Write()


def write_layout(path, zones, layout):
    """CGNS, structured or of one kind of cell. "old" in front leaves out the offsets of CGNS 4."""
    if layout == "structured":
        write_cgns(path, zones)
    else:
        write_unstructured(path, zones, layout.removeprefix("old "), offsets=not layout.startswith("old"))
    return path
