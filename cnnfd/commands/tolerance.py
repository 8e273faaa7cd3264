from __future__ import annotations

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field
from pydantic.dataclasses import dataclass

from cnnfd.commands.points import AtPoints, check_files, read_bounds
from cnnfd.errors import InputError, listing
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import polars as pl

    from cnnfd.data.sampling import Space
    from cnnfd.files import OutputFolder
    from cnnfd.studies.roster import Roster
    from cnnfd.surrogate.model import Model

YIELD, FACTORS, WIDEST = "yield.csv", "factors.csv", "widest.yaml"
BUILDS = 2000


@dataclass(frozen=True, config=SETTINGS)
class Tolerance(AtPoints):
    """The yield that a set of tolerances gives, and the widest tolerances that meet a target yield."""

    _: KW_ONLY
    tolerances: Path
    """How the builds vary (YAML). Other inputs keep the baseline's values."""
    limits: Path
    """What a build must meet (YAML)."""
    target_yield: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A fraction, such as 0.95. Finds the widest tolerances that give it, and writes them as widest.yaml."""


class Tables(NamedTuple):
    yields: pl.DataFrame
    factors: pl.DataFrame  # on each given tolerance


def check(settings: Tolerance) -> tuple[Model, Space, Roster, OutputFolder]:
    from cnnfd.data.sampling import read_space
    from cnnfd.data.sheets import Sheet
    from cnnfd.surrogate.model import Model

    model = Model.load(settings.model)
    space = read_space(settings.tolerances, "builds", BUILDS)
    roster = settings.roster(model, builds := Sheet.drawn(space, settings.tolerances, model.machine))
    settings.check_limits(settings.limits, model, builds, roster)
    return model, space, roster, settings.folder([YIELD, *[FACTORS, WIDEST] * bool(settings.target_yield)])


def run(settings: Tolerance) -> Tables:
    from dataclasses import replace

    import numpy as np
    import polars as pl
    import yaml

    from cnnfd.data.sheets import Sheet
    from cnnfd.data.table import write_csv
    from cnnfd.files import write_bytes
    from cnnfd.studies.fleet import baseline_answer
    from cnnfd.studies.roster import shares_of
    from cnnfd.studies.tolerance import Study

    model, space, roster, folder = check(settings)
    limited = roster.with_points(read_bounds(settings.limits, model, roster).points)
    baseline_answer(model, limited, settings.points)

    def roster_of(space: Space) -> Roster:
        return replace(
            limited,
            builds=shares_of(
                Sheet.drawn(space.model_copy(update={"baseline": True}), settings.tolerances, model.machine),
                model.inputs,
            ),
        )

    study = Study(model, space, roster_of, read_bounds(settings.limits, model, limited))
    found = {"given": np.ones(len(study.varied))}
    for name, shape in (("scaled", found["given"]), ("widest", study.balanced)) if settings.target_yield else ():
        if (factors := study.widest(settings.target_yield or 0, shape)) is None:
            nominal = study.summary(1e-3 * found["given"])
            blamed = settings.tolerances if nominal["not_judged"] > 0.5 else settings.limits
            raise InputError(
                f"{blamed}: no tolerances reach the target: with next to none the yield is {nominal['yield']:.3f}, and "
                f"{nominal['not_judged']:.0%} of builds extrapolate. Check the limits, and the nominal values' units"
            )
        found[name] = factors
    if "widest" in found and np.log(found["widest"]).sum() < np.log(found["scaled"]).sum():
        found["widest"] = found["scaled"]
    yields = pl.DataFrame([{"tolerances": name} | study.summary(factors) for name, factors in found.items()])
    table = pl.DataFrame({"input": study.varied} | found).drop("given")
    folder.claim(settings.record(model))
    write_csv(settings.output / YIELD, yields)
    if settings.target_yield:
        table = table.with_columns(at_edge_of_data=found["widest"] >= study.ceiling)
        write_csv(settings.output / FACTORS, table)
        content = study.scaled(found["widest"]).model_dump(mode="json", exclude_defaults=True)
        content["baseline"] = space.baseline
        write_bytes(
            settings.output / WIDEST, yaml.safe_dump(content, sort_keys=False, default_flow_style=None).encode()
        )
    return Tables(yields, table)


def show(settings: Tolerance, tables: Tables) -> None:
    from cnnfd.workflow import terminal

    lines = [
        [
            name,
            f"{100 * share:.1f} ({100 * low:.1f} to {100 * high:.1f})",
            f"{100 * passed:.1f}",
            f"{100 * unjudged:.1f}",
        ]
        for name, share, low, high, passed, unjudged in tables.yields.rows()
    ]
    terminal.table(["Tolerances", "Yield, %", "Passed off, %", "Not judged, %"], lines)
    terminal.say(f"Wrote {settings.output / YIELD}" + f", {FACTORS} and {WIDEST}" * bool(settings.target_yield) + ".")
    if settings.target_yield and len(stopped := tables.factors.filter("at_edge_of_data")):
        terminal.warn(f"The training range, not the yield, sets the widest tolerance of {listing(stopped['input'])}.")
    if tables.yields["not_judged"][0] > 0.01:
        terminal.warn("Builds that extrapolate count as lost. Check the tolerances' units, or train on a wider range.")


tolerance = Job(Tolerance, show, run=run, check=check, check_early=check_files)
