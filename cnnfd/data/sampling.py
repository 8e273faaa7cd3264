"""Sampling plans: builds drawn from ranges or tolerances, points along speed lines, and the two crossed."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeGuard

import numpy as np
import polars as pl
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from cnnfd.data.cases import BOOKKEEPING, EXIT_FLOW, RESULTS
from cnnfd.data.yaml_file import YamlSource, read_yaml, source_name
from cnnfd.errors import InputError
from cnnfd.schema import Section

OFFSET = "offset."
MOST_CASES = 10_000_000
MOST_VALUES = 500_000_000
FIGURES = 7  # significant figures in a table of drawn values
SPAN_CONTROLS = 3  # the most control points of a curve from hub to casing


def _ends(value: Any) -> Any:
    """A number stands for a range of no length."""
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("give one number, or two as [from, to]")
    return value if isinstance(value, list | tuple) else (value, value)


def _variation(value: Any) -> Any:
    return value if isinstance(value, dict | Variation) else dict(zip(("low", "high"), _ends(value), strict=True))


class Variation(Section):
    """How one input varies, in the user's units.

    It is uniform between `low` and `high`. Given a `deviation`, it is instead normal about `mean`, and truncated at
    `low` and `high` if there are any. With `sections` it stands for that many inputs from hub to casing.
    """

    low: float | None = None
    high: float | None = None
    mean: float | None = None
    deviation: float | None = Field(default=None, gt=0)
    baseline: float | None = None
    sections: int | None = Field(default=None, ge=2, le=100)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.mean is None) != (self.deviation is None) or (self.mean is None and None in (self.low, self.high)):
            raise ValueError("give a number, [low, high], {low: ..., high: ...} or {mean: ..., deviation: ...}")
        low, high = self.bounds
        if low > high or (self.deviation and low == high):
            raise ValueError(f"low ({low:g}) is not below high ({high:g}): swap them")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value, which are infinite where none is given."""
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    @property
    def nominal(self) -> float:
        """The value that the baseline build has."""
        if self.baseline is not None:
            return self.baseline
        if self.mean is not None:
            return self.mean
        return sum(self.bounds) / 2

    @property
    def degrees_of_freedom(self) -> int:
        """How many random numbers one draw takes. It is zero for a constant."""
        if self.low == self.high and not self.deviation:
            return 0
        return min(self.sections or 1, SPAN_CONTROLS)

    def columns(self, name: str) -> list[str]:
        """Returns the names of the inputs that this variation gives, if it is listed under `name`."""
        return [f"{name}.{section + 1}" for section in range(self.sections)] if self.sections else [name]

    def values(self, unit: np.ndarray) -> np.ndarray:
        """Maps random numbers (draw, degree of freedom) in the unit cube to values (draw, column).

        Sections lie on a Bezier curve from hub to casing, which is smooth and stays within the bounds.
        """
        from scipy.special import comb, ndtr, ndtri

        low, high = self.bounds
        if not self.degrees_of_freedom:
            return np.full((len(unit), self.sections or 1), low)
        if self.mean is None or self.deviation is None:
            controls = low + (high - low) * unit
        else:
            first, last = ndtr((np.array(self.bounds) - self.mean) / self.deviation)
            controls = (self.mean + self.deviation * ndtri(first + (last - first) * unit)).clip(low, high)
        span = np.linspace(0, 1, self.sections or 1)
        degree = self.degrees_of_freedom - 1
        order = np.arange(degree + 1)[:, None]
        bernstein = comb(degree, order) * span**order * (1 - span) ** (degree - order)
        return np.asarray(controls @ bernstein)


