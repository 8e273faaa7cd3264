from __future__ import annotations

import json
from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field
from pydantic.dataclasses import dataclass

from cnnfd.commands.evaluate import METRICS, REPORT
from cnnfd.errors import InputError
from cnnfd.schema import Listed
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import polars as pl

    from cnnfd.files import OutputFolder

TABLE = "comparison.csv"


@dataclass(frozen=True, config=SETTINGS)
class Compare:
    """Put several models' errors on the same test cases side by side, and against their numbers of cases."""

    evaluations: Annotated[Listed[Path], Field(min_length=2)]
    """Folders that 'evaluate' has written."""
    _: KW_ONLY
    output: Path
    """The folder for comparison.csv and report.html."""
    overwrite: bool = False
    """Replace files that this job did not write."""


def check(settings: Compare) -> tuple[list[dict[str, Any]], OutputFolder]:
    from cnnfd.files import RECORD, OutputFolder

    records = []
    for folder in settings.evaluations:
        try:
            records.append(json.loads((folder / RECORD).read_bytes())["evaluate"])
        except (FileNotFoundError, NotADirectoryError, KeyError, ValueError):
            raise InputError(f"{folder}: it holds no evaluation. Name the output of 'cnnfd evaluate'") from None
        if records[-1]["scored"] != records[0]["scored"]:
            raise InputError(
                f"{folder}: it scores other cases than {settings.evaluations[0]}, so their errors do not compare. "
                "Evaluate all the models on one dataset that none of them has seen"
            )
    return records, OutputFolder(settings.output, "compare", [TABLE, REPORT], settings.overwrite)


def run(settings: Compare) -> pl.DataFrame:
    import polars as pl

    from cnnfd.data.table import write_csv
    from cnnfd.files import provenance, write_bytes
    from cnnfd.report.comparison import comparison, comparison_page

    records, folder = check(settings)
    table = pl.DataFrame(
        {"evaluation": str(path), "model": record["kind"], "cases": record["cases"]}
        | comparison(pl.read_csv(path / METRICS, infer_schema_length=None, glob=False))
        for path, record in zip(settings.evaluations, records, strict=True)
    ).fill_nan(None)
    record = provenance(asdict(settings), [path / METRICS for path in settings.evaluations])
    page = comparison_page(table, record)
    folder.claim(record)
    write_csv(settings.output / TABLE, table)
    write_bytes(settings.output / REPORT, page.encode())
    return table


def show(settings: Compare, table: pl.DataFrame) -> None:
    from cnnfd.report.comparison import as_text
    from cnnfd.workflow import terminal

    terminal.table(*as_text(table))
    terminal.say(f"Report: {settings.output / REPORT}")


compare = Job(Compare, show, run=run, check=check)
