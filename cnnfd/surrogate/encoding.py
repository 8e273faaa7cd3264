"""Integrals and fields in the terms in which they vary most simply with the inputs.

Efficiency is a small difference between Pt and Tt, so neither is learnt. Each plane's five integrals become five
row coefficients, which describe the row ahead of that plane. Their array is (case, coefficient, plane):

    FLOW       at the inlet, the log of mass flow over speed; further on, the log of its ratio to the plane before
    WORK       the row's isentropic log pressure ratio, over speed squared
    LOSS       the row's share of (1 - polytropic efficiency): its entropy rise over the machine's work
    SWIRL      r Vt over speed
    VELOCITY   the log of Vm times stagnation density over mass flow, which blockage and Mach number decide

A shape is a field made dimensionless by its plane's integrals, with the free vortex taken out of Vt.
"""

import numpy as np

from cnnfd.aero.averaging import VARIABLES, components
from cnnfd.aero.flow import STANDARD_PRESSURE, STANDARD_TEMPERATURE
from cnnfd.aero.gas import Gas
from cnnfd.aero.performance import MeanLine
from cnnfd.surrogate.examples import Examples, Points, Problem

FLOW, WORK, LOSS, SWIRL, VELOCITY = range(5)
TURNING = 1  # in `loading`
VT = VARIABLES.index("Vt")


def encode(integrals: np.ndarray, rpm: np.ndarray, gas: Gas) -> np.ndarray:
    """The row coefficients of `integrals` (case, integral, plane) in SI units, at the speeds `rpm` (case,)."""
    flow, pt, tt, angular_momentum, meridional = components(integrals)
    speed = rpm[:, None]
    rise = gas.isentropic_log_ratio(tt[:, :1], tt)
    entropy = rise - np.log(pt / pt[:, :1])
    parts = [
        np.diff(np.log(flow / speed), prepend=0),
        np.diff(rise, prepend=0) / speed**2,
        np.diff(entropy, prepend=0) / rise[:, -1:],
        angular_momentum / speed,
        np.log(meridional * pt / (tt * flow)),
    ]
    return np.stack(parts, axis=1)


def decode(row_coefficients: np.ndarray, rpm: np.ndarray, gas: Gas) -> np.ndarray:
    """Undoes `encode`, giving integrals (case, integral, plane) at the standard inlet."""
    speed = rpm[:, None]
    flow = np.exp(row_coefficients[:, FLOW].cumsum(axis=1)) * speed
    work, loss = np.zeros((2, *flow.shape))  # summed from the inlet
    work[:, 1:] = row_coefficients[:, WORK, 1:].cumsum(axis=1)
    loss[:, 1:] = row_coefficients[:, LOSS, 1:].cumsum(axis=1)
    rise = work * speed**2
    pt = STANDARD_PRESSURE * np.exp(rise - loss * rise[:, -1:])
    tt = gas.isentropic_temperature(np.array(STANDARD_TEMPERATURE), rise)
    return np.stack(
        [flow, pt, tt, row_coefficients[:, SWIRL] * speed, np.exp(row_coefficients[:, VELOCITY]) * tt * flow / pt],
        axis=1,
    )


def to_shapes(fields: np.ndarray, integrals: np.ndarray, points: Points) -> np.ndarray:
    """The shapes of `fields` (case, variable, plane, span, pitch), given their planes' integrals."""
    scale, vortex = _references(integrals, points, fields.dtype)
    shapes = fields / scale
    shapes[:, VT] -= vortex
    return np.asarray(shapes)


def from_shapes(shapes: np.ndarray, integrals: np.ndarray, points: Points) -> np.ndarray:
    """Undoes `to_shapes`, giving fields in SI units."""
    scale, vortex = _references(integrals, points, shapes.dtype)
    fields = shapes * scale
    fields[:, VT] += vortex * scale[:, VT]
    return np.asarray(fields)


def _references(integrals: np.ndarray, points: Points, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Each variable's scale, and the free vortex with the plane's angular momentum, in units of Vm."""
    _, pt, tt, angular_momentum, meridional = components(integrals)
    density = (pt / STANDARD_PRESSURE) / (tt / STANDARD_TEMPERATURE)
    scale = np.stack([pt, tt, meridional, meridional, meridional, density], axis=1)
    vortex = (angular_momentum / meridional)[..., None] / points.annulus.radius
    return scale[..., None, None].astype(dtype), vortex[..., None].astype(dtype)


def loading(problem: Problem, examples: Examples) -> np.ndarray:
    """(case, row, 4): inlet angle, turning, de Haller number and Mach number, which decide a row's loss."""
    points = examples.points
    rows = MeanLine(problem.machine, examples.integrals, points.annulus.mean_radius, points.rpm).rows()
    turning = rows["inlet_angle"] - rows["exit_angle"]
    return np.stack([rows["inlet_angle"], turning, rows["de_haller"], np.log(rows["inlet_mach"])], axis=-1)
