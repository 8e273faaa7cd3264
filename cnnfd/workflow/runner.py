"""Deciding what is outdated, checking it, and then running it here or queueing it."""

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cnnfd.batch import script, slurm
from cnnfd.batch.lease import leased
from cnnfd.batch.ledger import LOCAL, STAGE, Ledger, start_line
from cnnfd.batch.site import Site
from cnnfd.errors import InputError, account_of, did_you_mean, listing
from cnnfd.files import require_folder, sha256, write_bytes, write_json
from cnnfd.workflow import terminal, worker
from cnnfd.workflow.pipeline import Element, Stage


def read_site(path: Path, dry_run: bool) -> Site:
    import cnnfd
    from cnnfd.data.yaml_file import read_yaml

    site, kinds = read_yaml(path, Site).anchored(path.parent), ["default", "unet", *cnnfd.JOBS]
    for kind in site.resources:
        if kind not in kinds:
            raise InputError(
                f"{path}: under 'resources', '{kind}' is not a job, unet or default.{did_you_mean(kind, kinds)}"
            )
    if not dry_run:
        for needed in filter(None, (site.image, *site.binds)):
            if not needed.exists():
                raise InputError(f"{path}: {needed} does not exist. Correct the path; containers/build makes an image")
        if shutil.which("sbatch") is None:
            raise InputError(
                "--site: there is no sbatch here. Submit from a login node, outside the image, or pass --dry-run"
            )
    return site


