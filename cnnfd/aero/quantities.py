"""Everything that is reported, from plane integrals and fields. CFD and predictions take the same route."""

from typing import Literal

import numpy as np

from cnnfd.aero import averaging
from cnnfd.aero.annulus import Annulus
from cnnfd.aero.flow import Flow, shaft_speed
from cnnfd.aero.machine import Machine
from cnnfd.aero.performance import MeanLine

Level = Literal["overall", "stage", "row", "plane", "profile", "field"]
Key = tuple[Level, str]
Quantities = dict[Key, np.ndarray]  # each (case, ...): then stage, row or plane, then span, then pitch


def quantities(
    machine: Machine,
    integrals: np.ndarray,
    fields: np.ndarray | None,
    annulus: Annulus,
    rpm: np.ndarray,
    only_overall: bool = False,
) -> Quantities:
    """Every reported quantity in SI units, from `integrals` (case, integral, plane) at the speeds `rpm` (case,).

    With `fields` (case, variable, plane, span, pitch), the radial profiles and the fields are among them.
    """
    line = MeanLine(machine, integrals, annulus.mean_radius, rpm)
    levels: dict[Level, dict[str, np.ndarray]] = {"overall": line.overall()}
    if not only_overall:
        levels |= {"stage": line.stages(), "row": line.rows(), "plane": line.planes()}
    if fields is not None:
        profiles = np.moveaxis(averaging.profiles(fields, annulus), 1, 0)
        blade_speed = shaft_speed(rpm)[:, None, None] * annulus.radius
        derived = Flow.of_variables(machine.fluid, *profiles[:5]).derived(blade_speed)
        levels["profile"] = dict(zip(averaging.VARIABLES, profiles, strict=True)) | derived
        single = fields.astype(np.float32, copy=False)
        levels["field"] = dict(zip(averaging.VARIABLES, averaging.variables(single), strict=True))
    return {(level, name): array for level, named in levels.items() for name, array in named.items()}


def joined(parts: list[Quantities]) -> Quantities:
    """The cases of several, one after another."""
    if len(parts) == 1:
        return parts[0]
    return {key: np.concatenate([one[key] for one in parts]) for key in parts[0]}


def taken(values: Quantities, rows: np.ndarray | list[int]) -> Quantities:
    """The cases with these indices."""
    return {key: array[rows] for key, array in values.items()}


def per_case(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`values`, whose axes are the leading ones of `like`, shaped to broadcast against it."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim)).astype(like.dtype)
