"""Finding a solution's rows, their blade counts and a station in each gap, from the mesh alone.

Three circles sweep along the axis. In a gap a circle lies wholly in the passage, and blades take part of it away.
Where the share of the turn that it covers changes between two gaps, one row's domain has given way to the next.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cnnfd.cfd.cutting import pieces_at
from cnnfd.cfd.drafting.rings import MID_SPAN, NEAR_CASING, NEAR_HUB, Ring, rings_at, sweep
from cnnfd.cfd.mesh.point_cloud import PointCloud
from cnnfd.cfd.polygons import FULL_TURN
from cnnfd.cfd.stations import PlacedZone, Station
from cnnfd.cfd.triangulation import sector
from cnnfd.errors import InputError

SAME_SECTOR = 1e-3  # two gaps whose shares of the turn differ by less than this fraction have the same sector
LEVEL = SAME_SECTOR / 50  # neighbouring rings in one gap differ by less than this
NO_ANNULUS = "the mesh is not an annulus about the x, y or z axis, so no machine file can be drafted"


class Gap(NamedTuple):
    """A stretch without blades, between its first and last rings on one circle."""

    start: Ring
    end: Ring


@dataclass
class FoundRow:
    """A blade row, as one circle meets it."""

    share: float  # of a full turn that its domain covers
    before: Gap
    after: Gap
    passages: int = 0  # zero until its blades are met


def rows_from_volumes(
    volumes: list[PlacedZone], axis_sign: int, remarks: list[str]
) -> tuple[Any, list[dict[str, Any]]]:
    """Return the machine file's `inlet` and `rows` for a volume mesh, and add what to check to `remarks`.

    `axis_sign` is -1 if the flow runs against the file's axis. Every row is marked as rotating for now.
    """
    axial_extents = np.array([placed.axial_extent for placed in volumes])
    start, end = axial_extents.min(), axial_extents.max()
    span = max(np.ptp(placed.radial_extent) for placed in volumes)
    count = int(np.clip(100 * (end - start) / span, 150, 1500))
    swept = sweep(volumes, start + (end - start) * (np.arange(count) + 0.5) / count)
    at_hub = _rows_on_circle([rings[NEAR_HUB] for rings in swept])
    at_middle = _rows_on_circle([rings[MID_SPAN] for rings in swept])
    at_casing = _rows_on_circle([rings[NEAR_CASING] for rings in swept])
    if not at_middle:
        raise InputError(NO_ANNULUS)
    if not len(at_hub) == len(at_middle) == len(at_casing):
        at_hub = at_casing = at_middle
        remarks.append(
            "rows: the hub, mid-span and casing disagree on the number of rows, so the stations come from mid-span "
            "alone. Check each one."
        )

    rows = []
    for number, (hub, middle, casing) in enumerate(zip(at_hub, at_middle, at_casing, strict=True), start=1):
        blades = max(middle.passages, 1) / middle.share
        if abs(blades / round(blades) - 1) > 3e-3:
            remarks.append(f"blades: row {number} seems to have {blades:.2f} blades. Check the count.")
        rows.append(_row_entry(number, blades, _station_in(hub.after, middle.after, casing.after, axis_sign)))
    remarks.append(
        "Stations are in the middle of each gap. To match the solver's own performance, put the inlet and the last "
        "exit where it takes its averages."
    )
    return _station_in(at_hub[0].before, at_middle[0].before, at_casing[0].before, axis_sign), rows


def rows_from_surfaces(surfaces: list[PlacedZone]) -> tuple[Any, list[dict[str, Any]]]:
    """Return the machine file's `inlet` and `rows` for a file of surfaces.

    The first surface along the flow is taken for the inlet, and each other for one passage behind a row.
    """
    inlet, *exits = sorted(surfaces, key=lambda placed: placed.axial_extent.mean())
    if not exits:
        raise InputError("it holds only one surface. Export the inlet and a plane behind each row")
    rows = []
    for number, surface in enumerate(exits, start=1):
        share = _share_of_turn(surface)
        if not share:
            raise InputError(NO_ANNULUS)
        rows.append(_row_entry(number, 1 / share, {"zone": surface.zone.name}))
    return {"zone": inlet.zone.name}, rows


def _row_entry(number: int, blades: float, station: Any) -> dict[str, Any]:
    return {"name": f"row{number}", "blades": max(round(blades), 1), "rotating": True, "exit": station}


def _share_of_turn(surface: PlacedZone) -> float:
    station = Station.of_surfaces([surface])
    pieces = pieces_at([station], with_flow=False)[0]
    if isinstance(surface.zone.mesh, PointCloud):
        _, radius, angle = pieces[0].cylindrical
        covered, _ = sector(radius, angle)
        return covered / FULL_TURN
    rings = rings_at(station, pieces)
    return rings[MID_SPAN].share if rings else 0


def _station_in(hub: Gap, middle: Gap, casing: Gap, axis_sign: int) -> Any:
    """Return an axial position if the three gaps overlap by half of the narrowest, or else a leaning line."""
    gaps = (hub, middle, casing)
    start = max(gap.start.x for gap in gaps)
    end = min(gap.end.x for gap in gaps)
    if end - start >= min(gap.end.x - gap.start.x for gap in gaps) / 2:
        return _to_microns(axis_sign * (start + end) / 2)

    def middle_of(gap: Gap) -> list[float]:
        x = (gap.start.x + gap.end.x) / 2
        radius = (gap.start.radius + gap.end.radius) / 2
        return [_to_microns(axis_sign * x), _to_microns(radius)]

    return {"hub": middle_of(hub), "casing": middle_of(casing)}


def _rows_on_circle(rings: list[Ring]) -> list[FoundRow]:
    """Return the rows that one circle meets, given its rings in the order of the flow."""
    runs = _level_runs(rings)
    rows: list[FoundRow] = []
    since_last_gap: list[Ring] = []
    for index, run in enumerate(runs):
        ring_before = runs[max(index - 1, 0)][-1]
        ring_after = runs[min(index + 1, len(runs) - 1)][0]
        if not _is_gap(run, ring_before, ring_after):
            since_last_gap += run
            continue
        gap, share = Gap(run[0], run[-1]), run[0].share
        in_blades = [ring for ring in since_last_gap if ring.share < share * (1 - SAME_SECTOR)]
        since_last_gap = []

        if not rows or abs(share / rows[-1].share - 1) >= SAME_SECTOR:  # a new domain starts
            rows.append(FoundRow(share, before=gap, after=gap))
        elif not in_blades:  # the last gap goes on
            rows[-1].after = Gap(rows[-1].after.start, gap.end)
        else:
            last_row = rows[-1]
            if last_row.passages:  # these are the next row's blades, in the same sector, so the two share a gap
                start, end = last_row.after
                rows.append(FoundRow(share, before=last_row.after, after=gap))
                last_row.after = Gap(start, start._replace(x=start.x + 0.5 * (end.x - start.x)))
            thickest = min(in_blades, key=lambda ring: ring.share)
            rows[-1].after = gap
            rows[-1].passages = thickest.arcs
    with_blades = [row for row in rows if row.passages]
    return with_blades or [_with_nominal_gaps(row) for row in rows]


def _level_runs(rings: list[Ring]) -> list[list[Ring]]:
    """Split the rings into runs in which the share of the turn does not change."""
    runs: list[list[Ring]] = []
    for ring in rings:
        if not runs or abs(ring.share / (runs[-1][-1].share or 1e-300) - 1) > LEVEL:
            runs.append([])
        runs[-1].append(ring)
    return runs


def _is_gap(run: list[Ring], ring_before: Ring, ring_after: Ring) -> bool:
    share = run[0].share
    if len(run) < 2 or run[0].arcs > 1 or not share:
        return False
    # The share is also level where a blade is thickest, but there it rises gently on both sides.
    is_thickest = all(1 < ring.share / share < 1.02 for ring in (ring_before, ring_after))
    return not is_thickest


def _with_nominal_gaps(row: FoundRow) -> FoundRow:
    """Take the first and last fifths of a domain for its gaps, since it has no blades to go by."""
    start, end = row.after
    fifth = (end.x - start.x) / 5
    return FoundRow(row.share, Gap(start, start._replace(x=start.x + fifth)), Gap(end._replace(x=end.x - fifth), end))


def _to_microns(metres: float) -> float:
    return round(float(metres), 6)
