"""What each input is comes from the solutions or from the user, and never from the spelling of its name."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, use_three_folds
from mean_line_compressor import RPM, machine, solved
from synthetic import Synthetic, build, write_machine

import cnnfd
from cnnfd.data.dataset import write_dataset
from cnnfd.data.roles import find_roles
from cnnfd.surrogate.inputs import Inputs
from cnnfd.surrogate.suitability import groups_of

pytestmark = pytest.mark.usefixtures("three_folds")

MISLEADING = ["valve", "inlet_flow_angle", "back_pressure", "exit_mass", "tip_gap", "throttle", "mdot", "p_out", "x"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(dataset, path, columns):
    """The dataset's solutions with other input columns."""
    cases = replace(dataset.cases, names=list(columns), values=np.column_stack(list(columns.values())))
    write_dataset(Path(path), dataset.machine, cases, dataset.flows(), {})
    return path


def columns_of(dataset):
    return dict(zip(dataset.cases.names, dataset.cases.values.T, strict=True))


def roles(columns, line):
    return {name: str(role) for name, role in find_roles(columns, line, {}).items()}


def some(rans, count):
    return rans.take([row for row, split in enumerate(rans.cases.splits) if split != "test"][:count])


def answers(dataset, names, label):
    """A fleet's numbers, flags and statuses, from a model whose inputs have these new names."""
    columns = {names.get(name, name): values for name, values in columns_of(dataset).items()}
    model = cnnfd.train(stored(dataset, f"{label}.h5", columns), output=label, workers=1)
    builds = {"build": ["a", "b", "c"], "clearance.R1": [0.001, 0.002, 0.004], "stagger.IGV": [0.0, 3.0, -2.0]}
    points = {
        "point": ["target", "stall", "hot"],
        "rpm": [8117.0, 8117.0, 8117.0],
        "pressure_ratio": [1.85, None, None],
        "throttle": [None, 0.02, -0.08],
        "inlet_total_temperature": [288.15, 288.15, 300.0],
    }
    for file, table in (("builds.csv", builds), ("points.csv", points)):
        pl.DataFrame(table).rename(names, strict=False).write_csv(file)
    options = {"builds": "builds.csv", "points": "points.csv", "fill_baseline": True, "changes": True, "workers": 1}
    table = cnnfd.fleet(label, output=f"{label}-fleet", **options).performance.collect()
    old = {new: name for name, new in names.items()}
    blamed = [text and [old.get(name, name) for name in text.split("; ")] for text in table["extrapolating_inputs"]]
    return table.drop("extrapolating_inputs").rows(), blamed, list(model.roles.values())


@pytest.fixture(scope="module")
def original(rans, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("original"))
        use_three_folds(patch)
        return answers(some(rans, 16), {}, "original")


@pytest.mark.parametrize("seed", [0, 1])
def test_renaming_inputs_changes_no_number_flag_or_status(rans, original, seed):
    random = np.random.default_rng(seed)
    names = {}
    for name in rans.cases.names[1:]:
        _, dot, row = name.partition(".")
        names[name] = f"{random.choice(MISLEADING)}{len(names)}{dot}{row}"
    # The vane loses its row, which the solutions must then show.
    names |= {"throttle": ["valve", "inlet_flow_angle"][seed], "stagger.IGV": ["inlet_flow_angle", "throttle"][seed]}
    assert answers(some(rans, 16), names, "renamed") == original
    assert {"ok", "beyond the limit line"} <= {line[-1] for line in original[0]}


@pytest.mark.parametrize("count", [12, 25, 131])
def test_each_kind_of_throttle_is_found_among_real_cases(rans, count):
    dataset = rans.take(range(count))
    line, columns = dataset.mean_line(), columns_of(dataset)
    found = roles(columns, line)
    assert (found["throttle"], found["stagger.IGV"], found["clearance.S1"]) == ("valve", "vane.IGV", "build.S1")
    kinds = {
        "back_pressure": line.planes()["static_pressure"][:, -1] / 6895 - 14.7,
        "mass_flow": 2.205 * line.overall()["mass_flow"],
        "valve": line.overall()["exit_corrected_flow"],
    }
    assert [roles(columns | {"throttle": values}, line)["throttle"] for values in kinds.values()] == list(kinds)


@pytest.mark.parametrize(
    ("study", "kind"), [("design", "operating"), ("off_design", "valve"), ("third_map", "valve"), ("transfer", "valve")]
)
def test_the_stored_studies_have_the_roles_that_they_were_planned_with(study, kind):
    dataset = cnnfd.merge(sorted((ROOT / "jobs/studies" / study / "data").glob("*.h5")), output="data.h5")
    found = roles(columns_of(dataset), dataset.mean_line())
    assert (found.pop("rpm"), found.pop("throttle")) == ("speed", kind)
    assert all(role == f"build.{name.split('.')[1]}" for name, role in found.items())


