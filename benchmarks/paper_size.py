"""Synthetic datasets, for timing only. By default they have the paper's size: 23 rows, planes of 64 x 64, 50 inputs."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from cnnfd.aero.annulus import span_centres, span_edges
from cnnfd.aero.machine import Machine
from cnnfd.data.cases import Cases
from cnnfd.data.dataset import write_dataset

OPERATING = {"rpm": (8000, 10500), "throttle": (-0.2, 0.05)}


@dataclass(frozen=True)
class Archive:
    cases: int = 400
    inputs: int = 50
    planes: int = 24
    side: int = 64

    @cached_property
    def machine(self) -> Machine:
        stages = [f"{kind}{stage + 1}" for stage in range((self.planes - 1) // 2) for kind in "RS"]
        rows = [
            {"name": name, "blades": 40, "rotating": name[0] == "R", "exit": 0.1 * (number + 1)}
            for number, name in enumerate(["IGV"] * (1 - self.planes % 2) + stages)
        ]
        grid = {"span": self.side, "pitch": self.side}
        return Machine.model_validate({"axis": "x", "gas": "air", "grid": grid, "inlet": 0, "rows": rows})

    @cached_property
    def build(self) -> dict[str, tuple[float, float]]:
        """The range of each input that is not an operating condition."""
        rows = [name for name in self.machine.row_names if name != "IGV"]
        sizes = ((f"{quantity}.{row}", (0.5, 1.5)) for quantity in ("clearance", "roughness") for row in rows)
        angles = ((f"camber.{row}.{section}", (-2, 2)) for section in itertools.count(1) for row in rows)
        return dict(itertools.islice(itertools.chain(sizes, angles), self.inputs - len(OPERATING)))

    def write(self, path: Path, seed: int = 0) -> None:
        random, ranges = np.random.default_rng(seed), OPERATING | self.build
        values = random.uniform(*np.array(list(ranges.values())).T, (self.cases, len(ranges)))
        blank = [""] * self.cases
        cases = Cases([f"case{seed}_{number}" for number in range(self.cases)], list(ranges), values, blank, blank)
        flows = (self._flow(dict(zip(ranges, inputs, strict=True)), random) for inputs in values)
        write_dataset(path, self.machine, cases, flows, {})

    def table(self, label: str, count: int) -> pl.DataFrame:
        """Builds, points or cases, drawn from well inside the ranges."""
        ranges = {"build": self.build, "point": OPERATING, "case": OPERATING | self.build}[label]
        low, high = np.array(list(ranges.values())).T
        values = (low + high) / 2 + (high - low) * np.random.default_rng(1).uniform(-0.4, 0.4, (count, len(low)))
        return pl.DataFrame(values.round(5), list(ranges), orient="row").with_row_index(label)

    def _flow(self, inputs: dict[str, float], random: np.random.Generator) -> dict[str, np.ndarray]:
        machine, gas, speed, throttle = self.machine, self.machine.fluid, inputs["rpm"] / 1e4, inputs["throttle"]
        clearance, roughness = (
            np.array([inputs.get(f"{quantity}.{plane}", 1) for plane in machine.planes])
            for quantity in ("clearance", "roughness")
        )
        cambers = [value for name, value in inputs.items() if name.startswith("camber")]
        along, rotating = np.linspace(0, 1, self.planes), np.array([False, *(row.rotating for row in machine.rows)])
        incidence = (
            throttle * (1 + 3 * along) + (speed - 1) * (4 * along - 2) + 0.04 * sum(cambers) / (len(cambers) + 1) ** 0.5
        )
        duty = min(24 / self.planes, 1)  # keeps a long machine's temperature in the range of the gas model
        loss = (
            0.008 * duty * (1 + 0.3 * clearance + 0.1 * roughness + incidence**2 + random.normal(0, 0.003, self.planes))
        )
        work = rotating * 0.28 * duty * speed**2 * (1 + 0.3 * incidence - 0.02 * clearance)
        loss[0] = 0
        tt, pt = (
            gas.isentropic_temperature(np.full(self.planes, 288.15), work.cumsum()),
            101325 * np.exp((work - loss).cumsum()),
        )
        height = 0.14 * np.exp(-0.075 * duty * np.arange(self.planes))
        density = 0.9 * pt / (gas.R * tt)
        vx = 45 * speed**1.5 * (1 - 0.2 * throttle - loss.sum() / 2) / (density * 2 * np.pi * 0.3 * height)
        span, pitch = span_centres(self.side)[:, None], np.arange(self.side) / self.side

        def per_plane(values: np.ndarray) -> np.ndarray:
            return values[:, None, None]

        phase = pitch - 0.2 * span - per_plane(incidence) / 10
        wake = np.exp((np.cos(2 * np.pi * phase) - 1) / per_plane(8 * loss + 0.05))
        deficit = 0.2 * wake + 0.3 * np.exp((span - 1) / per_plane(0.04 * clearance))
        deficit -= deficit.mean(axis=(1, 2), keepdims=True)
        shapes = (1 - 0.05 * deficit, 1 + 0.01 * deficit, 1 - deficit, 1 + deficit, 0.02 * deficit, 1 - 0.02 * deficit)
        sizes = (pt, tt, vx, 30 + 300 * work, vx, density)
        fields = np.stack([per_plane(size) * shape for size, shape in zip(sizes, shapes, strict=True)])
        radii = 0.3 + height[:, None] * (span_edges(self.side) - 0.5)
        axial = 0.1 * np.arange(self.planes)[:, None] + 0 * radii
        return {"fields": fields.astype(np.float32), "edges": np.stack([axial, radii])}
