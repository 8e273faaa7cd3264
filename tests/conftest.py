import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from synthetic import write_archive

import cnnfd
from cnnfd.cli import main
from cnnfd.commands.demo import EXAMPLE

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
CNNFD = [sys.executable, "-m", "cnnfd"]
# Beside this Python first, since its environment need not be active.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def needs_shared(name):
    return pytest.mark.skipif(not (SHARED / name).exists(), reason=f"the public CFD files in {name} are not here")


def program(name):
    return shutil.which(name, path=PATH)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
    return result


def finished(*words, **options):
    return subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=300, **options)


@pytest.fixture
def refused(capsys):
    """Runs a command that must exit with status 2 and one message, which must hold each of the fragments."""

    def check(words, *fragments):
        capsys.readouterr()
        assert main([str(word) for word in words]) == 2
        (message,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("cnnfd: ")]
        for fragment in fragments:
            assert fragment in message
        return message

    return check


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """A folder of 30 synthetic solutions, with cases.csv, machine.yaml and data.h5. Copy it to change it."""
    folder = tmp_path_factory.mktemp("archive")
    cnnfd.preprocess(write_archive(folder, 30), machine=folder / "machine.yaml", output=folder / "data.h5")
    return folder


@pytest.fixture
def own_archive(archive, tmp_path, monkeypatch):
    shutil.copytree(archive, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("data.*"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def models(archive, tmp_path_factory):
    """A model of the synthetic machine by each method."""
    folder = tmp_path_factory.mktemp("models")
    cnnfd.train(archive / "data.h5", output=folder / "modal")
    cnnfd.train(archive / "data.h5", output=folder / "unet", method="unet", epochs=3)
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder: real RANS data, and the default model of it."""
    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", str(folder)]) == 0
    return folder


@pytest.fixture(scope="session")
def rans():
    return cnnfd.Dataset.open(EXAMPLE / "archive.h5")
