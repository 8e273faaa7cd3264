"""From a dataset to a `Model`: choosing the baseline and the split, fitting, and calibrating."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cnnfd.data import splits
from cnnfd.data.dataset import Dataset
from cnnfd.data.roles import THROTTLES, Role, read_roles
from cnnfd.errors import InputError, did_you_mean
from cnnfd.files import digest
from cnnfd.pool import Pool
from cnnfd.surrogate.calibration import Calibration, Uncalibrated
from cnnfd.surrogate.doubt import fit_doubt
from cnnfd.surrogate.encoding import FLOW, LOSS, WORK
from cnnfd.surrogate.envelope import Envelope
from cnnfd.surrogate.frame import Frame
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.method import Examples, Material, Method, Progress
from cnnfd.surrogate.modal.method import Modal
from cnnfd.surrogate.model import Model, restored
from cnnfd.surrogate.prediction import Prediction
from cnnfd.surrogate.quantities import Key, Quantities, joined, taken
from cnnfd.surrogate.scope import Scope
from cnnfd.surrogate.suitability import (
    FEWEST_CASES,
    check_groups,
    check_size,
    check_units,
    check_validation,
    groups_of,
    require_copies,
)
from cnnfd.surrogate.transfer import Transfer
from cnnfd.surrogate.unet.recipe import RECIPES, Recipe

if TYPE_CHECKING:
    from cnnfd.surrogate.unet.team import Team

ENOUGH_HELD_OUT = 400  # groups: they fix the intervals' coverage to within 1.5 points


@dataclass(frozen=True)
class Options:
    """Whatever decides the model, besides the data."""

    method: str = "modal"
    recipe: str = "default"
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    baseline: str | None = None
    ignore: tuple[str, ...] = ()
    exit_flow: bool = False
    roles: tuple[tuple[str, str], ...] = ()  # inputs, and what the user says that they are
    mapping: tuple[tuple[str, str], ...] = ()  # new rows and inputs to earlier ones

    @property
    def network_recipe(self) -> Recipe:
        recipe = RECIPES[self.recipe]
        return replace(recipe, epochs=self.epochs or recipe.epochs, batch_size=self.batch_size or recipe.batch_size)


class Baseline(NamedTuple):
    label: str
    is_named: bool  # by the user, and not just the most central case
    results: Quantities


class Fitted(NamedTuple):
    model: Model
    held_out: Prediction  # by cross-validation, or of the validation cases
    truth: Quantities  # the CFD for those


@dataclass(frozen=True)
class Plan:
    """A training run, checked and ready to start."""

    options: Options
    frame: Frame
    seen: Dataset  # all but the test cases
    sides: dict[str, str]  # each case's label to train, validation or test
    baseline: int  # in `seen`
    key: str  # equal for runs that would give the same model
    transfer: Transfer | None
    inherited: np.ndarray  # (case, input) that the earlier model has seen
    reference: Baseline  # what studies start from: that case, or the earlier model's
    others: tuple["Plan", ...] = ()  # machines that a network learns beside this one

    @classmethod
    def make(cls, dataset: Dataset, options: Options, earlier: Model | None = None) -> "Plan":
        dataset.require_cfd()
        cases = dataset.cases
        tested = {group for group, side in zip(cases.groups, cases.splits, strict=True) if side == "test"} - {""}
        given = ["test" if group in tested else side for group, side in zip(cases.groups, cases.splits, strict=True)]
        named = _named_baseline(dataset, options.baseline)
        usable = [row for row, side in enumerate(given) if side != "test" or row == named]
        learnable = dataset.take(usable)
        check_size(learnable, options.method, options.exit_flow)
        inputs = _inputs(learnable, options, earlier)
        check_groups(learnable, inputs)
        check_units(learnable, inputs.features)
        features = inputs.scaled(inputs.measure(dataset).values)
        central = usable[int(np.linalg.norm(features[usable] - features[usable].mean(axis=0), axis=1).argmin())]
        baseline = central if named is None else named
        is_old = inputs.among(inputs.measure(dataset).values, _inherited(earlier, dataset, inputs))
        if earlier and (~is_old[usable]).sum() < FEWEST_CASES:
            raise InputError(
                f"{dataset.path}: too few cases. The model has seen all but {(~is_old[usable]).sum()}, and its "
                f"intervals are calibrated on {FEWEST_CASES} new ones or more. Add cases, or use 'cnnfd train'"
            )
        if options.method == "unet":
            given = ["train" if old else side for old, side in zip(is_old, given, strict=True)]
            sides = splits.split(features, groups_of(dataset, inputs), given, baseline, options.seed)
            check_validation(dataset, sides)
        else:
            sides = np.where(np.isin(np.arange(len(cases)), usable), "train", "test")
        rows = np.flatnonzero(sides != "test")
        seen, baseline = dataset.take(rows), int(np.searchsorted(rows, baseline))
        inputs = Inputs.of(
            seen, options.ignore, options.exit_flow, baseline, dict(zip(inputs.names, inputs.roles, strict=True))
        )
        key = digest(
            version("cnnfd"),
            earlier and earlier.identity,
            asdict(options),
            asdict(cases) | {"values": None},
            cases.values,
            dataset.integrals,
            dataset.machine.model_dump(),
        )
        by_label = dict(zip(cases.labels, map(str, sides), strict=True))
        frame = Frame.of(seen, inputs)
        results = {key: value[0] for key, value in frame.truth(seen.take([baseline])).items() if key[0] != "field"}
        reference = Baseline(seen.cases.labels[baseline], named is not None, results)
        if earlier and named is None and (kept := _earlier_baseline(earlier, frame)) is not None:
            frame = replace(frame, inputs=replace(inputs, baseline=kept))
            reference = Baseline(earlier.record["baseline"], True, earlier.baseline)
        transfer = Transfer.between(earlier.frame, earlier.method, frame, dict(options.mapping)) if earlier else None
        return cls(
            options, frame, seen, by_label, baseline, key, transfer, _inherited(earlier, dataset, inputs), reference
        )

    def beside(self, datasets: list[Dataset]) -> "Plan":
        """With other machines, each split and scaled by itself."""
        others: list[Plan] = []
        for dataset in datasets:
            for plan in (self, *others):
                if dataset.machine.layout() == plan.seen.machine.layout():
                    raise InputError(
                        f"{dataset.path}: it is of the same machine as {plan.seen.path}. Join them with 'cnnfd merge'"
                    )
            names = {name.lower() for name in dataset.cases.names}
            ignore = tuple(name for name in self.options.ignore if name.lower() in names)
            roles = tuple(pair for pair in self.options.roles if pair[0].lower() in names)
            others.append(Plan.make(dataset, replace(self.options, baseline=None, ignore=ignore, roles=roles)))
        return (
            replace(self, others=tuple(others), key=digest(self.key, [plan.key for plan in others])) if others else self
        )

    @cached_property
    def examples(self) -> Examples:
        return self.frame.examples(self.seen)

    @property
    def is_validation(self) -> np.ndarray:
        return np.array([self.sides[label] == "validation" for label in self.seen.cases.labels])

    def fit_modal(self, progress: Progress, workers: int | None) -> "Fitted":
        folds, transfer = _folds(self.frame, self.seen, self.options.seed, self.inherited), self._restored_transfer
        group = groups_of(self.seen, self.frame.inputs)
        folds = folds[: 1 + np.searchsorted(np.cumsum([len(set(group[fold])) for fold in folds]), ENOUGH_HELD_OUT)]
        require_copies(self.seen, 2 + 3 * sum(map(len, folds)) / len(self.seen))
        pool = Pool(workers, rounds=len(folds) + 1)
        held_out = _held_out(self.frame, self.seen, self.examples, folds, transfer, progress, pool)
        return self._calibrated(Modal.fit(self.frame.problem, self.examples, transfer, pool), folds, held_out, pool)

    @property
    def _restored_transfer(self) -> Transfer | None:
        return self.transfer and replace(self.transfer, method=restored(self.transfer.method))

    @property
    def _material(self) -> Material:
        parts = (~self.is_validation, self.is_validation, [self.baseline])
        return Material(self.frame.problem, *(self.examples[rows] for rows in parts))

    def fit_network(
        self, team: "Team", progress: Progress, folder: Path | None, workers: int | None
    ) -> "Fitted | None":
        """Checkpoints go in `folder`. Only the first rank gets a result."""
        from cnnfd.surrogate.unet.method import UNet
        from cnnfd.surrogate.unet.training import Run

        require_copies(self.seen, 4)
        machines, rows = [plan._material for plan in (self, *self.others)], np.flatnonzero(self.is_validation)
        run = Run(self.options.seed, team, progress, folder, self.key)
        method = UNet.fit(machines, self.options.network_recipe, run, self._restored_transfer)
        if team.rank:
            return None
        values = self.frame.inputs.measure(self.seen).values
        return self._calibrated(method, [rows], self.frame.ask(method, values[rows], "fields"), Pool(workers))

    def _calibrated(self, method: Method, folds: list[np.ndarray], held_out: Uncalibrated, pool: Pool) -> "Fitted":
        frame, options, cases = self.frame, self.options, self.frame.inputs.measure(self.seen)
        rows, features = np.concatenate(folds), self.examples.points.features
        truth = frame.truth(self.seen.take(rows))
        calibration = Calibration.fit(held_out, truth)
        facts: dict[str, Any] = {
            "method": options.method,
            "recipe": options.recipe,
            "seed": options.seed,
            "baseline": self.reference.label,
            "is_baseline_named": self.reference.is_named,
            "other_machines": [mark for plan in self.others for mark in _marks(plan.seen)],
            "scope": asdict(Scope.of(frame.inputs, cases.values, folds, held_out.values, truth)),
        }
        if self.transfer:
            scratch = _held_out(frame, self.seen, self.examples, folds, None, lambda *_: None, pool)
            facts |= {"mapping": self.transfer.lines, "error_over_scratch": _error_ratio(held_out, scratch, truth)}
        codes = self.examples.codes
        results = np.column_stack([codes[:, FLOW, 0], codes[:, [WORK, LOSS]].sum(axis=2), codes[:, LOSS, 1:]])
        model = Model(
            frame,
            method,
            calibration,
            Envelope.fit(features, frame.problem.is_operating, results),
            method.doubt if isinstance(method, Modal) else fit_doubt(frame.problem, features, codes),
            cases.values,
            self.inherited,
            self.reference.results,
            facts | {"key": self.key, "split": self.sides},
        )
        return Fitted(model, model.prediction(cases.take(rows), held_out, calibration.margins(held_out)), truth)


def cross_validate(
    model: Model, dataset: Dataset, progress: Progress, workers: int | None
) -> tuple[Prediction, Quantities]:
    """Each case as predicted by a modal model that was fitted without its fold, and the CFD for it.

    Its interval is calibrated on the other folds, so the coverage is a measurement too.
    """
    require_copies(dataset, 5)
    frame = model.frame
    method, folds = restored(model.method), _folds(frame, dataset, model.record["seed"], model.inherited)
    assert isinstance(method, Modal)
    transfer, pool = method.prior[0] if method.prior else None, Pool(workers, rounds=len(folds))
    held_out = _held_out(frame, dataset, frame.examples(dataset), folds, transfer, progress, pool)
    ordered = dataset.take(np.concatenate(folds))
    truth, fold_of = frame.truth(ordered), np.repeat(np.arange(len(folds)), [len(fold) for fold in folds])
    margins = []
    for fold in range(len(folds)):
        own, others = np.flatnonzero(fold_of == fold), np.flatnonzero(fold_of != fold)
        margins.append(Calibration.fit(held_out.take(others), taken(truth, others)).margins(held_out.take(own)))
    return model.prediction(frame.inputs.measure(ordered), held_out, joined(margins)), truth


def _inputs(dataset: Dataset, options: Options, earlier: Model | None) -> Inputs:
    """With the declared roles, then those that the solutions show, then an earlier model's where they show none."""
    declared = read_roles(dict(options.roles), dataset.cases.names, dataset.machine)
    inputs = Inputs.of(dataset, options.ignore, options.exit_flow, roles=declared)
    if earlier is None:
        return inputs
    theirs = {name.lower(): Role.parse(text) for name, text in earlier.roles.items()}
    for name, role in zip(inputs.names, inputs.roles, strict=True):
        before = theirs.get(name.lower(), role)
        is_throttle = before.kind in THROTTLES and role.kind in ("throttle", "unclear")
        is_bleed = before.kind == "bleed_fraction" and role.kind == "bleed_flow"
        if (is_throttle or is_bleed) and earlier.machine.layout()["rows"] == dataset.machine.layout()["rows"]:
            declared.setdefault(name, before)
    return Inputs.of(dataset, options.ignore, options.exit_flow, roles=declared)


