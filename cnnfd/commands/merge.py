"""The job `merge`, which joins datasets or takes some of their cases."""

from __future__ import annotations

from dataclasses import KW_ONLY, asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.commands.preprocess import show
from cnnfd.schema import Listed
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.data.cases import Cases
    from cnnfd.data.dataset import Dataset
    from cnnfd.data.replacement import Stamps


@dataclass(frozen=True, config=SETTINGS)
class Merge:
    """Join datasets of one machine, or take some of their cases. A case that is in several, unchanged, is kept once."""

    data: Annotated[Listed[Path], Field(min_length=1)]
    """The datasets, or folders of them."""
    _: KW_ONLY
    output: Path
    """The dataset to write. Its performance table goes beside it, as NAME.csv."""
    keep: Listed[str] = ()
    """Take only the cases with these labels, in which * and ? stand for any text and any character."""
    drop: Listed[str] = ()
    """Leave out the cases with these labels."""
    test: Listed[str] = ()
    """Mark these cases as test, so that training leaves them for `evaluate`."""
    count: PositiveInt | None = None
    """Take at most this many cases, for a learning curve: the first, and others at random. With the same seed, a
    larger count takes all the cases of a smaller one."""
    seed: NonNegativeInt = 0
    """The seed for choosing those cases."""
    moved_planes: bool = False
    """Accept planes in other places, as those of another geometry may be."""
    bits: Annotated[int, Field(ge=10, le=23)] | None = None
    """Compress the fields, keeping this many of the 23 bits of each mantissa."""
    overwrite: bool = False
    """Replace a dataset that came from other inputs or would lose cases, and files that this job did not write."""


def check(settings: Merge) -> tuple[list[Dataset], Cases]:
    """Returns the chosen cases of each input dataset, and the table of all of them. It writes nothing."""
    from cnnfd.data.dataset import Dataset, check_output
    from cnnfd.data.merging import chosen, matching, merged
    from cnnfd.data.replacement import Replacement

    paths = _dataset_files(settings.data)
    check_output(settings.output, paths, settings.overwrite)
    parts, cases = merged([Dataset.open(path) for path in paths], settings.moved_planes)
    # This comes before any cases are dropped, since a case that the inputs still hold is not lost.
    files = [stamps[0]["path"] if stamps else None for stamps in _solutions(parts).values()]
    Replacement.at(settings.output, "merge", settings.data, settings.overwrite).require_no_loss(cases, files)

    is_test = matching(cases.labels, settings.test)
    splits = ["test" if is_test[row] else split for row, split in enumerate(cases.splits)]
    cases = replace(cases, splits=splits)
    is_kept = chosen(cases.labels, settings.keep, settings.drop, settings.count, settings.seed)
    kept = dict(zip(cases.labels, is_kept, strict=True))
    parts = [part.take([row for row, label in enumerate(part.cases.labels) if kept[label]]) for part in parts]
    return parts, cases.take(is_kept.nonzero()[0])


def _dataset_files(paths: tuple[Path, ...]) -> list[Path]:
    files = []
    for path in paths:
        in_folder = sorted(path.glob("*.h5")) if path.is_dir() else []
        files += in_folder or [path]  # a folder without datasets stays, to be refused by name when it is opened
    return files


def _solutions(parts: list[Dataset]) -> dict[str, Stamps]:
    from cnnfd.data.replacement import recorded_solutions

    return {label: stamps for part in parts for label, stamps in recorded_solutions(part).items()}


def run(settings: Merge) -> Dataset:
    """Writes the merged dataset with its performance table, and returns it."""
    from cnnfd.data.dataset import write_with_table
    from cnnfd.data.merging import rounded
    from cnnfd.data.replacement import origin, solutions_to_record
    from cnnfd.files import provenance

    parts, cases = check(settings)
    record = provenance(asdict(settings), [part.path for part in parts])
    record["origin"] = origin("merge", settings.data, settings.output)
    record["solutions"] = solutions_to_record(_solutions(parts), settings.output)
    set_aside: dict[str, str] = {}
    for part in parts:
        set_aside |= part.record.get("set_aside", {})
    record["set_aside"] = {label: cause for label, cause in set_aside.items() if label not in cases.labels}
    # A generator, so that only one case's flow is in memory at a time.
    flows = (flow | {"fields": rounded(flow["fields"], settings.bits)} for part in parts for flow in part.flows())
    compress = settings.bits is not None
    return write_with_table(settings.output, parts[0].machine, cases, flows, record, compress=compress)


merge = Job(Merge, show, run=run, check=check, writes_file=True)
