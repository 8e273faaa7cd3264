"""Replaying a training step as a CUDA graph.

A step is thousands of small kernels, and launching them one by one (eagerly) takes longer than running them.
A graph is a recording of those kernels and of the addresses that they use, which one call launches.
"""

import logging
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cnnfd.surrogate.unet.devices import first_line

# Relative differences between eager and replayed steps. Two eager runs differ too, since cuDNN sums in no fixed
# order, and Adam's first steps magnify that wherever a gradient is near zero.
LOSS_TOLERANCE = 0.01
UPDATE_TOLERANCE = 0.1

Batch = list[Tensor]  # for each machine, the indices (case,) of its training cases
Step = Callable[[Batch], Tensor]  # updates the weights, and returns the loss terms (term,)


class Trial(NamedTuple):
    """The outcome of a few training steps that were then undone."""

    losses: Tensor  # (step, term)
    update: Tensor  # (weight,): how far each weight moved


class Capture(NamedTuple):
    """A graph, with the tensors that it reads its batch from and writes its loss terms to."""

    graph: torch.cuda.CUDAGraph
    batch: Batch
    losses: Tensor


def batch_sizes(batch: Batch) -> tuple[int, ...]:
    """The number of cases of each machine. A graph fits only batches of the sizes that it was captured with."""
    return tuple(len(indices) for indices in batch)


class GraphedStep:
    """Acts as `step` for batches of the same sizes as `batches`, by replaying one graph for each set of sizes.

    Apart from the batch, whatever changes between steps must be a tensor on the GPU that is changed in place.
    """

    def __init__(self, step: Step, batches: list[Batch], stream: torch.cuda.Stream) -> None:
        # The graphs never run at once, and keep nothing in their memory between steps, so they can share it.
        # The largest comes first, so that the others fit in its blocks.
        pool = torch.cuda.graph_pool_handle()
        self.captures: dict[tuple[int, ...], Capture] = {}
        for batch in sorted(batches, key=batch_sizes, reverse=True):
            if batch_sizes(batch) not in self.captures:
                graph, static = torch.cuda.CUDAGraph(), [indices.clone() for indices in batch]
                # The outer context restores the current stream, which the inner one does not if the capture fails.
                with torch.cuda.stream(stream), torch.cuda.graph(graph, pool, stream):
                    losses = step(static)
                self.captures[batch_sizes(batch)] = Capture(graph, static, losses)

    def __call__(self, batch: Batch) -> Tensor:
        capture = self.captures[batch_sizes(batch)]
        for static, indices in zip(capture.batch, batch, strict=True):
            static.copy_(indices)
        capture.graph.replay()
        return capture.losses.clone()


def graphed_or_eager(step: Step, batches: list[Batch], try_out: Callable[[Step], Trial]) -> Step:
    """`step` as CUDA graphs if they learn as it does. Otherwise it warns, and returns `step` itself.

    `try_out` must take a step on each of `batches`, and then restore the weights and the optimiser.
    """
    # The eager trial is also the warm-up that a capture needs, on the stream that will be captured: cuDNN chooses
    # its algorithms, and the optimiser makes its state. Its memory is released before the graphs take theirs.
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        eager = try_out(step)
    torch.cuda.synchronize()
    try:
        graphed = GraphedStep(step, batches, stream)
        problem = disagreement(eager, try_out(graphed))
    except RuntimeError as error:
        problem = f"it could not be captured ({first_line(error.__context__ or error)})"
    if problem is None:
        return graphed
    logging.getLogger(__name__).warning(
        "Training goes on without a CUDA graph, because %s. That is slower, and the model is as good.", problem
    )
    return step


def disagreement(eager: Trial, replayed: Trial) -> str | None:
    """How the replayed steps differ from the eager ones, in words, or None if they agree."""
    for what, expected, found, tolerance in (
        ("losses", eager.losses, replayed.losses, LOSS_TOLERANCE),
        ("weight updates", eager.update, replayed.update, UPDATE_TOLERANCE),
    ):
        difference = float((found - expected).norm() / expected.norm())
        if not difference <= tolerance:  # written so that NaN fails
            return f"the graph's {what} differ from those of ordinary steps by {difference:.0%}"
    return None
