"""How a fitted method's results change with its features, for the envelope's trend test."""

import numpy as np

from cnnfd.aero.averaging import components
from cnnfd.pool import one_thread
from cnnfd.surrogate.encoder import Encoder
from cnnfd.surrogate.encoding import LOSS, WORK, encode
from cnnfd.surrogate.method import Predictor


@one_thread()
def trend_slopes(encoder: Encoder, method: Predictor, values: np.ndarray) -> np.ndarray:
    """The slopes (feature, result) of some results, about the middle of the cases `values` (case, input).

    The results are the machine's work and loss, and each row's loss and inlet flow coefficient. The
    slopes are the method's, since a fit to fewer cases than inputs would have poor ones. Each is a secant over one
    standard deviation each way, which takes two predictions a feature.
    """
    inputs = encoder.inputs
    middle = values.mean(axis=0)
    middle[inputs.speed_column] = inputs.rpm(values).mean()
    steps = np.eye(len(middle))[inputs.learnt] * inputs.unit[:, None]
    points = encoder.points(np.vstack([middle + steps, middle - steps]))
    chunks = encoder.chunks(len(points), "fields")
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        integrals = np.concatenate([method.predict(points[rows], "planes").integrals for rows in chunks])
        coefficients = encode(integrals, points.rpm, encoder.machine.fluid)
        flow, pt, tt, _, _ = components(integrals)
        # Corrected flow over corrected speed, both on the plane's own Pt and Tt.
        flow_coefficients = np.log(flow * tt / (pt * points.rpm[:, None]))
    totals, row_losses = coefficients[:, [WORK, LOSS]].sum(axis=2), coefficients[:, LOSS, 1:]
    results = np.hstack([totals, row_losses, flow_coefficients[:, :-1]])

    def across_steps(array: np.ndarray) -> np.ndarray:
        change = array[: len(steps)] - array[len(steps) :]
        return np.where(np.isfinite(change), change, 0)  # an unconverged network shows no trend

    # A step in the inlet temperature moves the corrected speed too.
    return np.linalg.solve(across_steps(points.features), across_steps(results))
