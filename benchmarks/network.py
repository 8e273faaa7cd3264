"""The default network beside the paper's recipe: inference, a training step, a whole training, and accuracy.

It takes the GPU if there is one, and on a CPU times only inference unless told otherwise. It fails if a CUDA graph
does not pass its check, or if mixed precision changes the answer.
"""

import argparse
import copy
import gc
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import torch
from paper_size import Archive

import cnnfd
from cnnfd.commands.demo import EXAMPLE
from cnnfd.surrogate.options import Options
from cnnfd.surrogate.plan import TrainingPlan
from cnnfd.surrogate.unet import training
from cnnfd.surrogate.unet.cuda_graphs import GraphedStep
from cnnfd.surrogate.unet.devices import choose_device, true_float32
from cnnfd.surrogate.unet.distributed import ProcessGroup
from cnnfd.surrogate.unet.method import UNet
from cnnfd.surrogate.unet.recipe import RECIPES
from cnnfd.surrogate.unet.training import MachineTask, Run, Trainer

PARTS = ("inference", "steps", "training", "accuracy")
EFFICIENCY_TOLERANCE = 0.005  # points
FEW = 39  # cases are enough to time a step, and give each recipe batches of two sizes
DEVICE = choose_device("auto")
ON_GPU = DEVICE.type == "cuda"


def seconds(action: Callable[[], object], repeats: int) -> float:
    """The median time of a call, after one more to warm up."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        action()
        getattr(torch, DEVICE.type).synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def untrained(plan: TrainingPlan, recipe: str) -> UNet:
    return UNet.untrained(plan.encoder.problem, plan.examples, plan.examples[[0]], RECIPES[recipe], 0)


def time_inference(plan: TrainingPlan, recipe: str) -> None:
    count, repeats = (20, 3) if ON_GPU else (2, 1)
    method, points = untrained(plan, recipe), plan.examples.points[:count]
    fields, overall = (seconds(lambda d=detail: method.predict(points, d), repeats) for detail in ("fields", "overall"))
    print(f"{recipe}, a case: fields {1e3 * fields / count:.1f} ms, overall performance {1e3 * overall / count:.1f} ms")


def time_step(method: UNet, plan: TrainingPlan, mode: str) -> tuple[float, bool]:
    """The seconds of a step, and whether it was replayed. Plain eager is what PyTorch does if nothing is set."""
    gc.collect()
    if ON_GPU:
        torch.cuda.empty_cache()
    is_plain = mode == "plain eager"
    network, cases = copy.deepcopy(method.network).to(DEVICE), method.case_tensors(plan.examples, DEVICE)
    run = Run(0, ProcessGroup(DEVICE), print, None, "", cuda_graphs=mode == "replayed", mixed_precision=not is_plain)
    trainer = Trainer([MachineTask(network, cases, cases)], method.recipe, run)
    if is_plain:
        trainer.optimiser = torch.optim.AdamW(network.parameters(), method.recipe.learning_rate)
    else:
        trainer.set_learning_rate(method.recipe.learning_rate)
    with torch.backends.cudnn.flags(enabled=True) if is_plain else true_float32(autotune=True):
        step, batches = trainer.make_step(), trainer.batches(epoch=0)
        full = [batch for batch in batches if len(batch[0]) == len(batches[0][0])]
        taken = seconds(lambda: [step(batch) for batch in full], 5 if ON_GPU else 1) / len(full)
    memory = f", {torch.cuda.memory_reserved() / 1e9:.1f} GB of the card" if ON_GPU else ""
    print(f"  {mode}: {1e3 * taken:.1f} ms{memory}")
    return taken, isinstance(step, GraphedStep)


def time_steps(plan: TrainingPlan, recipe: str) -> bool:
    """Whether the CUDA graph passed its check."""
    method = untrained(plan, recipe)
    print(f"{recipe}, a step of {method.recipe.batch_size} cases:")
    (plain, _), (eager, _), (replayed, is_graphed) = (
        time_step(method, plan, mode) for mode in ("plain eager", "eager", "replayed")
    )
    print(f"  replayed is {plain / replayed:.1f} times as fast as plain eager, and {eager / replayed:.1f} as eager")
    return is_graphed or not ON_GPU


def mixed_precision_agrees(model: cnnfd.Model) -> bool:
    """Whether a trained network gives the same efficiency in the precision that it was trained in."""
    network, inputs = model.method.loaded.network, model.training_inputs[:FEW]
    full = model.overall_mean(inputs)["polytropic_efficiency"]
    network.mixed_precision = True
    with mock.patch.object(network, "eval", network.train):  # only training is in mixed precision
        mixed = model.overall_mean(inputs)["polytropic_efficiency"]
    change = 100 * np.abs(mixed - full).max()
    print(f"  predicting in mixed precision moves efficiency by at most {change:.2g} point")
    return change < EFFICIENCY_TOLERANCE


def timed_training(name: str, data: Path, folder: Path, **options) -> cnnfd.Model:
    start = time.perf_counter()
    model = cnnfd.train(data, output=folder, method="unet", **options)
    taken, epochs = time.perf_counter() - start, pl.read_csv(folder / "history.csv")["seconds"]
    print(f"{name}: {taken:.0f} s from dataset to calibrated model, {epochs.sum():.0f} s of it in {len(epochs)} epochs")
    return model


def score_on_example(name: str, scratch: Path, **options) -> cnnfd.Model:
    """Prints the errors on the example's test cases."""
    data, folder = EXAMPLE / "archive.h5", scratch / name
    model = timed_training(f"{name}, on the example", data, folder, **options)
    score = cnnfd.evaluate(folder, data, output=scratch / f"{name} scores").score
    flow, efficiency = score("overall", "mass_flow")["mae_percent"], score("overall", "polytropic_efficiency")["mae"]
    print(f"  test errors: {flow:.3f} %, {100 * efficiency:.4f} pt, {score('field', 'Vx')['rmse']:.2f} m/s")
    return model


