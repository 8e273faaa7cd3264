"""Seeded damage to every kind of file that we parse. Each is read or refused, in bounded memory."""

import re
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
from conftest import ROOT, finished
from layouts import write_layout
from synthetic import Synthetic

import cnnfd
from cnnfd.aero.machine import Machine
from cnnfd.cfd.extraction import extract
from cnnfd.data.cases import cases_of
from cnnfd.data.table import read_table
from cnnfd.data.yaml_file import read_yaml

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MOST_BYTES = 100e6
STAGE = Synthetic()
SMALL = STAGE.zones((11, 3, 5))
MACHINE = Machine.model_validate(STAGE.machine())
SCRAPS = [*"\n\r\0\t\"',;.:-[]{}#&*!%é ", "", "0", "-1", "1e999", "nan", "1e-320", "9" * 30, "null", "[Data]", "a"]
INTEGERS = [0, -1, 1, 2, 3, 20, 22, 23, 255, 10**6, 2**31 - 1, -(2**31)]


def survives(damage, use, rounds=30, fewest_refusals=1):
    """Both outcomes must occur, or the damage would be testing nothing."""
    use()
    refusals = 0
    tracemalloc.start()
    try:
        for seed in range(rounds):
            damage(np.random.default_rng(seed))
            try:
                use()
            except cnnfd.InputError:
                refusals += 1
            assert tracemalloc.get_traced_memory()[1] < MOST_BYTES, f"seed {seed}"
    finally:
        tracemalloc.stop()
    assert fewest_refusals <= refusals < rounds


def words_of(path):
    words = re.findall(r"[\w.+-]+|\W", path.read_text(encoding="utf-8"))

    def damage(random):
        changed = list(words)
        # Half of the damage is near the top, where the names are.
        for place in random.integers(random.choice([min(40, len(words)), len(words)]), size=random.integers(1, 3)):
            changed[place] = random.choice([*SCRAPS, *random.choice(words, 10), changed[place] * 2])
        path.write_text("".join(changed), encoding="utf-8")

    return damage


def bytes_of(path, count):
    whole = np.frombuffer(path.read_bytes(), np.uint8)

    def damage(random):
        changed = whole.copy()
        changed[random.integers(len(whole), size=count)] = random.choice([0, 255, 70, 57, 127], count)
        path.write_bytes(changed.tobytes())

    return damage


def integers_of(path):
    """The sizes, ranges, element codes and connectivity of a CGNS file."""
    whole, names = path.read_bytes(), []
    with h5py.File(path) as file:
        file.visititems(lambda name, item: names.append(name) if getattr(item, "dtype", None) == np.int32 else None)

    def damage(random):
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            values = (stored := file[random.choice(names)])[()]
            values.flat[random.integers(values.size)] = random.choice(INTEGERS)
            stored[()] = values

    return damage


def flow_of(path):
    def use():
        assert np.isfinite(extract(path, MACHINE, STAGE.rpm).fields).all()

    return use


@pytest.mark.parametrize("layout", ["structured", "hexahedra", "mixed", "old mixed", "polyhedra", "old parents"])
def test_cgns_structure(tmp_path, layout):
    path = write_layout(tmp_path / "a.cgns", SMALL, layout)
    survives(integers_of(path), flow_of(path))


@pytest.mark.skipif(not shutil.which("cgnsconvert"), reason="cgnsconvert is not installed")
@pytest.mark.parametrize("layout", ["structured", "old mixed", "polyhedra"])
def test_adf(tmp_path, layout):
    finished("cgnsconvert", "-a", write_layout(tmp_path / "a.cgns", SMALL, layout), path := tmp_path / "a.adf")
    survives(bytes_of(path, 12), flow_of(path), rounds=80, fewest_refusals=6)


def test_points(tmp_path):
    lines = []
    for plane, (row, along) in enumerate([(0, 0.1), (0, 0.9), (1, 0.9)]):
        span, pitch = np.meshgrid(np.linspace(0, 1, 4), np.linspace(0, 1, 7))
        arrays = STAGE.zone(row, STAGE.place(row, along + 0 * span, span, pitch))
        points = np.stack([values.ravel() for values in arrays.values()], axis=1)
        lines += ["[Name]", f"plane{plane}", "[Data]", ",".join(arrays), *(",".join(map(str, p)) for p in points)]
    (path := tmp_path / "a.csv").write_text("\n".join(lines))
    survives(words_of(path), flow_of(path))


@pytest.mark.parametrize("delimiter", ",;")
def test_case_table(archive, tmp_path, delimiter):
    (path := tmp_path / "a.csv").write_text((archive / "cases.csv").read_text().replace(",", delimiter))

    def use():
        assert np.isfinite(cases_of(read_table(path, "case"), MACHINE).values).all()

    survives(words_of(path), use)


def test_machine_file(tmp_path):
    path = shutil.copy(ROOT / "jobs/compressor/two-stage.yaml", tmp_path / "a.yaml")
    survives(words_of(path), lambda: read_yaml(path, Machine).fluid)


def test_sampling_plan(tmp_path):
    path = shutil.copy(ROOT / "jobs/studies/transfer/plan-maps.yaml", tmp_path / "a.yaml")
    survives(words_of(path), lambda: cnnfd.sample(path, output=tmp_path / "a.csv", overwrite=True))


def test_job_file(archive, tmp_path):
    (path := tmp_path / "a.yaml").write_text(f"""steps:
  - {{job: merge, data: "{archive}/data.h5", sweep: {{count: [12, 20]}}, output: "few-{{count}}.h5"}}
  - {{job: train, name: fit, data: few-12.h5, output: model, resources: {{time: 5}}}}  # the smaller one
""")
    survives(words_of(path), lambda: cnnfd.run(path, output=tmp_path / "out", dry_run=True))


def test_aliases_cannot_multiply_a_small_file(tmp_path):
    nest = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(12)]
    (path := tmp_path / "a.yaml").write_text("\n".join(["job: train", "output: m", "a0: &a0 x", *nest, "data: *a12"]))
    with pytest.raises(cnnfd.InputError, match="aliases"):
        cnnfd.run(path, dry_run=True)
