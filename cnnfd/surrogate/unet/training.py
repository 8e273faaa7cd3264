"""The training loop. Its whole state is the weights, Adam's moments and the history, so it can resume at any epoch."""

import math
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from cnnfd.data.arrays import read_arrays, write_arrays
from cnnfd.data.table import write_csv
from cnnfd.errors import JobError
from cnnfd.surrogate.layout import Arrays, nested, part
from cnnfd.surrogate.method import Progress
from cnnfd.surrogate.unet.cuda_graphs import Batch, Step, Trial, batch_sizes, graphed_or_eager
from cnnfd.surrogate.unet.devices import supports_bfloat16, true_float32
from cnnfd.surrogate.unet.distributed import ProcessGroup
from cnnfd.surrogate.unet.loss import CaseTensors, total_loss
from cnnfd.surrogate.unet.network import Network, PassOutput
from cnnfd.surrogate.unet.recipe import CHECKPOINT, HISTORY, Recipe

WARM_UP = 0.03  # the share of the cosine schedule over which the learning rate rises from zero
SAVE_EVERY = 10.0  # seconds, or longer if saving would take more than SAVE_SHARE of the time
SAVE_SHARE = 0.05
GPU_VALIDATION_BATCHES = 4  # taken as one: without gradients they fit, and launching kernels is most of their time
TRIAL_STEPS = 3  # the fewest on which a CUDA graph is compared with eager steps
TRIAL_RATE = 1e-5  # small, so that round-off does not grow from one trial step to the next


@dataclass(frozen=True)
class Run:
    """How to carry out a training. Only the seed changes its result, beyond round-off."""

    seed: int
    group: ProcessGroup
    progress: Progress
    folder: Path | None  # for the checkpoint and the history
    key: str  # a checkpoint is resumed only by a run with the same key
    cuda_graphs: bool = True  # where they can be used: on one GPU
    mixed_precision: bool = True  # where it can be used: for the default recipe, on a GPU with bfloat16


class MachineTask(NamedTuple):
    """One task of multi-task learning: a machine's network, and the cases that it learns from."""

    network: Network
    training: CaseTensors
    validation: CaseTensors


class MultiTaskNetwork(nn.ModuleList):
    """Several machines' networks, which may share layers. DDP needs them all to run in one call."""

    def forward(self, features: list[Tensor]) -> list[list[PassOutput]]:
        """Each network's outputs for its own features (case, feature)."""
        return [network(own) for network, own in zip(self, features, strict=True)]


