"""The trained surrogate, as users and studies see it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cnnfd.aero.machine import Machine
from cnnfd.data.arrays import read_arrays, write_arrays
from cnnfd.data.cases import EXIT_FLOW, Cases, cases_of
from cnnfd.data.dataset import Dataset
from cnnfd.data.roles import Role, stated_role
from cnnfd.data.table import read_table, table_of
from cnnfd.errors import InputError, JobError
from cnnfd.files import FORMAT_VERSION, digest, require_readable_version
from cnnfd.surrogate.calibration import Calibration, Uncalibrated
from cnnfd.surrogate.envelope import Envelope
from cnnfd.surrogate.frame import Frame
from cnnfd.surrogate.gaussian_process import GaussianProcess
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.limit_line import LimitLine, Status
from cnnfd.surrogate.method import Arrays, Detail, Estimate, Method, Points, Problem, nested, part, stored_fields
from cnnfd.surrogate.migration import roles_from_predictions
from cnnfd.surrogate.prediction import Prediction
from cnnfd.surrogate.quantities import Quantities, from_arrays, to_arrays
from cnnfd.surrogate.regression import Ridge

MODEL_FILE = "model.safetensors"

CaseTable = str | Path | pl.DataFrame | Mapping[str, Any] | list[dict[str, Any]]


def method_class(name: str) -> Any:
    if name == "modal":
        from cnnfd.surrogate.modal.method import Modal

        return Modal
    # Read as torch loads. With OpenMP's long default spin, training on a busy computer is several times slower.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        from cnnfd.surrogate.unet.method import UNet
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise InputError("the unet method needs PyTorch. Install it: pip install 'torch>=2.11'") from None
    return UNet


@dataclass(frozen=True)
class StoredMethod:
    """Restores its method on first use, so that a network's model can be checked without torch."""

    name: str
    problem: Problem
    stored_description: dict[str, Any]
    stored_arrays: Arrays

    @cached_property
    def restored(self) -> Method:
        method: Method = method_class(self.name).restore(self.problem, self.stored_description, self.stored_arrays)
        return method

    def predict(self, points: Points, detail: Detail) -> Estimate:
        return self.restored.predict(points, detail)

    def arrays(self) -> Arrays:
        return self.stored_arrays

    def description(self) -> dict[str, Any]:
        return self.stored_description


def restored(method: Method) -> Method:
    return method.restored if isinstance(method, StoredMethod) else method


def stored_record(folder: Path) -> dict[str, Any]:
    """Empty unless a whole model is there."""
    try:
        return read_arrays(folder / MODEL_FILE, names=())[1]
    except (InputError, FileNotFoundError):
        return {}


