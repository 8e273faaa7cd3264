"""Opening a CFD file with the reader that its content calls for. docs/adding-a-format.md shows how to add one."""

import atexit
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from cnnfd.aero.machine import Files
from cnnfd.cfd.formats import cgns, point_tables, vtk
from cnnfd.cfd.formats.base import HEADER_BYTES, Format
from cnnfd.cfd.formats.unsupported import unsupported_format
from cnnfd.cfd.lazy_array import damaged_file
from cnnfd.errors import InputError
from cnnfd.pool import end_with_parent

Result = TypeVar("Result")

# The first format that recognises a file reads it. The last two accept any HDF5 file and any folder or CSV file,
# so a new format goes above them.
FORMATS: tuple[Format, ...] = (
    cgns.ADF_FORMAT,
    vtk.FORMAT,
    cgns.HDF5_FORMAT,
    point_tables.FORMAT,
)


def format_of(path: Path) -> Format:
    """Return the format of a file or folder. If none can read it, raise an InputError that says how to convert it."""
    if path.is_dir():
        header = b""
    elif path.is_file():
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES)
        if not header:
            raise damaged_file("it is empty")
    else:
        raise InputError("the file does not exist. Correct the 'file' column, which is relative to the table")
    for candidate in FORMATS:
        if candidate.recognises(path, header):
            return candidate
    raise unsupported_format(path)


def read(path: Path, files: Files, use: Callable[..., Result], *arguments: Any) -> Result:
    """Open a solution, and return the result of calling `use(zones, *arguments)` while it is open.

    `files` is the machine file's section of that name. The zones are valid only during the call. Some formats are
    read in another process, so `use`, its arguments and its result must be picklable.
    """
    file_format = format_of(path)
    if not file_format.needs_own_process:
        return _read_in_this_process(path, files, use, *arguments)
    from concurrent.futures.process import BrokenProcessPool

    try:
        future = _reader_process().submit(_read_in_this_process, path.absolute(), files, use, *arguments)
        result: Result = future.result()
    except BrokenProcessPool:
        _reader_process.cache_clear()
        raise damaged_file(f"{file_format.name}'s reader crashed on it, or ran out of memory") from None
    except InputError as error:
        raise error from None  # without the other process's traceback
    return result


@cache
def _reader_process() -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(1, timeout=5, initializer=end_with_parent, initargs=(os.getpid(),))
    atexit.register(executor.shutdown)
    return executor


def _read_in_this_process(path: Path, files: Files, use: Callable[..., Result], *arguments: Any) -> Result:
    with format_of(path).open(path, files) as zones:
        return use(zones, *arguments)
