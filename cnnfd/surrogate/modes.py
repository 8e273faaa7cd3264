"""Proper orthogonal decomposition of one plane's shapes."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from cnnfd.surrogate.layout import Layout

MOST_MODES = 48  # what the rest would add is in the held-out errors, and so in the intervals


@dataclass(frozen=True)
class Modes:
    """Call it with coefficients (case, mode) for the shapes (case, variable, span, pitch) that they stand for."""

    mean: np.ndarray  # (variable, span, pitch)
    vectors: np.ndarray  # (mode, variable, span, pitch)

    @classmethod
    def fit(cls, shapes: np.ndarray, most: int = MOST_MODES) -> tuple["Modes", np.ndarray]:
        """The modes of `shapes` (case, variable, span, pitch), and each case's coefficients (case, mode)."""
        mean = shapes.mean(axis=0, dtype=float).astype(shapes.dtype)
        deviations = shapes - mean
        # Each variable gets an equal say, unless all that it holds is round-off.
        scale = np.sqrt((deviations**2).mean(axis=(0, 2, 3), keepdims=True)) + np.float32(1e-5)
        flat = (deviations / scale).reshape(len(shapes), -1)
        is_tall = len(flat) > flat.shape[1]  # the smaller of the two Gram matrices has the same energies
        gram = (flat.T @ flat if is_tall else flat @ flat.T).astype(float)
        energies, bases = eigh(gram, subset_by_index=(max(len(gram) - most, 0), len(gram) - 1))
        kept = np.flatnonzero(energies >= max(1e-6 * energies[-1], 1e-30))[::-1]
        coefficients = flat @ bases[:, kept] if is_tall else bases[:, kept] * np.sqrt(energies[kept])
        vectors = np.tensordot((coefficients / energies[kept]).T.astype(shapes.dtype), deviations, axes=1)
        return cls(mean, vectors), coefficients

    def __call__(self, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean + np.tensordot(coefficients.astype(self.vectors.dtype), self.vectors, axes=1))


MODES_LAYOUT = Layout(Modes, mean="mean", vectors="vectors")
