"""A run's own files, from which its state can be told without SLURM's accounts.

run.json                 the stages of the latest run, and the job that each element went to
STAGE/stage.json         the frozen settings of its elements
STAGE/N.done             written when element N ends well: what it read and wrote
STAGE/*.out, *.sh, ...   logs, and submitit's scripts
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cnnfd.batch import lease, slurm
from cnnfd.errors import InputError
from cnnfd.files import write_json

FOLDER, RUN, STAGE = "batch", "run.json", "stage.json"
LOCAL = "local"
TAIL = 2_000_000  # bytes of a log that are searched for a cause

State = Literal["done", "running", "pending", "failed", "cancelled", "not run"]

# SLURM's words in a log or in its accounts, and ours.
ENDINGS = {
    r"DUE TO TIME LIMIT|^TIMEOUT": "it reached its time limit. Raise 'time' in its resources",
    r"oom.kill|Out Of Memory|[Ee]xceeded (job|step) memory limit|exceeded memory limit|^OUT_OF_MEMORY|MemoryError": (
        "it ran out of memory. Raise 'memory' in its resources"
    ),
    r"DUE TO NODE FAILURE|^NODE_FAIL": "its node failed",
}
# Reasons for pending that only a change to the job or to the site ends.
NEVER = r"^(Partition(NodeLimit|TimeLimit|Config)|BadConstraints|Invalid(Account|QOS))|Max\w+Per(Job|Node)|^QOSMin"
OUR_MESSAGE = r"^(?: *\d+: )?cnnfd: (.*)"
KILLED = r"srun: error: \S+ tasks? \S+ (Killed|Segmentation fault|Bus error|Aborted|Illegal instruction)"


class Element(NamedTuple):
    stage: str
    number: int
    label: str
    state: State
    cause: str
    job: str | None
    log: Path | None


def start_line(stage: str, number: int) -> str:
    return f"Starting {stage}, element {number}"


@dataclass(frozen=True)
class Ledger:
    folder: Path

    @classmethod
    def beside(cls, output: Path, is_file: bool = False) -> "Ledger":
        return cls(output.with_name(f"{output.name}.{FOLDER}") if is_file else output / FOLDER)

    @classmethod
    def find(cls, path: Path) -> "Ledger":
        """From a run's folder, the file that it writes, or the folder of that file."""
        for folder in (path / FOLDER, Path(f"{path}.{FOLDER}"), *sorted(path.glob(f"*.{FOLDER}"))):
            if (folder / RUN).is_file():
                return cls(folder)
        raise InputError(f"{path}: no run is recorded there. Name the output of 'cnnfd run', or of a job with --site")

    def read(self) -> dict[str, Any]:
        return _read(self.folder / RUN) or {"token": "", "stages": []}

    def write(self, run: dict[str, Any]) -> None:
        write_json(self.folder / RUN, run)

    def done_file(self, stage: str, number: int) -> Path:
        return self.folder / stage / f"{number}.done"

    def done(self, stage: str, number: int) -> dict[str, Any] | None:
        return _read(self.done_file(stage, number))

    def log(self, stage: str, job: str) -> Path:
        return self.folder / stage / f"{job}_0_log.out"

    def live(self) -> dict[str, slurm.Live]:
        run = self.read()
        jobs = [
            job
            for stage in run["stages"]
            for number, job in stage["jobs"].items()
            if job != LOCAL and not self.done_file(stage["name"], int(number)).exists()
        ]
        return slurm.queued(jobs, run["token"])

    def is_moving(self) -> bool:
        """Whether waiting could change anything."""
        if lease.holder(self.folder):
            return True
        run, live = self.read(), self.live().values()
        stuck = [job for job in live if _why_stuck(job.reason, run)]
        return any(job not in stuck and not (stuck and job.reason == "Dependency") for job in live)

    def elements(self, ask_slurm: bool = True) -> list[Element]:
        # The queue first: a job that ends between the two looks is then seen to be done, not lost.
        run, live, is_held = self.read(), self.live() if ask_slurm else {}, lease.holder(self.folder) is not None
        elements: list[Element] = []
        accounts: dict[str, str] | None = None
        for stage in run["stages"]:
            blocked = [
                e.stage for e in elements if e.stage in stage["needs"] and e.state in ("failed", "cancelled", "not run")
            ]
            for number, label in enumerate(stage["labels"]):
                name, job = stage["name"], stage["jobs"].get(str(number))
                job = job or stage["earlier"].get(str(number))
                log = self.log(name, job) if job and self.log(name, job).exists() else None
                outcome: tuple[State, str]
                if number not in stage["outdated"] or self.done_file(name, number).exists():
                    outcome = "done", ""
                elif job in live:
                    state, reason = live[job]
                    outcome = ("pending", reason.replace("None", "")) if state == "PENDING" else ("running", "")
                    if not is_held and (cause := _why_stuck(reason, run)):
                        outcome = "failed", cause
                elif is_held and job in (None, LOCAL):
                    outcome = "running" if job else "pending", ""
                elif log is None:
                    cause = f"{blocked[0]} did not finish" if blocked else "it was cancelled, or could not start"
                    outcome = ("cancelled", "") if run.get("cancelled") else ("not run", cause)
                else:
                    if accounts is None and job != LOCAL:
                        accounts = slurm.endings([j for s in run["stages"] for j in s["jobs"].values()])
                    outcome = diagnosis(_part_of(log, name, number), (accounts or {}).get(job, ""))
                elements.append(Element(name, number, label, *outcome, job, log))
        return elements


def _why_stuck(reason: str, run: dict[str, Any]) -> str | None:
    if re.search(NEVER, reason):
        return f"SLURM cannot start it ({reason}). Run 'cnnfd cancel', change its resources and submit again"
    if reason == "JobHeldUser" and not run.get("released"):
        return "its submission was cut short. Run 'cnnfd cancel' and submit again"
    return None


def diagnosis(log: str, account: str) -> tuple[State, str]:
    """Why an element ended without finishing."""
    for pattern, cause in ENDINGS.items():
        if re.search(pattern, log) or re.search(pattern, account):
            return "failed", cause
    if account.startswith("CANCELLED") or re.search(r"\*\*\* JOB .* CANCELLED AT \S+ \*\*\*", log):
        return "cancelled", ""
    ours, killed = re.search(OUR_MESSAGE, log, re.MULTILINE), re.search(KILLED, log)
    if killed and not (ours and ours.start() < killed.start()):
        return "failed", f"a process ended abruptly ({killed[1]}), as it does when memory runs out"
    if ours:
        return "failed", ours[1]
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith(("srun: ", "slurmstepd"))]
    return "failed", f"it ended without finishing. Its last words: {lines[-1]}" if lines else "it was killed"


def _part_of(log: Path, stage: str, number: int) -> str:
    """From the element's latest start to the next one's: a task may run several, and may have been requeued."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL, 0))
        text = file.read().decode(errors="replace")
    own = text.rpartition(start_line(stage, number) + "\n")
    return own[2].partition(start_line(stage, 0)[:-1])[0] if own[1] else text


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError:
        raise InputError(f"{path}: it is damaged. Delete it, and run the job again") from None
