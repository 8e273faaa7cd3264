"""Between SI values and those that the network learns. Every statistic comes from the training cases."""

from dataclasses import dataclass, replace

import numpy as np

from cnnfd.aero.averaging import plane_integrals
from cnnfd.surrogate import encoding
from cnnfd.surrogate.examples import Examples, Points, Problem
from cnnfd.surrogate.layout import Layout
from cnnfd.surrogate.regression import Ridge

SMALLEST_RESIDUAL = 0.01  # the smallest unit for a code, as a share of its standard deviation


@dataclass(frozen=True)
class MinMaxScaling:
    """The paper's scaling: over the training cases, each flow variable and each input runs from 0 to 1."""

    feature_low: np.ndarray  # (feature,)
    feature_range: np.ndarray
    field_low: np.ndarray  # (variable, 1, 1, 1), in SI units
    field_range: np.ndarray

    @classmethod
    def fit(cls, training: Examples, baseline: Examples) -> "MinMaxScaling":
        """The scaling of these training cases. The baseline plays no part in it."""

        def bounds(values: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
            extent = np.ptp(values, axis=axes, keepdims=True)[0]
            return values.min(axis=axes, keepdims=True)[0], np.where(extent > 0, extent, 1)

        return cls(*bounds(training.points.features, (0,)), *bounds(_fields(training), (0, 2, 3, 4)))

    def features(self, points: Points) -> np.ndarray:
        """The network's inputs (case, feature)."""
        return np.asarray((points.features - self.feature_low) / self.feature_range)

    def scaled(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The scaled fields (case, variable, plane, span, pitch), and an empty array for the row coefficients."""
        return (_fields(examples) - self.field_low) / self.field_range, np.zeros((len(examples), 0))

    def to_physical(
        self, problem: Problem, points: Points, fields: np.ndarray, row_coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the network's outputs to fields and plane integrals (case, integral, plane), in SI units."""
        flow = fields * self.field_range + self.field_low
        return flow, plane_integrals(flow, points.annulus)


@dataclass(frozen=True)
class DeviationScaling:
    """The default: shapes as deviations from the baseline's, and row coefficients in a linear fit's residuals."""

    baseline_shape: np.ndarray  # (variable, plane, span, pitch)
    shape_scale: np.ndarray  # (variable, plane, 1, 1)
    code_mean: np.ndarray  # (part, plane)
    code_scale: np.ndarray

    @classmethod
    def fit(cls, training: Examples, baseline: Examples) -> "DeviationScaling":
        """The scaling of these training cases, about the one case in `baseline`."""
        variance = training.shapes.var(axis=0).mean(axis=(2, 3), keepdims=True)
        # A plane's variance is averaged with the whole machine's, so that a quiet plane's noise is not magnified.
        scale = np.sqrt((variance + variance.mean(axis=1, keepdims=True)) / 2) + np.float32(1e-5)
        features, row_coefficients = training.points.features, training.row_coefficients
        mean, deviation = row_coefficients.mean(axis=0), row_coefficients.std(axis=0)
        # A code that never changes, like a stator's work, must not be given a scale on which the head's noise counts.
        floor = 1e-3 * deviation.max(axis=1, keepdims=True) + 1e-9 * np.abs(mean).max(axis=1, keepdims=True)
        deviation = np.maximum(deviation, floor + 1e-30)
        standard = (row_coefficients - mean) / deviation
        residual = (standard - Ridge.fit(features, standard)(features)).std(axis=0)
        return cls(baseline.shapes[0], scale, mean, deviation * residual.clip(SMALLEST_RESIDUAL))

    def in_units_of(self, earlier: "DeviationScaling", planes: np.ndarray) -> "DeviationScaling":
        """This scaling with the units of an earlier network's, so that its weights keep their meaning.

        `planes` (plane,) holds the earlier machine's plane for each of this one's.
        """
        # Work and swirl have dimensions, so their units grow with the machine.
        size, earlier_size = (np.abs(one.code_mean).max(axis=1, keepdims=True) + 1e-300 for one in (self, earlier))
        has_dimensions = np.isin(np.arange(len(size)), (encoding.WORK, encoding.SWIRL))
        ratio = np.where(has_dimensions[:, None], size / earlier_size, 1)
        return replace(
            self, shape_scale=earlier.shape_scale[:, planes], code_scale=earlier.code_scale[:, planes] * ratio
        )

    def features(self, points: Points) -> np.ndarray:
        """The network's inputs (case, feature), which are standardised already."""
        return points.features

    def scaled(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The scaled fields (case, variable, plane, span, pitch) and row coefficients (case, coefficient, plane)."""
        fields = (examples.shapes - self.baseline_shape) / self.shape_scale
        return fields, (examples.row_coefficients - self.code_mean) / self.code_scale

    def to_physical(
        self, problem: Problem, points: Points, fields: np.ndarray, row_coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From the network's outputs to fields and plane integrals (case, integral, plane), in SI units.

        `fields` may be empty, since the integrals come from the row coefficients alone.
        """
        integrals = encoding.decode(
            row_coefficients * self.code_scale + self.code_mean, points.rpm, problem.machine.fluid
        )
        if not fields.size:
            return np.zeros(0), integrals
        return encoding.from_shapes(fields * self.shape_scale + self.baseline_shape, integrals, points), integrals


def _fields(examples: Examples) -> np.ndarray:
    return encoding.from_shapes(examples.shapes, examples.integrals, examples.points)


MIN_MAX_LAYOUT = Layout(
    MinMaxScaling,
    feature_low="feature_low",
    feature_range="feature_range",
    field_low="field_low",
    field_range="field_range",
)
DEVIATION_LAYOUT = Layout(
    DeviationScaling,
    baseline_shape="baseline_shape",
    shape_scale="shape_scale",
    code_mean="code_mean",
    code_scale="code_scale",
)
