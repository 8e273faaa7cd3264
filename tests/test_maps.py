"""Maps of the demo's model, and the files for cycle decks, read by a real pyCycle engine."""

import re
import runpy
from dataclasses import replace

import numpy as np
import openmdao.api as om
import polars as pl
import pycycle.api as pyc
import pytest
from conftest import ROOT, SHARED, needs_shared

import cnnfd
from cnnfd.aero.performance import OVERALL
from cnnfd.cli import main
from cnnfd.data.deck_maps import POUND
from cnnfd.openmdao import Compressor
from cnnfd.studies.case_matrix import BASELINE_ONLY, CaseMatrix, OperatingPoints

DECK = ("corrected_mass_flow", "isentropic_efficiency", "pressure_ratio")
BUILDS = "build,clearance.R1,clearance.R2,clearance.R3\nworn,0.0021,0.0018,0.0016\nbaseline,0.00147,0.00128,0.00112\n"


@pytest.fixture(scope="module")
def model(demo):
    return cnnfd.Model.load(demo / "modal/model")


@pytest.fixture(scope="module")
def folder(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    (folder / "builds.csv").write_text(BUILDS + "<b>,,0.001,0.001\n")
    assert main(["maps", str(demo / "modal/model"), "--builds", str(folder / "builds.csv"), "-o", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def table(folder):
    return pl.read_csv(folder / "map.csv")


def test_without_builds_the_baseline_build_is_said_to_be_the_models(model):
    basis = CaseMatrix.of(model, BASELINE_ONLY, OperatingPoints()).basis
    assert basis.startswith("The baseline build is the model's baseline, case 'baseline'.")


def test_a_map_is_predict_from_choke_to_the_limit_line_over_every_speed(model, table):
    own = table.filter(build="baseline")
    np.testing.assert_allclose(own[OVERALL], model.predict(own[model.inputs.names]).performance[OVERALL], rtol=1e-7)
    speeds = model.inputs.corrected_speed(model.training_inputs)
    assert (own["corrected_rpm"].min(), own["corrected_rpm"].max()) == pytest.approx((min(speeds), max(speeds)), 1e-5)
    assert set(own["status"]) == {"ok"} and own["extrapolating"].mean() < 0.1
    assert own.filter(beta=1)["limit_margin"].abs().max() < 1e-7
    for line in own.partition_by("corrected_rpm"):
        assert line["beta"].to_list() == pytest.approx(np.linspace(0, 1, 21))
        assert line["exit_corrected_flow"].is_sorted(descending=True) and line["limit_margin"].is_sorted(
            descending=True
        )


def test_a_worn_build_has_a_shorter_map_and_an_incomplete_one_has_none(folder, table):
    worn, baseline = (table.filter(build=build, beta=1) for build in ("worn", "baseline"))
    assert (worn["throttle"] < baseline["throttle"]).all() and worn["limit_margin"].abs().max() < 1e-7
    assert set(table["build"]) == {"worn", "baseline"}
    assert "no map: &lt;b&gt;" in (folder / "report.html").read_text(encoding="utf-8")


def test_stages_and_rows_are_those_of_predict(model, folder):
    stages, rows = (pl.read_csv(folder / name, infer_schema_length=None) for name in ("stages.csv", "rows.csv"))
    stages, rows = (one.filter(build="baseline", point="baseline") for one in (stages, rows))
    predicted = model.predict(model.baseline_inputs)
    np.testing.assert_allclose(stages["flow_coefficient"], predicted.table("stage")["flow_coefficient"], rtol=1e-6)
    seen = model.predict(model.training_inputs).values["row", "de_haller"].min(axis=0)
    expected = ((1 - predicted.values["row", "de_haller"][0] ** 2) / (1 - seen**2))[1:]
    assert rows["loading"][0] is None and rows["loading"][1:].to_numpy() == pytest.approx(expected, rel=1e-5)
    point = pl.read_csv(folder / "points.csv").filter(build="baseline")
    assert point["limiting_row"].item() == model.machine.row_names[1 + expected.argmax()]


def test_vane_settings_add_to_a_schedule(model, tmp_path):
    schedule = {"corrected_rpm": [7300, 8500], "stagger.IGV": [3, -1]}
    vanes = {"setting": ["open", "shut"], "offset.stagger.IGV": [-1, 1]}
    table = cnnfd.maps(model, schedule=schedule, vanes=vanes, speeds=[7600, 8200], betas=3, output=tmp_path).map
    assert table.filter(beta=0)["stagger.IGV"].to_list() == pytest.approx([1, -1, 3, 1], abs=1e-3)
    flows = runpy.run_path(tmp_path / "pycycle_baseline.py")["MAP"].WcMap * POUND
    assert flows[..., ::-1].ravel() == pytest.approx(table["corrected_mass_flow"].to_numpy(), rel=1e-7)
    assert gsp_tables(tmp_path / "gsp1_baseline.map")["Mass Flow"][1:, 1:] == pytest.approx(flows[1, :, ::-1], abs=1e-5)


def test_a_throttle_may_be_called_beta(model, tmp_path):
    inputs = replace(model.inputs, names=[name.replace("throttle", "beta") for name in model.inputs.names])
    renamed = replace(model, encoder=replace(model.encoder, inputs=inputs))
    table = cnnfd.maps(renamed, speeds=[7800, 8000], betas=2, output=tmp_path).map
    assert table["beta"].to_list() == [0, 1, 0, 1] and table["input.beta"][0] < -0.1


def test_a_released_model_has_maps_too():
    model = cnnfd.Model.load(ROOT / "tests/stored/1/modal")
    table = cnnfd.maps(model, builds={"clearance.R1": [0.0008, 0.0012]}, betas=3).map
    tight, worn = (one["throttle"] for one in table.partition_by("build"))
    assert tight.equals(worn) and table.filter(beta=1)["limit_margin"].abs().max() < 1e-7


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"speeds": [95]}, "Give rpm"),
        ({"builds": {"rpm": [8000]}}, "sets rpm itself"),
        ({"vanes": {"igv": [1]}}, "no input"),
    ],
)
def test_refusals(model, options, words):
    with pytest.raises(cnnfd.InputError, match=words):
        cnnfd.maps(model, **options)


