"""Taking over a run's folder, and running the outdated steps on this computer."""

import contextlib
import secrets
from collections.abc import Iterator

from cnnfd.batch.lease import leased
from cnnfd.batch.run_folder import LOCAL, RunRecord, StepRecord, start_line
from cnnfd.errors import InputError, error_text, listing
from cnnfd.files import require_folder, write_bytes
from cnnfd.workflow import terminal
from cnnfd.workflow.outdated import Run
from cnnfd.workflow.steps import ResolvedStep
from cnnfd.workflow.worker import invoke

NOTHING_TO_DO = "# Everything is up to date."


def run_locally(run: Run) -> None:
    """Runs the outdated invocations one after another, and stops at the first that fails."""
    with claimed(run) as record:
        for step, step_record in zip(run.steps, record["stages"], strict=True):
            if not run.outdated[step.name]:
                terminal.note(f"{step.name} is up to date.")
            for number in run.outdated[step.name]:
                step_record["jobs"][str(number)] = LOCAL
                run.folder.write(record)
                _invoke_with_log(run, step, number)


def preview_commands(run: Run) -> str:
    """Returns the commands that `run_locally` would run, one on each line."""
    run.find_outdated()
    lines = []
    for step in run.steps:
        lines += [step.job.command_line(invocation.settings) for invocation in run.outdated_invocations(step)]
    return "\n".join(lines) or NOTHING_TO_DO


@contextlib.contextmanager
def claimed(run: Run) -> Iterator[RunRecord]:
    """Holds the run's folder for the block, finds what is outdated, and writes and yields a new record of the run.

    It refuses while another command holds the folder, or while SLURM jobs of the run are still in the queue.
    """
    require_folder(run.folder.path)
    if not run.folder.path.exists():
        run.find_outdated()  # before the folder is made, so that a refusal leaves nothing behind
    with leased(run.folder.path):
        queued = run.folder.queued_jobs()
        if queued:
            raise InputError(
                f"{run.folder.path.parent}: jobs {listing(queued, 5)} of an earlier submission are still in the "
                "queue. Wait for them, or end them with 'cnnfd cancel'"
            )
        run.find_outdated()
        earlier_jobs = {step["name"]: step["jobs"] for step in run.folder.read()["stages"]}
        for step in run.steps:
            for number in run.outdated[step.name]:
                run.folder.done_file(step.name, number).unlink(missing_ok=True)
        record: RunRecord = {
            "token": f"cnnfd-{secrets.token_hex(6)}",
            "stages": [_step_record(run, step, earlier_jobs.get(step.name, {})) for step in run.steps],
        }
        run.folder.write(record)
        yield record


def _step_record(run: Run, step: ResolvedStep, earlier_jobs: dict[str, str]) -> StepRecord:
    outdated = run.outdated[step.name]
    return {
        "name": step.name,
        "labels": [invocation.label for invocation in step.invocations],
        "needs": step.needs,
        "jobs": {},
        "earlier": {number: job_id for number, job_id in earlier_jobs.items() if int(number) not in outdated},
        "outdated": outdated,
    }


def _invoke_with_log(run: Run, step: ResolvedStep, number: int) -> None:
    """Keeps a log like a SLURM job's, so that `status` and `logs` can say why the invocation failed."""
    invocation = step.invocations[number]
    log = run.folder.log_file(step.name, LOCAL)
    command = f"$ {step.job.command_line(invocation.settings)}"
    terminal.note(command)
    write_bytes(log, f"{start_line(step.name, number)}\n{command}\n".encode())
    try:
        with contextlib.chdir(run.base):
            invoke(step.job, invocation, run.folder, step.name, number)
    except BaseException as error:
        # The error is appended, since a full disk has no room for a new file. A failure to log must not hide it.
        with contextlib.suppress(OSError), log.open("a", encoding="utf-8") as file:
            print(error_text(error), file=file)
        raise
