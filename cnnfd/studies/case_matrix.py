"""Every build at every operating point, put together from the tables of builds, points and vane settings.

The cases are never written out, because there may be millions. A case's inputs are the sum of two terms, one for
its build and one for its point. An input's value is in the term of the table that gives it, and the other term holds
zero or an offset. Inputs that no table gives have the baseline's value, in the point's term.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cnnfd.data.cases import RESULTS, TARGETS
from cnnfd.data.input_tables import InputTable
from cnnfd.data.roles import THROTTLES
from cnnfd.data.sampling import OFFSET
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.files import digest
from cnnfd.surrogate.inputs import INLET_COLUMNS, Inputs
from cnnfd.surrogate.limit_line import LimitLine
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.targets import Targets

BASELINE = "baseline"
BASELINE_ONLY = InputTable("", [BASELINE], {})  # stands in for a table of builds or of points that is not given
SAME_BUILD = 0.05  # of an input's training range: two builds that differ by less count as one


@dataclass(frozen=True)
class OperatingPoints:
    """Where a study runs its builds."""

    points: InputTable = BASELINE_ONLY
    schedule: InputTable | None = None
    along: str | None = None  # the input to take for the throttle, if not the one that training found


@dataclass(frozen=True)
class CaseMatrix:
    """Builds and operating points. The inputs of build b at point p are `builds[b] + points[p]`.

    Values are in the user's units, with the inputs in the model's order.
    """

    build_labels: list[str]
    builds: np.ndarray  # (build, input): each build's term, with NaN where it was not measured
    baseline_build: np.ndarray  # (input,): the term of the build that changes are taken from
    point_labels: list[str]
    points: np.ndarray  # (point, input): each point's term
    targets: Targets
    # (point, input): the part of each point's term that changes the build, as worn clearances in the points do.
    # The baseline build does not get it.
    build_changes: np.ndarray
    line: LimitLine | None
    scheduled: list[int]  # the indices of the inputs that follow the schedule
    basis: str  # sentences that say which build is the baseline, and which inputs were taken from the model's
    build_notes: dict[str, list[str]]
    point_notes: dict[str, list[str]]
    extras: tuple[str, ...] = ()  # results besides the overall ones that limits need: the margin, or QUANTITY.ROW

    @classmethod
    def of(
        cls, model: Model, builds: InputTable, operating: OperatingPoints, fill_baseline: bool = True
    ) -> "CaseMatrix":
        """Crosses the builds with the points, and refuses tables that do not give each input exactly once.

        With `fill_baseline`, an input that no table gives takes the value of the model's baseline.
        """
        inputs, points, schedule = model.inputs, operating.points, operating.schedule
        line = _limit_line(model, operating.along)
        targets = _targets(points, line, inputs)
        tables = [table for table in (builds, points, schedule) if table is not None]
        givers = _table_giving_each_input(inputs, tables, points)
        if line and targets.is_set.any():
            throttle = inputs.names[line.along]
            if givers.setdefault(throttle, points) is not points:
                raise InputError(
                    f"{givers[throttle].place}: {throttle} is moved to meet the points' targets. Remove its column"
                )
        missing = [name for name in inputs.features if name not in givers]
        if missing and not fill_baseline:
            raise InputError(
                f"{builds.place}: neither the builds nor the points give {listing(missing)}. "
                "Add a column, or pass --fill-baseline to take the baseline's value"
            )
        if line and inputs.names[line.along] not in givers:
            _refuse_ignored_throttle(inputs, line, tables, points.place or builds.place)

        is_from_builds = np.array([givers.get(name) is builds for name in inputs.names])
        is_given = np.array([name in givers for name in inputs.names])
        model_baseline_build = np.where(is_from_builds, inputs.baseline, 0)
        build_terms = terms_of(builds, inputs)
        point_terms = terms_of(points, inputs) + np.where(is_given, 0, inputs.baseline)
        if line:
            point_terms[targets.is_set, line.along] = 0  # it is solved for
        _check_points(points, point_terms, is_from_builds, inputs)
        scheduled = []
        if schedule:
            point_terms += _schedule_terms(schedule, points, point_terms + model_baseline_build, is_from_builds, inputs)
            columns = {name.removeprefix(OFFSET) for name in schedule.spelling}
            scheduled = [index for index, name in enumerate(inputs.names) if name.lower() in columns]

        labels = [label.lower() for label in builds.labels]
        build_changes = np.zeros_like(point_terms)
        if BASELINE in labels:
            baseline_build = build_terms[labels.index(BASELINE)]
            if np.isnan(baseline_build).any():
                raise InputError(f"{builds.place}: the baseline build has a blank. Give all of its values")
        else:
            # The model's baseline keeps its own build, whichever table gives that. It does take a point's vanes.
            baseline_build = model_baseline_build
            for index in _build_inputs_in(points, inputs):
                build_changes[:, index] = points.columns[inputs.names[index].lower()] - inputs.baseline[index]
        return cls(
            build_labels=builds.labels,
            builds=build_terms,
            baseline_build=baseline_build,
            point_labels=points.labels,
            points=point_terms,
            targets=targets,
            build_changes=build_changes,
            line=line,
            scheduled=scheduled,
            basis=_basis(model, builds if BASELINE in labels else None, missing),
            build_notes=builds.notes,
            point_notes={_point_note_name(name, builds): note for name, note in points.notes.items()},
        )

    @property
    def case_count(self) -> int:
        """The number of builds times the number of points."""
        return len(self.builds) * len(self.points)

    @property
    def key(self) -> str:
        """A digest of everything in the matrix that decides a table of results."""
        of_builds = (self.build_labels, self.builds, self.baseline_build, self.build_notes)
        of_points = (self.point_labels, self.points, self.build_changes, self.point_notes, self.scheduled)
        throttle = int(self.line.along) if self.line else None
        return digest(*of_builds, *of_points, self.targets.quantity, self.targets.value, throttle, self.extras)

    @property
    def baseline(self) -> "CaseMatrix":
        """The baseline build alone, at the same operating points."""
        alone = self.with_builds(self.baseline_build[None])
        return replace(alone, points=self.points - self.build_changes, build_changes=np.zeros_like(self.points))

    @property
    def speed_lines(self) -> np.ndarray:
        """(point,): a number that is equal for points which differ only in their throttle."""
        others = np.delete(self.points, [self.line.along] if self.line else [], axis=1)
        return np.asarray(np.unique(others, axis=0, return_inverse=True)[1].ravel())

    def target_name(self, point: int) -> str | None:
        """Returns the quantity that the point with this index must meet, or None if its throttle is given."""
        return TARGETS[self.targets.quantity[point]] if self.targets.is_set[point] else None

    def with_builds(self, terms: np.ndarray, labels: list[str] | None = None) -> "CaseMatrix":
        """Returns the same points with other builds, whose terms are (build, input)."""
        return replace(self, builds=terms, build_labels=labels or [""] * len(terms), build_notes={})

    def take_builds(self, rows: slice) -> "CaseMatrix":
        """Returns the same points with some of the builds."""
        notes = {name: note[rows] for name, note in self.build_notes.items()}
        return replace(self, builds=self.builds[rows], build_labels=self.build_labels[rows], build_notes=notes)

    def take_points(self, rows: list[int]) -> "CaseMatrix":
        """Returns the same builds at the points with these indices."""
        return replace(
            self,
            point_labels=[self.point_labels[row] for row in rows],
            points=self.points[rows],
            targets=self.targets.take(rows),
            build_changes=self.build_changes[rows],
            point_notes={name: [note[row] for row in rows] for name, note in self.point_notes.items()},
        )


def terms_of(table: InputTable, inputs: Inputs) -> np.ndarray:
    """Returns the terms (row, input) of a table: each input's column plus its offset, and zero if it has neither."""
    terms = np.zeros((len(table.labels), len(inputs.names)))
    for index, name in enumerate(inputs.names):
        for column in (name.lower(), OFFSET + name.lower()):
            terms[:, index] += table.columns.get(column, 0)
    return terms