class SpeedLine(Section):
    """A number of evenly spaced points. Each other key is an input, which is constant or runs [from, to]."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[tuple[float, float], BeforeValidator(_ends)]] = Field(init=False)
    points: int = Field(ge=1, le=MOST_CASES)


class Space(Section):
    """A sampling plan: the inputs to draw at random, and the speed lines to cross those draws with."""

    method: Literal["latin_hypercube", "sobol", "random"] = "latin_hypercube"
    count: int | None = Field(default=None, ge=1, le=MOST_CASES)
    seed: int = Field(default=0, ge=0)
    baseline: bool = True
    label: str | None = None
    inputs: dict[str, Annotated[Variation, BeforeValidator(_variation)]] = Field(default_factory=dict)
    speed_lines: tuple[SpeedLine, ...] = ()

    @field_validator("inputs")
    @classmethod
    def _offsets_are_nominally_zero(cls, inputs: dict[str, Variation]) -> dict[str, Variation]:
        completed = dict(inputs)
        for name, variation in inputs.items():
            if name.lower().startswith(OFFSET) and variation.degrees_of_freedom and variation.baseline is None:
                completed[name] = variation.model_copy(update={"baseline": 0.0})
        return completed

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.varies and (self.count or not self.speed_lines):
            raise ValueError("nothing varies: give some input as [low, high] with a count, or add speed_lines")
        along = [sorted(line.__pydantic_extra__) for line in self.speed_lines] or [[]]
        if any(names != along[0] for names in along) or (self.speed_lines and not along[0]):
            raise ValueError("every speed line must give the same inputs, such as rpm and throttle")
        names = [name.strip().lower() for name in (*self.drawn_names, *along[0])]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"'{name}' is given twice: keep it under either inputs or speed_lines")
            if not name or name in (*BOOKKEEPING, "build", "point"):
                raise ValueError(f"'{name}' cannot be an input: choose another name")
        cases = (self.count or 1) * max(sum(line.points for line in self.speed_lines), 1)
        if cases > MOST_CASES or cases * len(names) > MOST_VALUES:
            raise ValueError(
                f"that is {cases} cases of {len(names)} inputs; "
                f"the limits are {MOST_CASES} cases and {MOST_VALUES} values"
            )
        return self

    @property
    def varies(self) -> bool:
        """Whether any input is drawn at random."""
        return any(variation.degrees_of_freedom for variation in self.inputs.values())

    @property
    def drawn_names(self) -> list[str]:
        """The names of the inputs that `draws` gives, with one for each section."""
        return [column for name, variation in self.inputs.items() for column in variation.columns(name)]

    def draws(self, label: str) -> pl.DataFrame:
        """Returns a table of `count` draws, with their labels in the column `label`.

        The baseline comes before them if the plan asks for it, or if nothing varies.
        """
        count = self.count or 0
        edges = np.cumsum([0, *(variation.degrees_of_freedom for variation in self.inputs.values())])
        unit = uniform(count, int(edges[-1]), self.seed, self.method)
        has_baseline = self.baseline or count == 0
        labels = _numbered(self.label or label, count)
        columns: dict[str, Any] = {label: ["baseline", *labels] if has_baseline else labels}
        for (name, variation), start, end in zip(self.inputs.items(), edges, edges[1:], strict=False):
            for column, values in zip(variation.columns(name), variation.values(unit[:, start:end]).T, strict=True):
                columns[column] = np.insert(values, 0, variation.nominal) if has_baseline else values
        return _rounded(pl.DataFrame(columns))

    def points(self) -> pl.DataFrame:
        """Returns a table of the points of all the speed lines, with their labels in the column 'point'."""
        lines = [
            pl.DataFrame({name: np.linspace(*ends, line.points) for name, ends in line.__pydantic_extra__.items()})
            for line in self.speed_lines
        ]
        points = _rounded(pl.concat(lines, how="diagonal"))
        return points.insert_column(0, pl.Series("point", _numbered("point", len(points))))

    def cases(self) -> pl.DataFrame:
        """Returns a table of every draw at every point, with the labels in the column 'case'."""
        if not self.speed_lines:
            return self.draws("case")
        if not self.count:
            crossed = self.points().join(self.draws("build"), how="cross", maintain_order="left")
            return crossed.drop("build").rename({"point": "case"})
        crossed = self.draws("build").join(self.points(), how="cross", maintain_order="left_right")
        return crossed.select(pl.format("{}-{}", "build", "point").alias("case"), pl.exclude("build", "point"))


def uniform(count: int, dimensions: int, seed: int, method: str = "sobol") -> np.ndarray:
    """Returns `count` points (count, dimensions) in the unit cube, by 'sobol', 'latin_hypercube' or 'random'."""
    random = np.random.default_rng(seed)
    if method == "random" or not count:
        return random.random((count, dimensions))
    from scipy.stats import qmc  # slow to import

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The balance properties")  # any count is still better than random
        sampler = qmc.Sobol if method == "sobol" else qmc.LatinHypercube
        return np.asarray(sampler(dimensions, rng=random).random(count))


def is_sampling_plan(source: object) -> TypeGuard[YamlSource]:
    """Returns whether an input that may be either a table or a sampling plan is a plan.

    A file is a plan if it is YAML. A mapping is a plan if it has the key 'inputs' or 'speed_lines'.
    """
    if isinstance(source, Path):
        return source.suffix.lower() in (".yaml", ".yml")
    return isinstance(source, Mapping) and ("inputs" in source or "speed_lines" in source)


def read_space(
    source: YamlSource, use: Literal["cases", "builds", "points"], count: int | None = None, in_memory: str = ""
) -> Space:
    """Returns the sampling plan in a YAML file or a mapping, having checked that it suits its `use`.

    `count` is the number of draws if the plan gives none. Messages call a mapping `in_memory`, or else by its use.
    """
    place = source_name(source, in_memory or f"the {use}")
    space = read_yaml(source, Space, place)
    if use == "builds" and space.speed_lines:
        raise InputError(f"{place}: builds have no speed_lines. Move those to a file for --points")
    if use == "points" and space.varies:
        raise InputError(f"{place}: points are not drawn at random. Give speed_lines, and only constant inputs")
    if use == "cases":
        along_lines = [name for line in space.speed_lines for name in line.__pydantic_extra__]
        for name in (*space.drawn_names, *along_lines):
            if name.lower() in RESULTS - {EXIT_FLOW}:
                raise InputError(f"{place}: '{name}' is a result, not an input. Choose another name")
    if not space.varies:
        return space
    if not (space.count or count):
        raise InputError(f"{place}: the key 'count' is missing. Add it, with the number of {use} to draw")
    return space.model_copy(update={"count": space.count or count})


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{number:04}" for number in range(1, count + 1)]


def _rounded(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.col(pl.Float64).round_sig_figs(FIGURES))
