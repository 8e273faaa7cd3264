"""What stands between the user's terms and a method's: names, correction, scaling and the annulus."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cnnfd.aero.annulus import Annulus
from cnnfd.aero.averaging import match_integrals
from cnnfd.aero.machine import Machine
from cnnfd.aero.similarity import STANDARD_INLET, at_inlet, factor, scaled_fields
from cnnfd.data.cases import InputName
from cnnfd.data.dataset import Dataset
from cnnfd.pool import one_thread
from cnnfd.surrogate.calibration import Uncalibrated
from cnnfd.surrogate.encoding import encode, to_shapes
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.method import ONLY_OVERALL, Detail, Estimate, Examples, Method, Points, Problem
from cnnfd.surrogate.quantities import Quantities, joined, per_case, quantities
from cnnfd.surrogate.regression import Ridge

SAME_ANNULUS = 1e-6  # m
CHUNK_CELLS = 2_000_000  # of fields worked on at once


@dataclass(frozen=True)
class Frame:
    machine: Machine
    inputs: Inputs
    edges: Ridge  # the annulus as a linear function of the features; without slopes if it never changes

    @classmethod
    def of(cls, dataset: Dataset, inputs: Inputs) -> "Frame":
        edges = dataset.annulus.edges
        if np.ptp(edges, axis=0).max() < SAME_ANNULUS:
            return cls(dataset.machine, inputs, Ridge(edges[0], edges[:0]))
        return cls(dataset.machine, inputs, Ridge.fit(inputs.scaled(inputs.measure(dataset).values), edges))

    @cached_property
    def problem(self) -> Problem:
        names, roles, learnt = self.inputs.names, self.inputs.roles, np.flatnonzero(self.inputs.learnt)
        features = [InputName.parse(names[index], self.machine)._replace(row=roles[index].row) for index in learnt]
        return Problem(self.machine, features, [roles[index].is_operating for index in learnt])

    def points(self, values: np.ndarray) -> Points:
        features = self.inputs.scaled(values)
        if len(self.edges.slopes):
            edges = self.edges(features)
        else:
            edges = np.broadcast_to(self.edges.intercept, (len(values), *self.edges.intercept.shape))
        return Points(features, self.inputs.corrected_speed(values), Annulus(edges))

    def examples(self, dataset: Dataset) -> Examples:
        points = replace(self.points(self.inputs.measure(dataset).values), annulus=dataset.annulus)
        integrals = at_inlet(dataset.integrals, self.machine.fluid, STANDARD_INLET)
        shapes = dataset.fields()
        for rows in self.chunks(len(dataset), "fields"):
            fields = scaled_fields(shapes[rows], STANDARD_INLET / dataset.inlet[rows])
            shapes[rows] = to_shapes(fields, integrals[rows], points[rows])
        return Examples(points, integrals, encode(integrals, points.rpm, self.machine.fluid), shapes)

    def chunk_size(self, detail: Detail, block: int = 1) -> int:
        """How many cases, in whole blocks, can be worked on at once in bounded memory."""
        grid = self.machine.grid
        cells = len(self.machine.planes) * {"planes": 8, "fields": grid.span * grid.pitch}.get(detail, 1)
        return max(CHUNK_CELLS // (6 * cells * block), 1) * block

    def chunks(self, count: int, detail: Detail, block: int = 1) -> list[slice]:
        size = self.chunk_size(detail, block)
        return [slice(start, start + size) for start in range(0, count, size)]

    @one_thread()
    def ask(self, method: Method, values: np.ndarray, detail: Detail, block: int = 1) -> Uncalibrated:
        """The method's answer at the cases' own inlet conditions. `block` hints that they are builds x points."""
        block = 1 if detail == "fields" else block
        # Far outside the data a velocity may exceed what the temperature allows; that case is flagged.
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            runs = self.chunks(len(values), detail, block)
            return Uncalibrated.join([self._ask(method, values[rows], detail, block) for rows in runs])

    def _ask(self, method: Method, values: np.ndarray, detail: Detail, block: int) -> Uncalibrated:
        points, inlet = self.points(values), values[:, -2:] * self.inputs.inlet_share
        ratio, crossed = inlet / STANDARD_INLET, points.features.reshape(-1, block, points.features.shape[1])
        if block > 1 and np.abs(crossed - crossed[:, :1] - (crossed[0] - crossed[0, 0])).max() < 1e-11:
            points = replace(points, block=block)

        def physical(estimate: Estimate) -> Quantities:
            integrals, flow = at_inlet(estimate.integrals, self.machine.fluid, inlet), None
            if estimate.fields is not None:
                flow = match_integrals(scaled_fields(estimate.fields, ratio), points.annulus, integrals)
            return quantities(
                self.machine, integrals, flow, points.annulus, self.inputs.rpm(values), detail in ONLY_OVERALL
            )

        estimate = method.predict(points, detail)
        answer, passes = physical(estimate), [physical(earlier) for earlier in estimate.passes]
        spread = {}
        for key, value in answer.items():
            local = estimate.field_spread if key[0] in ("profile", "field") else None
            scale = per_case(estimate.spread if local is None else local, value)
            spread[key] = scale * per_case(factor(key[1], ratio), value)
        scatter = {key: np.std([one[key] for one in (*passes, answer)], axis=0) for key in answer if passes}
        return Uncalibrated(answer, spread, scatter)

    def truth(self, dataset: Dataset) -> Quantities:
        """What the CFD gives for everything that `ask` predicts."""
        parts = [dataset.take(range(len(dataset))[rows]) for rows in self.chunks(len(dataset), "fields")]
        return joined([quantities(self.machine, p.integrals, p.fields(), p.annulus, p.rpm) for p in parts])
