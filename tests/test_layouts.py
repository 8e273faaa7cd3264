"""One closed-form flow, saved in every layout, must give one dataset."""

import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import h5py
import layouts
import numpy as np
import polars as pl
import pytest
from cgns_writer import node, text, write_cgns
from closed_form import EVERY, FILE, OMEGA, SHAPE, STAGE, changed, conservative, errors, planes, read, same, zones
from conftest import finished
from layouts import COORDINATES, each_zone, mapped
from synthetic import LENGTH, PERFECT, build, write_machine

import cnnfd
from cnnfd.aero.gas import AIR
from cnnfd.aero.machine import Machine
from cnnfd.cfd.extraction import extract

pytestmark = pytest.mark.usefixtures("in_tmp_path", "three_folds")


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_any_index_order_and_direction(order):
    write_cgns(FILE, mapped(zones(), lambda values: np.flip(values, order[0]).transpose(order)))
    same(read())


def test_a_row_in_several_blocks():
    parts = [
        (slice(a, b), slice(c, d), slice(e, f))
        for a, b in ((0, 12), (11, 13))
        for c, d in ((0, 12), (11, 13))
        for e, f in ((0, 9), (8, 25))
    ]
    write_cgns(
        FILE,
        {
            f"{name}-{n}": {k: v[part] for k, v in arrays.items()}
            for name, arrays in zones().items()
            for n, part in enumerate(parts)
        },
    )
    same(read())


def test_an_o_grid():
    write_cgns(
        FILE, {f"{i}-{n}": zone for i in range(2) for n, zone in enumerate(layouts.o_grid(STAGE, i, (21, 13, 25)))}
    )
    same(read(), speed=0.3)


@pytest.mark.parametrize("passages", [3, None])
def test_several_passages_or_the_full_annulus(passages):
    counts = [passages or STAGE.blades(index) for index in range(2)]
    nodes = [STAGE.nodes(index, (13, 13, 24 * count + 1), count) for index, count in enumerate(counts)]
    write_cgns(FILE, {name: STAGE.zone(index, nodes[index]) for index, name in enumerate(STAGE.rows)})
    same(read())
    if passages is None:  # any count fits a full ring
        rotor, stator = STAGE.machine()["rows"]
        with pytest.raises(cnnfd.InputError, match=f"repeats {counts[0]} times in a turn, and not {counts[0] + 1}"):
            read(rows=[rotor | {"blades": counts[0] + 1}, stator])


@pytest.mark.parametrize("axis", ["x", "y", "z", "-x", "-y", "-z"])
@pytest.mark.parametrize("mirrored", [False, True])
def test_any_axis_and_sense_of_rotation(axis, mirrored):
    sign = -1 if axis[0] == "-" else 1

    def turn(arrays, _):
        for quantity in ("Coordinate", "Velocity"):
            a, b, c = (arrays[quantity + name] for name in "XYZ")
            parts = np.roll([sign * a, b, sign * c * (-1 if mirrored else 1)], "xyz".index(axis[-1]), axis=0)
            arrays |= {quantity + name: part for name, part in zip("XYZ", parts, strict=True)}
        return arrays

    changed(turn)
    same(read(axis=axis, stations=[sign * 0.1 * LENGTH, sign * 0.9 * LENGTH, sign * 1.9 * LENGTH]))


@pytest.mark.parametrize("variables", [EVERY, EVERY[1:3], EVERY[::2], EVERY[3:], EVERY[2:4]])
def test_any_complete_set_of_variables(variables):
    write_cgns(FILE, zones(variables))
    same(read())


def test_conservative_variables_and_other_names():
    changed(conservative)
    same(read())
    spelt = {"VelocityX": "x-velocity", "VelocityY": "VELOCITY_Y", "VelocityZ": "Velocity w", "Pressure": "druck"}
    changed(lambda arrays, _: {spelt.get(name, name): values for name, values in arrays.items()})
    with pytest.raises(cnnfd.InputError, match=r"druck.*variables: \{Pressure: NAME\}"):
        read()
    same(read(files={"variables": {"Pressure": "druck"}}))


