import h5py
import numpy as np
import polars as pl
import pytest
from scipy.optimize import approx_fprime
from synthetic import build, write_archive

import cnnfd
from cnnfd.aero.annulus import Annulus
from cnnfd.aero.averaging import plane_integrals
from cnnfd.aero.performance import OVERALL, MeanLine
from cnnfd.aero.similarity import STANDARD_INLET, scaled_fields
from cnnfd.data import splits
from cnnfd.data.cases import Cases
from cnnfd.surrogate import encoding
from cnnfd.surrogate.calibration import Calibration, Uncalibrated
from cnnfd.surrogate.modes import Modes
from cnnfd.surrogate.tuning import negative_log_posterior

POINT = {"rpm": 7700.0, "throttle": 0.05, "clearance.R1": 0.0011}


@pytest.fixture(scope="module")
def modal(models):
    return cnnfd.Model.load(models / "modal")


def test_modal_recovers_a_closed_form(modal):
    performance, exact = modal.predict(POINT).performance, build(*POINT.values()).exact()
    for name, value in exact.items():
        assert performance[name][0] == pytest.approx(value, rel=3e-4)


def test_intervals_cover_new_solutions_and_are_not_needlessly_wide(modal, tmp_path):
    new = cnnfd.preprocess(
        write_archive(tmp_path, 40, seed=1), machine=tmp_path / "machine.yaml", output=tmp_path / "a.h5"
    )
    predicted, solved = modal.predict(modal.read_solved(new).values).performance, new.performance()
    coverages = []
    for name in ("mass_flow", "pressure_ratio", "polytropic_efficiency"):
        error, half_width = (predicted[name] - solved[name]).abs(), predicted[f"{name}_high"] - predicted[name]
        coverages.append((error <= half_width).mean())
        assert half_width.mean() < 6 * error.mean(), name
    # Calibrated on 30 cases and scored on 40, one quantity's coverage has a standard error of 7 points.
    assert np.mean(coverages) >= 0.8 and min(coverages) >= 0.7


@pytest.mark.parametrize("method", ["modal", "unet"])
def test_written_fields_average_to_the_reported_performance(models, archive, tmp_path, method):
    cnnfd.predict(models / method, archive / "cases.csv", output=tmp_path, fields=True, profiles=True)
    with h5py.File(tmp_path / "fields.h5") as file:
        annulus, rpm = Annulus(file["edges"][()]), file["rpm"][()]
        integrals = plane_integrals(file["fields"][()], annulus)
    line = MeanLine(cnnfd.Model.load(models / method).machine, integrals, annulus.mean_radius, rpm)
    for name, table, values in [(n, "performance", v) for n, v in line.overall().items()] + [
        (n, "stages", v) for n, v in line.stages().items()
    ]:
        assert pl.read_csv(tmp_path / f"{table}.csv")[name].to_numpy() == pytest.approx(values.ravel(), rel=1e-5)
    profiles = pl.read_csv(tmp_path / "profiles.csv")
    assert len(profiles) == 30 * 3 * 8 and (profiles["Vx_high"] > profiles["Vx_low"]).all()


@pytest.mark.parametrize("method", ["modal", "unet"])
def test_an_answer_does_not_depend_on_its_company_or_on_fields(models, method):
    model = cnnfd.Model.load(models / method)
    alone = model.predict(POINT).performance.select(OVERALL).row(0)
    among = model.predict(dict(reversed(POINT.items())) | {"rpm": [7200, 7700]}, fields=True).performance
    assert among.select(OVERALL).row(1) == pytest.approx(alone, rel=1e-6)


def test_a_hot_day_is_the_same_machine(modal):
    standard = modal.predict(POINT).performance
    inlet = {name: standard[name][0] for name in ("inlet_total_pressure", "inlet_total_temperature")}
    hot = {"rpm": POINT["rpm"] * 1.1**0.5, "inlet_total_temperature": 1.1 * inlet["inlet_total_temperature"]}
    hot = modal.predict(POINT | hot).performance
    assert hot["mass_flow"][0] == pytest.approx(standard["mass_flow"][0] / 1.1**0.5)
    assert hot["polytropic_efficiency"][0] == pytest.approx(standard["polytropic_efficiency"][0])
    assert not hot["extrapolating"][0]


