"""A model's answer for some cases, as arrays and as tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cnnfd.aero.annulus import Annulus, span_centres
from cnnfd.aero.averaging import VARIABLES
from cnnfd.aero.machine import Machine
from cnnfd.data.cases import INLET, Cases
from cnnfd.errors import InputError
from cnnfd.surrogate.limit_line import Status
from cnnfd.surrogate.quantities import Level, Quantities


@dataclass(frozen=True)
class Prediction:
    """`values["stage", "pressure_ratio"]` is (case, stage); its 90 % interval is that plus or minus `margins`."""

    machine: Machine
    cases: Cases
    annulus: Annulus
    values: Quantities
    margins: Quantities
    responsible: list[list[str]]  # for each case, the inputs that make it an extrapolation
    status: np.ndarray  # (case,): the `Status` on its speed line

    @property
    def extrapolating(self) -> np.ndarray:
        return np.array([bool(names) for names in self.responsible])

    @property
    def performance(self) -> pl.DataFrame:
        return self.table("overall")

    @property
    def fields(self) -> np.ndarray:
        """(case, variable, plane, span, pitch)"""
        return self._stacked(self.values)

    @property
    def field_margins(self) -> np.ndarray:
        return self._stacked(self.margins)

    def table(self, level: Level) -> pl.DataFrame:
        """A line for each case and stage, row, plane or band of a profile."""
        self._require(level)
        columns: dict[str, np.ndarray] = {}
        for key, value in self.values.items():
            if key[0] == level:
                name, value, margin = key[1], value.ravel(), self.margins[key].ravel()
                columns |= {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}
        numbers = pl.DataFrame(columns).fill_nan(None)
        case = np.arange(len(self.cases)).repeat(len(numbers) // len(self.cases))
        places = {"case": pl.Series(self.cases.labels).gather(case)} | {
            name: np.resize(place, len(numbers)) for name, place in places_of(self.machine, level).items()
        }
        remarks: dict[str, object] = {"extrapolating": self.extrapolating[case]}
        if level == "profile":
            places["radius"] = self.annulus.radius.ravel()
        if level == "overall":
            remarks["extrapolating_inputs"] = pl.Series(
                ["; ".join(n) or None for n in self.responsible], dtype=pl.String
            )
            remarks["status"] = pl.Series([status.text for status in Status]).gather(self.status)
            remarks |= dict(zip(INLET, self.cases.values[:, -2:].T, strict=True)) | self.cases.notes
        return pl.DataFrame(places).hstack(numbers).hstack(pl.DataFrame(remarks))

    def _stacked(self, source: Quantities) -> np.ndarray:
        self._require("field")
        return np.stack([source["field", name] for name in VARIABLES], axis=1)

    def _require(self, level: Level) -> None:
        if not any(key[0] == level for key in self.values):
            raise InputError(f"this prediction has no {level} values. Profiles and fields need fields=True")


def places_of(machine: Machine, level: Level) -> dict[str, np.ndarray]:
    """The columns that say where each of one case's values at this level lies."""
    planes, span = np.array(machine.planes), span_centres(machine.grid.span)
    places = {
        "stage": {"stage": np.array([stage.name for stage in machine.stages])},
        "row": {"row": planes[1:]},
        "plane": {"plane": planes},
        "profile": {"plane": planes.repeat(len(span)), "span": np.tile(span, len(planes))},
    }
    return places.get(level, {})
