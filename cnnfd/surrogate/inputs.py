"""A model's inputs: matching them by name, correcting the speed, and scaling them into features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from cnnfd.aero.performance import corrected_flow
from cnnfd.aero.similarity import STANDARD_INLET, factor
from cnnfd.data.cases import EXIT_FLOW, INLET, RESULTS, Cases
from cnnfd.data.dataset import Dataset
from cnnfd.data.roles import DIMENSIONAL, INLET_KINDS, KINDS, THROTTLES, Role, find_roles, stated_role
from cnnfd.errors import InputError, did_you_mean, listing

# Relative differences that count as none. Corrected speed carries the noise of a measured temperature.
SPEED_TOLERANCE, INLET_TOLERANCE = 5e-4, 1e-2
ROUND_OFF = 1e-6
SAME_CASE = 1e-5  # in every corrected input
SAME_UNIT = 0.2  # how far a stated inlet condition may lie from that on the inlet plane
LEAST_MARGIN = 0.05  # of a range, that any input may pass it by
REACH = 8.0  # features stop here, 1.8 ranges beyond the data, so that flagged answers stay finite


@dataclass(frozen=True)
class Inputs:
    """Values are (case, input) in the order of `names`, whose last two are the inlet's Pt and Tt."""

    names: list[str]
    ignored: list[str]
    baseline: np.ndarray
    low: np.ndarray  # corrected, like `high`
    high: np.ndarray
    learnt: np.ndarray  # which inputs are features; the others are fixed, or only correct the flow
    # Pt and Tt on the inlet plane, over the table's. Those may be a boundary condition's, further upstream.
    inlet_share: np.ndarray
    roles: list[Role]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        ignore: Sequence[str],
        exit_flow: bool,
        baseline: int = 0,
        roles: Mapping[str, Role] | None = None,
    ) -> "Inputs":
        """`baseline` is a case's number. An input that `roles` leaves out gets the role that the solutions show."""
        columns = dataset.cases.names
        for name in ignore:
            if name.lower() not in {column.lower() for column in columns} - {"rpm"}:
                raise InputError(
                    f"{dataset.path}: '{name}' is not an input that can be ignored. "
                    f"Choose from {listing(c for c in columns if c != 'rpm')}.{did_you_mean(name, columns)}"
                )
        ignored = [name for name in columns if name.lower() in {other.lower() for other in ignore}]
        used = {name: dataset.cases.column(name) for name in columns if name not in ignored}
        found = find_roles(used, dataset.mean_line(), roles or {})
        inlet = _inlet_names(dataset, found)
        names = [name for name in used if name not in inlet] + [EXIT_FLOW] * exit_flow + inlet
        is_set = [name in used or name == EXIT_FLOW for name in names]
        stated = zip(inlet, dataset.inlet.T, strict=True)
        share = np.array([np.median(on_plane / used[name]) if name in used else 1 for name, on_plane in stated], float)
        measured = _with_measurements(dataset, names, share)
        values = np.stack([measured.column(name) for name in names], axis=1)
        corrected = _corrected(values, names)
        low, high = corrected.min(axis=0), corrected.max(axis=0)
        varies = high - low > _tolerances(names) * np.abs(high)
        # An inlet pressure that the user did not set may be an outcome, which would leak the mass flow.
        if not (varies & is_set).any():
            raise InputError(f"{dataset.path}: no input varies, so there is nothing to learn. Add those that do")
        ordered = [found.get(name) or stated_role(name, dataset.machine) for name in names]
        return cls(names, ignored, values[baseline], low, high, varies & is_set, share, ordered)

    @property
    def features(self) -> list[str]:
        return [name for name, learnt in zip(self.names, self.learnt, strict=True) if learnt]

    @property
    def tolerances(self) -> np.ndarray:
        return _tolerances(self.names)

    @property
    def has_dimensional_condition(self) -> bool:
        """Such as a back pressure or a mass flow, which means another point when the inlet changes."""
        return any(role.kind in DIMENSIONAL for role in self.roles)

    @property
    def is_operating(self) -> np.ndarray:
        """(input,): true for an operating condition, and false for part of the build."""
        return np.array([role.is_operating for role in self.roles])

    def learnt_of_kind(self, *kinds: str) -> list[int]:
        """The places of the features that have one of these roles."""
        return [index for index, role in enumerate(self.roles) if role.kind in kinds and self.learnt[index]]

    @property
    def throttle(self) -> int | None:
        """The place of the input that moves a point along its speed line. None if none does, or it is unclear."""
        return next(iter(self.learnt_of_kind("exit_flow") or self.learnt_of_kind(*THROTTLES)), None)

    def corrected(self, values: np.ndarray) -> np.ndarray:
        return _corrected(values, self.names)

    def is_in_range(self, values: np.ndarray) -> np.ndarray:
        """(case, input): within that of the training cases, or so near that it is never flagged."""
        corrected, margin = self.corrected(values), LEAST_MARGIN * (self.high - self.low)
        return np.asarray((corrected >= self.low - margin) & (corrected <= self.high + margin))

    def at_inlet(self, values: np.ndarray, inlet: np.ndarray) -> np.ndarray:
        """The same corrected speeds at another inlet Pt and Tt. An inlet condition that was learnt stays."""
        moved, speed = values.copy(), self.names.index("rpm")
        moved[:, -2:] = np.where(self.learnt[-2:], values[:, -2:], inlet)
        moved[:, speed] *= factor("rpm", moved[:, -2:] / values[:, -2:])
        return moved

    def corrected_speed(self, values: np.ndarray) -> np.ndarray:
        """For values (..., input)."""
        return np.asarray(self.rpm(values) * factor("rpm", STANDARD_INLET / values[..., -2:]))

    def rpm(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values[..., self.names.index("rpm")])

    @property
    def unit(self) -> np.ndarray:
        """(feature,): the change in its input that makes a feature one larger."""
        return np.asarray((self.high - self.low)[self.learnt] / 12**0.5)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """(case, feature), with unit variance for an input that fills its range evenly."""
        features = self.corrected(values)[:, self.learnt] - (self.low + self.high)[self.learnt] / 2
        return np.asarray((features / self.unit).clip(-REACH, REACH))

    def among(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        return self.place_among(values, known) >= 0

    def place_among(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """(case,): where `known` holds the same case, or -1. An input that it leaves as NaN matches any value."""
        if not len(known):
            return np.full(len(values), -1)
        scale = np.maximum(np.abs(self.low), np.abs(self.high)) + 1e-300
        scale[np.isin(self.names, ("rpm", EXIT_FLOW))] *= SPEED_TOLERANCE / SAME_CASE  # each rests on a measurement
        scale[-2:] = np.where(self.learnt[-2:], scale[-2:], np.inf)
        stated = np.isfinite(known).all(axis=0)
        distance = cdist(*((self.corrected(v) / scale)[:, stated] for v in (values, known)), "chebyshev")
        return np.where(distance.min(axis=1) < SAME_CASE, distance.argmin(axis=1), -1)

    def measure(self, dataset: Dataset) -> Cases:
        """Solved cases as `match` gives them, with the inlet conditions that their solutions have."""
        return self.match(_with_measurements(dataset, self.names, self.inlet_share), f"{dataset.path}")

    def match(self, cases: Cases, place: str) -> Cases:
        """The cases with exactly our inputs. Those that are not features default to the baseline's."""
        given = {name.lower(): index for index, name in enumerate(cases.names)}
        known = {name.lower() for name in (*self.names, *self.ignored)}
        missing = [name for name in self.features if name.lower() not in given]
        for name in cases.names:
            if name.lower() in RESULTS - known:
                raise InputError(f"{place}: '{name}' is a result, not an input. Rename it to note.{name}")
            if name.lower() not in known:
                raise InputError(
                    f"{place}: the model has no input '{name}'. Correct the name, or rename the column to "
                    f"note.NAME.{did_you_mean(name, missing or self.names)}"
                )
        if missing:
            raise InputError(f"{place}: there is no column for {listing(missing)}. Add it: the model needs it")
        values = np.tile(self.baseline, (len(cases), 1))
        for index, name in enumerate(self.names):
            if name.lower() in given:
                values[:, index] = cases.values[:, given[name.lower()]]
        return replace(cases, names=self.names, values=values)


def _tolerances(names: list[str]) -> np.ndarray:
    return np.array([SPEED_TOLERANCE if name == "rpm" else ROUND_OFF for name in names[:-2]] + [INLET_TOLERANCE] * 2)


def _inlet_names(dataset: Dataset, roles: dict[str, Role]) -> list[str]:
    """The inputs that give the inlet's Pt and Tt: the user's columns under any name, or else the reserved names."""
    names = []
    for kind, reserved, on_plane, unit in zip(INLET_KINDS, INLET, dataset.inlet.T, ("Pa", "K"), strict=True):
        own = [name for name, role in roles.items() if role.kind == kind]
        if len(own) > 1:
            raise InputError(
                f"{dataset.path}: {listing(own)} each give the {KINDS[kind]}. Keep one, and --ignore the rest"
            )
        for name in set(own) - {reserved}:
            if abs(np.median(dataset.cases.column(name) / on_plane) - 1) > SAME_UNIT:
                raise InputError(
                    f"{dataset.path}: {name} sets the {KINDS[kind]}, but is not that in {unit}. Convert it, or pass "
                    f"--ignore {name} and give {reserved} when you predict"
                )
        names.append(own[0] if own else reserved)
    return names


def _corrected(values: np.ndarray, names: list[str]) -> np.ndarray:
    corrected, speed = values.copy(), names.index("rpm")
    corrected[:, speed] = np.abs(values[:, speed]) * factor("rpm", STANDARD_INLET / values[:, -2:])
    return corrected


def _with_measurements(dataset: Dataset, names: list[str], inlet_share: np.ndarray) -> Cases:
    cases = dataset.cases
    columns = dict(zip(cases.names, cases.values.T, strict=True))
    for name, on_plane, share in zip(names[-2:], dataset.inlet.T, inlet_share, strict=True):
        if share == 1 or name not in columns:
            columns[name] = on_plane / share
    if EXIT_FLOW in names:
        columns[EXIT_FLOW] = corrected_flow(dataset.integrals)[:, -1]
    return replace(cases, names=list(columns), values=np.stack(list(columns.values()), axis=1))
