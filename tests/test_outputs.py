"""Results stay whole when the disk fills, when two jobs meet and when one is killed."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from conftest import CNNFD, use_three_folds, wait_for

import cnnfd
from cnnfd.cli import main
from cnnfd.files import writing

pytestmark = pytest.mark.usefixtures("three_folds")

FLEET = ["fleet", "model", "--builds", "builds.csv", "--points", "points.csv", "-o", "out"]
PREDICT = ["predict", "model", "cases.csv", "-o", "out"]


@pytest.fixture(autouse=True)
def folder(own_archive, archive):
    Path("builds.csv").write_text("build,clearance.R1\nbaseline,0.001\nworn,0.0012\n")
    Path("points.csv").write_text("point,rpm,throttle\ndesign,7800,0\n")
    Path("archive.h5").symlink_to(archive / "data.h5")


@pytest.fixture(scope="module")
def trained(archive, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        use_three_folds(patch)
        cnnfd.train(archive / "data.h5", output=(folder := tmp_path_factory.mktemp("model")))
    return folder


@pytest.fixture
def model(trained):
    Path("model").symlink_to(trained)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def fail_to_write(monkeypatch, name):
    def sync(path):
        if path.name.startswith(f".{name}."):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(writing, "sync", sync)


@pytest.mark.parametrize(
    ("job", "change", "last"),
    [
        (FLEET, ["--changes"], "report.html"),
        (FLEET, ["--changes"], "cnnfd.json"),
        (PREDICT, ["--profiles"], "performance.csv"),
        (["suggest", "model", "--count", "2", "-o", "out"], ["--count", "3"], "cases.csv"),
        (["merge", "archive.h5", "-o", "out/data.h5"], ["--count", "3"], "data.csv"),
        (["simulate", "cases.csv", "--command", "touch {file}", "-o", "out"], ["--retries", "0"], "failed.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_rerun_that_fills_the_disk_leaves_the_old_results(model, monkeypatch, capsys, job, change, last):
    assert main(job) == 0
    before = contents("out")
    with monkeypatch.context() as patch:
        fail_to_write(patch, last)
        assert main([*job, *change]) == 1
    assert contents("out") == before
    assert "cnnfd: out: there is no room to write there" in capsys.readouterr().err
    assert main([*job, *change]) == 0 and contents("out") != before


def test_a_training_that_fills_the_disk_leaves_the_old_model_with_its_errors(trained, monkeypatch):
    shutil.copytree(trained, "out")
    fail_to_write(monkeypatch, "metrics.csv")
    assert main(["train", "archive.h5", "-o", "out", "--seed", "1"]) == 1
    for name in ("model.safetensors", "metrics.csv"):
        assert Path("out", name).read_bytes() == (trained / name).read_bytes()


def test_limits_may_be_saved_in_any_encoding_that_tables_may(model):
    Path("limits.yaml").write_text("limits: [{quantity: mass_flow, min: 1}]", encoding="utf-16")
    assert main([*FLEET, "--limits", "limits.yaml"]) == 0 and Path("out/verdicts.csv").exists()


@contextmanager
def files_of_at_most(size):
    """The system then fails a write as it does on a full disk, in whichever library makes it."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [1_000, 20_000, 50_000])
def test_every_librarys_failed_write_gets_the_same_message(model, capsys, size):
    Path("many.yaml").write_text("count: 300\ninputs: {clearance.R1: [0.0009, 0.0011]}")
    assert main(FLEET) == 0
    before = contents("out")
    with files_of_at_most(size):
        status = main([*FLEET, "--builds", "many.yaml"])
    assert status == 1 and "there is no room" in capsys.readouterr().err and contents("out") == before


def test_a_rerun_moves_aside_what_it_does_not_write_again_and_what_was_edited(model, capsys):
    assert main([*PREDICT, "--profiles"]) == 0
    profiles = Path("out/profiles.csv").read_bytes()
    Path("out/rows.csv").write_text("my notes")
    assert main(PREDICT) == 0
    assert contents("out/earlier/1") == {"profiles.csv": profiles, "rows.csv": b"my notes"}
    assert not Path("out/profiles.csv").exists() and "Moved profiles.csv to out/earlier/1" in capsys.readouterr().err
    assert main(PREDICT) == 0 and not Path("out/earlier/2").exists()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def running(words):
    """Gives the process and its descendants, once it has made the file 'started'. All are ended afterwards."""
    with subprocess.Popen(words) as job:
        descendants = []
        try:
            wait_for(Path("started").exists)
            descendants = psutil.Process(job.pid).children(recursive=True)
            yield job, descendants
        finally:
            job.kill()
            for process in descendants:
                if not has_ended(process):
                    process.kill()


def slow_campaign():
    Path("solver").write_text("#!/bin/sh\nsleep 600 &\nsleep 0.1\ntouch ../../../../started\nwait\n")
    Path("solver").chmod(0o755)
    return ["simulate", "cases.csv", "--command", "./solver", "-o", "out"]


def test_a_second_job_is_kept_out_of_a_folder_until_the_first_has_ended(model, refused):
    with running([*CNNFD, *slow_campaign()]):
        refused(FLEET, "out: another cnnfd job is writing there")
    assert main(FLEET) == 0
    assert sorted(contents("out")) == ["cnnfd.json", "performance.csv", "performance.parquet", "report.html"]


POOL = """
import pathlib, time
from cnnfd import pool
def task():
    pathlib.Path("started").touch()
    time.sleep(600)
pool.WORTH_A_POOL = 0
list(pool.Pool(2).run([time.time, task, task, task]))
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("kind", ["pool", "solver"])
def test_workers_end_with_their_job(kind, ending):
    words = [sys.executable, "-c", POOL] if kind == "pool" else [*CNNFD, *slow_campaign()]
    with running(words) as (job, descendants):
        job.send_signal(ending)
        assert len(descendants) >= 2 and wait_for(lambda: all(map(has_ended, descendants)), 30)
