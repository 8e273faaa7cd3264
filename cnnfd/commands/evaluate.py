from __future__ import annotations

from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.data.dataset import Dataset
    from cnnfd.files import OutputFolder
    from cnnfd.studies.evaluation import Evaluation
    from cnnfd.surrogate.model import Model

METRICS, ERRORS, REPORT = "metrics.csv", "errors.csv", "report.html"


@dataclass(frozen=True, config=SETTINGS)
class Evaluate:
    """Score a model on the cases of a dataset that it has not seen, and write a report.

    A modal model that has seen them all is scored by cross-validation.
    """

    model: Path
    """The model's folder."""
    data: Path
    """The dataset."""
    _: KW_ONLY
    output: Path
    """The folder for metrics.csv, errors.csv and report.html."""
    workers: PositiveInt | None = None
    """Processes to cross-validate with. Default: one a core."""
    overwrite: bool = False
    """Replace files that this job did not write."""


def check(settings: Evaluate) -> tuple[Model, Dataset, OutputFolder]:
    from cnnfd.data.dataset import Dataset
    from cnnfd.files import OutputFolder
    from cnnfd.surrogate.model import Model

    model, dataset = Model.load(settings.model), Dataset.open(settings.data)
    model.has_seen(dataset)
    return model, dataset, OutputFolder(settings.output, "evaluate", [METRICS, ERRORS, REPORT], settings.overwrite)


def run(settings: Evaluate) -> Evaluation:
    from cnnfd.data.table import write_csv
    from cnnfd.files import digest, provenance, write_bytes
    from cnnfd.report.page import evaluation_page
    from cnnfd.studies.evaluation import Evaluation
    from cnnfd.surrogate.storage import MODEL_FILE
    from cnnfd.workflow import terminal

    model, dataset, folder = check(settings)
    with terminal.progress("Evaluating") as advance:
        evaluation = Evaluation.of(model, dataset, advance, settings.workers)
    record = provenance(asdict(settings), [settings.model / MODEL_FILE, settings.data])
    record |= {
        "seed": model.record["seed"],
        "basis": evaluation.basis,
        "kind": model.kind,
        "cases": len(model.training_inputs),
    }
    record["scored"] = digest(sorted(evaluation.prediction.cases.labels))
    page = evaluation_page(evaluation, record)
    folder.claim(record)
    write_csv(settings.output / METRICS, evaluation.metrics)
    write_csv(settings.output / ERRORS, evaluation.errors)
    write_bytes(settings.output / REPORT, page.encode())
    return evaluation


def show(settings: Evaluate, evaluation: Evaluation) -> None:
    from cnnfd.report.summary import headline
    from cnnfd.studies.evaluation import UNSEEN
    from cnnfd.workflow import terminal

    terminal.say(f"Cases scored: {len(evaluation.errors)}, {evaluation.basis}.")
    terminal.table(*headline(evaluation.metrics))
    if evaluation.basis != UNSEEN and (untested := evaluation.model.record.get("scope", {}).get("untested")):
        terminal.warn(untested)
    terminal.say(f"Worst cases: {', '.join(evaluation.errors['case'][:3])}\nReport: {settings.output / REPORT}")


evaluate = Job(Evaluate, show, run=run, check=check)
