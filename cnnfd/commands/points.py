"""The settings that every study of builds at operating points shares."""

from __future__ import annotations

from dataclasses import KW_ONLY, asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic.dataclasses import dataclass

from cnnfd.workflow.job import SETTINGS

if TYPE_CHECKING:
    from cnnfd.data.sheets import Sheet
    from cnnfd.files import OutputFolder
    from cnnfd.studies.limits import Bounds
    from cnnfd.studies.roster import Roster
    from cnnfd.surrogate.model import Model


@dataclass(frozen=True, config=SETTINGS)
class OfModel:
    model: Path
    """The model's folder."""
    _: KW_ONLY
    output: Path
    """The folder for the results."""
    overwrite: bool = False
    """Replace files that this job did not write."""

    @property
    def files(self) -> list[Path]:
        return [
            value for name, value in vars(self).items() if isinstance(value, Path) and name not in ("model", "output")
        ]

    def folder(self, names: list[str]) -> OutputFolder:
        from cnnfd.files import OutputFolder, refuse_input_as_output

        refuse_input_as_output(self.files, [self.output / name for name in names])
        return OutputFolder(self.output, type(self).__name__.lower(), names, self.overwrite)

    def record(self, model: Model) -> dict[str, Any]:
        from cnnfd.files import provenance
        from cnnfd.surrogate.storage import MODEL_FILE

        record = provenance(asdict(self), [self.model / MODEL_FILE, *self.files])
        return record | {"seed": getattr(self, "seed", model.record["seed"]), "model": model.identity}


@dataclass(frozen=True, config=SETTINGS)
class AtPoints(OfModel):
    _: KW_ONLY
    points: Path | None = None
    """The operating points: a table (CSV or .xlsx), or speed lines (YAML). Default: the baseline's."""
    schedule: Path | None = None
    """A vane schedule: a table of inputs against corrected speed."""
    along: str | None = None
    """The input that moves a point along its speed line. Default: the throttle that 'train' found."""

    def roster(self, model: Model, builds: Sheet, fill_baseline: bool = True) -> Roster:
        from cnnfd.data.sheets import read_points, read_schedule
        from cnnfd.studies.roster import Roster

        points = read_points(self.points, model.machine) if self.points else None
        schedule = read_schedule(self.schedule, model.machine) if self.schedule else None
        return Roster.of(model, builds, points, schedule, self.along, fill_baseline)

    def check_limits(self, path: Path, model: Model, builds: Sheet, roster: Roster) -> bool:
        """Refuses limits that cannot be applied. Gives whether any is on a change from the baseline build."""
        from cnnfd.data.sheets import read_points
        from cnnfd.data.yaml_file import read_yaml
        from cnnfd.studies.fleet import CHANGE
        from cnnfd.studies.limits import LimitFile, require_points
        from cnnfd.studies.roster import require_clear_baseline

        limits = read_yaml(path, LimitFile).limits
        require_points(limits, roster, str(path))
        if has_changes := any(key.endswith(CHANGE) for limit in limits for key in limit.amounts):
            require_clear_baseline(model, builds, read_points(self.points, model.machine) if self.points else None)
        return has_changes


def check_files(settings: OfModel, awaited: list[Path]) -> None:
    """Reads the YAML files, which is as much as can be done without the model."""
    from cnnfd.data.sampling import Space
    from cnnfd.data.yaml_file import read_yaml
    from cnnfd.studies.limits import LimitFile
    from cnnfd.studies.optimisation import Goal

    schemas: dict[str, Any] = {"limits": LimitFile, "goal": Goal}
    for name, path in vars(settings).items():
        if path in settings.files and path not in awaited and path.suffix.lower() in (".yaml", ".yml"):
            read_yaml(path, schemas.get(name, Space))


def read_bounds(path: Path, model: Model, roster: Roster) -> Bounds:
    from cnnfd.data.yaml_file import read_yaml
    from cnnfd.studies.limits import Bounds, LimitFile

    given = read_yaml(path, LimitFile)
    return Bounds.of(given.limits, model, roster, str(path), given.confidence)
