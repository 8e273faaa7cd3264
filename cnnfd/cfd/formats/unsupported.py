"""Advice on converting the formats that no reader takes, which are told by the ending of a file's name."""

from pathlib import Path

from cnnfd.errors import InputError

PARAVIEW = "open it in ParaView and save it as .vtm"
ADVICE = {
    ".res .trn .def": "It is in CFX's own format. Export it as CGNS from CFX-Solver Manager, or export its planes "
    "as CSV from CFD-Post",
    ".cas .cas.h5 .dat.h5 .cas.gz .dat.gz": "It is in Fluent's own format. Export the solution as CGNS, or its "
    "planes as comma-delimited ASCII",
    ".msh .msh.h5 .su2 .igg .trb": "It is a mesh with no flow. Export the solution as CGNS or VTK",
    ".plt .szplt .tec .dat": f"It looks like Tecplot's format. Write it as CGNS from Tecplot, or {PARAVIEW}",
    ".xyz .q .x .p3d .g": f"It looks like Plot3D, which has no names or units. To convert it, {PARAVIEW}",
    ".foam .openfoam": "It is an OpenFOAM case. Run foamToVTK, and name the .vtm or .vtu file that it writes",
    ".case .encas .sim .ccm": f"Export it as CGNS, or {PARAVIEW}",
    ".gz .zip .bz2 .xz .tar": "It is a compressed file or an archive. Unpack it first",
}


def conversion_advice(path: Path) -> str | None:
    """Return how to convert the file, or None if its name is not that of a known unsupported format."""
    for endings, advice in ADVICE.items():
        if path.name.lower().endswith(tuple(endings.split())):
            return advice
    return None


def unsupported_format(path: Path) -> InputError:
    """Return the error to raise for a file that no reader recognises."""
    advice = conversion_advice(path) or f"Export it as one of those, or {PARAVIEW}"
    return InputError(f"it is not CGNS, VTK or a CSV of points. {advice}")
