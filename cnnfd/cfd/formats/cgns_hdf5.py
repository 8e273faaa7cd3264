"""CGNS nodes in HDF5. The low-level calls are several times quicker than h5py's objects, on hundreds of nodes."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5o

from cnnfd.cfd.formats.cgns_tree import Node, decoded
from cnnfd.cfd.stored import Stored

DATA = b" data"  # names that start with a space are the container's own
# Labels that the standard's names imply, and that need not be read.
KNOWN = {f"{name}".encode(): f"{name}_t" for name in ("ZoneType", "GridCoordinates", "GridLocation", "ZoneBC")}
KNOWN |= {f"{name}{axis}".encode(): "DataArray_t" for name in ("Coordinate", "Velocity", "Momentum") for axis in "XYZ"}
KNOWN |= dict.fromkeys((b"Density", b"Pressure", b"Temperature", b"EnergyStagnationDensity"), "DataArray_t")


class Hdf5Node(Node):
    """Opened only when its contents are needed."""

    def __init__(self, parent: Any, name: bytes, path: Path, root_of: Callable[[Path], Node]) -> None:
        super().__init__(path, root_of)
        self.parent, self.name = parent, name

    @cached_property
    def group(self) -> Any:
        return h5o.open(self.parent, self.name)

    @cached_property
    def _names(self) -> list[bytes]:
        names: list[bytes] = []
        if isinstance(self.group, h5py.h5g.GroupID):
            self.group.links.iterate(names.append)
        return names

    def entries(self) -> Iterator[tuple[str, Node]]:
        for name in self._names:
            if not name.startswith(b" "):
                yield decoded(name), Hdf5Node(self.group, name, self.path, self.root_of)

    @cached_property
    def label(self) -> str:
        if b" link" in self._names:
            return ""
        if self.name in KNOWN:
            return KNOWN[self.name]
        if not h5a.exists(self.group, b"label"):
            return ""
        text = np.zeros((attribute := h5a.open(self.group, b"label")).shape, attribute.dtype)
        attribute.read(text)
        return decoded(text.astype("S").tobytes().partition(b"\0")[0])

    @cached_property
    def data(self) -> Stored | None:
        if DATA not in self._names:
            return None
        dataset = h5d.open(self.group, DATA)
        shape, dtype, offset = dataset.shape, dataset.dtype, dataset.get_offset()
        if shape is None or dtype.kind not in "iufS":
            return None
        if offset is None:  # compressed, or kept in the object's header
            return Stored(shape, lambda: h5py.Dataset(dataset))
        return Stored.in_file(self.path, offset, dtype, shape)

    def link(self) -> tuple[str, str] | None:
        if b" path" not in self._names:
            return None
        group = h5py.Group(self.group)
        file, inside = (decoded(group[key][()].tobytes()) if key in group else "" for key in (" file", " path"))
        return file, inside
