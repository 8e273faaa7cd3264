"""A table of cases predicted in independent batches, so that it may be large and shared among processes."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cnnfd.data.cases import Cases
from cnnfd.data.parts import runs
from cnnfd.pool import Pool
from cnnfd.surrogate.method import Detail
from cnnfd.surrogate.model import Model
from cnnfd.surrogate.prediction import Prediction

CHUNKS_A_BATCH_OF_FIELDS = 8


def batches_of(model: Model, cases: Cases, detail: Detail) -> list[Cases]:
    """Divides cases, as `Model.read` gives them, into batches. These do not depend on the computer."""
    most = model.chunk_size(detail)
    if detail == "fields":
        most *= CHUNKS_A_BATCH_OF_FIELDS
    return [cases.take(range(rows.start, rows.stop)) for rows in runs(len(cases), model.least_batch, most)]


def predict_batch(model: Model, batch: Cases, detail: Detail) -> Prediction:
    """Predicts one batch. If the whole table has targets it reports the throttle, even if this batch has none."""
    prediction = model.answer(batch, detail)
    has_target_columns = batch.names != model.inputs.names
    if has_target_columns and not prediction.solved:
        throttle = model.inputs.names[model.inputs.require_throttle("the cases")]
        return replace(prediction, solved={throttle: batch.column(throttle)})
    return prediction


def predict_performance(model: Model, cases: Cases, workers: int | None = None) -> pl.DataFrame:
    """Returns the table of overall performance for the cases, computed in memory on at most `workers` processes."""
    tasks = [partial(_performance, model, batch) for batch in batches_of(model, cases, "planes")]
    return pl.concat(Pool(workers).run(tasks))


def solved_inputs(prediction: Prediction) -> np.ndarray:
    """Returns the inputs (case, input) with each throttle where it meets its target, or NaN if it cannot."""
    values = prediction.cases.values.copy()
    for name, solved in prediction.solved.items():
        values[:, prediction.cases.names.index(name)] = solved
    return values


def _performance(model: Model, batch: Cases) -> pl.DataFrame:
    return predict_batch(model, batch, "planes").performance
