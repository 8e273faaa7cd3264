"""How far along each speed line the training cases reach.

The limit line joins the last converged cases towards stall. Steady CFD stops converging for reasons of its
own, so that line is no prediction of surge.
"""

import re
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from cnnfd.data.cases import EXIT_FLOW, INLET
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.surrogate.model import Model

SAME_SPEED = 0.002
# Shares of the position's range by which a point may pass the last case. Towards choke, scattered cases get more.
ROUND_OFF, SCATTERED = 1e-3, 0.05


@dataclass(frozen=True)
class LimitLine:
    along: int  # the input that is the position on a speed line
    speeds: np.ndarray  # corrected
    ends: np.ndarray  # (2, speed): the positions towards choke and towards stall
    extent: float  # the range of the position
    choke_slack: float

    @classmethod
    def of(cls, model: Model, along: str | None) -> "LimitLine | None":
        """None if it is not clear which input moves a point along its speed line."""
        inputs = model.frame.inputs
        if (name := _position_input(model, along)) is None:
            return None
        index, seen = inputs.names.index(name), inputs.corrected(model.seen)
        speed, position = np.unique(seen[:, [inputs.names.index("rpm"), index]], axis=0).T
        lines = np.split(np.arange(len(speed)), np.flatnonzero(np.diff(speed) > SAME_SPEED * speed[1:]) + 1)
        whole = [
            rows
            for rows in lines
            if len(set(position[rows])) >= 3 and np.ptp(speed[rows]) < 2 * SAME_SPEED * speed[rows[0]]
        ]
        if sum(map(len, whole)) >= 0.8 * len(speed) or len(speed) < 4:
            speeds = np.array([speed[rows].mean() for rows in whole or lines])
            ends, slack = (
                np.array([(position[rows].min(), position[rows].max()) for rows in whole or lines]).T,
                ROUND_OFF,
            )
        else:
            (speeds, ends), slack = _outline(speed, position), SCATTERED
        probes = np.tile(inputs.baseline, (2, 1))
        probes[:, index] = position.min(), position.max()
        first, last = model.bare(probes)[EXIT_FLOW]
        return cls(index, speeds, ends if last < first else ends[::-1], np.ptp(position), slack * np.ptp(position))

    def at(self, speed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the choke end and the stall end."""
        return np.interp(speed, self.speeds, self.ends[0]), np.interp(speed, self.speeds, self.ends[1])

    @property
    def towards_stall(self) -> float:
        return 1.0 if self.ends[1].sum() > self.ends[0].sum() else -1.0

    def beyond(self, speed: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each point lies past the choke end, and past the stall end."""
        past_choke = (self.at(speed)[0] - position) * self.towards_stall
        return past_choke > self.choke_slack, self.room(speed, position) < -ROUND_OFF

    def room(self, speed: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Before the stall end, as a share of the position's range."""
        return np.asarray((self.at(speed)[1] - position) * self.towards_stall / self.extent)


def _position_input(model: Model, named: str | None) -> str | None:
    operating = [name for name in model.frame.inputs.features if "." not in name and name not in ("rpm", *INLET)]
    if named:
        for name in operating:
            if name.lower() == named.lower():
                return name
        raise InputError(
            f"--along: '{named}' is none of the model's operating inputs ({listing(operating) or 'it has only speed'})."
            f"{did_you_mean(named, operating)}"
        )
    likely = [name for name in operating if re.search("throttle|flow|back|exit|outlet", name.lower())]
    return (
        EXIT_FLOW
        if EXIT_FLOW in operating
        else next((names[0] for names in (operating, likely) if len(names) == 1), None)
    )


def _outline(speed: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper sides of scattered cases' convex hull."""
    unit = np.stack([(values - values.min()) / (np.ptp(values) or 1) for values in (speed, position)], axis=1)
    corners = np.unique(unit[(hull := ConvexHull(unit, qhull_options="QJ")).vertices, 0])
    a, b, c = hull.equations[np.abs(hull.equations[:, 1]) > 1e-6].T  # a speed + b position + c <= 0
    bounds = -(a * corners[:, None] + c) / b
    sides = np.stack([bounds[:, b < 0].max(axis=1), bounds[:, b > 0].min(axis=1)]).clip(0, 1)
    return speed.min() + corners * np.ptp(speed), position.min() + sides * np.ptp(position)
