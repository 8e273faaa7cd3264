"""`cnnfd suggest`. The science is in studies/suggestion.py."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt
from pydantic.dataclasses import dataclass

from cnnfd.commands.sources import CasesSource, load_model, output_folder, study_record
from cnnfd.commands.study_settings import StudySettings, check_yaml_files
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import polars as pl

    from cnnfd.data.cases import Cases
    from cnnfd.files import OutputFolder
    from cnnfd.surrogate.model import Model

CASES = "cases.csv"


@dataclass(frozen=True, config=SETTINGS)
class Suggest(StudySettings):
    """Choose the next CFD cases to run, so as to cut the model's uncertainty most. Writes cases.csv."""

    _: KW_ONLY
    count: Annotated[int, Field(ge=1, le=1000)] = 10
    """How many cases to choose."""
    candidates: CasesSource | None = None
    """Where the model will be used, and so where to choose: a case table, or a sampling plan (YAML).
    In Python, also a frame, a mapping or an array. Default: the training ranges, short of the limit line."""
    seed: NonNegativeInt = 0
    """Decides the candidates."""


def check(settings: Suggest) -> tuple[Model, Cases | None, OutputFolder | None]:
    """Reads and checks the inputs. Returns the model, and the candidates and the output folder if there are any."""
    from cnnfd.data.sampling import is_sampling_plan, read_space
    from cnnfd.data.yaml_file import source_name
    from cnnfd.studies.suggestion import MOST_CANDIDATES

    model = load_model(settings.model)
    table, source = settings.candidates, source_name(settings.candidates, "the candidates")
    if is_sampling_plan(table):
        table = read_space(table, "cases", MOST_CANDIDATES, source).cases()
    candidates = None if table is None else model.read(table, source)
    return model, candidates, output_folder(settings, [CASES])


def run(settings: Suggest) -> pl.DataFrame:
    """Returns the table of suggested cases. It also writes it if there is an output."""
    from cnnfd.data.table import write_csv
    from cnnfd.data.yaml_file import source_name
    from cnnfd.studies.suggestion import suggest_cases

    model, candidates, folder = check(settings)
    source = source_name(settings.candidates, "the candidates")
    cases = suggest_cases(model, settings.count, settings.seed, candidates, source)
    if folder:
        folder.claim(study_record(settings, model))
        write_csv(folder.path / CASES, cases)
    return cases


def show(settings: Suggest, cases: pl.DataFrame) -> None:
    """Prints where the cases are, and how much they should help."""
    from cnnfd.studies.suggestion import UNCERTAINTY_LEFT
    from cnnfd.workflow import terminal

    assert settings.output
    terminal.say(
        f"Wrote {settings.output / CASES}, with the most useful case first. The model expects these cases to leave "
        f"{cases[UNCERTAINTY_LEFT][-1]:.0%} of its uncertainty in efficiency."
    )


suggest = Job(Suggest, show, run=run, check=check, check_early=check_yaml_files)