@pytest.mark.parametrize("count", [14, 60])
@pytest.mark.parametrize("throttle", ["valve", "back_pressure", "mass_flow"])
def test_another_compressor_with_a_vane_a_bleed_and_more_inputs_than_cases(throttle, count):
    random = np.random.default_rng(count)
    builds = {
        f"{kind}.{row}": random.uniform(0.7, 1.3, count)
        for row in machine(4).row_names
        for kind in ("clearance", "roughness")
    }
    speed, setting = random.uniform(0.98, 1.02, count), random.uniform(0.94, 1.06, count)
    inputs = {"rpm": RPM * speed, "stagger.IGV": random.uniform(-4, 4, count), "bleed": random.uniform(0, 0.04, count)}
    line = solved(4, inputs | builds, throttle, setting)
    columns = {"rpm": inputs["rpm"], "a": setting, "b": inputs["stagger.IGV"], "c": 100 * inputs["bleed"]}
    found = roles(columns | builds, line)
    assert [found[name] for name in "abc"] == [throttle, "vane.IGV", "bleed_fraction"]
    assert all(found[name].startswith("build") for name in builds)
    bled = -np.diff(line.planes()["mass_flow"]).sum(axis=1)
    assert roles(columns | {"c": bled}, line)["c"] == "bleed_flow"


@pytest.mark.parametrize("throttle", ["valve", "back_pressure", "mass_flow"])
@pytest.mark.parametrize(("moved", "role"), [("stagger.IGV", "vane.IGV"), ("bleed", "bleed_fraction")])
def test_the_only_input_besides_speed_is_not_taken_for_a_throttle_that_was_held(throttle, moved, role):
    values = np.random.default_rng(0).uniform(0, 5 if "." in moved else 0.04, 12)
    inputs = {"rpm": RPM * np.linspace(0.99, 1.01, 12), moved: values}
    line = solved(3, inputs, throttle, np.ones(12))
    assert roles({"rpm": inputs["rpm"], "flow": values}, line)["flow"] == role


def test_vanes_that_follow_the_map_of_a_ten_stage_machine_belong_to_the_operating_point():
    random, on_map = np.random.default_rng(0), np.arange(130) >= 100
    speed = np.where(on_map, random.uniform(0.9, 1.02, 130), 1)
    setting = np.where(on_map, random.uniform(0.94, 1.06, 130), 1)
    vanes = {
        f"stagger.{row}": gain * (1 - speed) + on_map * random.uniform(-2, 2, 130)
        for row, gain in (("IGV", 100), ("S1", 60), ("S2", 30))
    }
    builds = {
        f"{kind}.{row}": np.where(on_map, 1, random.uniform(0.5, 1.5, 130))
        for row in machine(10).row_names[1:]
        for kind in ("clearance", "roughness")
    }
    inputs = {"rpm": RPM * speed, "clearance.IGV": 2 - speed} | vanes | builds
    found = roles(inputs | {"throttle": setting}, solved(10, inputs, "valve", setting))
    assert [found[name] for name in ("throttle", *vanes)] == ["valve", *(f"scheduled_vane.{n[8:]}" for n in vanes)]
    assert all(found[name].startswith("build") for name in builds) and found["clearance.IGV"] == "operating.IGV"


def test_a_scheduled_vane_stays_an_operating_input_through_storage_and_fine_tuning(rans):
    for count in (10, 22):
        stored(some(rans, count), f"{count}.h5", columns_of(some(rans, count)))
    options = {"role": ["stagger.IGV=scheduled_vane", "throttle=valve"], "workers": 1}
    cnnfd.train("10.h5", output="first", **options)
    model = cnnfd.finetune("first", "22.h5", output="second", **options)
    earlier = model.loaded_method.prior[0].problem
    assert model.encoder.problem.is_operating.tolist() == earlier.is_operating.tolist() == [True] * 3 + [False] * 18


def test_a_back_pressure_in_any_unit_is_flagged_at_another_inlet_pressure(archive):
    dataset = cnnfd.Dataset.open(archive / "data.h5")
    columns = columns_of(dataset)
    columns["Ps_exit"] = dataset.mean_line().planes()["static_pressure"][:, -1] / 1000 + 0 * columns.pop("throttle")
    model = cnnfd.train(stored(dataset, "kpa.h5", columns), output="model", workers=1)
    inlet = model.baseline_inputs["inlet_total_pressure"] * np.array([1, 0.9])
    assert model.roles["Ps_exit"] == "back_pressure"
    assert model.predict(model.baseline_inputs | {"inlet_total_pressure": inlet}).performance[
        "extrapolating_inputs"
    ].to_list() == [None, "inlet_total_pressure"]


