"""How well training finds bad cases: 3 % of each study's training cases are spoilt at random, in four ways.

It prints how many were found, how many sound cases were set aside, and modal's test errors over those from clean data.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from studies import one_core, split

import cnnfd
from cnnfd.data.dataset import write_dataset
from cnnfd.pool import Pool
from cnnfd.surrogate.method import Context
from cnnfd.surrogate.modal.method import Modal
from cnnfd.surrogate.options import Options
from cnnfd.surrogate.plan import TrainingPlan

SHARE, SEEDS, INCHES_A_METRE = 0.03, range(20, 25), 39.37


def spoilt(dataset: cnnfd.Dataset, seed: int, path: Path) -> tuple[cnnfd.Dataset, set[str]]:
    """A copy with some bad cases, and their labels. The first case is the baseline, which stays sound."""
    random, flows, values = np.random.default_rng(seed), list(dataset.flows()), dataset.cases.values.copy()
    rows = list(random.permutation(np.arange(1, len(dataset)))[: int(SHARE * len(dataset))])
    labels = {dataset.cases.labels[row] for row in rows}
    varied = np.flatnonzero((np.ptp(values, axis=0) > 0) & np.not_equal(dataset.cases.names, "rpm"))
    signed = varied[values[:, varied].min(axis=0) < 0]
    while rows:
        row, fault = rows.pop(), random.choice(["swapped", "unit", "sign", "unconverged"])
        if fault == "swapped" and rows:
            other = rows.pop()
            flows[row], flows[other] = flows[other], flows[row]
        elif fault == "sign":
            values[row, random.choice(signed)] *= -1
        elif fault == "unconverged":  # stopped on its way from the baseline's flow
            flows[row] = flows[row] | {"fields": 0.6 * flows[row]["fields"] + 0.4 * flows[0]["fields"]}
        else:
            values[row, random.choice(varied)] *= INCHES_A_METRE
    write_dataset(path, dataset.machine, replace(dataset.cases, values=values), flows, {})
    return cnnfd.Dataset.open(path), labels


def errors(plan: TrainingPlan, test: cnnfd.Dataset) -> np.ndarray:
    """The MAE of mass flow and of efficiency."""
    method, truth = Modal.fit(plan.machine_cases, Context(pool=Pool(1))), test.quantities()
    predicted = plan.encoder.predict(method, plan.encoder.inputs.measure(test).values, "mean_only").values
    keys = [("overall", "mass_flow"), ("overall", "polytropic_efficiency")]
    return np.array([np.abs(predicted[key] - truth[key]).mean() for key in keys])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    scratch = parser.parse_args().scratch
    one_core()
    for study in ("design", "off_design", "transfer"):
        training, test = split(study, scratch)
        clean_plan = TrainingPlan.make(training, Options()).screened(Pool(1))
        clean = errors(clean_plan, test)
        print(f"{study}: {len(clean_plan.set_aside)} of {len(training)} clean cases set aside")
        for seed in SEEDS:
            dataset, bad = spoilt(training, seed, scratch / "spoilt.h5")
            unscreened = TrainingPlan.make(dataset, Options())
            screened = unscreened.screened(Pool(1))
            found = {case.case for case in screened.set_aside}
            with_screening, without = errors(screened, test) / clean, errors(unscreened, test) / clean
            print(f"  found {len(found & bad)} of {len(bad)}, and set aside {len(found - bad)} sound ones")
            print(f"    errors over clean: {with_screening.round(2)}, or unscreened {without.round(2)}", flush=True)


if __name__ == "__main__":
    main()
