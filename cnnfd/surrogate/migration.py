"""What a model that was stored by an earlier release lacks."""

import numpy as np

from cnnfd.aero.performance import MeanLine
from cnnfd.aero.similarity import at_inlet
from cnnfd.data.roles import INLET_KINDS, Role, find_roles
from cnnfd.surrogate.frame import Frame
from cnnfd.surrogate.method import Method

MOST_CASES = 64  # of builds, and of operating points: a network takes its time over each


def roles_from_predictions(frame: Frame, method: Method, seen: np.ndarray) -> list[Role]:
    """Roles for a model that stores none. Its answers for its training cases `seen` stand in for their solutions.

    `frame` has the roles that the names state. The model was fitted with those rows and that division into operating
    point and build, so they stay, and its numbers with them.
    """
    inputs = frame.inputs
    chosen = []
    for columns in (inputs.is_operating & inputs.learnt, ~inputs.is_operating):
        distinct = np.unique(inputs.scaled(seen)[:, columns[inputs.learnt]].round(3), axis=0, return_index=True)[1]
        chosen.append(distinct[:: len(distinct) // MOST_CASES + 1])
    values = seen[np.union1d(*chosen)]
    points = frame.points(values)
    estimate = [method.predict(points[rows], "planes").integrals for rows in frame.chunks(len(values), "fields")]
    integrals = at_inlet(np.concatenate(estimate), frame.machine.fluid, values[:, -2:] * inputs.inlet_share)
    if not np.isfinite(integrals).all():  # an unconverged network shows nothing
        return [Role("unclear") if role.kind == "operating" else role for role in inputs.roles]
    line = MeanLine(frame.machine, integrals, points.annulus.mean_radius, inputs.rpm(values))
    found = find_roles(dict(zip(inputs.names, values.T, strict=True)), line, {})
    roles = []
    for stated, role in zip(inputs.roles, found.values(), strict=True):
        if role.kind == "scheduled_vane":
            role = Role("vane", role.row)
        is_as_fitted = (role.row, role.is_operating) == (stated.row, stated.is_operating)
        roles.append(role if is_as_fitted and role.kind not in INLET_KINDS else stated)
    return roles
