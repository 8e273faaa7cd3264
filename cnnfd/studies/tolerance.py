"""The yield that a set of tolerances gives, and the widest tolerances that meet a target yield.

A tolerance is widened by a factor, about its nominal value. Throughout, `factors` is an array (tolerance,) in the
order of `ToleranceStudy.varied`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from cnnfd.data.input_tables import InputTable
from cnnfd.data.sampling import OFFSET, Space, Variation
from cnnfd.errors import InputError
from cnnfd.studies.case_matrix import CaseMatrix, OperatingPoints, terms_of
from cnnfd.studies.error_draws import ErrorDraws, error_draws
from cnnfd.studies.fleet import FleetStudy
from cnnfd.studies.fleet_prediction import FleetPrediction, predict_fleet, require_baseline_points
from cnnfd.studies.limits import LimitFile, LimitSet
from cnnfd.studies.pass_off import pass_probability
from cnnfd.surrogate.model import Model

BUILDS = 2000  # to draw, unless the tolerances give a count
BUILDS_FOR_SCATTER = 64
BISECTIONS = 12
COVERED = 0.999  # the fraction of the builds whose value of an input must stay in the range that the model knows
SMALLEST_FACTOR, LARGEST_FACTOR = 1e-3, 1000.0
NORMAL_90 = 1.645  # the half-width of a 90 % interval, in standard deviations


class ToleranceResults(NamedTuple):
    """What `cnnfd.tolerance` returns."""

    yields: pl.DataFrame  # as yield.csv
    factors: pl.DataFrame  # as factors.csv. Without a target yield it only names the inputs
    widest: dict[str, Any] | None  # as widest.yaml, if there is a target yield


@dataclass(frozen=True)
class ToleranceStudy:
    """Tolerances and limits that have been checked. `run` gives their yield."""

    model: Model
    tolerances: Space
    limit_file: LimitFile
    whole_matrix: CaseMatrix  # with every point, even those that have no limit
    tolerances_source: str  # this and the next two say where the inputs came from, for messages
    limits_source: str
    points_source: str

    @classmethod
    def of(
        cls,
        model: Model,
        tolerances: Space,
        limit_file: LimitFile,
        operating: OperatingPoints,
        tolerances_source: str = "the tolerances",
        limits_source: str = "the limits",
    ) -> "ToleranceStudy":
        """Checks the inputs as those of a fleet. Inputs that have no tolerance keep the baseline's values."""
        builds = InputTable.drawn(tolerances, tolerances_source, model.machine)
        fleet = FleetStudy.of(
            model, builds, operating, fill_baseline=True, limit_file=limit_file, limits_source=limits_source
        )
        points_source = operating.points.source
        return cls(model, tolerances, limit_file, fleet.matrix, tolerances_source, limits_source, points_source)

    @cached_property
    def varied(self) -> list[str]:
        """The names of the tolerances that are not constants."""
        return [name for name, variation in self.tolerances.inputs.items() if variation.degrees_of_freedom]

    @cached_property
    def matrix(self) -> CaseMatrix:
        """The matrix at only the points that have a limit."""
        labels = self.whole_matrix.point_labels
        limited = {label for limit in self.limit_file.limits for label in limit.point or labels}
        return self.whole_matrix.take_points([row for row, label in enumerate(labels) if label in limited])

    @cached_property
    def limits(self) -> LimitSet:
        """The limits at those points, in SI units."""
        given = self.limit_file
        return LimitSet.of(given.limits, self.model, self.matrix, self.limits_source, given.confidence)

    def run(self, target_yield: float | None = None) -> ToleranceResults:
        """Returns the yield of the tolerances and, given a `target_yield` as a fraction, the widest that meet it."""
        require_baseline_points(self.model, self.matrix, self.points_source)
        as_given = np.ones(len(self.varied))
        factors = {"given": as_given}
        table = pl.DataFrame({"input": self.varied})
        widest_tolerances = None
        if target_yield is not None:
            scaled = self.widest_multiple(as_given, target_yield)
            widest = self.widest_multiple(self.balanced_factors(), target_yield)
            if np.log(widest).sum() < np.log(scaled).sum():
                widest = scaled
            factors |= {"scaled": scaled, "widest": widest}
            table = table.with_columns(scaled=scaled, widest=widest, at_edge_of_data=widest >= self.largest_factors)
            widest_tolerances = self.widened(widest).model_dump(mode="json", exclude_defaults=True)
            widest_tolerances["baseline"] = self.tolerances.baseline
        yields = pl.DataFrame([{"tolerances": name} | self.yield_line(values) for name, values in factors.items()])
        return ToleranceResults(yields, table, widest_tolerances)

    def widened(self, factors: np.ndarray) -> Space:
        """Returns the tolerances, each widened about its nominal value by its factor."""
        inputs = dict(self.tolerances.inputs)
        for name, factor in zip(self.varied, factors, strict=True):
            inputs[name] = _widened(inputs[name], factor)
        return self.tolerances.model_copy(update={"inputs": inputs})

    def pass_probabilities(self, tolerances: Space) -> np.ndarray:
        """Draws builds, and returns each one's probability (build,) of meeting every limit, or NaN if unknown."""
        _, builds = self._draw(tolerances)
        return pass_probability(self.limits, self._error_draws, self._predict(builds))

    def yield_line(self, factors: np.ndarray) -> dict[str, Any]:
        """Returns a line of yield.csv, from other builds than the search used. One with no verdict counts as lost."""
        tolerances = self.widened(factors)
        probabilities = self.pass_probabilities(tolerances.model_copy(update={"seed": tolerances.seed + 1}))
        counted = np.nan_to_num(probabilities)
        half_width = NORMAL_90 * counted.std() / len(counted) ** 0.5
        return {
            "yield": counted.mean(),
            "yield_low": max(counted.mean() - half_width, 0),
            "yield_high": min(counted.mean() + half_width, 1),
            "passed_off": (counted >= self.limits.confidence).mean(),
            "not_judged": np.isnan(probabilities).mean(),
        }

    def widest_multiple(self, proportions: np.ndarray, target_yield: float) -> np.ndarray:
        """Returns the largest multiple of `proportions` (tolerance,) that meets the target yield, as factors.

        It is found by bisection of its logarithm. No factor passes its `largest_factors`.
        """

        def factors_at(log_multiple: float) -> np.ndarray:
            return np.asarray(np.minimum(np.exp(log_multiple) * proportions, self.largest_factors))

        def meets_target(log_multiple: float) -> bool:
            probabilities = self.pass_probabilities(self.widened(factors_at(log_multiple)))
            return bool(np.nan_to_num(probabilities).mean() >= target_yield)

        low = np.log(SMALLEST_FACTOR / proportions.max())
        high = np.log((self.largest_factors / proportions).max())
        if meets_target(high):
            return self.largest_factors
        if not meets_target(low):
            raise self._out_of_reach()
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            if meets_target(middle):
                low = middle
            else:
                high = middle
        return factors_at(low)

    @cached_property
    def largest_factors(self) -> np.ndarray:
        """The factors at which each tolerance reaches the edge of the training data."""
        nominal, _ = self._given_builds
        nominal_inputs = self._predict(nominal[None]).inputs[0]
        distance = self.model.distance_to_bounds(nominal_inputs).min(axis=1)  # (2, input): down and up
        factors = []
        for deviations in self._deviations:
            reach = np.quantile([-deviations, deviations], COVERED, axis=1)
            factors.append(np.min(distance[reach > 0] / reach[reach > 0], initial=LARGEST_FACTOR))
        return np.maximum(factors, 1e-6)

    def balanced_factors(self) -> np.ndarray:
        """Returns factors with which every tolerance adds equally to the scatter of the margins to the limits.

        For a given total scatter, that makes the product of the tolerances greatest.
        """
        nominal, _ = self._given_builds
        nominal_margins = self.limits.margins(self._predict(nominal[None]))[0]
        scatter = []
        for deviations in self._deviations:
            margins = self.limits.margins(self._predict(nominal + deviations[:BUILDS_FOR_SCATTER]))
            deviation = np.nan_to_num(margins - nominal_margins).std(axis=0)
            scatter.append(deviation / np.maximum(np.abs(nominal_margins), 1e-12))
        return np.asarray(1 / np.linalg.norm(scatter, axis=1).clip(1e-9))

    def _draw(self, tolerances: Space) -> tuple[np.ndarray, np.ndarray]:
        """Returns the terms of the nominal build (input,) and of the drawn builds (build, input)."""
        with_nominal = tolerances.model_copy(update={"baseline": True})
        terms = terms_of(InputTable.drawn(with_nominal, self.tolerances_source, self.model.machine), self.model.inputs)
        return terms[0], terms[1:]

    def _predict(self, builds: np.ndarray) -> FleetPrediction:
        return predict_fleet(self.model, self.matrix.with_builds(builds), self.limits.has_changes)

    @cached_property
    def _given_builds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._draw(self.tolerances)

    @cached_property
    def _error_draws(self) -> ErrorDraws:
        return error_draws(self.model, self.matrix, self.limits)

    @cached_property
    def _deviations(self) -> list[np.ndarray]:
        """For each tolerance, how it alone makes the drawn builds differ from the nominal one (build, input)."""
        nominal, builds = self._given_builds
        names = [name.lower() for name in self.model.inputs.names]
        deviations = []
        for name in self.varied:
            columns = [column.lower().removeprefix(OFFSET) for column in self.tolerances.inputs[name].columns(name)]
            deviations.append(np.where(np.isin(names, columns), builds - nominal, 0))
        return deviations

    def _out_of_reach(self) -> InputError:
        tightest = self.yield_line(np.full(len(self.varied), SMALLEST_FACTOR))
        source = self.tolerances_source if tightest["not_judged"] > 0.5 else self.limits_source
        return InputError(
            f"{source}: no tolerances reach the target yield. Even with almost no scatter the yield is "
            f"{tightest['yield']:.3f}, and {tightest['not_judged']:.0%} of the builds extrapolate. Check the limits, "
            "and the units of the nominal values"
        )


def _widened(variation: Variation, factor: float) -> Variation:
    changed = {}
    for key in ("low", "high", "mean"):
        value = getattr(variation, key)
        if value is not None:
            changed[key] = variation.nominal + factor * (value - variation.nominal)
    if variation.deviation:
        changed["deviation"] = factor * variation.deviation
    # Six figures, so that widest.yaml is easy to read and holds exactly what was tested.
    return variation.model_copy(update={key: float(f"{value:.6g}") for key, value in changed.items()})
