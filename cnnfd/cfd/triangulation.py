"""Joining a plane's points into triangles, for exports that have no faces."""

import numpy as np

from cnnfd.cfd.polygons import ANGLE, FULL_TURN, RADIUS
from cnnfd.errors import InputError

ON_WALL = 1e-3  # as a share of the span
FEWEST_ON_WALL = 4
SECTOR_TOLERANCE = 3e-3


def sector(radius: np.ndarray, angle: np.ndarray) -> tuple[float, float]:
    """Return the angle that the points on the walls cover, and the largest step between two of them, both in rad.

    `radius` (m) and `angle` (rad) have the shape (point,).
    """
    widths, steps = [], []
    for wall in (radius.min(), radius.max()):
        # Where the mesh is clustered, several rings of points are near the wall, and each may lean. The nearest serves.
        distance = np.abs(radius - wall) / np.ptp(radius)
        nearest_ring = 10 * np.sort(distance)[:FEWEST_ON_WALL][-1] + 1e-5
        ring = np.sort(angle[distance <= min(ON_WALL, nearest_ring)])
        if len(ring) < FEWEST_ON_WALL:
            raise InputError(
                "its points do not reach the hub and the casing. Export the values at the nodes, walls included"
            )
        # The largest gap round the ring is the part of the annulus that the sector leaves out.
        *_, largest_step, outside = np.sort(np.diff(ring, append=ring[0] + FULL_TURN))
        widths.append(FULL_TURN - outside)
        steps.append(largest_step)
    return min(widths), max(steps)


def triangulate(nodes: np.ndarray, blades: int) -> np.ndarray:
    """Join `nodes` (quantity, point) into triangles (quantity, 3, triangle), with the quantities of `polygons`.

    The points must cover whole passages of a row of `blades` blades. The sector's two periodic sides are joined.
    """
    from scipy.spatial import Delaunay

    radius, angle = nodes[RADIUS], nodes[ANGLE]
    if len(radius) < 4 * FEWEST_ON_WALL or np.ptp(radius) == 0:
        raise InputError(f"only {len(radius)} points lie there. Check the station, and export the whole plane")
    passages = _count_passages(radius, angle, blades)
    width = passages * (FULL_TURN / blades)

    # Both coordinates run from 0 to 1. Points that coincide, as on the two periodic sides, are kept once.
    span = (radius - radius.min()) / np.ptp(radius)
    across = np.angle(np.exp(1j * (angle - angle[0]))) / width % 1
    _, kept = np.unique(np.stack([span.round(7), across.round(7) % 1], axis=1), axis=0, return_index=True)
    # Rings are counted rather than measured, so that thin cells at the walls look like any others.
    rings = np.unique(span.round(5))
    height = np.interp(span[kept].round(5), rings, np.linspace(0, 1, len(rings)))

    # Three copies of the sector are triangulated side by side, and the triangles of the middle one are kept.
    tiled = np.concatenate([across[kept] + shift for shift in (-1, 0, 1)])
    corners = Delaunay(np.stack([np.tile(height, 3), tiled * passages], axis=1)).simplices.T
    middle = tiled[corners].mean(axis=0) + 1e-7
    corners = corners[:, (middle >= 0) & (middle < 1)]
    triangles = nodes[:, kept[corners % len(kept)]]
    triangles[ANGLE] = angle[0] + tiled[corners] * width
    return triangles


def _count_passages(radius: np.ndarray, angle: np.ndarray, blades: int) -> int:
    pitch = FULL_TURN / blades
    covered, step = sector(radius, angle)
    passages = max(round(covered / pitch), 1)
    width = passages * pitch
    has_both_sides = abs(covered / width - 1) < SECTOR_TOLERANCE
    # A full ring, or a sector without its second periodic side, falls short by one step.
    lacks_one_side = 0 < width - covered < 1.01 * step
    if not (has_both_sides or lacks_one_side) or step > pitch / 2:
        raise InputError(
            f"the points cover {covered / pitch:.3f} passages of a row of {blades} blades, which would be one passage "
            f"of {FULL_TURN / covered:.1f} blades. Correct 'blades', or export the whole passage in the gap behind "
            "the row"
        )
    return passages
