"""`Model` from Python, against the closed form of the synthetic machine."""

import re
import sys

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, finished
from synthetic import build

import cnnfd
from cnnfd.data.dataset import write_dataset

pytestmark = pytest.mark.usefixtures("three_folds")

POINT = {"rpm": 7700.0, "throttle": 0.05, "clearance.R1": 0.001}


@pytest.fixture(scope="module")
def model(models):
    return cnnfd.Model.load(models / "modal")


def exact(quantity, **changes):
    return build(*(POINT | changes).values()).exact()[quantity]


def test_an_array_is_read_in_the_order_of_the_inputs(model):
    wanted = model.predict(POINT).performance
    assert model.predict(np.array(list(POINT.values()))).performance.equals(wanted)
    assert model.predict(np.array([list((model.baseline_inputs | POINT).values())])).performance.equals(wanted)
    with pytest.raises(cnnfd.InputError, match="in this order: rpm, throttle, clearance"):
        model.predict(np.zeros((3, 2)))


@pytest.mark.parametrize("target", ["pressure_ratio", "mass_flow"])
def test_a_target_takes_the_place_of_the_throttle(model, target):
    found = model.predict(model.baseline_inputs | POINT | {"throttle": -0.1, target: exact(target)}, fields=True)
    line = found.performance.row(0, named=True)
    assert line["status"] == "ok" and line["throttle"] == pytest.approx(0.05, abs=2e-3)
    assert line[target] == line[f"{target}_low"] == exact(target)
    direct = model.predict(POINT | {"throttle": line["throttle"]}, fields=True)
    np.testing.assert_allclose(found.fields, direct.fields, rtol=1e-6)
    assert direct.performance[target][0] == pytest.approx(exact(target), rel=1e-8)
    assert (found.field_margins >= direct.field_margins * 0.999).all() and (
        found.field_margins > direct.field_margins
    ).any()


def test_a_target_that_cannot_be_met_gives_no_numbers(model):
    cases = [POINT, POINT | {"throttle": None, "pressure_ratio": 3.0}]
    found = model.predict(cases)
    assert found.performance["status"].to_list() == ["ok", "no root"]
    assert found.performance["mass_flow"].to_list() == [pytest.approx(exact("mass_flow"), rel=3e-4), None]
    assert found.table("stage")["pressure_ratio"][1] is None
    assert model.derivatives(cases).filter(case="2")["derivative"].is_null().all()


@pytest.mark.parametrize("form", [dict, pl.DataFrame, lambda columns: pl.DataFrame(columns).to_dicts()])
def test_throttle_settings_beside_a_result_are_refused(model, form):
    with pytest.raises(cnnfd.InputError, match=r"has 2 of throttle, .* rename it to note"):
        model.predict(form(POINT | {"throttle": [0.0, 0.1], "mass_flow": [22.0, 22.0]}))


def test_a_plane_has_no_doubt_of_a_quantity_that_the_target_fixes(model):
    free = model.predict(POINT).half_widths["plane", "mass_flow"][0, 0]
    held = model.predict(POINT | {"mass_flow": exact("mass_flow")}).half_widths["plane", "mass_flow"][0, 0]
    assert held < 0.05 * free


def test_far_outside_the_data_there_is_no_derivative(model):
    table = model.derivatives(POINT | {"clearance.R1": 1.0})
    assert table["extrapolating"].all() and table["derivative"].is_null().all()


def test_objects_print_briefly(model, archive):
    assert repr(model) == "<cnnfd.Model: modal; 2 rows, 3 inputs, 30 cases>"
    assert max(len(repr(one)) for one in (model.predict(POINT), cnnfd.Dataset.open(archive / "data.h5"))) < 300


