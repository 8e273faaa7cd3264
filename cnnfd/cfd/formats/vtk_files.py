"""VTK's own formats, through its readers: XML, legacy and VTKHDF; structured, unstructured and multi-block."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from cnnfd.aero.machine import Files
from cnnfd.cfd import names
from cnnfd.cfd.mesh import EDGES, Block, Cloud, Structured, Unstructured, polyhedra, ragged
from cnnfd.cfd.solution import Zone
from cnnfd.cfd.stored import Stored, damaged
from cnnfd.errors import InputError

try:
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
    from vtkmodules.vtkCommonDataModel import vtkCompositeDataSet
    from vtkmodules.vtkFiltersCore import vtkAppendFilter
except ImportError:
    raise InputError("VTK's formats need its library. Install it: pip install 'vtk>=9.4'") from None

POLYGON, POLYHEDRON = 7, 42
# By VTK's cell type: the nodes that are corners, in order. Those of higher order come first too.
VOLUMES = {11: [0, 1, 3, 2, 4, 5, 7, 6]} | {
    kind: list(range(corners))
    for corners, kinds in {4: (10, 24), 5: (14, 27), 6: (13, 26, 31, 32), 8: (12, 25, 29, 33)}.items()
    for kind in kinds
}
FACES = {5: [0, 1, 2], 22: [0, 1, 2], 8: [0, 1, 3, 2]} | dict.fromkeys((9, 23, 28), [0, 1, 2, 3])  # noqa: RUF024
LINES_AND_POINTS = {0, 1, 2, 3, 4, 21}
GHOSTS = "vtkGhostType"


def read_vtk(path: Path, files: Files) -> list[Zone]:
    # VTK reports errors by printing them, and hands over whatever it had read by then.
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    vtkOutputWindow.SetInstance(messages := vtkStringOutputWindow())
    reader = _reader(path)
    reader.SetFileName(str(path))
    reader.Update()
    if said := [line for line in messages.GetOutput().splitlines() if line.startswith("vtk") or "rror reading" in line]:
        raise damaged(said[0].partition("): ")[2] or said[0])
    zones = [
        _zone(name, data, files)
        for name, data in _leaves(path.stem, reader.GetOutputDataObject(0))
        if data.GetNumberOfPoints()
    ]
    if not zones:
        raise damaged("VTK finds no points in it")
    pieces = _pieces(path)
    return [replace(zone, linked=pieces) for zone in zones]


def _pieces(path: Path) -> list[Path]:
    """The files that a multi-block or parallel XML file only lists."""
    with path.open("rb") as file:
        if not re.search(rb'<VTKFile[^>]*type="(vtk|P[A-Z])', file.read(1024)):
            return []
    named = (element.get("file") or element.get("Source") for element in ElementTree.parse(path).iter())
    own = [path.parent / name for name in named if name]
    return [*own, *(inner for piece in own for inner in _pieces(piece))]


def _reader(path: Path) -> Any:
    from vtkmodules import vtkIOLegacy, vtkIOXML

    with path.open("rb") as file:
        start = file.read(1024)
    if start.startswith(b"# vtk"):
        reader = vtkIOLegacy.vtkGenericDataObjectReader()
        for kind in ("Scalars", "Vectors", "Fields"):
            getattr(reader, f"ReadAll{kind}On")()
        return reader
    if b"<VTKFile" not in start:
        from vtkmodules.vtkIOHDF import vtkHDFReader

        return vtkHDFReader()
    if b'"Collection"' in start:
        raise InputError("it is a series of time steps. Name the one file that holds the solution")
    return vtkIOXML.vtkXMLGenericDataObjectReader()


def _leaves(name: str, data: Any, family: str | None = None) -> Iterator[tuple[tuple[str, str | None], Any]]:
    if data is None:
        return
    if not data.IsA("vtkCompositeDataSet"):
        yield (name, family), data
        return
    is_collection = data.IsA("vtkPartitionedDataSetCollection")
    if data.IsA("vtkMultiBlockDataSet") or is_collection:
        for index in range(data.GetNumberOfPartitionedDataSets() if is_collection else data.GetNumberOfBlocks()):
            own = data.GetMetaData(index).Get(vtkCompositeDataSet.NAME()) if data.HasMetaData(index) else None
            yield from _leaves(
                own or f"{name}.{index}",
                data.GetPartitionedDataSet(index) if is_collection else data.GetBlock(index),
                name,
            )
    else:
        for index in range(data.GetNumberOfPartitions()):
            yield from _leaves(name, data.GetPartition(index), family)


def _zone(names_of_zone: tuple[str, str | None], data: Any, files: Files) -> Zone:
    mesh: Structured | Unstructured | Cloud
    if data.IsA("vtkStructuredGrid") and not data.GetCellData().HasArray(GHOSTS) and not data.HasAnyBlankPoints():
        extent = data.GetExtent()
        mesh = Structured(tuple(extent[2 * axis + 1] - extent[2 * axis] + 1 for axis in (2, 1, 0)))
        shapes = mesh.shape, mesh.cell_shape
    else:
        if not data.IsA("vtkUnstructuredGrid"):
            (converter := vtkAppendFilter()).AddInputData(data)
            converter.Update()
            data = converter.GetOutput()
        mesh, shapes = _unstructured(data), ((data.GetNumberOfPoints(),), (data.GetNumberOfCells(),))
    points = vtk_to_numpy(data.GetPoints().GetData())
    at_nodes, at_cells = _arrays(data.GetPointData(), shapes[0]), _arrays(data.GetCellData(), shapes[1])
    # Where both are there, those at the nodes are usually interpolated from the cells'.
    is_at_cells = names.has_velocity(at_cells, files) and len(names.recognised(at_cells, files)) >= len(
        names.recognised(at_nodes, files)
    )
    coordinates = tuple(Stored.of(values.reshape(shapes[0])) for values in points.T)
    return Zone(
        names_of_zone[0], mesh, coordinates, at_cells if is_at_cells else at_nodes, is_at_cells, names_of_zone[1]
    )


def _arrays(data: Any, shape: tuple[int, ...]) -> dict[str, Stored]:
    arrays = {}
    for array in filter(None, map(data.GetArray, range(data.GetNumberOfArrays()))):
        values, name = vtk_to_numpy(array), array.GetName() or ""
        if len(values) != np.prod(shape):
            raise damaged(f"{name} does not fit the grid")
        if values.ndim == 1:
            arrays[name] = Stored.of(values.reshape(shape))
        elif values.shape[1] == 3:
            arrays |= {name + axis: Stored.of(part.reshape(shape)) for axis, part in zip("XYZ", values.T, strict=True)}
    return arrays


def _unstructured(data: Any) -> Unstructured | Cloud:
    count = data.GetNumberOfCells()
    kinds = _cell_types(data) if count else np.zeros(0, int)
    if data.GetCellData().HasArray(GHOSTS):  # duplicates from a parallel run, and hidden cells
        kinds = np.where(vtk_to_numpy(data.GetCellData().GetArray(GHOSTS)) & (1 | 32), 0, kinds)
    present = set(np.flatnonzero(np.bincount(kinds)).tolist()) - LINES_AND_POINTS
    if unknown := present - {*VOLUMES, *FACES, POLYGON, POLYHEDRON}:
        raise InputError(
            f"it has cells of VTK's type {min(unknown)}. In ParaView, apply Tetrahedralize and save it again"
        )
    if not present:
        return Cloud(data.GetNumberOfPoints())
    is_volume = bool(present & {*VOLUMES, POLYHEDRON})

    def blocks() -> list[Block]:
        nodes, starts, lengths = _runs(data.GetCells())
        found = []
        for kind in present & {*(VOLUMES if is_volume else (*FACES, POLYGON))}:
            numbers = np.flatnonzero(kinds == kind)
            is_all = len(numbers) == count and len(nodes) == count * lengths[0] and np.ptp(lengths) == 0
            for which, own in (
                [(numbers, nodes.reshape(count, -1))] if is_all else ragged(nodes, starts[numbers], lengths[numbers])
            ):
                corners = (VOLUMES | FACES).get(kind, list(range(own.shape[1])))
                if max(corners) >= own.shape[1]:
                    raise damaged("a cell has too few nodes")
                own = own if corners == list(range(own.shape[1])) else own[:, corners]
                found.append(Block(numbers[which], own, EDGES[len(corners)] if is_volume else None))
        if POLYHEDRON in present:
            faces, _, counts = _runs(data.GetPolyhedronFaceLocations())
            owners = np.arange(len(counts)).repeat(counts)
            is_kept = kinds[owners] == POLYHEDRON
            found += polyhedra(*_runs(data.GetPolyhedronFaces()), owners[is_kept], faces[is_kept], first_node=0)
        return found

    return Unstructured(data.GetNumberOfPoints(), count, is_volume, blocks)


def _cell_types(data: Any) -> np.ndarray:
    try:
        return np.asarray(vtk_to_numpy(data.GetCellTypes()))
    except TypeError:  # its name before VTK 9.6
        return np.asarray(vtk_to_numpy(data.GetCellTypesArray()))


def _runs(cells: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    offsets = vtk_to_numpy(cells.GetOffsetsArray())
    return vtk_to_numpy(cells.GetConnectivityArray()), offsets[:-1], np.diff(offsets)
