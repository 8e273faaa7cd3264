"""Averaging fields into radial profiles and plane integrals, and adjusting fields to given integrals.

    fields      (..., variable, plane, span, pitch)   VARIABLES, in the absolute frame
    profiles    (..., variable, plane, span)
    integrals   (..., integral, plane)                INTEGRALS

Plane averages weight by the signed mass flux, so they conserve energy and angular momentum when some
flow is reversed. Profiles weight by its modulus, since one band's net flow can be zero.
"""

from typing import Any

from array_api_compat import array_namespace

from cnnfd.aero.annulus import Annulus
from cnnfd.aero.gas import Array

# Total pressure (Pa), total temperature (K), axial, tangential and radial velocity (m/s), and density (kg/m^3).
VARIABLES = ("Pt", "Tt", "Vx", "Vt", "Vr", "rho")
# Mass flow (kg/s), and the mass averages of Pt, Tt, angular momentum (m^2/s) and meridional velocity (m/s).
INTEGRALS = ("mass_flow", "Pt", "Tt", "rVt", "Vm")

# Places on the integral axis.
MASS_FLOW, TOTAL_PRESSURE, TOTAL_TEMPERATURE, ANGULAR_MOMENTUM, MERIDIONAL_VELOCITY = range(len(INTEGRALS))
TOTAL_CONDITIONS = slice(TOTAL_PRESSURE, TOTAL_TEMPERATURE + 1)
# Places on the plane axis.
INLET, EXIT = 0, -1

MASS_AVERAGED_IN_PROFILES = ("Pt", "Tt", "Vt")


def variables(fields: Array) -> tuple[Array, ...]:
    """Split `fields` into the six VARIABLES, each with the shape (..., plane, span, pitch)."""
    return tuple(fields[..., index, :, :, :] for index in range(len(VARIABLES)))


def components(integrals: Array) -> tuple[Array, ...]:
    """Split `integrals` into the five INTEGRALS, each with the shape (..., plane)."""
    return tuple(integrals[..., index, :] for index in range(len(INTEGRALS)))


def meridional_velocity(vx: Array, vr: Array) -> Array:
    """Return Vm = sign(Vx) sqrt(Vx^2 + Vr^2), in m/s and in the arguments' shape. It is negative in reversed flow."""
    xp = array_namespace(vx)
    return xp.copysign(xp.sqrt(vx * vx + vr * vr), vx)


def cell_mass_flow(fields: Array, annulus: Annulus) -> Array:
    """Return the mass flow through each cell, in kg/s, with the shape (..., plane, span, pitch).

    It is rho (Vx Ax + Vr Ar) / n, for a band of area (Ax, Ar) with n cells across the pitch. So it counts the same
    cell in every passage, and a plane's cells add up to the flow of the whole annulus.
    """
    _, _, vx, _, vr, rho = variables(fields)
    volume_flow = vx * annulus.axial_area[..., None] + vr * annulus.radial_area[..., None]
    return rho * volume_flow / fields.shape[-1]


def mass_average(values: Array, mass_flow: Array) -> Array:
    """Return sum(values x mass_flow) / sum(mass_flow) over each plane, with the shape (..., plane).

    Both arguments have the shape (..., plane, span, pitch).
    """
    return _sum_over_plane(values * mass_flow) / _sum_over_plane(mass_flow)


def area_profile(values: Array) -> Array:
    """Average `values` (..., span, pitch) across the pitch by area, giving the shape (..., span)."""
    return array_namespace(values).mean(values, axis=-1)


def area_average(values: Array, band_area: Array) -> Array:
    """Average `values` (..., plane, span, pitch) over each plane by area, giving the shape (..., plane).

    `band_area` must broadcast to (..., plane, span). Its unit does not matter.
    """
    xp = array_namespace(values)
    return xp.sum(area_profile(values) * band_area, axis=-1) / xp.sum(band_area, axis=-1)


def profiles(fields: Array, annulus: Annulus) -> Array:
    """Average `fields` across the pitch, giving radial profiles with the shape (..., variable, plane, span).

    Pt, Tt and Vt are weighted by the modulus of each cell's mass flow. Vx, Vr and rho are weighted by area.
    """
    xp = array_namespace(fields)
    fields = _in_double_precision(fields)
    weight = xp.abs(cell_mass_flow(fields, annulus)) + 1e-30  # a band at rest gets its area average
    weight = weight / xp.sum(weight, axis=-1, keepdims=True)
    averages = []
    for name, values in zip(VARIABLES, variables(fields), strict=True):
        if name in MASS_AVERAGED_IN_PROFILES:
            averages.append(xp.sum(values * weight, axis=-1))
        else:
            averages.append(area_profile(values))
    return xp.stack(averages, axis=-3)


def plane_integrals(fields: Array, annulus: Annulus) -> Array:
    """Return the INTEGRALS of `fields`, in double precision, with the shape (..., integral, plane).

    They are the mass flow of the whole annulus, and the mass averages of Pt, Tt, r Vt and meridional velocity.
    """
    fields = _in_double_precision(fields)
    pt, tt, vx, vt, vr, _ = variables(fields)
    mass_flow = cell_mass_flow(fields, annulus)
    convected = (pt, tt, annulus.radius[..., None] * vt, meridional_velocity(vx, vr))
    averages = [mass_average(values, mass_flow) for values in convected]
    return array_namespace(fields).stack([_sum_over_plane(mass_flow), *averages], axis=-2)


def match_integrals(fields: Array, annulus: Annulus, integrals: Array, present: Array = None) -> Array:
    """Return a copy of `fields`, adjusted uniformly over each plane so that its integrals are exactly `integrals`.

    Pt, Tt, the meridional velocity and the density are each multiplied by one factor a plane, and a free vortex
    is added to Vt. This leaves each cell's share of the mass flow as it was, so no iteration is needed.
    Pass the fields' own integrals as `present` if they are known, to save computing them again.
    """
    fields = _in_double_precision(fields)
    if present is None:
        present = plane_integrals(fields, annulus)
    actual = [value[..., None, None] for value in components(present)]
    wanted = [value[..., None, None] for value in components(integrals)]
    flow_factor = wanted[MASS_FLOW] / actual[MASS_FLOW]
    pressure_factor = wanted[TOTAL_PRESSURE] / actual[TOTAL_PRESSURE]
    temperature_factor = wanted[TOTAL_TEMPERATURE] / actual[TOTAL_TEMPERATURE]
    speed_factor = wanted[MERIDIONAL_VELOCITY] / actual[MERIDIONAL_VELOCITY]
    free_vortex = (wanted[ANGULAR_MOMENTUM] - actual[ANGULAR_MOMENTUM]) / annulus.radius[..., None]

    pt, tt, vx, vt, vr, rho = variables(fields)
    matched = [
        pt * pressure_factor,
        tt * temperature_factor,
        vx * speed_factor,
        vt + free_vortex,
        vr * speed_factor,
        rho * (flow_factor / speed_factor),
    ]
    return array_namespace(fields).stack(matched, axis=-4)


def _sum_over_plane(values: Array) -> Array:
    return array_namespace(values).sum(values, axis=(-2, -1))


def _in_double_precision(values: Array) -> Any:
    # Efficiency is a ratio of small differences, which single precision spoils.
    xp = array_namespace(values)
    return xp.astype(values, xp.float64, copy=False)
