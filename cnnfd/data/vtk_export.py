"""One case's planes as a VTK unstructured grid of quadrilaterals, for ParaView."""

import base64

import numpy as np

from cnnfd.aero.averaging import VARIABLES
from cnnfd.aero.machine import Machine

VTK_QUAD = 9
VTK_TYPES = {"<f4": "Float32", "<i4": "Int32", "|u1": "UInt8"}


def planes_as_vtu(machine: Machine, edges: np.ndarray, fields: np.ndarray, margins: np.ndarray) -> bytes:
    """Return the content of a .vtu file that shows one passage of each plane.

    `edges` (2, plane, span + 1) holds the bands' axial positions and radii in m. `fields` holds the flow and
    `margins` its intervals' half-widths, both in SI units with the shape (variable, plane, span, pitch).
    In the file, x runs with the flow, and the rotors turn right-handed about it.
    """
    planes, span, pitch = fields.shape[1:]
    blades = np.array([row.blades for row in machine.plane_rows])
    angle = (2 * np.pi / blades)[:, None, None] * np.linspace(0, 1, pitch + 1)
    x, radius = edges[..., None]
    points = np.stack(np.broadcast_arrays(x, radius * np.cos(angle), radius * np.sin(angle)), axis=-1)
    node = np.arange(points[..., 0].size).reshape(points.shape[:-1])
    corners = np.stack([node[:, :-1, :-1], node[:, 1:, :-1], node[:, 1:, 1:], node[:, :-1, 1:]], axis=-1)
    count = planes * span * pitch

    point_array = _data_array("points", points, "<f4", components=3)
    cell_arrays = [
        _data_array("connectivity", corners, "<i4"),
        _data_array("offsets", 4 * np.arange(1, count + 1), "<i4"),
        _data_array("types", np.full(count, VTK_QUAD), "|u1"),
    ]
    value_arrays = []
    for name, field, half_width in zip(VARIABLES, fields, margins, strict=True):
        value_arrays.append(_data_array(name, field, "<f4"))
        value_arrays.append(_data_array(f"{name}_margin", half_width, "<f4"))
    value_arrays.append(_data_array("plane", np.arange(planes).repeat(span * pitch), "<i4"))
    return (
        '<VTKFile type="UnstructuredGrid" version="1.0" byte_order="LittleEndian" header_type="UInt64">'
        f'<UnstructuredGrid><Piece NumberOfPoints="{node.size}" NumberOfCells="{count}">\n'
        f"<Points>{point_array}</Points>"
        f"<Cells>{''.join(cell_arrays)}</Cells>"
        f'<CellData Scalars="Pt">{"".join(value_arrays)}</CellData>'
        "</Piece></UnstructuredGrid></VTKFile>\n"
    ).encode()


def _data_array(name: str, values: np.ndarray, dtype: str, components: int = 1) -> str:
    """Return an XML element that holds the length in bytes and then the values, encoded in base64."""
    content = values.astype(dtype).tobytes()
    encoded = base64.b64encode(len(content).to_bytes(8, "little") + content).decode()
    layout = f'type="{VTK_TYPES[dtype]}" NumberOfComponents="{components}" format="binary"'
    return f'<DataArray Name="{name}" {layout}>{encoded}</DataArray>\n'
