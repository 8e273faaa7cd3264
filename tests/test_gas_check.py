"""The gas is tested wherever a solution allows it, and a check that was not made is blank."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
from cgns_writer import node, text, write_cgns
from conftest import ROOT
from synthetic import PERFECT, Synthetic, write_machine

import cnnfd
from cnnfd.cli import main

STAGE = Synthetic()
STATICS = ("Density", "Pressure", "Temperature")
CONSERVED = ("Density", "EnergyStagnationDensity")
RIGHT = {"cp": 1005.0, "gamma": 1.4}
WRONG_CP = {"cp": [1030.0], "R": PERFECT.R}
WRONG_BOTH = {"cp": 1030.0, "gamma": 1.4}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cases.csv").write_text("case,file,rpm\na,a.cgns,8000\n")


def write(variables, stage=STAGE, model="Ideal", **stated):
    zones = stage.zones((11, 5, 9), (*STATICS, "PressureStagnation", "TemperatureStagnation"))
    for arrays in zones.values():
        arrays["EnergyStagnationDensity"] = (
            arrays["Density"] * 1005 * arrays["TemperatureStagnation"] - arrays["Pressure"]
        )
        for name in [name for name in arrays if name not in variables and name[-1] not in "XYZ"]:
            del arrays[name]
    write_cgns(Path("a.cgns"), zones)
    if stated:
        with h5py.File("a.cgns", "r+") as file:
            equations = node(file["Base"], "FlowEquationSet", "FlowEquationSet_t")
            gas = node(equations, "GasModel", "GasModel_t", text(model))
            for name, value in stated.items():
                node(gas, name, "DataArray_t", np.array([value]))


def mismatch(gas):
    write_machine(Path(), STAGE.machine() | {"gas": gas})
    return cnnfd.preprocess("cases.csv", machine="machine.yaml", output="data.h5").performance()["check.gas_mismatch"][
        0
    ]


@pytest.mark.parametrize("variables", [CONSERVED, STATICS[:2], STATICS, (*CONSERVED, "Pressure")], ids="+".join)
def test_a_gas_that_the_file_cannot_confirm_is_said_to_be_taken_on_trust(capsys, variables):
    write(variables)
    assert mismatch(RIGHT) is None
    assert main(["preprocess", "cases.csv", "--machine", "machine.yaml", "-o", "data.h5"]) == 0
    assert "The gas was taken on trust in 1 of 1 cases" in capsys.readouterr().out
    assert pl.read_csv("data.csv")["check.gas_mismatch"].to_list() == [None]
    assert "check.gas_mismatch: not tested in 1 of 1" in cnnfd.inspect("data.h5").summary


@pytest.mark.parametrize(
    ("variables", "stated"),
    [
        ((*STATICS, "EnergyStagnationDensity"), {}),
        ((*STATICS, "TemperatureStagnation"), {}),
        (CONSERVED, {"SpecificHeatRatio": 1.4, "IdealGasConstant": PERFECT.R}),
        (CONSERVED, {"SpecificHeatPressure": 1005.0, "SpecificHeatVolume": 1005 / 1.4}),
        (STATICS, {"SpecificHeatRatio": 1.4, "IdealGasConstant": 1.0}),
    ],
)
def test_a_wrong_gas_is_refused_wherever_the_file_can_show_it(variables, stated):
    write(variables, **stated)
    assert mismatch(RIGHT) < 1e-6
    for gas in (WRONG_CP, WRONG_BOTH):
        with pytest.raises(cnnfd.InputError, match="with this gas"):
            mismatch(gas)


def test_a_wrong_cp_is_measured_at_low_mach_numbers_too():
    write((*STATICS, "TemperatureStagnation"), replace(STAGE, mass_flow=18.0, loading=0.2))
    assert mismatch({"cp": [1010.0], "R": PERFECT.R}) == pytest.approx(5 / 1005, rel=0.02)
    with pytest.raises(cnnfd.InputError, match=r"imply a cp or an R that is 2\.\d% from it"):
        mismatch(WRONG_CP)


def test_constants_stated_for_another_kind_of_gas_test_nothing():
    write(CONSERVED, model="ThermallyPerfect", SpecificHeatRatio=1.38, IdealGasConstant=PERFECT.R)
    assert mismatch(RIGHT) is None


def test_a_released_datasets_gas_is_not_known_to_be_tested():
    checks = cnnfd.Dataset.open(ROOT / "tests/stored/1/data.h5").performance()
    assert checks["check.gas_mismatch"].null_count() == 12 and checks["check.mass_change"].null_count() == 0


def test_holes_cannot_be_looked_for_among_loose_points():
    planes = []
    for plane, (row, along) in enumerate([(0, 0.1), (0, 0.9), (1, 0.9)]):
        span, pitch = np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 1, 9))
        arrays = STAGE.zone(row, STAGE.place(row, along + 0 * span, span, pitch))
        planes.append(pl.DataFrame({name: values.ravel() for name, values in arrays.items()} | {"plane": f"p{plane}"}))
    pl.concat(planes).write_csv("points.csv")
    Path("cases.csv").write_text("case,file,rpm\na,points.csv,8000\n")
    checks = cnnfd.preprocess("cases.csv", machine=write_machine(Path(), STAGE.machine()), output="a.h5").performance()
    assert checks["check.uncovered"][0] is None and checks["check.mass_change"][0] < 0.01
