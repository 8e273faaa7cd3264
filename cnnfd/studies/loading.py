"""How near a case is to its limits: the margin to its build's limit line, and the loading of each row."""

from collections.abc import Sequence

import numpy as np

from cnnfd.aero.quantities import Quantities
from cnnfd.surrogate.limit_line import LimitLine
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.targets import Overall

LIMIT_MARGIN, LOADING = "limit_margin", "loading"
ROW_QUANTITIES = (LOADING, "de_haller", "loss_coefficient")  # a fleet names them QUANTITY.ROW
LEAST_DIFFUSION = 0.05  # a row that never reaches this, such as a guide vane, has no loading
KNOTS = 6  # speeds, between which a build's effect on its limit is interpolated


def has_limit_margin(model: Model, line: LimitLine | None) -> bool:
    """Whether the model knows any limit: the end of its speed lines, or one that failed cases have shown."""
    return line is not None or model.build_limit.is_learnt


def limit_margin(
    model: Model,
    line: LimitLine | None,
    cases: np.ndarray,
    values: Overall,
    half_widths: Overall,
    lines: np.ndarray,
    scheduled: Sequence[int] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each case's margin to its build's limit (build, point), as a fraction, and the margin's half-width.

    It is the pressure ratio over the corrected flow at the limit, divided by that at the point, less one. Without a
    throttle, it is the fraction by which every row's loss could grow. `cases` are (build, point, input), `values` and
    `half_widths` are their results, and points with the same number in `lines` (point,) share a speed line.
    `scheduled` has the indices of the inputs that follow the speed.
    """
    limit = model.build_limit
    _, first_point, speed_line = np.unique(lines, return_index=True, return_inverse=True)
    ends = cases[:, first_point]
    retreat = model.retreat(ends, line)
    if line is None:
        margin = np.expm1(-retreat)[:, speed_line]
        return margin, (1 + margin) * limit.half_width
    ends[..., line.along] = line.limit_at(model.inputs.corrected_speed(ends), retreat)
    others = np.delete(ends[0], [line.along, model.inputs.speed_column, *scheduled], axis=1)
    has_many_speeds = len(np.unique(ends[0, :, model.inputs.speed_column])) > 2 * KNOTS
    if has_many_speeds and len(ends) > KNOTS and not np.ptp(others, axis=0).any():
        at_limit = _interpolated(model, ends)
    else:
        at_limit = _log_ratio(model.overall_mean(ends))
    margin = np.expm1(at_limit[:, speed_line] - _log_ratio(values))

    # Until failed cases have shown where a build's limit lies, all of its retreat is in doubt.
    of_limit = (limit.half_width if limit.is_learnt else np.abs(retreat[:, speed_line])) * model.margin_slope
    of_ends = [half_widths[name] / values[name] for name in ("pressure_ratio", "corrected_mass_flow")]
    return margin, (1 + margin) * np.sqrt(of_limit**2 + 2 * (of_ends[0] ** 2 + of_ends[1] ** 2))


def _interpolated(model: Model, ends: np.ndarray) -> np.ndarray:
    """The log ratio (build, line) at the `ends` of lines that differ in speed, from each build at only a few."""
    middling = np.median(ends, axis=0)
    speed, usual = model.inputs.corrected_speed(middling), _log_ratio(model.overall_mean(middling))
    knots = np.abs(speed - np.linspace(speed.min(), speed.max(), KNOTS)[:, None]).argmin(axis=1)
    knots = knots[np.unique(speed[knots], return_index=True)[1]]
    weights = np.stack([np.interp(speed, speed[knots], unit) for unit in np.eye(len(knots))])
    return np.asarray(usual + (_log_ratio(model.overall_mean(ends[:, knots])) - usual[knots]) @ weights)


def _log_ratio(values: Overall) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.log(values["pressure_ratio"] / values["corrected_mass_flow"]))


def loaded_rows(model: Model) -> list[str]:
    """The names of the rows that have a loading."""
    return np.compress(model.highest_diffusion > LEAST_DIFFUSION, model.machine.row_names).tolist()


def with_loading(model: Model, values: Quantities, half_widths: Quantities) -> tuple[Quantities, Quantities]:
    """Adds each row's loading: its diffusion, 1 - de Haller^2, over the highest that it has in any training case."""
    de_haller, highest = values["row", "de_haller"], model.highest_diffusion
    highest = np.where(highest > LEAST_DIFFUSION, highest, np.nan)
    loading, half_width = (1 - de_haller**2) / highest, 2 * de_haller * half_widths["row", "de_haller"] / highest
    return values | {("row", LOADING): loading}, half_widths | {("row", LOADING): half_width}


def row_results(model: Model, cases: np.ndarray, names: list[str]) -> tuple[Overall, Overall]:
    """Returns the values and the half-widths (...) of results named QUANTITY.ROW, for `cases` (..., input)."""
    results = with_loading(model, *model.results(cases.reshape(-1, cases.shape[-1])))
    values, half_widths = {}, {}
    for name in names:
        quantity, _, row = name.partition(".")
        place = model.machine.row_names.index(row)
        values[name], half_widths[name] = (one["row", quantity][:, place].reshape(cases.shape[:-1]) for one in results)
    return values, half_widths
