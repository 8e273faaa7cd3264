"""The folder of parts that a job's tasks write, and that its gather reads and then removes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from cnnfd.capacity import require_space
from cnnfd.files import OutputFolder, atomic

FEWEST_PARTS = 64  # so that an array has something to share


def runs(count: int, fewest: int, most: int) -> list[slice]:
    """`count` items in runs whose bounds depend on nothing else, least of all on the number of workers."""
    size = min(max(-(-count // FEWEST_PARTS), fewest), most)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def require_room(folder: OutputFolder, needed: float) -> None:
    """For a job's parts and results together. Its earlier results stay until the new ones are whole."""
    require_space(needed, folder.path, [_all_parts(folder.path, folder.job)])


def _all_parts(output: Path, job: str) -> Path:
    return output / f".{job}.parts"


@dataclass(frozen=True)
class Parts:
    """Those of one `key`: a digest of all that decides them, so that two jobs' parts can never mix."""

    output: Path
    job: str
    key: str

    @property
    def folder(self) -> Path:
        return _all_parts(self.output, self.job) / self.key

    def path(self, number: int, name: str) -> Path:
        return self.folder / f"{number}.{name}"

    def write(self, number: int, name: str, table: pl.DataFrame) -> None:
        with atomic(self.path(number, name)) as temporary:
            table.write_parquet(temporary, compression="lz4", statistics=False)

    def read(self, number: int, name: str) -> pl.DataFrame:
        return pl.read_parquet(self.path(number, name), glob=False)

    def remove(self) -> None:
        """With those that other settings or an earlier model left behind."""
        shutil.rmtree(self.folder.parent, ignore_errors=True)
