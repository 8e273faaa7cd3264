"""The contract that every file format meets."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from cnnfd.aero.machine import Files
from cnnfd.cfd.zone import Zone

HEADER_BYTES = 1024


@dataclass(frozen=True)
class Format:
    """How to recognise one kind of CFD file, and how to read it as zones."""

    name: str  # as `cnnfd inspect` prints it
    # Takes the path and its first HEADER_BYTES bytes, which are empty for a folder.
    recognises: Callable[[Path, bytes], bool]
    # Takes the path and the machine file's `files` section. The zones need stay valid only inside the context.
    open: Callable[[Path, Files], AbstractContextManager[list[Zone]]]
    needs_own_process: bool = False  # for a library that may crash the process on a damaged file
