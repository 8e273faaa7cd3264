"""What differs between operating systems. These need no shell and no PyTorch, so they also run on Windows."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import psutil
import pytest
import yaml
from conftest import CNNFD, wait_for

import cnnfd
from cnnfd.data import solver_command
from cnnfd.data.solver_command import SolverCommand
from cnnfd.pool import is_alive

pytestmark = pytest.mark.usefixtures("three_folds")

SOLVER = """
import os, pathlib, sys, time
if sys.argv[1] == "slow":
    pathlib.Path("pid").write_text(str(os.getpid()))
    pathlib.Path("started").touch()
    time.sleep(600)
pathlib.Path(sys.argv[2]).write_text(sys.argv[1])
"""
COMMAND = f'"{sys.executable}" {Path("tools", "solver.py")} {{case}} {{file}}'


@pytest.fixture(autouse=True)
def solver(own_archive):
    Path("tools").mkdir()
    Path("tools/solver.py").write_text(SOLVER)


def run_file(*steps):
    Path("job.yaml").write_text(yaml.safe_dump({"output": "out", "steps": list(steps)}))
    return [*CNNFD, "run", "job.yaml"]


def test_a_pipeline_runs_and_replaces_its_own_results():
    preprocess = {"job": "preprocess", "cases": "cases.csv", "machine": "machine.yaml", "output": "data.h5"}
    predict = {"job": "predict", "model": "model", "cases": "cases.csv", "fields": True, "output": "answers"}
    for seed in (0, 1):
        run_file(preprocess, {"job": "train", "data": "data.h5", "seed": seed, "output": "model"}, predict)
        cnnfd.run("job.yaml")
        assert [status.state for status in cnnfd.status("out")] == ["done"] * 3
        assert cnnfd.Model.load("out/model").record["seed"] == seed
        os.utime("7.cgns", (0, 0))
    predicted, solved = (pl.read_csv(path)["mass_flow"] for path in ("out/answers/performance.csv", "out/data.csv"))
    assert predicted.to_list() == pytest.approx(solved.to_list(), rel=1e-3)
    assert [path.name for path in Path("out").rglob(".*")] == []


def test_a_solver_gets_its_text_unchanged_and_is_ended_at_its_time_out():
    Path("new.csv").write_text("case,rpm\na & b,1\n")
    (file,) = cnnfd.simulate("new.csv", command=COMMAND, output="quick")["file"]
    assert Path("quick", file).read_text() == "a & b"
    Path("new.csv").write_text("case,rpm\nslow,1\n")
    with pytest.raises(cnnfd.JobError, match="1 of 1 cases failed"):
        cnnfd.simulate("new.csv", command=COMMAND, output="slow", timeout=0.5, retries=0)
    assert "timed out" in pl.read_csv("slow/failed.csv")["cause"][0]


def test_a_job_keeps_others_out_until_it_is_killed_and_takes_its_solver_with_it(refused):
    Path("new.csv").write_text("case,rpm\nslow,1\n")
    again = ["simulate", "quick.csv", "--command", COMMAND, "-o", "out/runs"]
    Path("quick.csv").write_text("case,rpm\nquick,1\n")
    with subprocess.Popen(
        run_file({"job": "simulate", "cases": "new.csv", "command": COMMAND, "output": "runs"})
    ) as job:
        try:
            wait_for(Path("out/runs/cases/slow/1/started").exists)
            running = psutil.Process(int(Path("out/runs/cases/slow/1/pid").read_text()))
            refused(["run", "job.yaml"], "is using it")
            refused(again, "another cnnfd job is writing there")
        finally:
            job.kill()
    wait_for(lambda: not is_alive(running))
    assert cnnfd.status("out")[0].state == "failed"
    assert cnnfd.cli.main(again) == 0


def test_workers_end_with_a_job_that_is_killed():
    code = """
import functools, os, time
from cnnfd import pool
pool.WORTH_A_POOL = 0
results = pool.Pool(2).run([os.getpid, os.getpid, functools.partial(time.sleep, 600)])
next(results)
print(next(results), flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as job:
        try:
            worker = psutil.Process(int(job.stdout.readline()))
            assert worker.pid != job.pid and is_alive(worker)
        finally:
            job.kill()
    wait_for(lambda: not is_alive(worker))


def test_on_windows_a_path_keeps_its_backslashes_and_no_shell_gets_a_cases_text(monkeypatch):
    def parsed(text):
        return SolverCommand.parse(text, ["rpm"], Path.cwd(), []).as_typed

    monkeypatch.setattr(solver_command, "IS_WINDOWS", True)
    assert parsed(r'"C:\My CFD\solve.exe" C:\grids\{case}.msh') == [r"C:\My CFD\solve.exe", r"C:\grids\{case}.msh"]
    assert parsed("solve.bat {inputs} {file}") == ["solve.bat", "{inputs}", "{file}"]
    for text in ("solve.BAT {case}", "cmd /c solve {rpm}", "python.exe -c {case}"):
        with pytest.raises(cnnfd.InputError, match="as code"):
            parsed(text)
