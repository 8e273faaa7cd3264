"""Job files, and the stages that they become: each a list of elements that can run side by side."""

import os
import re
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

import cnnfd
from cnnfd.batch.ranks import Launch
from cnnfd.batch.script import Request
from cnnfd.batch.site import Queue, Resources, Site
from cnnfd.errors import InputError, did_you_mean, listing
from cnnfd.files import digest, home_expanded
from cnnfd.schema import Listed, Section, listed
from cnnfd.workflow.job import Job

MOST_ELEMENTS = 10_000
GATHER = -1


def _plain(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,49}", name):
        raise ValueError("a step's name is up to 50 letters, digits, hyphens and underscores")
    return name


class Step(Section):
    """Its other keys are the job's settings."""

    model_config = ConfigDict(extra="allow")
    job: str
    name: Annotated[str, AfterValidator(_plain)] | None = None
    after: Listed[str] = ()
    sweep: dict[str, Annotated[Listed[str], Field(min_length=1)]] = Field(default_factory=dict)
    resources: Resources = Field(default_factory=Resources)


class JobFile(Section):
    output: Path | None = None
    steps: tuple[Step, ...] = Field(min_length=1, max_length=200)

    @model_validator(mode="before")
    @classmethod
    def _one_step(cls, content: Any) -> Any:
        return {"output": ".", "steps": [content]} if isinstance(content, dict) and "job" in content else content

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [step.name.lower() for step in self.steps if step.name]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two steps are named '{repeated[0]}': rename one")
        return self


@dataclass(frozen=True)
class Element:
    label: str
    settings: Any
    shard: int = 0  # or GATHER
    shards: int = 1

    @property
    def key(self) -> str:
        return digest(version("cnnfd"), asdict(self.settings) | {"overwrite": None}, self.shard, self.shards)

    @property
    def inputs(self) -> list[Path]:
        values = [value for name, value in vars(self.settings).items() if name != "output"]
        return [path for value in values for path in listed(value) if isinstance(path, Path)]

    @property
    def is_shard(self) -> bool:
        return self.shards > 1 and self.shard != GATHER


@dataclass(frozen=True)
class Stage:
    job: Job[..., Any]
    request: Request
    elements: list[Element]
    needs: list[str]  # stages that must succeed first
    gathers: str | None = None  # a stage that must only have ended

    @property
    def name(self) -> str:
        return self.request.name


def job_named(name: str) -> Job[..., Any]:
    names = [job for job in cnnfd.JOBS if getattr(cnnfd, job).check]
    if name not in names:
        raise InputError(
            f"'{name}' is no job that a step can run. Use one of {listing(names, 20)}.{did_you_mean(name, names)}"
        )
    job: Job[..., Any] = getattr(cnnfd, name)
    return job


def stages_of(steps: tuple[Step, ...], site: Site, base: Path, output: Path) -> list[Stage]:
    """Outputs go under `output`. An input is an earlier step's output if spelt as one, and else is under `base`."""
    stages: list[Stage] = []
    written: dict[Path, Path] = {}  # as spelt, and where
    names = [step.name for step in steps]
    for number, step in enumerate(steps, start=1):
        is_unique = sum(step.job == (other.name or other.job) for other in steps) == 1
        name = step.name or (step.job if is_unique else f"{step.job}-{number}")
        try:
            job, elements = job_named(step.job), []
            if step.name is None and name in names:
                raise InputError("another step has its name. Give it a 'name'")
            for label, given in _swept(step):
                tuples = [
                    key for key, field in job.fields.items() if getattr(field.annotation, "__origin__", None) is tuple
                ]
                settings = job.checked(**given | {key: listed(given[key]) for key in tuples if key in given})
                job.require_files(settings)
                elements.append((settings.output, Element(label, _located(settings, written, base, output))))
            for spelt, element in elements:
                if element.settings.output in written.values():
                    raise InputError(f"{spelt} is written twice. Give each its own output; a sweep's can hold {{KEY}}")
                written[spelt] = element.settings.output
            stages += _staged(job, name, [element for _, element in elements], step, site, stages)
        except InputError as error:
            raise InputError(f"step {number} ({name}): {error}") from None
    return stages


def _swept(step: Step) -> list[tuple[str, dict[str, Any]]]:
    """Each combination's label and settings. A key is a setting, or only a name to put in for {KEY}."""
    given, count = step.model_extra or {}, 1
    for key, values in step.sweep.items():
        count *= len(values)
        if key in given:
            raise InputError(f"'{key}' is both swept and set. Remove one")
        if key not in job_named(step.job).fields and f"{{{key}}}" not in str(given):
            raise InputError(f"the sweep's '{key}' is no setting, and no {{{key}}} uses it. Correct or remove it")
    if count > MOST_ELEMENTS:
        raise InputError(f"the sweep has {count} combinations, and the limit is {MOST_ELEMENTS}")
    combinations = []
    for values in product(*step.sweep.values()):
        chosen = dict(zip(step.sweep, values, strict=True))
        own = {key: value for key, value in chosen.items() if key in job_named(step.job).fields}
        label = " ".join(f"{key}={value}" for key, value in chosen.items())
        combinations.append((label, {key: _filled(value, chosen) for key, value in given.items()} | own))
    return combinations


