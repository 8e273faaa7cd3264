"""A damaged model or dataset is refused by name, and never gives other numbers."""

import shutil

import h5py
import numpy as np
import pytest
from conftest import ROOT

import cnnfd
from cnnfd.data.arrays import read_arrays, write_arrays

STORED = ROOT / "tests/stored/1"


def zero(path, start, count):
    content = bytearray(path.read_bytes())
    content[start : start + count] = bytes(len(content[start : start + count]))
    path.write_bytes(content)


@pytest.mark.parametrize("count", [8, 4096, 40_000])
@pytest.mark.parametrize("kind", ["modal", "unet"])
def test_a_released_model_with_a_zeroed_tail_is_refused(tmp_path, refused, kind, count):
    path = shutil.copytree(STORED / kind, tmp_path / "model") / "model.safetensors"
    zero(path, path.stat().st_size - count, count)
    refused(["inspect", tmp_path / "model"], "model.safetensors: it is damaged")


def test_a_changed_bit_anywhere_in_a_model_is_refused(tmp_path):
    write_arrays(path := tmp_path / "model.safetensors", *read_arrays(STORED / "modal/model.safetensors"))
    assert cnnfd.Model.load(tmp_path).machine.row_names == ["R1", "S1"]
    whole = path.read_bytes()
    for place in [whole.index(b"1005.0") + 2, *np.random.default_rng(0).integers(len(whole), size=100)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(cnnfd.InputError, match="it is damaged"):
            cnnfd.Model.load(tmp_path)


def numbers(path):
    dataset = cnnfd.Dataset.open(path)
    arrays = (dataset.fields(), dataset.cases.values, dataset.integrals, dataset.annulus.edges)
    return [array.tobytes() for array in arrays], dataset.cases.labels, dataset.machine.model_dump()


@pytest.mark.parametrize("is_released", [True, False])
def test_a_dataset_with_a_zeroed_block_or_tail_is_refused_or_unharmed(tmp_path, is_released):
    path = tmp_path / "data.h5"
    if is_released:
        shutil.copy(STORED / "data.h5", path)
    else:
        cnnfd.merge(STORED / "data.h5", output=path)
    whole, expected, refusals = path.read_bytes(), numbers(path), 0
    for start in range(0, len(whole), 4096):
        for count in (4096, len(whole)):
            path.write_bytes(whole)
            zero(path, start, count)
            try:
                assert numbers(path) == expected
            except cnnfd.InputError:
                refusals += 1
    assert refusals > 20


@pytest.mark.parametrize("name", ["fields", "inputs", "integrals", "edges", "machine"])
def test_a_changed_bit_in_a_dataset_is_refused(tmp_path, name):
    path = cnnfd.merge(STORED / "data.h5", output=tmp_path / "data.h5").path
    with h5py.File(path) as file:
        stored = b"05.0" if name == "machine" else file[name][0].tobytes()
    content = bytearray(path.read_bytes())
    content[content.index(stored)] ^= 1
    path.write_bytes(content)
    with pytest.raises(cnnfd.InputError, match="it is damaged"):
        numbers(path)
