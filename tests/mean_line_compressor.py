"""A mean-line compressor with any number of stages, variable vanes and a bleed, solved for any kind of throttle.

It owes nothing to the stored RANS cases, so it shows whether a rule that was tried on those holds elsewhere.
"""

import numpy as np

from cnnfd.aero.machine import Machine
from cnnfd.aero.performance import MeanLine, corrected_flow

CP, GAS_CONSTANT, RADIUS, RPM, FLOW = 1005.0, 287.14, 0.3, 7000.0, 20.0
ROTOR_EXIT, STATOR_EXIT = np.radians([-42.0, 20.0])


def machine(stages):
    names = ["IGV", *(f"{kind}{stage + 1}" for stage in range(stages) for kind in "RS")]
    rows = [{"name": name, "blades": 30, "rotating": name[0] == "R", "exit": i + 1} for i, name in enumerate(names)]
    return Machine.model_validate(
        {
            "axis": "x",
            "gas": {"cp": CP, "gamma": 1.4},
            "inlet": 0,
            "rows": rows,
            "bleeds": [{"name": "B1", "after": "S1"}],
        }
    )


def march(rows, inputs, flow, areas=None):
    """The plane integrals (case, integral, plane) at an inlet mass flow. Without areas, those of the design."""
    zero = 0 * flow
    pt, tt, swirl = inputs.get("inlet_pressure", 101325.0) + zero, 288.15 + zero, zero
    blade_speed, planes, sized = inputs["rpm"] * np.pi / 30 * RADIUS, [], []
    for index, row in enumerate(["inlet", *rows]):
        meridional = 120.0 + zero if areas is None else flow * GAS_CONSTANT * tt / (pt * areas[index])
        sized.append(flow * GAS_CONSTANT * tt / (pt * meridional))
        if index:
            frame, metal = (blade_speed, ROTOR_EXIT) if row[0] == "R" else (0, STATOR_EXIT)
            angle = np.arctan((swirl - frame) / meridional)
            incidence = 0 if row == "IGV" else np.abs(angle) - np.radians(55.7 if row[0] == "R" else 43.0)
            gap, turned = inputs.get(f"clearance.{row}", 1.0), np.radians(inputs.get(f"stagger.{row}", 0.0))
            deviation = np.sign(metal) * (0.1 * incidence + 0.005 * (gap - 1))
            before, swirl = swirl, frame + meridional * np.tan(metal + turned + deviation)
            heated = tt + frame * (swirl - before) / CP
            loss = 0.004 + 0.001 * gap + 0.0005 * inputs.get(f"roughness.{row}", 1.0) + 0.05 * incidence**2
            pt, tt = pt * (heated / tt) ** 3.5 * np.exp(-loss), heated
        planes.append([flow, pt, tt, swirl * RADIUS, meridional])
        if row == "S1":
            flow = flow * (1 - inputs.get("bleed", 0.0))
    return np.array(planes).transpose(2, 1, 0), sized


def solved(stages, inputs, throttle, setting):
    """The mean line of each case, where `setting` is the throttle's quantity over its value at design."""
    layout = machine(stages)
    design, areas = march(layout.row_names, {"rpm": RPM}, np.array([FLOW]))

    def line(integrals, rpm):
        return MeanLine(layout, integrals, np.full(integrals[:, 0].shape, RADIUS), rpm + 0 * integrals[:, 0, 0])

    def held(integrals):
        if throttle == "back_pressure":
            return 1 / line(integrals, RPM).planes()["static_pressure"][:, -1]
        return integrals[:, 0, -1] if throttle == "mass_flow" else corrected_flow(integrals)[:, -1]

    wanted = held(design) * (1 / setting if throttle == "back_pressure" else setting)
    low, high = np.outer([0.4 * FLOW, 1.4 * FLOW], inputs.get("inlet_pressure", 101325.0) / 101325.0 + 0 * setting)
    with np.errstate(all="ignore"):
        for _ in range(30):
            middle = (low + high) / 2
            is_below = held(march(layout.row_names, inputs, middle, areas)[0]) < wanted
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    integrals = march(layout.row_names, inputs, low, areas)[0]
    np.testing.assert_allclose(held(integrals), wanted, rtol=1e-4)
    return line(integrals, inputs["rpm"])
