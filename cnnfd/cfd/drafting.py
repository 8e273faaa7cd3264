"""A draft of the machine file from one solution: its axis, rows, blade counts and stations in the gaps.

Three circles sweep along the axis. In a gap a circle lies wholly in the passage; blades take part of it away;
and where the share of the turn that it covers changes, one row's domain has given way to the next.
"""

from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from cnnfd.aero.gas import AIR
from cnnfd.aero.machine import Files, Machine
from cnnfd.cfd import names
from cnnfd.cfd.clouds import sector
from cnnfd.cfd.cutting import Piece, pieces_at
from cnnfd.cfd.extraction import sampled_planes
from cnnfd.cfd.mesh import Cloud
from cnnfd.cfd.resampling import chords, conserving
from cnnfd.cfd.solution import Zone
from cnnfd.cfd.stations import LARGEST_RADIUS, Placed, Station, at_position
from cnnfd.cfd.variables import Recipe, State
from cnnfd.errors import InputError

SPANS = np.array([0.12, 0.5, 0.88])
SAME_SHARE = 1e-3
AT_ONCE = 50  # stations in one pass over the mesh
NO_ANNULUS = "it is no annulus about the x, y or z axis, so no machine file can be drafted"


class Ring(NamedTuple):
    """What a circle meets."""

    x: float
    radius: float
    share: float  # of a turn
    arcs: int  # separate ones


class Gap(NamedTuple):
    start: Ring
    end: Ring

    @property
    def middle(self) -> np.ndarray:
        return (np.array(self.start[:2]) + self.end[:2]) / 2


@dataclass
class Found:
    """A row, on one circle."""

    share: float
    before: Gap
    after: Gap
    passages: int = 0  # none until its blades are met


def draft(zones: list[Zone], files: Files) -> tuple[dict[str, Any], list[str]]:
    """The machine file's content, and what the user should check in it."""
    remarks: list[str] = []
    content: dict[str, Any] = {"axis": "x"}

    def placed() -> list[Placed]:
        return [Placed(zone, _trial(content["axis"], files)) for zone in zones]

    if np.abs([one.extent for one in placed()]).max() > 4 * LARGEST_RADIUS and not files.metres:
        files = files.model_copy(update={"length_unit": "mm"})
        remarks.append("length_unit: the coordinates are too large to be metres, so they are taken for millimetres.")
    content["axis"] = _axis(zones, files, remarks)
    sense = -1 if content["axis"].startswith("-") else 1
    volumes = [one for one in placed() if one.zone.mesh.is_volume]
    inlet, rows = _swept(volumes, sense, remarks) if volumes else _surfaces(placed())
    content |= {"gas": _gas(placed(), remarks), "inlet": inlet, "rows": rows}
    _find_rotors(zones, content | {"files": files}, remarks)
    return content | ({"files": stated} if (stated := files.model_dump(exclude_defaults=True)) else {}), remarks


def _trial(axis: str, files: Files) -> Machine:
    row, gas = {"name": "R", "blades": 1, "rotating": True, "exit": 0}, {"cp": 1005, "gamma": 1.4}
    return Machine.model_validate({"axis": axis, "gas": gas, "inlet": 0, "rows": [row], "files": files})


def _states(zones: list[Placed]) -> list[State]:
    """Of a sample of each zone. Values at the cells are placed only roughly, which serves here."""
    states = []
    for placed in zones:
        nodes, recipe = placed.zone.mesh.samples()[:2000], Recipe.of(placed.zone, placed.machine)
        if placed.zone.at_cells:
            station = at_position([placed], float(placed.extent[0].mean()))
            states += [piece.state() for piece in pieces_at([station])[0]]
        else:
            _, first, second = placed.cartesian(nodes)
            states.append(
                State.of(recipe, recipe.read(nodes, placed.machine.files), first, second, placed.machine.axis)
            )
    return states


def _axis(zones: list[Zone], files: Files, remarks: list[str]) -> str:
    """The one about which cuts are annular; its sense is that of the flow."""

    def flaw(axis: str) -> float:
        placed = [Placed(zone, _trial(axis, files)) for zone in zones]
        if not (volumes := [one for one in placed if one.zone.mesh.is_volume]):
            return float(np.median([np.ptp(one.extent[0]) / (np.ptp(one.extent[1]) or 1e-300) for one in placed]))
        ends = np.array([one.extent[0] for one in volumes])
        sweep = _sweep(volumes, np.linspace(ends.min(), ends.max(), 14)[1:-1])
        shares = np.array([[ring.share for ring in rings] for rings in sweep] or [[0, 1, 0]])
        return float(np.quantile(np.ptp(shares, axis=1) / shares.max(axis=1), 0.25)) * 10

    flaws = {axis: flaw(axis) for axis in "xyz"}
    if flaws[axis := min(flaws, key=lambda name: flaws[name])] > 0.8:
        raise InputError(NO_ANNULUS)
    try:
        states = _states([Placed(zone, _trial(axis, files)) for zone in zones])
    except InputError as error:
        remarks.append(f"axis: write -{axis} if the flow runs that way. The flow could not be read: {error}.")
        return axis
    return axis if sum(state.axial.sum() for state in states) >= 0 else f"-{axis}"


