"""A synthetic dataset of the paper's size, for timing only: 23 rows, planes of 64 x 64, and 50 inputs."""

from pathlib import Path

import numpy as np

from cnnfd.aero.annulus import span_centres, span_edges
from cnnfd.aero.machine import Machine
from cnnfd.data.cases import Cases
from cnnfd.data.dataset import write_dataset

ROWS = ["IGV", *(f"{kind}{stage}" for stage in range(1, 12) for kind in "RS")]
OPERATING = {"rpm": (8000, 10500), "throttle": (-0.2, 0.05)}
BUILD = {f"{quantity}.{row}": (0.5, 1.5) for quantity in ("clearance", "roughness") for row in ROWS[1:]}
BUILD |= {f"stagger.{row}": (-2, 2) for row in ("IGV", "S1", "S2", "S3")}


def write(path: Path, count: int = 400, side: int = 64) -> None:
    rows = [
        {"name": name, "blades": 40, "rotating": name[0] == "R", "exit": 0.1 * (n + 1)} for n, name in enumerate(ROWS)
    ]
    machine = Machine.model_validate(
        {"axis": "x", "gas": "air", "grid": {"span": side, "pitch": side}, "inlet": 0, "rows": rows}
    )
    random, ranges = np.random.default_rng(0), OPERATING | BUILD
    values = random.uniform(*np.array(list(ranges.values())).T, (count, len(ranges)))
    cases = Cases([f"case{n}" for n in range(count)], list(ranges), values, [""] * count, [""] * count)
    write_dataset(path, machine, cases, (_flow(machine, inputs, random) for inputs in values), {})


def _flow(machine: Machine, inputs: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    gas, side, (rpm, throttle) = machine.fluid, machine.grid.span, inputs[:2]
    clearance, roughness = np.pad(inputs[2:46].reshape(2, -1), [(0, 0), (2, 0)], constant_values=1)
    rotating = np.array([False, *(row.rotating for row in machine.rows)])
    incidence = throttle * np.linspace(1, 4, 24) + (rpm / 1e4 - 1) * np.linspace(-2, 2, 24) + 0.02 * inputs[46:].sum()
    loss = 0.008 * (1 + 0.3 * clearance + 0.1 * roughness + incidence**2 + random.normal(0, 0.003, 24))
    work = rotating * 0.28 * (rpm / 1e4) ** 2 * (1 + 0.3 * incidence - 0.02 * clearance)
    loss[0] = 0
    tt, pt = gas.compressed(np.full(24, 288.15), work.cumsum()), 101325 * np.exp((work - loss).cumsum())
    height = 0.14 * np.exp(-0.075 * np.arange(24))
    density = 0.9 * pt / (gas.R * tt)
    vx = 45 * (rpm / 1e4) ** 1.5 * (1 - 0.2 * throttle - loss.sum() / 2) / (density * 2 * np.pi * 0.3 * height)
    span, pitch = span_centres(side)[:, None], np.arange(side) / side

    def per_plane(values: np.ndarray) -> np.ndarray:
        return values[:, None, None]

    wake = np.exp(
        (np.cos(2 * np.pi * (pitch - 0.2 * span - per_plane(incidence) / 10)) - 1) / per_plane(8 * loss + 0.05)
    )
    deficit = 0.2 * wake + 0.3 * np.exp((span - 1) / per_plane(0.04 * clearance))
    deficit -= deficit.mean(axis=(1, 2), keepdims=True)
    shapes = (1 - 0.05 * deficit, 1 + 0.01 * deficit, 1 - deficit, 1 + deficit, 0.02 * deficit, 1 - 0.02 * deficit)
    sizes = (pt, tt, vx, 30 + 300 * work, vx, density)
    fields = np.stack([per_plane(size) * shape for size, shape in zip(sizes, shapes, strict=True)])
    radii = 0.3 + height[:, None] * (span_edges(side) - 0.5)
    return {"fields": fields.astype(np.float32), "edges": np.stack([0.1 * np.arange(24)[:, None] + 0 * radii, radii])}
