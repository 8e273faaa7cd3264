"""A compressor as ember's grid: mixing-length turbulence, wall functions and non-reflecting mixing planes.

A flow is an array (variable, row, axial, span, pitch) of P, T, Vx, Vr, Vt and eddy viscosity.
"""

import design
import mesh
import numpy as np
from design import Compressor
from ember import average, block, fluid, grid, patch

# ember works in single precision, relative to a state that should be near the flow's.
DATUM = {"P_dtm": 1.4e5, "T_dtm": 330.0, "rho_ref": 1.5, "V_ref": 180.0, "Rgas_ref": design.GAS_CONSTANT}
LENGTH = 0.05


def grid_of(compressor: Compressor, flow: np.ndarray) -> grid.Grid:
    """The meshed machine with its boundary conditions, holding `flow`."""
    machine = grid.Grid([_block(compressor, index) for index in range(len(compressor.rows))])
    machine.set_L_ref(LENGTH)
    for passage, row in zip(machine, compressor.rows, strict=True):
        gas = fluid.PerfectFluid(cp=design.CP, gamma=design.GAMMA, mu=row.viscosity, Pr=design.PRANDTL, **DATUM)
        passage.set_fluid(gas)
        if passage.vol_nd.min() <= 0:
            raise ValueError(f"the mesh of {row.name} folds over")
    machine.connectivity.periodic.pair()
    machine.calculate_wdist(limit_pitch=compressor.duty.resolution.mixing_length)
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
    gain = compressor.duty.throttle_line.slope / (DATUM["rho_ref"] * DATUM["V_ref"] ** 2)
    outlet.set_throttle(float(mass_flow) / compressor.rows[-1].blades, Kp=gain, Ki=0.0)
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


def _block(compressor: Compressor, index: int) -> block.Block:
    row, (x, radius, angle) = compressor.rows[index], mesh.row_nodes(compressor, index)
    passage = block.Block(shape=angle.shape)
    passage.set_label(row.name)
    passage.set_Nb(row.blades)
    passage.set_x(x)
    passage.set_r(radius)
    passage.set_t(angle)
    cells = compressor.duty.resolution
    leading_edge, trailing_edge = mesh.blade_edges(cells)
    ducts, sides = ((0, leading_edge), (trailing_edge, -1)), (0, -1)
    patches = [patch.PeriodicPatch(i=duct, k=side) for duct in ducts for side in sides]
    patches.append(patch.MixingPatch(i=0) if index else patch.InletPatch(i=0))
    patches.append(patch.OutletPatch(i=-1) if row is compressor.rows[-1] else patch.MixingPatch(i=-1))
    if row.clearance:
        gap = (cells.span_cells - cells.gap_cells, cells.span_cells) if row.rotating else (0, cells.gap_cells)
        patches += [patch.PeriodicPatch(i=(leading_edge, trailing_edge), j=gap, k=side) for side in sides]
        patches.append(patch.RotatingPatch(j=-1 if row.rotating else 0))
    passage.patches.extend(patches)
    return passage
