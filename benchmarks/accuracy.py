"""Errors on the example's RANS cases. Usage: python benchmarks/accuracy.py SCRATCH [modal] [unet]

Every fifth case is marked test, and was used neither for fitting nor for choosing a design.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import cnnfd
from cnnfd.commands.demo import EXAMPLE
from cnnfd.data.dataset import write_dataset

ARCHIVE = EXAMPLE / "archive.h5"
RUNS = {"modal": {}, "unet": {"method": "unet"}}
SCORED = (("overall", "mass_flow"), ("overall", "polytropic_efficiency"), ("field", "Vx"))


def report(name: str, data: Path, scratch: Path, **options) -> None:
    start = time.process_time()
    cnnfd.train(data, output=scratch / name, workers=1, **options)
    seconds = time.process_time() - start
    evaluation = cnnfd.evaluate(scratch / name, data, output=scratch / f"{name}-scores")
    flow, efficiency, vx = lines = [evaluation.score(*key) for key in SCORED]
    print(
        f"{name}, {len(evaluation.errors)} cases: {flow['mae_percent']:.3f} %, {100 * efficiency['mae']:.3f} pt, "
        f"{vx['rmse']:.2f} m/s; {seconds:.0f} core-seconds; flagged {evaluation.prediction.extrapolating.mean():.1%}"
    )
    print("  coverage", *(f"{line['coverage']:.0%}" for line in lines), end="; ")
    print("half-width over MAE", *(f"{line['half_width'] / line['mae']:.1f}" for line in lines))
    levels = evaluation.metrics.filter(place="all")["level", "coverage"].group_by("level", maintain_order=True).mean()
    print("  coverage by level", *(f"{level} {share:.0%}" for level, share in levels["level", "coverage"].rows()))


def report_changes(scratch: Path) -> None:
    """How often the interval of a difference between two test cases holds the CFD's."""
    model, dataset = cnnfd.Model.load(scratch / "modal"), cnnfd.Dataset.open(ARCHIVE)
    unseen = dataset.take(np.flatnonzero(~model.has_seen(dataset)))
    values, truth = model.read_solved(unseen).values, unseen.mean_line().overall()
    (predicted, half_widths), is_pair = model.overall(values), ~np.eye(len(values), dtype=bool)
    share = model.change_width_ratio(np.repeat(values[:, None], len(values), axis=1), values)
    for name in ("mass_flow", "polytropic_efficiency"):
        error = predicted[name] - truth[name]
        is_covered = np.abs(error[:, None] - error) <= half_widths[name][:, None] * share
        print(f"  differences in {name}: covered {is_covered[is_pair].mean():.0%}")


def main(scratch: Path, names: list[str]) -> None:
    for name in names:
        report(name, ARCHIVE, scratch, **RUNS[name])
    if "modal" in names:
        report_changes(scratch)
        dataset = cnnfd.Dataset.open(ARCHIVE)
        cases = replace(dataset.cases, splits=[""] * len(dataset))
        write_dataset(scratch / "all.h5", dataset.machine, cases, dataset.flows(), {})
        report("cross-validated", scratch / "all.h5", scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(RUNS))
