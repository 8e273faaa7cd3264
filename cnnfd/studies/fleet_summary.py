"""What a fleet's report shows: its scatter, the rows behind that, and one build in detail."""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import polars as pl

from cnnfd.data.cases import Cases
from cnnfd.studies.effects import Effects
from cnnfd.studies.fleet import answer
from cnnfd.studies.limits import Bounds
from cnnfd.studies.pass_off import NO_VERDICT
from cnnfd.studies.roster import Roster
from cnnfd.studies.variation import named_groups
from cnnfd.surrogate.limit_line import Status
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.prediction import Prediction

BAND = (0.05, 0.95)
MOST_LINES, POSITIONS = 12, 15
MAP = ("corrected_mass_flow", "pressure_ratio", "polytropic_efficiency")


class Detail(NamedTuple):
    build: str
    point: str
    prediction: Prediction  # of the baseline build, then of this one
    blamed: str | None  # the row that did most harm, if it missed a limit


@dataclass(frozen=True)
class FleetSummary:
    model: Model
    roster: Roster
    bounds: Bounds | None
    effects: Effects
    sample: pl.DataFrame  # of the performance table
    verdicts: pl.DataFrame | None
    explain: str | None

    @cached_property
    def trusted(self) -> pl.DataFrame:
        return self.sample.filter(~pl.col("extrapolating"), status="ok")

    @cached_property
    def points(self) -> pl.DataFrame:
        """For each point: its corrected speed, the baseline build's results, and the band of the trusted builds'."""
        inputs, roster = self.model.inputs, self.roster
        baseline = answer(self.model, roster.baseline)
        speed = inputs.corrected_speed(baseline.inputs[0])
        table = pl.DataFrame(
            {"point": roster.point_labels, "speed": speed, "outside": baseline.extrapolating[0]}
            | {name: baseline.values[name][0] for name in MAP}
        )
        ends = [
            pl.col(name).quantile(q, "linear").alias(f"{name}_{end}")
            for name in MAP
            for q, end in zip(BAND, ("low", "high"), strict=True)
        ]
        return table.join(
            self.trusted.group_by("point").agg(ends), on="point", how="left", maintain_order="left"
        ).fill_null(np.nan)

    @cached_property
    def speed_lines(self) -> dict[str, np.ndarray] | None:
        """(speed, position): the baseline build's, from choke to the limit line, at some of the points' speeds."""
        line, roster = self.roster.line, self.roster.baseline
        if line is None:
            return None
        speeds, first = np.unique(self.points["speed"].to_numpy().round(), return_index=True)
        some = np.unique(np.linspace(0, len(speeds) - 1, MOST_LINES).round().astype(int))
        cases = (roster.reference + roster.points[first[some]])[:, None].repeat(POSITIONS, axis=1)
        cases[..., line.along] = np.linspace(*line.ends_at(speeds[some]), POSITIONS, axis=1)
        return self.model.overall_mean(cases)

    @cached_property
    def limited(self) -> list[tuple[str, int]]:
        """Each quantity and point that has a limit and trusted builds. The quantities take turns."""
        trusted, by_name = set(self.trusted["point"]), dict[str, list[tuple[str, int]]]()
        for name, point in dict.fromkeys(bound[:2] for bound in (self.bounds.each if self.bounds else ())):
            if name in self.sample.columns and self.roster.point_labels[point] in trusted:
                by_name.setdefault(name, []).append((name, point))
        return [pair for turn in zip_longest(*by_name.values()) for pair in turn if pair]

    @cached_property
    def focus(self) -> int:
        """The point that the tornado chart and the detail are for: the first with a limit, or the most efficient."""
        if self.limited:
            return self.limited[0][1]
        efficiency = self.points["polytropic_efficiency"].to_numpy() - self.points["outside"].to_numpy()
        return int(np.nan_to_num(efficiency, nan=-9).argmax())

    def tornado(self, quantity: str) -> tuple[list[str], np.ndarray]:
        """The rows that vary, and (2, row): the band of each one's part in the change from the baseline build."""
        trusted = set(self.trusted.filter(point=self.roster.point_labels[self.focus])["build"])
        builds = self.roster.builds[[label in trusted for label in self.roster.build_labels]]
        groups = named_groups(self.model)[1]
        rows, parts = list(groups), self.effects.of(builds, quantity, self.focus, groups)
        varies = parts.any(axis=0)
        band = np.quantile(parts[:, varies], BAND, axis=0) if varies.any() else np.zeros((2, 0))
        return list(np.compress(varies, rows)), band

    @cached_property
    def detail(self) -> Detail | None:
        roster, point = self.roster.with_points([self.focus]), self.roster.point_labels[self.focus]
        ranked = self.trusted.filter(point=point).sort("polytropic_efficiency")["build"]
        if self.verdicts is not None and len(judged := self.verdicts.filter(pl.col("verdict") != NO_VERDICT)):
            ranked = judged.sort("probability", "room_over_margin")["build"]
        if (build := self.explain or next(iter(ranked), None)) is None:
            return None
        own = roster.builds[roster.build_labels.index(build)] + roster.departures[0]
        result = answer(self.model, roster.baseline.with_builds(np.stack([roster.reference, own])))
        if (result.status >= Status.NO_ROOT).any():
            return None
        cases = Cases(["baseline", build], self.model.inputs.names, result.inputs[:, 0], [""] * 2, [""] * 2)
        prediction = self.model.answer(cases, "fields")
        prediction.half_widths.update({("overall", name): margin[:, 0] for name, margin in result.margins.items()})
        blame = "" if self.verdicts is None else self.verdicts.filter(build=build)["rows_to_blame"][0] or ""
        row = blame.partition("; ")[0].rpartition(" (")[0]
        return Detail(build, point, prediction, row if row in self.model.machine.row_names else None)
