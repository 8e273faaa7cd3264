"""Ridge regression, with the penalty that leave-one-out error prefers."""

from dataclasses import dataclass

import numpy as np

from cnnfd.surrogate.layout import Layout

PENALTIES = np.logspace(-8, 1, 19)  # per case, for features of unit variance


@dataclass(frozen=True)
class Ridge:
    """A linear function of the features. Call it with features (case, feature) for its values (case, ...)."""

    intercept: np.ndarray  # (...)
    slopes: np.ndarray  # (feature, ...)

    @classmethod
    def fit(cls, features: np.ndarray, targets: np.ndarray) -> "Ridge":
        """Fits `targets` (case, ...) to `features` (case, feature). One penalty serves all, so scale them alike."""
        count = len(features)
        centre, mean = features.mean(axis=0), targets.mean(axis=0, dtype=float)
        flat = (targets - mean.astype(targets.dtype)).reshape(count, -1)
        left, singular, right = np.linalg.svd(features - centre, full_matrices=False)
        # Errors depend on the targets only through their Gram matrix, whose root is never wider than tall.
        compact = flat
        if flat.shape[1] > count:
            energies, vectors = np.linalg.eigh((flat @ flat.T).astype(float))
            compact = vectors * np.sqrt(energies.clip(0))

        def left_out_error(penalty: float) -> float:
            kept = left * (singular**2 / (singular**2 + penalty))
            leverage = (kept * left).sum(axis=1) + 1 / count
            return float((((compact - kept @ (left.T @ compact)) / (1 - leverage)[:, None]) ** 2).sum())

        penalty = min(PENALTIES * count, key=left_out_error)
        solver = (right.T * (singular / (singular**2 + penalty))) @ left.T
        slopes = (solver.astype(flat.dtype) @ flat).reshape(-1, *mean.shape)
        return cls(mean - np.tensordot(centre, slopes, axes=1), slopes)

    @classmethod
    def standardised(cls, features: np.ndarray, targets: np.ndarray) -> "Ridge":
        """Fits the targets after `standard_scale` has given each a mean of zero and a variance of one."""
        mean, scale = standard_scale(targets)
        return cls.fit(features, (targets - mean) / scale)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self.intercept + np.tensordot(features, self.slopes, axes=1))


RIDGE_LAYOUT = Layout(Ridge, intercept="intercept", slopes="slopes")


def standard_scale(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of `values` (case, ...) over the cases. A constant gets a scale of one."""
    mean, deviation = values.mean(axis=0), values.std(axis=0)
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, 1.0)
