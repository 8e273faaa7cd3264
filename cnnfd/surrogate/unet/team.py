"""The ranks that train one network together. Each takes a slice of every batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from cnnfd.errors import InputError


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def has_bfloat16(self) -> bool:
        return self.device.type == "cuda" and torch.cuda.get_device_capability(self.device) >= (8, 0)

    @property
    def can_replay(self) -> bool:
        return self.device.type == "cuda" and self.size == 1

    def wrapped(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the ranks."""
        if self.size == 1:
            return network
        if self.device.type == "cuda":
            synchronised = nn.SyncBatchNorm.convert_sync_batchnorm(network)
            return nn.parallel.DistributedDataParallel(synchronised, [self.device])
        parallel = nn.parallel.DistributedDataParallel(network)
        parallel.register_comm_hook(None, _mean_in_rank_order)
        return parallel

    def total(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def share_statistics(self, network: nn.Module) -> None:
        """Gives every rank the first one's batch-normalisation statistics."""
        if self.size > 1:
            for name, buffer in network.named_buffers():
                if "running_" in name:
                    distributed.broadcast(buffer, 0)

    def wait(self) -> None:
        self.total(torch.zeros(1, device=self.device)).item()


@contextmanager
def joined(device: str, rank: int = 0, size: int = 1, local_rank: int = 0) -> Iterator[Team]:
    """NCCL on GPUs and gloo on CPUs. MASTER_ADDR and MASTER_PORT say where the ranks meet."""
    team = Team(chosen_device(device, local_rank), rank, size)
    if size == 1:
        yield team
        return
    if team.device.type == "cuda":
        torch.cuda.set_device(team.device)
    elif "OMP_NUM_THREADS" not in os.environ:  # else each rank would start a thread for every core
        torch.set_num_threads(int(os.environ.get("SLURM_CPUS_PER_TASK", 1)))
    distributed.init_process_group("nccl" if team.device.type == "cuda" else "gloo", rank=rank, world_size=size)
    yield team
    # Not after an error: the others may be inside a collective, and this would wait for them.
    distributed.destroy_process_group()


def chosen_device(name: str, index: int = 0) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: PyTorch finds no usable GPU. Check its build and the driver, or use cpu")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        raise InputError(
            f"rank {index} of this node has no GPU of its own: it sees {torch.cuda.device_count()}. "
            "Start one rank a GPU, and ask SLURM for --gpus-per-node, not --gpus-per-task"
        )
    return torch.device("cuda", index)


def _mean_in_rank_order(state: object, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:
    """A ring's order of summation depends on the buckets' layout, which DDP changes after its first step.

    From three ranks up a resumed run would then round differently.
    """
    gathered = [torch.empty_like(bucket.buffer()) for _ in range(distributed.get_world_size())]
    work = distributed.all_gather(gathered, bucket.buffer(), async_op=True)
    mean: torch.futures.Future[Tensor] = work.get_future().then(
        lambda _: sum(gathered[1:], gathered[0]) / len(gathered)
    )
    return mean
