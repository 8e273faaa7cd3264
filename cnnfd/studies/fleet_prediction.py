"""The overall performance of every build at every point, and its change from that of the baseline build."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cnnfd.data.cases import EXIT_FLOW
from cnnfd.data.results import interval_columns, marked_names
from cnnfd.errors import InputError
from cnnfd.studies.case_matrix import CaseMatrix
from cnnfd.studies.loading import LIMIT_MARGIN, has_limit_margin, limit_margin, row_results
from cnnfd.surrogate.limit_line import Status, status_texts
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.targets import SCAN, Overall

CHANGE = "_change"  # ends the name of a quantity's change from the baseline build
FIGURES = 9
CASES_AT_ONCE = 25_000


@dataclass(frozen=True)
class FleetPrediction:
    """Overall performance in SI units. Arrays are (build, point), and are NaN where the status leaves no result."""

    inputs: np.ndarray  # (build, point, input), with the throttle where it meets any target
    values: dict[str, np.ndarray]  # by the name of a quantity, or of its change
    half_widths: dict[str, np.ndarray]  # of the 90 % intervals, by the same names
    status: np.ndarray
    # (build, point, input): the inputs that make a case an extrapolation. A change rests on the baseline build's
    # prediction too, so with changes that build's flags count in `is_flagged`, but not in `is_flagged_itself`.
    is_flagged: np.ndarray
    is_flagged_itself: np.ndarray

    @property
    def extrapolating(self) -> np.ndarray:
        """(build, point): true where any input is flagged."""
        return np.asarray(self.is_flagged.any(axis=-1))

    @property
    def has_no_result(self) -> np.ndarray:
        """(build, point): true where the build is incomplete, or the target fixes no point on its speed line."""
        return np.asarray(self.status >= Status.NO_ROOT)

    @classmethod
    def join(cls, parts: list["FleetPrediction"]) -> "FleetPrediction":
        """Returns the builds of all the parts, in order. The parts must have the same points."""
        if len(parts) == 1:
            return parts[0]
        names = list(parts[0].values)
        return cls(
            inputs=np.concatenate([part.inputs for part in parts]),
            values={name: np.concatenate([part.values[name] for part in parts]) for name in names},
            half_widths={name: np.concatenate([part.half_widths[name] for part in parts]) for name in names},
            status=np.concatenate([part.status for part in parts]),
            is_flagged=np.concatenate([part.is_flagged for part in parts]),
            is_flagged_itself=np.concatenate([part.is_flagged_itself for part in parts]),
        )


def predict_fleet(model: Model, matrix: CaseMatrix, changes: bool = False) -> FleetPrediction:
    """Predicts every build at every point. `changes` adds each quantity's change from the baseline build."""
    predictions_a_build = len(matrix.points) + len(SCAN) * int(matrix.targets.is_set.sum())
    size = max(CASES_AT_ONCE // predictions_a_build, 1)
    starts = range(0, len(matrix.builds), size)
    return FleetPrediction.join([_predict(model, matrix, matrix.builds[at : at + size], changes) for at in starts])


def require_baseline_points(model: Model, matrix: CaseMatrix, source: str) -> FleetPrediction:
    """Predicts the baseline build, with whatever the points change in it, and refuses a target that it cannot meet.

    `source` says where the points came from.
    """
    prediction = predict_fleet(model, matrix.with_builds(matrix.baseline_build[None]))
    if prediction.has_no_result.any():
        point = int(prediction.has_no_result[0].argmax())
        raise InputError(
            f"{source}: the baseline build has no point '{matrix.point_labels[point]}' "
            f"({Status(prediction.status[0, point]).text}). Change its target"
        )
    return prediction


def _predict(model: Model, matrix: CaseMatrix, builds: np.ndarray, changes: bool) -> FleetPrediction:
    """Predicts the builds with these terms (build, input). The baseline build is row 0 until the last line."""
    line = matrix.line
    terms = np.vstack([matrix.baseline_build, builds])
    is_incomplete = np.isnan(terms).any(axis=1)
    cases = np.where(np.isnan(terms), matrix.baseline_build, terms)[:, None] + matrix.points
    cases[0] -= matrix.build_changes
    located = model.locate(cases, matrix.targets, line)
    cases = located.inputs

    is_flagged_itself, status_on_line = model.flags(cases, line)
    status = np.where(located.status == Status.OK, status_on_line, located.status)
    status[is_incomplete] = Status.INCOMPLETE_BUILD
    has_no_result = status >= Status.NO_ROOT
    is_flagged_itself[is_incomplete] = False
    if line:  # where no position was found, the one that the search left there is not to blame
        is_flagged_itself[has_no_result, line.along] = False
    values = {name: np.where(has_no_result, np.nan, array) for name, array in located.values.items()}
    half_widths = {name: np.where(has_no_result, np.nan, array) for name, array in located.half_widths.items()}
    for name, (value, half_width) in _extras(model, matrix, cases, values, half_widths).items():
        values[name], half_widths[name] = (np.where(has_no_result, np.nan, one) for one in (value, half_width))

    is_flagged = is_flagged_itself
    if changes:
        width_ratio = model.change_width_ratio(cases, cases[0])
        for name in list(values):
            values[name + CHANGE] = values[name] - values[name][0]
            half_widths[name + CHANGE] = half_widths[name] * width_ratio
        is_flagged = is_flagged_itself | (is_flagged_itself[0] & ~has_no_result[..., None])
    return FleetPrediction(
        inputs=cases[1:],
        values={name: array[1:] for name, array in values.items()},
        half_widths={name: array[1:] for name, array in half_widths.items()},
        status=status[1:],
        is_flagged=is_flagged[1:],
        is_flagged_itself=is_flagged_itself[1:],
    )


def _extras(
    model: Model, matrix: CaseMatrix, cases: np.ndarray, values: Overall, half_widths: Overall
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns the value and the half-width of each of the matrix's extra results."""
    extras = {}
    if LIMIT_MARGIN in matrix.extras:
        extras[LIMIT_MARGIN] = _margin(model, matrix, cases, values, half_widths)
    if of_rows := [name for name in matrix.extras if name != LIMIT_MARGIN]:
        row_values, row_half_widths = row_results(model, cases, of_rows)
        extras |= {name: (row_values[name], row_half_widths[name]) for name in of_rows}
    return extras


def _margin(
    model: Model, matrix: CaseMatrix, cases: np.ndarray, values: Overall, half_widths: Overall
) -> tuple[np.ndarray, np.ndarray]:
    return limit_margin(model, matrix.line, cases, values, half_widths, matrix.speed_lines, matrix.scheduled)


def performance_table(model: Model, matrix: CaseMatrix, prediction: FleetPrediction) -> pl.DataFrame:
    """Returns the prediction as a fleet's performance.csv: a line for each build and point, the points fastest."""
    names, line = model.inputs.names, matrix.line
    numbers: dict[str, np.ndarray] = {}
    for name, value in prediction.values.items():
        is_an_input = name.removesuffix(CHANGE) == EXIT_FLOW and EXIT_FLOW in names
        if not is_an_input:
            numbers |= interval_columns(name, value, prediction.half_widths[name])
    for index in (model.inputs.speed_column, *matrix.scheduled):
        numbers[names[index]] = prediction.inputs[..., index]
    if line:
        numbers[names[line.along]] = np.where(prediction.has_no_result, np.nan, prediction.inputs[..., line.along])
    if has_limit_margin(model, line) and LIMIT_MARGIN not in numbers:
        margin, half_width = _margin(model, matrix, prediction.inputs, prediction.values, prediction.half_widths)
        numbers |= interval_columns(LIMIT_MARGIN, np.where(prediction.has_no_result, np.nan, margin), half_width)

    build_count, point_count = prediction.status.shape
    build_of_line = np.arange(build_count).repeat(point_count)
    point_of_line = np.tile(np.arange(point_count), build_count)
    columns: dict[str, object] = {
        "build": pl.Series(matrix.build_labels).gather(build_of_line),
        "point": pl.Series(matrix.point_labels).gather(point_of_line),
    }
    columns |= {name: _rounded(array.ravel()) for name, array in numbers.items()}
    columns["extrapolating"] = prediction.extrapolating.ravel()
    columns["extrapolating_inputs"] = marked_names(prediction.is_flagged.reshape(-1, len(names)), names)
    columns["status"] = status_texts(prediction.status)
    columns |= {name: pl.Series(note).gather(build_of_line) for name, note in matrix.build_notes.items()}
    columns |= {name: pl.Series(note).gather(point_of_line) for name, note in matrix.point_notes.items()}
    return pl.DataFrame(columns, nan_to_null=True)


def _rounded(values: np.ndarray) -> np.ndarray:
    """Rounds a column to about FIGURES significant figures of its smallest value, which halves the size of a CSV."""
    sizes = np.abs(values[np.isfinite(values)])
    if len(sizes) == 0:
        return values
    exponent = int(np.log10(max(sizes.min(), 1e-3)))
    return values.round(FIGURES - 1 - exponent)
