"""What each input is: the throttle, another operating condition, a variable vane or part of the build.

The user's declarations come first: `--role`, the row or bleed after the dot in a name, and the reserved names.
The rest is read from the solutions. Nothing here looks at how a name is spelt.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from cnnfd.aero.machine import Machine
from cnnfd.aero.performance import MeanLine, corrected_flow
from cnnfd.data.cases import EXIT_FLOW, INLET, InputName
from cnnfd.data.splits import FEWEST_GROUPS
from cnnfd.errors import InputError, did_you_mean, listing

# Each kind of input, as `train` describes it.
KINDS = {
    "speed": "shaft speed",
    "exit_flow": "throttle: exit corrected flow",
    "valve": "throttle: a valve setting",
    "back_pressure": "throttle: back pressure",
    "mass_flow": "throttle: mass flow",
    "throttle": "throttle, perhaps a pressure or a flow",
    "inlet_pressure": "inlet total pressure",
    "inlet_temperature": "inlet total temperature",
    "bleed_fraction": "bleed, as a share of the flow",
    "bleed_flow": "bleed, perhaps as a mass flow",
    "operating": "operating condition",
    "unclear": "operating condition, perhaps the throttle",
    "scheduled_vane": "vane, set with the operating point",
    "vane": "vane, set for each build",
    "build": "build",
}
DECLARABLE = [kind for kind in KINDS if kind not in ("speed", "exit_flow", "throttle", "unclear")]
RESERVED = {"rpm": "speed", EXIT_FLOW: "exit_flow", INLET[0]: "inlet_pressure", INLET[1]: "inlet_temperature"}
INLET_KINDS = ("inlet_pressure", "inlet_temperature")
THROTTLES = ("valve", "back_pressure", "mass_flow", "throttle")
# These may be a pressure or a mass flow, and then mean another operating point when the inlet changes.
DIMENSIONAL = ("back_pressure", "mass_flow", "throttle", "bleed_flow", "unclear")

RESOLUTION = 2e-3  # relative changes in a plane's averages that are more than the error of averaging
MOST_UNEXPLAINED = 0.5  # the share of a scatter that may be left by an input that explains it
FOLLOWS = 0.1  # likewise, by an input that is the very quantity, in some unit
CHANCE = 2e-3  # the probability that an unrelated input seems to explain a scatter
LEAST_TURNING = 1.5  # degrees over a vane's range: clearance and roughness change a row's mean deviation by less


class Role(NamedTuple):
    """What an input is, and which row it belongs to, if any."""

    kind: str  # one of KINDS
    row: str | None = None

    @property
    def is_operating(self) -> bool:
        """Whether it belongs to the operating point, and not to the build, in the training cases."""
        return self.kind not in ("vane", "build")

    def __str__(self) -> str:
        return f"{self.kind}.{self.row}" if self.row else self.kind

    @classmethod
    def parse(cls, text: str) -> "Role":
        """Undoes `str`."""
        kind, _, row = text.partition(".")
        return cls(kind, row or None)


def stated_role(name: str, machine: Machine) -> Role:
    """What the form of a name declares: a reserved name, an input of a row, or an operating condition."""
    row = InputName.parse(name, machine).row
    return Role("build", row) if row else Role(RESERVED.get(name, "operating"))


def read_roles(pairs: Mapping[str, str], names: list[str], machine: Machine) -> dict[str, Role]:
    """The roles that `--role NAME=KIND` or `NAME=KIND.ROW` declares, by the inputs' own spelling."""
    spelling = {name.lower(): name for name in names if name not in RESERVED}
    rows = {row.lower(): row for row in machine.row_names}
    roles = {}
    for given, text in pairs.items():
        kind, _, row = text.lower().partition(".")
        if given.lower() not in spelling:
            raise InputError(
                f"--role: '{given}' is not an input that takes a role. Choose from {listing(spelling.values())}."
                f"{did_you_mean(given, spelling.values())}"
            )
        if kind not in DECLARABLE:
            raise InputError(
                f"--role: '{kind}' is not a role. Use one of {listing(DECLARABLE, 20)}.{did_you_mean(kind, DECLARABLE)}"
            )
        if row and row not in rows:
            raise InputError(f"--role: the machine has no row '{row}'. Use one of {listing(rows.values(), 50)}")
        name = spelling[given.lower()]
        roles[name] = Role(kind, rows.get(row) or InputName.parse(name, machine).row)
    if len(throttles := [name for name, role in roles.items() if role.kind in THROTTLES]) > 1:
        raise InputError(f"--role: {listing(throttles)} cannot all be the throttle. Keep one, and --ignore the rest")
    return roles


