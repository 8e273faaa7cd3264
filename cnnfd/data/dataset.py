"""The dataset file: every case's inputs and its flow on the planes. docs/formats.md gives the layout."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl

from cnnfd.aero.annulus import Annulus, span_centres
from cnnfd.aero.averaging import INTEGRALS, VARIABLES, plane_integrals
from cnnfd.aero.machine import Machine
from cnnfd.aero.performance import OVERALL, MeanLine
from cnnfd.aero.quantities import Level, Quantities, quantities
from cnnfd.cfd.checks import CHECKS
from cnnfd.data.cases import INLET, Cases
from cnnfd.data.results import require_table_level, results_table
from cnnfd.data.table import write_csv
from cnnfd.errors import InputError
from cnnfd.files import (
    FORMAT_VERSION,
    DeferredErrorFile,
    all_or_nothing,
    atomic,
    digest,
    overwrite_error,
    refuse_input_as_output,
    remove_temporaries,
    require_folder,
    require_readable_version,
)

FORMAT = "cnnfd dataset"
SAME_PLACE = 0.02  # of the span
BYTES_AT_ONCE = 2_000_000  # of fields: HDF5 takes longer to start a write than to write a small case


@dataclass(frozen=True, repr=False)
class Dataset:
    """Solved cases of one machine. Their fields stay in the file until they are asked for."""

    path: Path
    machine: Machine
    cases: Cases
    annulus: Annulus
    integrals: np.ndarray  # (case, integral, plane)
    checks: np.ndarray  # (case, check): NaN where a check could not be made
    record: dict[str, Any]
    rows: np.ndarray  # where each case is in the file

    @classmethod
    def open(cls, path: Path | str) -> "Dataset":
        """Reads a dataset's file, which this or any earlier release wrote. Refuses a damaged one."""
        path = Path(path)
        with _reading(path) as file:
            require_readable_version(path, int(file.attrs["format_version"]))

            def text(name: str) -> list[str]:
                return list(file[name].asstr()[()])

            notes = {name: text(f"notes/{index}") for index, name in enumerate(text("note_names"))}
            cases = Cases(text("cases"), text("input_names"), file["inputs"][()], text("split"), text("group"), notes)
            checks = file["checks"][()]
            if file.attrs["format_version"] == 1:
                checks[:, CHECKS.index("gas_mismatch")] = np.nan  # it held a number, tested or not
            dataset = cls(
                path,
                Machine.model_validate_json(file.attrs["machine"]),
                cases,
                Annulus(file["edges"][()]),
                file["integrals"][()],
                checks,
                json.loads(file.attrs["record"]),
                np.arange(len(cases)),
            )
            checksum = zlib.crc32(file.attrs["machine"].encode())
            if file.attrs.get("machine_checksum", checksum) != checksum or not dataset._is_plausible():
                raise _damaged(path)
            return dataset

    def _is_plausible(self) -> bool:
        """A block of zeros passes HDF5's checksum, but leaves values that no case can have."""
        positive = [self.rpm, self.annulus.edges[:, 1, :, -1], np.diff(self.annulus.edges[:, 1])]
        if not self.record.get("predicted"):
            positive.append(self.integrals[:, :3])
        return all(self.cases.labels + self.cases.names) and all((values > 0).all() for values in positive)

    def __repr__(self) -> str:
        return f"<cnnfd.Dataset: {self.path}; {len(self.machine.rows)} rows, {len(self)} cases>"

    def __len__(self) -> int:
        return len(self.cases)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Dataset":
        """The cases with these indices."""
        rows = np.asarray(rows, int)
        return replace(
            self,
            cases=self.cases.take(rows),
            annulus=self.annulus[rows],
            integrals=self.integrals[rows],
            checks=self.checks[rows],
            rows=self.rows[rows],
        )

    def fields(self) -> np.ndarray:
        """Reads the flow on the planes: (case, variable, plane, span, pitch), in SI units."""
        with _reading(self.path) as file:
            stored = file["fields"]
            fields = np.empty((len(self), *stored.shape[1:]), np.float32)
            for index in range(len(self)):
                fields[index] = self._fields_of(stored, index)
            return fields

    def flows(self) -> Iterator[dict[str, np.ndarray]]:
        """Reads one case at a time, in the form that `write_dataset` takes."""
        with _reading(self.path) as file:
            stored = file["fields"]
            for index, (edges, checks) in enumerate(zip(self.annulus.edges, self.checks, strict=True)):
                yield {"fields": self._fields_of(stored, index), "edges": edges, "checks": checks}

    def _fields_of(self, stored: h5py.Dataset, index: int) -> np.ndarray:
        """One case's fields, refused if they are not those that were written."""
        fields: np.ndarray = stored[self.rows[index]]
        if self.record.get("predicted"):
            is_whole = bool(fields.any())
        elif stored.fletcher32:
            is_whole = bool(fields[:2].all() and fields[-1].all())  # Pt, Tt and density
        else:
            # With no checksum, the integrals that were stored beside the fields serve as one.
            with np.errstate(all="ignore"):
                found = plane_integrals(fields, Annulus(self.annulus.edges[index]))
            is_whole = np.allclose(found, self.integrals[index], rtol=1e-6, atol=1e-6)
        if not is_whole:
            raise _damaged(self.path)
        return fields

    def require_cfd(self) -> None:
        """Refuses a file of predicted fields."""
        if self.record.get("predicted"):
            raise InputError(f"{self.path}: it holds predictions, which must not pass for CFD. Name another dataset")

    @property
    def linked(self) -> list[Path]:
        """The further files that its solutions refer to, such as their grids."""
        return sorted({Path(one["path"]) for stamps in self.record.get("linked", {}).values() for one in stamps})

    def require_layout(self, machine: Machine, owner: str) -> None:
        """Refuses other rows, another gas or another grid than those of `machine`. `owner` says whose that is."""
        for name, theirs in machine.layout().items():
            if self.machine.layout()[name] != theirs:
                raise InputError(
                    f"{self.path}: it differs from {owner} in '{name}'. Pre-process it with the same machine file"
                )

    def require_planes(self, machine: Machine, annulus: Annulus, owner: str, other_cure: str = "") -> None:
        """Refuses planes that were cut elsewhere than those of `machine`, whose `annulus` says where they lie."""
        if self.machine.stations == machine.stations:
            return
        ours, theirs = (one.edges[:, 0].mean(axis=-1) for one in (self.annulus, annulus))
        shifts = ours.mean(axis=0) - theirs.mean(axis=0)
        ours = ours - np.clip(0, shifts.min(), shifts.max())  # a shift that all planes share is another origin
        apart = np.maximum(ours.min(axis=0) - theirs.max(axis=0), theirs.min(axis=0) - ours.max(axis=0))
        if apart.max() > SAME_PLACE * np.ptp(annulus.edges[0, 1]):
            raise InputError(
                f"{self.path}: its plane '{machine.planes[apart.argmax()]}' lies {1000 * apart.max():.1f} mm from that "
                f"of {owner}, so their results do not compare. Pre-process it with the same stations{other_cure}"
            )

    @property
    def inlet(self) -> np.ndarray:
        """The measured total pressure in Pa and total temperature in K at the inlet, as an array (case, 2)."""
        return self.integrals[:, 1:3, 0]

    @property
    def rpm(self) -> np.ndarray:
        """The physical speeds (case,), without their sign."""
        return np.abs(self.cases.column("rpm"))

    def mean_line(self) -> MeanLine:
        """The plane integrals, as the object that computes performance from them."""
        return MeanLine(self.machine, self.integrals, self.annulus.mean_radius, self.rpm)

    def quantities(self, fields: bool = False) -> Quantities:
        """Every reported quantity, as a prediction has them. `fields` adds the profiles and the fields."""
        return quantities(self.machine, self.integrals, self.fields() if fields else None, self.annulus, self.rpm)

    def table(self, level: Level) -> pl.DataFrame:
        """The CFD's results, laid out as a prediction's: 'overall', 'stage', 'row', 'plane' or 'profile'."""
        require_table_level(level)
        results = self.quantities(fields=level == "profile")
        columns = {name: values for (own_level, name), values in results.items() if own_level == level}
        return results_table(self.machine, self.cases.labels, self.annulus, level, columns)

    def solution_digests(self) -> list[str]:
        """A digest of each case's inputs and plane integrals, which changes if either is corrected."""
        names = [name.lower() for name in self.cases.names]
        inputs = [dict(sorted(zip(names, values, strict=True))) for values in self.cases.values.tolist()]
        return [digest(own, integrals) for own, integrals in zip(inputs, self.integrals, strict=True)]

    def performance(self) -> pl.DataFrame:
        """A row for each case: its overall performance, inlet conditions, checks (null if not made) and notes."""
        inlet = dict(zip(INLET, self.inlet.T, strict=True))
        checks = {
            f"check.{name}": pl.Series(values.round(7), nan_to_null=True)
            for name, values in zip(CHECKS, self.checks.T, strict=True)
        }
        return pl.DataFrame(
            {"case": self.cases.labels} | self.mean_line().overall() | inlet | checks | self.cases.notes
        )


