import numpy as np
import pytest
import torch
from scipy.integrate import quad

from cnnfd.aero import averaging
from cnnfd.aero.annulus import Annulus, span_edges
from cnnfd.aero.flow import Flow
from cnnfd.aero.gas import AIR, Gas
from cnnfd.aero.machine import Machine
from cnnfd.aero.performance import MeanLine
from cnnfd.aero.similarity import at_inlet

PERFECT = Gas.perfect(1005.0, 1.4)


def annulus(span=6, planes=2, lean=0.0):
    radius = np.tile(0.2 + 0.1 * span_edges(span), (planes, 1))
    return Annulus(np.stack([lean * radius, radius]))


def random_fields(seed, span=6, pitch=5):
    """With reversed flow in some cells."""
    low, high = np.array([[1e5, 2e5], [280, 400], [-40, 200], [-50, 150], [-10, 10], [1, 2]]).T[..., None, None, None]
    return np.random.default_rng(seed).uniform(low, high, (6, 2, span, pitch))


def stage(gas):
    rows = [
        {"name": "R1", "blades": 9, "rotating": True, "exit": 1},
        {"name": "S1", "blades": 9, "rotating": False, "exit": 2},
    ]
    return Machine.model_validate({"axis": "x", "gas": gas, "inlet": 0, "rows": rows})


@pytest.mark.parametrize(
    ("temperature", "cp"), [(200, 1002.4), (300, 1004.78), (500, 1029.38), (800, 1098.53), (1100, 1158.74)]
)
def test_air_has_the_tabulated_cp(temperature, cp):
    assert AIR.cp(temperature) == pytest.approx(cp, rel=3e-4)


def test_air_follows_its_isentrope():
    hot = AIR.isentropic_temperature(np.float64(288.15), np.log(19))
    assert quad(lambda t: AIR.cp(t) / t, 288.15, hot)[0] == pytest.approx(AIR.R * np.log(19), rel=1e-10)
    assert AIR.heated(np.float64(288.15), quad(AIR.cp, 288.15, hot)[0]) == pytest.approx(hot, rel=1e-12)


def test_derived_quantities_match_the_isentropic_relations():
    temperature = 300 / (1 + 0.2 * 0.6**2)
    speed = 0.6 * (1.4 * PERFECT.R * temperature) ** 0.5
    flow = Flow(PERFECT, *np.array([2e5, 300, speed * np.cos(np.pi / 6), speed / 2]))
    derived = flow.derived(np.float64(speed))
    assert derived == pytest.approx(
        {
            "static_pressure": 2e5 * (temperature / 300) ** 3.5,
            "static_temperature": temperature,
            "mach": 0.6,
            "relative_mach": 0.6,
            "flow_angle": 30,
            "relative_flow_angle": -30,
            "entropy": 1005 * np.log(300 / 288.15) - PERFECT.R * np.log(2e5 / 101325),
        }
    )


@pytest.mark.parametrize("lean", [0, 0.5])
def test_uniform_flow_averages_to_itself(lean):
    fields = np.broadcast_to(np.array([1e5, 300, 100, 0, 20, 1.2])[:, None, None, None], (6, 2, 6, 5))
    flow = 1.2 * (100 - 20 * lean) * np.pi * (0.3**2 - 0.2**2)
    integrals = averaging.plane_integrals(fields, annulus(lean=lean))
    assert integrals[:, 0] == pytest.approx([flow, 1e5, 300, 0, np.hypot(100, 20)])


def test_mass_and_area_averages_differ_as_they_should():
    fields = np.ones((6, 2, 6, 2))
    fields[0], fields[2], fields[4] = [1e5, 2e5], [100, 300], 0
    profiles = averaging.profiles(fields, annulus())
    assert profiles[0] == pytest.approx(np.full((2, 6), 1.75e5))
    assert profiles[2] == pytest.approx(np.full((2, 6), 200))
    assert averaging.area_average(fields[0], annulus().area) == pytest.approx([1.5e5] * 2)


@pytest.mark.parametrize("seed", range(20))
def test_fields_can_be_matched_to_any_integrals(seed):
    rings = annulus(lean=seed / 40)
    wanted = averaging.plane_integrals(random_fields(seed + 100), rings)
    matched = averaging.match_integrals(random_fields(seed), rings, wanted)
    assert averaging.plane_integrals(matched, rings) == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_averages_ignore_the_pitchwise_origin_and_resolution(seed):
    fields = random_fields(seed)
    other = np.roll(fields, seed, axis=-1).repeat(3, axis=-1)
    for average in (averaging.plane_integrals, averaging.profiles):
        assert average(other, annulus()) == pytest.approx(average(fields, annulus()), rel=1e-12)


def test_torch_gives_what_numpy_does():
    fields, rings = random_fields(0), annulus()
    result = averaging.plane_integrals(torch.tensor(fields), Annulus(torch.tensor(rings.edges)))
    assert result.numpy() == pytest.approx(averaging.plane_integrals(fields, rings), rel=1e-12)


def test_a_stage_matches_its_velocity_triangles():
    speed, vm, vt, radius = 300.0, 150.0, 100.0, 0.3
    hot = 288.15 + speed * vt / 1005
    ideal = 101325 * (hot / 288.15) ** 3.5
    integrals = np.array([[20] * 3, [101325, ideal, 0.98 * ideal], [288.15, hot, hot], [0, radius * vt, 0], [vm] * 3])
    rpm = np.float64(speed / radius * 30 / np.pi)
    line = MeanLine(stage({"cp": 1005, "gamma": 1.4}), integrals, np.full(3, radius), rpm)
    overall, stages, rows = line.overall(), line.stages(), line.rows()
    ratio = 0.98 * ideal / 101325
    assert overall["polytropic_efficiency"] == pytest.approx(np.log(ratio) / (3.5 * np.log(hot / 288.15)))
    assert overall["isentropic_efficiency"] == pytest.approx((ratio ** (1 / 3.5) - 1) / (hot / 288.15 - 1))
    assert overall["corrected_mass_flow"] == pytest.approx(20)
    assert overall["power"] == pytest.approx(20 * speed * vt)
    assert (stages["flow_coefficient"][0], stages["loading_coefficient"][0]) == pytest.approx((0.5, 1 / 3))
    assert rows["de_haller"] == pytest.approx([250 / np.hypot(150, 300), 150 / np.hypot(150, 100)])
    head = 1 - (1 - (vm**2 + vt**2) / (2 * 1005 * hot)) ** 3.5
    assert rows["loss_coefficient"] == pytest.approx([0, 0.02 / head], abs=1e-12)


def test_a_hot_day_keeps_corrected_flow_and_efficiency():
    integrals = np.array([[[20.0] * 3, [1e5, 1.9e6, 1.88e6], [290, 720, 720], [0, 30, 0], [150] * 3]])
    hot = at_inlet(integrals, AIR, np.array([[9e4, 320.0]]))
    before, after = (MeanLine(stage("air"), i, np.full(3, 0.3), np.ones(1)).overall() for i in (integrals, hot))
    for name in ("corrected_mass_flow", "pressure_ratio", "polytropic_efficiency"):
        assert after[name] == pytest.approx(before[name], rel=1e-10)
    assert hot[0, 1:3, 0] == pytest.approx([9e4, 320])
