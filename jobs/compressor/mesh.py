"""One H block a row, with the same nodes whatever the geometry. Arrays are (axial, span, pitch)."""

import numpy as np
from design import GAP, SECTIONS, Compressor, Resolution, Row
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq


def blade_edges(cells: Resolution) -> tuple[int, int]:
    """The axial indices of the leading and the trailing edge."""
    return cells.duct_cells, cells.duct_cells + cells.blade_cells


def row_nodes(compressor: Compressor, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Axial position, radius and angle of the passage between two of the row's blades."""
    row, cells = compressor.rows[index], compressor.duty.resolution
    leading_edge, trailing_edge = blade_edges(cells)
    gap = row.clearance / compressor.height(row.centre) if row.clearance else GAP
    span = _span(cells, GAP, gap) if row.rotating else _span(cells, gap, GAP)
    inlet, exit_angle, chord, thickness = (
        CubicSpline(SECTIONS, values, bc_type="natural")(span)
        for values in (np.radians(row.inlet_angle), np.radians(row.exit_angle), row.chord, row.thickness)
    )
    axial_chord = chord * np.cos((inlet + exit_angle) / 2)
    front, back = row.centre - axial_chord / 2, row.centre + axial_chord / 2
    ahead, behind = front - compressor.planes[index], compressor.planes[index + 1] - back
    if min(ahead.min(), behind.min()) <= 0:
        raise ValueError(f"{row.name} reaches its neighbour: shorten its chord")

    on_blade = _clustered(cells.blade_cells, 0.4 / cells.blade_cells, 0.65 / cells.blade_cells)[:, None]
    upstream = _growing(cells.duct_cells, 1.1 * on_blade[1] * axial_chord / ahead)[:0:-1]
    downstream = _growing(cells.duct_cells, (1 - on_blade[-2]) * axial_chord / behind)[1:]
    x = np.concatenate([front - upstream * ahead, front + on_blade * axial_chord, back + downstream * behind])
    # 0 on the blade and 1 on the planes, where neighbouring rows must share their radii.
    remote = np.concatenate([upstream, np.zeros((cells.blade_cells + 1, len(span))), downstream])
    radius = compressor.duty.radius + (span + remote * (_span(cells, GAP, GAP) - span) - 0.5) * compressor.height(x)

    along = ((x - front) / axial_chord).clip(0, 1)
    along[trailing_edge:] = 1
    metal = np.arcsin(np.sin(inlet) + along * (np.sin(exit_angle) - np.sin(inlet)))  # a circular arc
    slope = np.tan(metal) / radius
    camber = np.cumulative_sum((slope[1:] + slope[:-1]) / 2 * np.diff(x, axis=0), axis=0, include_initial=True)
    camber -= camber[leading_edge + cells.blade_cells // 2]
    profile = (along * 7 / 3) ** 0.6 * ((1 - along) * 7 / 4) ** 0.8  # one at its thickest
    half = thickness * chord * profile * _pinch(cells, row) / (2 * np.cos(metal) * radius)

    at_blade = _clustered(cells.pitch_cells, cells.wall_cell, cells.wall_cell)
    across = at_blade + 0.65 * remote[..., None] * (np.linspace(0, 1, cells.pitch_cells + 1) - at_blade)
    angle = (camber + half)[..., None] + across * (2 * np.pi / row.blades - 2 * half)[..., None]
    return np.broadcast_arrays(x[..., None], radius[..., None], angle)


def _pinch(cells: Resolution, row: Row) -> np.ndarray:
    """The gap is modelled by thinning the blade to nothing and joining its two sides there."""
    pinch = np.ones(cells.span_cells + 1)
    if row.clearance:
        pinch[: cells.gap_cells + 3] = [0.0] * (cells.gap_cells + 1) + [0.45, 0.85]
    return pinch[::-1] if row.rotating else pinch


def _span(cells: Resolution, hub: float, casing: float) -> np.ndarray:
    """Fractions of span, with even cells in a gap of the given size at each wall."""
    core = _clustered(cells.span_cells - 2 * cells.gap_cells, 1.4 * GAP / cells.gap_cells, 1.4 * GAP / cells.gap_cells)
    even = np.linspace(0, 1, cells.gap_cells + 1)
    return np.concatenate([hub * even[:-1], hub + core * (1 - hub - casing), 1 - casing + casing * even[1:]])


def _clustered(cells: int, first: float, last: float) -> np.ndarray:
    """Nodes from 0 to 1 with the given end cells. The log of a cell's size is a parabola."""
    position = np.linspace(0, 1, cells)

    def sizes(bulge: float) -> np.ndarray:
        return first * (last / first) ** position * np.exp(bulge * position * (1 - position))

    nodes = np.cumulative_sum(sizes(brentq(lambda b: sizes(b).sum() - 1, -50, 50)), include_initial=True)
    return nodes / nodes[-1]


def _growing(cells: int, first: np.ndarray) -> np.ndarray:
    """(node, span): from 0 to 1 in geometric progression, starting with cells of about the size `first`."""
    ratios, powers = np.linspace(0.7, 2, 400), np.arange(cells)[:, None]
    ratio = np.interp(1 / first, (ratios**powers).sum(axis=0), ratios)
    nodes = np.cumulative_sum(ratio**powers, axis=0, include_initial=True)
    return nodes / nodes[-1]
