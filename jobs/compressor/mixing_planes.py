"""All of a machine's mixing planes, handled by ember as if they were one.

ember treats each plane in Python, which on twenty small planes costs as much as the flow itself. Every spanwise
station of a mixing plane is independent of the others, so the planes can be laid end to end along the span of one
pair of thin blocks. The answer is the same, and a step takes about half as long.
"""

import numpy as np
from ember import block, grid, patch

ANGULAR_MOMENTUM = 3  # its place among the conserved variables


class MixingPlanes:
    """Stands in for the machine's own mixing patches. `rf_mix` and `rf_exchange` are ember's relaxation factors."""

    def __init__(self, machine: grid.Grid, rf_mix: float, rf_exchange: float) -> None:
        passages = list(machine)
        self.faces = [[p.conserved_nd[-1] for p in passages[:-1]], [p.conserved_nd[0] for p in passages[1:]]]
        self.stations = passages[0].shape[1]
        self.pair = grid.Grid([_thin_block(passages[0], len(passages) - 1, side) for side in (-1, 0)])
        self.pair.set_L_ref(passages[0].L_ref)
        for thin in self.pair:
            thin.set_fluid(passages[0].fluid)
            thin.set_P_T(1e5, 300.0)
            for set_velocity in (thin.set_Vx, thin.set_Vr, thin.set_Vt):
                set_velocity(100.0)
        self.sides = list(self.pair.patches.mixing)
        self.joined = [self.pair[0].conserved_nd[-1], self.pair[1].conserved_nd[0]]
        self.radius_ratio = self.pair[0].r[-1] / np.concatenate([p.r[-1] for p in passages[:-1]])
        for side in self.sides:
            side.sigma, side.rf_exchange = rf_mix, rf_exchange

    def update(self, linearise: bool) -> None:
        """Moves the state that both sides of each plane aim for, so that their fluxes come to agree."""
        self._gather()
        self.pair.connectivity.mixing.exchange()
        for side in self.sides:
            # ember gives the stations on the walls their neighbours' target, but sees only the outermost two.
            target = side.get_target().reshape(-1, self.stations, 5).copy()
            target[:, 0], target[:, -1] = target[:, 1], target[:, -2]
            side.set_target(target)
            if linearise:
                side.update_soln()
            side.advance()

    def apply(self) -> None:
        """Imposes the boundary condition on the machine's own nodes."""
        self._gather()
        for side, joined, faces in zip(self.sides, self.joined, self.faces, strict=True):
            side.apply()
            joined[..., ANGULAR_MOMENTUM] /= self.radius_ratio
            for start, face in zip(range(0, len(joined), self.stations), faces, strict=True):
                face[...] = joined[start : start + self.stations]

    def _gather(self) -> None:
        for joined, faces in zip(self.joined, self.faces, strict=True):
            np.concatenate(faces, out=joined)
            joined[..., ANGULAR_MOMENTUM] *= self.radius_ratio
        self.pair.update_cached_conserved()


def _thin_block(passage: block.Block, planes: int, side: int) -> block.Block:
    """One cell thick, upstream of the planes if `side` is -1 and downstream if it is 0. Its radii are arbitrary."""
    x, radius, angle = np.meshgrid(
        (side + np.arange(2)) * 0.01,
        np.linspace(0.2, 0.4, planes * passage.shape[1]),
        passage.t[-1, 0] - passage.t[-1, 0, 0],
        indexing="ij",
    )
    thin = block.Block(shape=x.shape)
    thin.set_label(f"side {side}")
    thin.set_Nb(passage.Nb)
    thin.set_x(x)
    thin.set_r(radius)
    thin.set_t(angle)
    thin.patches.extend([patch.MixingPatch(i=side, label=f"side {side}")])
    return thin