def require_clear_baseline(model: Model, builds: InputTable, points: InputTable) -> None:
    """Refuses tolerances about another build than the baseline that the user named for the model.

    A change could then be taken from either build, so the sampling plan must say which.
    """
    inputs = model.inputs
    if not model.record["is_baseline_named"]:
        return
    allowed = SAME_BUILD * (inputs.high - inputs.low)
    for index, name in enumerate(inputs.names):
        if inputs.learnt[index] and name.lower() in builds.assumed:
            middle, baseline = builds.columns[name.lower()][0], inputs.baseline[index]
            if abs(middle - baseline) > allowed[index]:
                raise InputError(
                    f"{builds.place}: {name} centres on {middle:g}, and the model's baseline has {baseline:g}. If its "
                    "unit is right, add 'baseline: true' to take changes from the former, or 'baseline: false' for "
                    "the latter"
                )
    if not builds.assumed or BASELINE not in builds.labels:
        return
    for index in _build_inputs_in(points, inputs):
        name, baseline = inputs.names[index], inputs.baseline[index]
        if np.abs(points.columns[name.lower()] - baseline).max() > allowed[index]:
            raise InputError(
                f"{builds.place}: {points.source} gives another {name} than the model's baseline, which has "
                f"{baseline:g}. Add 'baseline: true' to take changes from the former, or 'baseline: false' for the "
                "latter"
            )


