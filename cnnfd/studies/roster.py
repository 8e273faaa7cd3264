"""Builds x points, never written out: a case's inputs are its build's share plus its point's."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnnfd.data.cases import RESULTS, TARGETS
from cnnfd.data.roles import THROTTLES
from cnnfd.data.sampling import OFFSET
from cnnfd.data.sheets import Sheet
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.limit_line import LimitLine
from cnnfd.surrogate.model import Model

NO_TARGET = -1
BASELINE = "baseline"
SAME_BUILD = 0.05  # of an input's training range


@dataclass(frozen=True)
class Roster:
    """Shares are (build or point, input), in the model's order."""

    build_labels: list[str]
    builds: np.ndarray  # NaN where a build was not measured
    reference: np.ndarray  # the baseline build's share
    point_labels: list[str]
    points: np.ndarray
    targets: np.ndarray  # (point,): which of TARGETS a point is solved for
    target_values: np.ndarray
    line: LimitLine | None
    scheduled: list[int]  # the inputs that follow a schedule
    basis: str  # in words: which build is the baseline, and what was taken from the model's
    # (point, input): how far the points take the build from the baseline build, as by giving worn clearances.
    departures: np.ndarray
    build_notes: dict[str, list[str]]
    point_notes: dict[str, list[str]]

    @classmethod
    def of(
        cls,
        model: Model,
        builds: Sheet,
        points: Sheet | None,
        schedule: Sheet | None = None,
        along: str | None = None,
        fill_baseline: bool = False,
    ) -> "Roster":
        """Without `points`, the one point is the baseline's."""
        inputs, line = model.inputs, _limit_line(model, along)
        points = points or Sheet("", [BASELINE], {})
        targets, target_values = _targets(points, line, inputs)
        solved = line.along if line and (targets != NO_TARGET).any() else None
        sheets = [sheet for sheet in (builds, points, schedule) if sheet]
        owners = _owners(inputs, sheets, points)
        if solved is not None and owners.setdefault(inputs.names[solved], points) is not points:
            raise InputError(f"{owners[inputs.names[solved]].source}: {inputs.names[solved]} is solved for. Remove it")
        if not fill_baseline and (missing := [name for name in inputs.features if name not in owners]):
            raise InputError(
                f"{builds.source}: neither the builds nor the points give {listing(missing)}. "
                "Add a column, or pass --fill-baseline to take the baseline's value"
            )
        unused = [
            spelt
            for sheet in sheets
            for name, spelt in sheet.spelling.items()
            if "." not in name and name in map(str.lower, inputs.ignored)
        ]
        if unused and line and inputs.names[line.along] not in owners:
            raise InputError(
                f"{points.source or builds.source}: the model was trained without {unused[0]}, so that cannot place a "
                f"point. Give one of {listing((inputs.names[line.along], *TARGETS))}"
            )
        own = np.array([owners.get(name) is builds for name in inputs.names])
        build_shares, point_shares = shares_of(builds, inputs), shares_of(points, inputs)
        point_shares += inputs.baseline * [name not in owners for name in inputs.names]
        if solved is not None:
            point_shares[targets != NO_TARGET, solved] = 0
        _check_points(points, point_shares, own, inputs)
        if schedule:
            point_shares += _scheduled(schedule, points, point_shares + own * inputs.baseline, own, inputs)
        labels = [label.lower() for label in builds.labels]
        reference = build_shares[labels.index(BASELINE)] if BASELINE in labels else own * inputs.baseline
        if np.isnan(reference).any():
            raise InputError(f"{builds.source}: the baseline build has a blank. Give all of its values")
        columns = {name.removeprefix(OFFSET) for name in schedule.spelling} if schedule else set()
        # A point's vane settings hold for the baseline build too. The rest of the build is the baseline's own,
        # whichever table gives it.
        departures = np.zeros_like(point_shares)
        for index in _build_inputs(inputs, points) if BASELINE not in labels else ():
            departures[:, index] = points.columns[inputs.names[index].lower()] - inputs.baseline[index]
        scheduled = [index for index, name in enumerate(inputs.names) if name.lower() in columns]
        models = f"the model's baseline, case '{model.record['baseline']}'"
        basis = f"The baseline build is {f'that of {Path(builds.file).name}' if BASELINE in labels else models}."
        if filled := [name for name in inputs.features if name not in owners]:
            basis += f" From {models}, come {listing(filled, 4)}."
        return cls(
            builds.labels,
            build_shares,
            reference,
            points.labels,
            point_shares,
            targets,
            target_values,
            line,
            scheduled,
            basis,
            departures,
            builds.notes,
            {_apart(name, builds.notes): note for name, note in points.notes.items()},
        )

    @property
    def baseline(self) -> "Roster":
        """The baseline build alone, at the same operating points."""
        alone = self.with_builds(self.reference[None])
        return replace(alone, points=self.points - self.departures, departures=np.zeros_like(self.departures))

    def target_name(self, point: int) -> str | None:
        """The quantity that a point is solved for, if any."""
        return None if self.targets[point] == NO_TARGET else TARGETS[self.targets[point]]

    def with_builds(self, shares: np.ndarray, labels: list[str] | None = None) -> "Roster":
        return replace(self, builds=shares, build_labels=labels or [""] * len(shares), build_notes={})

    def take_builds(self, rows: slice) -> "Roster":
        notes = {name: note[rows] for name, note in self.build_notes.items()}
        return replace(self, builds=self.builds[rows], build_labels=self.build_labels[rows], build_notes=notes)

    def with_points(self, rows: list[int] | np.ndarray) -> "Roster":
        taken = {name: getattr(self, name)[rows] for name in ("points", "targets", "target_values", "departures")}
        notes = {name: [note[row] for row in rows] for name, note in self.point_notes.items()}
        return replace(self, point_labels=[self.point_labels[row] for row in rows], point_notes=notes, **taken)


