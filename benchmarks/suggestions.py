"""Whether the cases that `suggest` chooses teach more than random ones. Usage: python benchmarks/suggestions.py SCRATCH

Both start from the same few cases, choose among the rest of a study's training cases, and are scored on its test cases.
Name some studies after SCRATCH to take only those.
"""

import sys
from pathlib import Path

import numpy as np
import peers
from studies import NAMES, one_core, scores, split

import cnnfd
from cnnfd.pool import Pool
from cnnfd.surrogate.examples import MachineCases
from cnnfd.surrogate.method import Context
from cnnfd.surrogate.modal.method import Modal

START, ADDED, SEEDS = 20, (10, 30), 6
SCORED = ("mass_flow", "efficiency", "Vx")


def errors(model: cnnfd.Model, known: cnnfd.Dataset, test: cnnfd.Dataset) -> list[float]:
    """Of modal fitted to the known cases. Intervals are not needed, which saves the cross-validation."""
    encoder, examples = model.encoder, model.encoder.examples(known)
    method = Modal.fit(MachineCases(encoder.problem, examples, examples[:0], examples[:1]), Context(pool=Pool(1)))
    values = encoder.predict(method, model.read_solved(test).values, "fields").values
    fields = np.stack([value for (level, _), value in values.items() if level == "field"], axis=1)
    line = scores(peers.Answer({name: values["overall", name] for name in peers.SCALARS}, fields, True), test)
    return [line[name] for name in SCORED]


def trial(pool: cnnfd.Dataset, test: cnnfd.Dataset, seed: int, folder: Path) -> list:
    """(suggested or random, count, error)"""
    tested = test.cases.labels
    start = cnnfd.merge([pool.path], drop=tested, count=START, seed=seed, output=folder / "start.h5")
    model = cnnfd.train(start.path, output=folder / "model")
    values, is_known = model.read_solved(pool).values, model.has_seen(pool)
    model.case_table(pool.cases.labels, values).write_csv(folder / "pool.csv")
    table = cnnfd.suggest(folder / "model", candidates=folder / "pool.csv", count=max(ADDED), output=folder / "next")
    suggested = model.inputs.place_among(model.read(table).values, values)
    random = np.random.default_rng(seed).permutation(np.flatnonzero(~is_known))
    return [
        [errors(model, pool.take(np.union1d(np.flatnonzero(is_known), order[:count])), test) for count in ADDED]
        for order in (suggested, random)
    ]


def main(scratch: Path, studies: list[str]) -> None:
    one_core()
    for study in studies:
        pool, test = split(study, scratch)
        trials = np.array([trial(pool, test, seed, scratch / study / "suggestions") for seed in range(SEEDS)])
        for place, count in enumerate(ADDED):
            (suggested, random), wins = trials[:, :, place].mean(axis=0), (np.diff(trials, axis=1) > 0).sum(axis=0)[0]
            words = zip(SCORED, suggested, random, wins[place], strict=True)
            print(
                f"{study}, {START} + {count}:",
                *(f"{n} {s:.3g} against {r:.3g} (wins {w} of {SEEDS});" for n, s, r, w in words),
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or NAMES)