def _limit_line(model: Model, along: str | None) -> LimitLine | None:
    """Returns the model's own limit line, unless the user names another input for the throttle."""
    if along is None:
        return model.limit_line
    inputs = model.inputs
    possible = inputs.learnt_of_kind(*THROTTLES, "exit_flow", "unclear", "operating")
    choices = {inputs.names[index]: index for index in possible}
    for name, index in choices.items():
        if name.lower() == along.lower():
            return model.limit_line_along(index)
    raise InputError(
        f"--along: '{along}' is none of the inputs that could be the throttle ({listing(choices) or 'there are none'})."
        f"{did_you_mean(along, choices)}"
    )


def _targets(points: InputTable, line: LimitLine | None, inputs: Inputs) -> Targets:
    """Returns the points' targets. If any point has one, every point must have one target or else the throttle."""
    blank = np.full(len(points.labels), np.nan)
    columns = np.column_stack([points.columns.get(name, blank) for name in TARGETS])
    targets = Targets.of(columns)
    if not targets.is_set.any():
        return targets
    throttle = inputs.names[line.along if line else inputs.require_throttle(points.place)]
    counts = np.isfinite(columns).sum(axis=1) + np.isfinite(points.columns.get(throttle.lower(), blank))
    if (counts != 1).any():
        row = int(np.argmax(counts != 1))
        raise InputError(
            f"{points.place}: point '{points.labels[row]}' has {counts[row]} of {listing((throttle, *TARGETS))}. "
            "Give it exactly one"
        )
    return targets


def _table_giving_each_input(inputs: Inputs, tables: list[InputTable], points: InputTable) -> dict[str, InputTable]:
    """Returns the one table that gives each input's value, by the input's name. Any table may add an offset."""
    known = {name.lower(): name for name in inputs.names}
    ignored = {name.lower() for name in inputs.ignored}
    givers: dict[str, InputTable] = {}
    for table in tables:
        for column in table.spelling:
            name = column.removeprefix(OFFSET)
            if name in ignored or (table is points and column in TARGETS):
                continue
            if name not in known:
                raise _unknown_column(inputs, table, column, is_points=table is points)
            if column.startswith(OFFSET):
                continue
            if known[name] in givers:
                raise InputError(
                    f"{table.place}: {known[name]} is also given in {givers[known[name]].source}. "
                    f"Remove one, or if one is to be added to the other, name it {OFFSET}{known[name]}"
                )
            givers[known[name]] = table
    return givers


def _unknown_column(inputs: Inputs, table: InputTable, column: str, is_points: bool) -> InputError:
    name = column.removeprefix(OFFSET)
    prefix = column.removesuffix(name)
    cure = "It is a result" if name in RESULTS else "Correct the name"
    if is_points and "." not in name:
        operating = np.compress(inputs.is_operating, inputs.names).tolist()
        hint = f" Points take {listing((*operating, *TARGETS), 20)}; rpm is the physical speed."
    else:
        hint = did_you_mean(column, [prefix + other for other in inputs.names])
    return InputError(
        f"{table.place}: the model has no input '{table.spelling[column]}'. {cure}; to carry a column along, "
        f"name it note.NAME.{hint}"
    )