def _limit_line(model: Model, along: str | None) -> LimitLine | None:
    """The model's own, unless the user names another input for the throttle."""
    if along is None:
        return model.limit_line
    inputs = model.inputs
    places = inputs.learnt_of_kind(*THROTTLES, "exit_flow", "unclear", "operating")
    choices = {inputs.names[index]: index for index in places}
    for name, index in choices.items():
        if name.lower() == along.lower():
            return model.limit_line_along(index)
    raise InputError(
        f"--along: '{along}' is none of the inputs that could be the throttle ({listing(choices) or 'there are none'})."
        f"{did_you_mean(along, choices)}"
    )


def _build_inputs(inputs: Inputs, points: Sheet) -> list[int]:
    """The places of the inputs that the points give, and that cannot be set on a running engine."""
    return [
        i for i, role in enumerate(inputs.roles) if role.kind == "build" and inputs.names[i].lower() in points.columns
    ]


def _apart(name: str, others: dict[str, list[str]]) -> str:
    """A point's note, under a name that no build's note has."""
    is_taken = name.lower() in map(str.lower, others)
    return name.replace("note.", "note.point.", 1) if is_taken else name


def require_clear_baseline(model: Model, builds: Sheet, points: Sheet | None) -> None:
    """Tolerances about another build than the user's baseline leave it open which of the two a change is from."""
    inputs = model.inputs
    if not model.record["is_baseline_named"]:
        return
    for index in np.flatnonzero(inputs.learnt & np.isin([name.lower() for name in inputs.names], builds.assumed)):
        name, own = inputs.names[index], inputs.baseline[index]
        if abs((middle := builds.columns[name.lower()][0]) - own) > SAME_BUILD * (inputs.high - inputs.low)[index]:
            raise InputError(
                f"{builds.source}: {name} centres on {middle:g}, and the model's baseline has {own:g}. If its unit is "
                "right, add 'baseline: true' to take changes from the former, or 'baseline: false' for the latter"
            )
    if points is None or not builds.assumed or BASELINE not in builds.labels:
        return
    for place in _build_inputs(inputs, points):
        name, own = inputs.names[place], inputs.baseline[place]
        if np.abs(points.columns[name.lower()] - own).max() > SAME_BUILD * (inputs.high - inputs.low)[place]:
            raise InputError(
                f"{builds.source}: {points.file} gives another {name} than the model's baseline, which has {own:g}. "
                "Add 'baseline: true' to take changes from the former, or 'baseline: false' for the latter"
            )