def test_the_training_inputs_with_other_solutions_are_not_cross_validated(model, archive, tmp_path):
    solved = cnnfd.Dataset.open(archive / "data.h5")
    scale = np.array([1, 1, 1.02, 1, 1, 1], np.float32)[:, None, None, None]
    flows = [flow | {"fields": flow["fields"] * scale} for flow in solved.flows()]
    write_dataset(tmp_path / "again.h5", solved.machine, solved.cases, flows, {})
    with pytest.raises(cnnfd.InputError, match=r"but other solutions: the model's mass_flow is 1.96% off"):
        cnnfd.evaluate(model, tmp_path / "again.h5")


def test_no_model_that_training_replaces_is_lost(archive, tmp_path):
    few = cnnfd.merge([archive / "data.h5"], count=12, output=tmp_path / "few.h5").path
    for seed in range(3):
        cnnfd.train(few, output=tmp_path / "model", seed=seed)
    kept = [cnnfd.Model.load(tmp_path / "model" / folder).record["seed"] for folder in ("earlier/1", "previous", "")]
    assert kept == [0, 1, 2]


def test_derivatives_are_those_of_the_closed_form(model):
    table = model.derivatives(POINT)
    assert (
        table.columns == ["case", "quantity", "input", "derivative", "extrapolating"]
        and not table["extrapolating"].any()
    )
    found = {(quantity, name): value for _, quantity, name, value, _ in table.rows()}
    for quantity in ("mass_flow", "pressure_ratio", "polytropic_efficiency"):
        for name, value in POINT.items():
            step = 1e-3 * value
            slope = (exact(quantity, **{name: value + step}) - exact(quantity, **{name: value - step})) / (2 * step)
            assert found[quantity, name] == pytest.approx(slope, rel=0.03, abs=2e-3 * exact(quantity) / value)
    assert found["mass_flow", "inlet_total_pressure"] == pytest.approx(exact("mass_flow") / 101325, rel=0.02)


def test_derivatives_at_a_target_hold_it_constant(model):
    def efficiency(gap):
        return model.predict(asked | {"clearance.R1": gap}).performance["polytropic_efficiency"][0]

    asked = POINT | {"mass_flow": exact("mass_flow")}
    found = dict(model.derivatives(asked).filter(input="clearance.R1")["quantity", "derivative"].rows())
    assert found["mass_flow"] == 0
    assert found["polytropic_efficiency"] == pytest.approx((efficiency(0.00102) - efficiency(0.00098)) / 4e-5, rel=2e-3)


@pytest.mark.parametrize("level", ["overall", "stage", "row", "plane", "profile"])
def test_a_dataset_gives_the_tables_of_a_prediction(model, archive, level):
    solved = cnnfd.Dataset.open(archive / "data.h5").table(level)
    predicted = model.predict(archive / "cases.csv", fields=True).table(level)
    results = [name for name in predicted.columns if f"{name}_low" in predicted.columns]
    places = predicted.columns[: predicted.columns.index(results[0])]
    assert solved.columns == places + results
    assert solved.select(pl.col(pl.String)).equals(predicted[places].select(pl.col(pl.String)))
    for name in results:
        np.testing.assert_allclose(solved[name], predicted[name], rtol=5e-3, atol=0.05, err_msg=name)


def test_the_manuals_method_works_from_one_file_and_one_line(archive, tmp_path):
    module, entry = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adding-a-method.md").read_text(), re.DOTALL)
    (tmp_path / "linear_method.py").write_text(module)
    entry = entry.replace("cnnfd.surrogate.linear", "linear_method")
    script = f"""
import cnnfd
from cnnfd.data.dataset import write_dataset
from cnnfd.surrogate.registry import METHODS, Registration
METHODS.update({{{entry}}})
model = cnnfd.train({str(archive / "data.h5")!r}, output="model", method="linear")
metrics = cnnfd.evaluate("model", {str(archive / "data.h5")!r}, output="scores").metrics
print(model.predict({POINT}).performance["mass_flow"][0], metrics.filter(level="overall")["coverage"].mean())
"""
    done = finished(sys.executable, "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    flow, coverage = map(float, done.stdout.split())
    assert flow == pytest.approx(exact("mass_flow"), rel=2e-3) and 0.8 < coverage < 1
