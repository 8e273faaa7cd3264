"""A dataset may hold the only copy of a case, so no job drops one unasked."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from conftest import ROOT
from synthetic import Synthetic, write_archive, write_machine

import cnnfd

PREPROCESS = ["preprocess", "cases.csv", "--machine", "machine.yaml", "-o", "data.h5"]


def preprocess(**options):
    return cnnfd.preprocess("cases.csv", **{"machine": "machine.yaml", "output": "data.h5"} | options)


def change_table(change):
    change(pl.read_csv("cases.csv")).write_csv("cases.csv")


@pytest.fixture(autouse=True)
def fields(tmp_path, monkeypatch):
    """Those of data.h5, made of four cases in the working folder."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_archive(Path(), 4)
    return preprocess().fields()


def test_a_dataset_from_other_inputs_is_replaced_only_when_asked(refused):
    before = Path("data.h5").read_bytes()
    pl.read_csv("cases.csv")[:2].write_csv("few.csv")
    cnnfd.preprocess("few.csv", machine="machine.yaml", output="small.h5")
    shutil.copy("machine.yaml", "other.yaml")
    for job in (
        ["preprocess", "few.csv", "--machine", "machine.yaml"],
        ["preprocess", "cases.csv", "--machine", "other.yaml"],
        ["merge", "small.h5"],
    ):
        refused([*job, "-o", "data.h5"], "holds 4 cases", "other inputs", "--overwrite")
    assert Path("data.h5").read_bytes() == before
    assert len(cnnfd.merge("small.h5", output="data.h5", overwrite=True)) == 2
    refused(PREPROCESS, "'cnnfd merge' made from other inputs")


def test_a_table_of_the_same_name_is_not_the_same_input(refused, monkeypatch):
    Path("other").mkdir()
    write_archive(Path("other"), 2, seed=1)
    Path("cases.csv").write_text(Path("other/cases.csv").read_text().replace(",0.cgns", ",other/0.cgns"))
    change_table(lambda table: table[:1])
    refused(PREPROCESS, "the inputs have none of them")
    monkeypatch.chdir("other")
    refused([*PREPROCESS[:-1], "../data.h5"], "other inputs")


def test_a_released_dataset_is_protected_too(refused):
    shutil.copy(ROOT / "tests/stored/1/data.h5", "archive.h5")
    refused([*PREPROCESS[:-1], "archive.h5"], "holds 12 cases")
    refused(["merge", "data.h5", "-o", "archive.h5"], "holds 12 cases")


@pytest.mark.parametrize("purge", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["removed", "emptied"])
def test_a_purged_case_keeps_its_flow(fields, capsys, purge):
    for number in range(3):
        purge(Path(f"{number}.cgns"))
    assert (preprocess().fields() == fields).all()
    assert "Kept the stored flow of case0, case1, case2" in capsys.readouterr().err
    change_table(lambda table: table.with_columns(pl.col("case").replace("case0", "baseline"), throttle=0.1))
    dataset = preprocess(overwrite=True)
    assert dataset.cases.labels[0] == "baseline" and (dataset.fields() == fields).all()


def test_a_purged_case_survives_a_move_of_the_project(fields, monkeypatch):
    Path("1.cgns").unlink()
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    assert (preprocess().fields() == fields).all()


def test_a_case_that_an_unfinished_run_had_read_survives_a_purge(fields, refused):
    Path("3.cgns").rename("late.cgns")
    refused([*PREPROCESS[:-1], "new.h5", "--max-set-aside", "0"], "1 of 4 cases were set aside")
    Path("late.cgns").rename("3.cgns")
    Path("0.cgns").unlink()
    assert (preprocess(output="new.h5").fields() == fields).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda: change_table(lambda table: table[1:]),
        lambda: change_table(lambda table: table.with_columns(pl.col("rpm") + 1)),
        lambda: write_machine(Path(), Synthetic().machine(offset=-0.2)),
    ],
    ids=["row removed", "another speed", "other stations"],
)
def test_the_only_copy_of_a_case_is_dropped_only_when_asked(refused, change):
    Path("0.cgns").unlink()
    change()
    refused(PREPROCESS, "the only copy of case0", "--overwrite")
    assert len(cnnfd.Dataset.open("data.h5")) == 4 and len(preprocess(overwrite=True)) == 3


def test_a_merged_dataset_loses_no_only_copy(refused):
    cnnfd.merge("data.h5", output="backup.h5")
    Path("0.cgns").unlink()
    change_table(lambda table: table[1:])
    preprocess(overwrite=True)
    refused(["merge", "data.h5", "-o", "backup.h5"], "the only copy of case0")


def test_a_draft_never_replaces_its_solution(refused):
    refused(["inspect", "0.cgns", "-o", "0.cgns", "--overwrite"], "would write over this input")


def test_a_job_files_own_datasets_follow_its_table_unasked():
    Path("job.yaml").write_text("""steps:
      - {job: preprocess, cases: cases.csv, machine: machine.yaml, output: all.h5}
      - {job: merge, data: all.h5, drop: case3, output: some.h5}""")
    cnnfd.run("job.yaml")
    change_table(lambda table: table[1:])
    write_machine(Path(), Synthetic().machine(offset=-0.2))
    cnnfd.run("job.yaml")
    assert cnnfd.Dataset.open("job/some.h5").cases.labels == ["case1", "case2"]
