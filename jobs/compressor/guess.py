"""First guesses. They decide how soon a case converges, and its answer only to within the noise."""

import secrets
from pathlib import Path

import design
import mesh
import numpy as np
from design import Compressor

INLET = np.array([design.INLET_PRESSURE, design.INLET_TEMPERATURE], np.float32).reshape(2, 1, 1, 1, 1)
NOMINAL = "nominal"
NEAREST = 160  # solutions that a guess is made from


def design_intent(compressor: Compressor) -> np.ndarray:
    """The mean line's flow as a free vortex, changing linearly through each blade."""
    intent, vx = compressor.intent, compressor.duty.axial_velocity
    x, radius, _ = np.stack([mesh.row_nodes(compressor, index) for index in range(len(compressor.rows))], axis=1)
    edges = [row.centre + side * row.chord.mean() for row in compressor.rows for side in (-0.4, 0.4)]
    pt, tt, vt = (
        np.interp(x, edges, np.repeat(values, 2)[1:-1])
        for values in (intent.total_pressure, intent.total_temperature, intent.swirl_velocity)
    )
    vt *= compressor.duty.radius / radius
    state = design.static_state(pt, tt, np.hypot(vx, vt))
    return np.stack(np.broadcast_arrays(*state, vx, 0.0, vt, design.VISCOSITY))


class Library:
    """A folder of one compressor's converged flows, which several processes may share."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def is_empty(self) -> bool:
        return not (self.folder / f"{NOMINAL}.npz").exists()

    def add(self, compressor: Compressor, flow: np.ndarray, name: str | None = None) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        temporary = self.folder / f"{secrets.token_hex(8)}.tmp"
        with temporary.open("wb") as file:
            np.savez(file, place=place_of(compressor), flow=_similar(flow, compressor.speed))
        temporary.replace(self.folder / f"{name or temporary.stem}.npz")

    def nominal(self, compressor: Compressor) -> np.ndarray:
        """The nominal machine's flow, scaled to the speed."""
        return _physical(_read(self.folder / f"{NOMINAL}.npz", "flow"), compressor.speed)

    def fitted(self, compressor: Compressor) -> np.ndarray:
        """Kernel regression on the flows so far: linear in the geometry, and smooth across the map."""
        paths = [path for path in sorted(self.folder.glob("*.npz")) if path.stem != NOMINAL]
        if not paths:
            return self.nominal(compressor)
        places, wanted = np.stack([_read(path, "place") for path in paths]), place_of(compressor)[None]
        nearest = np.argsort(np.linalg.norm(places - wanted, axis=1))[:NEAREST]
        places, wanted = places[nearest] - places[nearest[0]], wanted - places[nearest[0]]
        weights = np.linalg.solve(_kernel(places, places) + 0.01 * np.eye(len(places)), _kernel(places, wanted))[:, 0]
        weights += (1 - weights.sum()) / len(weights)
        flow = sum(np.float32(weight) * _read(paths[i], "flow") for weight, i in zip(weights, nearest, strict=True))
        return _physical(flow, compressor.speed)


def _read(path: Path, name: str) -> np.ndarray:
    with np.load(path) as arrays:
        return arrays[name]


def place_of(compressor: Compressor) -> np.ndarray:
    """The operating point, then the geometry, in steps that change the flow about equally."""
    place = [[compressor.speed / 0.05, compressor.throttle / 0.05]]
    for row in compressor.rows:
        gap = row.clearance / (design.GAP * compressor.height(row.centre))
        place += [
            row.inlet_angle / 12,
            row.exit_angle / 6,
            np.log(row.chord),
            [gap / 1.5, np.log(row.viscosity) / 2],
        ]
    return np.concatenate(place)


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = (first[:, None] - second) ** 2
    on_map, in_geometry = (
        np.exp(-squares[..., :2].sum(axis=-1) / 18),
        np.exp(-squares[..., 2:].sum(axis=-1) / 8),
    )
    return 10 + first @ second.T + on_map * (2 + in_geometry)


def _similar(flow: np.ndarray, speed: float) -> np.ndarray:
    """The flow in terms that hardly change with speed."""
    return np.concatenate([np.log(flow[:2] / INLET) / speed**2, flow[2:] / speed]).astype(np.float32)


def _physical(similar: np.ndarray, speed: float) -> np.ndarray:
    return np.concatenate([INLET * np.exp(similar[:2] * speed**2), similar[2:] * speed])
