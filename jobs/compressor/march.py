"""Marches a flow in pseudo-time with ember, and gives its mean over a window of steps.

This overrides some of ember's methods, to spend less time in Python. They change the way to a steady flow, but not
that flow.
"""

import itertools

import ember.util
import numpy as np
from design import Compressor
from ember import grid, solver
from machine import flow_of, grid_of
from mixing_planes import MixingPlanes

NUMERICS = {"n_stage": 0, "cfl": 1.0, "dampin": 25.0, "sf_resid": 1.0, "fac_mgrid": 0.2, "n_levels": 3}
BRISK = NUMERICS | {"rf_inlet": 0.3, "rf_outlet": 0.3, "rf_mix": 0.6, "rf_exchange": 0.25}
GENTLE = BRISK | {"cfl": 0.8, "rf_mix": 0.4, "rf_exchange": 0.12}  # for strong shocks and poor first guesses
STARTING = NUMERICS | {"rf_inlet": 0.2, "rf_outlet": 0.2, "rf_mix": 0.2, "rf_exchange": 0.05}
BOUNDARY_LAG = 3  # steps between updates of the boundaries
JACOBIAN_LAG = 5  # of those updates, between linearisations of the mixing planes
WINDOW, SAMPLE_LAG = 150, 10  # steps in a mean, and between its samples


class Diverged(Exception):
    """Gentler numerics may cure this."""


class March:
    """A state is one flat array: the conserved variables of each row, then all that the boundaries remember."""

    def __init__(self, compressor: Compressor, flow: np.ndarray, numerics: dict) -> None:
        self.machine, self.numerics = grid_of(compressor, flow), numerics
        (self.inlet,), (self.outlet,) = self.machine.patches.inlet, self.machine.patches.outlet
        self.planes = MixingPlanes(self.machine, numerics["rf_mix"], numerics["rf_exchange"])
        self.steps = itertools.count()
        self.machine.update_bconds, self.machine.apply_bconds = self._update_boundaries, self._apply_boundaries
        self.machine.update_timestep = self._update_timestep
        self.machine.check_nan = lambda: None  # once in each call of advance is enough
        self.advance(SAMPLE_LAG)  # which gives the boundaries something to remember

    @property
    def state(self) -> np.ndarray:
        return np.concatenate([array.ravel("F") for array in self._arrays()])

    @state.setter
    def state(self, state: np.ndarray) -> None:
        arrays = self._arrays()
        for array, values in zip(arrays, np.split(state, np.cumsum([one.size for one in arrays])[:-1]), strict=True):
            array[...] = values.reshape(array.shape, order="F")
        self.machine.update_cached_conserved()

    def advance(self, steps: int) -> None:
        try:
            with np.errstate(all="ignore"):
                solver.Solver(n_step=steps, n_step_log=steps, **self.numerics).run(self.machine)
                grid.Grid.check_nan(self.machine)
        except (grid.DivergenceError, np.linalg.LinAlgError, ValueError) as cause:
            raise Diverged("diverged") from cause

    def window(self) -> np.ndarray:
        """Marches on, and gives the mean state. Hann's weights hide the flow's small oscillations."""
        weights = np.hanning(WINDOW // SAMPLE_LAG + 2)[1:-1].astype(np.float32)
        start = self.state
        change, samples, steps = np.zeros_like(start), iter(weights / weights.sum()), itertools.count(1)

        def sample() -> None:
            if next(steps) % SAMPLE_LAG == 0:
                change[:] += next(samples) * (self.state - start)
                grid.Grid.check_nan(self.machine)

        self.machine.check_nan = sample
        self.advance(WINDOW)
        self.machine.check_nan = lambda: None
        return start + change

    def _arrays(self) -> list[np.ndarray]:
        boundaries = [self.inlet, self.outlet, *self.planes.sides]
        remembered = [boundary._prim_prev for boundary in boundaries] + [side._target for side in self.planes.sides]
        return [passage.conserved_nd for passage in self.machine] + remembered

    def _update_boundaries(self, cfl: float) -> None:
        update, steps_since = divmod(next(self.steps), BOUNDARY_LAG)
        if steps_since:
            return
        self.planes.update(linearise=update % JACOBIAN_LAG == 0)
        self.inlet.update_soln()
        self.inlet.advance()
        self.outlet.update_soln()
        self.outlet.update_target(cfl)
        self.outlet.advance()

    def _apply_boundaries(self) -> None:
        self.inlet.apply()
        self.outlet.apply()
        self.planes.apply()
        self.machine.connectivity.periodic.apply()
        self.machine.update_cached_conserved()

    def _update_timestep(self, add_sources: bool | None = None, **options: float) -> None:
        """Only when ember refreshes the viscous forces, and at the start."""
        if add_sources is not False:
            grid.Grid.update_timestep(self.machine, add_sources=bool(add_sources), **options)


def cold_start(compressor: Compressor, flow: np.ndarray) -> np.ndarray:
    """From the design intent to a flow that `March` can start from."""
    # Reflecting mixing planes survive the start, but lose mass and smear the wakes.
    machine = grid_of(compressor, flow)
    if solver.Solver(n_step=600, n_step_log=600, mix_reflective=True, **STARTING).run(machine).diverged:
        raise Diverged("diverged")
    march = March(compressor, flow_of(machine), STARTING)
    march.advance(600)
    return flow_of(march.machine)


def _remembered_views(buffer: np.ndarray, *shapes: tuple) -> np.ndarray | list[np.ndarray]:
    """ember cuts the same views out of its work arrays at every step, which takes a sixth of the time."""
    key = (id(buffer), shapes)
    if key not in _VIEWS:
        _VIEWS[key] = (buffer, _carve_view(buffer, *shapes))  # holding the buffer keeps its id from being reused
    return _VIEWS[key][1]


_VIEWS: dict[tuple, tuple] = {}
_carve_view, ember.util.carve_view = ember.util.carve_view, _remembered_views
