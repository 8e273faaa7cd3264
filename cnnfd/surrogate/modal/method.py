"""The modal method. It follows the chain of cause in a compressor, in four steps.

1. A linear fit estimates each row's loading: inlet angle, turning, de Haller number and Mach number, and the
   leading modes of the radial profiles that it is fed.
2. One Gaussian process a row predicts its loss from the inputs and that loading. Loss is nearly all that
   is nonlinear in a compressor, and it is nonlinear along just those few directions.
3. Mass flow, work, swirl and blockage follow from the inputs, and linearly from the losses. Were they free to bend
   with the losses, they would put the map's curvature there, and misplace every other build's map.
4. One process a plane predicts the coefficients of its modes from the inputs and the row's loading and loss.

Steps 3 and 4 learn from the true losses, and are given the predicted ones.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from cnnfd.pool import one_thread
from cnnfd.surrogate import encoding
from cnnfd.surrogate.encoding import FLOW, LOSS, SWIRL, TURNING, VELOCITY, WORK
from cnnfd.surrogate.error_process import fit_error_process
from cnnfd.surrogate.examples import Examples, MachineCases, Points, Problem
from cnnfd.surrogate.gaussian_process import PROCESS_LAYOUT, GaussianProcess, all_sums
from cnnfd.surrogate.layout import Arrays, Layout, nested, part
from cnnfd.surrogate.method import ONLY_OVERALL, Context, Detail, Estimate, Method, Transfer
from cnnfd.surrogate.modal.leakage import LEAKAGE_LAYOUT, Leakage, find_clearances
from cnnfd.surrogate.modal.prior import BLEND_LAYOUT, Blend, Blends, Guess, separated
from cnnfd.surrogate.modes import MODES_LAYOUT, Modes
from cnnfd.surrogate.regression import Ridge, standard_scale

INFLOW_MODES = 6
MODE_SAY = 20  # a plane's modes weigh as much as this many independent outputs against the prior


@dataclass(frozen=True)
class Causes:
    """The extra features, loading and loss, each scaled to unit variance."""

    loading_intercept: np.ndarray  # (row, measure)
    loading_slopes: np.ndarray  # (feature, row, measure)
    loss_knee: np.ndarray  # (row,): loss is learnt as a log above this, and linearly below
    loss_mean: np.ndarray
    loss_scale: np.ndarray
    plain_mean: np.ndarray  # (row,): of the loss itself
    plain_scale: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, loading: np.ndarray, loss: np.ndarray) -> "Causes":
        linear = Ridge.standardised(features, loading)
        knee = 0.1 * np.median(np.abs(loss), axis=0) + 1e-9
        plain = loss.mean(axis=0), np.full_like(knee, loss.std(axis=0).mean() + 1e-12)
        return cls(linear.intercept, linear.slopes, knee, *standard_scale(np.arcsinh(loss / knee)), *plain)

    def loading(self, features: np.ndarray) -> np.ndarray:
        return Ridge(self.loading_intercept, self.loading_slopes)(features)

    def plain_loss(self, row_coefficients: np.ndarray) -> np.ndarray:
        return np.asarray((row_coefficients[:, LOSS, 1:] - self.plain_mean) / self.plain_scale)

    def scaled_loss(self, loss: np.ndarray) -> np.ndarray:
        return np.asarray((np.arcsinh(loss / self.loss_knee) - self.loss_mean) / self.loss_scale)

    def loss(self, scaled: np.ndarray) -> np.ndarray:
        """Undoes `scaled_loss`."""
        return np.asarray(self.loss_knee * np.sinh(np.clip(scaled * self.loss_scale + self.loss_mean, -10, 10)))

    def loss_slope(self, loss: np.ndarray) -> np.ndarray:
        """Against the scaled loss."""
        return np.asarray(np.sqrt(loss**2 + self.loss_knee**2) * self.loss_scale)


CAUSES_LAYOUT = Layout(
    Causes,
    loading_intercept="loading_intercept",
    loading_slopes="loading_slopes",
    loss_knee="loss_knee",
    loss_mean="loss_mean",
    loss_scale="loss_scale",
    plain_mean="plain_mean",
    plain_scale="plain_scale",
)
BLEND_NAMES = ("blend_loss", "blend_codes", "blend_profiles", "blend_wakes")  # in a model's file


@dataclass(frozen=True)
class Modal(Method):
    """The fitted processes and modes. The top of this file describes the steps, and `Method` the members."""

    problem: Problem
    causes: Causes
    leakage: Leakage
    losses: list[GaussianProcess]  # one a row
    closures: list[GaussianProcess]  # one for each of `_closure_groups`
    shapes: list[GaussianProcess]  # one a plane
    modes: list[Modes]
    error_process: GaussianProcess
    prior: tuple[Transfer, Blends] | None

    @classmethod
    @one_thread()
    def fit(cls, cases: MachineCases, context: Context) -> Self:
        problem, examples, transfer, pool = cases.problem, cases.training, context.transfer, context.pool
        features, row_coefficients, shapes = examples.points.features, examples.row_coefficients, examples.shapes
        measured = _loading(problem, examples)
        causes = Causes.fit(features, measured, row_coefficients[:, LOSS, 1:])
        loading, loss = causes.loading(features), causes.scaled_loss(row_coefficients[:, LOSS, 1:])
        unexplained, prior = loss, None
        if transfer:
            guess = _guess(problem, transfer, features, 1, fields=True)
            assert guess.shapes is not None
            guessed_loss = causes.scaled_loss(guess.row_coefficients[..., LOSS, 1:])
            operating = features[:, problem.is_operating]
            pairs = zip(separated(guess.shapes), separated(shapes), strict=True)
            blends = Blends(
                Blend.fit(guessed_loss, loss, operating),
                Blend.fit(guess.row_coefficients, row_coefficients, operating),
                *(Blend.fit(*pair, operating, pooled=(3, 4)) for pair in pairs),
            )
            unexplained, row_coefficients = (
                loss - blends.loss(guessed_loss),
                row_coefficients - blends.row_coefficients(guess.row_coefficients),
            )
            shapes, prior = shapes - blends.shapes(guess.shapes), (transfer, blends)
        modes, coefficients = zip(*(Modes.fit(shapes[:, :, p]) for p in range(shapes.shape[2])), strict=True)

        leakage = Leakage.fit(
            problem, features, measured[..., TURNING], unexplained, find_clearances(problem, examples)
        )
        rest = unexplained - leakage(features)

        def of_row(row: int, inputs: np.ndarray, targets: np.ndarray, *more: Any) -> partial[GaussianProcess]:
            return partial(
                GaussianProcess.fit,
                inputs,
                targets,
                problem.relevance_to_row(row, inputs.shape[1] - features.shape[1]),
                *more,
            )

        given = np.hstack([features, causes.plain_loss(row_coefficients)])
        losses = [of_row(row, np.hstack([features, loading[:, row]]), rest[:, [row]]) for row in range(loss.shape[1])]
        closures = [
            partial(GaussianProcess.fit, given, row_coefficients[:, group], np.zeros(features.shape[1]))
            for group in _closure_groups(problem)
        ]
        planes = []
        for plane, targets in enumerate(coefficients):
            size, inputs = targets.std(axis=0), _plane_inputs(plane, features, loading, loss)
            say = MODE_SAY * size / (size.sum() or 1)
            planes.append(of_row(max(plane - 1, 0), inputs, targets, say, problem.is_operating))
        tasks = [*losses, *closures, *planes, partial(fit_error_process, problem, features, examples.row_coefficients)]
        fitted = iter(list(pool.run(tasks)))
        by_row, by_group, by_plane = ([next(fitted) for _ in kind] for kind in (losses, closures, planes))
        return cls(problem, causes, leakage, by_row, by_group, by_plane, list(modes), next(fitted), prior)

    def predict(self, points: Points, detail: Detail) -> Estimate:
        guess = self.guess(points.features, points.block, detail)
        integrals = encoding.decode(guess.row_coefficients, points.rpm, self.problem.machine.fluid)
        if detail == "mean_only":
            return Estimate(integrals, np.ones(len(points)))
        # The error in total loss drives that of every other integral.
        errors = self.causes.loss_slope(guess.row_coefficients[:, LOSS, 1:]) * [
            process.error[0] for process in self.losses
        ]
        doubt = self.error_process.variance(points.features) / self.error_process.usual_variance
        spread = np.sqrt((errors**2 * (doubt[:, None] + self._row_doubts(points))).sum(axis=1)) + 1e-12
        if guess.shapes is None:
            return Estimate(integrals, spread)
        return Estimate(integrals, spread, encoding.from_shapes(guess.shapes, integrals, points), guess.field_spread)

    def _row_doubts(self, points: Points) -> np.ndarray:
        """(case, row): the variance of each row's own process over its usual one, which knows of extreme loading.

        It is taken at the usual operating point, so that a fleet pays for it once a build.
        """
        is_operating = self.problem.is_operating
        rows, place = _distinct(points.features, points.block, ~is_operating)
        builds = np.where(is_operating, self._usual_point, points.features[rows])
        loading = self.causes.loading(builds)
        doubts = [
            process.variance(np.hstack([builds, loading[:, row]])) / process.usual_variance
            for row, process in enumerate(self.losses)
        ]
        return np.asarray(np.stack(doubts, axis=1)[place])

    @cached_property
    def _usual_point(self) -> np.ndarray:
        return np.asarray(np.median(self.error_process.inputs, axis=0))

    def guess(self, features: np.ndarray, block: int, detail: Detail) -> Guess:
        builds, offsets = features[::block], features[:block] - features[0]
        loading, moved = self.causes.loading(builds), np.tensordot(offsets, self.causes.loading_slopes, axes=1)
        by_row = [
            process(np.hstack([builds, loading[:, row]]), np.hstack([offsets, moved[:, row]]))
            for row, process in enumerate(self.losses)
        ]
        loss, row_coefficients = (
            self.leakage(features) + np.hstack(by_row),
            np.zeros((len(features), 5, len(self.modes))),
        )
        if self.prior:
            transfer, blends = self.prior
            earlier = _guess(self.problem, transfer, features, block, detail == "fields")
            inherited = blends.row_coefficients(earlier.row_coefficients)
            loss += blends.loss(self.causes.scaled_loss(earlier.row_coefficients[..., LOSS, 1:]))
            row_coefficients[:, LOSS, 1:] -= inherited[:, LOSS, 1:]
        row_coefficients[:, LOSS, 1:] += self.causes.loss(loss)
        plain = self.causes.plain_loss(row_coefficients)
        lossless = [np.pad(part, [(0, 0), (0, plain.shape[1])]) for part in (builds, offsets)]
        for group, process in zip(_closure_groups(self.problem), self.closures, strict=True):
            if detail not in ONLY_OVERALL or not group[SWIRL].any():
                row_coefficients[:, group] = process(*lossless) + plain @ process.slopes[features.shape[1] :]
        if self.prior:
            row_coefficients += inherited
        if detail != "fields":
            return Guess(row_coefficients)
        shapes, field_spread = [], []
        for plane, (process, modes) in enumerate(zip(self.shapes, self.modes, strict=True)):
            inputs = _plane_inputs(plane, features, loading, loss)
            shapes.append(modes(process(inputs)))
            field_spread.append(np.sqrt(process.variance(inputs)))
        stacked = np.stack(shapes, axis=2)
        if self.prior and earlier.shapes is not None:
            stacked += blends.shapes(earlier.shapes)
        return Guess(row_coefficients, stacked, np.stack(field_spread, axis=1))

    @property
    def transfer(self) -> Transfer | None:
        return self.prior[0] if self.prior else None

    def description(self) -> dict[str, Any]:
        return {"prior": self.prior[0].description()} if self.prior else {}

    def arrays(self) -> Arrays:
        parts = {
            "causes": CAUSES_LAYOUT.pack(self.causes),
            "leakage": LEAKAGE_LAYOUT.pack(self.leakage),
            "error_process": PROCESS_LAYOUT.pack(self.error_process),
        }
        for kind, processes in (("losses", self.losses), ("closures", self.closures), ("shapes", self.shapes)):
            parts |= {f"{kind}{index}": PROCESS_LAYOUT.pack(process) for index, process in enumerate(processes)}
        parts |= {f"modes{plane}": MODES_LAYOUT.pack(modes) for plane, modes in enumerate(self.modes)}
        if self.prior:
            transfer, blends = self.prior
            in_order = (blends.loss, blends.row_coefficients, blends.profiles, blends.wakes)
            parts |= dict(zip(BLEND_NAMES, map(BLEND_LAYOUT.pack, in_order), strict=True))
            parts["prior"] = transfer.arrays()
        return nested(**parts)

    @classmethod
    def restore(cls, problem: Problem, description: dict[str, Any], arrays: Arrays) -> Self:
        def processes(kind: str, count: int) -> list[GaussianProcess]:
            return [PROCESS_LAYOUT.unpack(part(arrays, f"{kind}{index}")) for index in range(count)]

        planes, prior = len(problem.machine.planes), None
        if "prior" in description:
            blends = Blends(*(BLEND_LAYOUT.unpack(part(arrays, name)) for name in BLEND_NAMES))
            prior = Transfer.restore(cls, description["prior"], part(arrays, "prior")), blends
        return cls(
            problem,
            CAUSES_LAYOUT.unpack(part(arrays, "causes")),
            LEAKAGE_LAYOUT.unpack(part(arrays, "leakage")),
            processes("losses", planes - 1),
            processes("closures", len(_closure_groups(problem))),
            processes("shapes", planes),
            [MODES_LAYOUT.unpack(part(arrays, f"modes{plane}")) for plane in range(planes)],
            PROCESS_LAYOUT.unpack(part(arrays, "error_process")),
            prior,
        )


def _guess(problem: Problem, transfer: Transfer, features: np.ndarray, block: int, fields: bool) -> Guess:
    """The earlier model's answers, (2, case, ...): for the central build at each case's point, and for the case."""
    assert isinstance(transfer.method, Modal)
    rows, place = _distinct(features, block, problem.is_operating)
    points = features[rows] * problem.is_operating
    central, own = (
        transfer.method.guess(transfer.features(asked), size, "fields" if fields else "planes")
        for asked, size in ((points, 1), (features, block))
    )
    row_coefficients = np.stack([central.row_coefficients[place], own.row_coefficients])[..., transfer.planes]
    # Loss is a share of the machine's work, so it shrinks as rotors are added.
    row_coefficients[:, :, LOSS] *= len(transfer.problem.machine.stages) / len(problem.machine.stages)
    if central.shapes is None or own.shapes is None:
        return Guess(row_coefficients)
    return Guess(
        row_coefficients, transfer.regridded(np.stack([central.shapes[place], own.shapes]), problem.machine.grid)
    )


def _distinct(features: np.ndarray, block: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cases that stand for all in these columns, and each case's place among those."""
    mixing = np.random.default_rng(0).normal(size=len(columns)) * columns  # sorting one number is far quicker
    (builds, build), (points, point) = (
        np.unique(np.einsum("ij,j->i", part, mixing), return_index=True, return_inverse=True)[1:]
        for part in (features[::block], features[:block])
    )
    return all_sums(builds * block, points), all_sums(build * len(points), point)


