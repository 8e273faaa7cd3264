"""What a CFD file holds, in words, and the machine file that it suggests."""

from typing import Any, NamedTuple

import numpy as np

from cnnfd.aero.machine import Files
from cnnfd.cfd import names
from cnnfd.cfd.drafting import draft
from cnnfd.cfd.mesh import Cloud, Structured
from cnnfd.cfd.solution import Zone
from cnnfd.errors import InputError, listing

MOST_ZONES = 30


class Description(NamedTuple):
    lines: list[str]
    machine: dict[str, Any] | None
    remarks: list[str]  # on the draft, or why there is none


def described(zones: list[Zone], files: Files) -> Description:
    lines = [f"Zones: {len(zones)}. Nodes: {sum(zone.coordinates[0].size for zone in zones):,}."]
    lines += [f"  {zone.name}: {_mesh_of(zone)}" for zone in zones[:MOST_ZONES]]
    lines += [f"  and {len(zones) - MOST_ZONES} more"] * (len(zones) > MOST_ZONES)
    points = np.hstack([[stored.take(zone.mesh.samples()) for stored in zone.coordinates] for zone in zones])
    lines.append(
        "Extent as stored, roughly: "
        + ", ".join(f"{c} {v.min():.4g} to {v.max():.4g}" for c, v in zip("xyz", points, strict=True))
    )
    if patches := sorted({name for zone in zones for name in zone.patch_names()}):
        lines.append(f"Boundaries: {listing(patches, MOST_ZONES)}")
    for arrays, at_cells, no_flow in dict.fromkeys((tuple(z.arrays), z.at_cells, z.no_flow) for z in zones):
        known = {own: standard for standard, own in names.recognised(arrays, files).items()}
        spelt = (name if known.get(name, name) == name else f"{name} (as {known[name]})" for name in arrays)
        lines.append(
            f"No flow: {no_flow}."
            if no_flow
            else f"At the {'cells' if at_cells else 'nodes'}: {listing(spelt, 40) or 'nothing'}"
        )
    try:
        return Description(lines, *draft(zones, files))
    except InputError as error:
        return Description(lines, None, [f"No draft: {error}."])


def _mesh_of(zone: Zone) -> str:
    mesh, kind = zone.mesh, "volume" if zone.mesh.is_volume else "surface"
    if isinstance(mesh, Cloud):
        return f"{mesh.node_count:,} points"
    size = (
        " x ".join(map(str, mesh.shape[::-1])) + " nodes"
        if isinstance(mesh, Structured)
        else f"unstructured, {mesh.cell_count:,} cells"
    )
    return f"{kind}, {size}" + f", family {zone.family}" * bool(zone.family)
