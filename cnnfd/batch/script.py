"""From a site and a request to the parts of a batch script. It needs no SLURM, and runs nothing."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cnnfd.batch import container
from cnnfd.batch.ranks import Launch
from cnnfd.batch.site import Queue, Resources, Site

WARNING_SECONDS = 120  # SLURM may send the signal up to a minute earlier still

# Only this shell hears of the time limit: a signal would kill the helper that mounts the image, and the
# image has no scontrol. Jobs resume from their files, so they need no warning.
REQUEUE = """\
requeue() {{
    if [ "${{SLURM_RESTART_COUNT:-0}}" -lt {limit} ]; then
        echo "Near the time limit: requeueing"
        # The last element of an array has the whole array's number.
        scontrol requeue "${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}"
    fi
}}
trap requeue USR1"""
# A trap runs only between commands or during a wait, and then ends that wait.
SUPERVISE = """\
supervise() {
    "$@" &
    local child=$! status
    while :; do
        wait "$child"; status=$?
        kill -0 "$child" 2>/dev/null || break
    done
    [ "$status" -le 128 ] || { wait "$child"; status=$?; }
    return "$status"
}"""


@dataclass(frozen=True)
class Request:
    name: str
    resources: Resources
    launch: Launch
    resumes: bool


def parameters(site: Site, request: Request, token: str, dependency: str, digest: str | None) -> dict[str, Any]:
    """For submitit's SlurmExecutor. Jobs are held, so that a submission that fails halfway starts nothing."""
    wanted = request.resources
    options: dict[str, Any] = {
        name: value == "true" or value for name, value in site.sbatch.items() if value != "false"
    }
    options |= {"hold": True, "kill-on-invalid-dep": "yes", "ntasks": wanted.tasks}
    options["signal"] = f"B:USR1@{min(WARNING_SECONDS, 15 * wanted.time)}"
    options |= {"requeue": True} if site.requeues else {}
    options |= {"gpus-per-node": ":".join(filter(None, (wanted.gpu_type, str(wanted.gpus))))} if wanted.gpus else {}
    environment = {"OMP_NUM_THREADS": str(wanted.cpus), "POLARS_MAX_THREADS": str(wanted.cpus)}
    environment["LOKY_MAX_CPU_COUNT"] = str(wanted.cpus)
    if site.image and request.launch != "host":
        # Ranks in separate containers cannot read each other's memory.
        environment |= {"MPIR_CVAR_CH4_CMA_ENABLE": "0", "UCX_POSIX_USE_PROC_LINK": "n"}
        environment |= {"CNNFD_IMAGE_DIGEST": digest} if digest else {}
    setup = [*site.setup, *(f"module load {shlex.quote(module)} || exit" for module in site.modules)]
    setup += [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    setup += [REQUEUE.format(limit=site.requeues) if request.resumes else "trap : USR1", SUPERVISE]
    return {name: getattr(wanted, name) for name in Queue.model_fields} | {
        "job_name": f"cnnfd-{request.name}",
        "comment": token,
        "time": wanted.time,
        "nodes": wanted.nodes,
        "ntasks_per_node": wanted.tasks // wanted.nodes,
        "cpus_per_task": wanted.cpus,
        "mem": wanted.memory,
        "dependency": dependency or None,
        "array_parallelism": site.array_throttle,
        "wckey": None,  # some sites refuse submitit's
        "stderr_to_stdout": True,
        "use_srun": False,
        "setup": setup,
        "additional_parameters": options,
    }


def python(site: Site, request: Request, paths: list[Path]) -> str:
    """The start of the script's one command. A solver is on the host, and may need srun for itself."""
    wanted, interpreter = request.resources, [str(site.python or sys.executable), "-P"]
    if request.launch == "host":
        return shlex.join(["supervise", *interpreter])
    # Before SLURM 23.11 srun does not inherit --cpus-per-task.
    srun = ["srun", f"--cpus-per-task={wanted.cpus}", "--kill-on-bad-exit=1"]
    if wanted.tasks > 1:
        srun += ["--label", f"--mpi={site.mpi if request.launch == 'mpi' else 'none'}"]
    if site.image:
        interpreter = container.command(site, paths, gpus=wanted.gpus > 0)
    return shlex.join(["supervise", *srun, *interpreter])
