"""Parallel efficiency of pre-processing under MPI. Run benchmarks/preprocess.py first, with the same SCRATCH."""

import shutil
import sys
from pathlib import Path

from measure import CNNFD, measured

CASES = 120


def main(scratch: Path) -> None:
    table, output, seconds = scratch / "cases.csv", scratch / "data.h5", []
    table.write_text("case,file,rpm\n" + "".join(f"{n},stream-first.cgns,{8000 + n / 100}\n" for n in range(CASES)))
    job = ["preprocess", table, "--machine", scratch / "machine.yaml", "-o", output, "--workers", 1]
    for ranks in (1, 2):
        output.unlink(missing_ok=True)
        seconds.append(measured(shutil.which("mpiexec"), "-n", ranks, *CNNFD, *job, watch=False).seconds)
    print(
        f"{CASES} cases: {seconds[0]:.1f} s on one rank, {seconds[1]:.1f} s on two, efficiency "
        f"{seconds[0] / (2 * seconds[1]):.0%}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
