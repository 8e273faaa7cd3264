"""Writes structured zones as CGNS in HDF5, following the standard's file mapping."""

from pathlib import Path

import h5py
import numpy as np

TYPES = {"int8": "C1", "int32": "I4", "int64": "I8", "float32": "R4", "float64": "R8"}
SI_UNITS = ("Kilogram", "Meter", "Second", "Kelvin", "Radian")


def text(*lines: str, width: int = 0) -> np.ndarray:
    codes = np.array([list(line.ljust(width).encode()) for line in lines], np.int8)
    return codes if width else codes[0]


def node(parent: h5py.Group, name: str, label: str, value: np.ndarray | None = None) -> h5py.Group:
    """`value` has its axes in HDF5's order, which is the reverse of CGNS's."""
    group = parent.create_group(name, track_order=True)
    _describe(group, name, label, "MT" if value is None else TYPES[value.dtype.name])
    group.attrs["flags"] = np.array([1], np.int32)
    if value is not None:
        group[" data"] = value
    return group


def write_cgns(path: Path, zones: dict[str, dict[str, np.ndarray]]) -> None:
    """Each zone is its vertex arrays (i, j[, k]) and coordinates, in SI units, by their standard names."""
    with h5py.File(path, "w", track_order=True) as file:
        _describe(file, "HDF5 MotherNode", "Root Node of HDF5 File", "MT")
        file[" format"] = text("IEEE_LITTLE_32\0")
        file[" hdf5version"] = text(f"HDF5 Version {h5py.version.hdf5_version}".ljust(33, "\0"))
        node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.array([3.4], np.float32))
        dimensions = next(iter(zones.values()))["CoordinateX"].ndim
        base = node(file, "Base", "CGNSBase_t", np.array([dimensions, 3], np.int32))
        node(base, "DataClass", "DataClass_t", text("Dimensional"))
        node(base, "DimensionalUnits", "DimensionalUnits_t", text(*SI_UNITS, width=32))
        for name, arrays in zones.items():
            size = np.array(arrays["CoordinateX"].shape)
            zone = node(base, name, "Zone_t", np.array([size, size - 1, 0 * size], np.int32))
            node(zone, "ZoneType", "ZoneType_t", text("Structured"))
            grid, solution = (node(zone, kind, f"{kind}_t") for kind in ("GridCoordinates", "FlowSolution"))
            for key, values in arrays.items():
                node(grid if key.startswith("Coordinate") else solution, key, "DataArray_t", values.T)


def cartesian(x: np.ndarray, radius: np.ndarray, angle: np.ndarray, velocity: tuple) -> dict[str, np.ndarray]:
    """Coordinates and velocities under their standard names, from axial, radial and tangential ones."""
    (vx, vr, vt), cos, sin = velocity, np.cos(angle), np.sin(angle)
    coordinates = {"CoordinateX": x, "CoordinateY": radius * cos, "CoordinateZ": radius * sin}
    return coordinates | {"VelocityX": vx, "VelocityY": vr * cos - vt * sin, "VelocityZ": vr * sin + vt * cos}


def _describe(group: h5py.Group, name: str, label: str, kind: str) -> None:
    for key, value, size in (("name", name, 33), ("label", label, 33), ("type", kind, 3)):
        group.attrs[key] = np.array(value.encode(), f"S{size}")