def gsp_tables(path):
    title, reynolds, *rest = re.split(r"\n(?=[A-Z])", path.read_text())
    assert title.startswith("99") and reynolds == "Reynolds: RNI=0.1 f=1 RNI=1 f=1"
    tables = {}
    for heading, _, body in (block.partition("\n") for block in rest):
        numbers = np.array(body.split(), float)
        tables[heading] = numbers.reshape(int(numbers[0]), round(numbers[0] % 1 * 1000))
    return tables


def test_the_gsp_file_holds_the_map(folder, table):
    tables, worn = gsp_tables(folder / "gsp_worn.map"), table.filter(build="worn")
    for heading, name in zip(("Mass Flow", "Efficiency", "Pressure Ratio"), DECK, strict=True):
        assert tables[heading][1:, 1:].ravel() == pytest.approx(worn[name].to_numpy(), abs=1e-5)
        assert 1 in tables[heading][1:, 0] and tables[heading][0, [1, -1]].tolist() == [0, 1]
    assert pytest.approx(worn.filter(beta=1)[DECK[::2]].to_numpy(), abs=1e-5) == tables["Surge Line"][:, 1:].T


@needs_shared("formats/gspy_map")
def test_the_gsp_file_is_laid_out_as_gspys_own(folder):
    theirs, ours = gsp_tables(SHARED / "formats/gspy_map/compmap.map"), gsp_tables(folder / "gsp_worn.map")
    assert list(ours) == list(theirs)
    for tables in (theirs, ours):  # beta rises towards stall
        assert (tables["Pressure Ratio"][1:, -1] > tables["Pressure Ratio"][1:, 1]).all()


def test_the_npss_file_holds_the_map(folder, table):
    text, worn = (folder / "npss_worn.map").read_text(), table.filter(build="worn")
    assert text.count("{") == text.count("}")
    for result, name, unit in zip(("WcorrMap", "effAdiabMap", "PratioMap"), DECK, (POUND, 1, 1), strict=True):
        lists = np.array([found.split(",") for found in re.findall(rf"{result} = {{(.*?)}}", text, re.DOTALL)], float)
        assert unit * lists[:, ::-1].ravel() == pytest.approx(np.tile(worn[name], 2), abs=1e-6)


class Turbojet(pyc.Cycle):
    def initialize(self):
        self.options.declare("map")
        super().initialize()

    def setup(self):
        self.options["thermo_method"], self.options["thermo_data"] = "TABULAR", pyc.AIR_JETA_TAB_SPEC
        parts = {
            "air": pyc.FlightConditions(),
            "compressor": pyc.Compressor(map_data=self.options["map"], map_extrap=True),
            "burner": pyc.Duct(),  # heated, since pyCycle 4.4's Combustor fails under NumPy 2.4
            "turbine": pyc.Turbine(map_data=pyc.LPT2269, map_extrap=True),
            "nozzle": pyc.Nozzle(nozzType="CV", lossCoef="Cv"),
            "shaft": pyc.Shaft(num_ports=2),
        }
        for name, part in parts.items():
            self.add_subsystem(
                name, part, promotes_inputs=["Nmech"] if name in ("compressor", "turbine", "shaft") else []
            )
        for before, after in zip(list(parts)[:4], list(parts)[1:5], strict=True):
            self.pyc_connect_flow(f"{before}.Fl_O", f"{after}.Fl_I", connect_stat=False)
        self.connect("compressor.trq", "shaft.trq_0")
        self.connect("turbine.trq", "shaft.trq_1")
        self.connect("air.Fl_O:stat:P", "nozzle.Ps_exhaust")

        balance = self.add_subsystem("balance", om.BalanceComp())
        if self.options["design"]:
            balance.add_balance("ratio", val=1.5, lower=1.001, eq_units="hp")
            self.connect("balance.ratio", "turbine.PR")
            self.connect("shaft.pwr_net", "balance.lhs:ratio")
        else:
            balance.add_balance(
                "heat", val=20000, lower=4000, units="Btu/s", eq_units="hp", normalize=False, res_ref=1000
            )
            self.connect("balance.heat", "burner.Q_dot")
            self.connect("shaft.pwr_net", "balance.lhs:heat")
            balance.add_balance("flow", val=80, units="lbm/s", eq_units="inch**2", use_mult=True)
            self.connect("balance.flow", "air.W")
            self.connect("nozzle.Throat:stat:area", "balance.lhs:flow")
        self.nonlinear_solver = om.NewtonSolver(solve_subsystems=True, maxiter=20, atol=1e-6, rtol=1e-12)
        self.nonlinear_solver.options["err_on_non_converge"] = True
        self.nonlinear_solver.options["reraise_child_analysiserror"] = False
        self.nonlinear_solver.linesearch = om.BoundsEnforceLS(bound_enforcement="scalar")
        self.linear_solver = om.DirectSolver()
        super().setup()


