"""Cross-validated coverage and width of the 90 % intervals, pooled over the studies' training cases.

Usage: python benchmarks/intervals.py SCRATCH, after benchmarks/studies.py has left its modal models there.
"""

import sys
from pathlib import Path

import numpy as np
from studies import NAMES, split

import cnnfd
from cnnfd.aero.performance import HEADLINE
from cnnfd.studies.evaluation import Evaluation

SCORED = [("overall", name) for name in HEADLINE] + [("field", "Vx")]


def show(name: str, count: int, lines: np.ndarray) -> None:
    words = (f"{key[1]} {covered:.0%}, {width:.1f} MAE" for key, (covered, width) in zip(SCORED, lines, strict=True))
    print(f"{name}, {count} cases:", "; ".join(words), flush=True)


def main(scratch: Path) -> None:
    counts, results = [], []
    for study in NAMES:
        training = split(study, scratch)[0]
        evaluation = Evaluation.of(cnnfd.Model.load(scratch / study / "modal"), training, lambda *_: None)
        lines = [evaluation.score(*key) for key in SCORED]
        counts.append(len(evaluation.errors))
        results.append(np.array([(line["coverage"], line["half_width"] / line["mae"]) for line in lines]))
        show(study, counts[-1], results[-1])
    show("pooled", sum(counts), np.average(results, axis=0, weights=counts))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
