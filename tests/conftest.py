import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock
from synthetic import write_archive

import cnnfd
from cnnfd.cli import main
from cnnfd.commands.demo import EXAMPLE
from cnnfd.data import splits

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
CNNFD = [sys.executable, "-m", "cnnfd"]
os.environ["OPENMDAO_USE_MPI"] = "0"  # or it would start MPI in this process, which upsets the ranks of other tests
# Beside this Python first, since its environment need not be active.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Shares the files of the whole suite among the cores. A few named files are quicker without that."""
    is_whole_suite = config.args_source == config.ArgsSource.TESTPATHS and "not cluster" in config.option.markexpr
    is_worker = hasattr(config, "workerinput")
    if is_whole_suite and not is_worker and config.getoption("numprocesses", default=None) is None:
        config.option.numprocesses, config.option.maxprocesses, config.option.dist = "logical", 8, "loadfile"
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def made_once(tmp_path_factory, name, make):
    """Returns a folder that `make` has filled, in whichever of the test processes needed it first."""
    base = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base = base.parent
    with FileLock(base / f"{name}.lock"):
        if not (base / f"{name}.made").exists():
            (base / name).mkdir(exist_ok=True)
            make(base / name)
            (base / f"{name}.made").touch()
    return base / name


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
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def use_three_folds(monkeypatch):
    """Makes training quicker, where the intervals are not what is tested. The fitted method is the same."""
    monkeypatch.setattr(splits, "FOLDS_OF_FEW", 3)
    monkeypatch.setattr(splits, "FOLDS_OF_MANY", 3)


@pytest.fixture
def three_folds(monkeypatch):
    use_three_folds(monkeypatch)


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

    def make(folder):
        cnnfd.preprocess(write_archive(folder, 30), machine=folder / "machine.yaml", output=folder / "data.h5")

    return made_once(tmp_path_factory, "archive", make)


@pytest.fixture
def own_archive(archive, tmp_path, monkeypatch):
    shutil.copytree(archive, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("data.*"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def models(archive, tmp_path_factory):
    """A model of the synthetic machine by each method."""

    def make(folder):
        cnnfd.train(archive / "data.h5", output=folder / "modal")
        cnnfd.train(archive / "data.h5", output=folder / "unet", method="unet", epochs=3)

    return made_once(tmp_path_factory, "models", make)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder: real RANS data, and the default model of it."""

    def make(folder):
        assert main(["demo", str(folder)]) == 0

    return made_once(tmp_path_factory, "demo", make)


@pytest.fixture(scope="session")
def rans():
    return cnnfd.Dataset.open(EXAMPLE / "archive.h5")
