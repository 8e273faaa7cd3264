"""The network at the paper's size: inference beside the paper's recipe and, on a GPU, every check and time of training.

It takes the GPU if there is one, and fails if mixed precision or a recorded step changes the answer.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from paper_size import Archive

import cnnfd
from cnnfd.surrogate.fitting import Options, Plan
from cnnfd.surrogate.unet.method import UNet
from cnnfd.surrogate.unet.recipe import RECIPES
from cnnfd.surrogate.unet.team import Team, chosen_device
from cnnfd.surrogate.unet.training import Lesson, Run, Trainer

EFFICIENCY_TOLERANCE, LOSS_TOLERANCE = 0.005, 0.02  # points, and relative
FEW = 20  # cases are enough to time a step


def seconds(action: Callable[[], object], device: torch.device, repeats: int) -> float:
    """Of one call, after as many more to warm up."""
    for _ in range(2):
        start = time.perf_counter()
        for _ in range(repeats):
            action()
        getattr(torch, device.type).synchronize()
    return (time.perf_counter() - start) / repeats


def untrained(plan: Plan, recipe: str, device: torch.device) -> UNet:
    method = UNet.untrained(plan.frame.problem, plan.examples, plan.examples[[0]], RECIPES[recipe], 0)
    return replace(method, network=method.network.to(device))


def time_inference(plan: Plan, device: torch.device) -> None:
    count, repeats = (FEW, 3) if device.type == "cuda" else (2, 1)
    points, methods = plan.examples.points[:count], [untrained(plan, recipe, device) for recipe in ("default", "paper")]
    ours, papers = (
        seconds(lambda m=method: m.predict(points, "fields"), device, repeats) / count for method in methods
    )
    print(f"Fields, a case: {1e3 * ours:.0f} ms, the paper's recipe {1e3 * papers:.0f} ms, ratio {papers / ours:.1f}")


def time_steps(plan: Plan, device: torch.device) -> bool:
    """Beside the same network in plain eager PyTorch. Whether the two learn alike."""
    first, times, losses = untrained(plan, "default", device), [], []
    targets = first.targets(plan.examples, device)
    for plain in (False, True):
        lesson, run = Lesson(copy.deepcopy(first.network), targets, targets), Run(0, Team(device), print, None, "")
        with (
            mock.patch.multiple(
                Team, can_replay=not plain and run.team.can_replay, has_bfloat16=not plain and run.team.has_bfloat16
            ),
            torch.backends.cudnn.flags(enabled=True, benchmark=not plain),
        ):
            trainer = Trainer([lesson], first.recipe, run)
            if plain:
                trainer.optimiser = torch.optim.AdamW(lesson.network.parameter_groups(first.recipe))
            for group in trainer.optimiser.param_groups:
                group["lr"] = first.recipe.learning_rate * group["pace"] + 0 * group["lr"]
            step, batches = trainer.stepper(), torch.arange(FEW, device=device).split(first.recipe.batch_size)
            times.append(seconds(lambda s=step, b=batches: [s([rows]) for rows in b], device, 2) / len(batches))
            losses.append(trainer.validation_loss())
    print(f"A step: {1e3 * times[0]:.1f} ms, plain eager {1e3 * times[1]:.1f} ms, ratio {times[1] / times[0]:.1f}")
    print(f"Loss after those steps: {losses[0]:.5g} and {losses[1]:.5g}")
    return abs(losses[0] / losses[1] - 1) < LOSS_TOLERANCE


def time_training(data: Path, folder: Path, epochs: int | None) -> bool:
    """Whether the trained network's efficiency is the same in mixed precision."""
    start = time.perf_counter()
    model = cnnfd.train(data, output=folder, method="unet", epochs=epochs)
    print(f"Training, from dataset to calibrated model: {time.perf_counter() - start:.0f} s")
    network, full = model.method.restored.network, model.bare(model.seen[:FEW])
    network.mixed = True
    with mock.patch.object(network, "eval", network.train):  # only training is in mixed precision
        mixed = model.bare(model.seen[:FEW])
    change = 100 * np.abs(mixed["polytropic_efficiency"] - full["polytropic_efficiency"]).max()
    print(f"Mixed precision moves efficiency by at most {change:.2g} point")
    return change < EFFICIENCY_TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a new folder")
    parser.add_argument("--small", action="store_true", help="try every part on a small archive, on any device")
    options, device = parser.parse_args(), chosen_device("auto")
    archive = Archive(cases=40, inputs=10, planes=4, side=16) if options.small else Archive()
    options.scratch.mkdir(parents=True)
    print(torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads", archive)
    replace(archive, cases=FEW).write(options.scratch / "few.h5")
    plan = Plan.make(cnnfd.Dataset.open(options.scratch / "few.h5"), Options())
    time_inference(plan, device)
    if device.type == "cuda" or options.small:
        archive.write(data := options.scratch / "data.h5")
        checks = time_steps(plan, device), time_training(data, options.scratch / "model", 3 if options.small else None)
        sys.exit(0 if all(checks) else "a check failed")


if __name__ == "__main__":
    main()
