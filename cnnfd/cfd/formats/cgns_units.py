"""The conversion to SI units that a CGNS file states for an array."""

from cnnfd.cfd.formats.cgns_tree import Node
from cnnfd.cfd.zone import COORDINATES, NO_CONVERSION, Conversion, Dimensions
from cnnfd.errors import InputError

# The size of each base unit in SI. Older CGNS libraries misspell Celsius.
UNITS = {
    **dict.fromkeys(("Null", "UserDefined", "Kilogram", "Meter", "Second", "Kelvin", "Celsius", "Celcius"), 1.0),
    **{"Gram": 1e-3, "Slug": 14.59390294, "PoundMass": 0.45359237},
    **{"Centimeter": 1e-2, "Millimeter": 1e-3, "Foot": 0.3048, "Inch": 0.0254},
    **{"Rankine": 5 / 9, "Fahrenheit": 5 / 9},
}
ZERO_IN_KELVIN = {"Celsius": 273.15, "Celcius": 273.15, "Fahrenheit": 459.67 * 5 / 9}


def conversion_to_si(array: Node, ancestors: list[Node], name: str, dimensions: Dimensions) -> Conversion:
    """Return the scale and offset that bring the array called `name` to SI units.

    `ancestors` runs from the array's parent up to its base. By the standard, the nearest node that states a data
    class or units decides them. An array that is non-dimensional by unknown reference values is refused.
    """
    data_class = _nearest_text([array, *ancestors], "DataClass_t")
    units = _nearest_text([array, *ancestors], "DimensionalUnits_t")
    scale, offset = NO_CONVERSION
    # Some writers leave junk in the conversion of an array that needs none, so the data class decides.
    stated = array.child("DataConversion_t") if data_class == "NormalizedByDimensional" else None
    if stated:
        scale, offset = map(float, stated.value.ravel()[:2])
    elif data_class.startswith("Normalized") and name not in COORDINATES:
        raise InputError(
            f"{name} is non-dimensional ({data_class}). Give the solver's reference values in the machine file, "
            "as 'files: {scales: {density: ..., velocity: ..., length: ...}}'"
        )
    # The file lists its units of mass, length, time and temperature in the order of Dimensions.
    for unit, power in zip(units.split(), dimensions, strict=False):
        if not power:
            continue
        if unit not in UNITS:
            raise InputError(f"{name} is in the unknown unit {unit}. Export it in SI units")
        factor = UNITS[unit] ** power
        scale = scale * factor
        offset = offset * factor + ZERO_IN_KELVIN.get(unit, 0.0)
    return scale, offset


def _nearest_text(nodes: list[Node], label: str) -> str:
    for node in nodes:
        if text := node.text(label):
            return text
    return ""