def find_roles(columns: Mapping[str, np.ndarray], line: MeanLine, declared: Mapping[str, Role]) -> dict[str, Role]:
    """Each input's role. `columns` holds the inputs' values (case,), and `line` the same cases' solutions.

    An input that may be the throttle is `unclear`, unless the solutions show that it is, or that it is not.
    """
    flow = _Solutions.of(line)
    roles = {name: declared.get(name) or stated_role(name, line.machine) for name in columns}
    unstated = [name for name in columns if name not in declared and roles[name].kind == "operating"]
    for name in list(unstated):
        kind = _inlet_or_bleed(columns[name], flow, is_of_bleed="." in name)
        if kind:
            roles[name] = Role(kind)
            unstated.remove(name)

    if not any(role.kind in THROTTLES for role in roles.values()):
        candidates = {
            name: columns[name]
            for name in unstated
            if _is_exit_condition(columns[name], flow) or not _turned_rows(columns[name], flow.conditions, flow.angles)
        }
        roles |= {name: Role(kind) for name, kind in _throttle_kinds(candidates, flow).items()}
    undeclared = {name: role for name, role in roles.items() if name not in declared}
    throttles = [_standardised(columns[name]) for name, role in roles.items() if role.kind in THROTTLES]
    roles |= _restaggering(columns, undeclared, np.column_stack([flow.conditions, *throttles]), flow, line.machine)

    for name in unstated:
        if roles[name].kind == "operating" and _is_held_along_a_map(columns[name], columns, roles, flow.speed):
            roles[name] = Role("build")
    for name in _set_with_the_point(columns, roles, flow.speed):
        if name not in declared and roles[name].kind == "build":
            roles[name] = Role("operating", roles[name].row)
    builds = [columns[name] for name, role in roles.items() if role.kind == "build" and np.ptp(columns[name])]
    for name in undeclared:
        if roles[name].kind == "vane" and _is_scheduled(columns[name], builds, flow.speed):
            roles[name] = Role("scheduled_vane", roles[name].row)
    return roles


@dataclass(frozen=True)
class _Solutions:
    """What the tests need of the solved cases. Arrays are (case,) unless they say otherwise."""

    inlet: np.ndarray  # (case, 2): total pressure and temperature
    inlet_swirl: np.ndarray  # degrees
    speed: np.ndarray  # corrected, to any reference
    conditions: np.ndarray  # (case, term): what a fit needs to allow for speed and inlet
    mass_flow: np.ndarray  # (case, plane)
    exit_pressure: np.ndarray  # static
    exit_total_pressure: np.ndarray
    exit_corrected_flow: np.ndarray
    angles: dict[str, np.ndarray]  # for each row, (case, 2): into it and out of it, in its own frame

    @classmethod
    def of(cls, line: MeanLine) -> "_Solutions":
        planes, rows = line.planes(), line.rows()
        inlet = np.column_stack([planes["Pt"][:, 0], planes["Tt"][:, 0]])
        speed = line.rpm / np.sqrt(inlet[:, 1])
        terms = [np.ones(len(speed)), *(_standardised(np.log(one)) for one in inlet.T if _varies(one))]
        if _varies(speed):
            terms += [_standardised(speed), _standardised(speed) ** 2]
        angles = np.stack([rows["inlet_angle"], rows["exit_angle"]], axis=-1)
        return cls(
            inlet,
            planes["flow_angle"][:, 0],
            speed,
            np.column_stack(terms),
            planes["mass_flow"],
            planes["static_pressure"][:, -1],
            planes["Pt"][:, -1],
            corrected_flow(line.integrals)[:, -1],
            {name: angles[:, index] for index, name in enumerate(line.machine.row_names)},
        )