def compare_precisions(scratch: Path, epochs: int | None) -> bool:
    """Trains the default network in each precision. Whether mixed precision passes its check."""
    mixed = score_on_example("default", scratch, epochs=epochs)
    with mock.patch.object(training, "supports_bfloat16", lambda device: False):
        full = score_on_example("default in float32", scratch, epochs=epochs)
    first, second = (model.overall_mean(mixed.training_inputs)["polytropic_efficiency"] for model in (mixed, full))
    apart = 100 * np.abs(first - second)
    print(f"  the two models' efficiencies differ by {apart.mean():.2g} point on average, {apart.max():.2g} at most")
    return mixed_precision_agrees(mixed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a new folder")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS if ON_GPU else PARTS[:1])
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=["default", "paper"])
    parser.add_argument("--small", action="store_true", help="only try the parts, on a small archive for two epochs")
    options = parser.parse_args()
    archive = Archive(cases=40, inputs=10, planes=4, side=8) if options.small else Archive()
    scratch, epochs, checks = options.scratch, 2 if options.small else None, []
    scratch.mkdir(parents=True)
    hardware = torch.cuda.get_device_name() if ON_GPU else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}, PyTorch {torch.__version__}, {archive}")

    if "training" in options.parts:  # first, so that its time includes cuDNN's search for algorithms
        archive.write(scratch / "data.h5")
        model = timed_training("default", scratch / "data.h5", scratch / "model", epochs=epochs)
        checks.append(mixed_precision_agrees(model))
    if {"inference", "steps"} & set(options.parts):
        replace(archive, cases=FEW).write(scratch / "few.h5")
        plan = TrainingPlan.make(cnnfd.Dataset.open(scratch / "few.h5"), Options())
        for recipe in options.recipes:
            if "inference" in options.parts:
                time_inference(plan, recipe)
            if "steps" in options.parts:
                checks.append(time_steps(plan, recipe))
    if "accuracy" in options.parts:
        if "default" in options.recipes:
            checks.append(compare_precisions(scratch, epochs))
        if "paper" in options.recipes:
            score_on_example("paper", scratch, recipe="paper", epochs=epochs)
    sys.exit(0 if all(checks) else "a check failed")


if __name__ == "__main__":
    main()
