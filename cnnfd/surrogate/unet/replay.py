"""CUDA graphs: a training step is a thousand small kernels, and launching them takes longer than running them."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

REHEARSALS = 3  # a graph must be recorded after cuDNN has chosen its kernels and the optimiser has made its state

Step = Callable[[list[Tensor]], Tensor]


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


@dataclass
class Replayed:
    """Acts as `step`, recorded once for each set of input shapes.

    Whatever else changes between calls must be a tensor on the GPU that is changed in place.
    """

    step: Step
    calls: Counter[tuple[torch.Size, ...]] = field(default_factory=Counter)
    recordings: dict[tuple[torch.Size, ...], Recording] = field(default_factory=dict)
    stream: torch.cuda.Stream = field(default_factory=torch.cuda.Stream)

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        shapes = tuple(tensor.shape for tensor in inputs)
        self.calls[shapes] += 1
        if self.calls[shapes] <= REHEARSALS:
            return self._rehearsed(inputs)
        if shapes not in self.recordings:
            graph, fixed = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(graph, stream=self.stream):  # records the kernels without running them
                self.recordings[shapes] = Recording(graph, fixed, self.step(fixed))
        recording = self.recordings[shapes]
        for place, tensor in zip(recording.inputs, inputs, strict=True):
            place.copy_(tensor)
        recording.graph.replay()
        return recording.output.clone()

    def _rehearsed(self, inputs: list[Tensor]) -> Tensor:
        """A real step, on the stream that will be recorded."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            output = self.step(inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        return output.clone()
