"""When a job may replace the dataset at its output: if that came from the same inputs, and no flow is lost.

CFD solutions are purged from scratch storage, so a dataset may hold the only copy of a case. Its record therefore
has `origin`, the job and its inputs, and `solutions`, the stamps of each case's files. Paths in both are relative to
the dataset, so that they hold when a project's folder is moved.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnfd.data.cases import Cases
from cnnfd.data.dataset import Dataset
from cnnfd.errors import InputError, listing
from cnnfd.files import stamp

Stamps = list[dict[str, Any]]  # of a solution, and then of the files that it links to; empty if they are unknown
CURE = "Choose another output, or pass --overwrite"


def relative_path(path: Path, dataset: Path) -> str:
    """`path` as seen from the dataset's folder. A link stays a link, since it may later lead elsewhere."""
    return os.path.relpath(path.parent.resolve() / path.name, dataset.parent.resolve())


def origin(job: str, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
    """The `origin` of a dataset that the job makes from these inputs."""
    return {"job": job, "inputs": [relative_path(path, output) for path in inputs]}


def solutions_to_record(solutions: dict[str, Stamps], output: Path) -> dict[str, Stamps]:
    """The `solutions` of the dataset `output`, from stamps with ordinary paths."""
    return {
        label: [one | {"path": relative_path(Path(one["path"]), output)} for one in stamps]
        for label, stamps in solutions.items()
    }


def recorded_solutions(dataset: Dataset) -> dict[str, Stamps]:
    """By case, the stamps that its files had when they were read, with absolute paths."""
    folder, recorded = dataset.path.parent.resolve(), dataset.record.get("solutions", {})
    return {
        label: [one | {"path": os.path.normpath(folder / one["path"])} for one in recorded.get(label, [])]
        for label in dataset.cases.labels
    }


def is_unchanged(stamps: Stamps) -> bool:
    """Whether a solution's files are known, and still as they were."""
    return bool(stamps) and all(stamp(Path(one["path"])) == one for one in stamps)


def have_same_inputs(first: Cases, first_row: int, second: Cases, second_row: int) -> bool:
    """Whether two cases agree in every input that both of their tables have."""
    theirs = {name.lower(): value for name, value in zip(second.names, second.values[second_row], strict=True)}
    ours = zip(first.names, first.values[first_row], strict=True)
    return all(theirs.get(name.lower(), value) == value for name, value in ours)


@dataclass(frozen=True)
class Replacement:
    """The dataset that is at a job's output, if any, and whether the user has allowed its loss."""

    earlier: Dataset | None
    overwrite: bool

    @classmethod
    def at(cls, output: Path, job: str, inputs: Sequence[Path], overwrite: bool) -> "Replacement":
        """Refuses a dataset at `output` that another job made, or this one from inputs that it is not given now."""
        if not output.exists():
            return cls(None, overwrite)
        try:
            earlier = Dataset.open(output)
        except InputError as error:
            if overwrite:
                return cls(None, overwrite)
            raise InputError(f"{error}. To replace it, pass --overwrite") from None
        then, now = _origin_of(earlier), origin(job, inputs, output)
        if not overwrite and (then["job"] != job or not set(then["inputs"]) <= set(now["inputs"])):
            raise InputError(
                f"{output}: it holds {len(earlier)} cases that 'cnnfd {then['job']}' made from other inputs "
                f"({listing(then['inputs'], 4)}). {CURE}"
            )
        return cls(earlier, overwrite)

    def require_no_loss(self, cases: Cases, files: Sequence[str | None]) -> None:
        """Refuses to replace the dataset by one of `cases` if that would drop a flow that cannot be read again.

        `files` has the resolved path of each case's solution, where that is known.
        """
        if self.earlier is None or self.overwrite:
            return
        earlier, present = self.earlier, set(files)
        rows = {label: row for row, label in enumerate(cases.labels)}
        dropped = {}
        for row, (label, stamps) in enumerate(recorded_solutions(earlier).items()):
            has_same_file = bool(stamps) and stamps[0]["path"] in present
            has_same_label = label in rows and (not stamps or have_same_inputs(earlier.cases, row, cases, rows[label]))
            if not has_same_file and not has_same_label:
                dropped[label] = stamps
        if len(dropped) == len(earlier):
            raise InputError(f"{earlier.path}: it holds {len(earlier)} cases, and the inputs have none of them. {CURE}")
        if lost := [label for label, stamps in dropped.items() if not is_unchanged(stamps)]:
            raise InputError(
                f"{earlier.path}: it may hold the only copy of {listing(lost, 5)}, which this run would drop: their "
                f"CFD solutions have gone or changed. Give those cases again, with the settings that they had. "
                f"Or else: {CURE.lower()}"
            )


def _origin_of(dataset: Dataset) -> dict[str, Any]:
    if "origin" in dataset.record:
        return dict(dataset.record["origin"])
    # Datasets of cnnfd 0.1.0, and predictions, have only their settings, with paths as they were typed.
    settings = dataset.record.get("settings", {})
    if "machine" in settings:
        return origin("preprocess", [Path(settings["cases"]), Path(settings["machine"])], dataset.path)
    if "data" in settings:
        return origin("merge", [Path(path) for path in settings["data"]], dataset.path)
    return {"job": "predict", "inputs": [settings.get("cases", "unknown")]}
