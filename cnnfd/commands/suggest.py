from __future__ import annotations

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt
from pydantic.dataclasses import dataclass

from cnnfd.commands.points import OfModel, check_files
from cnnfd.errors import InputError
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from cnnfd.files import OutputFolder
    from cnnfd.surrogate.model import Model

CASES = "cases.csv"
CANDIDATES = 4096


@dataclass(frozen=True, config=SETTINGS)
class Suggest(OfModel):
    """Choose the next CFD cases to run, so as to cut the model's uncertainty most. Writes cases.csv."""

    _: KW_ONLY
    count: Annotated[int, Field(ge=1, le=1000)] = 10
    """How many cases."""
    candidates: Path | None = None
    """Where the model will be used, and so where to choose: a case table, or a sampling plan (YAML).
    Default: the training ranges, short of the limit line."""
    seed: NonNegativeInt = 0
    """Decides the candidates."""


def check(settings: Suggest) -> tuple[Model, np.ndarray | None, OutputFolder]:
    from cnnfd.data.sampling import read_space
    from cnnfd.surrogate.model import Model

    model, path, given = Model.load(settings.model), settings.candidates, None
    if path and path.suffix.lower() in (".yaml", ".yml"):
        given = model.read(read_space(path, "cases", CANDIDATES).cases(), str(path)).values
    elif path:
        given = model.read(path).values
    return model, given, settings.folder([CASES])


def run(settings: Suggest) -> pl.DataFrame:
    import numpy as np
    import polars as pl

    from cnnfd.data.sampling import uniform
    from cnnfd.data.table import write_csv
    from cnnfd.studies.suggestion import suggest
    from cnnfd.studies.variation import drawn, evident_groups
    from cnnfd.surrogate.limit_line import Status

    model, candidates, folder = check(settings)
    inputs = model.inputs
    if candidates is None:
        groups = evident_groups(model)
        candidates = drawn(model, groups, uniform(CANDIDATES, len(groups), settings.seed), inputs.baseline)
        for line in model.possible_limit_lines:  # beyond it the solver would not converge
            status = line.status(inputs.corrected_speed(candidates), candidates[:, line.along])
            candidates = candidates[status != Status.BEYOND_THE_LIMIT_LINE]
    candidates = np.random.default_rng(settings.seed).permutation(np.unique(candidates, axis=0))[:CANDIDATES]
    candidates = candidates[~inputs.among(candidates, model.training_inputs)]
    if len(candidates) < settings.count:
        raise InputError(
            f"{settings.candidates or settings.model}: only {len(candidates)} candidates are new to the model. "
            "Give more with --candidates, or lower --count"
        )
    chosen, left = suggest(model, candidates, settings.count)
    # The model's key keeps one round's labels apart from the next one's.
    labels = [f"next_{model.identity[:4]}_{number + 1:03}" for number in range(settings.count)]
    table = model.case_table(labels, candidates[chosen]).with_columns(pl.Series("note.uncertainty_left", left).round(3))
    folder.claim(settings.record(model))
    write_csv(settings.output / CASES, table)
    return table


def show(settings: Suggest, cases: pl.DataFrame) -> None:
    from cnnfd.workflow import terminal

    left = cases["note.uncertainty_left"][-1]
    terminal.say(
        f"Wrote {settings.output / CASES}, best first. The model expects them to leave {left:.0%} of its "
        "uncertainty in efficiency."
    )


suggest = Job(Suggest, show, run=run, check=check, check_early=check_files)