def test_an_inlet_pressure_under_another_name_is_still_the_inlets(refused):
    draws = np.random.default_rng(0).uniform((7000, -0.2, 8e4), (8400, 0.2, 1.2e5), (12, 3))
    for number, (rpm, throttle, pressure) in enumerate(draws):
        compressor = build(rpm, throttle, 0.001, inlet=(pressure, 288.15))
        replace(compressor, mass_flow=compressor.mass_flow * pressure / 101325).write(
            f"{number}.cgns", shape=(11, 5, 9)
        )
    table = pl.DataFrame(draws, ["rpm", "throttle", "P0"]).with_row_index("case")
    table.with_columns(file=pl.format("{}.cgns", "case")).write_csv("cases.csv")
    machine_file = write_machine(Path(), Synthetic().machine())
    dataset = cnnfd.preprocess("cases.csv", machine=machine_file, output="data.h5", workers=1)
    model = cnnfd.train("data.h5", output="model", workers=1)
    flow = model.predict({"rpm": 8000, "throttle": 0, "P0": [9e4, 1.1e5]}).performance["mass_flow"]
    assert flow.to_numpy() == pytest.approx(24 * 0.995 * np.array([9e4, 1.1e5]) / 101325, rel=1e-3)
    in_kpa = stored(dataset, "kpa.h5", columns_of(dataset) | {"P0": draws[:, 2] / 1000})
    refused(["train", in_kpa, "-o", "other"], "P0 sets the inlet total pressure, but is not that in Pa", "--ignore P0")


def test_an_unclear_throttle_stops_only_what_needs_it_and_can_be_declared(archive, refused, capsys):
    dataset = cnnfd.Dataset.open(archive / "data.h5")
    columns = columns_of(dataset)
    stored(dataset, "twice.h5", columns | {"actuator": 50 + 100 * columns["throttle"]})
    assert cnnfd.cli.main(["train", "twice.h5", "-o", "model", "--workers", "1"]) == 0
    assert "It may be throttle" in capsys.readouterr().err
    model = cnnfd.Model.load("model")
    asked = {"rpm": 7700, "throttle": [0, 0.2], "actuator": [50, 70], "clearance.R1": 0.001}
    assert model.predict(asked).performance["extrapolating_inputs"].to_list() == [None, "throttle; actuator"]
    Path("target.csv").write_text("point,rpm,pressure_ratio\ndesign,7800,1.175\n")
    refused(["sensitivity", "model", "--points", "target.csv", "-o", "out"], "throttle", "actuator", "--role")

    declared = cnnfd.train("twice.h5", output="model", role=["Actuator=valve"], ignore=["throttle"], workers=1)
    assert declared.roles["actuator"] == "valve" and declared.limit_line.along == 2
    for text, fragment in (("actuator=valv", "Did you mean 'valve'?"), ("rpm=valve", "not an input"), ("x", "NAME=")):
        refused(["train", "twice.h5", "-o", "other", "--role", text], fragment)


@pytest.mark.parametrize("kind", ["modal", "finetuned", "unet"])
def test_a_released_model_gets_its_roles_from_its_own_answers(kind):
    model = cnnfd.Model.load(ROOT / "tests/stored/1" / kind)
    assert list(model.roles.values())[:3] == ["speed", "valve", "build.R1"]
    model.save(".")
    assert cnnfd.Model.load(".").roles == model.roles


def test_train_says_what_its_errors_were_measured_on_and_what_they_cannot_show(capsys):
    dataset = cnnfd.merge(sorted((ROOT / "jobs/studies/off_design/data").glob("*.h5")), output="all.h5")
    rows = {
        kind: [i for i, label in enumerate(dataset.cases.labels) if label.startswith(kind)]
        for kind in ("build_", "baseline-")
    }
    part = dataset.take(rows["build_"][:10] + rows["baseline-"][::5])
    part = replace(part, cases=replace(part.cases, splits=[""] * len(part), groups=[""] * len(part)))
    assert cnnfd.cli.main(["train", stored(part, "part.h5", columns_of(part)), "-o", "model", "--workers", "1"]) == 0
    printed = capsys.readouterr()
    assert "do not show that of another build off design" in printed.err and "Throttle: a valve" in printed.out
    kinds = cnnfd.Model.load("model").record["scope"]["errors"]
    assert [(kind["cases"], kind["count"]) for kind in kinds] == [
        ("New builds, all at one operating point", 10),
        ("New points of builds that it was trained on", 10),
    ]
    whole = pl.read_csv("model/metrics.csv").filter(level="overall", quantity="polytropic_efficiency", place="all")
    assert np.mean([kind["polytropic_efficiency"] for kind in kinds]) == pytest.approx(whole["mae"][0])


def test_builds_stay_whole_in_the_folds_when_their_names_have_no_row(tmp_path):
    dataset = cnnfd.merge([ROOT / "jobs/studies/transfer/data"], output=tmp_path / "data.h5")
    renamed = replace(dataset, cases=replace(dataset.cases, names=[n.replace(".", "_") for n in dataset.cases.names]))
    assert len(set(groups_of(renamed, Inputs.of(renamed, (), False)))) == 8
