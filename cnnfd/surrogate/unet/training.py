"""The training loop. Its whole state is weights, moments and history, so a resumed run repeats exactly."""

import math
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from cnnfd.data.arrays import read_arrays, write_arrays
from cnnfd.data.table import write_csv
from cnnfd.errors import JobError
from cnnfd.surrogate.method import Arrays, Progress, nested, part
from cnnfd.surrogate.unet.loss import Targets, total_loss
from cnnfd.surrogate.unet.network import Network
from cnnfd.surrogate.unet.recipe import CHECKPOINT, HISTORY, Recipe
from cnnfd.surrogate.unet.replay import Replayed, Step
from cnnfd.surrogate.unet.team import Team

WARM_UP = 0.03  # share of the cosine schedule
SAVE_EVERY = 10.0  # seconds, or longer if saving would take more than SAVE_SHARE of the time
SAVE_SHARE = 0.05


@dataclass(frozen=True)
class Run:
    """How to carry out a training. Only the seed changes its result, beyond round-off."""

    seed: int
    team: Team
    progress: Progress
    folder: Path | None  # for the checkpoint and the history
    key: str  # a checkpoint is taken up only by the run that wrote it


class Lesson(NamedTuple):
    """One machine's network and cases."""

    network: Network
    training: Targets
    validation: Targets


class Networks(nn.ModuleList):
    """Several machines' networks, which may share layers. DDP needs them all in one call."""

    def forward(self, features: list[Tensor]) -> list[list[tuple[Tensor, Tensor]]]:
        return [network(own) for network, own in zip(self, features, strict=True)]


