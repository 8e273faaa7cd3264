"""What each input does to the baseline build when it changes alone. Blame and tornado charts are made from this."""

from dataclasses import dataclass

import numpy as np

from cnnfd.studies.case_matrix import CaseMatrix
from cnnfd.studies.fleet_prediction import predict_fleet
from cnnfd.studies.variation import Group
from cnnfd.surrogate.model import Model

QUANTILES = 7  # of an input's values in the fleet, at which its effect is predicted


@dataclass(frozen=True)
class InputEffects:
    """One-at-a-time effects: a curve, for each input that varies, of each overall quantity's change in SI units."""

    varied: np.ndarray  # the indices of those inputs
    knots: np.ndarray  # (varied input, knot): rising values of the build's term
    curves: dict[str, np.ndarray]  # (varied input, knot, point), with NaN where there is no result
    baseline: dict[str, np.ndarray]  # (point,): the baseline build's results
    build_changes: np.ndarray  # (point, input), as in the matrix

    @classmethod
    def of(cls, model: Model, matrix: CaseMatrix) -> "InputEffects":
        """Predicts the curves over the values that the matrix's builds have.

        They stop where the model starts to extrapolate, so that one build's typing error cannot bend them.
        """
        baseline, baseline_build = matrix.baseline, matrix.baseline_build
        builds = matrix.builds[~np.isnan(matrix.builds).any(axis=1)]
        if matrix.build_changes.any():
            builds = np.vstack([builds, baseline_build + np.unique(matrix.build_changes, axis=0)])
        varied = np.flatnonzero((builds != baseline_build).any(axis=0))
        centre = baseline_build[varied]
        down, up = model.distance_to_bounds(baseline_build + baseline.points).max(axis=1)[:, varied]
        values = builds[:, varied].clip(centre - down, centre + up) if len(varied) else np.zeros((1, 0))
        quantiles = np.quantile(values, np.linspace(0, 1, QUANTILES), axis=0)
        knots = np.sort(np.vstack([quantiles, centre]), axis=0).T

        # The first of these builds is the baseline. Each other has one input at one of its knots.
        probes = np.tile(baseline_build, (knots.size + 1, 1))
        probes[np.arange(1, len(probes)), varied.repeat(QUANTILES + 1)] = knots.ravel()
        results = predict_fleet(model, baseline.with_builds(probes)).values
        shape = (*knots.shape, len(matrix.points))
        curves = {name: (result[1:] - result[0]).reshape(shape) for name, result in results.items()}
        return cls(varied, knots, curves, {name: result[0] for name, result in results.items()}, matrix.build_changes)

    def by_group(self, builds: np.ndarray, quantity: str, point: int, groups: list[Group]) -> np.ndarray:
        """Returns each group's contribution (build, group) to the change in a quantity at one point, in SI units.

        `builds` holds the builds' terms (build, input). The change is from the baseline build.
        """
        values = builds + self.build_changes[point]
        effects = np.zeros(values.shape)
        for index, knots, curve in zip(self.varied, self.knots, self.curves[quantity][..., point], strict=True):
            is_known = np.isfinite(curve)
            if is_known.any():
                effects[:, index] = np.interp(values[:, index], knots[is_known], curve[is_known])
        return np.stack([effects[:, group.columns].sum(axis=1) for group in groups], axis=1)
