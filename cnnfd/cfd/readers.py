"""Choosing a reader by what a file holds, not by its name, and saying how to convert what none can read."""

import atexit
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import h5py

from cnnfd.aero.machine import Files
from cnnfd.cfd.formats.cgns import open_cgns
from cnnfd.cfd.formats.cgns_adf import SIGNATURE
from cnnfd.cfd.solution import Zone
from cnnfd.cfd.stored import damaged
from cnnfd.errors import InputError
from cnnfd.pool import end_with_parent

Result = TypeVar("Result")

PARAVIEW = "Open it in ParaView, and save it as .vtm"
ADVICE = {
    ".res .trn .def": "It is CFX's own format. In CFX-Solver Manager, export it as CGNS; or in CFD-Post, its "
    "planes as CSV",
    ".cas .cas.h5 .dat.h5 .cas.gz .dat.gz": "It is Fluent's own format. Export the solution as CGNS, or its "
    "planes as comma-delimited ASCII",
    ".msh .msh.h5 .su2 .igg .trb": "It is a mesh with no flow. Export the solution, as CGNS or VTK",
    ".plt .szplt .tec .dat": f"It looks like Tecplot's format. Write it as CGNS from Tecplot. Or: {PARAVIEW}",
    ".xyz .q .x .p3d .g": f"It looks like Plot3D, which has no names or units. {PARAVIEW}",
    ".foam .openfoam": "It is an OpenFOAM case. Run foamToVTK, and name the .vtm or .vtu",
    ".case .encas .sim .ccm": f"Export it as CGNS. Or: {PARAVIEW}",
    ".gz .zip .bz2 .xz .tar": "It is packed. Unpack it",
}


def kind_of(path: Path) -> str:
    if path.is_dir():
        return "points"
    if not path.is_file():
        raise InputError("the file does not exist. Correct the 'file' column, which is relative to the table")
    with path.open("rb") as file:
        start = file.read(1024)
    if not start:
        raise damaged("it is empty")
    advice = next(
        (text for endings, text in ADVICE.items() if path.name.lower().endswith(tuple(endings.split()))), None
    )
    if SIGNATURE in start[:32]:
        return "CGNS (ADF)"
    if b"<VTKFile" in start or start.startswith(b"# vtk DataFile"):
        return "VTK"
    if h5py.is_hdf5(path) and not advice:
        return "VTK" if path.suffix.lower() == ".vtkhdf" else "CGNS (HDF5)"
    if path.suffix.lower() in (".csv", ".txt"):
        return "points"
    raise InputError(
        f"it is not CGNS, VTK or a CSV of points. {advice or f'Export it as one of those. Or: {PARAVIEW}'}"
    )


def read(path: Path, files: Files, use: Callable[..., Result], *arguments: Any) -> Result:
    """What `use(zones, *arguments)` makes of the file."""
    if kind_of(path) != "VTK":
        return _read_here(path, files, use, *arguments)
    from concurrent.futures.process import BrokenProcessPool

    # VTK's readers can end the process on a damaged file, so they get one of their own.
    try:
        result: Result = _helper().submit(_read_here, path.absolute(), files, use, *arguments).result()
    except BrokenProcessPool:
        _helper.cache_clear()
        raise damaged("VTK's reader crashed on it, or ran out of memory") from None
    except InputError as error:
        raise error from None
    return result


@cache
def _helper() -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    helper = ProcessPoolExecutor(1, timeout=5, initializer=end_with_parent, initargs=(os.getpid(),))
    atexit.register(helper.shutdown)
    return helper


def _read_here(path: Path, files: Files, use: Callable[..., Result], *arguments: Any) -> Result:
    zones: list[Zone]
    match kind_of(path):
        case "VTK":
            from cnnfd.cfd.formats.vtk_files import read_vtk

            return use(read_vtk(path, files), *arguments)
        case "points":
            from cnnfd.cfd.formats.point_tables import read_points

            return use(read_points(path, files), *arguments)
    try:
        with open_cgns(path, files) as zones:
            return use(zones, *arguments)
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, IndexError, TypeError) as error:
        # The operating system's errors carry a number: those are the storage's fault, not the case's.
        if isinstance(error, OSError) and error.errno:
            raise
        raise damaged(error) from error
