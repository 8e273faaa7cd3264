"""The modal method: one local model a row, stacked by the matching of mass flow, and modes for the flow on each plane.

Its files, in the order in which to read them:

    coordinates    what a row's model is given and gives
    row_models     the steps of a row's model
    stack          the march through the rows, and the matching
    boundary       the exit's boundary condition
    uncertainty    from the rows' errors to those of the overall quantities
    plane_models   the flow on the planes
    fitting        the order in which the stack is fitted, with `maps` to say which cases lie on maps
    row_fitting    what each step of the rows' models learns from
    step_fitting   the fit of one step of like rows
    row_kernel     the covariance function that like rows share in part, and its tuning
    row_process    their Gaussian process
    expansion      its mean in a form that is quick to evaluate
    earlier        how fine-tuning carries the rows, with `blend` to say how far an earlier answer is followed
    released       what the models of release 0.1.0 need
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np

from cnnfd.pool import one_thread
from cnnfd.surrogate.encoding import from_shapes
from cnnfd.surrogate.examples import Examples, MachineCases, Points, Problem
from cnnfd.surrogate.layout import Arrays, nested, part
from cnnfd.surrogate.method import Context, Detail, Estimate, Method, Transfer
from cnnfd.surrogate.modal.blend import ShapeBlend
from cnnfd.surrogate.modal.coordinates import Planes
from cnnfd.surrogate.modal.earlier import Earlier
from cnnfd.surrogate.modal.fitting import fit_stack
from cnnfd.surrogate.modal.plane_models import PlaneModel, causes_of, dynamic_heads, modes_of
from cnnfd.surrogate.modal.released import Released
from cnnfd.surrogate.modal.stack import Stack
from cnnfd.surrogate.modal.uncertainty import overall_deviations
from cnnfd.surrogate.regression import RIDGE_LAYOUT, Ridge

MARCHED_AT_ONCE = 2000  # cases: fewer are slowed by NumPy's overheads, and more by the processor's cache


@dataclass(frozen=True)
class Modal(Method):
    """The fitted stack and planes. `Method` describes the members."""

    problem: Problem
    stack: Stack
    plane_models: list[PlaneModel]
    speed: Ridge  # the corrected speed from the features, for a later model that asks this one
    prior: tuple[Transfer, ShapeBlend] | None

    @classmethod
    @one_thread()
    def fit(cls, cases: MachineCases, context: Context) -> Self:
        problem, examples, transfer = cases.problem, _without_repeats(cases.training), context.transfer
        features, rpm, shapes = examples.points.features, examples.points.rpm, examples.shapes
        earlier = _earlier(problem, transfer) if transfer else None
        stack, planes = fit_stack(problem, examples, context.pool, earlier)
        prior = None
        if transfer:
            guess = _earlier_shapes(problem, transfer, features)
            prior = transfer, ShapeBlend.fit(guess, shapes, features[:, problem.is_operating])
            shapes = shapes - prior[1](guess)
        tasks = []
        causes, heads = causes_of(stack, planes, features, rpm), dynamic_heads(stack, planes)
        for plane, head in enumerate(heads):
            row, modes = max(plane - 1, 0), modes_of(shapes[:, :, plane], head)
            tasks.append(partial(PlaneModel.fit, problem, row, features, causes[row], *modes))
        return cls(problem, stack, list(context.pool.run(tasks)), Ridge.fit(features, rpm), prior)

    def predict(self, points: Points, detail: Detail) -> Estimate:
        planes, deviations = self._solve(points.features, points.rpm, with_errors=detail != "mean_only")
        integrals = self.stack.coordinates.integrals(planes)
        if detail == "mean_only":
            return Estimate(integrals, np.ones(len(points)))
        # The errors of the other quantities have the same causes as these two.
        spread = np.sqrt(deviations["polytropic_efficiency"] * deviations["exit_corrected_flow"])
        if detail != "fields":
            return Estimate(integrals, spread, named_spread=deviations)
        shapes, field_spread = self._shapes(points.features, points.rpm, planes)
        return Estimate(integrals, spread, from_shapes(shapes, integrals, points), field_spread, deviations)

    def shapes(self, features: np.ndarray) -> np.ndarray:
        """(case, variable, plane, span, pitch), from the features alone."""
        rpm = self.speed(features)
        return self._shapes(features, rpm, self._solve(features, rpm, with_errors=False)[0])[0]

    @property
    def transfer(self) -> Transfer | None:
        return self.prior[0] if self.prior else None

    def description(self) -> dict[str, Any]:
        return {"prior": self.prior[0].description()} if self.prior else {}

    def arrays(self) -> Arrays:
        parts = {"stack": self.stack.arrays(), "speed": RIDGE_LAYOUT.pack(self.speed)}
        parts |= {f"plane{index}": model.arrays() for index, model in enumerate(self.plane_models)}
        if self.prior:
            parts["prior"], parts["blend"] = self.prior[0].arrays(), self.prior[1].arrays()
        return nested(**parts)

    @classmethod
    def restore(cls, problem: Problem, description: dict[str, Any], arrays: Arrays) -> Self:
        if description.get("design") == "0.1.0":
            return cast(Self, Released.restore(problem, description, arrays))
        prior = None
        if "prior" in description:
            transfer = Transfer.restore(cls, description["prior"], part(arrays, "prior"))
            prior = transfer, ShapeBlend.restore(part(arrays, "blend"))
        stack = Stack.restore(problem.machine, part(arrays, "stack"))
        planes = [PlaneModel.restore(part(arrays, f"plane{index}")) for index in range(len(problem.machine.planes))]
        return cls(problem, stack, planes, RIDGE_LAYOUT.unpack(part(arrays, "speed")), prior)

    def _solve(self, features: np.ndarray, rpm: np.ndarray, with_errors: bool) -> tuple[Planes, dict[str, np.ndarray]]:
        """The matched flow and, if asked for, the standard deviations of the overall quantities."""
        flows, deviations = [], []
        for cases in np.array_split(np.arange(len(rpm)), -(-len(rpm) // MARCHED_AT_ONCE)):
            given = self.stack.given(features[cases], rpm[cases])
            solution = self.stack.solve(given, with_errors)
            flows.append(solution.planes)
            deviations.append(overall_deviations(self.stack, given, solution) if with_errors else {})
        planes = Planes(*(np.concatenate(parts, axis=-1) for parts in zip(*flows, strict=True)))
        return planes, {name: np.concatenate([one[name] for one in deviations]) for name in deviations[0]}

    def _shapes(self, features: np.ndarray, rpm: np.ndarray, planes: Planes) -> tuple[np.ndarray, np.ndarray]:
        """The shapes, and their spread (case, plane)."""
        causes, heads = causes_of(self.stack, planes, features, rpm), dynamic_heads(self.stack, planes)
        answers = [
            model(features, causes[max(plane - 1, 0)], heads[plane]) for plane, model in enumerate(self.plane_models)
        ]
        shapes = np.stack([shape for shape, _ in answers], axis=2)
        if self.prior:
            transfer, blend = self.prior
            shapes += blend(_earlier_shapes(self.problem, transfer, features))
        return shapes, np.stack([spread for _, spread in answers], axis=1)


def _without_repeats(examples: Examples) -> Examples:
    """The first of any cases with the same inputs. Twins would teach the processes that there is no noise."""
    first = np.unique(examples.points.features.round(3), axis=0, return_index=True)[1]
    return examples if len(first) == len(examples) else examples[np.sort(first)]


def _earlier(problem: Problem, transfer: Transfer) -> Earlier:
    method = cast(Modal, transfer.method)
    return Earlier(problem, transfer, method.stack, method.speed)


def _earlier_shapes(problem: Problem, transfer: Transfer, features: np.ndarray) -> np.ndarray:
    """The earlier model's shapes (2, case, ...): for the central build at each case's point, and for the case."""
    method, earlier = cast(Modal, transfer.method), _earlier(problem, transfer)
    shapes = [method.shapes(earlier.features(asked)) for asked in (features * problem.is_operating, features)]
    return transfer.regridded(np.stack(shapes), problem.machine.grid)
