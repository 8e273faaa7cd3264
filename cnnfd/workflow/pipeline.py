"""A job file as the user writes it: a pipeline of steps, each of which may sweep over some settings."""

import math
import re
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from cnnfd.batch.site import Resources
from cnnfd.errors import InputError
from cnnfd.schema import Listed, Section

MOST_COMBINATIONS = 10_000  # of one sweep


def _check_step_name(name: str) -> str:
    # The name becomes that of a folder and of a SLURM job.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}", name):
        raise ValueError("a step's name may have up to 50 letters, digits, hyphens and underscores")
    return name


class Step(Section):
    """One entry of a job file. Any key that is not listed here is a setting of its job."""

    model_config = ConfigDict(extra="allow")
    job: str
    name: Annotated[str, AfterValidator(_check_step_name)] | None = None
    after: Listed[str] = ()
    sweep: dict[str, Annotated[Listed[str], Field(min_length=1)]] = Field(default_factory=dict)
    resources: Resources = Field(default_factory=Resources)


class JobFile(Section):
    """The content of a job file: its steps in order, and the folder for their outputs."""

    output: Path | None = None
    steps: tuple[Step, ...] = Field(min_length=1, max_length=200)

    @model_validator(mode="before")
    @classmethod
    def _accept_one_step_without_a_list(cls, content: Any) -> Any:
        if isinstance(content, dict) and "job" in content:
            return {"output": ".", "steps": [content]}
        return content

    @model_validator(mode="after")
    def _check_names_are_distinct(self) -> Self:
        names = [step.name.lower() for step in self.steps if step.name]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"two steps are named '{name}': rename one")
        return self


def expand_sweep(step: Step, setting_names: Collection[str]) -> list[tuple[str, dict[str, Any]]]:
    """Returns a label, such as "seed=1", and the settings for each combination of a step's sweep.

    A key of the sweep is either one of the job's `setting_names`, or only a name to put in for {KEY} in other
    settings. A step without a sweep has one combination, whose label is empty.
    """
    given = step.model_extra or {}
    for key in step.sweep:
        placeholder = "{" + key + "}"
        if key in given:
            raise InputError(f"'{key}' is both in the sweep and among the step's settings. Remove one of them")
        if key not in setting_names and placeholder not in str(given):
            raise InputError(
                f"the sweep's '{key}' is not a setting, and no setting contains {placeholder}. Correct or remove it"
            )
    count = math.prod(len(values) for values in step.sweep.values())
    if count > MOST_COMBINATIONS:
        raise InputError(f"the sweep has {count} combinations, and the limit is {MOST_COMBINATIONS}. Give fewer values")

    combinations = []
    for values in product(*step.sweep.values()):
        chosen = dict(zip(step.sweep, values, strict=True))
        label = " ".join(f"{key}={value}" for key, value in chosen.items())
        settings = {key: _fill_placeholders(value, chosen) for key, value in given.items()}
        settings |= {key: value for key, value in chosen.items() if key in setting_names}
        combinations.append((label, settings))
    return combinations


def _fill_placeholders(value: Any, chosen: dict[str, str]) -> Any:
    """Replaces each {KEY} of the sweep. Other braces stay, since a solver's command has placeholders of its own."""
    if isinstance(value, list):
        return [_fill_placeholders(item, chosen) for item in value]
    if isinstance(value, str):
        return re.sub(r"\{(\w+)\}", lambda found: chosen.get(found[1], found[0]), value)
    return value
