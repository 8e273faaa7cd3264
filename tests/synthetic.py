"""A compressor whose flow is a formula, so that every average is known in closed form.

The mass flux follows the annulus's streamlines, times 1 + FLUX_WAKE w, where w is a sine wave round the pitch.
Pt carries the same wave, so its mass average is its mean times 1 + FLUX_WAKE PT_WAKE / 2. Tt is uniform, and
the swirl is a free vortex. Each row changes them in the middle of its block, by Euler's equation.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import yaml
from cgns_writer import cartesian, write_cgns

from cnnfd.aero.gas import AIR, Gas

HUB, CASING, LENGTH = 0.25, 0.35, 0.05
FLUX_WAKE, PT_WAKE = 0.1, 0.01
PERFECT = Gas.perfect(1005.0, 1.4)


@dataclass(frozen=True)
class Synthetic:
    rows: tuple[str, ...] = ("R1", "S1")
    rpm: float = 8000.0
    mass_flow: float = 24.0
    loading: float = 0.3
    efficiency: float = 0.9
    inlet: tuple[float, float] = (101325.0, 288.15)
    gas: Gas = PERFECT
    bleeds: dict[str, float] = field(default_factory=dict)  # the share that leaves after a row's exit
    wake: float = FLUX_WAKE

    def blades(self, index):
        return 24 + 5 * index

    def casing(self, x):
        return HUB + (CASING - HUB) * np.exp(-0.06 * x / LENGTH)

    def planes(self):
        """Mass flow, mean Pt, Tt and r Vt on each plane."""
        omega, states = self.rpm * np.pi / 30, [(self.mass_flow, *self.inlet, 0.0)]
        for before, name in zip((None, *self.rows), self.rows, strict=False):
            flow, pt, tt, momentum = states[-1]
            if name.startswith("R"):
                turned = self.loading * omega * 0.28**2
                hot = self.gas.heated(np.float64(tt), omega * turned)
                pt *= np.exp(self.efficiency * self.gas.isentropic_log_ratio(np.float64(tt), hot))
                tt, momentum = hot, momentum + turned
            else:
                pt, momentum = 0.998 * pt, 0.0
            states.append((flow * (1 - self.bleeds.get(before, 0)), pt, tt, momentum))
        return np.array(states)

    def exact(self):
        states = self.planes()
        (_, low, cold, _), (_, high, hot, _) = states[0], states[-1]
        efficiency = np.log(high / low) / self.gas.isentropic_log_ratio(cold, hot)
        return {
            "mass_flow": self.mass_flow,
            "pressure_ratio": high / low,
            "polytropic_efficiency": efficiency,
        }

    def flow(self, index, x, r, angle):
        """Cylindrical velocity (x, r, tangential) and the thermodynamic arrays, anywhere in a row's block."""
        along = np.clip((x / LENGTH - index - 0.3) / 0.4, 0, 1)
        blend = along**2 * (3 - 2 * along)
        before, after = self.planes()[index : index + 2]
        flow, pt, tt, momentum = (a + (b - a) * blend for a, b in zip(before, after, strict=True))
        casing, wave = self.casing(x), np.sin(self.blades(index) * angle - 2 * x / LENGTH)
        flux = flow / (np.pi * (casing**2 - HUB**2)) * (1 + self.wake * wave)
        slope = (r**2 - HUB**2) / (casing**2 - HUB**2) * casing / r * (-0.06 / LENGTH) * (casing - HUB)
        pt, vt, vx = pt * (1 + PT_WAKE * wave), momentum / r, 0.0
        for _ in range(20):
            pressure, temperature = self.gas.accelerated(pt, tt, (vx**2 * (1 + slope**2) + vt**2) / 2)
            density = pressure / (self.gas.R * temperature)
            vx = flux / density
        state = {"Density": density, "Pressure": pressure, "Temperature": temperature}
        return (vx, vx * slope, vt), state | {"PressureStagnation": pt, "TemperatureStagnation": tt}

    def nodes(self, index, shape=(11, 9, 17), passages=1):
        """A block (axial, span, pitch) that leans round the pitch, as a blade passage's does."""
        a, s, p = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")
        return self.place(index, a, s, passages * p)

    def place(self, index, a, s, p):
        """From fractions of the block's length, of span and of pitch to x, r and angle."""
        x = (index + a) * LENGTH
        return (
            x,
            HUB + (self.casing(x) - HUB) * s,
            (p + 0.4 * a + 0.15 * s) * 2 * np.pi / self.blades(index),
        )

    def zone(self, index, nodes, variables=("Density", "Pressure")):
        velocity, state = self.flow(index, *nodes)
        return cartesian(*nodes, velocity) | {name: state[name] for name in variables}

    def zones(self, shape=(11, 9, 17), variables=("Density", "Pressure")):
        return {name: self.zone(index, self.nodes(index, shape), variables) for index, name in enumerate(self.rows)}

    def write(self, path, **options):
        write_cgns(path, self.zones(**options))
        return path

    def machine(self, offset=-0.1):
        """The machine file's content. Stations lie `offset` of a block from the rows' exits."""
        rows = [
            {
                "name": name,
                "blades": self.blades(i),
                "rotating": name[0] == "R",
                "exit": (i + 1 + offset) * LENGTH,
            }
            for i, name in enumerate(self.rows)
        ]
        return {
            "axis": "x",
            "gas": "air" if self.gas == AIR else {"cp": 1005.0, "gamma": 1.4},
            "grid": {"span": 8, "pitch": 8},
            "inlet": -offset * LENGTH,
            "rows": rows,
            "bleeds": [{"name": f"B{index + 1}", "after": row} for index, row in enumerate(self.bleeds)],
        }


def write_machine(folder: Path, content: dict) -> Path:
    (folder / "machine.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return folder / "machine.yaml"


def build(rpm, throttle, clearance, **options):
    """The synthetic machine at some inputs."""
    return Synthetic(
        rpm=rpm,
        mass_flow=24 * rpm / 8000 * (1 - 0.2 * throttle - 5 * clearance),
        loading=0.3 + 0.1 * throttle,
        efficiency=0.92 - 0.3 * throttle**2 - 12 * clearance,
        wake=FLUX_WAKE + 30 * clearance,
        **options,
    )


def write_archive(folder: Path, count: int, seed: int = 0) -> Path:
    """Solutions at random inputs, with their case table and machine file."""
    lines = ["case,file,rpm,throttle,clearance.R1"]
    draws = np.random.default_rng(seed).uniform((7000, -0.2, 0.0005), (8400, 0.2, 0.0015), (count, 3)).round(6)
    for number, inputs in enumerate(draws):
        build(*inputs).write(folder / f"{number}.cgns", shape=(11, 5, 9))
        lines.append(f"case{number},{number}.cgns,{','.join(map(str, inputs))}")
    write_machine(folder, Synthetic().machine())
    (folder / "cases.csv").write_text("\n".join(lines) + "\n")
    return folder / "cases.csv"
