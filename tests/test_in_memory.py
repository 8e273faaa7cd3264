"""Every study takes values in memory, writes nothing without an output, and gives the numbers that files give."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

import cnnfd

pytestmark = pytest.mark.usefixtures("three_folds")

BUILDS = pl.DataFrame({"build": ["baseline", "worn", "unmeasured"], "clearance.R1": [0.001, 0.0014, None]})
POINTS = pl.DataFrame({"point": ["design", "slow"], "rpm": [7800, 7400], "pressure_ratio": [1.175, None]})
POINTS = POINTS.with_columns(throttle=pl.Series([None, -0.05]))
CASES = pl.DataFrame({"case": ["a", "b"], "rpm": [7750, 7410], "throttle": [0.01, -0.05], "clearance.R1": 0.0011})
SCHEDULE = pl.DataFrame({"corrected_rpm": [8200, 7000], "offset.clearance.R1": [1e-5, 0]})
TOLERANCES = {"count": 100, "inputs": {"clearance.R1": {"mean": 0.001, "deviation": 1e-4}}}
LIMITS = {"limits": [{"quantity": "polytropic_efficiency", "point": "slow", "min_change": "-0.1 pt"}]}
GOAL = {"maximise": "polytropic_efficiency", "vary": {"clearance": [0.0008, 0.0012]}}
STUDIES = [
    ("predict", {"cases": CASES}),
    ("fleet", {"builds": BUILDS, "points": POINTS, "schedule": SCHEDULE, "limits": LIMITS}),
    ("fleet", {"builds": TOLERANCES, "points": {"speed_lines": [{"rpm": 7800, "throttle": [0, 0.1], "points": 3}]}}),
    ("sensitivity", {"points": POINTS[:1], "tolerances": TOLERANCES, "samples": 16}),
    ("tolerance", {"tolerances": TOLERANCES, "limits": LIMITS, "points": POINTS, "target_yield": 0.9}),
    ("optimise", {"goal": GOAL, "points": POINTS}),
    ("suggest", {"candidates": CASES, "count": 1}),
    ("suggest", {"candidates": {"count": 20, "inputs": {"rpm": [7400, 8000], "throttle": 0, "clearance.R1": 1e-3}}}),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(models):
    return cnnfd.Model.load(models / "modal")


def as_file(name, value):
    if isinstance(value, pl.DataFrame):
        value.write_csv(f"{name}.csv")
        return f"{name}.csv"
    if isinstance(value, dict):
        Path(f"{name}.yaml").write_text(yaml.safe_dump(value))
        return f"{name}.yaml"
    return value


def assert_same(found, expected):
    if isinstance(found, pl.DataFrame | pl.LazyFrame):
        assert_frame_equal(found, expected, check_exact=True)
    elif isinstance(found, tuple):
        for name in set(found._fields) - {"basis"}:  # that names the file
            assert_same(getattr(found, name), getattr(expected, name))
    else:
        assert found == expected


@pytest.mark.parametrize(("name", "options"), STUDIES, ids=[name for name, _ in STUDIES])
def test_memory_and_files_give_the_same_results(models, model, name, options):
    study = getattr(cnnfd, name)
    in_memory = study(model, **options)
    assert list(Path().iterdir()) == []
    files = {key: as_file(key, value) for key, value in options.items()}
    assert_same(in_memory, study(models / "modal", **files, output="files"))


def test_a_dataset_in_memory_is_evaluated_as_its_file_is(archive):
    data = cnnfd.merge(archive / "data.h5", test="case2?", output="data.h5")
    model = cnnfd.train("data.h5", output="model", workers=1)
    before = set(Path().rglob("*"))
    in_memory = cnnfd.evaluate(model, data)
    assert set(Path().rglob("*")) == before
    assert_same(in_memory.metrics, cnnfd.evaluate("model", "data.h5", output="scores").metrics)
    assert len(cnnfd.evaluate(model, data.take(range(22, 30)), output="some").errors) == 8


def test_an_output_records_what_was_in_memory(model):
    def record(builds):
        cnnfd.fleet(model, builds=builds, points=POINTS, limits=LIMITS, output="out")
        return json.loads(Path("out/cnnfd.json").read_text())["fleet"]

    first, second = record(BUILDS), record(BUILDS[:2])
    assert first["inputs"] == [] and first["settings"]["model"] == {"in_memory": "Model", "digest": model.identity}
    assert first["settings"]["limits"] == {"in_memory": "dict", "content": LIMITS}
    assert first["settings"]["builds"] != second["settings"]["builds"]
    assert first["settings"]["points"] == second["settings"]["points"]


@pytest.mark.parametrize("method", ["modal", "unet"])
def test_a_model_in_memory_can_be_sent_to_other_processes(models, method):
    model = cnnfd.Model.load(models / method)
    expected = model.predict(CASES).performance
    assert_same(pickle.loads(pickle.dumps(model)).predict(CASES).performance, expected)


def performance(model, builds, points=POINTS):
    return cnnfd.fleet(model, builds=builds, points=points, changes=True).performance


def test_a_table_may_be_columns_rows_or_a_lazy_frame(model):
    expected = performance(model, BUILDS)
    rows = [{name: value for name, value in row.items() if value is not None} for row in POINTS.to_dicts()]
    assert_same(performance(model, BUILDS.to_dict(as_series=False), rows), expected)
    assert_same(performance(model, BUILDS.rename({"build": "case"}).lazy(), POINTS.to_dict()), expected)
    mixed = performance(model, {"clearance.R1": 0.001}, {"rpm": 7800, "offset.throttle": [0, 0.05], "throttle": 0})
    assert mixed.collect()["build", "point", "throttle"].rows() == [("1", "1", 0), ("1", "2", 0.05)]


def test_a_pandas_frame_keeps_the_labels_in_its_index(model):
    pandas = pytest.importorskip("pandas")
    builds = pandas.DataFrame(BUILDS.to_dict(as_series=False))
    for frame in (builds, builds.set_index("build"), builds.set_index("build").rename_axis(None)):
        assert_same(performance(model, frame), performance(model, BUILDS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"builds": np.zeros((2, 1))}, "fleet: 'builds' cannot be of the type ndarray.* a frame or a mapping"),
        ({"builds": [[0.001]]}, "the builds: this list has no column names"),
        ({"builds": {"build": ["a", "b"], "clearance.R1": [1, 2, 3]}}, "the builds: its columns differ in length"),
        ({"builds": {"clearence.R1": 0.001}}, "the builds: the model has no input.*Did you mean 'clearance.R1'"),
        ({"builds": {"inputs": {"clearance.R1": [0.001, 0.002]}}}, "the builds: the key 'count' is missing"),
        ({"schedule": {"offset.throttle": [0, 0.1]}}, "the schedule: there is no column 'corrected_rpm'"),
        ({"limits": BUILDS}, "'limits' cannot be of the type DataFrame"),
        ({"limits": {"limits": [{"quantity": "mass_flow", "mn": 2}]}}, "the limits: 'mn' is not a key.*mean 'min'"),
        ({"model": {}}, "'model' cannot be of the type dict.*a Model"),
    ],
)
def test_a_wrong_value_is_refused_by_name(model, options, message):
    with pytest.raises(cnnfd.InputError, match=message):
        cnnfd.fleet(**{"model": model, "builds": BUILDS, "points": POINTS} | options)


def test_what_needs_files_asks_for_an_output(model, monkeypatch):
    with pytest.raises(cnnfd.InputError, match=r"need 'output'.*fields=True"):
        cnnfd.predict(model, CASES, fields=True)
    monkeypatch.setattr("cnnfd.capacity.memory_limit", lambda: 100)
    with pytest.raises(cnnfd.InputError, match=r"would not fit in memory\. Give 'output'"):
        cnnfd.fleet(model, builds=BUILDS, points=POINTS)
