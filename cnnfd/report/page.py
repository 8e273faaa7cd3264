"""Self-contained HTML pages: no script, and nothing to fetch."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jinja2
import polars as pl

from cnnfd.aero.performance import HEADLINE
from cnnfd.errors import listing
from cnnfd.report import plots, summary
from cnnfd.report.canvas import Picture, picture
from cnnfd.report.summary import TextTable
from cnnfd.studies.evaluation import CHANGE, EVERYWHERE, Evaluation

WORST_SHOWN = 5


@dataclass(frozen=True)
class Section:
    """One part of a page: a heading, a paragraph, and any pictures and tables."""

    heading: str
    text: str
    pictures: list[Picture] = field(default_factory=list)
    table: TextTable | None = None
    details: dict[str, TextTable] = field(default_factory=dict)  # tables that stay folded until asked for


def page(heading: str, lead: str, warnings: list[str], sections: list[Section], record: dict[str, Any]) -> str:
    """Returns a page as HTML. The paragraph `lead` and the warnings come first, and the provenance `record` last."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("cnnfd.report", "."), autoescape=True)
    return templates.get_template("page.html").render(
        heading=heading,
        lead=lead,
        warnings=warnings,
        sections=sections,
        record=json.dumps(record, indent=2, ensure_ascii=False),
    )


def evaluation_page(evaluation: Evaluation, record: dict[str, Any]) -> str:
    """Returns an evaluation's report as HTML, with `record` as its provenance."""
    model, ranking, count = evaluation.model, evaluation.ranking, len(evaluation.ranking)
    flagged = evaluation.errors.filter("extrapolating")["case"]
    warnings = []
    if len(flagged):
        warnings.append(f"These cases lie outside the training data, and count in every score: {listing(flagged)}.")
    overall = Section(
        "Overall performance",
        f"MAE % and range % are relative to the baseline case ({model.record['baseline']}), and the range is the "
        "whole dataset's. 90 % ± is the interval's mean half-width. Covers is the fraction of CFD values inside it.",
        [picture(partial(plots.parity, evaluation=evaluation), 5.2, "Each point is a case.")],
        summary.headline(evaluation.metrics),
        _details(evaluation.metrics),
    )
    worst = Section(
        "Worst cases",
        "The cases are ranked by their errors in these three figures and in the Vx field. errors.csv has every case.",
        table=summary.predictions(evaluation.errors.head(WORST_SHOWN)),
    )
    changes = evaluation.metrics.filter(level=CHANGE).with_columns(pl.col("place").replace(EVERYWHERE, "predicted"))
    between = Section(
        "Changes from the baseline build",
        "These are scored at the points where the dataset has both builds. The 'copied' line is the error of "
        "assuming that the build performs like the baseline.",
        table=summary.scores(changes.to_dicts(), "Change"),
    )
    sections = [overall, between, worst] if len(changes) else [overall, worst]
    examples = {int(ranking[count // 2]): "A typical case", int(ranking[0]): "The worst case"}
    sections += [_case_section(evaluation, case, role) for case, role in examples.items()]
    lead = f"Method: {model.record['method']}. Cases scored: {count}, {evaluation.basis}."
    return page("Surrogate against CFD", lead, warnings, sections, record)


def _details(metrics: pl.DataFrame) -> dict[str, TextTable]:
    def lines(level: str, *quantities: str) -> list[dict[str, Any]]:
        wanted = pl.col("quantity").is_in(quantities) if quantities else pl.col("place") == EVERYWHERE
        return metrics.filter(wanted, level=level).to_dicts()

    return {
        "Speed lines": summary.scores(
            [line for line in lines("overall", *HEADLINE) if line["place"] != EVERYWHERE], "Speed"
        ),
        "Stages": summary.scores(lines("stage", "pressure_ratio", "polytropic_efficiency"), "Stage"),
        "Rows": summary.scores(lines("row", "loss_coefficient"), "Row"),
        "Radial profiles": summary.scores(lines("profile")),
        "Fields": summary.scores(lines("field")),
        "The Vx field by plane": summary.scores(lines("field", "Vx"), "Plane"),
    }


def _case_section(evaluation: Evaluation, case: int, role: str) -> Section:
    plane = int(evaluation.field_rms[case].argmax())
    where = f"behind {evaluation.model.machine.planes[plane]}" if plane else "at the inlet"
    chosen: dict[str, Any] = {"evaluation": evaluation, "case": case}
    return Section(
        f"{role}: {evaluation.prediction.cases.labels[case]}",
        f"Profiles and contours are those {where}, the plane where this case's error in Vx is largest.",
        [
            picture(partial(plots.distributions, **chosen), 3.0, "Stages and rows, with 90 % intervals."),
            picture(partial(plots.profiles, **chosen, plane=plane), 3.6, f"Radial profiles {where}."),
            picture(partial(plots.contours, **chosen, plane=plane), 6.8, f"One passage {where}."),
        ],
    )
