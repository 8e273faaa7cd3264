"""What a fleet's report shows: its scatter, the rows behind that, and one build in detail."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from cnnfd.data.cases import Cases
from cnnfd.studies.case_matrix import CaseMatrix
from cnnfd.studies.fleet import FleetStudy
from cnnfd.studies.fleet_prediction import predict_fleet
from cnnfd.studies.pass_off import NO_VERDICT, Verdicts
from cnnfd.studies.variation import row_groups
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.prediction import Prediction

BAND = (0.05, 0.95)  # the quantiles of the builds that the scatter is shown between
MOST_LINES = 12
POINTS_A_LINE = 15
MAP = ("corrected_mass_flow", "pressure_ratio", "polytropic_efficiency")
SAMPLED_CASES = 200_000  # the scatter of a larger fleet comes from an even sample of about this many


class BuildDetail(NamedTuple):
    """One build at one point, down to its fields."""

    build: str
    point: str
    prediction: Prediction  # of the baseline build, and then of this one
    blamed_row: str | None  # the blade row that did most harm, if the build did not pass


def sample_builds(performance: pl.DataFrame, matrix: CaseMatrix) -> pl.DataFrame:
    """Returns the lines of evenly spaced builds from one batch of the whole fleet `matrix`, for a `FleetSummary`."""
    stride = math.ceil(matrix.case_count / SAMPLED_CASES)
    build_number = pl.int_range(pl.len()) // len(matrix.points)
    return performance.filter(build_number % stride == 0)


@dataclass(frozen=True)
class FleetSummary:
    """The numbers for a fleet's report, in SI units."""

    study: FleetStudy
    sample: pl.DataFrame  # of the performance table, from `sample_builds`
    verdicts: Verdicts | None
    explain: str | None  # the label of the build to show in detail; by default, the worst

    @property
    def model(self) -> Model:
        """The study's model."""
        return self.study.model

    @property
    def matrix(self) -> CaseMatrix:
        """The study's builds and points."""
        return self.study.matrix

    @cached_property
    def trusted(self) -> pl.DataFrame:
        """The lines of the sample that have a result and do not extrapolate."""
        return self.sample.filter(~pl.col("extrapolating"), status="ok")

    @cached_property
    def points(self) -> pl.DataFrame:
        """A line for each point: its corrected speed, the baseline build's results, and the trusted builds' BAND."""
        baseline = predict_fleet(self.model, self.matrix.baseline)
        columns = {
            "point": self.matrix.point_labels,
            "speed": self.model.inputs.corrected_speed(baseline.inputs[0]),
            "extrapolating": baseline.extrapolating[0],
        }
        band_ends = []
        for name in MAP:
            columns[name] = baseline.values[name][0]
            for quantile, end in zip(BAND, ("low", "high"), strict=True):
                band_ends.append(pl.col(name).quantile(quantile, "linear").alias(f"{name}_{end}"))
        bands = self.trusted.group_by("point").agg(band_ends)
        return pl.DataFrame(columns).join(bands, on="point", how="left", maintain_order="left").fill_null(np.nan)

    @cached_property
    def speed_lines(self) -> dict[str, np.ndarray] | None:
        """The baseline build's overall quantities (speed, position) from the choke end to the limit line.

        The speeds are some of the points'. It is None if the model has no throttle.
        """
        line, baseline = self.matrix.line, self.matrix.baseline
        if line is None:
            return None
        speeds, first_point = np.unique(self.points["speed"].to_numpy().round(), return_index=True)
        chosen = np.unique(np.linspace(0, len(speeds) - 1, MOST_LINES).round().astype(int))
        cases = (baseline.baseline_build + baseline.points[first_point[chosen]])[:, None].repeat(POINTS_A_LINE, axis=1)
        choke, stall = line.ends_at(speeds[chosen])
        cases[..., line.along] = np.linspace(choke, stall, POINTS_A_LINE, axis=1)
        return self.model.overall_mean(cases)

    @cached_property
    def limited(self) -> list[tuple[str, int]]:
        """Each quantity and point's index that has a limit and trusted builds. The quantities take turns."""
        if self.study.limits is None:
            return []
        trusted_points = set(self.trusted["point"])
        by_name: dict[str, list[tuple[str, int]]] = {}
        for name, point in dict.fromkeys((limit.name, limit.point) for limit in self.study.limits.each):
            if name in self.sample.columns and self.matrix.point_labels[point] in trusted_points:
                by_name.setdefault(name, []).append((name, point))
        return [pair for turn in zip_longest(*by_name.values()) for pair in turn if pair is not None]

    @cached_property
    def focus(self) -> int:
        """The index of the point that is shown in detail: the first with a limit, or else the most efficient."""
        if self.limited:
            _, point = self.limited[0]
            return point
        efficiency = self.points["polytropic_efficiency"].to_numpy()
        merit = np.where(self.points["extrapolating"].to_numpy(), efficiency - 1, efficiency)
        return int(np.nan_to_num(merit, nan=-np.inf).argmax())

    def tornado(self, quantity: str) -> tuple[list[str], np.ndarray]:
        """Returns the rows that vary, and the BAND (2, row) of each one's contribution to the quantity's change."""
        trusted = set(self.trusted.filter(point=self.matrix.point_labels[self.focus])["build"])
        builds = self.matrix.builds[[label in trusted for label in self.matrix.build_labels]]
        groups = row_groups(self.model)
        contributions = self.study.effects.by_group(builds, quantity, self.focus, groups)
        varying = np.flatnonzero(contributions.any(axis=0))
        if len(varying) == 0:
            return [], np.zeros((2, 0))
        return [groups[index].name for index in varying], np.quantile(contributions[:, varying], BAND, axis=0)

    @cached_property
    def detail(self) -> BuildDetail | None:
        """The chosen or the worst build beside the baseline build, or None if either has no result at the point."""
        build = self.explain or self._worst_build()
        if build is None:
            return None
        matrix = self.matrix.take_points([self.focus])
        number = matrix.build_labels.index(build)
        terms = np.stack([matrix.baseline_build, matrix.builds[number] + matrix.build_changes[0]])
        pair = predict_fleet(self.model, matrix.baseline.with_builds(terms))
        if pair.has_no_result.any():
            return None
        cases = Cases(["baseline", build], self.model.inputs.names, pair.inputs[:, 0], splits=["", ""], groups=["", ""])
        prediction = self.model.answer(cases, "fields")
        for name, half_width in pair.half_widths.items():  # these allow for a target
            prediction.half_widths["overall", name] = half_width[:, 0]

        blamed_row = None
        if self.verdicts and self.verdicts.blamed_rows[number]:
            name, _ = self.verdicts.blamed_rows[number][0]
            if name in self.model.machine.row_names:
                blamed_row = name
        return BuildDetail(build, matrix.point_labels[0], prediction, blamed_row)

    def _worst_build(self) -> str | None:
        """Returns the build that is least likely to pass or, without verdicts, the least efficient one."""
        ranked = self.trusted.filter(point=self.matrix.point_labels[self.focus]).sort("polytropic_efficiency")
        if self.verdicts:
            judged = self.verdicts.table.filter(pl.col("verdict") != NO_VERDICT)
            if len(judged):
                ranked = judged.sort("probability", "room_over_margin")
        return ranked["build"][0] if len(ranked) else None
