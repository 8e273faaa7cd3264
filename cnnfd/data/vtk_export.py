"""One case's planes as a VTK unstructured grid of quadrilaterals, for ParaView."""

import base64

import numpy as np

from cnnfd.aero.averaging import VARIABLES
from cnnfd.aero.machine import Machine

QUAD = 9
TYPES = {"<f4": "Float32", "<i4": "Int32", "|u1": "UInt8"}


def planes_as_vtu(machine: Machine, edges: np.ndarray, fields: np.ndarray, margins: np.ndarray) -> bytes:
    """One passage of each plane. x runs with the flow, and the rotors turn right-handed about it."""
    planes, span, pitch = fields.shape[1:]
    blades = np.array([row.blades for row in machine.plane_rows])
    angle = (2 * np.pi / blades)[:, None, None] * np.linspace(0, 1, pitch + 1)
    x, radius = edges[..., None]
    points = np.stack(np.broadcast_arrays(x, radius * np.cos(angle), radius * np.sin(angle)), axis=-1)
    node = np.arange(points[..., 0].size).reshape(points.shape[:-1])
    corners = np.stack([node[:, :-1, :-1], node[:, 1:, :-1], node[:, 1:, 1:], node[:, :-1, 1:]], axis=-1)
    count = planes * span * pitch
    cells = _array("connectivity", corners, "<i4") + _array("offsets", 4 * np.arange(1, count + 1), "<i4")
    values = "".join(
        _array(name, field, "<f4") + _array(f"{name}_margin", margin, "<f4")
        for name, field, margin in zip(VARIABLES, fields, margins, strict=True)
    )
    return (
        '<VTKFile type="UnstructuredGrid" version="1.0" byte_order="LittleEndian" header_type="UInt64">'
        f'<UnstructuredGrid><Piece NumberOfPoints="{node.size}" NumberOfCells="{count}">\n'
        f"<Points>{_array('points', points, '<f4', components=3)}</Points>"
        f"<Cells>{cells}{_array('types', np.full(count, QUAD), '|u1')}</Cells>"
        f'<CellData Scalars="Pt">{values}{_array("plane", np.arange(planes).repeat(span * pitch), "<i4")}</CellData>'
        "</Piece></UnstructuredGrid></VTKFile>\n"
    ).encode()


def _array(name: str, values: np.ndarray, kind: str, components: int = 1) -> str:
    content = values.astype(kind).tobytes()
    encoded = base64.b64encode(len(content).to_bytes(8, "little") + content).decode()
    layout = f'type="{TYPES[kind]}" NumberOfComponents="{components}" format="binary"'
    return f'<DataArray Name="{name}" {layout}>{encoded}</DataArray>\n'