@dataclass
class Runner:
    stages: list[Stage]
    ledger: Ledger
    base: Path  # where the steps run
    outdated: dict[str, list[int]] = field(default_factory=dict)  # each stage's elements that must run

    def run_here(self) -> None:
        with self._claimed() as run:
            for stage, entry in zip(self.stages, run["stages"], strict=True):
                if not self.outdated[stage.name]:
                    terminal.note(f"{stage.name} is up to date.")
                for number in self.outdated[stage.name]:
                    entry["jobs"][str(number)] = LOCAL
                    self.ledger.write(run)
                    self._run_element(stage, number)

    def submit(self, site: Site) -> None:
        self._check_folder()
        with self._claimed() as run:
            digest = sha256(site.image) if site.image and site.image.is_file() else None
            jobs: dict[str, list[str]] = {}
            try:
                for stage, entry in zip(self.stages, run["stages"], strict=True):
                    if packs := self._packs(stage, site):
                        executor = self._executor(stage, site, run["token"], jobs, digest)
                        try:
                            jobs[stage.name] = executor.queue(worker.work, self._freeze(stage), packs)
                        except InputError as error:
                            raise InputError(f"SLURM refused {stage.name}, so nothing was queued. {error}") from None
                        entry["jobs"] = {
                            str(n): job for job, pack in zip(jobs[stage.name], packs, strict=True) for n in pack
                        }
                        self.ledger.write(run)
                slurm.release([job for stage_jobs in jobs.values() for job in stage_jobs])
                self.ledger.write(run | {"released": True})
            except BaseException:
                slurm.cancel([job for stage_jobs in jobs.values() for job in stage_jobs])
                raise

    def scripts(self, site: Site) -> str:
        """What `submit` would queue, with each stage's name for its job number."""
        self._check_folder()
        self.check()
        texts, jobs = [], dict[str, list[str]]()
        for stage in self.stages:
            if packs := self._packs(stage, site):
                commands = dict.fromkeys(
                    stage.job.command_line(stage.elements[n].settings) for n in self.outdated[stage.name]
                )
                heading = "\n".join([stage.name, *commands]).replace("\n", "\n# ")
                texts.append(f"# {heading}\n{self._executor(stage, site, 'dry-run', jobs, None).script(len(packs))}")
                jobs[stage.name] = [stage.name.upper().replace("_", "-")]
        return "\n".join(texts) or "# Everything is up to date."

    def commands(self) -> str:
        """What `run_here` would run."""
        self.check()
        lines = [
            s.job.command_line(s.elements[number].settings) for s in self.stages for number in self.outdated[s.name]
        ]
        return "\n".join(lines) or "# Everything is up to date."

    def check(self) -> None:
        """Finds what must run, and checks each step as far as its inputs exist yet."""
        self.outdated = {}
        for stage in self.stages:
            is_behind = any(self.outdated[name] for name in stage.needs)
            try:
                stale = [n for n in range(len(stage.elements)) if is_behind or not self._is_current(stage, n)]
                if stage.job.unfinished and not is_behind:
                    stale = self._with_tasks(stage, stale)
                elif stage.gathers:
                    # A gather that was whole has removed its shards' parts, and stands for them.
                    if not stale or self.ledger.done(stage.name, 0):
                        self.outdated[stage.gathers] = list(range(stage.elements[0].shards)) if stale else []
                else:
                    for number in stale[:1] if stage.elements[0].is_shard else stale:
                        self._check_element(stage, stage.elements[number])
            except InputError as error:
                raise InputError(f"step {stage.name}: {error}" if len(self.stages) > 1 else str(error)) from None
            self.outdated[stage.name] = stale

    def _with_tasks(self, stage: Stage, stale: list[int]) -> list[int]:
        """Solutions are lost, or wanted again, with no change to any input. A shard with none to make need not run."""
        assert stage.job.unfinished
        if stage.gathers:
            return [0] if self.outdated[stage.gathers] else stale
        with contextlib.chdir(self.base):
            if stage.elements[0].is_shard:
                return sorted({task % len(stage.elements) for task in stage.job.unfinished(stage.elements[0].settings)})
            return [
                n for n, element in enumerate(stage.elements) if stage.job.unfinished(element.settings) or n in stale
            ]

    def _is_current(self, stage: Stage, number: int) -> bool:
        done, element = self.ledger.done(stage.name, number), stage.elements[number]
        if done is None or done["key"] != element.key:
            return False
        outputs = worker.stamps([Path(path) for path in done["outputs"]])
        return bool(done["outputs"] == outputs and done["inputs"] == worker.input_stamps(stage.job, element))

    def _awaited(self, element: Element) -> list[Path]:
        """Its inputs that this run is still to write."""
        coming = [s.elements[n].settings.output for s in self.stages for n in self.outdated.get(s.name, [])]
        own = element.settings.output
        return [path for path in element.inputs if any(path.is_relative_to(out) for out in coming if out != own)]

    def _check_element(self, stage: Stage, element: Element) -> None:
        assert stage.job.check
        if not (awaited := self._awaited(element)):
            with contextlib.chdir(self.base):
                stage.job.check(element.settings)
            return
        for path in set(element.inputs) - set(awaited):
            if not path.exists():
                raise InputError(f"{path}: it does not exist, and no earlier step writes it. Check the path")
        require_folder(element.settings.output.parent)
        with contextlib.chdir(self.base):
            stage.job.check_early(element.settings, awaited)

    @contextlib.contextmanager
    def _claimed(self) -> Iterator[dict[str, Any]]:
        """Holds the run's folder, and records the run that is about to start."""
        require_folder(self.ledger.folder)
        if not self.ledger.folder.exists():
            self.check()  # so that a refusal leaves nothing behind
        with leased(self.ledger.folder):
            if live := self.ledger.live():
                raise InputError(
                    f"{self.ledger.folder.parent}: jobs {listing(live, 5)} of an earlier submission are still in the "
                    "queue. Wait for them, or end them with 'cnnfd cancel'"
                )
            self.check()
            earlier = {entry["name"]: entry["jobs"] for entry in self.ledger.read()["stages"]}
            run: dict[str, Any] = {"token": f"cnnfd-{secrets.token_hex(6)}", "stages": []}
            for stage in self.stages:
                stale = self.outdated[stage.name]
                for number in stale:
                    self.ledger.done_file(stage.name, number).unlink(missing_ok=True)
                kept = {number: job for number, job in earlier.get(stage.name, {}).items() if int(number) not in stale}
                labels = [element.label for element in stage.elements]
                run["stages"].append(
                    {
                        "name": stage.name,
                        "labels": labels,
                        "needs": stage.needs,
                        "jobs": {},
                        "earlier": kept,
                        "outdated": stale,
                    }
                )
            self.ledger.write(run)
            yield run

    def _run_element(self, stage: Stage, number: int) -> None:
        element, log = stage.elements[number], self.ledger.log(stage.name, LOCAL)
        command = f"$ {stage.job.command_line(element.settings)}"
        terminal.note(command)
        write_bytes(log, f"{start_line(stage.name, number)}\n{command}\n".encode())
        try:
            with contextlib.chdir(self.base):
                worker.carry_out(stage.job, element, self.ledger, stage.name, number)
        except BaseException as error:
            # Appended, since a full disk has no room for a new file. Nor may it hide the error.
            with contextlib.suppress(OSError), log.open("a", encoding="utf-8") as file:
                print(account_of(error), file=file)
            raise

    def _packs(self, stage: Stage, site: Site) -> list[list[int]]:
        numbers = self.outdated[stage.name]
        return [numbers[task :: site.array_size] for task in range(min(len(numbers), site.array_size))]

    def _executor(self, stage: Stage, site: Site, token: str, jobs: dict[str, list[str]], digest: str | None) -> Any:
        from cnnfd.batch.submission import Executor

        # A gather runs even if a shard failed, to say which. Stages that are up to date have no job to wait for.
        kinds = dict.fromkeys(stage.needs, "afterok") | {stage.gathers: "afterany"}
        dependency = ",".join(
            f"{kind}:{jobs[name][0].partition('_')[0]}" for name, kind in kinds.items() if name in jobs
        )
        paths = [self.ledger.folder / stage.name]
        for element in stage.elements[: 1 if stage.elements[0].shards > 1 else None]:
            paths += [element.settings.output, *element.inputs]
            paths += [] if self._awaited(element) else stage.job.also_reads(element.settings)
        parameters = script.parameters(site, stage.request, token, dependency, digest)
        return Executor.of(self.ledger.folder / stage.name, script.python(site, stage.request, paths), parameters)

    def _freeze(self, stage: Stage) -> Path:
        """A queued job reads its inputs later, so it is told what they were."""
        elements = []
        for element in stage.elements:
            element.settings.output.parent.mkdir(parents=True, exist_ok=True)  # to be bound
            present = worker.stamps([path for path in element.inputs if path not in self._awaited(element)])
            elements.append(
                {
                    "settings": asdict(element.settings),
                    "shard": element.shard,
                    "shards": element.shards,
                    "inputs": present,
                }
            )
        frozen = {"name": stage.name, "job": stage.job.__name__, "version": version("cnnfd"), "folder": self.base}
        write_json(path := self.ledger.folder / stage.name / STAGE, frozen | {"elements": elements})
        return path

    def _check_folder(self) -> None:
        if set(str(self.ledger.folder)) & set("%\\\n"):
            raise InputError(
                f"{self.ledger.folder.parent}: SLURM reads % and \\ in a log's path as patterns. Choose another output"
            )
