"""Between SI values and those that the network learns. Every statistic comes from the training cases."""

from dataclasses import dataclass, replace

import numpy as np

from cnnfd.aero.averaging import plane_integrals
from cnnfd.surrogate import encoding
from cnnfd.surrogate.method import Examples, Points, Problem
from cnnfd.surrogate.regression import Ridge

LEAST_RESIDUAL = 0.01  # of a code's standard deviation


@dataclass(frozen=True)
class MinMax:
    """The paper's: each variable and each input runs from 0 to 1."""

    feature_low: np.ndarray
    feature_range: np.ndarray
    field_low: np.ndarray  # (variable, 1, 1, 1)
    field_range: np.ndarray

    @classmethod
    def fit(cls, training: Examples, baseline: Examples) -> "MinMax":
        def bounds(values: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
            extent = np.ptp(values, axis=axes, keepdims=True)[0]
            return values.min(axis=axes, keepdims=True)[0], np.where(extent > 0, extent, 1)

        return cls(*bounds(training.points.features, (0,)), *bounds(_fields(training), (0, 2, 3, 4)))

    def features(self, points: Points) -> np.ndarray:
        return np.asarray((points.features - self.feature_low) / self.feature_range)

    def scaled(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """Fields, and no codes."""
        return (_fields(examples) - self.field_low) / self.field_range, np.zeros((len(examples), 0))

    def physical(
        self, problem: Problem, points: Points, fields: np.ndarray, codes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fields and integrals."""
        flow = fields * self.field_range + self.field_low
        return flow, plane_integrals(flow, points.annulus)


@dataclass(frozen=True)
class Deviations:
    """Shapes as deviations from the baseline's, and codes in units of what a linear fit leaves of them."""

    baseline_shape: np.ndarray  # (variable, plane, span, pitch)
    shape_scale: np.ndarray  # (variable, plane, 1, 1)
    code_mean: np.ndarray  # (part, plane)
    code_scale: np.ndarray

    @classmethod
    def fit(cls, training: Examples, baseline: Examples) -> "Deviations":
        variance = training.shapes.var(axis=0).mean(axis=(2, 3), keepdims=True)
        # Half of the variance is the whole machine's, so that a quiet plane's noise does not count as much.
        scale = np.sqrt((variance + variance.mean(axis=1, keepdims=True)) / 2) + np.float32(1e-5)
        features, codes = training.points.features, training.codes
        mean, deviation = codes.mean(axis=0), codes.std(axis=0)
        # A code that never changes, like a stator's work, must not be given a scale on which the head's noise counts.
        floor = 1e-3 * deviation.max(axis=1, keepdims=True) + 1e-9 * np.abs(mean).max(axis=1, keepdims=True)
        deviation = np.maximum(deviation, floor + 1e-30)
        standard = (codes - mean) / deviation
        residual = (standard - Ridge.fit(features, standard)(features)).std(axis=0)
        return cls(baseline.shapes[0], scale, mean, deviation * residual.clip(LEAST_RESIDUAL))

    def in_units_of(self, earlier: "Deviations", planes: np.ndarray) -> "Deviations":
        """Keeps what an earlier network's outputs mean. Work and swirl have dimensions, and follow the machine."""
        sizes = [np.abs(scaling.code_mean).max(axis=1, keepdims=True) + 1e-300 for scaling in (self, earlier)]
        ratio = np.where(
            np.isin(np.arange(len(sizes[0])), (encoding.WORK, encoding.SWIRL))[:, None], np.divide(*sizes), 1
        )
        return replace(
            self, shape_scale=earlier.shape_scale[:, planes], code_scale=earlier.code_scale[:, planes] * ratio
        )

    def features(self, points: Points) -> np.ndarray:
        return points.features

    def scaled(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        fields = (examples.shapes - self.baseline_shape) / self.shape_scale
        return fields, (examples.codes - self.code_mean) / self.code_scale

    def physical(
        self, problem: Problem, points: Points, fields: np.ndarray, codes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        scaled = codes * self.code_scale + self.code_mean
        integrals = encoding.decode(scaled, points.rpm, problem.machine.fluid)
        if not fields.size:
            return np.zeros(0), integrals
        return encoding.from_shapes(fields * self.shape_scale + self.baseline_shape, integrals, points), integrals


def _fields(examples: Examples) -> np.ndarray:
    return encoding.from_shapes(examples.shapes, examples.integrals, examples.points)
