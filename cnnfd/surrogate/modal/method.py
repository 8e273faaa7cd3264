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

from cnnfd.pool import Pool, one_thread
from cnnfd.surrogate import encoding
from cnnfd.surrogate.doubt import fit_doubt
from cnnfd.surrogate.encoding import FLOW, LOSS, SWIRL, TURNING, VELOCITY, WORK
from cnnfd.surrogate.gaussian_process import GaussianProcess, summed
from cnnfd.surrogate.method import (
    ONLY_OVERALL,
    Arrays,
    Detail,
    Estimate,
    Examples,
    Points,
    Problem,
    nested,
    part,
    stored_fields,
)
from cnnfd.surrogate.modal.leakage import Leakage, find_clearances
from cnnfd.surrogate.modal.modes import Modes
from cnnfd.surrogate.modal.prior import Blend, Blends, Guess, separated
from cnnfd.surrogate.regression import Ridge, standard_scale
from cnnfd.surrogate.transfer import Transfer

OWN, UPSTREAM, REMOTE = 0.5, -0.5, -2.0  # prior relevance to a row of its own inputs, its neighbour's, others'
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

    def plain_loss(self, codes: np.ndarray) -> np.ndarray:
        return np.asarray((codes[:, LOSS, 1:] - self.plain_mean) / self.plain_scale)

    def scaled_loss(self, loss: np.ndarray) -> np.ndarray:
        return np.asarray((np.arcsinh(loss / self.loss_knee) - self.loss_mean) / self.loss_scale)

    def loss(self, scaled: np.ndarray) -> np.ndarray:
        """Undoes `scaled_loss`."""
        return np.asarray(self.loss_knee * np.sinh(np.clip(scaled * self.loss_scale + self.loss_mean, -10, 10)))

    def loss_slope(self, loss: np.ndarray) -> np.ndarray:
        """Against the scaled loss."""
        return np.asarray(np.sqrt(loss**2 + self.loss_knee**2) * self.loss_scale)


