"""Building a dataset from an archive of CFD files, one resumable part a case."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.cfd.extraction import extract
from cnnfd.data.arrays import read_arrays, write_arrays
from cnnfd.data.cases import INLET, Cases
from cnnfd.data.dataset import Dataset, write_with_table
from cnnfd.data.replacement import (
    Replacement,
    Stamps,
    have_same_inputs,
    is_unchanged,
    recorded_solutions,
    solutions_to_record,
)
from cnnfd.errors import InputError, JobError
from cnnfd.files import digest, stamp, write_bytes

INLET_TOLERANCE = 0.01


@dataclass(frozen=True)
class Part:
    """One case's share of the work. Its file is named after everything that decides its content.

    The name is TASK-VERSION: a digest of the machine, the solution's path and the table's values, and then one of
    the solution's stamp and cnnfd's version. The files that a solution links to are found only as it is read, so
    the part holds their stamps.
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
        """Says that the solution could not be used when it was last read, and holds the cause."""
        return self.path.with_suffix(".refused")

    def make(self) -> None:
        try:
            write_arrays(self.path, *self._flow())
            self.refusal.unlink(missing_ok=True)
        except InputError as error:
            write_bytes(self.refusal, f"{self.source}: {error}".encode())

    def _flow(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        solution = stamp(self.source.resolve())
        fields, edges, inlet, checks, linked = extract(self.source, self.machine, self.rpm)
        for name, measured in zip(INLET, inlet, strict=True):
            if abs(self.stated_inlet.get(name, measured) / measured - 1) > INLET_TOLERANCE:
                raise InputError(
                    f"the table gives {name} as {self.stated_inlet[name]:g}, but the solution has "
                    f"{measured:g}. Correct the column, in SI units, or remove it"
                )
        stamps = [solution, *(stamp(file) for file in linked)]
        return {"fields": fields, "edges": edges, "checks": checks}, {"stamps": stamps}


class StoredFlow(NamedTuple):
    """A case that has been read, by this run or an earlier one."""

    key: str
    stamps: Stamps
    place: Path | int  # its part, or its row in the earlier dataset


class Archive:
    """Cases that an earlier dataset at `output` or an interrupted run already holds are not read again.

    Such a case also keeps its flow if its solution has since been purged or spoilt.
    """

    def __init__(
        self, cases: Cases, files: list[Path], machine: Machine, output: Path, replacement: Replacement
    ) -> None:
        self.cases, self.machine, self.output, self.replacement = cases, machine, output, replacement
        self.folder = output.with_name(f".{output.name}.parts")
        self.parts = []
        common, release = digest(machine.model_dump()), version("cnnfd")
        for row, file in enumerate(files):
            rpm = float(cases.column("rpm")[row])
            inlet = {name: float(cases.column(name)[row]) for name in INLET if name in cases.names}
            key = f"{digest(common, file.resolve(), rpm, inlet)}-{digest(release, stamp(file.resolve()))}"
            self.parts.append(Part(file, machine, rpm, inlet, self.folder / f"{key}.part"))
        self._by_label = self._earlier_flows()
        self._by_task = {_task(flow.key): flow for flow in self._by_label.values()}
        self._require_no_loss(list(range(len(cases))))

    def to_do(self) -> list[int]:
        """The rows whose solutions must be read. Bad cases too: a missing grid, say, may have been put in place."""
        return [row for row, part in enumerate(self.parts) if self._current(part) is None]

    def outcome(self) -> tuple[dict[int, StoredFlow], dict[int, str]]:
        """Once the tasks are done: by row, the flows for the dataset, and why solutions could not be used.

        A row is in both if it keeps a flow that was read before.
        """
        flows, causes = {}, {}
        for row, part in enumerate(self.parts):
            if current := self._current(part):
                flows[row] = current
                continue
            if not part.refusal.exists():
                raise JobError(f"{part.source}: it changed while the job ran. Run the job again")
            causes[row] = part.refusal.read_bytes().decode()
            if kept := self._only_copy(row):
                flows[row] = kept
        return flows, causes

    def gather(self, flows: dict[int, StoredFlow], record: dict[str, Any]) -> Dataset:
        """Writes the dataset of these rows with its table, and removes the parts."""
        self._require_no_loss(list(flows))
        solutions = {self.cases.labels[row]: flow.stamps for row, flow in flows.items()}
        record = record | {
            "parts": [flow.key for flow in flows.values()],
            "linked": {flow.key: flow.stamps[1:] for flow in flows.values() if flow.stamps[1:]},
            "solutions": solutions_to_record(solutions, self.output),
        }
        cases = self.cases.take(list(flows))
        dataset = write_with_table(self.output, self.machine, cases, map(self._read, flows.values()), record)
        shutil.rmtree(self.folder, ignore_errors=True)
        return dataset

    def _require_no_loss(self, rows: list[int]) -> None:
        self.replacement.require_no_loss(self.cases.take(rows), [str(self.parts[row].source.resolve()) for row in rows])

    def _earlier_flows(self) -> dict[str, StoredFlow]:
        """Those of the earlier dataset, by label, if they were made for this very machine."""
        earlier = self.replacement.earlier
        if earlier is None or "parts" not in earlier.record:
            return {}
        if earlier.machine.model_dump() != self.machine.model_dump():
            return {}
        keys, solutions = earlier.record["parts"], recorded_solutions(earlier)
        return {label: StoredFlow(keys[row], solutions[label], row) for row, label in enumerate(earlier.cases.labels)}

    def _current(self, part: Part) -> StoredFlow | None:
        """The flow of the solution as it is now, if that has been read."""
        flow = _in_part(part.path) or self._by_task.get(_task(part.key))
        return flow if flow and flow.key == part.key and is_unchanged(flow.stamps) else None

    def _only_copy(self, row: int) -> StoredFlow | None:
        """The case's flow from an earlier reading, if the files that it came from are no longer as they were."""
        task = _task(self.parts[row].key)
        flow = _in_part(self._newest_parts[task]) if task in self._newest_parts else None
        flow = flow or self._by_task.get(task) or self._with_same_label(row)
        if flow is None:
            return None
        # Datasets of cnnfd 0.1.0 have no stamps.
        is_intact = is_unchanged(flow.stamps) if flow.stamps else self.parts[row].source.exists()
        return None if is_intact else flow

    @cached_property
    def _newest_parts(self) -> dict[str, Path]:
        oldest_first = sorted(self.folder.glob("*.part"), key=lambda path: path.stat().st_mtime_ns)
        return {_task(path.stem): path for path in oldest_first}

    def _with_same_label(self, row: int) -> StoredFlow | None:
        """The earlier dataset's flow of the same case, whose solution may have had another path then."""
        flow, earlier, part = self._by_label.get(self.cases.labels[row]), self.replacement.earlier, self.parts[row]
        if flow is None or earlier is None:
            return None
        assert isinstance(flow.place, int)
        has_same_file = bool(flow.stamps) and flow.stamps[0]["path"] == str(part.source.resolve())
        if has_same_file and earlier.rpm[flow.place] == abs(part.rpm):
            return flow
        return flow if have_same_inputs(earlier.cases, flow.place, self.cases, row) else None

    def _read(self, flow: StoredFlow) -> dict[str, np.ndarray]:
        if isinstance(flow.place, Path):
            return read_arrays(flow.place)[0]
        assert self.replacement.earlier
        (arrays,) = self.replacement.earlier.take([flow.place]).flows()
        return arrays


def _task(key: str) -> str:
    return key.partition("-")[0]


def _in_part(path: Path) -> StoredFlow | None:
    return StoredFlow(path.stem, read_arrays(path, names=())[1]["stamps"], path) if path.exists() else None