def relative(arrays, name):
    turning = OMEGA * (name == "R1")
    y, z = arrays["CoordinateY"], arrays["CoordinateZ"]
    return arrays | {"VelocityY": arrays["VelocityY"] + turning * z, "VelocityZ": arrays["VelocityZ"] - turning * y}


def test_the_relative_frame_by_the_machine_file_or_by_name():
    changed(relative)
    with pytest.raises(cnnfd.InputError, match="'frame'"):
        read()
    same(read(files={"frame": "relative"}))
    with pytest.raises(cnnfd.InputError, match="'rpm'"):
        extract(FILE, Machine.model_validate(STAGE.machine() | {"files": {"frame": "relative"}}), 1.08 * STAGE.rpm)
    changed(lambda arrays, name: conservative(relative(arrays, name), name))
    same(read(files={"frame": "relative"}))
    changed(
        lambda arrays, name: {k.replace("Velocity", "RotatingVelocity"): v for k, v in relative(arrays, name).items()}
    )
    same(read())
    changed(lambda arrays, _: arrays)
    with pytest.raises(cnnfd.InputError, match="'frame'"):
        read(files={"frame": "relative"})


def test_cylindrical_components_with_an_absolute_suffix():
    def cylindrical(arrays, name):
        y, z, vy, vz = (arrays[k] for k in ("CoordinateY", "CoordinateZ", "VelocityY", "VelocityZ"))
        radius = np.hypot(y, z)
        return relative(arrays, name) | {
            "VelocityR": (vy * y + vz * z) / radius,
            "VelocityThetaAbs": (vz * y - vy * z) / radius,
        }

    changed(cylindrical)
    same(read())


@pytest.mark.parametrize("variables", [EVERY[:3], EVERY[1:3], EVERY[:2], EVERY[3:]])
@pytest.mark.parametrize("gauge", [101325, 60000])
def test_gauge_pressure_is_refused_until_it_is_given(variables, gauge):
    changed(lambda arrays, _: {k: v - gauge * k.startswith("Pressure") for k, v in arrays.items()}, variables)
    with pytest.raises(cnnfd.InputError, match=r"gauge_pressure"):
        read()
    same(read(files={"gauge_pressure": gauge}))


def test_length_units_from_the_machine_file_or_the_grid():
    changed(lambda arrays, _: {k: v * (1000 if k in COORDINATES else 1) for k, v in arrays.items()})
    for stations in (None, ["interface"] * 3):
        with pytest.raises(cnnfd.InputError, match="length_unit"):
            read(stations=stations)
    same(read(files={"length_unit": "mm"}))
    for zone in each_zone(FILE):
        units = text("Kilogram", "Millimeter", "Second", "Kelvin", "Radian", width=32)
        node(zone["GridCoordinates"], "DimensionalUnits", "DimensionalUnits_t", units)
    same(read())


def test_units_in_the_arrays_names():
    def with_units(arrays, _):
        velocity = {
            f"Velocity[{index}] (m s^-1)": arrays.pop(f"Velocity{axis}")
            for index, axis in zip("ijk", "XYZ", strict=True)
        }
        state = {"Pressure [kPa]": arrays.pop("Pressure") / 1e3, "Temperature (C)": arrays.pop("Temperature") - 273.15}
        return arrays | velocity | state

    changed(with_units, ("Pressure", "Temperature"))
    same(read())
    changed(lambda arrays, _: {name.replace("Pressure", "Pressure [K]"): v for name, v in arrays.items()})
    with pytest.raises(cnnfd.InputError, match=r"the unit of 'Pressure \[K\]'"):
        read()