def _loading(problem: Problem, examples: Examples) -> np.ndarray:
    """(case, row, measure). The first row's inflow is a boundary condition, whose modes would be noise."""
    inflow = np.zeros((len(examples), len(problem.machine.rows), INFLOW_MODES))
    for row in range(1, inflow.shape[1]):
        coefficients = Modes.fit(examples.shapes[:, :, row].mean(axis=-1, keepdims=True), INFLOW_MODES)[1]
        inflow[:, row, : coefficients.shape[1]] = coefficients
    return np.concatenate([encoding.loading(problem, examples), inflow], axis=2)


def _plane_inputs(plane: int, features: np.ndarray, loading: np.ndarray, loss: np.ndarray) -> np.ndarray:
    row = max(plane - 1, 0)
    return np.hstack([features, loading[:, row], loading[:, max(row - 1, 0), :4:2], loss[:, [row]]])


def _closure_groups(problem: Problem) -> list[np.ndarray]:
    """Masks (part, plane) of the row coefficients that share a kernel.

    Leakage and stators' work are mostly the solver's noise, which would mislead the others' kernels.
    """
    rotating = np.array([False, *(row.rotating for row in problem.machine.rows)])
    main, velocities, remainder = np.zeros((3, 5, len(rotating)), bool)
    main[FLOW, 0], main[WORK] = True, rotating
    velocities[[SWIRL, VELOCITY]] = True
    remainder[FLOW, 1:], remainder[WORK, 1:] = True, ~rotating[1:]
    return [main, velocities, remainder]