class Deck(pyc.MPCycle):
    def initialize(self):
        self.options.declare("map")
        super().initialize()

    def setup(self):
        self.pyc_add_pnt("design", Turbojet(map=self.options["map"]))
        self.pyc_add_pnt("off", Turbojet(map=self.options["map"], design=False))
        self.pyc_use_default_des_od_conns()
        self.pyc_connect_des_od("nozzle.Throat:stat:area", "balance.rhs:flow")
        super().setup()


def test_a_pycycle_engine_runs_on_the_map_and_agrees_with_predict(model, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    deck_map = runpy.run_path(folder / "pycycle_baseline.py")["MAP"]
    engine, design = om.Problem(Deck(map=deck_map), reports=False), deck_map.design
    engine.setup()
    engine.set_solver_print(-1)
    for point in ("design", "off"):
        engine[f"{point}.air.MN"], engine[f"{point}.air.alt"], engine[f"{point}.Nmech"] = 1e-6, 0, design["Nc"]
    engine.set_val("design.air.W", design["Wc"], "lbm/s")
    engine["design.burner.Q_dot"], engine["design.turbine.eff"] = 20000, 0.88
    engine["design.compressor.MN"], engine["design.burner.MN"], engine["design.turbine.MN"] = 0.2, 0.2, 0.3
    engine["design.compressor.PR"], engine["design.compressor.eff"] = design["PR"], design["eff"]
    engine["off.balance.flow"], engine["off.nozzle.PR_bal.PR"] = design["Wc"], 1.41

    speeds = []
    for point, speed, opening in (("design", 1, 1), ("off", 0.986, 1.01), ("off", 0.955, 1.02), ("off", 0.923, 1.03)):
        engine["off.Nmech"], engine["off.balance.mult:flow"] = speed * design["Nc"], 1 / opening
        engine.run_model()
        found = {name: engine[f"{point}.compressor.{name}"].item() for name in ("Nc", "Wc", "PR", "eff")}
        case = model.baseline_inputs | {"rpm": found["Nc"], "corrected_mass_flow": POUND * found["Wc"]}
        del case["throttle"]
        predicted = model.predict(case).performance
        assert predicted["status"].item() == "ok"
        assert found["PR"] == pytest.approx(predicted["pressure_ratio"].item(), rel=1e-3)
        assert found["eff"] == pytest.approx(predicted["isentropic_efficiency"].item(), rel=1e-3)
        speeds.append(found["Nc"] / design["Nc"])
    assert speeds == pytest.approx([1, 0.986, 0.955, 0.923], rel=1e-3)


@pytest.mark.parametrize("target", [None, "pressure_ratio"])
def test_the_openmdao_component_has_the_models_values_and_slopes(model, target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = om.Problem(reports=False)
    problem.model.add_subsystem("compressor", Compressor(model=model, target=target), promotes=["*"])
    problem.setup()
    case = model.baseline_inputs | {"throttle": -0.05, "clearance.R1": 0.0018}
    expected = model.predict(case).performance
    problem["clearance:R1"], problem[target or "throttle"] = 0.0018, expected[target][0] if target else -0.05
    problem.run_model()
    assert problem.get_val("mass_flow", "lbm/s") == pytest.approx(expected["mass_flow"][0] / POUND, rel=1e-6)

    steps = {"clearance:R1": 1e-5, target or "throttle": 2e-3}
    slopes = problem.compute_totals(["mass_flow"], list(steps))
    for name, step in steps.items():
        flows = []
        for move in (step, -2 * step, step):
            problem[name] += move
            problem.run_model()
            flows.append(problem["mass_flow"].item())
        assert slopes["mass_flow", name].item() == pytest.approx((flows[0] - flows[1]) / (2 * step), rel=0.03)
    problem["clearance:R1"] = 0.01
    with pytest.raises(om.AnalysisError):
        problem.run_model()
