"""Tables of results, laid out alike for CFD and for predictions."""

import numpy as np
import polars as pl

from cnnfd.aero.annulus import Annulus, span_centres
from cnnfd.aero.machine import Machine
from cnnfd.aero.quantities import Level
from cnnfd.errors import InputError, listing

TABLE_LEVELS = ("overall", "stage", "row", "plane", "profile")


def require_table_level(level: str) -> None:
    """Refuses a level that has no table."""
    if level not in TABLE_LEVELS:
        raise InputError(f"there is no table for '{level}'. Choose from {listing(TABLE_LEVELS)}")


def places_of(machine: Machine, level: Level) -> dict[str, np.ndarray]:
    """The columns that say where each of one case's values at this level lies."""
    planes, span = np.array(machine.planes), span_centres(machine.grid.span)
    places = {
        "stage": {"stage": np.array([stage.name for stage in machine.stages])},
        "row": {"row": planes[1:]},
        "plane": {"plane": planes},
        "profile": {"plane": planes.repeat(len(span)), "span": np.tile(span, len(planes))},
    }
    return places.get(level, {})


def results_table(
    machine: Machine, labels: list[str], annulus: Annulus, level: Level, columns: dict[str, np.ndarray]
) -> pl.DataFrame:
    """A line for each case and place at this level, from arrays (case, ...). NaN becomes a blank."""
    numbers = [pl.Series(name, values.ravel(), nan_to_null=True) for name, values in columns.items()]
    lines = np.arange(len(numbers[0]))
    case_of_line, place_of_line = np.divmod(lines, len(lines) // len(labels))
    places = [pl.Series("case", labels)[case_of_line]]
    places += [pl.Series(name, place)[place_of_line] for name, place in places_of(machine, level).items()]
    if level == "profile":
        places.append(pl.Series("radius", annulus.radius.ravel()))
    return pl.DataFrame([*places, *numbers])


def interval_columns(name: str, value: np.ndarray, half_width: np.ndarray) -> dict[str, np.ndarray]:
    """The columns NAME, NAME_low and NAME_high."""
    return {name: value, f"{name}_low": value - half_width, f"{name}_high": value + half_width}


def marked_names(is_marked: np.ndarray, names: list[str]) -> pl.Series:
    """For each row of `is_marked` (case, name), the names that it marks as one text, or null if there are none."""
    rows = np.flatnonzero(is_marked.any(axis=1))
    if not len(rows):
        return pl.Series([None], dtype=pl.String).new_from_index(0, len(is_marked))
    # A large table has few distinct patterns, so the text of each is made only once.
    packed = np.ascontiguousarray(np.packbits(is_marked[rows], axis=1))
    _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    texts = ["; ".join(np.compress(is_marked[row], names)) for row in rows[first]]
    index = np.zeros(len(is_marked), int)
    index[rows] = pattern + 1
    return pl.Series([None, *texts], dtype=pl.String)[index]
