from __future__ import annotations

from dataclasses import KW_ONLY, asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from cnnfd.batch.ranks import export_for_torch, launched
from cnnfd.errors import listing
from cnnfd.schema import Listed
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    from cnnfd.data.dataset import Dataset
    from cnnfd.files import OutputFolder
    from cnnfd.surrogate.fitting import Fitted, Plan
    from cnnfd.surrogate.model import Model

METRICS = "metrics.csv"
PREVIOUS = "previous"
POOR = 0.5  # R²


@dataclass(frozen=True, config=SETTINGS)
class Fitting:
    _: KW_ONLY
    output: Path
    """The model's folder. A different model that is already there moves to its subfolder 'previous'."""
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
    role: tuple[str, ...] = ()
    """What inputs are, as NAME=ROLE, such as Ps=back_pressure or igv=vane.IGV. Default: what the solutions show."""
    workers: PositiveInt | None = None
    """Processes to fit modal with. Default: one a core."""
    overwrite: bool = False
    """Replace files that this job did not write."""

    def __post_init__(self) -> None:
        for pair in self.role:
            if pair.count("=") != 1:
                raise ValueError(f"--role takes NAME=ROLE, such as Ps=back_pressure, not '{pair}'")

    @property
    def is_for_network(self) -> bool:
        return bool(self.epochs or self.batch_size or self.device == "cuda")


@dataclass(frozen=True, config=SETTINGS)
class Train(Fitting):
    """Fit a surrogate to a dataset, and calibrate its intervals. An interrupted run resumes by itself."""

    data: Annotated[Listed[Path], Field(min_length=1)]
    """The dataset. For unet, other machines' may follow: the network learns from all, and answers for the first."""
    _: KW_ONLY
    method: Literal["modal", "unet"] = "modal"
    """Gaussian processes, or the paper's network."""
    recipe: Literal["default", "paper"] = "default"
    """For unet: our own choices, or exactly the published ones."""

    def __post_init__(self) -> None:
        Fitting.__post_init__(self)
        if self.method != "unet" and (self.recipe != "default" or self.is_for_network):
            raise ValueError("--recipe, --epochs, --batch-size and --device are for the network. Add --method unet")
        if self.method != "unet" and len(self.data) > 1:
            raise ValueError(
                "only a network learns several machines. Add --method unet, or 'cnnfd merge' one machine's"
            )


class Checked(NamedTuple):
    dataset: Dataset
    plan: Plan
    folder: OutputFolder


def planned(settings: Fitting, paths: tuple[Path, ...], earlier: Model | None = None, **options: Any) -> Checked:
    from cnnfd.data.dataset import Dataset
    from cnnfd.files import OutputFolder
    from cnnfd.surrogate.fitting import Options, Plan
    from cnnfd.surrogate.model import MODEL_FILE
    from cnnfd.surrogate.unet.recipe import CHECKPOINT, HISTORY

    (dataset, *others), given = map(Dataset.open, paths), vars(settings) | options
    given["roles"] = tuple(tuple(side.strip() for side in pair.split("=")) for pair in settings.role)
    plan = Plan.make(dataset, Options(**{f.name: given[f.name] for f in fields(Options) if f.name in given}), earlier)
    names = [MODEL_FILE, METRICS, HISTORY, CHECKPOINT]
    return Checked(dataset, plan.beside(others), OutputFolder(settings.output, "train", names, settings.overwrite))


def fit(settings: Fitting, checked: Checked, inputs: list[Path]) -> Model:
    from cnnfd.files import provenance
    from cnnfd.surrogate.model import Model, method_class, stored_record
    from cnnfd.workflow import terminal

    (dataset, plan, folder), ranks, output = checked, launched(), settings.output
    method_class(plan.options.method)
    if stored_record(output).get("key") == plan.key and (output / METRICS).exists():
        terminal.note(f"{output} is up to date with this data and these settings.")
        return Model.load(output)
    record = provenance(asdict(settings), inputs) | {"ranks": ranks.size}
    if ranks.rank == 0:
        folder.claim(record, keep=folder.names)  # the earlier model stays in use until the new one is whole
    with terminal.progress("Training") as advance:
        if plan.options.method == "modal":
            _store(plan.fit_modal(advance, settings.workers), dataset, output, record)
        else:
            from cnnfd.surrogate.unet.team import joined

            if ranks.size > 1:
                export_for_torch(ranks)
            with joined(settings.device, ranks.rank, ranks.size, ranks.local_rank) as team:
                if fitted := plan.fit_network(team, advance, output, settings.workers):
                    _store(fitted, dataset, output, record)
                team.wait()
    return Model.load(output)