def _inlet_or_bleed(values: np.ndarray, flow: _Solutions, is_of_bleed: bool) -> str | None:
    """The kind of an input that is a condition at the inlet or a bleed's flow. None for any other."""
    for kind, measured in zip(INLET_KINDS, flow.inlet.T, strict=True):
        # Loss ahead of the inlet plane makes its pressure follow the mass flow a little, hence the wider allowance.
        if np.ptp(measured) > 10 * RESOLUTION * measured.mean() and _misfit(values, measured) < FOLLOWS:
            return kind
    if np.ptp(flow.inlet_swirl) > LEAST_TURNING and _misfit(values, flow.inlet_swirl) < FOLLOWS:
        return "operating"
    bled = -np.diff(flow.mass_flow, axis=1)
    shares = bled / flow.mass_flow[:, :1]
    for lost, share in zip(bled.T, shares.T, strict=True):
        if share.max() < RESOLUTION:
            continue
        is_followed = np.ptp(share) > RESOLUTION and min(_misfit(values, one) for one in (lost, share)) < 2 * FOLLOWS
        # At one inlet state only its size tells a fraction, or a percentage, from kilograms a second.
        as_flow, *as_share = (np.abs(values - one).mean() / np.abs(one).mean() for one in (lost, share, 100 * share))
        if (is_followed or is_of_bleed) and min(as_share) < min(2 * FOLLOWS, as_flow / 2):
            return "bleed_fraction"
        if is_followed:
            return "bleed_flow"
    if is_of_bleed:
        return "bleed_flow" if values.any() else "bleed_fraction"
    return None


def _throttle_kinds(candidates: dict[str, np.ndarray], flow: _Solutions) -> dict[str, str]:
    """The kinds of those candidates that are the throttle, or may be.

    A throttle at one setting ties the exit's pressure to its mass flow, along a line that never falls: level for a
    back pressure, upright for a mass flow, and rising for a valve. Whatever changes the compressor only moves the
    exit along that line. So the throttle is the input that explains the cases' departures from it, and this holds
    however many other inputs vary.
    """
    exit_state = np.log(np.column_stack([flow.exit_pressure, flow.mass_flow[:, -1]]))
    slopes = np.linspace(0, np.pi / 2, 181)
    departures = exit_state @ np.stack([np.cos(slopes), -np.sin(slopes)])  # (case, slope of the line)
    before = _scatter(departures, flow.conditions).min()
    varied = {name: values for name, values in candidates.items() if np.ptp(values)}

    def sets_the_line(values: np.ndarray) -> bool:
        terms = np.column_stack([flow.conditions, _standardised(values)])
        curved = np.column_stack([terms, _standardised(values) ** 2, _standardised(values) * _standardised(flow.speed)])
        # The line's slope is one more thing fitted.
        return any(
            _explains(before, _scatter(departures, one).min(), flow.conditions, one, also_fitted=1)
            for one in (terms, curved)
        )

    if before > RESOLUTION:
        found = [name for name, values in varied.items() if sets_the_line(values)]
        possible = found or list(varied)
    else:
        # One line holds every case. That clears an input, unless the speed lines are choked, and so upright too,
        # or it only ever moved with speed, as a throttle does along a working line.
        pressure, mass_flow = _scatter(exit_state, flow.conditions)
        is_choked = pressure > RESOLUTION > mass_flow
        possible = [
            name
            for name, values in varied.items()
            if is_choked
            or _is_exit_condition(values, flow)
            or _scatter(values[:, None], flow.conditions)[0] < MOST_UNEXPLAINED * values.std()
        ]
        is_decidable = is_choked and _varies(flow.speed)
        found = [name for name in possible if is_decidable and _misfits(varied[name], flow).min() < FOLLOWS]
    if len(found) == 1:
        return {found[0]: _throttle_kind(varied[found[0]], flow)}
    # A throttle that was held fixed shows nothing of itself, but a pressure or a mass flow is positive.
    held = [name for name, values in candidates.items() if name not in varied and values[0] > 0]
    return dict.fromkeys(possible + held, "unclear")


