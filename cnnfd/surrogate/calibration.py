"""90 % intervals from held-out errors, for each reported quantity on its own.

    half-width = width (of this quantity, at this place) x spread (of this case)

A method's spread only ranks cases. The width is the held-out errors' rms in units of that spread, times the
quantile that makes 90 % of them fit. So efficiency's interval owes nothing to those of Pt and Tt.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from cnnfd.aero.performance import OVERALL
from cnnfd.surrogate.method import Arrays, nested, part
from cnnfd.surrogate.quantities import Key, Quantities, from_arrays, joined, taken, to_arrays

COVERAGE = 0.9
FEW_CASES = 19  # below this the sample quantile is unsteady, and Student's t sets a floor
NO_ANSWER = 1e12  # the error of a held-out prediction that is no number, as an unconverged network gives
MOST_SCORES = 100_000


@dataclass(frozen=True)
class Uncalibrated:
    values: Quantities
    spread: Quantities  # broadcasts against the values
    scatter: Quantities  # standard deviation across an iterative method's passes; else empty

    @classmethod
    def join(cls, parts: list["Uncalibrated"]) -> "Uncalibrated":
        return cls(*(joined([getattr(one, name) for one in parts]) for name in ("values", "spread", "scatter")))

    def take(self, rows: np.ndarray) -> "Uncalibrated":
        return Uncalibrated(taken(self.values, rows), taken(self.spread, rows), taken(self.scatter, rows))


@dataclass(frozen=True)
class Calibration:
    widths: Quantities  # without the case axis
    usual_scatter: Quantities
    correlation: np.ndarray  # of the overall quantities' errors, in the order of OVERALL

    @classmethod
    def fit(cls, held_out: Uncalibrated, truth: Quantities) -> "Calibration":
        usual = {key: _rms(scatter / held_out.spread[key]) for key, scatter in held_out.scatter.items()}
        calibration = cls({}, usual, np.eye(len(OVERALL)))
        scaled = {}
        for key, values in held_out.values.items():
            errors = (values - truth[key]) / calibration._spread(held_out, key)
            calibration.widths[key] = _width(errors)
            if key[0] == "overall":
                scaled[key[1]] = (finite := np.where(np.isfinite(errors), errors, 0)) / (np.linalg.norm(finite) or 1)
        if scaled:
            columns = np.stack([scaled[name] for name in OVERALL], axis=1)
            calibration.correlation[:] = np.where(calibration.correlation, 1, columns.T @ columns)
        return calibration

    def margins(self, predicted: Uncalibrated) -> Quantities:
        """The intervals' half-widths."""
        return {key: self.widths[key] * self._spread(predicted, key) for key in predicted.values}

    def _spread(self, predicted: Uncalibrated, key: Key) -> np.ndarray:
        spread = predicted.spread[key]
        if key not in self.usual_scatter:
            return spread
        # Passes that agree may still be wrong together, so their scatter decides only half of the variance.
        usual = self.usual_scatter[key]
        relative = np.divide(predicted.scatter[key], usual, out=spread * np.ones_like(usual), where=usual > 0)
        return np.asarray(np.sqrt((spread**2 + relative**2) / 2))

    def arrays(self) -> Arrays:
        return nested(widths=to_arrays(self.widths), usual_scatter=to_arrays(self.usual_scatter)) | {
            "correlation": self.correlation
        }

    @classmethod
    def restore(cls, arrays: Arrays) -> "Calibration":
        return cls(
            from_arrays(part(arrays, "widths")), from_arrays(part(arrays, "usual_scatter")), arrays["correlation"]
        )


def _rms(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt((values**2).mean(axis=0, dtype=float)), values.dtype)


def _width(errors: np.ndarray) -> np.ndarray:
    """The half-width at each place, from scaled errors (case, ...). A plane's places share one quantile."""
    errors = np.nan_to_num(errors, nan=NO_ANSWER, posinf=NO_ANSWER, neginf=NO_ANSWER)
    count, rms = len(errors), _rms(errors)
    flat = errors.reshape(count, errors.shape[1] if errors.ndim > 1 else 1, -1)
    if flat.shape[2] * count > MOST_SCORES:
        flat = flat[..., np.random.default_rng(0).choice(flat.shape[2], MOST_SCORES // count + 1)]
    squares = flat.astype(float) ** 2
    # Each error is judged against the rms of the other cases, as a new case's will be.
    others = (squares.sum(axis=0) - squares) / (count - 1)
    scores = np.sqrt(np.divide(squares, others, out=np.zeros_like(squares), where=others > 0))
    quantile = np.quantile(scores, COVERAGE, axis=(0, 2), method="weibull")
    if count < FEW_CASES:
        quantile = np.maximum(quantile, stdtrit(count, (1 + COVERAGE) / 2))
    shape = rms.shape[:1] + (1,) * (rms.ndim - 1)
    return np.asarray(rms * quantile.reshape(shape), errors.dtype)