def field_bytes(machine: Machine) -> int:
    """The size of one case's fields."""
    return 4 * len(VARIABLES) * len(machine.planes) * machine.grid.span * machine.grid.pitch


def is_dataset(path: Path) -> bool:
    """Whether the file is a cnnfd dataset that can be opened."""
    try:
        with _reading(path):
            return True
    except InputError:
        return False


def check_output(path: Path, inputs: list[Path], overwrite: bool) -> None:
    """Refuses a path for a dataset if that, or its performance table, would replace something of the user's."""
    if path.is_dir() or path.suffix.lower() == ".csv":
        raise InputError(f"{path}: the output is an HDF5 file. Name one, such as data.h5")
    require_folder(path.parent)
    table = path.with_suffix(".csv")
    refuse_input_as_output(inputs, [path, table])
    if overwrite:
        return
    if path.exists() and not is_dataset(path):
        raise overwrite_error(path)
    if table.exists():
        with table.open("rb") as file:
            if not file.readline().startswith(",".join(["case", *OVERALL]).encode()):
                raise overwrite_error(table)


@contextmanager
def _reading(path: Path) -> Iterator[h5py.File]:
    if path.is_dir():
        raise InputError(f"{path}: it is a folder, and a dataset is one file. 'cnnfd merge' joins a folder's datasets")
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path; 'cnnfd preprocess' makes a dataset")
    try:
        with h5py.File(path, "r", locking=False) as file:
            if file.attrs["format"] != FORMAT:
                raise KeyError("format")
            yield file
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, IndexError) as error:
        # The operating system's errors carry a number. h5py has no one class for the others.
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.errno):
            raise
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path}: it is damaged, or not a whole cnnfd dataset. Copy it again, or make a new one with 'cnnfd preprocess'"
    )


