"""Marches a case until its flow is steady, or gives the reason why it is not."""

from pathlib import Path

import machine
import numpy as np
from design import Compressor
from ember.grid import Grid
from extrapolation import Extrapolator
from guess import place_of
from march import WINDOW, Diverged, March

# The most that each may move over the last three checks, as a share of itself. The slowest error decays in
# about that time, so what is left of it is about as large as the drift that passes.
STEADY = {"efficiency": 0.008e-2, "mass_flow": 0.03e-2, "pressure_ratio": 0.03e-2}
NEAR_ENOUGH = 3e-4  # the predicted distance to the steady flow, as `Extrapolator.size` measures it
MOST_IMBALANCE = 0.003
STALLED = 0.7  # of the throttle point's mass flow

Figures = dict[str, float]


class Unconverged(Exception):
    """A slow drift is the flow's own, so gentler numerics seldom cure it."""


def converge(
    compressor: Compressor, flow: np.ndarray, numerics: dict, examples: Path, longer: bool
) -> tuple[Grid, Figures]:
    """The mean flow over the last two windows, and its figures. `examples` is the extrapolator's folder.

    `longer` marches without jumps until well past the usual stop, as a check on both.
    """
    patience = compressor.duty.patience
    least, most = (patience.most - 2 * patience.check, 2 * patience.most) if longer else (patience.least, patience.most)
    march, mean = March(compressor, flow, numerics), machine.grid_of(compressor, flow)
    extrapolator = Extrapolator(examples, place_of(compressor), mean)
    # The drift that a jump rests on needs two windows since the last jump.
    extrapolates = patience.check >= 2 * WINDOW and not longer
    history: list[Figures] = []
    forecasts: list[Figures] = []
    later = march.state
    for steps in range(patience.check, most + 1, patience.check):
        for _ in range(patience.check // WINDOW):
            earlier, later = later, march.window()
        history.append(_performance(mean, (earlier + later) / 2))
        print(steps, *(f"{name} {value:.5f}" for name, value in history[-1].items()), flush=True)
        _refuse_lost_cause(compressor, history, steps)
        drift = _drift(history[-3:])
        is_steady = steps >= least and _is_small(drift)

        steady = later
        if extrapolates and len(history) > 1:  # the first check still holds the first guess's quickly fading errors
            steady = later + extrapolator.distance(earlier, later)
            if extrapolator.is_ready:
                forecasts.append(_performance(mean, steady))
                drift = _drift([history[-1], *forecasts[-2:]])
                is_near = extrapolator.size(steady - later) < NEAR_ENOUGH
                is_steady = _is_small(drift) and (is_steady or (is_near and len(forecasts) > 2))

        if is_steady and history[-1]["imbalance"] < MOST_IMBALANCE:
            extrapolator.learn(steady)
            figures = _performance(mean, (earlier + later) / 2)
            for passage, marched in zip(mean, march.machine, strict=True):
                passage.set_mu_turb(marched.mu_turb)
            return mean, {"steps": steps} | figures | {f"{name}_drift": value for name, value in drift.items()}
        if forecasts:
            march.state = steady
    raise Unconverged(f"not steady after {most} steps")


def _refuse_lost_cause(compressor: Compressor, history: list[Figures], steps: int) -> None:
    if history[-1]["mass_flow"] < STALLED * compressor.throttle_point()[1]:
        raise Diverged(f"stalled by step {steps}")
    falls = -np.diff([figures["efficiency"] for figures in history[-5:]])
    if steps >= compressor.duty.patience.settled and falls[0] > STEADY["efficiency"] and (np.diff(falls) > 0).all():
        raise Unconverged(f"drifting ever faster by step {steps}")


def _drift(history: list[Figures]) -> Figures:
    return {name: np.ptp([figures[name] for figures in history]) / history[-1][name] for name in STEADY}


def _is_small(drift: Figures) -> bool:
    return all(drift[name] < limit for name, limit in STEADY.items())


def _performance(grid: Grid, state: np.ndarray) -> Figures:
    """Leaves the state's flow in the grid."""
    shape, size = grid[0].conserved_nd.shape, grid[0].conserved_nd.size
    for index, passage in enumerate(grid):
        passage.conserved_nd[...] = state[index * size : (index + 1) * size].reshape(shape, order="F")
    grid.update_cached_conserved()
    return machine.performance(grid)
