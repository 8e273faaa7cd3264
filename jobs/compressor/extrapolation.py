"""Jumps most of the way to the steady flow, by what earlier cases show of how a march goes on.

An error near the end walls takes thousands of steps to cross a long machine, and it does so in nearly the same way
in every case. So each solved case leaves examples: the drift between two windows, and how far the steady flow still
was. Ridge regression on those predicts that distance from a new case's drift, and leaves about a quarter of it.
The jumps change only how soon a case converges: its answer is always a mean of marched flows.
"""

import secrets
from pathlib import Path

import numpy as np
from ember.grid import Grid

RIDGE = 0.05  # for drifts of unit length
MOST_EXAMPLES, FEWEST_EXAMPLES = 200, 15
CELLS_IN_A_MEAN = 8  # axially
USUAL_CHANGE = np.array([0.3, 1, 1, 6, 2])  # of each conserved variable over the density, in ember's units


class Extrapolator:
    """`folder` holds one compressor's examples. Those of the cases nearest to `place` are used."""

    def __init__(self, folder: Path, place: np.ndarray, machine: Grid) -> None:
        self.folder, self.place = folder, place
        self.shape = (len(machine), *machine[0].conserved_nd.shape[::-1])  # (row, variable, pitch, span, axial)
        self.scale = np.outer([passage.conserved_nd[..., 0].mean() for passage in machine], USUAL_CHANGE)
        self.marched: list[tuple[np.ndarray, np.ndarray]] = []

        drifts, self.distances = [], []
        for path in sorted(folder.glob("*.npz"), key=lambda path: np.linalg.norm(np.load(path)["place"] - place)):
            if len(drifts) < MOST_EXAMPLES:
                drifts += list(np.load(path)["drifts"])
                self.distances += list(np.load(path.with_suffix(".npy"), mmap_mode="r"))
        self.drifts = np.array(drifts)
        self.is_ready = len(drifts) >= FEWEST_EXAMPLES

    def size(self, change: np.ndarray) -> float:
        """The rms of a change of state, relative to the flow."""
        return float(np.sqrt((self._summary(change) ** 2).mean()))

    def distance(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """The steady state less `later`, from the mean states of two windows in a row."""
        drift = self._summary(later - earlier)
        self.marched.append((drift, later))
        total = np.zeros_like(later)
        if self.is_ready:
            gram = self.drifts @ self.drifts.T + RIDGE * np.eye(len(self.drifts))
            for weight, distance in zip(np.linalg.solve(gram, self.drifts @ drift), self.distances, strict=True):
                total += np.float32(weight) * distance
        return total

    def learn(self, steady: np.ndarray) -> None:
        """Stores this case's examples. The last is left out, since the error in `steady` is as large as its own."""
        if len(self.marched) < 2:
            return
        lengths = [np.linalg.norm(drift) for drift, _ in self.marched[:-1]]
        drifts = [drift / length for (drift, _), length in zip(self.marched, lengths, strict=False)]
        distances = [(steady - state) / length for (_, state), length in zip(self.marched, lengths, strict=False)]
        self.folder.mkdir(parents=True, exist_ok=True)
        stem = self.folder / secrets.token_hex(8)
        np.save(stem.with_suffix(".npy"), np.array(distances, np.float16))
        with stem.with_suffix(".tmp").open("wb") as file:
            np.savez(file, place=self.place, drifts=np.array(drifts, np.float32))
        stem.with_suffix(".tmp").replace(stem.with_suffix(".npz"))  # only now do other processes see it

    def _summary(self, change: np.ndarray) -> np.ndarray:
        """Means round the pitch and over some axial cells, in which the quickly fading part of a change cancels."""
        conserved = change[: np.prod(self.shape)].reshape(self.shape)[..., 1:].mean(axis=2)
        means = conserved.reshape(*conserved.shape[:-1], -1, CELLS_IN_A_MEAN).mean(axis=-1)
        return np.asarray((means / self.scale[..., None, None]).ravel(), np.float32)
