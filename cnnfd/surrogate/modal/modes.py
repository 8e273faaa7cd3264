"""Proper orthogonal decomposition of one plane's shapes, by the method of snapshots."""

from dataclasses import dataclass

import numpy as np

MOST_MODES = 48  # what the rest would add is in the held-out errors, and so in the intervals


@dataclass(frozen=True)
class Modes:
    mean: np.ndarray  # (variable, span, pitch)
    vectors: np.ndarray  # (mode, variable, span, pitch)

    @classmethod
    def fit(cls, shapes: np.ndarray) -> tuple["Modes", np.ndarray]:
        """The modes of `shapes` (case, variable, span, pitch), and each case's coefficients (case, mode)."""
        mean = shapes.mean(axis=0, dtype=float).astype(shapes.dtype)
        deviations = shapes - mean
        # Each variable gets an equal say, unless all that it holds is round-off.
        scale = np.sqrt((deviations**2).mean(axis=(0, 2, 3), keepdims=True)) + np.float32(1e-5)
        flat = (deviations / scale).reshape(len(shapes), -1)
        energies, mixtures = np.linalg.eigh((flat @ flat.T).astype(float))
        kept = np.flatnonzero(energies >= max(1e-6 * energies[-1], 1e-30))[::-1][:MOST_MODES]
        size = np.sqrt(energies[kept])
        vectors = np.tensordot((mixtures[:, kept] / size).T.astype(shapes.dtype), deviations, axes=1)
        return cls(mean, vectors), mixtures[:, kept] * size

    def __call__(self, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean + np.tensordot(coefficients.astype(self.vectors.dtype), self.vectors, axes=1))
