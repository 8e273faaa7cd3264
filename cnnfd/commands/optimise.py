from __future__ import annotations

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import NonNegativeInt
from pydantic.dataclasses import dataclass

from cnnfd.commands.points import AtPoints, check_files
from cnnfd.errors import InputError, JobError, did_you_mean, listing
from cnnfd.workflow.job import SETTINGS, Job

if TYPE_CHECKING:
    import numpy as np
    import polars as pl

    from cnnfd.files import OutputFolder
    from cnnfd.studies.optimisation import Goal
    from cnnfd.studies.roster import Roster
    from cnnfd.surrogate.model import Model

CASES, PERFORMANCE = "cases.csv", "performance.csv"


@dataclass(frozen=True, config=SETTINGS)
class Optimise(AtPoints):
    """Find the best values of chosen inputs, within bounds and limits, wary of the model's uncertainty.

    The optimum goes to cases.csv, ready for CFD to confirm it.
    """

    _: KW_ONLY
    goal: Path
    """What to maximise, what to vary and what to keep to (YAML). Other inputs keep the baseline's values."""
    seed: NonNegativeInt = 0
    """Decides where the searches start."""


class Optimum(NamedTuple):
    cases: pl.DataFrame  # every input, at each point
    performance: pl.DataFrame  # with the changes from the baseline build
    quantity: str
    varied: list[str]
    at_edge: list[str]  # those that the training range stopped
    basis: str  # in words, which build the changes are from


def check(settings: Optimise) -> tuple[Model, Goal, Roster, np.ndarray, np.ndarray, OutputFolder]:
    """Also gives the varied inputs' indices, and their bounds (2, variable)."""
    import numpy as np

    from cnnfd.data.cases import TARGETS
    from cnnfd.data.sheets import Sheet
    from cnnfd.data.yaml_file import read_yaml
    from cnnfd.studies.limits import require_points
    from cnnfd.studies.optimisation import Goal
    from cnnfd.surrogate.model import Model

    model, goal = Model.load(settings.model), read_yaml(settings.goal, Goal)
    inputs, bounds = model.inputs, dict[int, tuple[float, float]]()
    if goal.quantity in inputs.names:
        raise InputError(f"{settings.goal}: {goal.quantity} is an input of this model. Choose a result to optimise")
    seen = inputs.at_inlet(model.training_inputs, inputs.baseline[-2:])
    for pattern, given in goal.vary.items():
        # camber stands for camber.R1, camber.R1.2 and the rest.
        matches = [name for name in inputs.features if f"{name.lower()}.".startswith(f"{pattern.lower()}.")]
        if not matches:
            raise InputError(
                f"{settings.goal}: the model has not learnt an input "
                f"'{pattern}'.{did_you_mean(pattern, inputs.features)}"
            )
        for index in map(inputs.names.index, matches):
            known = seen[:, index].min(), seen[:, index].max()
            bounds[index] = (max(given[0], known[0]), min(given[1], known[1])) if given else known
            if bounds[index][0] >= bounds[index][1]:
                raise InputError(
                    f"{settings.goal}: {inputs.names[index]} was trained from {known[0]:g} to {known[1]:g}. Give "
                    "bounds in that range"
                )
    names = {inputs.names[index].lower(): index for index in bounds}
    columns = {name: inputs.baseline[[index]] for name, index in names.items()}
    roster = settings.roster(
        model, Sheet(str(settings.goal), ["optimum"], columns, {n: inputs.names[i] for n, i in names.items()})
    )
    require_points(goal.limits, roster, str(settings.goal), goal.at)
    counted = [roster.point_labels.index(label) for label in goal.at or roster.point_labels]
    if goal.quantity in TARGETS and (roster.targets[counted] == TARGETS.index(goal.quantity)).all():
        raise InputError(
            f"{settings.points}: it fixes {goal.quantity}, so that cannot be optimised. Give another target"
        )
    return (
        model,
        goal,
        roster,
        np.array(list(bounds)),
        np.array(list(bounds.values())).T,
        settings.folder([CASES, PERFORMANCE]),
    )


def run(settings: Optimise) -> Optimum:
    import numpy as np
    import polars as pl

    from cnnfd.data.table import write_csv
    from cnnfd.studies import fleet
    from cnnfd.studies.limits import Bounds
    from cnnfd.studies.optimisation import Search

    model, goal, whole, variables, (low, high), folder = check(settings)
    fleet.baseline_answer(model, whole, settings.points)
    cases, performance = [], []
    for roster in [whole.with_points([row]) for row in range(len(whole.points))] if goal.each_point else [whole]:
        own = goal.at_points(roster.point_labels) if goal.each_point else goal
        best = Search(
            model, roster, own, Bounds.of(own.limits, model, roster, str(settings.goal)), variables, low, high
        ).best(settings.seed)
        if best is None:
            raise JobError(
                f"{settings.goal}: no design was found that surely meets the limits at {listing(roster.point_labels)} "
                "and stays within the training data. Ease the limits, widen the bounds, or lower 'caution'"
            )
        optimum = roster.with_builds(best[None], ["optimum"])
        result = fleet.answer(model, optimum, changes=True)
        performance.append(fleet.table(model, optimum, result))
        cases.append(result.inputs[0])
    table = model.case_table([f"optimum-{label}" for label in whole.point_labels], np.vstack(cases))
    table = table.with_columns(**{name: pl.Series(note) for name, note in whole.point_notes.items()})
    inputs, values = model.inputs, model.inputs.corrected(np.vstack(cases))
    is_at_edge = (np.minimum(values - inputs.low, inputs.high - values) < 1e-3 * (inputs.high - inputs.low)).any(axis=0)
    varied, at_edge = (
        [inputs.names[index] for index in some] for some in (variables, variables[is_at_edge[variables]])
    )
    found = Optimum(table, pl.concat(performance), goal.quantity, varied, at_edge, whole.basis)
    folder.claim(settings.record(model))
    write_csv(settings.output / CASES, found.cases)
    write_csv(settings.output / PERFORMANCE, found.performance)
    return found


def show(settings: Optimise, optimum: Optimum) -> None:
    from cnnfd.aero.similarity import unit
    from cnnfd.report.summary import figures, title
    from cnnfd.workflow import terminal

    shown = optimum.cases.unique(optimum.varied, keep="first", maintain_order=True).head(6)
    header = ["Input", *(shown["case"].str.strip_prefix("optimum-") if len(shown) > 1 else ["Optimum"])]
    terminal.table(header, [[name, *(figures(value, 4) for value in shown[name])] for name in optimum.varied[:20]])
    measure, factor = ("pt", 100) if optimum.quantity.endswith("efficiency") else (unit(optimum.quantity), 1)
    columns = [f"{optimum.quantity}_change{end}" for end in ("", "_low", "_high")]
    lines = [
        [point, *(figures(value and factor * value) for value in values)]
        for point, *values in optimum.performance["point", *columns].head(10).rows()
    ]
    terminal.table(
        ["Point", f"{title(optimum.quantity)} over the baseline's, {measure}".rstrip(", "), "From", "To"], lines
    )
    terminal.say(f"Wrote {settings.output / CASES} and {PERFORMANCE}. {optimum.basis}")
    if optimum.at_edge:
        terminal.say(f"At the edge of the training range: {listing(optimum.at_edge, 6)}.")
    terminal.say("Confirm the optimum with CFD. A search finds where a model is too hopeful, so expect a smaller gain.")


optimise = Job(Optimise, show, run=run, check=check, check_early=check_files)
