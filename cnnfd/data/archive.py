"""Building a dataset from an archive of CFD files, one resumable part a case."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.cfd.extraction import extract
from cnnfd.data.arrays import read_arrays, write_arrays
from cnnfd.data.cases import INLET, Cases
from cnnfd.data.dataset import Dataset, is_dataset, write_dataset
from cnnfd.errors import InputError
from cnnfd.files import digest, stamp, write_bytes

INLET_TOLERANCE = 0.01


@dataclass(frozen=True)
class Part:
    """One case's share of the work. Its file is named after everything that decides its content.

    But the files that a solution links to are found only as it is read, so it holds their stamps.
    """

    source: Path
    machine: Machine
    rpm: float
    stated_inlet: dict[str, float]
    path: Path

    @property
    def key(self) -> str:
        return self.path.stem

    @property
    def refusal(self) -> Path:
        """Stands in place of the part of a bad case, and holds the cause."""
        return self.path.with_suffix(".refused")

    def make(self) -> None:
        try:
            write_arrays(self.path, *self._flow())
            self.refusal.unlink(missing_ok=True)
        except InputError as error:
            write_bytes(self.refusal, f"{self.source}: {error}".encode())
            self.path.unlink(missing_ok=True)

    def _flow(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        fields, edges, inlet, checks, linked = extract(self.source, self.machine, self.rpm)
        for name, measured in zip(INLET, inlet, strict=True):
            if abs(self.stated_inlet.get(name, measured) / measured - 1) > INLET_TOLERANCE:
                raise InputError(
                    f"the table gives {name} as {self.stated_inlet[name]:g}, but the solution has "
                    f"{measured:g}. Correct the column, in SI units, or remove it"
                )
        return {"fields": fields, "edges": edges, "checks": checks}, {"linked": [stamp(file) for file in linked]}


class Archive:
    """Cases that an earlier dataset at `output` or an interrupted run already holds are not read again."""

    def __init__(self, cases: Cases, files: list[Path], machine: Machine, output: Path) -> None:
        self.cases, self.machine, self.output = cases, machine, output
        self.folder = output.with_name(f".{output.name}.parts")
        self._earlier = Dataset.open(output) if is_dataset(output) else None
        keys = self._earlier.record.get("parts", []) if self._earlier else []
        self._earlier_rows = {key: row for row, key in enumerate(keys)}
        common = digest(machine.model_dump(), version("cnnfd"))
        self.parts = []
        for row, file in enumerate(files):
            rpm = float(cases.column("rpm")[row])
            inlet = {name: float(cases.column(name)[row]) for name in INLET if name in cases.names}
            key = digest(common, stamp(file.resolve()), rpm, inlet)
            self.parts.append(Part(file, machine, rpm, inlet, self.folder / f"{key}.part"))

    def to_do(self) -> list[int]:
        """Bad cases too: a missing grid, say, may have been put in place."""
        return [row for row, part in enumerate(self.parts) if not _stand(self._linked(part))]

    def _linked(self, part: Part) -> list[dict[str, Any]] | None:
        """None if the case is still to be read."""
        if part.path.exists():
            return list(read_arrays(part.path, names=())[1]["linked"])
        if self._earlier and part.key in self._earlier_rows:
            return list(self._earlier.record.get("linked", {}).get(part.key, []))
        return None

    def set_aside(self) -> dict[str, str]:
        """Each bad case's cause."""
        labelled = zip(self.cases.labels, self.parts, strict=True)
        return {label: part.refusal.read_bytes().decode() for label, part in labelled if part.refusal.exists()}

    def gather(self, rows: list[int], record: dict[str, Any]) -> Dataset:
        parts = [self.parts[row] for row in rows]
        linked = {part.key: stamps for part in parts if (stamps := self._linked(part))}
        record = record | {"parts": [part.key for part in parts], "linked": linked}
        write_dataset(self.output, self.machine, self.cases.take(rows), map(self._flow, parts), record)
        if self.folder.exists():
            for leftover in self.folder.iterdir():
                leftover.unlink()
            self.folder.rmdir()
        return Dataset.open(self.output)

    def _flow(self, part: Part) -> dict[str, np.ndarray]:
        if self._earlier and not part.path.exists():
            (flow,) = self._earlier.take([self._earlier_rows[part.key]]).flows()
            return flow
        return read_arrays(part.path)[0]


def _stand(stamps: list[dict[str, Any]] | None) -> bool:
    return stamps is not None and all(stamp(Path(then["path"])) == then for then in stamps)