def _store(fitted: Fitted, dataset: Dataset, output: Path, record: dict[str, Any]) -> None:
    from cnnfd.data.table import write_csv
    from cnnfd.files import all_or_nothing, write_bytes
    from cnnfd.studies.evaluation import Evaluation
    from cnnfd.surrogate.model import MODEL_FILE, stored_record
    from cnnfd.surrogate.unet.recipe import CHECKPOINT, HISTORY

    model = replace(fitted.model, record=record | fitted.model.record)
    # The intervals were calibrated on these very errors, so their coverage would say nothing.
    metrics = Evaluation(model, dataset, fitted.held_out, fitted.truth, "held out").metrics.drop("coverage")
    with all_or_nothing(output / MODEL_FILE, output / METRICS, output / PREVIOUS / MODEL_FILE):
        # They are put in place in the reverse order, so the old model is safe before it is replaced.
        write_csv(output / METRICS, metrics)
        model.save(output)
        if (output / MODEL_FILE).exists() and stored_record(output).get("key") != model.record["key"]:
            write_bytes(output / PREVIOUS / MODEL_FILE, (output / MODEL_FILE).read_bytes())
    (output / (CHECKPOINT if model.record["method"] == "unet" else HISTORY)).unlink(missing_ok=True)


def show(settings: Fitting, model: Model) -> None:
    from collections import Counter

    import polars as pl

    from cnnfd.aero.performance import HEADLINE
    from cnnfd.report.summary import headline, held_out_cases, input_roles
    from cnnfd.workflow import terminal

    sides, method = Counter(model.record["split"].values()), model.record["method"]
    counts = ", ".join(f"{sides[side]} {side}" for side in ("train", "validation", "test") if sides[side])
    basis = "Cross-validated errors" if method == "modal" else "Errors on the validation cases"
    terminal.say(f"{settings.output}: {method}, with cases {counts}. Its baseline is '{model.record['baseline']}'.")
    quantities = dict.fromkeys(name.quantity for name in model.frame.problem.features)
    terminal.say(f"It learnt from {listing(quantities, 30)}. If a role is wrong, correct it with --role NAME=ROLE.")
    terminal.table(*input_roles(model.frame.inputs))
    scope = model.record["scope"]
    terminal.say(f"{basis}, over {sum(kind['count'] for kind in scope['errors'])} held-out cases:")
    metrics = pl.read_csv(settings.output / METRICS, infer_schema_length=None)
    terminal.table(*headline(metrics))
    terminal.say("What those cases were:")
    terminal.table(*held_out_cases(scope["errors"]))
    if scope["untested"]:
        terminal.warn(scope["untested"])
    _warn_of_unclear_roles(model)
    poor = metrics.filter(pl.col("quantity").is_in(HEADLINE), pl.col("r2") < POOR, level="overall", place="all")
    if len(poor):
        terminal.warn(
            f"The model explains less than half of the variation in {listing(poor['quantity'])}. "
            "Look for a missing input, or for a wrong or unconverged case: 'cnnfd evaluate' lists the worst."
        )


def _warn_of_unclear_roles(model: Model) -> None:
    from cnnfd.workflow import terminal

    inputs = model.frame.inputs
    unclear = [inputs.names[index] for index in inputs.learnt_of_kind("unclear")]
    if unclear and inputs.throttle is None:
        terminal.warn(
            f"The cases do not show which input is the throttle. It may be {listing(unclear)}. Points cannot be given "
            "by a target until you say, with --role NAME=valve, back_pressure, mass_flow or operating."
        )
    doubtful = [name for name, role in model.roles.items() if role in ("throttle", "bleed_flow", "unclear")]
    if doubtful and not inputs.learnt[-2:].all():
        terminal.say(
            f"Other inlet conditions will be flagged, since {listing(doubtful)} may be a pressure or a mass flow. "
            "If not, say so with --role NAME=valve, bleed_fraction or operating."
        )


train = Job(
    Train,
    show,
    run=lambda settings: fit(settings, planned(settings, settings.data), list(settings.data)),
    check=lambda settings: planned(settings, settings.data),
    launch=lambda settings: "torch" if settings.method == "unet" else "single",
)