@dataclass(frozen=True)
class Modal:
    problem: Problem
    causes: Causes
    leakage: Leakage
    losses: list[GaussianProcess]  # one a row
    closures: list[GaussianProcess]  # one for each of `_closure_groups`
    shapes: list[GaussianProcess]  # one a plane
    modes: list[Modes]
    doubt: GaussianProcess
    prior: tuple[Transfer, Blends] | None

    @classmethod
    @one_thread()
    def fit(cls, problem: Problem, examples: Examples, transfer: Transfer | None, pool: Pool) -> "Modal":
        features, codes, shapes = examples.points.features, examples.codes, examples.shapes
        measured = _loading(problem, examples)
        causes = Causes.fit(features, measured, codes[:, LOSS, 1:])
        loading, loss = causes.loading(features), causes.scaled_loss(codes[:, LOSS, 1:])
        unexplained, prior = loss, None
        if transfer:
            guess = _guess(problem, transfer, features, 1, fields=True)
            assert guess.shapes is not None
            guessed_loss = causes.scaled_loss(guess.codes[..., LOSS, 1:])
            operating = features[:, problem.is_operating]
            pairs = zip(separated(guess.shapes), separated(shapes), strict=True)
            blends = Blends(
                Blend.fit(guessed_loss, loss, operating),
                Blend.fit(guess.codes, codes, operating),
                *(Blend.fit(*pair, operating, pooled=(3, 4)) for pair in pairs),
            )
            unexplained, codes = loss - blends.loss(guessed_loss), codes - blends.codes(guess.codes)
            shapes, prior = shapes - blends.shapes(guess.shapes), (transfer, blends)
        modes, coefficients = zip(*(Modes.fit(shapes[:, :, p]) for p in range(shapes.shape[2])), strict=True)

        leakage = Leakage.fit(
            problem, features, measured[..., TURNING], unexplained, find_clearances(problem, examples)
        )
        rest = unexplained - leakage(features)

        def of_row(row: int, inputs: np.ndarray, targets: np.ndarray, *more: Any) -> partial[GaussianProcess]:
            return partial(GaussianProcess.fit, inputs, targets, _relevance(problem, row, inputs.shape[1]), *more)

        given = np.hstack([features, causes.plain_loss(codes)])
        losses = [of_row(row, np.hstack([features, loading[:, row]]), rest[:, [row]]) for row in range(loss.shape[1])]
        closures = [
            partial(GaussianProcess.fit, given, codes[:, group], np.zeros(features.shape[1]))
            for group in _closure_groups(problem)
        ]
        planes = []
        for plane, targets in enumerate(coefficients):
            size, inputs = targets.std(axis=0), _plane_inputs(plane, features, loading, loss)
            say = MODE_SAY * size / (size.sum() or 1)
            planes.append(of_row(max(plane - 1, 0), inputs, targets, say, problem.is_operating))
        tasks = [*losses, *closures, *planes, partial(fit_doubt, problem, features, examples.codes)]
        fitted = iter(list(pool.run(tasks)))
        by_row, by_group, by_plane = ([next(fitted) for _ in kind] for kind in (losses, closures, planes))
        return cls(problem, causes, leakage, by_row, by_group, by_plane, list(modes), next(fitted), prior)

    def predict(self, points: Points, detail: Detail) -> Estimate:
        guess = self.guess(points.features, points.block, detail)
        integrals = encoding.decode(guess.codes, points.rpm, self.problem.machine.fluid)
        if detail == "bare":
            return Estimate(integrals, np.ones(len(points)))
        # The error in total loss drives that of every other integral.
        errors = self.causes.loss_slope(guess.codes[:, LOSS, 1:]) * [process.error[0] for process in self.losses]
        doubt = self.doubt.variance(points.features) / self.doubt.usual_variance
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
        return np.asarray(np.median(self.doubt.inputs, axis=0))

    def guess(self, features: np.ndarray, block: int, detail: Detail) -> Guess:
        builds, offsets = features[::block], features[:block] - features[0]
        loading, moved = self.causes.loading(builds), np.tensordot(offsets, self.causes.loading_slopes, axes=1)
        by_row = [
            process(np.hstack([builds, loading[:, row]]), np.hstack([offsets, moved[:, row]]))
            for row, process in enumerate(self.losses)
        ]
        loss, codes = self.leakage(features) + np.hstack(by_row), np.zeros((len(features), 5, len(self.modes)))
        if self.prior:
            transfer, blends = self.prior
            earlier = _guess(self.problem, transfer, features, block, detail == "fields")
            inherited = blends.codes(earlier.codes)
            loss += blends.loss(self.causes.scaled_loss(earlier.codes[..., LOSS, 1:]))
            codes[:, LOSS, 1:] -= inherited[:, LOSS, 1:]
        codes[:, LOSS, 1:] += self.causes.loss(loss)
        plain = self.causes.plain_loss(codes)
        lossless = [np.pad(part, [(0, 0), (0, plain.shape[1])]) for part in (builds, offsets)]
        for group, process in zip(_closure_groups(self.problem), self.closures, strict=True):
            if detail not in ONLY_OVERALL or not group[SWIRL].any():
                codes[:, group] = process(*lossless) + plain @ process.slopes[features.shape[1] :]
        if self.prior:
            codes += inherited
        if detail != "fields":
            return Guess(codes)
        shapes, field_spread = [], []
        for plane, (process, modes) in enumerate(zip(self.shapes, self.modes, strict=True)):
            inputs = _plane_inputs(plane, features, loading, loss)
            shapes.append(modes(process(inputs)))
            field_spread.append(np.sqrt(process.variance(inputs)))
        stacked = np.stack(shapes, axis=2)
        if self.prior and earlier.shapes is not None:
            stacked += blends.shapes(earlier.shapes)
        return Guess(codes, stacked, np.stack(field_spread, axis=1))

    def description(self) -> dict[str, Any]:
        return {"prior": self.prior[0].description()} if self.prior else {}

    def arrays(self) -> Arrays:
        parts = {"causes": self.causes, "leakage": self.leakage, "doubt": self.doubt} | {
            f"{kind}{index}": item
            for kind in ("losses", "closures", "shapes", "modes")
            for index, item in enumerate(getattr(self, kind))
        }
        if self.prior:
            parts |= {f"blend_{name}": blend for name, blend in vars(self.prior[1]).items()}
        arrays = nested(**{name: stored_fields(item) for name, item in parts.items()})
        return arrays | nested(prior=self.prior[0].arrays() if self.prior else {})

    @classmethod
    def restore(cls, problem: Problem, description: dict[str, Any], arrays: Arrays) -> Self:
        def processes(kind: str, count: int) -> list[GaussianProcess]:
            return [GaussianProcess(**part(arrays, f"{kind}{index}")) for index in range(count)]

        planes, prior = len(problem.machine.planes), None
        if "prior" in description:
            blends = Blends(*(Blend(**part(arrays, f"blend_{name}")) for name in Blends.__dataclass_fields__))
            prior = Transfer.restore(cls, description["prior"], part(arrays, "prior")), blends
        return cls(
            problem,
            Causes(**part(arrays, "causes")),
            Leakage(**part(arrays, "leakage")),
            processes("losses", planes - 1),
            processes("closures", len(_closure_groups(problem))),
            processes("shapes", planes),
            [Modes(**part(arrays, f"modes{plane}")) for plane in range(planes)],
            GaussianProcess(**part(arrays, "doubt")),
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
    codes = np.stack([central.codes[place], own.codes])[..., transfer.planes]
    # Loss is a share of the machine's work, so it shrinks as rotors are added.
    codes[:, :, LOSS] *= len(transfer.problem.machine.stages) / len(problem.machine.stages)
    if central.shapes is None or own.shapes is None:
        return Guess(codes)
    return Guess(codes, transfer.regridded(np.stack([central.shapes[place], own.shapes]), problem.machine.grid))


def _distinct(features: np.ndarray, block: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cases that stand for all in these columns, and each case's place among those."""
    mixing = np.random.default_rng(0).normal(size=len(columns)) * columns  # sorting one number is far quicker
    (builds, build), (points, point) = (
        np.unique(np.einsum("ij,j->i", part, mixing), return_index=True, return_inverse=True)[1:]
        for part in (features[::block], features[:block])
    )
    return summed(builds * block, points), summed(build * len(points), point)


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


def _relevance(problem: Problem, row: int, width: int) -> np.ndarray:
    """For the inputs, then for the row's own extra features up to `width`."""
    names = problem.machine.row_names
    known = {None: OWN, names[max(row - 1, 0)]: UPSTREAM} | {names[row]: OWN}
    inputs = [known.get(name.row, REMOTE) for name in problem.features]
    return np.array(inputs + [OWN] * (width - len(inputs)))


def _closure_groups(problem: Problem) -> list[np.ndarray]:
    """Masks (part, plane) of the codes that share a kernel.

    Leakage and stators' work are mostly the solver's noise, which would mislead the others' kernels.
    """
    rotating = np.array([False, *(row.rotating for row in problem.machine.rows)])
    main, velocities, remainder = np.zeros((3, 5, len(rotating)), bool)
    main[FLOW, 0], main[WORK] = True, rotating
    velocities[[SWIRL, VELOCITY]] = True
    remainder[FLOW, 1:], remainder[WORK, 1:] = True, ~rotating[1:]
    return [main, velocities, remainder]
