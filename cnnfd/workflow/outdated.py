"""Finding which invocations of a run are outdated, and checking their inputs before any of them starts."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

from cnnfd.batch.run_folder import RunFolder
from cnnfd.errors import InputError
from cnnfd.files import require_folder
from cnnfd.workflow.steps import Invocation, ResolvedStep, file_stamps, input_stamps


@dataclass
class Run:
    """The steps of a job file, the folder that records their progress, and what is still to do.

    An invocation is outdated if it has never finished, if its settings, inputs or outputs have changed since it
    did, or if a step that it needs is outdated.
    """

    steps: list[ResolvedStep]
    folder: RunFolder
    base: Path  # the working folder of the steps
    outdated: dict[str, list[int]] = field(default_factory=dict)  # the invocations' numbers, by the step's name

    def find_outdated(self) -> None:
        """Fills in `outdated`, and refuses bad input as far as the inputs exist yet. It writes nothing."""
        self.outdated = {}
        for step in self.steps:
            try:
                self.outdated[step.name] = self._check_step(step)
            except InputError as error:
                if len(self.steps) == 1:
                    raise
                raise InputError(f"step {step.name}: {error}") from None

    def outdated_invocations(self, step: ResolvedStep) -> list[Invocation]:
        """Returns those of a step's invocations that have been found to be outdated so far."""
        return [step.invocations[number] for number in self.outdated.get(step.name, [])]

    def awaited_inputs(self, invocation: Invocation) -> list[Path]:
        """Returns those of an invocation's inputs that other steps of this run have still to write."""
        coming: set[Path] = set()
        for step in self.steps:
            coming.update(other.output for other in self.outdated_invocations(step))
        coming.discard(invocation.output)
        return [path for path in invocation.inputs if any(path.is_relative_to(output) for output in coming)]

    def _check_step(self, step: ResolvedStep) -> list[int]:
        """Returns the numbers of the step's outdated invocations, having checked their inputs."""
        numbers = list(range(len(step.invocations)))
        needs_outdated_step = any(self.outdated[name] for name in step.needs)
        if not needs_outdated_step:
            numbers = [number for number in numbers if not self._is_up_to_date(step, number)]
            if step.job.unfinished:
                return self._with_unfinished_tasks(step, numbers)

        if step.gathers:
            self._match_shards_to_gather(step, is_outdated=bool(numbers))
            return numbers
        # Shards have the same settings, so one check serves for all of them.
        to_check = numbers[:1] if step.is_sharded else numbers
        for number in to_check:
            self._check_inputs(step, step.invocations[number])
        return numbers

    def _match_shards_to_gather(self, gather: ResolvedStep, is_outdated: bool) -> None:
        """A gather that finished has removed the shards' parts, so from then on it decides whether they run."""
        assert gather.gathers
        if not is_outdated:
            self.outdated[gather.gathers] = []
        elif self.folder.read_done(gather.name, 0):
            self.outdated[gather.gathers] = list(range(gather.invocations[0].shards))

    def _with_unfinished_tasks(self, step: ResolvedStep, outdated: list[int]) -> list[int]:
        """Asks the job itself what is left to do, for a job that keeps its parts.

        A solution of `simulate` can be deleted, or wanted again, without any change to the inputs. And a shard
        that has no case left to solve need not run at all.
        """
        assert step.job.unfinished
        if step.gathers:
            return [0] if self.outdated[step.gathers] else outdated
        with contextlib.chdir(self.base):
            if step.is_sharded:
                tasks = step.job.unfinished(step.invocations[0].settings)
                return sorted({task % len(step.invocations) for task in tasks})
            return [
                number
                for number, invocation in enumerate(step.invocations)
                if step.job.unfinished(invocation.settings) or number in outdated
            ]

    def _is_up_to_date(self, step: ResolvedStep, number: int) -> bool:
        invocation = step.invocations[number]
        done = self.folder.read_done(step.name, number)
        if done is None or done["key"] != invocation.key:
            return False
        if done["outputs"] != file_stamps([Path(path) for path in done["outputs"]]):
            return False
        return bool(done["inputs"] == input_stamps(step.job, invocation))

    def _check_inputs(self, step: ResolvedStep, invocation: Invocation) -> None:
        assert step.job.check
        awaited = self.awaited_inputs(invocation)
        if not awaited:
            with contextlib.chdir(self.base):
                step.job.check(invocation.settings)
            return
        for path in invocation.inputs:
            if path not in awaited and not path.exists():
                raise InputError(f"{path}: it does not exist, and no earlier step writes it. Check the path")
        require_folder(invocation.output.parent)
        with contextlib.chdir(self.base):
            step.job.check_early(invocation.settings, awaited)
