from __future__ import annotations

from dataclasses import KW_ONLY, asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.batch.ranks import export_for_torch, launched
from cnnfd.commands.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.data.dataset import Dataset
    from cnnfd.data.files import OutputFolder
    from cnnfd.surrogate.fitting import Fitted, Plan
    from cnnfd.surrogate.model import Model

METRICS = "metrics.csv"
PREVIOUS = "previous"


@dataclass(frozen=True, config=SETTINGS)
class Train:
    """Fit a surrogate to a dataset, and calibrate its intervals. An interrupted run resumes by itself."""

    data: Path
    """The dataset."""
    _: KW_ONLY
    output: Path
    """The model's folder. A different model that is already there moves to its subfolder 'previous'."""
    method: Literal["modal", "unet"] = "modal"
    """Gaussian processes, or the paper's network."""
    recipe: Literal["default", "paper"] = "default"
    """For unet: our own choices, or exactly the published ones."""
    epochs: PositiveInt | None = None
    """For unet: the most passes over the data. Default: the recipe's."""
    batch_size: PositiveInt | None = None
    """For unet: the cases in one step, which the ranks share. Default: the recipe's."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """For unet: where to train. auto takes a GPU if there is one."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the split, the folds and a network's first weights."""
    baseline: str | None = None
    """The label of the baseline case. Default: 'baseline', or else the most central case."""
    exit_flow: bool = False
    """Take each solution's exit corrected flow as an input: its position on the speed line."""
    ignore: tuple[str, ...] = ()
    """Columns not to learn from, such as a back pressure that exit flow replaces."""
    overwrite: bool = False
    """Replace files that this job did not write."""

    def __post_init__(self) -> None:
        if self.method != "unet" and (
            self.recipe != "default" or self.epochs or self.batch_size or self.device == "cuda"
        ):
            raise ValueError(
                "--recipe, --epochs, --batch-size and --device apply to the network only. Add --method unet"
            )


def check(settings: Train) -> tuple[Dataset, Plan, OutputFolder]:
    from cnnfd.data.dataset import Dataset
    from cnnfd.data.files import OutputFolder
    from cnnfd.surrogate.fitting import Options, Plan
    from cnnfd.surrogate.model import MODEL_FILE
    from cnnfd.surrogate.unet.recipe import CHECKPOINT, HISTORY

    dataset = Dataset.open(settings.data)
    plan = Plan.make(dataset, Options(**{field.name: getattr(settings, field.name) for field in fields(Options)}))
    names = [MODEL_FILE, METRICS, HISTORY, CHECKPOINT]
    return dataset, plan, OutputFolder(settings.output, "train", names, settings.overwrite)


def run(settings: Train) -> Model:
    from cnnfd.commands import terminal
    from cnnfd.data.files import provenance
    from cnnfd.surrogate.model import Model, method_class, stored_key

    (dataset, plan, folder), ranks, output = check(settings), launched(), settings.output
    method_class(settings.method)
    if stored_key(output) == plan.key and (output / METRICS).exists():
        terminal.note(f"{output} is up to date with this data and these settings.")
        return Model.load(output)
    record = provenance(asdict(settings), [settings.data])
    if ranks.rank == 0:
        folder.claim(record, keep=folder.names)  # the earlier model stays in use until the new one is whole
    with terminal.progress("Training") as advance:
        if settings.method == "modal":
            _store(plan.fit_modal(advance), dataset, output, record)
        else:
            from cnnfd.surrogate.unet.team import joined

            if ranks.size > 1:
                export_for_torch(ranks)
            with joined(settings.device, ranks.rank, ranks.size, ranks.local_rank) as team:
                if fitted := plan.fit_network(team, advance, output):
                    _store(fitted, dataset, output, record)
                team.wait()
    return Model.load(output)


def _store(fitted: Fitted, dataset: Dataset, output: Path, record: dict[str, Any]) -> None:
    from cnnfd.data.files import write_bytes
    from cnnfd.data.table import write_csv
    from cnnfd.studies.evaluation import Evaluation
    from cnnfd.surrogate.model import MODEL_FILE, stored_key
    from cnnfd.surrogate.unet.recipe import CHECKPOINT, HISTORY

    model = replace(fitted.model, record=record | fitted.model.record)
    if stored_key(output) not in (None, model.record["key"]):
        write_bytes(output / PREVIOUS / MODEL_FILE, (output / MODEL_FILE).read_bytes())
    (output / METRICS).unlink(missing_ok=True)
    model.save(output)
    # The intervals were calibrated on these very errors, so their coverage would say nothing.
    metrics = Evaluation(model, dataset, fitted.held_out, fitted.truth, "held out").metrics.drop("coverage")
    write_csv(output / METRICS, metrics)
    (output / (CHECKPOINT if model.record["method"] == "unet" else HISTORY)).unlink(missing_ok=True)


def show(settings: Train, model: Model) -> None:
    from collections import Counter

    import polars as pl

    from cnnfd.commands import terminal
    from cnnfd.report.summary import headline

    sides = Counter(model.record["split"].values())
    counts = ", ".join(f"{sides[side]} {side}" for side in ("train", "validation", "test") if sides[side])
    basis = "Cross-validated errors" if settings.method == "modal" else "Errors on the validation cases"
    terminal.say(f"Wrote {settings.output}: {settings.method}, with cases {counts}.\n{basis}:")
    terminal.table(*headline(pl.read_csv(settings.output / METRICS, infer_schema_length=None)))


train = Job(Train, show, run=run, check=check, launch=lambda s: "torch" if s.method == "unet" else "single")
