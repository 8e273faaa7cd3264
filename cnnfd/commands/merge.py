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
    """Only the cases with these labels, in which * and ? stand for any text and any character."""
    drop: Listed[str] = ()
    """Not these cases."""
    test: Listed[str] = ()
    """Mark these cases as test, so that training leaves them for `evaluate`."""
    count: PositiveInt | None = None
    """At most this many, for a learning curve: the first, and others at random. A larger count adds to a smaller."""
    seed: NonNegativeInt = 0
    """Decides those cases."""
    moved_planes: bool = False
    """Accept planes in other places, as those of another geometry may be."""
    bits: Annotated[int, Field(ge=10, le=23)] | None = None
    """Compress the fields, keeping this many of the 23 bits of each mantissa."""
    overwrite: bool = False
    """Replace a dataset that came from other inputs or would lose cases, and files that this job did not write."""


def check(settings: Merge) -> tuple[list[Dataset], Cases]:
    from cnnfd.data.dataset import Dataset, check_output
    from cnnfd.data.merging import chosen, matching, merged
    from cnnfd.data.replacement import Replacement

    paths = [file for path in settings.data for file in (sorted(path.glob("*.h5")) if path.is_dir() else []) or [path]]
    check_output(settings.output, paths, settings.overwrite)
    parts, cases = merged([Dataset.open(path) for path in paths], settings.moved_planes)
    # Before any are dropped: those that the inputs still hold are not lost.
    files = [stamps[0]["path"] if stamps else None for stamps in _solutions(parts).values()]
    Replacement.at(settings.output, "merge", settings.data, settings.overwrite).require_no_loss(cases, files)
    is_test = matching(cases.labels, settings.test)
    cases = replace(cases, splits=["test" if new else old for new, old in zip(is_test, cases.splits, strict=True)])
    is_kept = chosen(cases.labels, settings.keep, settings.drop, settings.count, settings.seed)
    kept = dict(zip(cases.labels, is_kept, strict=True))
    parts = [part.take([row for row, label in enumerate(part.cases.labels) if kept[label]]) for part in parts]
    return parts, cases.take(is_kept.nonzero()[0])


def _solutions(parts: list[Dataset]) -> dict[str, Stamps]:
    from cnnfd.data.replacement import recorded_solutions

    return {label: stamps for part in parts for label, stamps in recorded_solutions(part).items()}


def run(settings: Merge) -> Dataset:
    from cnnfd.data.dataset import write_with_table
    from cnnfd.data.merging import rounded
    from cnnfd.data.replacement import origin, solutions_to_record
    from cnnfd.files import provenance

    parts, cases = check(settings)
    record = provenance(asdict(settings), [part.path for part in parts])
    record["origin"] = origin("merge", settings.data, settings.output)
    record["solutions"] = solutions_to_record(_solutions(parts), settings.output)
    record["set_aside"] = {
        label: cause
        for part in parts
        for label, cause in part.record.get("set_aside", {}).items()
        if label not in cases.labels
    }
    flows = (flow | {"fields": rounded(flow["fields"], settings.bits)} for part in parts for flow in part.flows())
    return write_with_table(settings.output, parts[0].machine, cases, flows, record, compress=bool(settings.bits))


merge = Job(Merge, show, run=run, check=check, writes_file=True)