@pytest.mark.usefixtures("three_folds")
def test_inlet_conditions_mean_what_they_meant_in_the_table(own_archive, modal):
    """The boundary lies upstream of the inlet plane, and a back pressure does not scale with the inlet's."""
    boundary = 1.005 * modal.baseline_inputs["inlet_total_pressure"]
    table = pl.read_csv("cases.csv").with_columns(inlet_total_pressure=boundary, p2=1e5 * (1 + pl.col("throttle")))
    table.drop("throttle").write_csv("cases.csv")
    model = cnnfd.train(cnnfd.preprocess("cases.csv", machine="machine.yaml", output="data.h5").path, output="model")
    asked = {"rpm": 7700, "p2": 1.05e5, "clearance.R1": 0.0011, "inlet_total_pressure": [boundary, 0.9 * boundary]}
    performance = model.predict(asked).performance
    assert performance["mass_flow"][0] == pytest.approx(build(*POINT.values()).exact()["mass_flow"], rel=3e-4)
    assert performance["extrapolating_inputs"].to_list() == [None, "inlet_total_pressure"]


def test_predictions_never_pass_for_cfd(models, archive, tmp_path, refused):
    cnnfd.predict(models / "modal", archive / "cases.csv", output=tmp_path, fields=True)
    for job in (["train"], ["evaluate", models / "modal"], ["finetune", models / "modal"], ["merge"]):
        refused([*job, tmp_path / "fields.h5", "-o", tmp_path / "out"], "holds predictions")


def test_a_clearance_in_millimetres_is_flagged_loudly(models, tmp_path, capsys):
    (tmp_path / "new.csv").write_text("case,rpm,throttle,clearance.R1\nm,7700,0,0.001\nmm,7700,0,1\n")
    assert cnnfd.cli.main(["predict", str(models / "modal"), str(tmp_path / "new.csv"), "-o", str(tmp_path)]) == 0
    assert "Check the values and units of clearance.R1" in capsys.readouterr().err
    performance = pl.read_csv(tmp_path / "performance.csv")
    assert performance["extrapolating", "extrapolating_inputs"].rows() == [
        (False, None),
        (True, "clearance.R1"),
    ]


def test_columns_must_be_the_models(models, tmp_path, refused):
    command = ["predict", models / "modal", tmp_path / "new.csv", "-o", tmp_path / "out"]
    (tmp_path / "new.csv").write_text("case,rpm,throttle\na,7700,0\n")
    refused(command, "new.csv, line 1", "no column for clearance.R1")
    (tmp_path / "new.csv").write_text("case,rpm,throtle,clearance.R1\na,7700,0,0.001\n")
    refused(command, "no input 'throtle'", "Did you mean 'throttle'?")


def test_too_few_cases_are_refused(own_archive, refused):
    pl.read_csv("cases.csv").head(6).write_csv("few.csv")
    cnnfd.preprocess("few.csv", machine="machine.yaml", output="data.h5")
    refused(["train", "data.h5", "-o", "model"], "data.h5", "too few cases", "Add cases")


@pytest.mark.usefixtures("three_folds")
def test_only_unseen_cases_are_scored_whatever_their_label(own_archive):
    table = pl.read_csv("cases.csv")
    table.head(22).write_csv("some.csv")
    table.with_columns(case="renamed " + pl.col("case")).write_csv("renamed.csv")
    cnnfd.train(cnnfd.preprocess("some.csv", machine="machine.yaml", output="a.h5").path, output="model")
    cnnfd.preprocess("renamed.csv", machine="machine.yaml", output="b.h5")
    scored = cnnfd.evaluate("model", "b.h5", output="scores").errors["case"]
    assert set(scored) == {f"renamed case{number}" for number in range(22, 30)}
    assert "cross-validated" in cnnfd.evaluate("model", "a.h5", output="scores").basis


