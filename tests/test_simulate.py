import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import psutil
import pytest
from conftest import CNNFD, wait_for

import cnnfd
from cnnfd.data.table import read_table, write_csv

# Arguments: the label, the attempt and the solution. It logs each start, and obeys some labels.
SOLVER = """#!/bin/sh
here=$(dirname "$0")
printf '%s\\n' "$1" >> "$here/started"
case "$1-$2" in
  diverges-*) echo "NaN in block 3"; exit 3 ;;
  flaky-1) echo partial > "$3"; exit 1 ;;
  silent-*) exit 0 ;;
  slow-*) if [ ! -e "$here/hurry" ]; then sleep 600 & echo $! > "$here/child"; wait; fi ;;
esac
printf '%s\\n' "$@" > "$3"
echo '{"residual": -1e-6}' > notes.json
"""
COMMAND = "./solver.sh {case} {attempt} {file}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "it's a $folder, {odd}"
    folder.mkdir()
    (folder / "solver.sh").write_text(SOLVER)
    (folder / "solver.sh").chmod(0o755)
    monkeypatch.chdir(folder)


def table(*labels, **columns):
    write_csv(Path("cases.csv"), pl.DataFrame({"case": labels}).with_columns(rpm=8000, **columns))


def started():
    return Path("started").read_text().splitlines()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_labels_and_values_reach_the_solver_as_text():
    labels = [
        "$(touch hacked)",
        "a; touch hacked",
        "../../up",
        "{rpm}",
        "A",
        "a",
        "007",
        "=A1",
        "x" * 300,
        "'\"`",
    ]
    table(*labels, **{"note.why": pl.lit("$HOME `id` *"), "clearance.R1": 1.5e-3})
    solved = cnnfd.simulate(
        "cases.csv", command=COMMAND + " --gap={Clearance.R1} {note.why} {{x}}", output="runs", workers=2
    )
    for label, file in zip(labels, solved["file"], strict=True):
        solution = Path("runs", file).absolute()
        assert solution.read_text().splitlines() == [
            label,
            "1",
            str(solution),
            "--gap=0.0015",
            "$HOME `id` *",
            "{x}",
        ]
        assert solution.resolve().parents[2] == Path("runs/cases").resolve()
        assert json.loads(solution.with_name("inputs.json").read_text()) == {
            "rpm": 8000,
            "clearance.R1": 0.0015,
        }
    assert not list(Path.cwd().parent.rglob("hacked"))
    assert read_table(Path("runs/cases.csv"), "case").text("case") == labels


@pytest.mark.parametrize(
    ("command", "fragment"),
    [
        ("sh -c './solver.sh {case}'", "would be run as code"),
        ("env A=1 bash -o pipefail -ec 'run {note.x}'", "would be run as code"),
        ("python3 -c 'print({rpm})'", "would be run as code"),
        ("bash -o errexit -O extglob -c 'run {case}'", "would be run as code"),
        ("python3 -W ignore -c'print({rpm})'", "would be run as code"),
        ("perl -I lib -e 1 -E 'say {rpm}'", "would be run as code"),
        ("{case} x", "would be run as code"),
        ("./solver.sh > log", "needs a shell"),
        ("./solver.sh {rmp}", "{rmp} is no column"),
        ("./solver.sh 'open", "quotes"),
        ("./missing.sh", "no program"),
    ],
)
def test_a_command_that_cannot_work_safely_is_refused(refused, command, fragment):
    table("a", **{"note.x": pl.lit("y")})
    refused(["simulate", "cases.csv", "--command", command, "-o", "runs"], fragment)
    assert not Path("runs").exists()


def test_a_shell_may_take_values_as_arguments():
    table("$(x)")
    solved = cnnfd.simulate("cases.csv", command="""sh -c 'echo "$1" > solution.cgns' sh {case}""", output="runs")
    assert Path("runs", solved["file"][0]).read_text() == "$(x)\n"


def test_a_bare_name_never_lets_the_solver_write_on_the_users_file():
    table("a")
    for name in ("solution.cgns", "restart.dat"):
        Path(name).write_text("mine\n")
    Path("run.sh").write_text('cat "$1" "$(dirname "$0")/restart.dat" >> "$2"; echo new > "$1"')
    solved = cnnfd.simulate("cases.csv", command="sh run.sh restart.dat solution.cgns", output="runs")
    assert Path("runs", solved["file"][0]).read_text() == "mine\nmine\n"
    assert Path("solution.cgns").read_text() == Path("restart.dat").read_text() == "mine\n"


