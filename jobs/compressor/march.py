"""Steady RANS with ember: mixing-length turbulence, wall functions and non-reflecting mixing planes.

A flow is an array (variable, row, axial, span, pitch) of P, T, Vx, Vr, Vt and eddy viscosity.
"""

import itertools
from collections.abc import Callable

import design
import mesh
import numpy as np
from design import Compressor
from ember import average, block, fluid, grid, patch, solver

NUMERICS = {"n_stage": 0, "cfl": 1.0, "dampin": 25.0, "sf_resid": 1.0, "fac_mgrid": 0.2, "n_levels": 3}
BRISK = NUMERICS | {"rf_inlet": 0.3, "rf_outlet": 0.3, "rf_mix": 0.6, "rf_exchange": 0.25}
GENTLE = BRISK | {"cfl": 0.8, "rf_mix": 0.4, "rf_exchange": 0.12}  # for strong shocks and poor first guesses
STARTING = NUMERICS | {"rf_inlet": 0.2, "rf_outlet": 0.2, "rf_mix": 0.2, "rf_exchange": 0.05}
BOUNDARY_LAG = 3  # steps between updates of the boundaries, which are in Python and cost half of a step
JACOBIAN_LAG = 5  # of those updates, between linearisations of the mixing planes
WINDOW = 150  # steps
THROTTLE_SLOPE = 1.5  # exit pressure, in units of rho_ref V_ref^2, per relative change of mass flow

# Over the last three windows' means. The slowest error decays in about 400 steps, so what is left of it
# is about as large as the drift that passes.
STEADY = {"efficiency": 0.008e-2, "mass_flow": 0.03e-2, "pressure_ratio": 0.03e-2}
MOST_IMBALANCE = 0.003
SETTLED = 1950  # steps, by when the first guess is forgotten and a drift that grows will not end
STALLED = 0.85  # of the throttle point's mass flow


class Unconverged(Exception):
    pass


class Diverged(Unconverged):
    """Gentler numerics may cure this. They seldom cure a slow drift, which is the flow's own."""


def grid_of(compressor: Compressor, flow: np.ndarray) -> grid.Grid:
    """The meshed machine with its boundary conditions, holding `flow`."""
    machine = grid.Grid([_block(compressor, index) for index in range(len(compressor.rows))])
    machine.set_L_ref(0.05)
    for passage, row in zip(machine, compressor.rows, strict=True):
        datum = {
            "P_dtm": 1.4e5,
            "T_dtm": 330.0,
            "rho_ref": 1.5,
            "V_ref": 180.0,
            "Rgas_ref": design.GAS_CONSTANT,
        }
        gas = fluid.PerfectFluid(cp=design.CP, gamma=design.GAMMA, mu=row.viscosity, Pr=design.PRANDTL, **datum)
        passage.set_fluid(gas)
        if passage.vol_nd.min() <= 0:
            raise ValueError(f"the mesh of {row.name} folds over")
    machine.connectivity.periodic.pair()
    machine.calculate_wdist(limit_pitch=0.03)
    for index, (passage, row) in enumerate(zip(machine, compressor.rows, strict=True)):
        passage.set_Omega(compressor.shaft_speed * row.rotating)
        for wall in passage.patches.rotating:  # the casing is still, and the drum turns under the stators
            wall.set_Omega(compressor.shaft_speed * (not row.rotating))
        pressure, temperature, vx, vr, vt, eddy_viscosity = flow[:, index]
        passage.set_P_T(pressure, temperature)
        passage.set_Vx(vx)
        passage.set_Vr(vr)
        passage.set_Vt(vt)
        passage.set_mu_turb(np.abs(eddy_viscosity))
    (inlet,), (outlet,) = machine.patches.inlet, machine.patches.outlet
    inlet.set_Po_To(design.INLET_PRESSURE, design.INLET_TEMPERATURE)
    inlet.set_Alpha(0.0)
    inlet.set_Beta(0.0)
    pressure, mass_flow = compressor.throttle_point()
    outlet.set_P(float(pressure))
    outlet.set_adjustment(radial_equilibrium=True, rf=0.1)
    outlet.set_throttle(float(mass_flow) / compressor.rows[-1].blades, Kp=THROTTLE_SLOPE, Ki=0.0)
    return machine


def flow_of(machine: grid.Grid) -> np.ndarray:
    return np.stack([[b.P, b.T, b.Vx, b.Vr, b.Vt, b.mu_turb] for b in machine], axis=1)


def planes_of(machine: grid.Grid) -> list[block.Block]:
    """The inlet, and the upstream side of each row's exit."""
    return [machine[0][0], *(passage[-1] for passage in machine)]


