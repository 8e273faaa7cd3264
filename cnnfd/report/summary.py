"""Results as short tables of text, for the terminal and the page alike."""

import math
from typing import Any

import polars as pl

from cnnfd.data.roles import KINDS
from cnnfd.errors import listing
from cnnfd.surrogate.inputs import Inputs

TextTable = tuple[list[str], list[list[str]]]

TITLES = {
    "rho": "Density",
    "de_haller": "De Haller number",
    "inlet_mach": "Inlet Mach number",
    "mach": "Mach number",
    "relative_mach": "Relative Mach number",
}
HEADLINE = (
    ("overall", "mass_flow"),
    ("overall", "pressure_ratio"),
    ("overall", "polytropic_efficiency"),
    ("overall", "isentropic_efficiency"),
    ("field", "Vx"),
)


def title(quantity: str) -> str:
    return TITLES.get(quantity, quantity.replace("_", " ").capitalize())


def figures(value: float | None, count: int = 3) -> str:
    """`count` significant figures, without an exponent unless the value is extreme."""
    if value is None or not math.isfinite(value):
        return "-"
    if not 1e-7 < abs(value) < 1e9:
        return f"{value:.{count}g}"
    return f"{value:.{max(count - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def headline(metrics: pl.DataFrame) -> TextTable:
    """The paper's table, with absolute errors and the intervals."""
    found = {(line["level"], line["quantity"]): line for line in metrics.filter(place="all").to_dicts()}
    return scores([found[key] for key in HEADLINE if key in found])


def input_roles(inputs: Inputs) -> TextTable:
    """A line for each role, with the learnt inputs that have it. A quantity that several rows have is named once."""
    lines = []
    for kind, words in KINDS.items():
        by_quantity: dict[str, list[str]] = {}
        for index in inputs.learnt_of_kind(kind):
            name, row = inputs.names[index], inputs.roles[index].row
            shown = f"{name} (of {row})" if row and "." not in name else name
            by_quantity.setdefault(name.partition(".")[0], []).append(shown)
        names = [
            f"{quantity} ({len(own)} inputs)" if len(own) > 4 or (kind == "build" and len(own) > 1) else ", ".join(own)
            for quantity, own in by_quantity.items()
        ]
        if names:
            lines.append([words.capitalize(), listing(names, 30)])
    return ["Role", "Inputs"], lines


def held_out_cases(errors: list[dict[str, Any]]) -> TextTable:
    """A line for each kind of held-out case, as `Scope.errors` lists them."""
    lines = [
        [
            kind["cases"],
            str(kind["count"]),
            *(figures(100 * kind[name], 2) for name in ("mass_flow", "polytropic_efficiency")),
        ]
        for kind in errors
    ]
    return ["Held-out cases", "Count", "Flow MAE, %", "Eff. MAE, pt"], lines


def scores(lines: list[dict[str, Any]], place: str | None = None) -> TextTable:
    """Lines of an evaluation's metrics. `place` heads a column of their places."""
    rows = []
    for line in lines:
        name = line["quantity"]
        unit, factor = ("pt", 100) if name.endswith("efficiency") else (line["unit"] or "", 1)
        row = {"Quantity": title(name).replace("efficiency", "eff.") + " field" * (line["level"] == "field")}
        row |= {place: line["place"]} if place else {}
        row |= {
            "R²": "-" if line["r2"] is None else f"{line['r2']:.4f}",
            "MAE %": figures(line["mae_percent"], 2),
            "Range %": figures(line["range_percent"]),
            "MAE": figures(factor * line["mae"], 2),
            "RMS": figures(factor * line["rmse"], 2),
            "90 % ±": figures(factor * line["half_width"], 2),
            "Unit": unit,
        }
        row |= {"Covers": f"{100 * line['coverage']:.0f} %"} if "coverage" in line else {}
        rows.append(row)
    header = [name for name in (rows[0] if rows else ()) if any(row[name] != "-" for row in rows)]
    return header, [[row[name] for name in header] for row in rows]


def predictions(performance: pl.DataFrame) -> TextTable:
    """Each case's headline figures with their margins, and the CFD's if the table has them."""
    columns = {
        "mass_flow": ("Mass flow, kg/s", 1),
        "pressure_ratio": ("Pressure ratio", 1),
        "polytropic_efficiency": ("Polytropic eff., %", 100),
    }
    rows = []
    for line in performance.fill_null(math.nan).to_dicts():
        cells = {"Case": line["case"] + "\nextrapolating" * line["extrapolating"]}
        for name, (heading, factor) in columns.items():
            value, margin = factor * line[name], factor * (line[f"{name}_high"] - line[name])
            is_exact = margin <= 1e-9 * abs(value)  # such as a point's target
            decimals = len((figures(value, 5) if is_exact else figures(margin, 2)).partition(".")[2][:6])
            cells[heading] = f"{value:.{decimals}f}" + f" ± {margin:.{decimals}f}" * (not is_exact)
            if f"{name}_cfd" in line:
                cells[heading] += f"\nCFD {factor * line[f'{name}_cfd']:.{decimals}f}"
        rows.append(cells)
    return list(rows[0]), [list(cells.values()) for cells in rows]
