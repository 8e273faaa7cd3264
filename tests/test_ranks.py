"""Real MPI ranks and real DDP ranks on this computer."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from conftest import CNNFD, finished, program, wait_for

import cnnfd
from cnnfd.data.arrays import read_arrays

MPIEXEC = program("mpiexec")
PREPROCESS = ["preprocess", "cases.csv", "--machine", "machine.yaml", "-o", "data.h5"]
# The command line, with a fault or a delay put into reading a CFD file, and a record of who read what.
PATCHED = """
import errno, os, sys, time, cnnfd.cli, cnnfd.data.archive as archive
def extract(path, *rest, real=archive.extract, rank=os.environ["PMI_RANK"]):
    {}
    print(rank, path.name, file=open("read", "a"))
    return real(path, *rest)
archive.extract = extract
sys.exit(cnnfd.cli.main())
"""


def on_ranks(count, fault="pass"):
    """With no pool, whose processes would not be patched."""
    return finished(MPIEXEC, "-n", count, sys.executable, "-c", PATCHED.format(fault), *PREPROCESS, "--workers", 1)


def readers():
    return [line.split()[0] for line in Path("read").read_text().splitlines()]


@pytest.mark.parametrize("count", [2, 3])
def test_every_rank_works_and_the_dataset_is_the_same(own_archive, archive, count):
    done = on_ranks(count, "time.sleep(0.3 if rank == '1' else 0.02)")
    assert done.returncode == 0 and done.stdout.count("Wrote") == 1, done.stderr
    assert len(readers()) == 30 and len(set(readers())) == count
    assert readers().count("1") < readers().count("0")
    assert (cnnfd.Dataset.open("data.h5").fields() == cnnfd.Dataset.open(archive / "data.h5").fields()).all()
    assert Path("data.csv").read_bytes() == (archive / "data.csv").read_bytes()


@pytest.mark.parametrize("rank", "01")
@pytest.mark.parametrize("fault", ["os.kill(os.getpid(), 9)", "raise OSError(errno.ENOSPC, 'No space left')"])
def test_a_lost_rank_or_a_full_disk_ends_the_job_and_keeps_its_work(own_archive, rank, fault):
    done = on_ranks(2, f"time.sleep(0.02)\n    if rank == '{rank}' and int(path.stem) > 12: {fault}")
    assert done.returncode != 0 and not Path("data.h5").exists()
    assert "No space left" in done.stderr or "kill" in fault
    kept = len(list(Path(".data.h5.parts").glob("*.part")))
    Path("read").unlink()
    assert on_ranks(1).returncode == 0 and kept >= 10 and len(readers()) == 30 - kept


def test_a_refusal_ends_all_ranks_with_status_two(own_archive):
    Path("machine.yaml").write_text("axis: q")
    done = on_ranks(2)
    assert done.returncode == 2 and done.stderr.count("cnnfd: machine.yaml") == 1


def test_copies_of_rank_zero_are_caught(own_archive):
    done = finished(
        *CNNFD, *PREPROCESS, env=os.environ | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}
    )
    assert done.returncode == 2 and "started 2 copies, but MPI sees 1" in done.stderr


def test_modal_refuses_several_ranks(archive, tmp_path):
    done = finished(MPIEXEC, "-n", 2, *CNNFD, "train", archive / "data.h5", "-o", tmp_path)
    assert done.returncode == 2 and "runs on one rank" in done.stderr


# Checkpoints after every epoch, so that a kill can find one in the middle of a short run.
EAGER = """
import sys, cnnfd.cli, cnnfd.surrogate.unet.training as training
training.SAVE_EVERY, training.SAVE_SHARE = 0, float("inf")
sys.exit(cnnfd.cli.main())
"""


def torchrun(count, data, output):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    job = ["train", data, "-o", output, "--method", "unet", "--epochs", 6, "--device", "cpu"]
    return [
        str(word) for word in (*launcher, "--nproc-per-node", count, "--no-python", sys.executable, "-c", EAGER, *job)
    ]


def test_three_ranks_resume_bit_for_bit_and_agree_with_one(archive, tmp_path):
    data = archive / "data.h5"
    assert (done := finished(*torchrun(3, data, tmp_path / "whole"))).returncode == 0, done.stderr
    with subprocess.Popen(torchrun(3, data, tmp_path / "killed")) as launcher:
        wait_for((tmp_path / "killed/history.csv").exists, 200)
        for process in [*psutil.Process(launcher.pid).children(recursive=True), launcher]:
            process.send_signal(signal.SIGKILL)
    assert 0 < len(read_arrays(tmp_path / "killed/checkpoint.safetensors")[1]["history"]) < 6
    assert finished(*torchrun(3, data, tmp_path / "killed")).returncode == 0
    whole, resumed = (read_arrays(tmp_path / name / "model.safetensors")[0] for name in ("whole", "killed"))
    assert all(whole[name].tobytes() == resumed[name].tobytes() for name in whole)
    assert json.loads((tmp_path / "whole/cnnfd.json").read_text())["train"]["ranks"] == 3

    cnnfd.train(data, output=tmp_path / "one", method="unet", epochs=6, device="cpu")
    one, three = (pl.read_csv(tmp_path / name / "history.csv")["training", "validation"] for name in ("one", "whole"))
    np.testing.assert_allclose(three, one, rtol=1e-4)