@pytest.mark.usefixtures("three_folds")
def test_test_cases_leave_no_trace_in_the_model(own_archive):
    table = pl.read_csv("cases.csv")
    table.head(22).write_csv("some.csv")
    table.with_columns(split=pl.Series([""] * 22 + ["test"] * 8)).write_csv("marked.csv")
    tables = []
    for name in ("some", "marked"):
        data = cnnfd.preprocess(f"{name}.csv", machine="machine.yaml", output=f"{name}-data.h5")
        tables.append(cnnfd.train(data.path, output=name).predict(POINT).performance)
    assert tables[0].equals(tables[1])


@pytest.mark.usefixtures("three_folds")
def test_retraining_keeps_the_earlier_model(archive, tmp_path):
    cnnfd.train(archive / "data.h5", output=tmp_path)
    first = (tmp_path / "model.safetensors").read_bytes()
    cnnfd.train(archive / "data.h5", output=tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == first and not (tmp_path / "previous").exists()
    cnnfd.train(archive / "data.h5", output=tmp_path, seed=1)
    assert (tmp_path / "previous/model.safetensors").read_bytes() == first


def test_codes_and_shapes_lose_nothing(modal, archive):
    examples, gas = modal.encoder.examples(dataset := cnnfd.Dataset.open(archive / "data.h5")), modal.machine.fluid
    assert encoding.decode(examples.row_coefficients, examples.points.rpm, gas) == pytest.approx(
        examples.integrals, rel=1e-12
    )
    fields = encoding.from_shapes(examples.shapes, examples.integrals, examples.points)
    np.testing.assert_allclose(scaled_fields(fields, dataset.inlet / STANDARD_INLET), dataset.fields(), 1e-6, 1e-4)


@pytest.mark.parametrize("count", [10, 100])
def test_modes_hold_shapes_of_low_rank_whole(count):
    random = np.random.default_rng(0)
    shapes = (random.normal(size=(count, 3)) @ random.normal(size=(3, 24))).reshape(count, 6, 2, 2).astype(np.float32)
    modes, coefficients = Modes.fit(shapes)
    assert coefficients.shape == (count, 3) and modes(coefficients) == pytest.approx(shapes, abs=1e-4)
    assert np.abs(Modes.fit(shapes, 2)[1]) == pytest.approx(np.abs(coefficients[:, :2]), abs=1e-4)


def test_the_kernels_gradient_is_that_of_its_posterior():
    random = np.random.default_rng(0)
    given = (
        random.normal(size=(15, 3)),
        random.normal(size=(15, 2)),
        np.array([1, 0.5]),
        random.normal(size=7),
    )
    parameters = random.normal(size=7)
    numerical = approx_fprime(parameters, lambda p: negative_log_posterior(p, *given)[0], 1e-7)
    assert negative_log_posterior(parameters, *given)[1] == pytest.approx(numerical, abs=1e-4)


@pytest.mark.parametrize("count", [12, 100])
def test_intervals_cover_nine_in_ten_of_heavy_tailed_errors(count):
    random, key, covered = np.random.default_rng(0), ("row", "loss"), []
    for _ in range(20):
        spread = random.uniform(1, 5, (count + 200, 1))
        every = Uncalibrated({key: spread * random.standard_t(4, (count + 200, 20))}, {key: spread}, {})
        old, new = every.take(np.arange(count)), every.take(np.arange(count, count + 200))
        covered.append(
            np.abs(new.values[key])
            <= Calibration.fit(old, {key: 0}, np.arange(len(old.values[key]))).half_widths(new)[key]
        )
    assert 0.885 < np.mean(covered) < 0.95


def test_the_split_is_70_20_10_stratified_and_keeps_builds_whole():
    random = np.random.default_rng(0)
    builds = random.normal(size=(100, 1)).repeat(2, axis=0)
    values = np.hstack([5 * builds, random.normal(size=(200, 1))])
    cases = Cases([str(n) for n in range(200)], ["clearance.R1", "rpm"], values, [""] * 200, [""] * 200)
    sides = splits.split(values, splits.groups(cases, np.array([True, False])), cases.splits, 0, seed=0)
    assert [(sides == side).sum() for side in splits.SHARES] == pytest.approx([140, 40, 20], abs=2)
    assert (sides[::2] == sides[1::2]).all() and sides[0] == "train"
    for fifth in np.argsort(builds[:, 0]).reshape(5, -1):
        assert 4 <= (sides[fifth] == "validation").sum() <= 12