def _folds(frame: Frame, dataset: Dataset, seed: int, inherited: np.ndarray) -> list[np.ndarray]:
    """What an earlier model has seen cannot be held out."""
    values = frame.inputs.measure(dataset).values
    new = np.flatnonzero(~frame.inputs.among(values, inherited))
    return [
        new[fold]
        for fold in splits.folds(frame.inputs.scaled(values)[new], groups_of(dataset, frame.inputs)[new], seed)
    ]


def _held_out(
    frame: Frame,
    dataset: Dataset,
    examples: Examples,
    folds: list[np.ndarray],
    transfer: Transfer | None,
    progress: Progress,
    pool: Pool,
) -> Uncalibrated:
    """Everything is refitted in each fold: kernels tuned on all the cases would flatter the errors."""
    values, answers = frame.inputs.measure(dataset).values, []
    for done, fold in enumerate(folds):
        progress(done, len(folds), "cross-validating")
        method = Modal.fit(frame.problem, examples[np.setdiff1d(np.arange(len(dataset)), fold)], transfer, pool)
        answers.append(frame.ask(method, values[fold], "fields"))
    progress(len(folds), len(folds), "")
    return Uncalibrated.join(answers)


def _inherited(earlier: Model | None, dataset: Dataset, inputs: Inputs) -> np.ndarray:
    """The cases that an earlier model of this machine has seen. An input that it lacked may have had any value."""
    if earlier is None:
        return np.zeros((0, len(inputs.names)))
    if earlier.machine.layout()["rows"] != dataset.machine.layout()["rows"]:
        return np.asarray(inputs.measure(dataset).values[np.isin(_marks(dataset), earlier.record["other_machines"])])
    theirs, names = np.concatenate([earlier.seen, earlier.inherited]), [n.lower() for n in earlier.frame.inputs.names]
    unknown = np.full(len(theirs), np.nan)
    return np.stack(
        [theirs[:, names.index(n.lower())] if n.lower() in names else unknown for n in inputs.names], axis=1
    )