def test_non_dimensional_values():
    sizes = {"Coordinate": 0.1, "Density": 1.2, "Velocity": 300, "Pressure": 1.2 * 300**2}
    changed(lambda arrays, _: {k: v / sizes[k.rstrip("XYZ")] for k, v in arrays.items()})
    with pytest.raises(cnnfd.InputError, match="scales"):
        read(files={"length_unit": None}, stations=[0.05, 0.45, 0.95])
    same(read(files={"scales": {"density": 1.2, "velocity": 300, "length": 0.1}}))
    for zone in each_zone(FILE):
        node(zone, "DataClass", "DataClass_t", text("NormalizedByDimensional"))
        for name, array in (*zone["GridCoordinates"].items(), *zone["FlowSolution"].items()):
            node(array, "DataConversion", "DataConversion_t", np.array([sizes[name.rstrip("XYZ")], 0.0]))
    same(read())


@pytest.mark.parametrize("rind", [(0,) * 6, (1,) * 6, (0, 0, 1, 1, 2, 1)])
def test_cell_centres_and_rind(rind):
    layouts.write_cell_centred(FILE, layouts.at_centres(STAGE, SHAPE), rind)
    same(read(), speed=0.6)


@pytest.mark.parametrize(
    ("kind", "offsets", "speed"),
    [
        ("hexahedra", True, 1e-3),
        ("tetrahedra", True, 0.3),
        ("mixed", True, 0.3),
        ("mixed", False, 0.3),
        *((kind, offsets, 1e-3) for kind in ("polyhedra", "parents") for offsets in (True, False)),
    ],
)
def test_unstructured_zones(kind, offsets, speed):
    layouts.write_unstructured(FILE, zones(), kind, offsets)
    same(read(), speed)


@pytest.mark.parametrize("kind", ["hexahedra", "polyhedra", "parents"])
def test_unstructured_cell_centres_match_structured_ones(kind):
    layouts.write_cell_centred("structured.cgns", layouts.at_centres(STAGE, SHAPE))
    layouts.write_unstructured(FILE, layouts.at_centres(STAGE, SHAPE), kind)
    np.testing.assert_allclose(read().fields, read("structured.cgns").fields, rtol=1e-6, atol=1e-4)


def test_a_linked_grid_several_solutions_and_several_bases():
    write_cgns("grid.cgns", zones())
    write_cgns(FILE, zones())
    for zone in each_zone(FILE):
        del zone["GridCoordinates"]
        layouts.link(zone, "GridCoordinates", "/where/it/ran/grid.cgns", f"{zone.name}/GridCoordinates")
        zone.copy("FlowSolution", "Initial")
        zone["Initial/VelocityX/ data"][...] = 0
    with pytest.raises(cnnfd.InputError, match=r"solutions FlowSolution, Initial.*solution: NAME"):
        read()
    same(flow := read(files={"solution": "FlowSolution"}))
    assert flow.linked == [Path("grid.cgns").absolute()]
    with h5py.File(FILE, "r+") as file:
        file.copy("Base", "Later")
    with pytest.raises(cnnfd.InputError, match="base: NAME"):
        read(files={"solution": "FlowSolution"})
    Path("grid.cgns").unlink()
    with pytest.raises(cnnfd.InputError, match=r"grid\.cgns, which is not beside the file"):
        read(files={"base": "Base"})


@pytest.mark.skipif(not shutil.which("cgnsconvert"), reason="needs cgnsconvert")
@pytest.mark.parametrize("layout", ["structured", "mixed", "linked"])
def test_adf(layout):
    layouts.write_unstructured(FILE, zones(), "mixed") if layout == "mixed" else write_cgns(FILE, zones())
    if layout == "linked":
        assert finished("cgnsconvert", "-a", FILE, "grid.cgns").returncode == 0
        for zone in each_zone(FILE):
            del zone["GridCoordinates"]
            layouts.link(zone, "GridCoordinates", "grid.cgns", f"{zone.name}/GridCoordinates")
    assert finished("cgnsconvert", "-a", FILE, "adf.cgns").returncode == 0
    assert not h5py.is_hdf5("adf.cgns") and (read("adf.cgns").fields == read().fields).all()


