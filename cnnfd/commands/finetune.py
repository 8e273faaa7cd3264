"""The job `finetune`, which adapts a model to new cases."""

from __future__ import annotations

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic.dataclasses import dataclass

from cnnfd.batch.ranks import Launch
from cnnfd.commands import train
from cnnfd.errors import InputError
from cnnfd.surrogate.registry import registration
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.surrogate.model import Model


@dataclass(frozen=True, config=SETTINGS)
class Finetune(train.Fitting):
    """Adapt a model to new cases, of the same machine or of another with other rows, inputs and grid.

    The new model's intervals and trusted range come from the new data. For the same machine, a baseline that you named
    before is kept, unless the new data has one of its own.
    """

    model: Path
    """The earlier model's folder. Its method and recipe carry over."""
    data: Path
    """The dataset."""
    _: KW_ONLY
    map: tuple[str, ...] = ()
    """Overrides of which earlier row or input a new one starts from, as NEW=EARLIER, or NEW=none for an input."""

    def __post_init__(self) -> None:
        train.Fitting.__post_init__(self)
        for pair in self.map:
            if pair.count("=") != 1:
                raise ValueError(f"--map takes NEW=EARLIER, such as R2=R3, not '{pair}'")


def check(settings: Finetune) -> train.Checked:
    """Refuses a run that cannot start."""
    from cnnfd.surrogate.model import Model

    if settings.model.resolve() == settings.output.resolve():
        raise InputError(f"{settings.output}: that is the earlier model. Choose another output")
    earlier = Model.load(settings.model)
    method, recipe = earlier.record["method"], earlier.record["recipe"]
    if not registration(method).can_finetune:
        raise InputError(
            f"{settings.model}: its method, {method}, cannot start from an earlier model. Use 'cnnfd train'"
        )
    if not earlier.is_network and settings.has_network_options:
        raise InputError(f"{settings.model}: it is a {method} model. Remove --epochs, --batch-size and --device")
    return train.planned(
        settings, (settings.data,), earlier, method=method, recipe=recipe, mapping=train.pairs(settings.map)
    )


def run(settings: Finetune) -> Model:
    """Says how the machines correspond, and trains."""
    from cnnfd.surrogate.storage import MODEL_FILE
    from cnnfd.workflow import terminal

    checked = check(settings)
    assert checked.plan.correspondence
    terminal.note("\n  ".join([f"Starting from {settings.model}:", *checked.plan.correspondence.lines]))
    return train.fit(settings, checked, [settings.model / MODEL_FILE, settings.data])


def launch(settings: Finetune) -> Launch:
    """How ranks share the job. A model that an earlier step is still to write may be a network."""
    from cnnfd.surrogate.storage import stored_record

    method = stored_record(settings.model).get("method")
    return "torch" if method is None or registration(method).is_network else "single"


def show(settings: Finetune, model: Model) -> None:
    """Prints what `train` does, and whether the earlier model helped."""
    from cnnfd.workflow import terminal

    train.show(settings, model)
    ratio = model.record["error_over_scratch"]
    if ratio > 1:
        terminal.warn(
            f"Training from scratch does better: this model's errors are {ratio:.2f} times modal's "
            "on the same cases. Use 'cnnfd train'."
        )
    else:
        terminal.say(f"Its errors are {ratio:.2f} times those of modal trained from scratch on the same cases.")


finetune = Job(Finetune, show, run=run, check=check, launch=launch)
