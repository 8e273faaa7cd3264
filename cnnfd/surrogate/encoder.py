"""Translates between the user's terms and a method's: inputs to features, and estimates to reported quantities."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cnnfd.aero.annulus import Annulus
from cnnfd.aero.averaging import VARIABLES, match_integrals
from cnnfd.aero.machine import Machine
from cnnfd.aero.quantities import Quantities, joined, per_case, quantities
from cnnfd.aero.similarity import STANDARD_INLET, at_inlet, factor, scaled_fields
from cnnfd.data.cases import InputName
from cnnfd.data.dataset import Dataset
from cnnfd.data.roles import THROTTLES
from cnnfd.pool import one_thread
from cnnfd.surrogate.calibration import Uncalibrated
from cnnfd.surrogate.encoding import encode, to_shapes
from cnnfd.surrogate.examples import Examples, Points, Problem
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.method import ONLY_OVERALL, Detail, Estimate, Predictor
from cnnfd.surrogate.regression import Ridge

SAME_ANNULUS = 1e-6  # m
CHUNK_VALUES = 2_000_000  # that are worked on at once


@dataclass(frozen=True)
class Encoder:
    """Throughout, `values` are the inputs (case, input) in the user's units and in the order of `inputs.names`."""

    machine: Machine
    inputs: Inputs
    edges: Ridge  # the annulus as a linear function of the features; without slopes if it never changes

    @classmethod
    def of(cls, dataset: Dataset, inputs: Inputs) -> "Encoder":
        """For the machine and the annulus of these training cases."""
        edges = dataset.annulus.edges
        if np.ptp(edges, axis=0).max() < SAME_ANNULUS:
            return cls(dataset.machine, inputs, Ridge(edges[0], slopes=edges[:0]))
        return cls(dataset.machine, inputs, Ridge.fit(inputs.scaled(inputs.measure(dataset).values), edges))

    @cached_property
    def problem(self) -> Problem:
        """The machine and the features, each with the row that its role gives it."""
        features, operating = [], []
        for index in np.flatnonzero(self.inputs.learnt):
            role = self.inputs.roles[index]
            features.append(InputName.parse(self.inputs.names[index], self.machine)._replace(row=role.row))
            operating.append(role.is_operating)
        throttles = [self.inputs.names[index] for index in self.inputs.learnt_of_kind("exit_flow", *THROTTLES)]
        return Problem(self.machine, features, operating, [self.inputs.features.index(name) for name in throttles])

    def points(self, values: np.ndarray) -> Points:
        """The features, the corrected speed and the annulus of each case."""
        features = self.inputs.scaled(values)
        if len(self.edges.slopes):
            edges = self.edges(features)
        else:
            edges = np.broadcast_to(self.edges.intercept, (len(values), *self.edges.intercept.shape))
        return Points(features, self.inputs.corrected_speed(values), Annulus(edges))

    def examples(self, dataset: Dataset) -> Examples:
        """The dataset's cases as a method learns from them."""
        points = replace(self.points(self.inputs.measure(dataset).values), annulus=dataset.annulus)
        integrals = at_inlet(dataset.integrals, self.machine.fluid, STANDARD_INLET)
        shapes = dataset.fields()  # turned into shapes in place, to save memory
        for rows in self.chunks(len(dataset), "fields"):
            fields = scaled_fields(shapes[rows], STANDARD_INLET / dataset.inlet[rows])
            shapes[rows] = to_shapes(fields, integrals[rows], points[rows])
        return Examples(points, integrals, encode(integrals, points.rpm, self.machine.fluid), shapes)

    def predicted_examples(self, method: Predictor, values: np.ndarray) -> Examples:
        """A method's answers for these cases, as another method learns from them."""
        points, integrals, shapes = self.points(values), [], []
        for rows in self.chunks(len(values), "fields"):
            estimate = method.predict(points[rows], "fields")
            assert estimate.fields is not None
            integrals.append(estimate.integrals)
            shapes.append(to_shapes(estimate.fields, estimate.integrals, points[rows]))
        joined_integrals = np.concatenate(integrals)
        row_coefficients = encode(joined_integrals, points.rpm, self.machine.fluid)
        return Examples(points, joined_integrals, row_coefficients, np.concatenate(shapes))

    def truth(self, dataset: Dataset) -> Quantities:
        """What the CFD gives for every quantity that `predict` gives."""
        chunks = [dataset.take(range(len(dataset))[rows]) for rows in self.chunks(len(dataset), "fields")]
        return joined([chunk.quantities(fields=True) for chunk in chunks])

    def chunk_size(self, detail: Detail) -> int:
        """How many cases can be worked on at once in bounded memory."""
        grid = self.machine.grid
        per_plane = len(VARIABLES) * {"planes": 8, "fields": grid.span * grid.pitch}.get(detail, 1)
        return max(CHUNK_VALUES // (per_plane * len(self.machine.planes)), 1)

    def chunks(self, count: int, detail: Detail) -> list[slice]:
        """Divides `count` cases into runs of `chunk_size`."""
        size = self.chunk_size(detail)
        return [slice(start, start + size) for start in range(0, count, size)]

    @one_thread()
    def predict(self, method: Predictor, values: np.ndarray, detail: Detail) -> Uncalibrated:
        """The method's answer, as reported quantities at the cases' own inlet conditions."""
        # Far outside the data a velocity may exceed what the temperature allows. Such a case is flagged.
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            chunks = self.chunks(len(values), detail)
            return Uncalibrated.join([self._predict(method, values[rows], detail) for rows in chunks])

    def _predict(self, method: Predictor, values: np.ndarray, detail: Detail) -> Uncalibrated:
        points, inlet = self.points(values), self.inputs.on_inlet_plane(values)
        inlet_ratio, rpm = inlet / STANDARD_INLET, self.inputs.rpm(values)

        def reported(estimate: Estimate) -> Quantities:
            integrals, fields = at_inlet(estimate.integrals, self.machine.fluid, inlet), None
            if estimate.fields is not None and detail == "fields":
                fields = match_integrals(scaled_fields(estimate.fields, inlet_ratio), points.annulus, integrals)
            return quantities(self.machine, integrals, fields, points.annulus, rpm, detail in ONLY_OVERALL)

        estimate = method.predict(points, detail)
        if (estimate.spread <= 0).any():
            raise ValueError("a method's spread must be above zero, or its interval would claim an exact answer")
        answer, spread, scatter = reported(estimate), {}, {}
        for (level, name), value in answer.items():
            own = estimate.named_spread.get(name, estimate.spread)
            if level in ("profile", "field"):
                own = estimate.spread if estimate.field_spread is None else estimate.field_spread
            spread[level, name] = per_case(own, value) * per_case(factor(name, inlet_ratio), value)
        if estimate.passes:
            passes = [*map(reported, estimate.passes), answer]
            scatter = {key: np.std([one[key] for one in passes], axis=0) for key in answer}
        return Uncalibrated(answer, spread, scatter)