def test_neither_a_mistyped_command_nor_a_move_repeats_solved_cases(monkeypatch):
    table("a")
    cnnfd.simulate("cases.csv", command=COMMAND, output="runs")
    with pytest.raises(cnnfd.JobError):
        cnnfd.simulate("cases.csv", command="false", output="runs", retries=0)
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    assert len(cnnfd.simulate("cases.csv", command=COMMAND, output="runs")) == len(started()) == 1


def test_a_full_disk_is_no_failed_case():
    table("a")
    with pytest.raises(OSError, match="No space left"):
        cnnfd.simulate("cases.csv", command="env LC_ALL=C cp cases.csv /dev/full", output="runs")
    assert not list(Path("runs/cases/a").glob("*.json"))


def test_failures_are_retried_and_kept_on_record():
    table("fine", "diverges", "flaky", "silent", "slow")
    options = {"command": COMMAND, "output": "runs", "timeout": 0.5, "workers": 5}
    with pytest.raises(cnnfd.JobError, match="3 of 5 cases failed"):
        cnnfd.simulate("cases.csv", **options)
    failed = pl.read_csv("runs/failed.csv")
    assert [cause[:29] for cause in failed["cause"]] == [
        "exit status 3: NaN in block 3",
        "the solver wrote no solution.",
        "timed out after 0.5 s",
    ]
    assert Path("runs", failed["log"][0]).read_text() == "NaN in block 3\n"
    assert wait_for(lambda: is_gone(int(Path("child").read_text())))
    solved = cnnfd.simulate("cases.csv", **options, max_failed=3)
    assert solved["case", "note.attempts", "note.residual"].rows() == [
        ("fine", "1", "-1e-06"),
        ("flaky", "2", "-1e-06"),
    ]
    assert len(started()) == 9
    Path("hurry").touch()
    assert "slow" in cnnfd.simulate("cases.csv", **options, max_failed=3, retry_failed=True)["case"]
    assert started().count("fine") == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_campaign_loses_only_the_running_case(ending):
    table("first", "second", "slow", "last")
    words = [*CNNFD, "simulate", "cases.csv", "--command", COMMAND, "-o", "runs", "--retries", "0"]
    # A shell that runs the tests in the background leaves SIGINT ignored.
    heeding = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(words, start_new_session=True, preexec_fn=heeding) as campaign:
        wait_for(Path("child").exists)
        os.killpg(campaign.pid, ending)
        assert campaign.wait(30) != 0
    if not is_gone(child := int(Path("child").read_text())):
        os.kill(child, signal.SIGKILL)  # sh's background jobs ignore SIGINT
    Path("hurry").touch()
    assert len(cnnfd.simulate("cases.csv", command=COMMAND, output="runs", retries=0)) == 4
    assert started() == ["first", "second", "slow", "slow", "last"]


def test_changed_inputs_run_again_and_the_old_solution_stays():
    table("a", "b", x=pl.Series([1, 2]))
    cnnfd.simulate("cases.csv", command=COMMAND, output="runs")
    table("a", "b", x=pl.Series([1, 3]))
    solved = cnnfd.simulate("cases.csv", command=COMMAND, output="runs")
    assert solved["file"].to_list() == ["cases/a/1/solution.cgns", "cases/b/2/solution.cgns"]
    assert Path("runs/cases/b/1/solution.cgns").exists()


def test_its_table_goes_straight_to_preprocess(archive):
    pl.read_csv(archive / "cases.csv").head(3).rename({"file": "note.source"}).write_csv("cases.csv")
    copy = [
        sys.executable,
        "-c",
        "import shutil, sys; shutil.copy(*sys.argv[1:])",
        f"{archive}/{{note.source}}",
        "{file}",
    ]
    cnnfd.simulate("cases.csv", command=shlex.join(copy), output="runs")
    dataset = cnnfd.preprocess("runs/cases.csv", machine=archive / "machine.yaml", output="data.h5")
    assert dataset.cases.names == ["rpm", "throttle", "clearance.R1"]
    assert (dataset.integrals == cnnfd.Dataset.open(archive / "data.h5").integrals[:3]).all()
