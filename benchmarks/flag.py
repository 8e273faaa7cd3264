"""How often the `extrapolating` flag marks ordinary cases, and those with one input 25 % outside its range.

Usage: python benchmarks/flag.py SCRATCH. No test case is used. The ten-stage studies are judged on their plans alone,
with random slopes in place of a method's.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import yaml

import cnnfd
from cnnfd.aero.similarity import STANDARD_INLET
from cnnfd.commands.demo import EXAMPLE
from cnnfd.data.cases import EXIT_FLOW, INLET
from cnnfd.data.roles import Role
from cnnfd.data.sampling import Space
from cnnfd.pool import Pool
from cnnfd.surrogate.encoder import Encoder
from cnnfd.surrogate.envelope import Envelope
from cnnfd.surrogate.examples import MachineCases
from cnnfd.surrogate.inputs import FEATURE_LIMIT, LINE_REACH, Inputs
from cnnfd.surrogate.limit_line import LimitLine, Status
from cnnfd.surrogate.method import Context
from cnnfd.surrogate.registry import method_class
from cnnfd.surrogate.trends import trend_slopes

STUDIES = Path(__file__).resolve().parents[1] / "jobs/studies"
BUILDS, REPEATS, ORDINARY = (20, 25, 40, 80, 120), 6, 500
TEN_STAGE_TRENDS = 2 + 2 * 21
Fitted = tuple[Inputs, np.ndarray, np.ndarray]  # the inputs, the training cases' values, and the slopes
Trial = tuple[Fitted, np.ndarray]  # with ordinary cases (case, input)


def rates(fitted: Fitted, ordinary: np.ndarray, random: np.random.Generator) -> list[float]:
    """The shares flagged: of ordinary cases, and with one input outside the sample's range, or outside the plan's."""
    inputs, seen, slopes = fitted
    rows = [role.row for role, learnt in zip(inputs.roles, inputs.learnt, strict=True) if learnt]
    envelope = Envelope.fit(inputs.scaled(seen), inputs.is_operating[inputs.learnt], rows, slopes)

    def flagged(values: np.ndarray) -> float:
        is_flagged = envelope.flagged_inputs(inputs, values).any(axis=1)
        if (along := inputs.throttle) is not None:  # in every study, a higher throttle is nearer stall
            line = LimitLine.of(inputs, seen, along, lambda probes: {EXIT_FLOW: -probes[:, along]})
            is_flagged |= line.status(inputs.corrected_speed(values), values[:, along]) != Status.OK
        return is_flagged.mean()

    shares = [flagged(ordinary)]
    for cases in (seen, np.vstack([seen, ordinary])):
        ends = np.stack([cases.min(axis=0), cases.max(axis=0)]) + np.outer([-0.25, 0.25], np.ptp(cases, axis=0))
        moved = ordinary[random.integers(len(ordinary), size=ORDINARY)]
        columns = random.choice(np.flatnonzero(inputs.learnt), ORDINARY)
        moved[np.arange(ORDINARY), columns] = ends[random.integers(2, size=ORDINARY), columns]
        shares.append(flagged(moved))
    return shares


def solved(dataset: cnnfd.Dataset, builds: str, always: str, count: int, random: np.random.Generator) -> Trial | None:
    """Trains on `count` of the cases whose labels match `builds`, and on all that match `always`."""
    labels, splits = dataset.cases.labels, dataset.cases.splits
    fixed = [row for row, label in enumerate(labels) if re.fullmatch(always, label)]
    pool = [row for row, label in enumerate(labels) if re.fullmatch(builds, label) and splits[row] != "test"]
    if len(pool) < count + 20:
        return None
    chosen, others = np.split(random.permutation(pool), [count - 1])  # the baseline is one of the builds
    training = dataset.take([*fixed, *chosen])
    inputs = Inputs.of(training, [], exit_flow=False)
    encoder, seen = Encoder.of(training, inputs), inputs.measure(training).values
    examples = encoder.examples(training)
    cases = MachineCases(encoder.problem, examples, examples[:0], examples[[0]])
    method = method_class("modal").fit(cases, Context(pool=Pool(1)))
    ordinary = inputs.measure(dataset.take(others)).values
    if len(fixed) > 1:  # the other builds, anywhere on the baseline's map
        points = seen[random.integers(len(fixed), size=ORDINARY)]
        ordinary = np.where(inputs.is_operating, points, ordinary[random.integers(len(ordinary), size=ORDINARY)])
    return (inputs, seen, trend_slopes(encoder, method, seen)), ordinary


def drawn(plan: str, count: int, random: np.random.Generator) -> pl.DataFrame:
    """Cases of a ten-stage plan with a new seed, and with any vanes on their schedule."""
    given = yaml.safe_load((STUDIES / f"{plan}.yaml").read_bytes())
    # Part of a Latin hypercube fills the ranges no better than random cases do, and a whole one would flatter the flag.
    drawing = {"count": count, "method": "random", "seed": int(random.integers(100, 10**6))}
    space = Space.model_validate(drawing | {"inputs": given["inputs"]})
    table = space.draws("case").drop("case")
    schedule = pl.read_csv(STUDIES / "ten_stage_builds/schedule.csv")
    for name in schedule.columns[1:]:
        if f"offset.{name}" in table.columns:
            setting = np.interp(table["rpm"], schedule["corrected_rpm"], schedule[name]) + table[f"offset.{name}"]
            table = table.drop(f"offset.{name}").with_columns(setting.alias(name))
    return table.head(count)


def planned(plan: str, others: str, count: int, random: np.random.Generator) -> Trial:
    """Trains on `count` cases of one plan and on its study's map, if any. Ordinary cases are from another plan."""
    table = drawn(plan, count, random)
    if (path := (STUDIES / plan).with_name("plan-map.csv")).exists():
        table = pl.concat([table, pl.read_csv(path).select(table.columns).cast(pl.Float64)])
    names = [*table.columns, *INLET]
    seen, ordinary = (
        np.hstack([cases.select(table.columns).to_numpy(), np.tile(STANDARD_INLET, (len(cases), 1))])
        for cases in (table, drawn(others, ORDINARY, random))
    )
    low, high = seen.min(axis=0), seen.max(axis=0)
    roles = [role_of(name) for name in names]
    constants = np.array(FEATURE_LIMIT), np.array(LINE_REACH)
    inputs = Inputs(names, [], seen[0], low, high, high > low, np.ones(2), roles, *constants)
    return (inputs, seen, random.normal(size=(len(inputs.features), TEN_STAGE_TRENDS))), ordinary