@pytest.mark.parametrize("name", ["solution.vtm", "solution.vtu", "solution.vtk"])
def test_vtk(name):
    layouts.write_vtk(Path(name), zones())
    same(flow := read(name), speed=0.02)
    assert flow.linked == sorted(Path.cwd().glob("solution/*"))
    layouts.write_vtk(Path(name), layouts.at_centres(STAGE, SHAPE))
    same(read(name), speed=0.6)


@pytest.mark.parametrize("style", ["CFD-Post", "Fluent", "ParaView", "plane column", "one cloud"])
def test_planes_as_tables_of_points(style):
    headers = {
        "CFD-Post": "X [ mm ], Y [ mm ], Z [ mm ], Velocity u [ m s^-1 ], Velocity v [ m s^-1 ], Velocity w [ m "
        "s^-1 ], Pressure [ kPa ], Temperature [ K ]",
        "Fluent": "    x-coordinate,    y-coordinate,    z-coordinate,  x-velocity,  y-velocity,  z-velocity, "
        "absolute-pressure, temperature",
        "ParaView": '"Points:0","Points:1","Points:2","U:0","U:1","U:2","p","T"',
    }
    header, factors = (
        headers.get(style, "x,y,z,u,v,w,p,T"),
        [1e3] * 3 + [1] * 3 + [1e-3, 1] if style == "CFD-Post" else 1,
    )
    tables = {}
    for name, arrays in planes().items():
        values = np.random.default_rng(0).permutation(np.stack([a.ravel() for a in arrays.values()], axis=1) * factors)
        tables[name] = [", ".join(f"{value:.8e}" for value in row) for row in values]
    named = [{"zone": name} for name in tables]
    if style in ("Fluent", "ParaView"):
        Path("planes.csv").mkdir()
        for name, rows in tables.items():
            Path(f"planes.csv/{name}.csv").write_text("\n".join([header, *rows]))
    elif style == "CFD-Post":
        Path("planes.csv").write_text(
            "".join("\n".join(["\n[Name]", name, "\n[Data]", header, *rows, ""]) for name, rows in tables.items())
        )
    else:
        rows = [f"{row},{name}" for name, own in tables.items() for row in own]
        content = "\r\n".join([header + (",Plane" if style == "plane column" else ",remark"), *rows])
        Path("planes.csv").write_text(content.replace(",", ";").replace(".", ","))
    same(read("planes.csv", None if style == "one cloud" else named), speed=0.3)
    wrong = [row | {"blades": row["blades"] + 3} for row in STAGE.machine()["rows"]]
    with pytest.raises(cnnfd.InputError, match="Correct 'blades'"):
        read("planes.csv", rows=wrong)


def test_surface_zones_by_name_or_by_position():
    write_cgns(FILE, planes())
    same(read(), speed=0.1)
    same(read(stations=[{"zone": name} for name in planes()]), speed=0.1)


@pytest.mark.parametrize("kind", [None, "hexahedra", "tetrahedra", "one zone"])
def test_a_mixing_plane_gives_its_upstream_side_however_it_is_named(kind):
    write_cgns("plain.cgns", zones())
    faces = read("plain.cgns", [0.0, LENGTH, 2 * LENGTH])
    inside = read("plain.cgns", [0.002 * LENGTH, 0.99 * LENGTH, 1.99 * LENGTH])
    assert np.abs(faces.fields - inside.fields)[2].max() < 0.5 and max(errors(faces)) < 3e-4
    path, ways = (
        FILE,
        [[-2e-5, LENGTH + 3e-5, 2 * LENGTH + 3e-5], ["interface"] * 3, [0.0, {"zone": "R1_exit"}, {"zone": "S1_exit"}]],
    )
    if kind == "one zone":
        layouts.write_vtk(path := Path("solution.vtu"), zones())
    elif kind:
        layouts.write_unstructured(FILE, zones(), kind)
    else:
        write_cgns(FILE, zones())
        for zone in each_zone(FILE):
            patch = node(node(zone, "ZoneBC", "ZoneBC_t"), "outflow", "BC_t", text("FamilySpecified"))
            node(patch, "PointRange", "IndexRange_t", np.array([[13, 1, 25], [13, 13, 1]], np.int32))
            node(patch, "FamilyName", "FamilyName_t", text(f"{zone.name[-2:]}_exit"))
    for stations in ways[: 1 if kind == "one zone" else 3]:
        assert np.abs(read(path, stations).fields - faces.fields)[2].max() < (0.3 if kind == "tetrahedra" else 0.02)


