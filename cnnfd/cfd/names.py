"""What solvers and post-processors call the variables, and the CGNS standard's name for each."""

import re
from collections.abc import Iterable
from functools import lru_cache

from cnnfd.aero.machine import Files
from cnnfd.cfd.solution import Conversion, Dimensions
from cnnfd.errors import InputError, did_you_mean, listing

# A prefix says that the name itself fixes the frame. Without one, the machine file does.
ABSOLUTE, RELATIVE = "Absolute", "Rotating"
CARTESIAN, CYLINDRICAL = ("X", "Y", "Z"), ("Axial", "R", "Theta")
PRESSURE, SPEED = Dimensions(1, -1, -2), Dimensions(0, 1, -1)
DIMENSIONS = {
    "Coordinate": Dimensions(length=1),
    "Density": Dimensions(1, -3),
    "Pressure": PRESSURE,
    "Temperature": Dimensions(temperature=1),
    "Energy": PRESSURE,
    "Velocity": SPEED,
    "Momentum": Dimensions(1, -2, -1),
}
SI = "m pa k m/s ms^-1 ms-1 kg/m3 kg/m^3 kgm^-3 kgm-3 j/m3 j/m^3 jm^-3 kgm^-2s^-1 kg/m2s n/m2 n/m^2"
UNITS: dict[str, Conversion] = dict.fromkeys(SI.split(), (1.0, 0.0)) | {
    **{"mm": (1e-3, 0.0), "cm": (1e-2, 0.0), "in": (0.0254, 0.0), "ft": (0.3048, 0.0)},
    **{"kpa": (1e3, 0.0), "mpa": (1e6, 0.0), "bar": (1e5, 0.0), "atm": (101325.0, 0.0), "psi": (6894.757, 0.0)},
    **dict.fromkeys(("c", "°c", "degc"), (1.0, 273.15)),
}

# In lower case, with nothing but letters and digits. Earlier spellings win.
SCALARS = {
    "Density": "density rho ro svdensity density1",
    "Pressure": "absolutepressure pressure staticpressure pressurestatic p ps svp",
    "Temperature": "temperature statictemperature temperaturestatic t ts svt temperature1",
    "PressureStagnation": "pressurestagnation totalpressure stagnationpressure pressuretotal pt p0",
    "TemperatureStagnation": "temperaturestagnation totaltemperature stagnationtemperature temperaturetotal tt t0",
    "EnergyStagnationDensity": "energystagnationdensity energy stagnationenergy rhoe roe",
}
COMPONENTS = {
    "Coordinate": "coordinate{c} {c} {c}coordinate points{n} points{c}",
    "Velocity": "velocity{c} {c}velocity velocity{n} velocity{u} v{c} u{c} u{n} {u} sv{u}",
    "Momentum": "momentum{c} {c}momentum momentum{n} rho{u} ro{u} rhov{c}",
}
ROUND_THE_AXIS = {
    "VelocityAxial": "velocityaxial axialvelocity",
    "VelocityR": "velocityr velocityradial radialvelocity vr",
    "VelocityTheta": "velocitytheta tangentialvelocity velocitycircumferential vt vtheta",
}
FRAMES = {
    ABSOLUTE: ("{}abs", "{}instnframe", "abs{}", "absolute{}"),
    RELATIVE: ("rotating{}", "relative{}", "rel{}", "{}rel"),
}


@lru_cache(maxsize=1)
def _spellings() -> dict[str, list[str]]:
    plain = {name: text.split() for name, text in (SCALARS | ROUND_THE_AXIS).items()}
    for quantity, text in COMPONENTS.items():
        for n, (c, u) in enumerate(zip("xyz", "uvw", strict=True)):
            plain[quantity + c.upper()] = text.format(c=c, n=n, u=u).split()
    framed = {
        frame + name: [form.format(spelling) for spelling in spellings for form in forms]
        for frame, forms in FRAMES.items()
        for name, spellings in plain.items()
        if "Stagnation" in name or name.startswith(("Velocity", "Momentum"))
    }
    for n, (c, u) in enumerate(zip("XYZ", "uvw", strict=True)):  # where the frame comes before the component
        framed[f"{ABSOLUTE}Velocity{c}"] += [f"velocityinstnframe{end}" for end in (u, c.lower(), n)]
        framed[f"{RELATIVE}Velocity{c}"] += [f"urel{end}" for end in (c.lower(), n)]
    return plain | framed


def simplified(name: str) -> str:
    """Without a unit in brackets, too."""
    return re.sub(r"\[.*?\]|\(.*?\)|[^a-z0-9]", "", _unindexed(name))


def unit_in(name: str) -> Conversion | None:
    """What a unit in brackets says."""
    stated = re.search(r"[\[(](.*?)[\])]", _unindexed(name))
    unit = "".join(stated[1].split()) if stated else ""
    if unit and unit not in UNITS:
        raise InputError(f"the unit of '{name}' is none of {listing(UNITS, 40)}. Export it in SI units")
    return UNITS.get(unit)


def _unindexed(name: str) -> str:
    """In lower case, and with STAR-CCM+'s Velocity[i] as velocity x."""
    return re.sub(r"(?<=velocity)\[([ijk])\]", lambda found: "xyz"["ijk".index(found[1])], name.lower())


def dimensions_of(standard: str) -> Dimensions:
    stem = standard.removeprefix(ABSOLUTE).removeprefix(RELATIVE)
    return next(dimensions for quantity, dimensions in DIMENSIONS.items() if stem.startswith(quantity))


def recognised(names: Iterable[str], files: Files) -> dict[str, str]:
    """Each standard name that the file has, and what the file calls it."""
    return dict(_recognised(tuple(names), tuple(files.variables.items())))


@lru_cache(maxsize=64)
def _recognised(names: tuple[str, ...], mapping: tuple[tuple[str, str], ...]) -> dict[str, str]:
    for standard, _ in mapping:
        if standard not in _spellings():
            raise InputError(
                f"under 'variables' in the machine file, '{standard}' is no standard name such as "
                f"{listing([*SCALARS, 'VelocityX', 'MomentumX'])}.{did_you_mean(standard, _spellings())}"
            )
    mapped = {standard: own for standard, own in mapping if own in names}
    found = {simplified(name): name for name in reversed(names) if name not in mapped.values()}
    usual = {
        standard: next((found[s] for s in spellings if s in found), None)
        for standard, spellings in _spellings().items()
    }
    return {standard: own for standard, own in usual.items() if own and standard not in dict(mapping)} | mapped


def has_velocity(names: Iterable[str], files: Files) -> bool:
    return any("Velocity" in name or "Momentum" in name for name in recognised(names, files))