def _owners(inputs: Inputs, sheets: list[Sheet], points: Sheet) -> dict[str, Sheet]:
    """The one sheet that gives each input's value. Any may add an offset."""
    known, ignored = {name.lower(): name for name in inputs.names}, {name.lower() for name in inputs.ignored}
    owners: dict[str, Sheet] = {}
    for sheet in sheets:
        for column, spelt in sheet.spelling.items():
            name = column.removeprefix(OFFSET)
            if name in ignored or (sheet is points and column in TARGETS):
                continue
            if name not in known:
                cure = "It is a result" if name in RESULTS else "Correct the name"
                prefix = column.removesuffix(name)
                hint = did_you_mean(column, [prefix + other for other in inputs.names])
                if sheet is points and "." not in name:
                    operating = np.compress(inputs.is_operating, inputs.names).tolist()
                    hint = f" Points take {listing((*operating, *TARGETS), 20)}; rpm is the physical speed."
                raise InputError(
                    f"{sheet.source}: the model has no input '{spelt}'. {cure}; to carry a column along, "
                    f"name it note.NAME.{hint}"
                )
            if column == name and (other := owners.setdefault(known[name], sheet)) is not sheet:
                raise InputError(
                    f"{sheet.source}: {known[name]} is also given in {other.file}. "
                    f"Remove one, or if one is to be added to the other, name it {OFFSET}{known[name]}"
                )
    return owners


def shares_of(sheet: Sheet, inputs: Inputs) -> np.ndarray:
    shares = np.zeros((len(sheet.labels), len(inputs.names)))
    for index, name in enumerate(inputs.names):
        for column in (name.lower(), OFFSET + name.lower()):
            shares[:, index] += sheet.columns.get(column, 0)
    return shares


def _targets(points: Sheet, line: LimitLine | None, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    blank = np.full(len(points.labels), np.nan)
    wanted = np.stack([points.columns.get(name, blank) for name in TARGETS])
    is_given = np.isfinite(wanted)
    if not is_given.any():
        return np.full(len(blank), NO_TARGET), blank
    if line is None:
        cause = f"{points.source}: a target is met by moving the throttle, and"
        if unclear := [inputs.names[index] for index in inputs.learnt_of_kind("unclear")]:
            raise InputError(
                f"{cause} the training cases do not show whether that is {listing(unclear)}. "
                "Name it with --along, or train with --role NAME=valve or with --exit-flow"
            )
        raise InputError(
            f"{cause} no input moved the training cases along a speed line. Remove the target, or train on a map"
        )
    along = inputs.names[line.along]
    counts = is_given.sum(axis=0) + np.isfinite(points.columns.get(along.lower(), blank))
    for row in np.flatnonzero(counts != 1):
        raise InputError(
            f"{points.source}: point '{points.labels[row]}' has {counts[row]} of {listing((along, *TARGETS))}. "
            "Give it exactly one"
        )
    return np.where(is_given.any(axis=0), is_given.argmax(axis=0), NO_TARGET), np.nansum(wanted, axis=0)


def _check_points(points: Sheet, shares: np.ndarray, own: np.ndarray, inputs: Inputs) -> None:
    for row, index in np.argwhere(np.isnan(shares)):
        raise InputError(
            f"{points.source}: point '{points.labels[row]}' has a blank for {inputs.names[index]}. "
            "Give its value; a blank is never read as zero"
        )
    for name in ("rpm", *inputs.names[-2:]):
        index = inputs.names.index(name)
        for row in np.flatnonzero((shares[:, index] == 0 if name == "rpm" else shares[:, index] <= 0) & ~own[index]):
            raise InputError(f"{points.source}: point '{points.labels[row]}' cannot have {name} {shares[row, index]:g}")


def _scheduled(schedule: Sheet, points: Sheet, values: np.ndarray, own: np.ndarray, inputs: Inputs) -> np.ndarray:
    if own[inputs.names.index("rpm")] or own[-2:].any():
        raise InputError(f"{schedule.source}: it follows the points' corrected speed. Move speed and inlet to them")
    speed, known = inputs.corrected_speed(values), schedule.columns["rpm"]
    tolerance = 1 + inputs.tolerances[inputs.names.index("rpm")]
    for row in np.flatnonzero((speed * tolerance < known[0]) | (speed > known[-1] * tolerance)):
        raise InputError(
            f"{schedule.source}: it runs from {known[0]:g} to {known[-1]:g} rpm, and point '{points.labels[row]}' "
            f"has a corrected speed of {speed[row]:.6g}. Check the units of both, or extend the schedule"
        )
    columns = {name: np.interp(speed, known, settings) for name, settings in schedule.columns.items() if name != "rpm"}
    return shares_of(Sheet("", points.labels, columns), inputs)
