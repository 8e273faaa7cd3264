"""Test error against the number of CFD cases, for modal and its peers. It prints the scores, and draws them.

Each tool learns from the first cases in stored order. A map is always whole, so there only the builds are cut.
Runs are kept in SCRATCH, as by studies.py.
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from studies import TOOLS, one_core, released, scored, split

import cnnfd
from cnnfd.commands.demo import EXAMPLE

# Each study's title, and how many of its cases to learn from besides any map, as far as those are stored.
CURVES = {
    "example": ("Three stages, 21 inputs", (25, 40, 105)),
    "design": ("Three stages, 63 shape inputs", (25, 40, 70, 170)),
    "ten_stage_builds": ("Ten stages, builds over the map", (10, 20, 40, 101)),
    "ten_stage_shapes": ("Ten stages, 189 shape inputs", (12, 24, 40, 81)),
}
LABELS = {"modal": "cnnfd", "modal-0.1.0": "cnnfd 0.1.0", "scalar_gp": "Scalar Gaussian process", "podi": "PODI"}
MEASURES = {"mass_flow": "Error in mass flow, %", "efficiency": "Error in efficiency, points"}
BUDGET = 1200  # seconds


def parts(dataset: cnnfd.Dataset) -> tuple[cnnfd.Dataset, cnnfd.Dataset]:
    is_test = np.equal(dataset.cases.splits, "test")
    return dataset.take(np.flatnonzero(~is_test)), dataset.take(np.flatnonzero(is_test))


def curve(study: str, tools: dict, scratch: Path) -> dict[int, dict[str, dict]]:
    """Each tool's scores, by the number of cases."""
    whole, test = parts(cnnfd.Dataset.open(EXAMPLE / "archive.h5")) if study == "example" else split(study, scratch)
    on_map = [label for label in whole.cases.labels if label.startswith("point_")]
    others, lines = [label for label in whole.cases.labels if label not in on_map], {}
    for count in (count for count in CURVES[study][1] if count <= len(others)):
        kept, folder = [*others[:count], *on_map], scratch / f"{study}-{count}"
        if count == len(others) and study != "example":
            training = whole
        else:
            training = parts(cnnfd.merge([whole.path], keep=kept + test.cases.labels, output=folder / "all.h5"))[0]
        lines[len(kept)] = {tool: scored(tool, answer, training, test, BUDGET) for tool, answer in tools.items()}
        for tool, line in lines[len(kept)].items():
            print(f"{study}, {len(kept)} cases, {tool}: {line}", flush=True)
    return lines


def draw(curves: dict[str, dict[int, dict[str, dict]]], path: Path) -> None:
    figure, grid = plt.subplots(2, len(curves), figsize=(3.4 * len(curves), 6), layout="constrained", squeeze=False)
    for column, (study, lines) in zip(grid.T, curves.items(), strict=True):
        for axes, (measure, label) in zip(column, MEASURES.items(), strict=True):
            for tool in next(iter(lines.values())):
                errors, width = [line[tool][measure] for line in lines.values()], 3 if tool == "modal" else 1.2
                axes.loglog(list(lines), errors, "o-", linewidth=width, markersize=4, label=LABELS[tool])
            axes.set_xticks(list(lines), map(str, lines))
            axes.set_xticks([], minor=True)
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.set_ylabel(label)
            axes.grid(alpha=0.3)
        column[0].set_title(CURVES[study][0], fontsize=11)
        column[1].set_xlabel("CFD cases")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="the figure is written there, as learning-curves.png")
    parser.add_argument("--studies", nargs="+", choices=CURVES, default=list(CURVES))
    parser.add_argument("--release", metavar="PYTHON", help="also score the cnnfd 0.1.0 that this Python has")
    options = parser.parse_args()
    available = TOOLS | ({"modal-0.1.0": partial(released, options.release, "modal")} if options.release else {})
    tools = {name: available[name] for name in LABELS if name in available}
    one_core()
    curves = {study: curve(study, tools, options.scratch) for study in options.studies}
    draw(curves, options.scratch / "learning-curves.png")


if __name__ == "__main__":
    main()
