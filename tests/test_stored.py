"""What every format version has written must open, whole."""

import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from conftest import ROOT
from make_stored import answers
from synthetic import build, write_archive

import cnnfd
from cnnfd.data.arrays import read_arrays
from cnnfd.files import FORMAT_VERSION

STORED = ROOT / "tests/stored"
VERSIONS = [str(version) for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_dataset_opens_and_can_be_joined(version, tmp_path):
    dataset = cnnfd.merge([STORED / version / "data.h5"], output=tmp_path / "data.h5")
    exact = [build(*inputs).exact()["polytropic_efficiency"] for inputs in dataset.cases.values]
    assert dataset.fields().shape == (12, 6, 3, 8, 8)
    assert dataset.performance()["polytropic_efficiency"].to_list() == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("kind", ["modal", "finetuned", "unet"])
@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_model_answers_as_it_did(version, kind):
    folder = STORED / version / kind
    then, now = read_arrays(folder / "answers.safetensors")[0], answers(cnnfd.Model.load(folder))
    assert now["extrapolating"].tolist() == then["extrapolating"].tolist() == [False, True]
    np.testing.assert_allclose(now["overall"], then["overall"], rtol=1e-5)
    np.testing.assert_allclose(now["fields"], then["fields"], rtol=1e-4, atol=1e-2)


def test_a_newer_format_is_refused(tmp_path, refused):
    with h5py.File(path := shutil.copy(STORED / "1/data.h5", tmp_path), "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    refused(["train", path, "-o", tmp_path / "model"], "Upgrade cnnfd")


@pytest.mark.parametrize("kind", ["modal", "finetuned", "unet"])
def test_the_names_in_a_model_file_change_only_with_its_format(kind, tmp_path):
    """Format 1 is migrated to, and today's code writes, the very names that the stored model of this format has."""
    wanted = read_arrays(STORED / VERSIONS[-1] / kind / "model.safetensors")[0].keys()
    old = cnnfd.Model.load(STORED / "1" / kind)
    replace(old, method=old.loaded_method).save(tmp_path)
    differing = read_arrays(tmp_path / "model.safetensors")[0].keys() ^ wanted
    # Format 1 kept no held-out errors, and its modal method had another design, with arrays of its own.
    differing = {name for name in differing if not name.startswith("calibration/errors/")}
    assert all(name.startswith("method/") and kind != "unet" for name in differing)
    np.testing.assert_array_equal(answers(cnnfd.Model.load(tmp_path))["overall"], answers(old)["overall"])


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_model_keeps_its_own_constants(version, monkeypatch):
    then = answers(cnnfd.Model.load(STORED / version / "modal"))["overall"]
    monkeypatch.setattr("cnnfd.surrogate.kernel.FINE_WEIGHT", 0.5)
    monkeypatch.setattr("cnnfd.surrogate.gaussian_process.FINE_WEIGHT", 0.5)
    monkeypatch.setattr("cnnfd.surrogate.inputs.FEATURE_LIMIT", 1.0)
    for name in ("KNEE", "VELOCITY_SIZE", "MODE_SIZE"):
        monkeypatch.setattr(f"cnnfd.surrogate.modal.coordinates.{name}", 0.5)
    np.testing.assert_array_equal(answers(cnnfd.Model.load(STORED / version / "modal"))["overall"], then)


def test_a_new_modal_model_has_the_names_of_the_stored_one(models):
    stored = read_arrays(STORED / VERSIONS[-1] / "modal/model.safetensors")[0]
    assert read_arrays(models / "modal/model.safetensors")[0].keys() == stored.keys()


@pytest.mark.usefixtures("three_folds")
def test_a_model_of_the_first_release_can_be_fine_tuned(tmp_path):
    cases = write_archive(tmp_path, 11, seed=7)
    data = cnnfd.preprocess(cases, machine=tmp_path / "machine.yaml", output=tmp_path / "new.h5")
    model = cnnfd.finetune(STORED / "1/modal", data.path, output=tmp_path / "tuned")
    point = {"rpm": 7700, "throttle": 0.05, "clearance.R1": 0.001}
    for name, value in build(*point.values()).exact().items():
        assert model.predict(point).performance[name][0] == pytest.approx(value, rel=5e-4)
    assert model.record["error_over_scratch"] < 1
