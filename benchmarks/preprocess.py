"""Pre-processing beside VTK: 22 rows of 127 x 61 x 59 nodes, on one core, from the page cache.

Usage: python benchmarks/preprocess.py SCRATCH [LAYOUT ...]
A case's time is the difference between a batch of nine and a batch of one, so start-up counts for neither.
"""

import os
import sys
from pathlib import Path

from measure import CNNFD, measured

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "tests"), str(ROOT / "jobs/compressor")]

import layouts  # noqa: E402
import synthetic  # noqa: E402
from cgns_writer import write_cgns  # noqa: E402

MACHINE = synthetic.Synthetic(tuple(f"{kind}{n:02}" for n in range(1, 12) for kind in "RS"), loading=0.4, mass_flow=16)
ORDERS = {"stream-first": (0, 1, 2), "stream-second": (1, 0, 2), "stream-last": (2, 1, 0)}
BATCH, REPEATS = 9, 2


def write_files(scratch: Path, names: list[str]) -> None:
    # Zones are numbered, since VTK sorts them by name.
    zones = {f"{n:02}": MACHINE.zone(n, MACHINE.nodes(n, (127, 61, 59))) for n in range(len(MACHINE.rows))}
    for name in names:
        if name == "unstructured":
            layouts.write_unstructured(scratch / f"{name}.cgns", zones)
        else:
            write_cgns(scratch / f"{name}.cgns", layouts.mapped(zones, lambda a, name=name: a.transpose(ORDERS[name])))


def compare(scratch: Path, name: str, machine: Path) -> None:
    table, output, costs = scratch / "cases.csv", scratch / "data.h5", {}
    commands = {
        "cnnfd": [*CNNFD, "preprocess", table, "--machine", machine, "-o", output, "--workers", 1],
        "VTK": [sys.executable, ROOT / "benchmarks/vtk_pipeline.py", table, machine, output],
    }
    for count in (1, BATCH) * REPEATS:
        # Cases differ in speed by a hair, so that none is taken for another.
        table.write_text("case,file,rpm\n" + "".join(f"{n},{name}.cgns,{8000 + n / 100}\n" for n in range(count)))
        for tool, command in commands.items():
            output.unlink(missing_ok=True)
            costs.setdefault((tool, count), []).append(
                measured(*command, preexec_fn=lambda: os.sched_setaffinity(0, {0}))
            )
    seconds = {tool: (min(costs[tool, BATCH]).seconds - min(costs[tool, 1]).seconds) / (BATCH - 1) for tool in commands}
    for tool in commands:
        peaks = [max(cost.megabytes for cost in costs[tool, count]) for count in (1, BATCH)]
        print(f"{name}, {tool}: {seconds[tool]:.3f} s a case; {peaks[0]:.0f} MB for one, {peaks[1]:.0f} MB for {BATCH}")
    print(f"{name}: {seconds['VTK'] / seconds['cnnfd']:.1f} times as fast", flush=True)


def main(scratch: Path, names: list[str]) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    if missing := [name for name in names if not (scratch / f"{name}.cgns").exists()]:
        write_files(scratch, missing)
    machine = synthetic.write_machine(scratch, MACHINE.machine(offset=-0.104) | {"grid": {"span": 64, "pitch": 64}})
    for name in names:
        compare(scratch, name, machine)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or [*ORDERS, "unstructured"])
