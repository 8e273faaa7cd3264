"""This process's place among those that a launcher started, read from its environment."""

import os
import zlib
from typing import Literal, NamedTuple

# How several ranks share a job: not at all, by MPI, by DDP, or by leaving them to the program that it starts.
Launch = Literal["single", "mpi", "torch", "host"]

# Rank, size, and rank on this node. The innermost launcher comes first: mpiexec may run inside srun.
LAUNCHERS = {
    "torchrun": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "Open MPI": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    "MPICH": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    # SLURM_NTASKS is also set in the batch script itself, where only one copy runs.
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
}


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    launcher: str | None = None


def launched() -> Ranks:
    for launcher, names in LAUNCHERS.items():
        if all(name in os.environ for name in names) and not (launcher == "srun" and _is_interactive()):
            rank, size, local_rank = (int(os.environ[name]) for name in names)
            return Ranks(rank, size, local_rank, launcher)
    return Ranks()


def _is_interactive() -> bool:
    """The shell of 'srun --pty' is rank 0 alone. Ranks started from it inherit the variable, but no terminal."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    import psutil

    return psutil.Process().terminal() is not None


def export_for_torch(ranks: Ranks) -> None:
    """Sets what torchrun would have. Under mpiexec on several nodes the user must set MASTER_ADDR."""
    if ranks.launcher == "srun":
        from submitit.slurm.slurm import _parse_node_list

        os.environ.setdefault("MASTER_ADDR", _parse_node_list(os.environ["SLURM_STEP_NODELIST"])[0])
    step = [os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")]
    os.environ.setdefault("MASTER_ADDR", "localhost")
    # Below the ports that Linux hands out by itself, and different for jobs that share a node.
    os.environ.setdefault("MASTER_PORT", str(20_000 + zlib.crc32(" ".join(step).encode()) % 12_000))
