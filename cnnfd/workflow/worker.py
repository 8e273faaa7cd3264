"""Running one element of a stage, here or inside a batch job, and recording what it read and wrote."""

import json
import os
import signal
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cnnfd.batch.ledger import Ledger, start_line
from cnnfd.batch.ranks import launched
from cnnfd.errors import InputError, JobError, account_of, listing
from cnnfd.files import RECORD, digest, stamp, write_json
from cnnfd.workflow.job import Job
from cnnfd.workflow.pipeline import GATHER, Element, job_named


def stamps(paths: list[Path]) -> dict[str, str]:
    """A short stamp for each file, and for each file directly in a folder."""
    files: list[Path] = []
    for path in paths:
        inside = (file for file in sorted(path.glob("[!.]*")) if file.is_file() and file.name != RECORD)
        files += inside if path.is_dir() else [path]
    return {str(file): digest(stamp(file)) for file in files}


def input_stamps(job: Job[..., Any], element: Element) -> dict[str, str]:
    indirect = digest([stamp(path) for path in job.also_reads(element.settings)])
    return stamps(element.inputs) | {"the files that its table names": indirect}


def carry_out(job: Job[..., Any], element: Element, ledger: Ledger, stage: str, number: int) -> None:
    inputs, settings, outputs = input_stamps(job, element), element.settings, {}
    if element.is_shard:
        assert job.plan
        job.work_on(job.plan(settings), element.shard, element.shards)
    else:
        if element.shard == GATHER:
            with job.locked(settings):
                result = _gather(job, element, ledger, stage)
        else:
            result = job.run(settings)
        if launched().rank:
            return
        job.show(settings, result)
        # Linked files are inputs, but only the result knows of them.
        outputs = stamps([settings.output, *getattr(result, "linked", [])])
    write_json(ledger.done_file(stage, number), {"key": element.key, "inputs": inputs, "outputs": outputs})


def _gather(job: Job[..., Any], element: Element, ledger: Ledger, stage: str) -> Any:
    assert job.plan
    work = job.plan(element.settings)
    if missing := sorted({number % element.shards for number in work.missing}):
        for shard in missing:
            ledger.done_file(stage.removesuffix(".gather"), shard).unlink(missing_ok=True)
        raise JobError(
            f"shards {listing(map(str, missing))} of {element.shards} have no results for the present inputs, "
            "so nothing was gathered. Submit again to run just those"
        )
    return work.finish()


def work(frozen: str, numbers: list[int]) -> None:
    """What a batch job runs. One element's failure does not stop the others, unless ranks share them."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, which would only delay a cancellation
    stage, ledger = json.loads(Path(frozen).read_bytes()), Ledger(Path(frozen).parents[1])
    status = 0
    for number in numbers:
        if ledger.done(stage["name"], number):  # before the job was requeued
            continue
        if launched().rank == 0:
            print(start_line(stage["name"], number), flush=True)
        try:
            _thawed(stage, ledger, number)
        except Exception as error:
            print(account_of(error), file=sys.stderr, flush=True)
            status = 2 if isinstance(error, InputError) else 1
            if launched().size > 1:
                os._exit(status)  # an orderly exit could wait for the other ranks
    if status:
        sys.exit(status)


def _thawed(stage: dict[str, Any], ledger: Ledger, number: int) -> None:
    if stage["version"] != version("cnnfd"):
        raise JobError(
            f"cnnfd {stage['version']} submitted this job, and {version('cnnfd')} is running it. Use one version"
        )
    job, stored = job_named(stage["job"]), stage["elements"][number]
    element = Element("", job.checked(**stored["settings"]), stored["shard"], stored["shards"])
    if job.launch(element.settings) == "host":  # only a solver's command has relative paths
        os.chdir(stage["folder"])
    now = stamps(element.inputs)
    if changed := [path for path, then in stored["inputs"].items() if now.get(path) != then]:
        raise JobError(f"{changed[0]} has changed since the job was submitted. Submit it again")
    carry_out(job, element, ledger, stage["name"], number)