@dataclass(frozen=True)
class Model:
    frame: Frame
    method: Method
    calibration: Calibration
    envelope: Envelope
    doubt: GaussianProcess
    seen: np.ndarray  # (case, input) of every case used to fit, stop or calibrate
    inherited: np.ndarray  # likewise, those of the same machine that an earlier model had seen
    baseline: Quantities  # the baseline's CFD, up to its profiles, without the case axis
    record: dict[str, Any]  # method, baseline's label, split, settings and provenance

    @property
    def machine(self) -> Machine:
        return self.frame.machine

    @property
    def kind(self) -> str:
        record = self.record
        return (
            record["method"]
            + ", paper's recipe" * (record["recipe"] == "paper")
            + ", fine-tuned" * ("mapping" in record)
        )

    @property
    def baseline_inputs(self) -> dict[str, float]:
        """A starting point for `predict`."""
        return dict(zip(self.frame.inputs.names, self.frame.inputs.baseline.tolist(), strict=True))

    @property
    def roles(self) -> dict[str, str]:
        """What each input is, as KIND or KIND.ROW."""
        return dict(zip(self.frame.inputs.names, map(str, self.frame.inputs.roles), strict=True))

    def predict(self, cases: CaseTable, fields: bool = False) -> Prediction:
        """For a CSV file, a polars frame, a list of cases, or a mapping from each input to a value or a list.

        `fields` adds the radial profiles and the flow on every plane.
        """
        return self.answer(self.read(cases), "fields" if fields else "planes")

    def read(self, cases: CaseTable, source: str = "the table") -> Cases:
        """The cases, with exactly the model's inputs in its order."""
        table = read_table(Path(cases), "case") if isinstance(cases, str | Path) else table_of(cases, "case", source)
        return self.frame.inputs.match(cases_of(table, self.machine), table.place())

    def answer(self, cases: Cases, detail: Detail) -> Prediction:
        """For cases as `read` returns them."""
        predicted = self.frame.ask(self.method, cases.values, detail)
        return self.prediction(cases, predicted, self.calibration.margins(predicted))

    def prediction(self, cases: Cases, predicted: Uncalibrated, margins: Quantities) -> Prediction:
        inputs = self.frame.inputs
        responsible: list[list[str]] = [[] for _ in range(len(cases))]
        is_responsible, status = self.flags(cases.values, self.limit_line)
        for row, index in np.argwhere(is_responsible):
            responsible[row].append(inputs.names[index])
        given = [("overall", EXIT_FLOW)] if EXIT_FLOW in inputs.names else []  # an input is no prediction
        values = {key: value for key, value in predicted.values.items() if key not in given}
        annulus = self.frame.points(cases.values).annulus
        return Prediction(self.machine, cases, annulus, values, margins, responsible, status)

    @cached_property
    def limit_line(self) -> LimitLine | None:
        """None if no input is known to be the throttle."""
        throttle = self.frame.inputs.throttle
        return None if throttle is None else self.limit_line_along(throttle)

    def limit_line_along(self, index: int) -> LimitLine:
        """With the input at that place taken for the throttle."""
        return LimitLine.of(self.frame.inputs, self.seen, index, self.bare)

    @cached_property
    def possible_limit_lines(self) -> list[LimitLine]:
        """The throttle's or, if that is unclear, one for each input that may be the throttle."""
        if self.limit_line:
            return [self.limit_line]
        return [self.limit_line_along(index) for index in self.frame.inputs.learnt_of_kind("unclear")]

    def flags(self, values: np.ndarray, line: LimitLine | None) -> tuple[np.ndarray, np.ndarray]:
        """For inputs (..., input): which of them make the case an extrapolation, and its `Status` (...) on `line`.

        Without a line, a case is flagged if it would be beyond the limit line of any input that may be the throttle.
        """
        inputs, status = self.frame.inputs, np.full(values.shape[:-1], Status.OK)
        responsible = self.envelope.responsible(inputs, values.reshape(-1, values.shape[-1])).reshape(values.shape)
        speed = inputs.corrected_speed(values)
        if line:
            status = line.status(speed, values[..., line.along])
            responsible[..., line.along] |= status != Status.OK
        else:
            for possible in self.possible_limit_lines:
                responsible[..., possible.along] |= possible.status(speed, values[..., possible.along]) != Status.OK
        return responsible, status

    def overall(self, values: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Overall performance and its margins, for inputs (case, input) or, faster, (build, point, input)."""
        predicted = self._asked(values, "overall")
        return _by_name(predicted.values, values), _by_name(self.calibration.margins(predicted), values)

    def bare(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """As `overall`, but quicker for having no margins."""
        return _by_name(self._asked(values, "bare").values, values)

    def _asked(self, values: np.ndarray, detail: Detail) -> Uncalibrated:
        block = values.shape[1] if values.ndim == 3 else 1
        return self.frame.ask(self.method, values.reshape(-1, values.shape[-1]), detail, block)

    def usual_margin(self, quantity: str) -> float:
        return float(self._baseline_margins[quantity][0]) or 1e-12

    @cached_property
    def _baseline_margins(self) -> dict[str, np.ndarray]:
        return self.overall(self.frame.inputs.baseline[None])[1]

    def difference_share(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """(build, point): the margin of a change from `reference` (point, input), over that of the value itself.

        Two cases that are alike err alike, so their difference is known better than either.
        """
        features = self.frame.inputs.scaled(values.reshape(-1, values.shape[-1]))
        ratio = self.doubt.variance(features, self.frame.inputs.scaled(reference)) / self.doubt.variance(features)
        return np.asarray(np.sqrt(ratio).reshape(values.shape[:-1]))

    def error_correlation(self, values: np.ndarray) -> np.ndarray:
        """(case, case)"""
        features = self.frame.inputs.scaled(values)
        covariance = self.doubt.covariance(features) + self.doubt.noise * np.eye(len(features))
        return np.asarray(covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal())))

    def room(self, values: np.ndarray) -> np.ndarray:
        """(2, case, input): how far each input can fall, and rise, before it is flagged."""
        inputs = self.frame.inputs
        corrected, allowance = inputs.corrected(values), self.envelope.allowance(inputs)
        return np.stack([corrected - inputs.low + allowance, inputs.high + allowance - corrected]).clip(0)

    def remoteness(self, values: np.ndarray) -> np.ndarray:
        """For inputs (..., input): how unlike the training cases their combination is. Above one it is flagged."""
        features = self.frame.inputs.scaled(values.reshape(-1, values.shape[-1]))
        return self.envelope.remoteness(features).reshape(values.shape[:-1])

    @cached_property
    def rows_of_inputs(self) -> list[str]:
        """Each input's row or, if it has none, its own name."""
        inputs = self.frame.inputs
        return [role.row or name for name, role in zip(inputs.names, inputs.roles, strict=True)]

    @property
    def is_of_build(self) -> np.ndarray:
        """(input,): true for part of the build, and false for an operating condition."""
        return ~self.frame.inputs.is_operating

    def case_table(self, labels: list[str], values: np.ndarray) -> pl.DataFrame:
        """Cases for CFD. Inlet conditions are left out while they are the baseline's."""
        inputs = self.frame.inputs
        is_kept = (np.arange(len(inputs.names)) < len(inputs.names) - 2) | (values != inputs.baseline).any(axis=0)
        columns = pl.DataFrame(values[:, is_kept], list(np.compress(is_kept, inputs.names)), orient="row")
        return columns.select(pl.Series("case", labels), pl.all().round_sig_figs(7))

    def has_seen(self, dataset: Dataset) -> np.ndarray:
        """For each case, whether one with the same inputs went into the model, under whatever label."""
        dataset.require_cfd()
        dataset.require_layout(self.machine, "the model")
        values = self.frame.inputs.measure(dataset).values
        dataset.require_planes(self.machine, self.frame.points(np.vstack([self.seen, values])).annulus, "the model")
        return self.frame.inputs.among(values, np.concatenate([self.seen, self.inherited]))

    @property
    def worthwhile_batch(self) -> int:
        """Fewer cases than this cost little more than their overhead."""
        return 256 if self.record["method"] == "modal" else 8

    @cached_property
    def identity(self) -> str:
        """Differs even between two trainings with equal settings, if their results do."""
        return digest(
            self.record["key"], *(width for key, width in sorted(self.calibration.widths.items()) if key[0] != "field")
        )

    def save(self, folder: Path | str) -> None:
        inputs = stored_fields(self.frame.inputs)
        description = self.record | {
            "format_version": FORMAT_VERSION,
            "machine": self.machine.model_dump(mode="json"),
            "input_names": inputs.pop("names"),
            "ignored": inputs.pop("ignored"),
            "roles": [str(role) for role in inputs.pop("roles")],
            "method_description": self.method.description(),
        }
        arrays = nested(
            inputs=inputs,
            edges=stored_fields(self.frame.edges),
            method=self.method.arrays(),
            calibration=self.calibration.arrays(),
            envelope=stored_fields(self.envelope),
            doubt=stored_fields(self.doubt),
            baseline=to_arrays(self.baseline),
        )
        write_arrays(Path(folder) / MODEL_FILE, arrays | {"seen": self.seen, "inherited": self.inherited}, description)

    @classmethod
    def load(cls, folder: Path | str) -> "Model":
        path = Path(folder) / MODEL_FILE
        if not path.is_file():
            raise InputError(f"{folder}: it holds no finished model. Name a folder that 'cnnfd train' has written")
        arrays, record = read_arrays(path)
        require_readable_version(path, record["format_version"])
        machine, names = Machine.model_validate(record.pop("machine")), record.pop("input_names")
        stored_roles = [Role.parse(text) for text in record.pop("roles", [])]
        roles = stored_roles or [stated_role(name, machine) for name in names]
        inputs = Inputs(names, record.pop("ignored"), roles=roles, **part(arrays, "inputs"))
        frame = Frame(machine, inputs, Ridge(**part(arrays, "edges")))
        method = StoredMethod(record["method"], frame.problem, record.pop("method_description"), part(arrays, "method"))
        if not stored_roles:
            frame = replace(frame, inputs=replace(inputs, roles=roles_from_predictions(frame, method, arrays["seen"])))
        return cls(
            frame,
            method,
            Calibration.restore(part(arrays, "calibration")),
            Envelope(**part(arrays, "envelope")),
            GaussianProcess(**part(arrays, "doubt")),
            arrays["seen"],
            arrays["inherited"],
            from_arrays(part(arrays, "baseline")),
            record,
        )


def _by_name(overall: Quantities, inputs: np.ndarray) -> dict[str, np.ndarray]:
    return {name: array.reshape(inputs.shape[:-1]) for (_, name), array in overall.items()}


@lru_cache(maxsize=1)
def model_of(folder: Path, identity: str) -> Model:
    """For a task that was planned with that very model. Each process loads it once."""
    model = Model.load(folder)
    if model.identity != identity:
        raise JobError(f"{folder}: the model was replaced while the job ran. Run the job again")
    return model