def performance(machine: grid.Grid) -> dict[str, float]:
    planes = planes_of(machine)
    flows = np.array([float(average.flow_mass(plane)) * plane.Nb for plane in planes])
    (cold, low), (hot, high) = (
        [float(average.mass_average(values, plane)) for values in (plane.To, plane.Po)]
        for plane in (planes[0], planes[-1])
    )
    return {
        "mass_flow": flows[0],
        "pressure_ratio": high / low,
        "efficiency": design.EXPONENT * np.log(high / low) / np.log(hot / cold),
        "imbalance": np.ptp(flows) / flows[0],
    }


def cold_start(compressor: Compressor, flow: np.ndarray) -> np.ndarray:
    """From the design intent to a flow that `converge` can start from."""
    # Reflecting mixing planes survive the start, but lose mass and smear the wakes.
    for steps, reflecting in ((600, True), (1200, False)):
        machine = grid_of(compressor, flow)
        _advance(machine, steps, STARTING | {"mix_reflective": reflecting})
        flow = flow_of(machine)
    return flow


def converge(
    compressor: Compressor, flow: np.ndarray, numerics: dict, least_steps: int, most_steps: int
) -> tuple[grid.Grid, dict[str, float]]:
    """Marches until the performance is steady. Returns the mean of the last two windows, and its figures."""
    machine, mean = grid_of(compressor, flow), grid_of(compressor, flow)
    total, update_boundaries = np.zeros((len(machine), *machine[0].conserved_nd.shape)), machine.update_bconds

    def update_and_add(**options: float) -> None:
        update_boundaries(**options)
        for running, passage in zip(total, machine, strict=True):
            running += passage.conserved_nd

    def figures_of(conserved: np.ndarray) -> dict[str, float]:
        for passage, values in zip(mean, conserved, strict=True):
            passage.conserved_nd[...] = values
            passage.update_cached_conserved()
        return performance(mean)

    machine.update_bconds = _every(BOUNDARY_LAG, update_and_add)
    for plane in machine.patches.mixing:
        plane.update_soln = _every(JACOBIAN_LAG, plane.update_soln)
    history, window = [], total
    for steps in range(WINDOW, most_steps + 1, WINDOW):
        total[:] = 0
        _advance(machine, WINDOW, numerics)
        previous, window = window, total * (BOUNDARY_LAG / WINDOW)
        history.append(figures_of(window))
        print(steps, *(f"{name} {value:.5f}" for name, value in history[-1].items()), flush=True)
        if history[-1]["mass_flow"] < STALLED * compressor.throttle_point()[1]:
            raise Diverged(f"stalled by step {steps}")
        falls = -np.diff([line["efficiency"] for line in history[-5:]])
        if steps >= SETTLED and falls[0] > STEADY["efficiency"] and (np.diff(falls) > 0).all():
            raise Unconverged(f"drifting ever faster by step {steps}")
        drift = {name: np.ptp([line[name] for line in history[-3:]]) / history[-1][name] for name in STEADY}
        if steps >= least_steps and all(drift[name] < STEADY[name] for name in STEADY):
            figures = figures_of((previous + window) / 2)
            if figures["imbalance"] < MOST_IMBALANCE:
                for passage, marched in zip(mean, machine, strict=True):
                    passage.set_mu_turb(marched.mu_turb)
                return mean, {"steps": steps} | figures | {f"{name}_drift": value for name, value in drift.items()}
    raise Unconverged(f"not steady after {most_steps} steps")


def _every(count: int, action: Callable[..., None]) -> Callable[..., None]:
    """Acts on one call in `count`, which changes the way to a steady flow but not that flow."""
    turns = itertools.cycle(range(count))
    return lambda **options: None if next(turns) else action(**options)


def _advance(machine: grid.Grid, steps: int, numerics: dict) -> None:
    if solver.Solver(n_step=steps, n_step_log=steps, **numerics).run(machine).diverged:
        raise Diverged("diverged")


def _block(compressor: Compressor, index: int) -> block.Block:
    row, (x, radius, angle) = compressor.rows[index], mesh.row_nodes(compressor, index)
    passage = block.Block(shape=angle.shape)
    passage.set_label(row.name)
    passage.set_Nb(row.blades)
    passage.set_x(x)
    passage.set_r(radius)
    passage.set_t(angle)
    ducts, sides = ((0, mesh.LEADING_EDGE), (mesh.TRAILING_EDGE, -1)), (0, -1)
    patches = [patch.PeriodicPatch(i=duct, k=side) for duct in ducts for side in sides]
    patches.append(patch.MixingPatch(i=0) if index else patch.InletPatch(i=0))
    patches.append(patch.OutletPatch(i=-1) if row is compressor.rows[-1] else patch.MixingPatch(i=-1))
    if row.clearance:
        gap = (mesh.SPAN_CELLS - mesh.GAP_CELLS, mesh.SPAN_CELLS) if row.rotating else (0, mesh.GAP_CELLS)
        patches += [patch.PeriodicPatch(i=(mesh.LEADING_EDGE, mesh.TRAILING_EDGE), j=gap, k=side) for side in sides]
        patches.append(patch.RotatingPatch(j=-1 if row.rotating else 0))
    passage.patches.extend(patches)
    return passage
