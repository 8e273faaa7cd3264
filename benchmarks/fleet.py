"""Fleets and fields at the paper's size. Usage: python benchmarks/fleet.py SCRATCH [BUILDS ...]"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from measure import CNNFD, measured
from paper_size import Archive
from threadpoolctl import threadpool_limits

import cnnfd
from cnnfd.surrogate.unet.network import Network
from cnnfd.surrogate.unet.recipe import RECIPES


def time_fleet(scratch: Path, count: int, is_scheduled: bool = False) -> None:
    """At 50 points that each have their own speed, or on five speed lines with a vane that follows the speed."""
    points, speeds = Archive().table("point", 50), np.linspace(8400, 10000, 5)
    Archive().table("build", count).write_csv(scratch / "builds.csv")
    (points.with_columns(rpm=speeds.repeat(10)) if is_scheduled else points).write_csv(scratch / "points.csv")
    (scratch / "schedule.csv").write_text("corrected_rpm,offset.camber.R1.1\n8000,0.3\n10500,-0.3", encoding="utf-8")
    names = ("builds", "points", *["schedule"] * is_scheduled)
    tables = [word for name in names for word in (f"--{name}", scratch / f"{name}.csv")]
    cost = measured(*CNNFD, "fleet", scratch / "model", *tables, "-o", scratch / "fleet")
    print(f"{count} builds x 50 points{', with a schedule' * is_scheduled}: {cost}")


def time_fields(scratch: Path) -> None:
    """With their intervals, beside the paper's network without any, both on one core."""
    model = cnnfd.Model.load(scratch / "model")
    cases = dict(zip(model.inputs.names, model.training_inputs[:40].T, strict=True))
    network, features = Network(model.encoder.problem, RECIPES["paper"]).eval(), torch.rand(2, 50)
    torch.set_num_threads(1)
    seconds = []
    with threadpool_limits(1), torch.no_grad():
        for ask, count in ((lambda: model.predict(cases, fields=True).fields, 40), (lambda: network(features), 2)):
            ask()
            start = time.perf_counter()
            ask()
            seconds.append((time.perf_counter() - start) / count)
    print(
        f"Fields, a case: modal {1e3 * seconds[0]:.1f} ms, network {1e3 * seconds[1]:.0f} ms, ratio "
        f"{seconds[1] / seconds[0]:.0f}"
    )


def main(scratch: Path, counts: list[int]) -> None:
    if not (scratch / "model/metrics.csv").exists():
        Archive().write(scratch / "data.h5")
        print("Training:", measured(*CNNFD, "train", scratch / "data.h5", "-o", scratch / "model"))
    for count in counts:
        time_fleet(scratch, count)
    time_fleet(scratch, counts[0], is_scheduled=True)
    time_fields(scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [int(count) for count in sys.argv[2:]] or [10_000, 100_000])
