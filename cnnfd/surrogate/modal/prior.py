"""An earlier model as the prior mean: the new one learns only what that leaves unexplained."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Guess(NamedTuple):
    """A modal model's answer in its own terms."""

    codes: np.ndarray  # (case, part, plane)
    shapes: np.ndarray | None = None  # (case, variable, plane, span, pitch)
    field_spread: np.ndarray | None = None


@dataclass(frozen=True)
class Blend:
    """How far the earlier model's variations are followed: by least squares, so a poor one is not."""

    mean: np.ndarray
    weight: np.ndarray

    @classmethod
    def fit(cls, guess: np.ndarray, target: np.ndarray, pooled: tuple[int, ...] = ()) -> "Blend":
        """Arrays are (case, ...), and the axes in `pooled` share a weight."""
        mean, axes = guess.mean(axis=0), (0, *pooled)
        change, wanted = guess - mean, target - target.mean(axis=0)
        size = (change * change).sum(axis=axes, keepdims=True)[0]
        varies = size > 1e-10 * (guess * guess).sum(axis=axes, keepdims=True)[0]
        weight = np.divide(
            (change * wanted).sum(axis=axes, keepdims=True)[0], size, out=np.zeros_like(size), where=varies
        )
        return cls(mean, weight.clip(0))

    def __call__(self, guess: np.ndarray) -> np.ndarray:
        return np.asarray(self.weight * (guess - self.mean))


@dataclass(frozen=True)
class Blends:
    loss: Blend
    codes: Blend
    profiles: Blend
    wakes: Blend  # apart from the profiles: another machine's lie elsewhere on the pitch

    def shapes(self, guess: np.ndarray) -> np.ndarray:
        profiles, wakes = separated(guess)
        return np.asarray(self.profiles(profiles) + self.wakes(wakes))


def separated(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    profiles = shapes.mean(axis=-1, keepdims=True)
    return profiles, shapes - profiles
