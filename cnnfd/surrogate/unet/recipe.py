"""Every choice that defines a network and its training. docs/methods.md says which are the paper's."""

from dataclasses import dataclass, replace
from typing import Literal

from cnnfd.surrogate.options import Options

CHECKPOINT, HISTORY = "checkpoint.safetensors", "history.csv"  # what training keeps in the model's folder


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The hyperparameters. They are stored with a model under these names."""

    patch: int  # each cell of the U-Net's finest level covers this many cells of the grid in span, and in pitch
    width: int  # channels at that level
    growth: float  # their factor from one level to the next
    smallest_side: int  # levels are added while the grid's shorter side can halve and stay this long
    plane_kernel: int  # how many planes the double blocks see at once
    passes: int  # through the U-Net, each taking the fields of the one before: the paper's inner loops
    normalisation: Literal["batch", "plane"]
    guided: bool
    """False: learn min-max scaled fields. True: learn shapes as deviations from the baseline's, with a
    linear path, conditioning at every level, position channels and a head for the plane integrals."""
    huber_threshold: float  # in scaled units
    learning_rate: float
    weight_decay: float
    largest_gradient: float | None  # the norm that a step's gradient is clipped to
    batch_size: int
    epochs: int  # at most
    halve_after: int | None  # epochs without progress that halve the learning rate; None is a cosine schedule
    stop_after: int | None  # epochs without progress that end the training


RECIPES = {
    "paper": Recipe(
        patch=1,
        width=12,
        growth=2,
        smallest_side=2,
        plane_kernel=3,
        passes=4,
        normalisation="batch",
        guided=False,
        huber_threshold=1.0,
        learning_rate=0.01,
        weight_decay=0.01,
        largest_gradient=None,
        batch_size=20,
        epochs=500,
        halve_after=20,
        stop_after=50,
    ),
    "default": Recipe(
        patch=2,
        width=16,
        growth=1.5,
        smallest_side=4,
        plane_kernel=1,
        passes=2,
        normalisation="plane",
        guided=True,
        huber_threshold=1.0,
        learning_rate=0.002,
        weight_decay=0.05,
        largest_gradient=1.0,
        batch_size=4,
        epochs=100,
        halve_after=None,
        stop_after=None,
    ),
}


def recipe_for(options: Options) -> Recipe:
    """The recipe that the options name, with any epochs and batch size that they give."""
    recipe = RECIPES[options.recipe]
    return replace(recipe, epochs=options.epochs or recipe.epochs, batch_size=options.batch_size or recipe.batch_size)