@pytest.mark.parametrize("layout", ["nodes", "cells", "tetrahedra"])
def test_slanted_stations_converge_at_second_order(layout):
    stations = [
        {"hub": [(x - 0.08) * LENGTH, 0.25], "casing": [(x + 0.09) * LENGTH, 0.345]} for x in (0.15, 0.85, 1.85)
    ]
    found = []
    for cells in (8, 16, 32):
        shape = (cells + 1,) * 3
        if layout == "cells":
            layouts.write_cell_centred(FILE, layouts.at_centres(STAGE, shape))
        else:
            (layouts.write_unstructured if layout == "tetrahedra" else write_cgns)(
                FILE, STAGE.zones(shape), *[layout] * (layout != "nodes")
            )
        flow = read(stations=stations)
        # The exact Pt on the last plane, averaged over each of its cells.
        (x, r), step = (flow.edges[:, -1, 1:] + flow.edges[:, -1, :-1])[..., None] / 2, 2 * np.pi / (29 * 8)
        exact = np.mean(
            [STAGE.flow(1, x, r, (np.arange(8) + part) * step)[1]["Density"] for part in (np.arange(8) + 0.5) / 8],
            axis=0,
        )
        found.append(
            (errors(flow)[0], np.abs(flow.fields[5, -1] / exact - 1).mean(), abs(flow.inlet[0] / 101325 - 1.0005))
        )
    found = np.array(found)
    assert max(errors(flow)) < 3e-4
    assert (found[0, 1:] / found[2, 1:] > 9).all(), found
    assert found[2, 0] < max(found[0, 0] / 9, 5e-6), found


def test_reversed_flow_counts_against_the_mass_flow():
    deep = replace(STAGE, wake=1.3, mass_flow=10.0)
    flow = read(deep.write(FILE, shape=(13, 13, 97)))
    assert flow.fields[2].min() < -5 and 0.15 < flow.checks[-1] < 0.3
    mass_flow, efficiency = errors(flow, deep)
    assert mass_flow < 1e-3 and efficiency < 3e-4


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda arrays, name: {k: v[:, :, :-1] for k, v in arrays.items()}, "covers 0.958 passages"),
        (
            lambda arrays, name: {k: v * (1.04 if name == "S1" and k[0] in "DP" else 1) for k, v in arrays.items()},
            r"mass flow changes by \+4.0%",
        ),
        (
            lambda arrays, name: arrays | {"Temperature": 1.02 * arrays["Pressure"] / (PERFECT.R * arrays["Density"])},
            "with this gas",
        ),
        (lambda arrays, name: arrays | {"Density": -arrays["Density"]}, "Density falls to"),
        (lambda arrays, name: arrays | {"CoordinateY": arrays["CoordinateY"] * np.nan}, "grid of zone 'R1' holds NaN"),
        (lambda arrays, name: {k: v for k, v in arrays.items() if k in COORDINATES}, "a grid but no flow"),
    ],
)
def test_faults_are_refused_by_name(fault, words):
    changed(fault)
    with pytest.raises(cnnfd.InputError, match=words):
        read()


