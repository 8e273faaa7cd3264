"""Data-parallel training: every rank holds the whole network and all the cases, and takes a slice of each batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

from cnnfd.surrogate.unet.devices import choose_device

LONGEST_WAIT = timedelta(days=7)  # for rank 0's own work, which in practice only the job's time limit ends


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and its place among the ranks. Every rank must call each method at the same point."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def data_parallel(self, network: nn.Module) -> nn.Module:
        """The network, wrapped so that its backward pass averages the gradients over the ranks."""
        if self.size == 1:
            return network
        if self.device.type == "cuda":
            # This gives batch normalisation the statistics of the whole batch, as on one GPU. The price, which only
            # the paper's recipe pays, is that each such layer makes the host wait for the GPU.
            synchronised = nn.SyncBatchNorm.convert_sync_batchnorm(network)
            return nn.parallel.DistributedDataParallel(synchronised, [self.device])
        parallel = nn.parallel.DistributedDataParallel(network)
        parallel.register_comm_hook(None, _mean_in_rank_order)
        return parallel

    def sum_over_ranks(self, values: Tensor) -> Tensor:
        """Replaces `values` by their sum over the ranks, and returns them."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def broadcast_statistics(self, network: nn.Module) -> None:
        """Gives every rank the running batch-normalisation statistics of rank 0."""
        if self.size > 1:
            for name, buffer in network.named_buffers():
                if "running_" in name:
                    distributed.broadcast(buffer, 0)

    def wait(self) -> None:
        """Returns once rank 0 has called it too, however long rank 0 spends on calibrating and storing the model."""
        if self.size == 1:
            return
        # NCCL aborts a collective after 10 minutes and gloo after 30, so the long wait is on the key-value store.
        assert distributed.group.WORLD is not None
        store, key = distributed.group.WORLD.get_group_store(), "cnnfd/rank 0 has arrived"
        if self.rank == 0:
            store.set(key, "yes")
        store.wait([key], LONGEST_WAIT)
        # Rank 0 may host the store, so it must stay until every rank has seen the key.
        self.sum_over_ranks(torch.zeros(1, device=self.device)).item()
        if self.rank == 0:
            store.delete_key(key)


@contextmanager
def process_group(device: str, rank: int = 0, size: int = 1, local_rank: int = 0) -> Iterator[ProcessGroup]:
    """Connects the ranks, by NCCL on GPUs and by gloo on CPUs. MASTER_ADDR and MASTER_PORT say where they meet.

    `device` is 'auto', 'cpu' or 'cuda', and `local_rank` is the rank on this node, which chooses the GPU.
    """
    group = ProcessGroup(choose_device(device, local_rank), rank, size)
    if group.device.type == "cuda":
        torch.cuda.set_device(group.device)
    if size == 1:
        yield group
        return
    if group.device.type == "cuda":
        # With its card named, NCCL connects at once, so that a fault in the network shows before any work is done.
        distributed.init_process_group("nccl", rank=rank, world_size=size, device_id=group.device)
    else:
        if "OMP_NUM_THREADS" not in os.environ:  # else each rank would start a thread for every core
            torch.set_num_threads(int(os.environ.get("SLURM_CPUS_PER_TASK", 1)))
        distributed.init_process_group("gloo", rank=rank, world_size=size)
    yield group
    # Not after an error: the other ranks may be inside a collective, and this would wait for them.
    distributed.destroy_process_group()


def _mean_in_rank_order(state: object, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:
    """Averages gradients in a fixed order, so that a resumed run rounds exactly as an uninterrupted one does.

    A ring all-reduce sums in an order that depends on the buckets' layout, which DDP changes after its first step.
    """
    gathered = [torch.empty_like(bucket.buffer()) for _ in range(distributed.get_world_size())]
    work = distributed.all_gather(gathered, bucket.buffer(), async_op=True)
    mean: torch.futures.Future[Tensor] = work.get_future().then(
        lambda _: sum(gathered[1:], gathered[0]) / len(gathered)
    )
    return mean
