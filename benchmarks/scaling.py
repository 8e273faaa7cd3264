"""Times every job that works on datasets and models, from the command line and from Python, varying one size at a time.

benchmarks/preprocess.py does so for CFD files.
"""

import argparse
import contextlib
import io
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import yaml
from measure import CNNFD, measured
from paper_size import OPERATING, Archive

import cnnfd
from cnnfd.cli import parser as command_parser

BASE, PREDICTIONS, POINTS = Archive(cases=200, inputs=20, planes=8, side=16), 1000, 10
SIZES = {"base": BASE} | {
    f"{name}-{value}": replace(BASE, **{name: value})
    for name, values in {"cases": (50, 4000), "inputs": (5, 500), "planes": (3, 45)}.items()
    for value in values
}
COUNTS = {f"predictions-{count}": count for count in (1, 10**6)}
JOBS = {
    "sample": "space.yaml -o {}.csv",
    "merge": "data.h5 new.h5 -o {}.h5",
    "inspect": "data.h5",
    "train": "data.h5 -o {}",
    "finetune": "train new.h5 -o {}",
    "evaluate": "train new.h5 -o {}",
    "compare": "evaluate evaluate-python -o {}",
    "predict": "train cases.csv -o {}",
    "fleet": "train --builds builds.csv --points points.csv -o {}",
    "sensitivity": "train -o {}",
    "tolerance": "train --tolerances tolerances.yaml --limits limits.yaml -o {}",
    "optimise": "train --goal goal.yaml -o {}",
    "suggest": "train -o {}",
}
OF_PREDICTIONS = ("sample", "predict", "fleet")


def write_inputs(archive: Archive, count: int) -> None:
    archive.write(Path("data.h5"))
    replace(archive, cases=20).write(Path("new.h5"), seed=1)
    points = min(count, POINTS)
    for label, length in (("case", count), ("build", count // points), ("point", points)):
        archive.table(label, length).write_csv(f"{label}s.csv")
    clearances = [name for name in archive.build if name.startswith("clearance")]
    documents = {
        "space": {"count": count, "inputs": {name: list(ends) for name, ends in (OPERATING | archive.build).items()}},
        "tolerances": {"count": 1000, "inputs": {name: {"mean": 1, "deviation": 0.1} for name in clearances}},
        "limits": {"limits": [{"quantity": "polytropic_efficiency", "min_change": "-0.3 pt"}]},
        "goal": {"maximise": "polytropic_efficiency", "vary": dict.fromkeys(archive.build, "range")},
    }
    for name, document in documents.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(document), encoding="utf-8")


def time_job(job: str) -> str:
    command = measured(*CNNFD, job, *JOBS[job].format(job).split(), stderr=subprocess.DEVNULL)
    settings = vars(command_parser(job).parse_args([job, *JOBS[job].format(f"{job}-python").split()]))
    function, start = getattr(cnnfd, settings.pop("subcommand")), time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        function(**settings)
    seconds = time.perf_counter() - start
    if job == "predict":  # a million cases' tables take gigabytes
        for folder in (job, f"{job}-python"):
            shutil.rmtree(folder)
    return f"command {command}; Python {seconds:.2f} s"


def time_start() -> None:
    Path("space.yaml").write_text("count: 5\ninputs: {rpm: [1, 2]}", encoding="utf-8")
    Path("job.yaml").write_text("{job: sample, space: space.yaml, output: cases.csv}", encoding="utf-8")
    measured(*CNNFD, "run", "job.yaml", stderr=subprocess.DEVNULL)
    for words in (["--help"], ["status", "cases.csv"]):
        print(f"{words[0]}: {min(measured(*CNNFD, *words, watch=False).seconds for _ in range(3)):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a new folder")
    parser.add_argument("--sizes", nargs="+", choices=[*SIZES, *COUNTS], default=[*SIZES, *COUNTS])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    options.scratch.mkdir(parents=True)
    with contextlib.chdir(options.scratch):
        time_start()
    for size in options.sizes:
        (options.scratch / size).mkdir()
        with contextlib.chdir(options.scratch / size):
            write_inputs(SIZES.get(size, BASE), COUNTS.get(size, PREDICTIONS))
            jobs = [job for job in JOBS if job in options.jobs and (size in SIZES or job in OF_PREDICTIONS)]
            if "train" not in jobs:
                measured(*CNNFD, "train", "data.h5", "-o", "train", stderr=subprocess.DEVNULL)
            for job in jobs:
                print(f"{size}, {job}: {time_job(job)}", flush=True)


if __name__ == "__main__":
    main()