def _throttle_kind(values: np.ndarray, flow: _Solutions) -> str:
    misfits = _misfits(values, flow)
    best, second = np.sort(misfits)[:2]
    if best < FOLLOWS and best < MOST_UNEXPLAINED * second:
        return ("back_pressure", "mass_flow", "valve")[int(misfits.argmin())]
    # A setting that reaches zero is no mass flow, and is a gauge pressure only if it follows the exit's.
    return "valve" if values.min() <= 0 and misfits[0] > min(best, FOLLOWS) else "throttle"


def _misfits(values: np.ndarray, flow: _Solutions) -> np.ndarray:
    """How far the input is from being the exit's pressure, the mass flow, or a valve that sets corrected flow."""
    pressure = min(_misfit(values, one) for one in (flow.exit_pressure, flow.exit_total_pressure))
    mass_flow = min(_misfit(values, one) for one in flow.mass_flow[:, [0, -1]].T)
    # An area goes as the corrected flow, and a loss coefficient as its inverse square.
    valve = min(_misfit(values, flow.exit_corrected_flow**power) for power in (1, -1, -2))
    return np.array([pressure, mass_flow, valve])


def _is_exit_condition(values: np.ndarray, flow: _Solutions) -> bool:
    """Whether the input is the exit's pressure or flow itself, as closely as a solver holds a boundary condition."""
    return bool(_misfits(values, flow).min() < FOLLOWS / 10)


def _restaggering(
    columns: Mapping[str, np.ndarray], roles: dict[str, Role], known: np.ndarray, flow: _Solutions, machine: Machine
) -> dict[str, Role]:
    """New roles for those of the inputs that set a row's stagger. `known` (case, term) is allowed for."""
    by_row: dict[str, list[str]] = {}
    for name, role in roles.items():
        values, rows = columns[name], []
        if role.kind in ("operating", "unclear") and not _is_exit_condition(values, flow):
            rows = _turned_rows(values, known, flow.angles)
        elif role.row and InputName.parse(name, machine).section is None:
            # A vane that keeps to its schedule shows nothing once speed is allowed for.
            own = {role.row: flow.angles[role.row]}
            rows = _turned_rows(values, known, own) or _turned_rows(values, known[:, :1], own)
        if len(rows) == 1:
            by_row.setdefault(rows[0], []).append(name)
    found = {}
    for row in machine.rows:
        if names := by_row.get(row.name):
            # Among few cases another input may resemble the stagger by chance.
            misfits = [_misfit(columns[name], flow.angles[row.name][:, 1]) for name in names]
            found[names[int(np.argmin(misfits))]] = Role("build" if row.rotating else "vane", row.name)
    return found


def _turned_rows(values: np.ndarray, known: np.ndarray, angles: dict[str, np.ndarray]) -> list[str]:
    """The rows whose exit angle the input moves further than their inlet angle, which fixed blades do not allow."""
    terms, rows = np.column_stack([known, _standardised(values)]), []
    for row, pair in angles.items():
        into, out_of = np.abs(np.linalg.lstsq(terms, pair)[0][-1]) * np.ptp(terms[:, -1])
        if out_of > max(into, LEAST_TURNING) and _explains(
            _scatter(pair, known)[1], _scatter(pair, terms)[1], known, terms
        ):
            rows.append(row)
    return rows


