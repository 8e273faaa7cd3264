"""Queueing through submitit. It is handed only the path of a frozen stage, and its results are not read."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError
from submitit.helpers import clean_env

from cnnfd.errors import InputError

WAY_TO_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class Executor(SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 2  # a script can be written without SLURM

    @classmethod
    def of(cls, folder: Path, python: str, parameters: dict[str, Any]) -> "Executor":
        executor = cls(folder, python=python)
        executor.update_parameters(**parameters)
        return executor

    def script(self, tasks: int) -> str:
        array = Executor(self.folder, python=self.python)
        array.parameters = self.parameters | ({"map_count": tasks} if tasks > 1 else {})
        return array._make_submission_file_text(self._submitit_command_str, "")

    def queue(self, function: Callable[[str, list[int]], None], stage: Path, packs: list[list[int]]) -> list[str]:
        """One task for each pack of elements. Returns their job numbers."""
        kept = {name: os.environ[name] for name in WAY_TO_THE_CLUSTER if name in os.environ}
        try:
            with clean_env():  # exported SBATCH_ variables would override the script
                os.environ.update(kept)
                jobs = self.map_array(function, [str(stage)] * len(packs), packs)
        except FailedJobError as error:
            said = [line for line in f"{error}\n{error.__cause__}".splitlines() if line.startswith("sbatch: ")]
            raise InputError(f"{'; '.join(dict.fromkeys(said)) or error}") from None
        return [job.job_id for job in jobs]
