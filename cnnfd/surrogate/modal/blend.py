"""An earlier model as the prior mean: the new one learns only what that leaves unexplained.

Its answer is taken in two parts, each with its own weight: the map of a central build, and what the case's build
changes. Maps differ from machine to machine, and are cheap to learn. Builds act alike, and are dear.
"""

from dataclasses import dataclass

import numpy as np

from cnnfd.surrogate.layout import Arrays, Layout, nested, part

DOUBT = 0.2  # prior standard deviation of a weight about one
# What a blend misses is systematic, so all the cases together count as only so many: of a number, and of a field.
WITNESSES, FIELD_WITNESSES = 8, 1000


@dataclass(frozen=True)
class Blend:
    """How far the earlier model's variations are followed: by least squares, so a poor one is not.

    A guess is (2, case, ...): for the central build, and for the case's own.
    """

    mean: np.ndarray  # (2, 1, ...), like the weight
    weight: np.ndarray

    @classmethod
    def fit(cls, guess: np.ndarray, target: np.ndarray, operating: np.ndarray, pooled: tuple[int, ...] = ()) -> "Blend":
        """The target's axes in `pooled` share a weight. A trend with `operating` (case, feature) earns none."""
        parts, known = _map_and_change(guess), np.column_stack([np.ones(len(target)), operating])
        trend = (known @ np.linalg.pinv(known, 1e-6)).astype(target.dtype)
        left = [one - np.tensordot(trend, one, axes=1) for one in (*parts, target)]
        sums = [[(a * b).sum(axis=(0, *pooled), keepdims=True, dtype=float) for a in left] for b in left]
        products = np.moveaxis(np.array(sums), (0, 1), (-2, -1))
        gram, moment, total = products[..., :2, :2], products[..., :2, 2:], products[..., 2:, 2:]
        missed = (total - moment.mT @ np.linalg.pinv(gram, 1e-9, hermitian=True) @ moment).clip(0)
        penalty = missed / ((FIELD_WITNESSES if pooled else WITNESSES) * DOUBT**2) + 1e-9 * total + 1e-300
        weight = np.linalg.solve(gram + penalty * np.eye(2), moment + penalty)[..., 0]
        return cls(parts.mean(axis=1, keepdims=True), np.moveaxis(weight, -1, 0).clip(0).astype(target.dtype))

    def __call__(self, guess: np.ndarray) -> np.ndarray:
        return np.asarray((self.weight * (_map_and_change(guess) - self.mean)).sum(axis=0))


BLEND_LAYOUT = Layout(Blend, mean="mean", weight="weight")


@dataclass(frozen=True)
class ShapeBlend:
    """A blend of shapes. Wakes are weighed apart from profiles, since another machine's lie elsewhere on the pitch."""

    profiles: Blend
    wakes: Blend

    @classmethod
    def fit(cls, guess: np.ndarray, shapes: np.ndarray, operating: np.ndarray) -> "ShapeBlend":
        """As `Blend.fit`, with one weight for each variable on each plane."""
        pairs = zip(_separated(guess), _separated(shapes), strict=True)
        return cls(*(Blend.fit(*pair, operating, pooled=(3, 4)) for pair in pairs))

    def __call__(self, guess: np.ndarray) -> np.ndarray:
        profiles, wakes = _separated(guess)
        return np.asarray(self.profiles(profiles) + self.wakes(wakes))

    def arrays(self) -> Arrays:
        """As they are stored."""
        return nested(profiles=BLEND_LAYOUT.pack(self.profiles), wakes=BLEND_LAYOUT.pack(self.wakes))

    @classmethod
    def restore(cls, arrays: Arrays) -> "ShapeBlend":
        """Undoes `arrays`."""
        return cls(BLEND_LAYOUT.unpack(part(arrays, "profiles")), BLEND_LAYOUT.unpack(part(arrays, "wakes")))


def _separated(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    profiles = shapes.mean(axis=-1, keepdims=True)
    return profiles, shapes - profiles


def _map_and_change(guess: np.ndarray) -> np.ndarray:
    return np.stack([guess[0], guess[1] - guess[0]])