def _earlier_baseline(earlier: Model, frame: Frame) -> np.ndarray | None:
    """The inputs of the baseline that the user named for the same machine, if the new model can be asked for it."""
    inputs, theirs = frame.inputs, {name.lower(): value for name, value in earlier.baseline_inputs.items()}
    names = [name.lower() for name in inputs.names]
    if (
        not earlier.record["is_baseline_named"]
        or earlier.machine.layout() != frame.machine.layout()
        or {*names} != {*theirs}
    ):
        return None
    values = np.array([theirs[name] for name in names])
    is_fixed_alike = np.isclose(values, inputs.baseline, inputs.tolerances, 0)
    return values if np.where(inputs.learnt, inputs.is_in_range(values[None])[0], is_fixed_alike).all() else None


def _marks(dataset: Dataset) -> list[str]:
    """Each case, by its machine and inputs."""
    names, rows = [name.lower() for name in dataset.cases.names], dataset.machine.layout()["rows"]
    return [digest(rows, dict(zip(names, values, strict=True))) for values in dataset.cases.values.tolist()]


def _error_ratio(ours: Uncalibrated, theirs: Uncalibrated, truth: Quantities) -> float:
    """The geometric mean over mass flow, efficiency and the Vx field."""
    keys: list[Key] = [("overall", "mass_flow"), ("overall", "polytropic_efficiency"), ("field", "Vx")]
    errors = [[np.abs(answer.values[key] - truth[key]).mean() + 1e-300 for key in keys] for answer in (ours, theirs)]
    return float(np.exp(np.log(np.divide(errors[0], errors[1])).mean()))


def _named_baseline(dataset: Dataset, name: str | None) -> int | None:
    labels = dataset.cases.labels
    if name is None:
        return next((row for row, label in enumerate(labels) if label.lower() == "baseline"), None)
    if name not in labels:
        raise InputError(f"{dataset.path}: it has no case '{name}' to be the baseline.{did_you_mean(name, labels)}")
    return labels.index(name)