def _filled(value: Any, chosen: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_filled(item, chosen) for item in value]
    return (
        re.sub(r"\{(\w+)\}", lambda found: chosen.get(found[1], found[0]), value) if isinstance(value, str) else value
    )


def _located(settings: Any, written: dict[Path, Path], base: Path, output: Path) -> Any:
    def place(value: Any, folder: Path | None = None) -> Any:
        if isinstance(value, tuple):
            return tuple(map(place, value))
        if not isinstance(value, Path):
            return value
        folder = folder or (output if any(value.is_relative_to(spelt) for spelt in written) else base)
        path = folder / home_expanded(value)
        # Behind a link, '..' leads elsewhere than the spelling suggests.
        return Path(os.path.realpath(path.parent), path.name).resolve() if ".." in path.parts else path

    places = {field.name: place(getattr(settings, field.name)) for field in fields(settings)}
    return replace(settings, **places | {"output": place(settings.output, output)})


def _staged(
    job: Job[..., Any], name: str, elements: list[Element], step: Step, site: Site, earlier: list[Stage]
) -> list[Stage]:
    launches = {job.launch(element.settings) for element in elements}
    launch = "torch" if "torch" in launches else min(launches)
    resources = site.resources_for([job.__name__, *["unet"] * (launch == "torch")], step.resources)
    resources = _reconciled(resources, step.resources.model_fields_set, launch, bool(job.plan) and len(elements) == 1)
    _check_resources(job, elements, resources)
    if resources.gpus and launch == "torch":  # a GPU that was asked for and does not work is an error
        elements = [
            replace(e, settings=replace(e.settings, device="cuda"))
            if job.launch(e.settings) == "torch" and e.settings.device == "auto"
            else e
            for e in elements
        ]
    last = {stage.gathers or stage.name: stage.name for stage in earlier}
    for other in step.after:
        if other not in last:
            raise InputError(f"'after' names '{other}', which is no earlier step.{did_you_mean(other, last)}")
    needs = [last[other] for other in step.after] + [
        stage.name
        for stage in earlier
        if stage.name in last.values()
        and any(
            path.is_relative_to(made.settings.output) for made in stage.elements for e in elements for path in e.inputs
        )
    ]
    request = Request(name, resources, launch, resumes=bool(job.plan) or launch == "torch")
    shards = min(resources.shards, site.array_size)
    if shards == 1:
        return [Stage(job, request, elements, needs)]
    (element,) = elements
    gathering = resources.model_copy(update={"nodes": 1, "ranks": None, "gpus": 0})
    if resources.gpus:  # a GPU partition may take no job without one
        gathering = gathering.model_copy(
            update={key: getattr(site.resources_for([], Resources()), key) for key in Queue.model_fields}
        )
    return [
        Stage(job, request, [Element(f"shard {n}", element.settings, n, shards) for n in range(shards)], needs),
        Stage(
            job,
            Request(f"{name}.gather", gathering, "host" if launch == "host" else "single", False),
            [Element("", element.settings, GATHER, shards)],
            needs,
            name,
        ),
    ]


def _reconciled(resources: Resources, own: set[str], launch: Launch, can_shard: bool) -> Resources:
    """Where a step's `own` keys and the site's cannot both hold, the site's give way."""
    changes: dict[str, int | None] = {}
    if "shards" not in own and (not can_shard or (launch == "mpi" and own & {"nodes", "ranks"})):
        changes["shards"] = 1
    if launch == "mpi" and "shards" in own and not own & {"nodes", "ranks"}:
        changes |= {"nodes": 1, "ranks": None}
    if launch == "torch" and resources.gpus:
        if "ranks" not in own:
            changes["ranks"] = resources.gpus * resources.nodes
        elif "gpus" not in own:
            changes["gpus"] = min(resources.gpus, resources.tasks // resources.nodes)
    return resources.model_copy(update=changes)


def _check_resources(job: Job[..., Any], elements: list[Element], resources: Resources) -> None:
    if resources.tasks % resources.nodes:
        raise InputError(f"{resources.tasks} ranks do not divide among {resources.nodes} nodes. Change one of them")
    for element in elements:
        launch = job.launch(element.settings)
        if launch != "host":
            job.check_ranks(element.settings, resources.tasks)
        if launch == "torch" and 0 < resources.gpus != resources.tasks // resources.nodes:
            raise InputError(f"the network trains on one GPU a rank. Set ranks to {resources.gpus * resources.nodes}")
    if resources.shards > 1:
        if job.plan is None or len(elements) > 1:
            raise InputError(f"{'a sweep' if job.plan else job.__name__} cannot be split into shards. Remove 'shards'")
        if resources.tasks > 1 and launch != "host":
            raise InputError("work is shared either by ranks or by shards. Ask for one of them")
