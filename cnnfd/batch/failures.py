"""Working out why a SLURM job ended early, or why it will never start, in words that name the cure."""

import re
from typing import Literal

# What SLURM writes in a log or in its accounting, and what to tell the user.
KNOWN_ENDINGS = {
    r"DUE TO TIME LIMIT|^TIMEOUT": "it reached its time limit. Raise 'time' in its resources",
    r"oom.kill|Out Of Memory|[Ee]xceeded (job|step) memory limit|exceeded memory limit|^OUT_OF_MEMORY|MemoryError": (
        "it ran out of memory. Raise 'memory' in its resources"
    ),
    r"DUE TO NODE FAILURE|^NODE_FAIL": "its node failed. Submit it again",
}
# The reasons for a pending job that only a change to the job or to the cluster can remove.
PERMANENT_REASONS = (
    r"^(Partition(NodeLimit|TimeLimit|Config)|BadConstraints|Invalid(Account|QOS))|Max\w+Per(Job|Node)|^QOSMin"
)
CANCELLED = r"\*\*\* JOB .* CANCELLED AT \S+ \*\*\*"
CNNFD_ERROR = r"^(?: *\d+: )?cnnfd: (.*)"  # srun may put the rank in front
KILLED = r"srun: error: \S+ tasks? \S+ (Killed|Segmentation fault|Bus error|Aborted|Illegal instruction)"


def explain_failure(log: str, final_state: str) -> tuple[Literal["failed", "cancelled"], str]:
    """Returns the state of an invocation that ended without finishing, and the cause.

    `log` is the text of its log. `final_state` is what sacct says of its SLURM job, or empty if that is unknown.
    """
    for pattern, cause in KNOWN_ENDINGS.items():
        if re.search(pattern, log) or re.search(pattern, final_state):
            return "failed", cause
    if final_state.startswith("CANCELLED") or re.search(CANCELLED, log):
        return "cancelled", ""

    # One rank's error gets the others killed, and a killed rank gives the others errors. The first is the cause.
    error = re.search(CNNFD_ERROR, log, re.MULTILINE)
    killed = re.search(KILLED, log)
    if error and (killed is None or error.start() < killed.start()):
        return "failed", error[1]
    if killed:
        return "failed", f"a process ended abruptly ({killed[1]}), as it does when memory runs out"

    lines = [line for line in log.splitlines() if line.strip() and not line.startswith(("srun: ", "slurmstepd"))]
    if not lines:
        return "failed", "it was killed before it wrote anything to its log"
    return "failed", f"it ended without finishing. The last line of its log is: {lines[-1]}"


def explain_stuck_job(reason: str, is_released: bool) -> str | None:
    """Returns why a pending job will never start, or None if it may yet.

    `reason` is what squeue gives. `is_released` says whether the submission got as far as releasing its jobs.
    """
    if re.search(PERMANENT_REASONS, reason):
        return f"SLURM cannot start it ({reason}). Run 'cnnfd cancel', change its resources and submit again"
    if reason == "JobHeldUser" and not is_released:
        return "its submission was interrupted, so it is still held. Run 'cnnfd cancel' and submit again"
    return None
