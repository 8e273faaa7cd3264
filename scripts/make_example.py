"""Rebuilds cnnfd/example from the full archive of RANS solutions.

Usage: python scripts/make_example.py ARCHIVE, a folder with cases.csv, machine.yaml and planes/.
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

import cnnfd
from cnnfd.commands.demo import EXAMPLE
from cnnfd.data.dataset import write_dataset

TEST_EVERY = 5
SHIPPED_FILES = 5


def main(archive: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        dataset = cnnfd.preprocess(
            archive / "cases.csv", machine=archive / "machine.yaml", output=Path(scratch) / "data.h5"
        )
        flows = list(dataset.flows())
    tested = list(range(TEST_EVERY, len(dataset), TEST_EVERY))
    cases = replace(dataset.cases, splits=["test" * (row in tested) for row in range(len(dataset))])
    record = {key: dataset.record[key] for key in ("format_version", "cnnfd_version", "image_digest", "set_aside")}
    write_dataset(EXAMPLE / "archive.h5", dataset.machine, cases, flows, record, compress=True)

    table = pl.read_csv(archive / "cases.csv", infer_schema=False)[tested[:SHIPPED_FILES]]
    table.write_csv(EXAMPLE / "cases.csv")
    for name in ("machine.yaml", *table["file"]):
        (EXAMPLE / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(archive / name, EXAMPLE / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
