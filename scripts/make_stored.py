"""Writes tests/stored/VERSION: a small dataset, a model of each kind, and their answers, for later releases to open.

Run it once for each new format version. The folder of a version that has been released never changes.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import cnnfd
from cnnfd.data.arrays import write_arrays
from cnnfd.files import FORMAT_VERSION
from cnnfd.surrogate.storage import MODEL_FILE

TESTS = Path(__file__).resolve().parents[1] / "tests"
ASKED = {"rpm": [7700, 9500], "throttle": 0.05, "clearance.R1": 0.001}


def answers(model: cnnfd.Model) -> dict[str, np.ndarray]:
    prediction = model.predict(ASKED, fields=True)
    ends = prediction.performance["mass_flow", "polytropic_efficiency_low", "pressure_ratio_high"].to_numpy()
    return {"overall": ends, "fields": prediction.fields, "extrapolating": prediction.extrapolating}


def main() -> None:
    sys.path += [str(TESTS), str(TESTS.parent / "jobs/compressor")]
    from synthetic import write_archive

    (folder := TESTS / "stored" / str(FORMAT_VERSION)).mkdir(parents=True)
    # Relative paths keep this computer's out of the records.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        cnnfd.preprocess(write_archive(Path(), 24), machine="machine.yaml", output="all.h5")
        cnnfd.merge(["all.h5"], count=12, output="data.h5")
        cnnfd.train("data.h5", output="modal")
        cnnfd.finetune("modal", "all.h5", output="finetuned")
        cnnfd.train("data.h5", output="unet", method="unet", epochs=3)
        shutil.copy("data.h5", folder)
        for name in ("modal", "finetuned", "unet"):
            write_arrays(folder / name / "answers.safetensors", answers(cnnfd.Model.load(name)))
            shutil.copy(Path(name, MODEL_FILE), folder / name)


if __name__ == "__main__":
    main()
