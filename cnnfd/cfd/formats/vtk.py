"""VTK's XML, legacy and VTKHDF files, read through VTK's own library. That library is optional."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import h5py

from cnnfd.aero.machine import Files
from cnnfd.cfd.formats.base import HEADER_BYTES, Format
from cnnfd.cfd.lazy_array import damaged_file
from cnnfd.cfd.zone import Zone
from cnnfd.errors import InputError


def is_vtk(path: Path, header: bytes) -> bool:
    """Tell from a file's first bytes, or for VTKHDF from its name, whether it is in one of VTK's formats."""
    if b"<VTKFile" in header or header.startswith(b"# vtk DataFile"):
        return True
    return path.suffix.lower() == ".vtkhdf" and h5py.is_hdf5(path)


@contextmanager
def open_vtk(path: Path, files: Files) -> Iterator[list[Zone]]:
    """Read the whole file into memory, and yield a zone for each of its datasets that has points."""
    try:
        from cnnfd.cfd.formats.vtk_datasets import zones_of
    except ImportError:
        raise InputError("reading VTK's formats needs its library. Install it: pip install 'vtk>=9.4'") from None

    zones = zones_of(_load(path), path.stem, files)
    if not zones:
        raise damaged_file("VTK finds no points in it")
    linked = _listed_files(path)
    yield [replace(zone, linked=linked) for zone in zones]


def _load(path: Path) -> Any:
    """Return the VTK data object that the file holds."""
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

    # VTK reports errors by printing them, and hands over whatever it had read by then.
    messages = vtkStringOutputWindow()
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    vtkOutputWindow.SetInstance(messages)
    reader = _reader_for(path)
    reader.SetFileName(str(path))
    reader.Update()
    for line in messages.GetOutput().splitlines():
        if line.startswith("vtk") or "rror reading" in line:
            _, _, cause = line.partition("): ")
            raise damaged_file(cause or line)
    return reader.GetOutputDataObject(0)


def _reader_for(path: Path) -> Any:
    from vtkmodules import vtkIOLegacy, vtkIOXML

    header = _header(path)
    if header.startswith(b"# vtk"):
        reader = vtkIOLegacy.vtkGenericDataObjectReader()
        reader.ReadAllScalarsOn()
        reader.ReadAllVectorsOn()
        reader.ReadAllFieldsOn()
        return reader
    if b"<VTKFile" not in header:
        from vtkmodules.vtkIOHDF import vtkHDFReader

        return vtkHDFReader()
    if b'"Collection"' in header:
        raise InputError("it is a series of time steps. Name the one file that holds the solution")
    return vtkIOXML.vtkXMLGenericDataObjectReader()


def _listed_files(path: Path) -> list[Path]:
    """Return the files that a multi-block or parallel XML file lists, and those that they list in turn."""
    if not re.search(rb'<VTKFile[^>]*type="(vtk|P[A-Z])', _header(path)):
        return []
    names = [element.get("file") or element.get("Source") for element in ElementTree.parse(path).iter()]
    listed = [path.parent / name for name in names if name]
    return listed + [inner for file in listed for inner in _listed_files(file)]


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


FORMAT = Format("VTK", is_vtk, open_vtk, needs_own_process=True)
