"""Every build at every point: overall performance, changes from the baseline build, and the margin to the limit."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cnnfd.aero.performance import OVERALL
from cnnfd.data.cases import EXIT_FLOW
from cnnfd.data.results import marked_names
from cnnfd.errors import InputError
from cnnfd.studies.roster import NO_TARGET, Roster
from cnnfd.surrogate.limit_line import Status
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.targets import SCAN, Targets

CHANGE = "_change"
FIGURES = 9
CASES_AT_ONCE = 25_000


@dataclass(frozen=True)
class Answer:
    """Arrays are (build, point), and NaN where the status leaves no result."""

    inputs: np.ndarray  # (build, point, input)
    values: dict[str, np.ndarray]  # by quantity, and with CHANGE by its change from the baseline build
    margins: dict[str, np.ndarray]
    status: np.ndarray
    responsible: np.ndarray  # (build, point, input); with changes, the baseline build's flags count too
    own_fault: np.ndarray  # without those

    @property
    def extrapolating(self) -> np.ndarray:
        return np.asarray(self.responsible.any(axis=-1))

    def take(self, builds: slice) -> "Answer":
        values, margins = (
            {name: array[builds] for name, array in part.items()} for part in (self.values, self.margins)
        )
        return Answer(
            self.inputs[builds], values, margins, self.status[builds], self.responsible[builds], self.own_fault[builds]
        )


def builds_at_once(roster: Roster) -> int:
    cases = len(roster.points) + len(SCAN) * int((roster.targets != NO_TARGET).sum())
    return max(CASES_AT_ONCE // cases, 1)


def answer(model: Model, roster: Roster, changes: bool = False) -> Answer:
    size = builds_at_once(roster)
    parts = [
        _answer(model, roster.with_builds(roster.builds[start : start + size]), changes)
        for start in range(0, len(roster.builds), size)
    ]
    if len(parts) == 1:
        return parts[0]
    inputs, *flags = (
        np.concatenate([getattr(p, key) for p in parts]) for key in ("inputs", "status", "responsible", "own_fault")
    )
    values = {name: np.concatenate([p.values[name] for p in parts]) for name in parts[0].values}
    margins = {name: np.concatenate([p.margins[name] for p in parts]) for name in values}
    return Answer(inputs, values, margins, *flags)


def baseline_answer(model: Model, roster: Roster, source: object) -> Answer:
    """For the baseline build with whatever the points change in it. Refuses a point that it does not have."""
    result = answer(model, roster.with_builds(roster.reference[None]))
    for point in np.flatnonzero(result.status[0] >= Status.NO_ROOT):
        status = Status(result.status[0, point]).text
        raise InputError(
            f"{source}: the baseline build has no point '{roster.point_labels[point]}' ({status}). Change its target"
        )
    return result


def _answer(model: Model, roster: Roster, changes: bool) -> Answer:
    """The baseline build goes first, and is dropped at the end."""
    line = roster.line
    shares = np.vstack([roster.reference, roster.builds])
    is_incomplete = np.isnan(shares).any(axis=1)
    roster = roster.with_builds(np.where(np.isnan(shares), roster.reference, shares))
    cases = roster.builds[:, None] + roster.points
    cases[0] -= roster.departures
    cases, values, margins, status, _ = model.locate(cases, Targets(roster.targets, roster.target_values), line)
    responsible, on_line = model.flags(cases, line)
    status = np.where(status == Status.OK, on_line, status)
    status[is_incomplete] = Status.INCOMPLETE_BUILD
    is_void = status >= Status.NO_ROOT
    responsible[is_incomplete] = False
    if line:  # where no position was found, the one that was left there is not to blame
        responsible[is_void, line.along] = False
    values, margins = ({name: np.where(is_void, np.nan, a) for name, a in part.items()} for part in (values, margins))
    own_fault = responsible
    if changes:
        share = model.change_width_ratio(cases, cases[0])
        values |= {name + CHANGE: values[name] - values[name][0] for name in OVERALL}
        margins |= {name + CHANGE: margins[name] * share for name in OVERALL}
        responsible = own_fault | (own_fault[0] & ~is_void[..., None])
    return Answer(cases, values, margins, status, responsible, own_fault).take(slice(1, None))


def limit_margin(model: Model, roster: Roster, result: Answer) -> np.ndarray:
    """(build, point): pressure ratio over corrected flow at the limit line, over the point's, less one."""
    line, inputs = roster.line, model.inputs
    assert line
    # Points that differ only in their position share a limit.
    others = np.delete(roster.points, line.along, axis=1)
    _, first, which = np.unique(others, axis=0, return_index=True, return_inverse=True)
    cases = result.inputs[:, first]
    cases[..., line.along] = line.ends_at(inputs.corrected_speed(cases))[1]
    limit, own = model.overall_mean(cases), result.values
    steepness = limit["pressure_ratio"] / limit["corrected_mass_flow"]
    return np.asarray(steepness[:, which.ravel()] * own["corrected_mass_flow"] / own["pressure_ratio"] - 1)


def table(model: Model, roster: Roster, result: Answer) -> pl.DataFrame:
    names, (builds, points) = model.inputs.names, result.status.shape
    numbers: dict[str, np.ndarray] = {}
    for name, value in result.values.items():
        if name.removesuffix(CHANGE) != EXIT_FLOW or EXIT_FLOW not in names:  # an input is no prediction
            numbers |= {
                name: value,
                f"{name}_low": value - result.margins[name],
                f"{name}_high": value + result.margins[name],
            }
    numbers |= {names[index]: result.inputs[..., index] for index in (names.index("rpm"), *roster.scheduled)}
    if roster.line:
        position = np.where(result.status >= Status.NO_ROOT, np.nan, result.inputs[..., roster.line.along])
        numbers |= {names[roster.line.along]: position, "limit_margin": limit_margin(model, roster, result)}
    of_build, of_point = np.arange(builds).repeat(points), np.tile(np.arange(points), builds)
    labels = {
        "build": pl.Series(roster.build_labels).gather(of_build),
        "point": pl.Series(roster.point_labels).gather(of_point),
    }
    remarks = {
        "extrapolating": result.extrapolating.ravel(),
        "extrapolating_inputs": marked_names(result.responsible.reshape(-1, len(names)), names),
        "status": pl.Series([status.text for status in Status]).gather(result.status.ravel()),
    }
    rounded = pl.DataFrame({name: _rounded(array.ravel()) for name, array in numbers.items()}, nan_to_null=True)
    notes = {name: pl.Series(note).gather(of_build) for name, note in roster.build_notes.items()}
    notes |= {name: pl.Series(note).gather(of_point) for name, note in roster.point_notes.items()}
    return pl.DataFrame(labels).hstack(rounded).hstack(pl.DataFrame(remarks | notes))


def _rounded(values: np.ndarray) -> np.ndarray:
    """To about FIGURES significant figures of the column's usual size, which halves the length of a CSV."""
    size = np.abs(values[np.isfinite(values)])
    return values.round(FIGURES - 1 - int(np.log10(size.min() or 1e-3).clip(-3))) if len(size) else values