def _refuse_ignored_throttle(inputs: Inputs, line: LimitLine, tables: list[InputTable], place: str) -> None:
    """Where no table gives the throttle, an operating condition that the model ignores was probably meant as it."""
    ignored = {name.lower() for name in inputs.ignored}
    for table in tables:
        for name, spelt in table.spelling.items():
            if "." not in name and name in ignored:
                raise InputError(
                    f"{place}: the model was trained without {spelt}, so that cannot place a point. "
                    f"Give one of {listing((inputs.names[line.along], *TARGETS))}"
                )


def _check_points(points: InputTable, terms: np.ndarray, is_from_builds: np.ndarray, inputs: Inputs) -> None:
    """Refuses a blank, a speed of zero, and an inlet pressure or temperature that is not positive."""
    if np.isnan(terms).any():
        row, index = np.argwhere(np.isnan(terms))[0]
        raise InputError(
            f"{points.place}: point '{points.labels[row]}' has a blank for {inputs.names[index]}. "
            "Give its value; a blank is never read as zero"
        )
    is_impossible = np.zeros(terms.shape, bool)
    is_impossible[:, inputs.speed_column] = terms[:, inputs.speed_column] == 0
    is_impossible[:, INLET_COLUMNS] = terms[:, INLET_COLUMNS] <= 0
    is_impossible &= ~is_from_builds
    if is_impossible.any():
        row, index = np.argwhere(is_impossible)[0]
        raise InputError(
            f"{points.place}: point '{points.labels[row]}' cannot have {inputs.names[index]} {terms[row, index]:g}"
        )


def _schedule_terms(
    schedule: InputTable, points: InputTable, values: np.ndarray, is_from_builds: np.ndarray, inputs: Inputs
) -> np.ndarray:
    """Returns the schedule's settings (point, input) at the corrected speeds of the inputs `values` (point, input)."""
    if is_from_builds[inputs.speed_column] or is_from_builds[INLET_COLUMNS].any():
        raise InputError(
            f"{schedule.place}: a schedule follows the points' corrected speed. Move the speed and the inlet "
            "conditions from the builds to the points"
        )
    speed, known = inputs.corrected_speed(values), schedule.columns["rpm"]
    tolerance = 1 + inputs.tolerances[inputs.speed_column]
    is_outside = (speed * tolerance < known[0]) | (speed > known[-1] * tolerance)
    if is_outside.any():
        row = int(is_outside.argmax())
        raise InputError(
            f"{schedule.place}: it runs from {known[0]:g} to {known[-1]:g} rpm, and point '{points.labels[row]}' "
            f"has a corrected speed of {speed[row]:.6g}. Check the units of both, or extend the schedule"
        )
    columns = {name: np.interp(speed, known, settings) for name, settings in schedule.columns.items() if name != "rpm"}
    return terms_of(InputTable("", points.labels, columns), inputs)


def _build_inputs_in(points: InputTable, inputs: Inputs) -> list[int]:
    """Returns the indices of the inputs that the points give although they cannot be set on a running engine."""
    return [
        index
        for index, (name, role) in enumerate(zip(inputs.names, inputs.roles, strict=True))
        if role.kind == "build" and name.lower() in points.columns
    ]


def _point_note_name(name: str, builds: InputTable) -> str:
    """Returns a name for a note of the points that no note of the builds has."""
    is_taken = name.lower() in map(str.lower, builds.notes)
    return name.replace("note.", "note.point.", 1) if is_taken else name


def _basis(model: Model, builds_with_baseline: InputTable | None, filled: list[str]) -> str:
    of_model = f"the model's baseline, case '{model.record['baseline']}'"
    if builds_with_baseline is None or builds_with_baseline is BASELINE_ONLY:
        text, filled_from = f"The baseline build is {of_model}.", "that case"
    else:
        text = f"The baseline build is the one labelled 'baseline' in {Path(builds_with_baseline.source).name}."
        filled_from = of_model
    if filled:
        text += f" Inputs that no table gives ({listing(filled, 4)}) are taken from {filled_from}."
    return text
