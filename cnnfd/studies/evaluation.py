"""How good a model is, on cases that it has not seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from cnnfd.aero.performance import HEADLINE
from cnnfd.aero.quantities import Key, Quantities, quantities
from cnnfd.aero.similarity import unit
from cnnfd.data.dataset import Dataset
from cnnfd.data.results import places_of
from cnnfd.errors import InputError
from cnnfd.surrogate.method import Progress
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.prediction import Prediction
from cnnfd.surrogate.suitability import require_copies
from cnnfd.surrogate.training import cross_validate

EVERYWHERE = "all"
CHANGE, COPIED = "change", "copied"
UNSEEN = "unseen by the model"
MOST_SPEED_LINES = 20
EXACT = 1e-9  # relative: what is given, like the inlet's Pt, is not scored


@dataclass(frozen=True)
class Evaluation:
    model: Model
    dataset: Dataset  # all of it: the range of a quantity is the dataset's
    prediction: Prediction
    truth: Quantities
    basis: str  # why the scored cases are unseen

    @classmethod
    def of(cls, model: Model, dataset: Dataset, progress: Progress, workers: int | None = None) -> "Evaluation":
        dataset = dataset.take(np.flatnonzero(~model.has_set_aside(dataset)))
        seen = model.has_seen(dataset)
        if not seen.all():
            unseen = dataset.take(np.flatnonzero(~seen))
            require_copies(unseen, 4)
            prediction = model.answer(model.read_solved(unseen), "fields")
            return cls(model, dataset, prediction, model.truth(unseen), UNSEEN)
        if not model.is_network and model.inputs.among(model.training_inputs, model.read_solved(dataset).values).all():
            basis = "cross-validated, each predicted by a model fitted without it"
            return cls(model, dataset, *cross_validate(model, dataset, progress, workers), basis)
        raise InputError(
            f"{dataset.path}: the model has seen all of its cases, so there is nothing to score. "
            "Evaluate on other cases, or mark some as test in the 'split' column and train again"
        )

    def error(self, key: Key) -> np.ndarray:
        return np.asarray(self.prediction.values[key] - self.truth[key])

    @cached_property
    def metrics(self) -> pl.DataFrame:
        """A line for each quantity at each stage, row or plane, and one over all of them."""
        data = self.dataset
        whole = quantities(data.machine, data.integrals, None, data.annulus, data.rpm)
        lines = []
        for key in self.prediction.values:
            level, name = key
            error, truth = self.error(key), self.truth[key]
            margin = np.broadcast_to(self.prediction.half_widths[key], error.shape)
            is_exact = np.abs(error).max(axis=0) <= EXACT * np.abs(truth).max(axis=0)
            scored = ~is_exact  # which holds for an error of NaN too
            places: dict[str, Any] = {EVERYWHERE: ...}
            if level != "overall":
                (names,) = places_of(data.machine, "plane" if error.ndim > 2 else level).values()
                places |= {str(place): index for index, place in enumerate(names)}
            for place, index in places.items():
                if not scored[index].any():
                    continue
                line = {"level": level, "quantity": name, "place": place, "unit": unit(name)}
                line |= _scores(error[:, index], truth[:, index], margin[:, index], scored[index])
                if key in whole and scored[index].ndim == 0 and (reference := abs(self.model.baseline[key][index])):
                    line["mae_percent"] = 100 * line["mae"] / reference
                    line["range_percent"] = 100 * np.ptp(whole[key][:, index]) / reference
                lines.append(line)
            for place, rows in self._speed_lines.items() if level == "overall" and scored else ():
                line = {"level": level, "quantity": name, "place": place, "unit": unit(name)}
                lines.append(line | _scores(error[rows], truth[rows], margin[rows], scored))
        lines += self._change_scores()
        text = dict.fromkeys(("level", "quantity", "place", "unit"), pl.String)
        numbers = ("r2", "mae_percent", "range_percent", "mae", "rmse", "max_error", "coverage", "half_width")
        return pl.DataFrame(lines, schema=text | dict.fromkeys(numbers, pl.Float64))

    @cached_property
    def _speed_lines(self) -> dict[str, np.ndarray]:
        """The scored cases on each, if they lie on a few."""
        speeds = self.model.inputs.rpm(self.prediction.cases.values).round()
        lines = {f"{speed:.0f} rpm": speeds == speed for speed in np.unique(speeds)}
        return lines if 1 < len(lines) <= min(len(speeds) / 3, MOST_SPEED_LINES) else {}

    def _change_scores(self) -> list[dict[str, Any]]:
        """Of changes from the baseline build, for the cases at points where the dataset has that build too.

        Beside them are those of taking every change to be zero, which is copying the baseline build's map.
        """
        model, inputs, asked = self.model, self.model.inputs, self.prediction.cases.values
        known, is_of_build = inputs.measure(self.dataset).values, model.is_build_input
        partner = inputs.place_among(np.where(is_of_build, inputs.baseline, asked), known)
        rows = np.flatnonzero((partner >= 0) & (asked != inputs.baseline)[:, is_of_build].any(axis=1))
        if self.basis != UNSEEN or len(rows) < 3:
            return []
        references, truth = known[partner[rows]], self.dataset.take(partner[rows]).mean_line().overall()
        predicted, share = model.overall_mean(references), model.change_width_ratio(asked[None, rows], references)[0]
        lines = []
        for name in HEADLINE:
            key: Key = ("overall", name)
            head = {"level": CHANGE, "quantity": name, "unit": unit(name)}
            change, margin = self.truth[key][rows] - truth[name], self.prediction.half_widths[key][rows] * share
            error = self.prediction.values[key][rows] - predicted[name] - change
            lines.append(head | {"place": EVERYWHERE} | _scores(error, change, margin, np.array(True)))
            lines.append(head | {"place": COPIED} | _scores(-change, change, 0 * margin, np.array(True)))
        return lines

    def score(self, level: str, quantity: str, place: str = EVERYWHERE) -> dict[str, Any]:
        """One line of `metrics`; empty for a quantity that was predicted exactly."""
        found = self.metrics.filter(level=level, quantity=quantity, place=place)
        return found.row(0, named=True) if len(found) else {}

    @cached_property
    def field_rms(self) -> np.ndarray:
        """(case, plane): the rms error in Vx."""
        return np.asarray(np.sqrt((self.error(("field", "Vx")) ** 2).mean(axis=(2, 3), dtype=float)))

    @cached_property
    def ranking(self) -> np.ndarray:
        """The cases, worst first: by their headline errors and that of Vx, each over its usual size."""
        errors = [self.error(("overall", name)) for name in HEADLINE] + [np.linalg.norm(self.field_rms, axis=1)]
        badness = sum(error**2 / (np.nan_to_num(error**2, posinf=0).mean() or 1) for error in errors)
        return np.argsort(-np.nan_to_num(badness, nan=np.inf), kind="stable")

    @cached_property
    def errors(self) -> pl.DataFrame:
        """The performance table with the CFD's values beside it, worst case first."""
        table = self.prediction.performance
        columns = [table["case"]]
        for level, name in self.prediction.values:
            if level == "overall":
                columns += [
                    pl.Series(f"{name}_cfd", self.truth[level, name]),
                    *table[name, f"{name}_low", f"{name}_high"],
                ]
        columns.append(pl.Series("Vx_rms_error", np.sqrt((self.field_rms**2).mean(axis=1))))
        return pl.DataFrame([*columns, *table["extrapolating", "extrapolating_inputs"]])[self.ranking]


def _scores(error: np.ndarray, truth: np.ndarray, margin: np.ndarray, scored: np.ndarray) -> dict[str, Any]:
    """Arrays are (case, ...). R2 is against each place's own mean, so the shape of a profile earns nothing."""
    error, truth, margin = (array if scored.all() else array[:, scored] for array in (error, truth, margin))
    size = np.abs(error)
    mean_square, variance = (size**2).mean(dtype=float), truth.var(axis=0, dtype=float).mean()
    return {
        "r2": 1 - mean_square / variance if variance > 0 else None,
        "mae": size.mean(dtype=float),
        "rmse": mean_square**0.5,
        "max_error": float(size.max()),
        "coverage": (size <= margin).mean(),
        "half_width": margin.mean(dtype=float),
    }
