"""Derivatives by central differences, which work for any method and for any function of its answers."""

from collections.abc import Callable

import numpy as np

from cnnfd.surrogate.inputs import INLET_COLUMNS, Inputs

STEP = 0.02  # of an input's training range, each way: long enough for a network's single precision
INLET_STEP = 1e-3  # of the value, for an inlet condition that acts by similarity alone


def step_sizes(inputs: Inputs) -> np.ndarray:
    """(input,): the step for each input, or zero for one whose effect the model does not know."""
    steps = np.where(inputs.learnt, STEP * (inputs.high - inputs.low), 0.0)
    if not inputs.has_dimensional_condition:
        by_similarity = INLET_STEP * inputs.baseline[INLET_COLUMNS]
        if not inputs.learnt[inputs.speed_column]:  # another temperature is another corrected speed
            by_similarity[1] = 0
        steps[INLET_COLUMNS] = np.where(inputs.learnt[INLET_COLUMNS], steps[INLET_COLUMNS], by_similarity)
    return steps


def central_differences(
    function: Callable[[np.ndarray], np.ndarray], values: np.ndarray, columns: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The derivatives (case, column, ...) of `function`, which maps inputs (case, input) to an array (case, ...).

    They are taken at `values` (case, input), by the inputs with the indices `columns`, each with its step.
    """
    moves = np.zeros((2, len(columns), values.shape[1]))
    moves[:, np.arange(len(columns)), columns] = steps, -steps
    results = function((values[:, None, None] + moves).reshape(-1, values.shape[1]))
    results = results.reshape(len(values), 2, len(columns), *results.shape[1:])
    return np.asarray((results[:, 0] - results[:, 1]) / (2 * steps.reshape(-1, *[1] * (results.ndim - 3))))
