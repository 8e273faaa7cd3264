"""Each build's chance of meeting all its limits at once, the verdict, and what is to blame."""

import numpy as np
import polars as pl
from scipy.special import stdtrit

from cnnfd.aero.performance import OVERALL
from cnnfd.data.results import marked_names
from cnnfd.studies.effects import Effects
from cnnfd.studies.fleet import CHANGE, Answer, answer
from cnnfd.studies.limits import Bounds
from cnnfd.studies.roster import Roster
from cnnfd.studies.variation import named_groups
from cnnfd.surrogate.calibration import COVERAGE
from cnnfd.surrogate.limit_line import Status
from cnnfd.surrogate.model import Model

PASS, FAIL, CLOSE, NO_VERDICT = "pass", "fail", "too close to call", "no verdict"
DRAWS = 8192
TAILS = 5  # Student's degrees of freedom: held-out errors have heavier tails than a normal's
BLAMED, LEAST_BLAME = 3, 0.1  # the most names given, and the least share of the harm that earns one


def error_draws(model: Model, roster: Roster, bounds: Bounds) -> np.ndarray:
    """(bound, draw): the surrogate's errors in half-widths, towards each bound.

    Quantities are correlated as their held-out errors were, and points as the model's kernel says.
    """
    baseline = answer(model, roster.baseline).inputs[0]
    quantity, point = [OVERALL.index(b.quantity) for b in bounds.each], [b.point for b in bounds.each]
    is_change = [b.name.endswith(CHANGE) for b in bounds.each]
    correlation = model.quantity_correlation[np.ix_(quantity, quantity)] * np.equal.outer(is_change, is_change)
    energies, vectors = np.linalg.eigh(correlation * model.error_correlation(baseline)[np.ix_(point, point)])
    random = np.random.default_rng(0)
    normal = (vectors * np.sqrt(energies.clip(0))) @ vectors.T @ random.standard_normal((len(point), DRAWS // 2))
    draws = normal / np.sqrt(random.chisquare(TAILS, DRAWS // 2) / TAILS) / stdtrit(TAILS, (1 + COVERAGE) / 2)
    return np.hstack([draws, -draws]) * np.array([bound.side for bound in bounds.each])[:, None]


def probability(bounds: Bounds, draws: np.ndarray, result: Answer) -> np.ndarray:
    """(build,): NaN for a build that extrapolates, or has no result, at a point with a limit."""
    room, margins = bounds.room(result)
    is_judged = np.isfinite(room + margins).all(axis=1) & ~result.extrapolating[:, bounds.points].any(axis=1)
    slack = _slack(room, margins)
    reach = np.abs(draws).max(axis=1)
    is_open = is_judged & (slack > -reach).all(axis=1)
    chance = np.where(is_judged, is_open, np.nan)
    doubtful = np.flatnonzero(is_open & (slack < reach).any(axis=1))
    for rows in np.array_split(doubtful, len(doubtful) // 1000 + 1):
        within = np.ones((len(rows), draws.shape[1]), bool)
        for own, errors, furthest in zip(slack[rows].T, draws, reach, strict=True):
            near = np.flatnonzero(own < furthest)
            within[near] &= errors <= own[near, None]
        chance[rows] = within.mean(axis=1)
    return chance


def _slack(room: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """In half-widths. Infinite for an exact value, such as a point's target, which meets a limit that it equals."""
    is_exact = margins == 0
    slack = (room + 1e-9 * is_exact) / np.maximum(margins, 1e-12)
    return np.where(is_exact & ~np.isnan(slack), np.copysign(np.inf, slack), slack)


def verdicts(model: Model, roster: Roster, bounds: Bounds, draws: np.ndarray, result: Answer) -> pl.DataFrame:
    """With the limit that each build meets worst, by its number in `bounds`."""
    chance, (room, margins) = probability(bounds, draws, result), bounds.room(result)
    slack = np.nan_to_num(_slack(room, margins), nan=np.inf, posinf=np.inf, neginf=-np.inf)
    worst = slack.argmin(axis=1)
    conditions = [np.isnan(chance), chance >= bounds.confidence, chance <= 1 - bounds.confidence]
    names, status = model.inputs.names, result.status[:, bounds.points].max(axis=1)
    own, outside = (flags[:, bounds.points] for flags in (result.own_fault, result.responsible))
    is_inherited = np.asarray(~own.any(axis=(1, 2)))
    outside = np.where(is_inherited[:, None], outside.any(axis=1), own.any(axis=1))
    if roster.line:  # there the status says it better, unless the speed itself is out of range
        inputs, speed, cases = model.inputs, names.index("rpm"), result.inputs[:, bounds.points]
        is_known_speed = inputs.is_in_range(cases.reshape(-1, len(names)))[:, speed].reshape(len(cases), -1).all(axis=1)
        outside[status != Status.OK, roster.line.along] = outside[(status != Status.OK) & is_known_speed, speed] = False
    troubled = result.status[:, bounds.points] + result.extrapolating[:, bounds.points] / 2
    causes = pl.DataFrame(
        {
            "blank": marked_names(np.isnan(roster.builds), names),
            "status": pl.Series([None, *(one.text for one in list(Status)[1:])]).gather(status),
            "outside": marked_names(outside, names),
            "whose": np.where(is_inherited, "the baseline build is extrapolating: ", "extrapolating: "),
            "point": pl.Series(roster.point_labels).gather(np.array(bounds.points)[troubled.argmax(axis=1)]),
        }
    )
    where = " at " + pl.col("point") if len(bounds.points) > 1 else ""
    reason = pl.coalesce(
        "not measured: " + pl.col("blank"),
        pl.coalesce(pl.col("whose") + pl.col("outside"), "status") + where,
        pl.lit("the baseline build has no result"),
    )
    return pl.DataFrame(
        {
            "build": roster.build_labels,
            "verdict": np.select(conditions, [NO_VERDICT, PASS, FAIL], CLOSE),
            "probability": chance.round(4),
            "bound": worst,
            "room": np.where(np.isnan(chance), np.nan, room[np.arange(len(room)), worst]),
            "room_over_margin": np.where(np.isnan(chance), np.nan, slack.min(axis=1).round(2)),
            "reason": causes.select(reason).to_series(),
        },
        nan_to_null=True,
    ).with_columns(pl.when(verdict=NO_VERDICT).then("reason").alias("reason"))


def explained(model: Model, roster: Roster, bounds: Bounds, effects: Effects, found: pl.DataFrame) -> pl.DataFrame:
    """Puts each build's worst limit in words and, unless it passed, the rows and inputs that pushed it there."""
    worst, is_wanting = found["bound"].to_numpy(), found["verdict"].is_in([FAIL, CLOSE]).to_numpy()
    texts = [
        f"{bound.name} {'>=' if bound.side > 0 else '<='} {bound.typed} at {roster.point_labels[bound.point]}"
        for bound in bounds.each
    ]
    blame: dict[str, list[str | None]] = {key: [None] * len(found) for key in ("rows_to_blame", "inputs_to_blame")}
    groupings = named_groups(model)
    for number in np.unique(worst[is_wanting]):
        bound, builds = bounds.each[number], np.flatnonzero(is_wanting & (worst == number))
        own_value = 0 if bound.name.endswith(CHANGE) else effects.baseline[bound.quantity][bound.point]
        # What the baseline build misses the limit by is no input's doing.
        inherited = np.full((len(builds), 1), np.nan_to_num(bound.side * (bound.value - own_value)))
        for column, groups in zip(blame.values(), reversed(groupings), strict=True):
            harm = -bound.side * effects.of(roster.builds[builds], bound.quantity, bound.point, groups)
            names, amounts = [*groups, "the baseline build"], np.hstack([harm, inherited]).clip(0)
            shares = amounts / np.maximum(amounts.sum(axis=1, keepdims=True), 1e-300)
            for build, own, order in zip(
                builds, shares.tolist(), np.argsort(-shares)[:, :BLAMED].tolist(), strict=True
            ):
                leading = [index for index in order if own[index] >= min(LEAST_BLAME, own[order[0]]) > 0]
                column[build] = "; ".join(f"{names[index]} ({own[index]:.0%})" for index in leading) or None
    limit = pl.when(pl.col("verdict") != NO_VERDICT).then(pl.Series(texts).gather(worst)).alias("worst_limit")
    columns = (pl.Series(key, values, pl.String) for key, values in blame.items())
    return found.select("build", "verdict", "probability", limit, "room", "room_over_margin", *columns, "reason")