def role_of(name: str) -> Role:
    quantity, *place = name.split(".")
    if place:
        return Role("scheduled_vane" if quantity == "stagger" else "build", place[0])
    return Role("valve" if name == "throttle" else "operating")


def trials(scratch: Path, count: int, random: np.random.Generator) -> Iterator[tuple[str, Trial | None]]:
    design, off_design = (cnnfd.Dataset.open(scratch / f"{name}.h5") for name in ("design", "off_design"))
    yield "example", solved(cnnfd.Dataset.open(EXAMPLE / "archive.h5"), r"case_\d+", "baseline", count, random)
    yield "design", solved(design, r"geometry_\d+[1-46-9]", "baseline", count, random)
    yield "off design", solved(off_design, r"build_\d+", "baseline.*", count, random)
    yield "ten-stage builds", planned("ten_stage_builds/plan-builds", "ten_stage_builds/plan-test", count, random)
    yield "ten-stage shapes", planned("ten_stage_shapes/plan-geometries", "ten_stage_shapes/plan-test", count, random)


def main(scratch: Path) -> None:
    for name in ("design", "off_design"):
        cnnfd.merge([STUDIES / name / "data"], output=scratch / f"{name}.h5")
    print("Flagged: ordinary cases; one input outside the sample's range; one outside the plan's")
    for count in BUILDS:
        found: dict[str, list[list[float]]] = {}
        for seed in range(REPEATS):
            random = np.random.default_rng([count, seed])
            for name, trial in trials(scratch, count, random):
                if trial:
                    found.setdefault(name, []).append(rates(*trial, random))
        for name, shares in found.items():
            words = "; ".join(f"{share:.1%}" for share in np.mean(shares, axis=0))
            print(f"{name}, {count} builds: {words} (at worst {np.max(shares, axis=0)[0]:.1%} of ordinary cases)")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
