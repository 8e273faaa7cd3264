"""Joining a plane's points into triangles, for exports that have no faces."""

import numpy as np

from cnnfd.errors import InputError

ON_WALL = 1e-3  # of the span
FEWEST_ON_WALL = 4


def sector(radius: np.ndarray, angle: np.ndarray) -> tuple[float, float]:
    """The angle that the points on the walls span, and the largest step between two of them."""
    spans, steps = [], []
    for wall in (radius.min(), radius.max()):
        # Where the mesh is clustered, several rings are near the wall, and each may lean; the nearest serves.
        distance = np.abs(radius - wall) / np.ptp(radius)
        ring = np.sort(angle[distance <= min(ON_WALL, 10 * np.sort(distance)[:FEWEST_ON_WALL][-1] + 1e-5)])
        if len(ring) < FEWEST_ON_WALL:
            raise InputError(
                "its points do not reach the hub and the casing. Export the values at the nodes, walls included"
            )
        gaps = np.sort(np.diff(ring, append=ring[0] + 2 * np.pi))
        spans.append(2 * np.pi - gaps[-1])
        steps.append(gaps[-2])
    return min(spans), max(steps)


def triangulated(nodes: np.ndarray, blades: int) -> np.ndarray:
    """Polygons from (quantity, point). The sector is periodic, so its two sides are joined."""
    from scipy.spatial import Delaunay

    pitch, (_, radius, angle) = 2 * np.pi / blades, nodes[:3]
    if nodes.shape[1] < 4 * FEWEST_ON_WALL or np.ptp(radius) == 0:
        raise InputError(f"only {nodes.shape[1]} points lie there. Check the station, and export the whole plane")
    covered, step = sector(radius, angle)
    passages = max(round(covered / pitch), 1)
    width = passages * pitch
    # A full ring, or a sector without its second periodic side, falls short by one step.
    is_closed = abs(covered / width - 1) < 3e-3
    if not (is_closed or 0 < width - covered < 1.01 * step) or step > pitch / 2:
        raise InputError(
            f"the points cover {covered / pitch:.3f} passages of a row of {blades} blades (one passage of "
            f"{2 * np.pi / covered:.1f}). Correct 'blades', or export the whole passage in the gap behind the row"
        )
    span = (radius - radius.min()) / np.ptp(radius)
    place = np.stack([span, np.angle(np.exp(1j * (angle - angle[0]))) / width % 1])
    kept = np.unique((place.round(7) % [[2], [1]]).T, axis=0, return_index=True)[1]
    # Rings are counted rather than measured, so that thin cells at the walls look like any others.
    levels = np.unique(span.round(5))
    height = np.interp(span[kept].round(5), levels, np.linspace(0, 1, len(levels)))
    across = np.concatenate([place[1, kept] + shift for shift in (-1, 0, 1)])
    corners = Delaunay(np.stack([np.tile(height, 3), across * passages], axis=1)).simplices.T
    middle = across[corners].mean(axis=0) + 1e-7
    corners = corners[:, (middle >= 0) & (middle < 1)]
    triangles = nodes[:, kept[corners % len(kept)]]
    triangles[2] = angle[0] + across[corners] * width
    return triangles
