"""From fields to radial profiles and plane integrals, and back.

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

VARIABLES = ("Pt", "Tt", "Vx", "Vt", "Vr", "rho")
INTEGRALS = ("mass_flow", "Pt", "Tt", "rVt", "Vm")


def variables(fields: Array) -> tuple[Array, ...]:
    """The six variables of `fields`, each (..., plane, span, pitch)."""
    return tuple(fields[..., index, :, :, :] for index in range(len(VARIABLES)))


def components(integrals: Array) -> tuple[Array, ...]:
    """The five plane integrals, each (..., plane)."""
    return tuple(integrals[..., index, :] for index in range(len(INTEGRALS)))


def meridional_velocity(vx: Array, vr: Array) -> Array:
    """Negative in reversed flow."""
    xp = array_namespace(vx)
    return xp.copysign(xp.sqrt(vx * vx + vr * vr), vx)


def cell_mass_flow(fields: Array, annulus: Annulus) -> Array:
    """(..., plane, span, pitch): kg/s through each cell and its twins in the other passages."""
    _, _, vx, _, vr, rho = variables(fields)
    volume_flow = vx * annulus.axial_area[..., None] + vr * annulus.radial_area[..., None]
    return rho * volume_flow / fields.shape[-1]


def mass_average(values: Array, mass_flow: Array) -> Array:
    """(..., plane, span, pitch) to (..., plane)."""
    return _total(values * mass_flow) / _total(mass_flow)


def area_profile(values: Array) -> Array:
    """(..., span, pitch) to (..., span)."""
    return array_namespace(values).mean(values, axis=-1)


def area_average(values: Array, band_area: Array) -> Array:
    """(..., plane, span, pitch) to (..., plane), given areas that broadcast to (..., plane, span)."""
    xp = array_namespace(values)
    return xp.sum(area_profile(values) * band_area, axis=-1) / xp.sum(band_area, axis=-1)


def profiles(fields: Array, annulus: Annulus) -> Array:
    """Pt, Tt and Vt are mass-averaged round the pitch; Vx, Vr and rho are area-averaged."""
    xp = array_namespace(fields)
    fields = _double(fields)
    weight = xp.abs(cell_mass_flow(fields, annulus)) + 1e-30  # a band at rest gets its area average
    weight = weight / xp.sum(weight, axis=-1, keepdims=True)
    averages = [
        xp.sum(values * weight, axis=-1) if name in ("Pt", "Tt", "Vt") else area_profile(values)
        for name, values in zip(VARIABLES, variables(fields), strict=True)
    ]
    return xp.stack(averages, axis=-3)


def plane_integrals(fields: Array, annulus: Annulus) -> Array:
    """Mass flow of the whole annulus, and mass-averaged Pt, Tt, r Vt and meridional velocity."""
    fields = _double(fields)
    pt, tt, vx, vt, vr, _ = variables(fields)
    flow = cell_mass_flow(fields, annulus)
    carried = (pt, tt, annulus.radius[..., None] * vt, meridional_velocity(vx, vr))
    averages = [mass_average(values, flow) for values in carried]
    return array_namespace(fields).stack([_total(flow), *averages], axis=-2)


def match_integrals(fields: Array, annulus: Annulus, integrals: Array, present: Array = None) -> Array:
    """The fields, changed evenly over each plane so that their integrals are exactly `integrals`.

    Scaling velocity and density leaves each cell's share of the mass flow as it was, so one step suffices.
    `present` is their integrals now, if those are known.
    """
    fields = _double(fields)
    pt, tt, vx, vt, vr, rho = variables(fields)
    have = [
        value[..., None, None] for value in components(plane_integrals(fields, annulus) if present is None else present)
    ]
    want = [value[..., None, None] for value in components(integrals)]
    flow, pressure, temperature, speed = (want[index] / have[index] for index in (0, 1, 2, 4))
    vortex = (want[3] - have[3]) / annulus.radius[..., None]
    matched = [pt * pressure, tt * temperature, vx * speed, vt + vortex, vr * speed, rho * (flow / speed)]
    return array_namespace(fields).stack(matched, axis=-4)


def _total(values: Array) -> Array:
    return array_namespace(values).sum(values, axis=(-2, -1))


def _double(values: Array) -> Any:
    # Efficiency is a ratio of small differences, which single precision spoils.
    xp = array_namespace(values)
    return xp.astype(values, xp.float64, copy=False)