def write_with_table(
    path: Path,
    machine: Machine,
    cases: Cases,
    flows: Iterable[dict[str, np.ndarray]],
    record: dict[str, Any],
    compress: bool = False,
) -> Dataset:
    """As `write_dataset`, with the performance table beside it. Neither is replaced until both are whole."""
    table = path.with_suffix(".csv")
    remove_temporaries(path.parent, [path.name, table.name])
    with all_or_nothing(path, table):
        with atomic(path) as temporary:
            _write(temporary, machine, cases, flows, record, compress)
            dataset = Dataset.open(temporary)
        write_csv(table, dataset.performance())
    return replace(dataset, path=path)


def write_dataset(
    path: Path,
    machine: Machine,
    cases: Cases,
    flows: Iterable[dict[str, np.ndarray]],
    record: dict[str, Any],
    compress: bool = False,
) -> None:
    """Streams `flows`, one a case: each has 'fields' and 'edges', and may have other arrays."""
    with atomic(path) as temporary:
        _write(temporary, machine, cases, flows, record, compress)


def _write(
    path: Path,
    machine: Machine,
    cases: Cases,
    flows: Iterable[dict[str, np.ndarray]],
    record: dict[str, Any],
    compress: bool,
) -> None:
    texts = {
        "cases": cases.labels,
        "input_names": cases.names,
        "split": cases.splits,
        "group": cases.groups,
        "variables": VARIABLES,
        "integral_names": INTEGRALS,
        "check_names": CHECKS,
        "planes": machine.planes,
        "note_names": list(cases.notes),
    } | {f"notes/{index}": note for index, note in enumerate(cases.notes.values())}
    batch_size = BYTES_AT_ONCE // field_bytes(machine) + 1
    # From its format 1.8 on, HDF5 keeps checksums of its own headers; fletcher32 adds those of the arrays.
    with DeferredErrorFile(path, "w+") as stream, h5py.File(stream, "w", libver=("v108", "v108")) as file:
        file.attrs.update(
            format=FORMAT,
            format_version=FORMAT_VERSION,
            machine=machine.model_dump_json(),
            machine_checksum=zlib.crc32(machine.model_dump_json().encode()),  # HDF5 keeps none of text
            record=json.dumps(record),
        )
        for name, text in texts.items():
            file.create_dataset(name, data=np.array(text, object), dtype=h5py.string_dtype())
        file.create_dataset("inputs", data=cases.values, fletcher32=True)
        file["rpm"] = np.abs(cases.column("rpm"))
        file["span"] = span_centres(machine.grid.span)
        stored: dict[str, h5py.Dataset] = {}
        unchecked = {"checks": np.full(len(CHECKS), np.nan)}
        numbered = zip(range(len(cases)), (unchecked | flow for flow in flows), strict=True)
        while batch := list(islice(numbered, batch_size)):
            (first, like), rows = batch[0], [flow for _, flow in batch]
            arrays = {name: np.stack([flow[name] for flow in rows]) for name in like}
            annulus = Annulus(arrays["edges"])
            derived = {
                "integrals": plane_integrals(arrays["fields"], annulus),
                "area": np.stack([annulus.axial_area, annulus.radial_area], axis=1) / machine.grid.pitch,
                "radius": annulus.radius,
            }
            for name, array in (arrays | derived).items():
                if name not in stored:
                    shape = (len(cases), *array.shape[1:])
                    cases_a_chunk = len(cases) if compress else min(batch_size, len(cases))
                    chunks = (1 if name == "fields" else cases_a_chunk, *shape[1:])
                    packing = {"shuffle": True, "compression": 9} if compress else {}
                    stored[name] = file.create_dataset(
                        name, shape, array.dtype, chunks=chunks, fletcher32=True, **packing
                    )
                stored[name][first : first + len(rows)] = array
            stream.raise_if_failed()
