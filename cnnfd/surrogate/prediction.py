"""A model's answer for some cases, as arrays and as tables."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cnnfd.aero.annulus import Annulus
from cnnfd.aero.averaging import VARIABLES
from cnnfd.aero.machine import Machine
from cnnfd.aero.quantities import Level, Quantities
from cnnfd.data.cases import INLET, Cases
from cnnfd.data.results import interval_columns, marked_names, require_table_level, results_table
from cnnfd.errors import InputError
from cnnfd.surrogate.inputs import INLET_COLUMNS
from cnnfd.surrogate.limit_line import status_texts


@dataclass(frozen=True, repr=False)
class Prediction:
    """Values in SI units, each with a 90 % interval of that value plus or minus its half-width.

    For example, `values["stage", "pressure_ratio"]` is an array (case, stage).
    """

    machine: Machine
    cases: Cases  # with exactly the model's inputs
    annulus: Annulus
    values: Quantities
    half_widths: Quantities
    is_flagged: np.ndarray  # (case, input): true for the inputs that make a case an extrapolation
    status: np.ndarray  # (case,): the `Status` on its speed line
    solved: dict[str, np.ndarray] = field(default_factory=dict)  # the throttle (case,), if it was moved to meet targets

    def __repr__(self) -> str:
        return f"<cnnfd prediction of {len(self.cases)} cases: see .performance and .table(level)>"

    @property
    def extrapolating(self) -> np.ndarray:
        """(case,): true where the case lies outside the training data, so that its intervals mean nothing."""
        return np.asarray(self.is_flagged.any(axis=1))

    @property
    def performance(self) -> pl.DataFrame:
        """The table of overall performance, with a line for each case."""
        return self.table("overall")

    @property
    def fields(self) -> np.ndarray:
        """The flow on the planes, (case, variable, plane, span, pitch)."""
        return self._stacked(self.values)

    @property
    def field_margins(self) -> np.ndarray:
        """The half-widths of the intervals of `fields`, in the same shape."""
        return self._stacked(self.half_widths)

    def table(self, level: Level) -> pl.DataFrame:
        """The results at one level: 'overall', 'stage', 'row', 'plane' or 'profile'."""
        require_table_level(level)
        self._require(level)
        columns: dict[str, np.ndarray] = {}
        for (own_level, name), value in self.values.items():
            if own_level == level:
                columns |= interval_columns(name, value, self.half_widths[level, name])
        table = results_table(self.machine, self.cases.labels, self.annulus, level, columns)
        remarks: dict[str, object] = {"extrapolating": self.extrapolating.repeat(len(table) // len(self.cases))}
        if level == "overall":
            remarks["extrapolating_inputs"] = marked_names(self.is_flagged, self.cases.names)
            remarks["status"] = status_texts(self.status)
            remarks |= self.solved
            remarks |= dict(zip(INLET, self.cases.values[:, INLET_COLUMNS].T, strict=True))
            remarks |= self.cases.notes
        return table.hstack(pl.DataFrame(remarks, nan_to_null=True))

    def _stacked(self, source: Quantities) -> np.ndarray:
        self._require("field")
        return np.stack([source["field", name] for name in VARIABLES], axis=1)

    def _require(self, level: Level) -> None:
        if not any(own_level == level for own_level, _ in self.values):
            raise InputError(f"this prediction has no {level} values. Profiles and fields need fields=True")
