"""What solvers and post-processors call the variables, and the CGNS standard's name for each."""

import re
from collections.abc import Iterable
from functools import lru_cache

from cnnfd.aero.machine import Files
from cnnfd.cfd.zone import Conversion, Dimensions
from cnnfd.errors import InputError, did_you_mean, listing

# A standard name's prefix gives the frame that the file's name states. If it states none, the machine file decides.
ABSOLUTE, RELATIVE, UNSTATED = "Absolute", "Rotating", ""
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
# Units as they may appear in brackets after a name, in lower case and without spaces.
SI = "m pa k m/s ms^-1 ms-1 kg/m3 kg/m^3 kgm^-3 kgm-3 j/m3 j/m^3 jm^-3 kgm^-2s^-1 kg/m2s n/m2 n/m^2"
UNITS: dict[str, Conversion] = dict.fromkeys(SI.split(), (1.0, 0.0)) | {
    **{"mm": (1e-3, 0.0), "cm": (1e-2, 0.0), "in": (0.0254, 0.0), "ft": (0.3048, 0.0)},
    **{"kpa": (1e3, 0.0), "mpa": (1e6, 0.0), "bar": (1e5, 0.0), "atm": (101325.0, 0.0), "psi": (6894.757, 0.0)},
    **dict.fromkeys(("c", "°c", "degc"), (1.0, 273.15)),
}

# Each standard name's spellings, as `simplified` gives them. If a file has several, the earliest wins.
SCALARS = {
    "Density": "density rho ro svdensity density1",
    "Pressure": "absolutepressure pressure staticpressure pressurestatic p ps svp",
    "Temperature": "temperature statictemperature temperaturestatic t ts svt temperature1",
    "PressureStagnation": "pressurestagnation totalpressure stagnationpressure pressuretotal pt p0",
    "TemperatureStagnation": "temperaturestagnation totaltemperature stagnationtemperature temperaturetotal tt t0",
    "EnergyStagnationDensity": "energystagnationdensity energy stagnationenergy rhoe roe",
}
# In these patterns, {c} stands for x, y or z; {n} for 0, 1 or 2; and {u} for u, v or w.
COMPONENTS = {
    "Coordinate": "coordinate{c} {c} {c}coordinate points{n} points{c}",
    "Velocity": "velocity{c} {c}velocity velocity{n} velocity{u} v{c} u{c} u{n} {u} sv{u}",
    "Momentum": "momentum{c} {c}momentum momentum{n} rho{u} ro{u} rhov{c}",
}
CYLINDRICAL_COMPONENTS = {
    "VelocityAxial": "velocityaxial axialvelocity",
    "VelocityR": "velocityr velocityradial radialvelocity vr",
    "VelocityTheta": "velocitytheta tangentialvelocity velocitycircumferential vt vtheta",
}
# The ways in which a name may state its frame.
FRAME_PATTERNS = {
    ABSOLUTE: ("{}abs", "{}instnframe", "abs{}", "absolute{}"),
    RELATIVE: ("rotating{}", "relative{}", "rel{}", "{}rel"),
}


@lru_cache(maxsize=1)
def _spellings() -> dict[str, list[str]]:
    """Return every standard name, with and without a frame, and all the spellings that stand for it."""
    plain = {name: text.split() for name, text in (SCALARS | CYLINDRICAL_COMPONENTS).items()}
    for quantity, text in COMPONENTS.items():
        for n, (c, u) in enumerate(zip("xyz", "uvw", strict=True)):
            plain[quantity + c.upper()] = text.format(c=c, n=n, u=u).split()
    framed: dict[str, list[str]] = {}
    for frame, patterns in FRAME_PATTERNS.items():
        for name, spellings in plain.items():
            if "Stagnation" in name or name.startswith(("Velocity", "Momentum")):
                framed[frame + name] = [pattern.format(spelling) for spelling in spellings for pattern in patterns]
    for n, (c, u) in enumerate(zip("XYZ", "uvw", strict=True)):  # where the frame comes before the component
        framed[f"{ABSOLUTE}Velocity{c}"] += [f"velocityinstnframe{end}" for end in (u, c.lower(), n)]
        framed[f"{RELATIVE}Velocity{c}"] += [f"urel{end}" for end in (c.lower(), n)]
    return plain | framed


def simplified(name: str) -> str:
    """Return a name in lower case, without any unit in brackets, and with only its letters and digits."""
    return re.sub(r"\[.*?\]|\(.*?\)|[^a-z0-9]", "", _unindexed(name))


def unit_in(name: str) -> Conversion | None:
    """Return the conversion to SI for a unit in brackets, as in 'Pressure [kPa]', or None if the name has none."""
    stated = re.search(r"[\[(](.*?)[\])]", _unindexed(name))
    unit = "".join(stated[1].split()) if stated else ""
    if unit and unit not in UNITS:
        raise InputError(f"the unit of '{name}' is none of {listing(UNITS, 40)}. Export it in SI units")
    return UNITS.get(unit)


def _unindexed(name: str) -> str:
    """Return a name in lower case, with STAR-CCM+'s 'Velocity[i]' as 'velocityx', lest [i] be taken for a unit."""
    name = name.lower()
    for index, axis in zip("ijk", "xyz", strict=True):
        name = name.replace(f"velocity[{index}]", f"velocity{axis}")
    return name


def dimensions_of(standard: str) -> Dimensions:
    """Return the dimensions of the variable that has this standard name."""
    stem = standard.removeprefix(ABSOLUTE).removeprefix(RELATIVE)
    return next(dimensions for quantity, dimensions in DIMENSIONS.items() if stem.startswith(quantity))


def recognise(names: Iterable[str], files: Files) -> dict[str, str]:
    """Return a mapping from each standard name that is among a file's `names` to what the file calls it.

    The machine file's `files.variables` overrides the usual spellings.
    """
    # Zones mostly hold the same names, so the answer is cached. The caller gets a copy that it may change.
    return dict(_recognise(tuple(names), tuple(files.variables.items())))


@lru_cache(maxsize=64)
def _recognise(names: tuple[str, ...], mapping: tuple[tuple[str, str], ...]) -> dict[str, str]:
    for standard, _ in mapping:
        if standard not in _spellings():
            raise InputError(
                f"under 'variables' in the machine file, '{standard}' is not a standard name such as "
                f"{listing([*SCALARS, 'VelocityX', 'MomentumX'])}.{did_you_mean(standard, _spellings())}"
            )
    named_by_user = dict(mapping)
    mapped = {standard: name for standard, name in mapping if name in names}
    # Of two names with one spelling, the first in the file wins.
    by_spelling = {simplified(name): name for name in reversed(names) if name not in mapped.values()}
    usual = {}
    for standard, spellings in _spellings().items():
        matches = [by_spelling[spelling] for spelling in spellings if spelling in by_spelling]
        if matches and standard not in named_by_user:
            usual[standard] = matches[0]
    return usual | mapped


def has_velocity(names: Iterable[str], files: Files) -> bool:
    """Tell whether any of a file's `names` is a component of velocity or momentum."""
    return any("Velocity" in name or "Momentum" in name for name in recognise(names, files))
