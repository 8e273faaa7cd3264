"""A site profile: what a cluster needs to be told, apart from the science. docs/cluster.md lists the keys."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from cnnfd.files import home_expanded
from cnnfd.schema import Section

# What cnnfd sets itself, and would break if it were changed.
OURS = "array chdir comment dependency error hold kill-on-invalid-dep ntasks ntasks-per-node output signal wrap"


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be one line of text")
    return text


def _minutes(value: Any) -> Any:
    """SLURM reads 2:30 as two and a half minutes, which is seldom meant, so that form is refused."""
    if not isinstance(value, str) or value.strip().isdecimal():
        return value
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", value.strip())):
        raise ValueError("give minutes, HH:MM:SS or D-HH:MM:SS")
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return (days * 24 + hours) * 60 + minutes + (seconds > 0)


def _memory(text: str) -> str:
    if not (parts := re.fullmatch(r"(\d+) ?([MGT])i?B?", text.upper().replace("IB", "B"))):
        raise ValueError("give a whole number with its unit, such as 16G")
    return "".join(parts.groups())


Word = Annotated[str, AfterValidator(_one_line)]


class Queue(Section):
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None


class Resources(Queue):
    nodes: PositiveInt = 1
    ranks: PositiveInt | None = None  # in all; by default one a node
    cpus: PositiveInt = 1  # for each rank
    gpus: int = Field(default=0, ge=0)  # on each node
    gpu_type: Word | None = None
    memory: Annotated[str, AfterValidator(_memory)] | None = None  # on each node
    time: Annotated[PositiveInt, BeforeValidator(_minutes)] = 60  # minutes
    shards: PositiveInt = 1

    @property
    def tasks(self) -> int:
        return self.ranks or self.nodes


class Site(Queue):
    gpu_partition: Word | None = None  # for steps that ask for GPUs and name no partition
    modules: tuple[Word, ...] = ()
    setup: tuple[str, ...] = ()  # lines of shell
    image: Path | None = None
    apptainer: Word = "apptainer"
    apptainer_options: tuple[Word, ...] = ()
    binds: tuple[Path, ...] = ()
    python: Path | None = None  # for what runs outside the image
    mpi: Word = "pmi2"
    array_size: PositiveInt = 1000
    array_throttle: PositiveInt = 100
    requeues: int = Field(default=10, ge=0)
    sbatch: dict[Annotated[str, Field(pattern=r"^[a-z][a-z-]*$")], Word] = Field(default_factory=dict)
    resources: dict[str, Resources] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _leaves_ours_alone(self) -> Self:
        if taken := set(self.sbatch) & set(OURS.split()):
            raise ValueError(f"cnnfd sets --{min(taken)} itself: remove it from 'sbatch'")
        return self

    def resources_for(self, kinds: list[str], own: Resources) -> Resources:
        """Each later kind's entry overrides the earlier ones, and a step's own overrides them all."""
        layers = [self.resources.get(kind, Resources()) for kind in ("default", *kinds)] + [own]
        chosen = {name: getattr(self, name) for name in Queue.model_fields}
        for layer in layers:
            chosen |= {name: getattr(layer, name) for name in layer.model_fields_set}
        if chosen.get("gpus") and self.gpu_partition and not any(layer.partition for layer in layers[1:]):
            chosen["partition"] = self.gpu_partition
        return Resources(**chosen)

    def anchored(self, folder: Path) -> "Site":
        """With paths that were relative to the profile made absolute."""

        def absolute(path: Path | None) -> Path | None:
            return path and (folder / home_expanded(path)).absolute()

        paths = {"image": absolute(self.image), "python": absolute(self.python)}
        return self.model_copy(update=paths | {"binds": tuple(map(absolute, self.binds))})