@pytest.mark.parametrize("factor", [2, 3])
def test_a_multiple_of_the_blade_count_is_refused(factor):
    STAGE.write(FILE)
    rows = STAGE.machine()["rows"]
    with pytest.raises(cnnfd.InputError, match=r"behind R1, .*Correct 'blades'"):
        read(rows=[rows[0] | {"blades": factor * rows[0]["blades"]}, rows[1]])


def test_a_hole_that_an_overlap_makes_up_for_is_found():
    halves = {
        name + side: {k: v[:, :, part] for k, v in arrays.items()}
        for name, arrays in zones().items()
        for side, part in (("a", slice(13)), ("b", slice(10, 23)))
    }
    write_cgns(FILE, halves)
    with pytest.raises(cnnfd.InputError, match="a hole or is there twice"):
        read()


def test_eleven_stages_with_vanes_bleeds_and_real_air_reach_a_prediction():
    rows = ("IGV", *(f"{kind}{stage}" for stage in range(1, 12) for kind in "RS"), "OGV")
    options = {"rows": rows, "gas": AIR, "bleeds": {"S4": 0.04, "S8": 0.06}}

    def machine(speed, throttle, pressure, temperature):
        standard = build(speed, throttle, 0.001, **options)
        root = (temperature / 288.15) ** 0.5
        return replace(
            standard,
            rpm=speed * root,
            mass_flow=0.7 * standard.mass_flow * pressure / 101325 / root,
            inlet=(pressure, temperature),
            loading=standard.loading * 1.8,
        )

    # The inlet temperatures lie close together, since similarity is not exact where cp varies with temperature.
    lines = []
    for number, inputs in enumerate(
        np.random.default_rng(0).uniform((7800, -0.1, 85e3, 292), (8400, 0.1, 105e3, 298), (14, 4))
    ):
        (case := machine(*inputs)).write(f"{number}.cgns", shape=(11, 4, 9), variables=EVERY[:3])
        lines.append(
            {"case": f"c{number}", "file": f"{number}.cgns", "rpm": case.rpm, "throttle": inputs[1]}
            | {f"note.{k}": v for k, v in case.exact().items()}
        )
    pl.DataFrame(lines).write_csv("cases.csv")
    content = case.machine() | {"grid": {"span": 4, "pitch": 4}}
    table = cnnfd.preprocess(
        "cases.csv", machine=write_machine(Path(), content), output="data.h5", workers=1
    ).performance()
    assert table["pressure_ratio"].min() > 9 and table["check.mass_change"].max() < 1e-3
    for name, tolerance in (("mass_flow", {"rtol": 1e-3}), ("polytropic_efficiency", {"atol": 3e-4})):
        np.testing.assert_allclose(table[name], table[f"note.{name}"].cast(float), **tolerance)
    with pytest.raises(cnnfd.InputError, match=r"mass flow changes by -6.0% from plane S8 to plane R9"):
        extract(Path("13.cgns"), Machine.model_validate(content | {"bleeds": []}), case.rpm)

    new = machine(8100, 0.02, 90e3, 295)
    asked = {"rpm": new.rpm, "throttle": 0.02, "inlet_total_pressure": 90e3 * 1.0005, "inlet_total_temperature": 295}
    prediction = cnnfd.train("data.h5", output="model").predict(asked)
    assert prediction.performance["mass_flow", "pressure_ratio", "polytropic_efficiency"].row(0) == pytest.approx(
        tuple(new.exact().values()), rel=2e-3
    )
    assert len(prediction.table("stage")) == 11 and prediction.table("row")["row"][-1] == "OGV"


def test_a_wrong_gas_is_caught_from_the_files_own_totals():
    hot = replace(STAGE, gas=AIR, inlet=(1e6, 700.0), mass_flow=190.0)
    hot.write(FILE, variables=EVERY)
    with pytest.raises(cnnfd.InputError, match="with this gas"):
        read()
    assert max(errors(read(gas="air"), hot)) < 3e-4