class Trainer:
    """Trains the networks of one or more machines together. The networks and cases must be on the run's device."""

    def __init__(self, tasks: list[MachineTask], recipe: Recipe, run: Run) -> None:
        self.tasks, self.recipe, self.run = tasks, recipe, run
        self.network = MultiTaskNetwork(task.network for task in tasks)
        self.history: list[dict[str, float]] = []  # a line for each finished epoch
        self.best_weights: dict[str, Tensor] = {}
        self.term_names: list[str] = []
        device = run.group.device
        for task in tasks:
            # The paper's network gives efficiency from its fields, for which bfloat16 is too coarse.
            task.network.mixed_precision = run.mixed_precision and recipe.guided and supports_bfloat16(device)
        self.may_capture = run.cuda_graphs and device.type == "cuda" and run.group.size == 1
        self.optimiser = torch.optim.AdamW(self._parameter_groups(), fused=True, capturable=self.may_capture)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        groups, seen = [], set[Tensor]()
        for task in self.tasks:
            for group in task.network.parameter_groups(self.recipe):
                # A layer that several machines share must be updated only once.
                unseen = [parameter for parameter in group["params"] if parameter not in seen]
                seen.update(unseen)
                # A CUDA graph would keep a plain number for ever, but it reads a tensor afresh at each replay.
                rate = torch.zeros((), device=self.run.group.device)
                groups.append(group | {"params": unseen, "lr": rate})
        return groups

    def train(self) -> None:
        """Trains until the recipe says to stop, and leaves the weights that did best on the validation cases."""
        self._resume()
        with true_float32(autotune=True):
            step = self.make_step()
            next_save = time.monotonic() + SAVE_EVERY
            while not self._is_finished():
                start = time.monotonic()
                line = {"epoch": len(self.history) + 1} | self._epoch(step) | {"validation": self.validation_loss()}
                self.history.append(line | {"seconds": time.monotonic() - start})
                if epochs_without_progress(self._validation_losses)[-1] == 0:
                    self.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
                self.run.progress(len(self.history), self.recipe.epochs, f"validation loss {line['validation']:.4g}")
                now = time.monotonic()
                if now > next_save or self._is_finished():
                    self._save()
                    next_save = now + max(SAVE_EVERY, (time.monotonic() - now) / SAVE_SHARE)
        if not self.best_weights:
            raise JobError("training diverged at once. Check the dataset for a case far from all the others")
        self.network.load_state_dict(self.best_weights)

    @property
    def _validation_losses(self) -> list[float]:
        return [line["validation"] for line in self.history]

    def _is_finished(self) -> bool:
        if len(self.history) >= self.recipe.epochs:
            return True
        if not self.history or self.recipe.stop_after is None:
            return False
        return epochs_without_progress(self._validation_losses)[-1] >= self.recipe.stop_after

    def make_step(self) -> Step:
        """The function that learns from one batch. On one GPU it replays a CUDA graph, if that passes its check."""
        step = partial(self._step, self.run.group.data_parallel(self.network))
        if not self.may_capture:
            return step
        batches = self.batches(epoch=0)
        one_of_each_size = {batch_sizes(batch): batch for batch in batches}
        trial_batches = [*batches[: TRIAL_STEPS - 1], *one_of_each_size.values()]
        return graphed_or_eager(step, trial_batches, partial(self.try_out, trial_batches))

    def _step(self, network: nn.Module, batch: Batch) -> Tensor:
        """Updates the weights once. Returns the loss terms (term,), summed over this rank's share of the cases.

        Nothing here may read a value from the device: that would stall the GPU, and could not be captured.
        """
        group = self.run.group
        shares = [indices.tensor_split(group.size)[group.rank] for indices in batch]
        # A rank that gets no case of a short batch must still join in. It takes the first case, at a weight of zero.
        cases = [
            task.training.take(share if len(share) else share.new_zeros(1))
            for task, share in zip(self.tasks, shares, strict=True)
        ]
        self.optimiser.zero_grad()
        outputs = network([own.features for own in cases])
        summed = torch.zeros((), device=group.device)
        for output, truth, share in zip(outputs, cases, shares, strict=True):
            terms = total_loss(output, truth, self.recipe.huber_threshold)
            summed = summed + torch.stack(list(terms.values())) * len(share)
        self.term_names = list(terms)
        # DDP divides the gradients by the number of ranks, so this gives the mean over the whole batch.
        loss = summed.sum() * (group.size / sum(batch_sizes(batch)))
        loss.backward()
        if self.recipe.largest_gradient:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.largest_gradient)
        self.optimiser.step()
        return summed.detach()

    def try_out(self, batches: list[Batch], step: Step) -> Trial:
        """Takes a step on each batch, and then puts the weights and the optimiser back as they were."""
        saved = {tensor: tensor.detach().clone() for tensor in self._state()}
        self.network.train()
        try:
            losses = []
            for number, batch in enumerate(batches, start=1):
                self.set_learning_rate(number * TRIAL_RATE)  # it changes, to expose a graph that has fixed it
                losses.append(step(batch))
            updates = [(weight.detach() - saved[weight]).flatten() for weight in self.network.parameters()]
            return Trial(torch.stack(losses), torch.cat(updates))
        finally:
            for tensor in self._state():
                if tensor in saved:
                    tensor.detach().copy_(saved[tensor])
                else:  # Adam makes its state at its first step, starting from zero
                    tensor.zero_()

    def _state(self) -> list[Tensor]:
        """Every tensor that a step changes."""
        moments = [tensor for state in self.optimiser.state.values() for tensor in state.values()]
        return [*self.network.parameters(), *self.network.buffers(), *moments]

    def batches(self, epoch: int) -> list[Batch]:
        """The epoch's shuffled batches. The machine with most cases sets their number, and all have a share in each."""
        random = np.random.default_rng([self.run.seed, epoch])
        counts = [len(task.training) for task in self.tasks]
        steps = math.ceil(max(counts) / self.recipe.batch_size)
        orders = [torch.from_numpy(random.permutation(count)).to(self.run.group.device) for count in counts]
        return [list(batch) for batch in zip(*(order.tensor_split(steps) for order in orders), strict=True)]

    def set_learning_rate(self, rate: float) -> None:
        """Sets the rate for the next step, times each parameter group's own factor."""
        for group in self.optimiser.param_groups:
            group["lr"].fill_(rate * group["rate_factor"])

    def _epoch(self, step: Step) -> dict[str, float]:
        """Learns from every training case once. Returns the last learning rate and the mean loss terms."""
        epoch, group, validation_losses = len(self.history), self.run.group, self._validation_losses
        batches, losses = self.batches(epoch), []
        self.network.train()
        for done, batch in enumerate(batches):
            rate = learning_rate(self.recipe, epoch + (done + 0.5) / len(batches), validation_losses)
            self.set_learning_rate(rate)
            losses.append(step(batch))
        group.broadcast_statistics(self.network)
        cases = sum(len(task.training) for task in self.tasks)
        means = (group.sum_over_ranks(torch.stack(losses).sum(dim=0)) / cases).tolist()
        return {"learning_rate": rate} | dict(zip(self.term_names, means, strict=True)) | {"training": sum(means)}

    @torch.no_grad()
    def validation_loss(self) -> float:
        """The mean loss of the validation cases, in float32 arithmetic."""
        self.network.eval()
        group = self.run.group
        size = self.recipe.batch_size * (GPU_VALIDATION_BATCHES if group.device.type == "cuda" else 1)
        batches = [
            (task, indices)
            for task in self.tasks
            for indices in torch.arange(len(task.validation), device=group.device).split(size)
        ]
        # Whole batches are dealt to the ranks and added in one order, so the number of ranks changes nothing.
        losses = torch.zeros(len(batches), dtype=torch.float64, device=group.device)
        for number in range(group.rank, len(batches), group.size):
            task, indices = batches[number]
            cases = task.validation.take(indices)
            terms = total_loss(task.network(cases.features), cases, self.recipe.huber_threshold)
            losses[number] = sum(terms.values()) * len(indices)
        return float(group.sum_over_ranks(losses).sum()) / sum(len(task.validation) for task in self.tasks)

    def _save(self) -> None:
        if self.run.folder is None or self.run.group.rank != 0:
            return
        moments = {
            f"{index}/{name}": value
            for index, state in self.optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }
        arrays = nested(
            weights=to_arrays(self.network.state_dict()), best=to_arrays(self.best_weights), moments=to_arrays(moments)
        )
        write_arrays(self.run.folder / CHECKPOINT, arrays, {"key": self.run.key, "history": self.history})
        write_csv(self.run.folder / HISTORY, pl.DataFrame(self.history))

    def _resume(self) -> None:
        if self.run.folder is None or not (self.run.folder / CHECKPOINT).exists():
            return
        arrays, description = read_arrays(self.run.folder / CHECKPOINT)
        if description["key"] != self.run.key:
            return
        self.history, self.best_weights = description["history"], to_tensors(part(arrays, "best"))
        self.network.load_state_dict(to_tensors(part(arrays, "weights")))
        state: dict[int, dict[str, Tensor]] = {}
        for path, value in to_tensors(part(arrays, "moments")).items():
            index, name = path.split("/")
            state.setdefault(int(index), {})[name] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})


def epochs_without_progress(losses: list[float]) -> list[int]:
    """For each epoch's validation loss, the number of epochs since the lowest loss up to then."""
    counts, lowest, count = [], math.inf, 0
    for loss in losses:
        if loss < lowest:
            lowest, count = loss, 0
        else:
            count += 1
        counts.append(count)
    return counts


def learning_rate(recipe: Recipe, epoch: float, losses: list[float]) -> float:
    """The rate after `epoch` epochs, which may be a fraction, given the validation losses so far.

    It is halved on each plateau if the recipe says so, and otherwise follows a cosine after a linear warm-up.
    """
    if recipe.halve_after:
        plateaus = [count for count in epochs_without_progress(losses) if count and count % recipe.halve_after == 0]
        return recipe.learning_rate * 0.5 ** len(plateaus)
    done = epoch / recipe.epochs
    return recipe.learning_rate * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    """Copies of the tensors in the host's memory, for storing."""
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Copies of stored arrays, as tensors on the CPU."""
    return {name: torch.tensor(array) for name, array in arrays.items()}
