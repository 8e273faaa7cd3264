"""Solves one case of a reference compressor, and writes its inter-row planes as CGNS.

It needs ember, which is GPL, so it runs in an environment of its own and cnnfd never imports it.
"""

import argparse
import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import machine
import march
import numpy as np
from cgns_writer import cartesian, write_cgns
from convergence import Unconverged, converge
from design import DUTIES, Compressor, design
from ember.grid import Grid
from guess import NOMINAL, Library, design_intent

SHOCKS_ABOVE = 1.015  # of the design speed


def solved(compressor: Compressor, guess: np.ndarray, examples: Path, longer: bool) -> tuple[Grid, dict[str, float]]:
    if compressor.speed <= SHOCKS_ABOVE:
        with suppress(march.Diverged):
            return converge(compressor, guess, march.BRISK, examples, longer)
    return converge(compressor, guess, march.GENTLE, examples, longer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compressor", choices=DUTIES)
    parser.add_argument("inputs", type=Path, help="a JSON object of the case's inputs")
    parser.add_argument("solution", type=Path, help="the CGNS file to write; notes.json goes beside it")
    parser.add_argument("--library", type=Path, required=True, help="a folder for flows to start from")
    parser.add_argument("--guess", choices=("fitted", "nominal"), default="fitted")
    parser.add_argument("--longer", action="store_true", help="march on well past the usual stop")
    options = parser.parse_args()

    nominal, library = design(DUTIES[options.compressor]), Library(options.library / options.compressor)
    compressor = nominal.with_inputs(json.loads(options.inputs.read_bytes()))
    if library.is_empty():
        library.add(nominal, march.cold_start(nominal, design_intent(nominal)), NOMINAL)
    start = time.process_time()
    guess = library.fitted(compressor) if options.guess == "fitted" else library.nominal(compressor)
    try:
        grid, figures = solved(compressor, guess, library.folder / "marches", options.longer)
    except (Unconverged, march.Diverged) as cause:
        sys.exit(str(cause))
    library.add(compressor, machine.flow_of(grid))

    zones = {}
    for name, plane in zip(
        ["inlet", *(f"{row.name}_exit" for row in compressor.rows)], machine.planes_of(grid), strict=True
    ):
        zones[name] = cartesian(plane.x, plane.r, plane.t, (plane.Vx, plane.Vr, plane.Vt))
        zones[name] |= {"Density": plane.rho, "Pressure": plane.P, "Temperature": plane.T}
    write_cgns(options.solution, zones)
    figures["seconds"] = round(time.process_time() - start, 1)
    options.solution.with_name("notes.json").write_text(json.dumps({k: float(f"{v:.7g}") for k, v in figures.items()}))


if __name__ == "__main__":
    main()