def _is_held_along_a_map(
    values: np.ndarray, columns: Mapping[str, np.ndarray], roles: dict[str, Role], speed: np.ndarray
) -> bool:
    """Whether a varied input keeps one value while speed and throttle run over a map, as part of a build does.

    A condition that is tried at a few levels, each over the whole map, looks the same. So it must take enough
    values that the cases could be held out by them.
    """
    levels, level = np.unique(values, return_inverse=True)
    throttles = [columns[name] for name, role in roles.items() if role.kind in THROTTLES]
    if len(levels) < FEWEST_GROUPS:
        return False
    for number in np.flatnonzero(np.bincount(level) >= FEWEST_GROUPS):
        cases = level == number
        if _varies(speed[cases]) or any(np.ptp(throttle[cases]) for throttle in throttles):
            return True
    return False


def _set_with_the_point(columns: Mapping[str, np.ndarray], roles: dict[str, Role], speed: np.ndarray) -> list[str]:
    """The inputs of rows that the builds at one point all share, and that move only along one build's map."""
    operating = [values for name, values in columns.items() if roles[name].is_operating]
    point = np.unique(np.column_stack(operating), axis=0, return_inverse=True)[1].ravel()
    is_usual = point == np.bincount(point).argmax()
    of_rows = {name: values for name, values in columns.items() if roles[name].row}
    builds = [values for values in of_rows.values() if np.ptp(values[is_usual])]
    if is_usual.sum() < FEWEST_GROUPS or not builds:
        return []
    shared = [name for name, values in of_rows.items() if np.ptp(values) and not np.ptp(values[is_usual])]
    return [name for name in shared if _is_scheduled(columns[name], builds, speed)]


def _is_scheduled(values: np.ndarray, builds: list[np.ndarray], speed: np.ndarray) -> bool:
    """Whether an input follows corrected speed, or moves with it while the rest of the build stays as it is."""
    if not _varies(speed):
        return False
    terms = np.column_stack([np.ones(len(speed)), _standardised(speed)])
    if _explains(float(values.std()), _scatter(values[:, None], terms)[0], terms[:, :1], terms):
        return True
    if not builds:
        return False
    build = np.unique(np.column_stack(builds), axis=0, return_inverse=True)[1].ravel()
    repeated = (build == number for number in np.flatnonzero(np.bincount(build) > 2))
    return any(np.ptp(values[cases]) > 0 and _varies(speed[cases]) for cases in repeated)


def _explains(before: float, after: float, known: np.ndarray, terms: np.ndarray, also_fitted: int = 0) -> bool:
    """Whether going from the `known` terms to all the `terms` cuts a scatter by much, and by more than chance would."""
    rank = np.linalg.matrix_rank(terms)
    added, spare = rank - np.linalg.matrix_rank(known), len(terms) - rank - also_fitted
    if added < 1 or spare < 1 or after >= MOST_UNEXPLAINED * before:
        return False
    return bool(fdtrc(added, spare, ((before / max(after, 1e-12)) ** 2 - 1) * spare / added) < CHANCE)


def _scatter(targets: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(target,): the root mean square of what a least-squares fit leaves of `targets` (case, target)."""
    return np.asarray(np.sqrt(((targets - terms @ np.linalg.lstsq(terms, targets)[0]) ** 2).mean(axis=0)))


def _misfit(values: np.ndarray, measured: np.ndarray) -> float:
    """The share of the input's scatter that a straight line in `measured` leaves. It is the same in any unit."""
    correlation = (_standardised(values) * _standardised(measured)).mean()
    return float(np.sqrt(max(1 - correlation**2, 0)))


def _standardised(values: np.ndarray) -> np.ndarray:
    return np.asarray((values - values.mean()) / values.std()) if np.ptp(values) else np.zeros(len(values))


def _varies(values: np.ndarray) -> bool:
    return bool(np.ptp(values) > RESOLUTION * np.abs(values).mean())
