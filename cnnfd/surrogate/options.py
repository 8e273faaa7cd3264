"""The user's choices for a training run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Whatever decides the model, besides the data. `commands/train.py` describes each."""

    method: str = "modal"
    recipe: str = "default"
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    baseline: str | None = None
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    exit_flow: bool = False
    mapping: tuple[tuple[str, str], ...] = ()  # new rows and inputs, each with the earlier one that it starts from
    roles: tuple[tuple[str, str], ...] = ()  # inputs, each with what the user says that it is