def _sweep(volumes: list[Placed], positions: np.ndarray) -> list[list[Ring]]:
    """Three rings at each position that meets the mesh."""
    found = []
    for batch in np.array_split(positions, len(positions) // AT_ONCE + 1):
        stations = [replace(at_position(volumes, float(x)), span=1e-6) for x in batch]
        for station, pieces in zip(stations, pieces_at(stations, with_flow=False), strict=True):
            if rings := _rings(station, pieces):
                found.append(rings)
    return found


def _rings(station: Station, pieces: list[Piece]) -> list[Ring]:
    surface = [polygons for piece in pieces for polygons in piece.polygons(station, None, 1)]
    if not surface:
        return []
    x, r = np.concatenate([polygons[:2].reshape(2, -1) for polygons in surface], axis=1)
    radii = r.min() + np.ptp(r) * SPANS
    circle, start, end = (
        np.concatenate(part, axis=-1).ravel() for part in zip(*(chords(p[1:3], radii) for p in surface), strict=True)
    )
    rings = []
    for index, radius in enumerate(radii):
        low, length = np.minimum(start, end)[circle == index] % (2 * np.pi), np.abs(end - start)[circle == index]
        low, high = np.sort(low), np.maximum.accumulate((low + length)[np.argsort(low)])
        breaks = np.append(low[1:], low[:1] + 2 * np.pi) - high > 2e-5
        rings.append(Ring(float(x.mean()), float(radius), float(length.sum() / (2 * np.pi)), max(int(breaks.sum()), 1)))
    return rings if rings[1].share > 0 else []


def _swept(volumes: list[Placed], sense: int, remarks: list[str]) -> tuple[Any, list[dict[str, Any]]]:
    extents = np.array([one.extent for one in volumes])
    low, high, span = extents[:, 0].min(), extents[:, 0].max(), np.ptp(extents[:, 1], axis=1).max()
    count = int(np.clip(100 * (high - low) / span, 150, 1500))
    sweep = _sweep(volumes, low + (high - low) * (np.arange(count) + 0.5) / count)
    hub, middle, casing = (_rows_on([rings[index] for rings in sweep]) for index in range(len(SPANS)))
    if not middle:
        raise InputError(NO_ANNULUS)
    if not len(hub) == len(middle) == len(casing):
        hub = casing = middle
        remarks.append("rows: hub, mid-span and casing disagree, so stations are from mid-span. Check each one.")

    def station(gaps: list[Gap]) -> Any:
        first, last = max(gap.start.x for gap in gaps), min(gap.end.x for gap in gaps)
        if last - first >= min(gap.end.x - gap.start.x for gap in gaps) / 2:
            return _rounded(sense * (first + last) / 2)
        return {
            key: [_rounded(sense * gap.middle[0]), _rounded(gap.middle[1])]
            for key, gap in (("hub", gaps[0]), ("casing", gaps[2]))
        }

    rows: list[dict[str, Any]] = []
    for found in zip(hub, middle, casing, strict=True):
        blades = max(found[1].passages, 1) / found[1].share
        if abs(blades / round(blades) - 1) > 3e-3:
            remarks.append(f"blades: row {len(rows) + 1} seems to have {blades:.2f}. Check it.")
        rows.append(
            {
                "name": f"row{len(rows) + 1}",
                "blades": max(round(blades), 1),
                "rotating": True,
                "exit": station([f.after for f in found]),
            }
        )
    remarks.append(
        "Stations are in the middle of each gap. To match the solver's own performance, put the inlet and the last "
        "exit where it takes its averages."
    )
    return station([found[0].before for found in (hub, middle, casing)]), rows


def _rows_on(rings: list[Ring]) -> list[Found]:
    """A gap is a run of rings with one share."""
    steps = np.cumsum([0] + [abs(b.share / (a.share or 1e-300) - 1) > SAME_SHARE / 50 for a, b in pairwise(rings)])
    runs = [
        [rings[index] for index, _ in run] for _, run in groupby(enumerate(steps[: len(rings)]), lambda pair: pair[1])
    ]
    rows: list[Found] = []
    between: list[Ring] = []
    for previous, run, following in zip(runs[:1] + runs, runs, runs[1:] + runs[-1:], strict=False):
        # A blade is level at its thickest too.
        is_thickest = all(1 < ring.share / (run[0].share or 1) < 1.02 for ring in (previous[-1], following[0]))
        if len(run) < 2 or run[0].arcs > 1 or not run[0].share or is_thickest:
            between += run
            continue
        gap, share = Gap(run[0], run[-1]), run[0].share
        is_same = bool(rows) and abs(share / rows[-1].share - 1) < SAME_SHARE
        inside = [ring for ring in between if ring.share < share * (1 - SAME_SHARE)]
        between = []
        if not is_same:
            rows.append(Found(share, gap, gap))
        elif not inside:
            rows[-1].after = Gap(rows[-1].after.start, gap.end)
        else:
            if rows[-1].passages:  # the next row has the same sector, so the gap between them is shared out
                first, last = rows[-1].after
                near = first._replace(x=first.x + 0.5 * (last.x - first.x))
                rows.append(Found(share, rows[-1].after, gap))
                rows[-2].after = Gap(first, near)
            thickest = min(inside, key=lambda ring: ring.share)
            rows[-1].after, rows[-1].passages = gap, thickest.arcs
    return [row for row in rows if row.passages] or [_halved(row) for row in rows]


def _halved(row: Found) -> Found:
    """Without blades to go by, the first and last fifths of a domain stand for its gaps."""
    first, last = row.after
    fifth = (last.x - first.x) / 5
    return Found(row.share, Gap(first, first._replace(x=first.x + fifth)), Gap(last._replace(x=last.x - fifth), last))


def _surfaces(surfaces: list[Placed]) -> tuple[Any, list[dict[str, Any]]]:
    """Each surface but the first is taken to be one passage behind a row."""
    ordered = sorted(surfaces, key=lambda one: one.extent[0].mean())
    rows: list[dict[str, Any]] = []
    for one in ordered[1:]:
        station = Station(np.zeros(1), np.zeros(1), [one], 0.0, is_whole_zones=True)
        (pieces,) = pieces_at([station], with_flow=False)
        if isinstance(one.zone.mesh, Cloud):
            share = sector(*pieces[0].points[1:])[0] / (2 * np.pi)
        else:
            share = rings[1].share if (rings := _rings(station, pieces)) else 0
        if not share:
            raise InputError(NO_ANNULUS)
        rows.append(
            {
                "name": f"row{len(rows) + 1}",
                "blades": max(round(1 / share), 1),
                "rotating": True,
                "exit": {"zone": one.zone.name},
            }
        )
    if not rows:
        raise InputError("it holds one surface, and a machine needs the inlet and a plane behind each row")
    return {"zone": ordered[0].zone.name}, rows


def _gas(zones: list[Placed], remarks: list[str]) -> Any:
    """R from p, T and density; gamma from the energy or the total temperature."""
    ratios: dict[str, list[np.ndarray]] = {"R": [], "gamma": []}
    for placed in zones:
        known = names.recognised(placed.zone.arrays, placed.machine.files)
        try:
            states = _states([placed]) if {"Density", "Pressure"} <= set(known) else []
        except InputError:
            states = []
        for state in states:
            given, kinetic = state.given, (state.axial**2 + state.radial**2 + state.tangential**2) / 2
            if "Temperature" in given:
                ratios["R"].append(given["Pressure"] / (given["Density"] * given["Temperature"]))
            if "EnergyStagnationDensity" in given:
                ratios["gamma"].append(
                    1 + given["Pressure"] / (given["EnergyStagnationDensity"] - given["Density"] * kinetic)
                )
    found = {name: float(np.median(np.concatenate(values))) for name, values in ratios.items() if values}
    gamma, constant = found.get("gamma", 1.4), found.get("R", AIR.R)
    if not (1 < gamma < 2 and 10 < constant < 5000):
        found, gamma, constant = {}, 1.4, AIR.R
    if len(found) < 2:
        unknown = " or ".join(name for name in ratios if name not in found)
        remarks.append(
            f"gas: {unknown} could not be read off the file. Give the solver's own values, or 'air' if it used cp(T)."
        )
    return {"cp": round(constant * gamma / (gamma - 1), 2), "gamma": round(gamma, 4)}


def _find_rotors(zones: list[Zone], content: dict[str, Any], remarks: list[str]) -> None:
    """Cuts the drafted stations, which also tries them. Rotors are the rows that raise total temperature."""
    machine, rows = Machine.model_validate(content), content["rows"]
    try:
        _, _, integrals = conserving(sampled_planes(zones, machine, 0.0)[0])
    except InputError as error:
        remarks.append(f"rotating: every row is marked true, since the stations could not be tried: {error}.")
        return
    work, turning = np.diff(machine.fluid.enthalpy(integrals[2])), np.diff(integrals[3])
    is_rotor = work > 0.2 * np.abs(work).max()
    if not is_rotor.any() or (work < -0.2 * np.abs(work).max()).any():
        remarks.append(
            "rotating: total temperature does not rise row by row. Mark the rotors, and if their velocities are "
            "relative add 'files: {frame: relative}'."
        )
        return
    for index, row in enumerate(rows):
        stage = int(is_rotor[: index + 1].sum())
        name = f"R{stage}" if is_rotor[index] else f"S{stage}" if stage else "IGV"
        earlier = sum(other["name"].rstrip("b") == name for other in rows[:index])
        row |= {"name": name + "b" * earlier, "rotating": bool(is_rotor[index])}
    rpm = abs(work[is_rotor].sum() / turning[is_rotor].sum()) * 30 / np.pi
    remarks.append(f"Every station was tried. By Euler's equation the shaft turns at about {rpm:.0f} rpm.")


def _rounded(value: float) -> float:
    return round(float(value), 6)
