"""Makes the studies' CFD data, a part at a time, or solves a stored case or an optimum. See docs/campaigns.md."""

import argparse
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import cnnfd
from cnnfd.aero.performance import HEADLINE
from cnnfd.data.sampling import OFFSET
from cnnfd.data.table import write_csv
from cnnfd.files import digest

JOBS = Path(__file__).resolve().parent
EXAMPLE = Path(cnnfd.__file__).with_name("example")
COMPRESSORS = {
    "off_design": "three-stage",
    "design": "three-stage",
    "third_map": "three-stage",
    "transfer": "two-stage",
    "ten_stage_builds": "ten-stage",
    "ten_stage_shapes": "ten-stage",
    "off_design_trials": "three-stage",
    "ten_stage_trials": "ten-stage",
}
EXAMPLE_STUDY = "example"  # the cases that ship in the package, which can be solved again but not extended
BITS = 15  # of each mantissa: a relative error of 1.5e-5
NOISE_CASES = 3
REPEATS = {"longer": ["--longer"], "other guess": ["--guess", "nominal"]}


@dataclass(frozen=True)
class Study:
    name: str
    python: str
    scratch: Path
    workers: int

    @property
    def folder(self) -> Path:
        return JOBS / "studies" / self.name

    def planned(self) -> pl.DataFrame:
        """Every case's inputs, as text. A plan is drawn once, since another SciPy might draw other cases."""
        if self.name == EXAMPLE_STUDY:
            cases = self.stored().cases
            inputs = pl.DataFrame(cases.values, cases.names, orient="row")
            return inputs.select(pl.Series("case", cases.labels), pl.all().cast(pl.String))
        tables = []
        for plan in sorted(self.folder.glob("plan-*.yaml"), key=lambda path: ("added" in path.stem, path.stem)):
            table = plan.with_suffix(".csv")
            if not table.exists():
                drawn = cnnfd.sample(plan, output=self.scratch / table.name, overwrite=True)
                write_csv(table, self._on_schedule(drawn))
            tables.append(pl.read_csv(table, infer_schema=False))
        return pl.concat(tables, how="diagonal")

    def stored(self) -> cnnfd.Dataset:
        if self.name == EXAMPLE_STUDY:
            return cnnfd.Dataset.open(EXAMPLE / "archive.h5")
        return cnnfd.merge([self.folder / "data"], output=self.scratch / "stored.h5", overwrite=True)

    def extend(self, size: int, prefix: str) -> bool:
        """Adds a part of up to `size` cases whose labels start with `prefix`. Gives False if there are none left.

        The part's record is written last, and says that it is whole.
        """
        records = sorted(self.folder.glob("record/*.csv"))
        done = [label for record in records for label in pl.read_csv(record, infer_schema=False)["case"]]
        cases = self.planned().filter(~pl.col("case").is_in(done), pl.col("case").str.starts_with(prefix)).head(size)
        name = f"{len(records) + 1:03}"
        if cases.is_empty():
            return False
        dataset = self.solve(cases, name)
        os.chdir(self.scratch / name)  # so that the part's own record names no path of this computer
        part = cnnfd.merge([dataset.path.name], output=f"{name}.h5", bits=BITS)
        (self.folder / "data").mkdir(exist_ok=True)
        (self.folder / "data" / part.path.name).write_bytes(part.path.read_bytes())
        write_csv(self.folder / "record" / f"{name}.csv", self._record(cases, dataset, name))
        self.list_failed()
        return True

    def list_failed(self) -> None:
        """Writes the cases that have no solution as `simulate` does, for `train --failed`."""
        records = [pl.read_csv(path, infer_schema=False) for path in sorted(self.folder.glob("record/*.csv"))]
        failed = pl.concat(record.select("case", cause="failure") for record in records).drop_nulls()
        if len(failed):
            write_csv(self.folder / "failed.csv", failed.join(self.planned(), on="case", maintain_order="left"))

    def solve(self, cases: pl.DataFrame, name: str, options: list[str] | None = None) -> cnnfd.Dataset:
        folder, compressor = self.scratch / name, COMPRESSORS.get(self.name, EXAMPLE_STUDY)
        write_csv(folder / "planned.csv", cases)
        solver = [self.python, "-B", str(JOBS / "compressor" / "solve.py"), compressor, "{inputs}", "{file}"]
        solver += ["--library", str(self.scratch.parent / "library"), *(options or [])]
        limits = {"timeout": 3600, "retries": 0, "workers": self.workers, "max_failed": len(cases)}
        cnnfd.simulate(folder / "planned.csv", command=shlex.join(solver), output=folder, **limits)
        machine = EXAMPLE / "machine.yaml" if self.name == EXAMPLE_STUDY else JOBS / "compressor" / f"{compressor}.yaml"
        return cnnfd.preprocess(folder / "cases.csv", machine=machine, output=folder / "data.h5")

    def again(self, labels: list[str], how: str) -> pl.DataFrame:
        """How far a new solution of each case is from the stored one."""
        stored = self.stored()
        if unknown := set(labels) - set(stored.cases.labels):
            sys.exit(f"{self.name} has no solved case {', '.join(unknown)}")
        cases = self.planned().filter(pl.col("case").is_in(labels))
        new = self.solve(cases, how.replace(" ", "-"), REPEATS.get(how))
        old = stored.take([stored.cases.labels.index(label) for label in new.cases.labels])
        after, before = new.performance(), old.performance()
        return pl.DataFrame(
            {
                "case": new.cases.labels,
                "repeat": how,
                "steps": after["note.steps"],
                "mass_flow_percent": 100 * (after["mass_flow"] / before["mass_flow"] - 1),
                "efficiency_points": 100 * (after["polytropic_efficiency"] - before["polytropic_efficiency"]),
                "Vx_rms": np.sqrt(((new.fields() - old.fields())[:, 2] ** 2).mean(axis=(1, 2, 3), dtype=float)),
            }
        ).with_columns(pl.col(pl.Float64).round(4))

    def confirm(self, optimum: Path) -> pl.DataFrame:
        """CFD of the cases in a folder that `optimise` wrote, beside its predictions and the stored baseline."""
        cases, predicted = (
            pl.read_csv(optimum / "cases.csv", infer_schema=False),
            pl.read_csv(optimum / "performance.csv"),
        )
        solved, baseline = (
            self.solve(cases, f"optimum-{digest(cases.write_csv())[:8]}").performance(),
            self.stored().performance().filter(case="baseline"),
        )
        lines = [
            {"quantity": name, "baseline": baseline[name][0], "cfd": solved[name][row]}
            | {
                word: predicted[name + end][row]
                for word, end in (("predicted", ""), ("low", "_low"), ("high", "_high"))
            }
            for row in range(len(cases))
            for name in HEADLINE
        ]
        return pl.DataFrame(lines)

    def measure_noise(self) -> None:
        if not (self.folder / "noise.csv").exists():
            labels = self.stored().cases.labels
            chosen = [labels[len(labels) * (2 * step + 1) // (2 * NOISE_CASES)] for step in range(NOISE_CASES)]
            write_csv(self.folder / "noise.csv", pl.concat([self.again(chosen, how) for how in REPEATS]))

    def _on_schedule(self, cases: pl.DataFrame) -> pl.DataFrame:
        """Turns each offset.NAME column into NAME, by adding the study's schedule at the case's speed."""
        for column in [name for name in cases.columns if name.startswith(OFFSET)]:
            schedule, vane = pl.read_csv(self.folder / "schedule.csv"), column.removeprefix(OFFSET)
            setting = np.interp(cases["rpm"], schedule["corrected_rpm"], schedule[vane]) + cases[column].to_numpy()
            cases = cases.with_columns(pl.Series(column, setting.round(4))).rename({column: vane})
        return cases

    def _record(self, cases: pl.DataFrame, dataset: cnnfd.Dataset, name: str) -> pl.DataFrame:
        """Every case's convergence or the cause of its failure, whose log is kept."""
        causes = {label: cause.rpartition("cgns: ")[2] for label, cause in dataset.record["set_aside"].items()}
        for failure in pl.read_csv(self.scratch / name / "failed.csv", infer_schema=False).to_dicts():
            causes[failure["case"]] = failure["cause"]
            (self.folder / "failed").mkdir(exist_ok=True)
            log = (self.scratch / name / failure["log"]).read_text().replace(f"{JOBS}{os.sep}", "")
            log = re.sub(r"\S*/site-packages/", "", log)  # this computer's paths are no part of the data
            (self.folder / "failed" / f"{failure['case']}.txt").write_text(log)
        notes = pl.DataFrame({"case": dataset.cases.labels} | dataset.cases.notes)
        record = cases.select("case").join(notes, on="case", how="left", maintain_order="left")
        record = record.with_columns(
            failure=pl.Series([causes.get(label) for label in record["case"]], dtype=pl.String)
        )
        return record.rename(lambda column: column.removeprefix("note."))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "studies", nargs="*", default=list(COMPRESSORS), help=f"from {', '.join(COMPRESSORS)}, or {EXAMPLE_STUDY}"
    )
    parser.add_argument("--python", required=True, help="the Python that has ember")
    parser.add_argument("--scratch", type=Path, default=Path("campaign"), help="a folder for the solutions")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--part-size", type=int, default=20, help="cases in each stored part")
    parser.add_argument("--only", default="", metavar="PREFIX", help="solve only the cases whose labels start so")
    parser.add_argument("--again", metavar="CASE", help="solve this stored case, and print how it differs")
    parser.add_argument("--confirm", type=Path, metavar="FOLDER", help="solve the optimum that is in this folder")
    options = parser.parse_args()
    if unknown := set(options.studies) - {*COMPRESSORS, EXAMPLE_STUDY}:
        parser.error(f"there is no study {', '.join(unknown)}")
    if EXAMPLE_STUDY in options.studies and not (options.again or options.confirm):
        parser.error("the example is complete: give --again or --confirm")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    python = str(Path(options.python).absolute()) if os.sep in options.python else options.python
    scratch = options.scratch.resolve()
    for study in (Study(name, python, scratch / name, options.workers) for name in options.studies):
        if options.again:
            print(study.again([options.again], "again"))
        elif options.confirm:
            print(study.confirm(options.confirm))
        else:
            while study.extend(options.part_size, options.only):
                pass
            if not options.only:
                study.measure_noise()


if __name__ == "__main__":
    main()