@dataclass
class Trainer:
    lessons: list[Lesson]
    recipe: Recipe
    run: Run
    history: list[dict[str, float]] = field(default_factory=list)
    best: Arrays = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.network = Networks(lesson.network for lesson in self.lessons)
        groups, taken = [], set[Tensor]()
        for lesson in self.lessons:
            for group in lesson.network.parameter_groups(self.recipe):
                groups.append(group | {"params": [value for value in group["params"] if value not in taken]})
                taken.update(group["params"])
        team = self.run.team
        device = team.device
        for lesson in self.lessons:
            # The paper's network gives efficiency from its fields, for which bfloat16 is too coarse.
            lesson.network.mixed = self.recipe.guided and team.has_bfloat16
        # A rate that is a tensor can change under a recorded step.
        groups = [group | {"lr": torch.zeros((), device=device)} for group in groups]
        self.optimiser = torch.optim.AdamW(groups, fused=True, capturable=team.can_replay)
        self.terms: list[str] = []

    def train(self) -> None:
        """Leaves the network with the weights that did best on the validation cases."""
        self._resume()
        step = self.stepper()
        next_save = time.monotonic() + SAVE_EVERY
        while not self._is_finished():
            start = time.monotonic()
            line = {"epoch": len(self.history) + 1} | self._epoch(step) | {"validation": self.validation_loss()}
            self.history.append(line | {"seconds": time.monotonic() - start})
            if epochs_without_progress(self._losses)[-1] == 0:
                self.best = weights_of(self.network)
            self.run.progress(len(self.history), self.recipe.epochs, f"validation loss {line['validation']:.4g}")
            if (now := time.monotonic()) > next_save or self._is_finished():
                self._save()
                next_save = now + max(SAVE_EVERY, (time.monotonic() - now) / SAVE_SHARE)
        if not self.best:
            raise JobError("training diverged at once. Check the dataset for a case far from all the others")
        load_weights(self.network, self.best)

    @property
    def _losses(self) -> list[float]:
        return [line["validation"] for line in self.history]

    def _is_finished(self) -> bool:
        stale = epochs_without_progress(self._losses)[-1] if self.history else 0
        return len(self.history) >= self.recipe.epochs or stale >= (self.recipe.stop_after or math.inf)

    def stepper(self) -> Step:
        team = self.run.team
        step = partial(self.step, team.wrapped(self.network))
        return Replayed(step) if team.can_replay else step

    def step(self, shared: nn.Module, rows: list[Tensor]) -> Tensor:
        """Learns from these cases of each machine, and gives each loss term summed over this rank's share of them.

        It never waits for the device.
        """
        team = self.run.team
        owned = [part.tensor_split(team.size)[team.rank] for part in rows]
        # A rank with no case in a short batch must still join in, at no weight.
        batches = [
            lesson.training.take(own if len(own) else own.new_zeros(1))
            for lesson, own in zip(self.lessons, owned, strict=True)
        ]
        self.optimiser.zero_grad()
        weighted = torch.zeros((), device=team.device)
        for answers, batch, own in zip(shared([b.features for b in batches]), batches, owned, strict=True):
            terms = total_loss(answers, batch, self.recipe.huber_threshold)
            weighted = weighted + torch.stack(list(terms.values())) * len(own)
        self.terms = list(terms)
        (weighted.sum() * (team.size / sum(map(len, rows)))).backward()
        if self.recipe.largest_gradient:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.largest_gradient)
        self.optimiser.step()
        return weighted.detach()

    def _epoch(self, step: Step) -> dict[str, float]:
        """Each step has a batch of the machine with most cases, and the others' in proportion."""
        epoch, team = len(self.history), self.run.team
        random, counts = np.random.default_rng([self.run.seed, epoch]), [len(one.training) for one in self.lessons]
        count = math.ceil(max(counts) / self.recipe.batch_size)
        orders = [torch.from_numpy(random.permutation(size)).to(team.device) for size in counts]
        steps, losses = [], self._losses
        self.network.train()
        for done, rows in enumerate(zip(*(order.tensor_split(count) for order in orders), strict=True)):
            rate = learning_rate(self.recipe, epoch + (done + 0.5) / count, losses)
            for group in self.optimiser.param_groups:
                group["lr"].fill_(rate * group["pace"])
            steps.append(step(list(rows)))
        team.share_statistics(self.network)
        means = (team.total(torch.stack(steps).sum(dim=0)) / sum(counts)).tolist()
        return {"learning_rate": rate} | dict(zip(self.terms, means, strict=True)) | {"training": sum(means)}

    @torch.no_grad()
    def validation_loss(self) -> float:
        """Whole batches are dealt to the ranks and added in one order, so their number changes nothing."""
        self.network.eval()
        team = self.run.team
        batches = [
            (lesson, rows)
            for lesson in self.lessons
            for rows in torch.arange(len(lesson.validation), device=team.device).split(self.recipe.batch_size)
        ]
        losses = torch.zeros(len(batches), dtype=torch.float64, device=team.device)
        for index in range(team.rank, len(batches), team.size):
            lesson, rows = batches[index]
            batch = lesson.validation.take(rows)
            terms = total_loss(lesson.network(batch.features), batch, self.recipe.huber_threshold)
            losses[index] = sum(terms.values()) * len(rows)
        return float(team.total(losses).sum()) / sum(len(rows) for _, rows in batches)

    def _save(self) -> None:
        if self.run.folder is None or self.run.team.rank:
            return
        moments = {
            f"{index}/{name}": value.cpu().numpy()
            for index, state in self.optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }
        arrays = nested(weights=weights_of(self.network), best=self.best, moments=moments)
        write_arrays(self.run.folder / CHECKPOINT, arrays, {"key": self.run.key, "history": self.history})
        write_csv(self.run.folder / HISTORY, pl.DataFrame(self.history))

    def _resume(self) -> None:
        if self.run.folder is None or not (self.run.folder / CHECKPOINT).exists():
            return
        arrays, description = read_arrays(self.run.folder / CHECKPOINT)
        if description["key"] != self.run.key:
            return
        self.history, self.best = description["history"], part(arrays, "best")
        load_weights(self.network, part(arrays, "weights"))
        state: dict[int, dict[str, Tensor]] = {}
        for path, value in part(arrays, "moments").items():
            index, name = path.split("/")
            state.setdefault(int(index), {})[name] = torch.tensor(value)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def epochs_without_progress(losses: list[float]) -> list[int]:
    """After each epoch, how long ago the lowest loss so far was."""
    counts, lowest, count = [], math.inf, 0
    for loss in losses:
        lowest, count = (loss, 0) if loss < lowest else (lowest, count + 1)
        counts.append(count)
    return counts


def learning_rate(recipe: Recipe, epoch: float, losses: list[float]) -> float:
    if recipe.halve_after:
        halvings = sum(count % recipe.halve_after == 0 for count in epochs_without_progress(losses) if count)
        return recipe.learning_rate * 0.5**halvings
    done = epoch / recipe.epochs
    return recipe.learning_rate * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def weights_of(network: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Arrays) -> None:
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
