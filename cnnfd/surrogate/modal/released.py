"""Evaluates the `modal` models that release 0.1.0 stored, so that they keep giving their answers. It cannot fit one.

Such a model takes a linear estimate of each row's loading, one Gaussian process a row for its loss, others for the
rest of the row coefficients, which are linear in the losses, and one a plane for the coefficients of its modes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cnnfd.surrogate.encoding import FLOW, LOSS, SWIRL, VELOCITY, WORK, decode, from_shapes
from cnnfd.surrogate.examples import MachineCases, Points, Problem
from cnnfd.surrogate.gaussian_process import PROCESS_LAYOUT, GaussianProcess
from cnnfd.surrogate.layout import Arrays, part
from cnnfd.surrogate.method import Context, Detail, Estimate, Method, Transfer
from cnnfd.surrogate.modal.blend import BLEND_LAYOUT, Blend, ShapeBlend
from cnnfd.surrogate.modes import MODES_LAYOUT, Modes
from cnnfd.surrogate.regression import Ridge


class Guess(NamedTuple):
    """An answer in the model's own terms."""

    row_coefficients: np.ndarray  # (case, coefficient, plane)
    shapes: np.ndarray | None = None  # (case, variable, plane, span, pitch)
    field_spread: np.ndarray | None = None


@dataclass(frozen=True)
class Released(Method):
    """It works from the arrays as they are stored."""

    problem: Problem
    stored_description: dict[str, Any]
    stored: Arrays

    is_current = False

    @classmethod
    def fit(cls, cases: MachineCases, context: Context) -> Self:
        raise TypeError("a model of release 0.1.0 can only be evaluated")

    @classmethod
    def restore(cls, problem: Problem, description: dict[str, Any], arrays: Arrays) -> Self:
        return cls(problem, description, arrays)

    def description(self) -> dict[str, Any]:
        return self.stored_description

    def arrays(self) -> Arrays:
        return self.stored

    def predict(self, points: Points, detail: Detail) -> Estimate:
        guess = self.guess(points.features, with_shapes=detail == "fields")
        integrals = decode(guess.row_coefficients, points.rpm, self.problem.machine.fluid)
        if detail == "mean_only":
            return Estimate(integrals, np.ones(len(points)))
        spread = self._spread(points.features, guess.row_coefficients[:, LOSS, 1:])
        if guess.shapes is None:
            return Estimate(integrals, spread)
        return Estimate(integrals, spread, from_shapes(guess.shapes, integrals, points), guess.field_spread)

    def guess(self, features: np.ndarray, with_shapes: bool) -> Guess:
        """At the `features` (case, feature)."""
        causes, loading = self._causes, self._loading(features)
        by_row = [process(np.hstack([features, loading[:, row]])) for row, process in enumerate(self._losses)]
        scaled_loss = self._leakage(features) + np.hstack(by_row)
        coefficients, inherited = np.zeros((2, len(features), 5, len(self._modes)))
        if self._earlier:
            earlier = self._earlier_guess(self._earlier, features, with_shapes)
            inherited = self._blend("codes")(earlier.row_coefficients)
            logs = np.arcsinh(earlier.row_coefficients[..., LOSS, 1:] / causes["loss_knee"])
            scaled_loss += self._blend("loss")((logs - causes["loss_mean"]) / causes["loss_scale"])
        loss = causes["loss_knee"] * np.sinh(np.clip(scaled_loss * causes["loss_scale"] + causes["loss_mean"], -10, 10))
        coefficients[:, LOSS, 1:] = loss - inherited[:, LOSS, 1:]
        plain_loss = (coefficients[:, LOSS, 1:] - causes["plain_mean"]) / causes["plain_scale"]
        lossless = np.hstack([features, np.zeros_like(plain_loss)])
        for group, process in zip(self._closure_groups(), self._closures, strict=True):
            coefficients[:, group] = process(lossless) + plain_loss @ process.slopes[features.shape[1] :]
        coefficients += inherited
        if not with_shapes:
            return Guess(coefficients)

        by_plane, field_spread = [], []
        for plane, (process, modes) in enumerate(zip(self._shapes, self._modes, strict=True)):
            row = max(plane - 1, 0)
            inputs = np.hstack([features, loading[:, row], loading[:, max(row - 1, 0), :4:2], scaled_loss[:, [row]]])
            by_plane.append(modes(process(inputs)))
            field_spread.append(np.sqrt(process.variance(inputs)))
        shapes = np.stack(by_plane, axis=2)
        if self._earlier and earlier.shapes is not None:
            shapes += ShapeBlend(self._blend("profiles"), self._blend("wakes"))(earlier.shapes)
        return Guess(coefficients, shapes, np.stack(field_spread, axis=1))

    def _spread(self, features: np.ndarray, loss: np.ndarray) -> np.ndarray:
        """That of the total loss: from the error process, and from each row's at the usual operating point."""
        total = self._error_process
        builds = np.where(self.problem.is_operating, np.median(total.inputs, axis=0), features)
        loading = self._loading(builds)
        by_row = [
            process.variance(np.hstack([builds, loading[:, row]])) / process.usual_variance
            for row, process in enumerate(self._losses)
        ]
        variances = (total.variance(features) / total.usual_variance)[:, None] + np.stack(by_row, axis=1)
        slopes = np.sqrt(loss**2 + self._causes["loss_knee"] ** 2) * self._causes["loss_scale"]
        errors = slopes * [process.error[0] for process in self._losses]
        return np.asarray(np.sqrt((errors**2 * variances).sum(axis=1)) + 1e-12)

    def _loading(self, features: np.ndarray) -> np.ndarray:
        return Ridge(self._causes["loading_intercept"], self._causes["loading_slopes"])(features)

    def _leakage(self, features: np.ndarray) -> np.ndarray:
        """(case, row): the growth of a clearance's loss with the row's turning, which that release assumed."""
        stored = part(self.stored, "leakage")
        turning = Ridge(stored["turning_intercept"], stored["turning_slopes"])(features).clip(*stored["turning_range"])
        return np.asarray(features @ stored["slopes"] * (turning ** stored["power"] - 1))

    def _closure_groups(self) -> list[np.ndarray]:
        """Masks (coefficient, plane) of the row coefficients that share a process."""
        rotating = np.array([False, *(row.rotating for row in self.problem.machine.rows)])
        main, velocities, remainder = np.zeros((3, 5, len(rotating)), bool)
        main[FLOW, 0], main[WORK] = True, rotating
        velocities[[SWIRL, VELOCITY]] = True
        remainder[FLOW, 1:], remainder[WORK, 1:] = True, ~rotating[1:]
        return [main, velocities, remainder]

    def _earlier_guess(self, transfer: Transfer, features: np.ndarray, with_shapes: bool) -> Guess:
        """The earlier model's answers (2, case, ...): for the central build at each case's point, and for the case."""
        assert isinstance(transfer.method, Released)
        both = np.vstack([features * self.problem.is_operating, features])
        guess = transfer.method.guess(transfer.features(both), with_shapes)
        coefficients = np.stack(np.split(guess.row_coefficients, 2))[..., transfer.planes]
        coefficients[:, :, LOSS] *= len(transfer.problem.machine.stages) / len(self.problem.machine.stages)
        if guess.shapes is None:
            return Guess(coefficients)
        return Guess(coefficients, transfer.regridded(np.stack(np.split(guess.shapes, 2)), self.problem.machine.grid))

    def _blend(self, name: str) -> Blend:
        return BLEND_LAYOUT.unpack(part(self.stored, f"blend_{name}"))

    def _processes(self, kind: str, count: int) -> list[GaussianProcess]:
        return [PROCESS_LAYOUT.unpack(part(self.stored, f"{kind}{index}")) for index in range(count)]

    @cached_property
    def _causes(self) -> Arrays:
        return part(self.stored, "causes")

    @cached_property
    def _losses(self) -> list[GaussianProcess]:
        return self._processes("losses", len(self.problem.machine.rows))

    @cached_property
    def _closures(self) -> list[GaussianProcess]:
        return self._processes("closures", 3)

    @cached_property
    def _shapes(self) -> list[GaussianProcess]:
        return self._processes("shapes", len(self.problem.machine.planes))

    @cached_property
    def _modes(self) -> list[Modes]:
        return [MODES_LAYOUT.unpack(part(self.stored, f"modes{plane}")) for plane in range(len(self._shapes))]

    @cached_property
    def _error_process(self) -> GaussianProcess:
        return PROCESS_LAYOUT.unpack(part(self.stored, "error_process"))

    @cached_property
    def _earlier(self) -> Transfer | None:
        if "prior" not in self.stored_description:
            return None
        return Transfer.restore(Released, self.stored_description["prior"], part(self.stored, "prior"))
