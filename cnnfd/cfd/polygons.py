"""The geometry of the polygons that make up a cut.

A set of polygons is an array (quantity, corner, polygon), so all of its polygons have the same number of corners.
The quantities are x and r in m and the angle in rad, followed by any flow variables. A surface is a list of sets.
"""

import numpy as np

X, RADIUS, ANGLE = 0, 1, 2
FLOW = slice(3, None)
FULL_TURN = 2 * np.pi


def meridional_points(surface: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return x and r at every corner of a surface's polygons, as two flat arrays."""
    x, r = np.concatenate([polygons[X : RADIUS + 1].reshape(2, -1) for polygons in surface], axis=1)
    return x, r


def signed_area(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Return each polygon's area in two coordinates (corner, polygon). It is positive for anticlockwise corners."""
    if len(u) == 4:  # half the cross product of the diagonals is quicker than the shoelace formula
        return np.asarray((u[2] - u[0]) * (v[3] - v[1]) - (u[3] - u[1]) * (v[2] - v[0])) / 2
    return np.asarray(((u - u[0]) * (np.roll(v, -1, axis=0) - np.roll(v, 1, axis=0))).sum(axis=0) / 2)


def chords(corners: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the chords along which circles about the axis cross convex polygons.

    `corners` has the shape (quantity, corner, polygon). Its first quantity measures the radius, and `levels`
    (circle,) holds the circles' rising values of that measure. The results are each chord's circle, as (chord,),
    and the remaining quantities at each of its two ends, as two arrays (quantity - 1, chord).
    """
    _, corner_count, polygon_count = corners.shape
    height = corners[0]
    first_circle = np.searchsorted(levels, height.min(axis=0))
    stop_circle = np.searchsorted(levels, height.max(axis=0))
    polygon, circle = expand_ranges(first_circle, stop_circle - first_circle)
    level = levels[circle]
    is_above = height.take(polygon, axis=1) > level
    next_is_above = np.roll(is_above, -1, axis=0)

    flat = corners.reshape(len(corners), -1)
    heights, others = flat[0], flat[1:]
    corner_numbers = np.arange(corner_count, dtype=np.int16)[:, None]
    ends = []
    # One side of the polygon rises through the circle, and one falls through it.
    for is_crossed in (next_is_above > is_above, next_is_above < is_above):
        corner = (is_crossed * corner_numbers).max(axis=0).astype(np.int64)  # quicker than argmax on this axis
        next_corner = np.where(corner == corner_count - 1, 0, corner + 1)
        start = corner * polygon_count + polygon
        end = next_corner * polygon_count + polygon
        start_height = heights.take(start)
        fraction = (level - start_height) / (heights.take(end) - start_height)
        ends.append(_interpolate(others.take(start, axis=1), others.take(end, axis=1), fraction))
    return circle, ends[0], ends[1]


def expand_ranges(first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the members of many ranges of integers: return each member's range and its value, as two flat arrays.

    Range i has `counts[i]` members from `first[i]` upwards. So [5, 9] and [2, 1] give [0, 0, 1] and [5, 6, 9].
    """
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + (first + counts - np.cumsum(counts)).take(owner)


def _interpolate(start: np.ndarray, end: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    """Return start + fraction x (end - start). It overwrites `end`, since these arrays are large."""
    end -= start
    end *= fraction
    end += start
    return end
