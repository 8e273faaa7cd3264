"""`Model` from Python, against the closed form of the synthetic machine."""

import re
import sys

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, finished
from synthetic import build

import cnnfd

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
    assert (found.field_margins >= direct.field_margins).all() and (found.field_margins > direct.field_margins).any()


def test_a_target_that_cannot_be_met_gives_no_numbers(model):
    cases = [POINT, POINT | {"pressure_ratio": 3.0}]
    found = model.predict(cases)
    assert found.performance["status"].to_list() == ["ok", "no root"]
    assert found.performance["mass_flow"].to_list() == [pytest.approx(exact("mass_flow"), rel=3e-4), None]
    assert found.table("stage")["pressure_ratio"][1] is None
    assert model.derivatives(cases).filter(case="2")["derivative"].is_null().all()


def test_a_table_with_a_throttle_and_a_result_is_refused(model):
    with pytest.raises(cnnfd.InputError, match=r"has 2 of throttle, .* rename it to note"):
        model.predict(pl.DataFrame(POINT | {"mass_flow": 22.0}))


def test_derivatives_are_those_of_the_closed_form(model):
    table = model.derivatives(POINT)
    assert table.columns == ["case", "quantity", "input", "derivative"]
    found = {(quantity, name): value for _, quantity, name, value in table.rows()}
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
