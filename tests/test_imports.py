"""The shape of the package. import-linter checks its layers, as pyproject.toml sets them."""

import ast
from graphlib import TopologicalSorter

from conftest import ROOT

import cnnfd
from cnnfd.workflow.registry import all_jobs


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_of(path, modules):
    """Returns the modules that a file imports, even inside a function or only for type checking."""
    found = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                found.add(submodule if submodule in modules else node.module)
    return found & set(modules)


def test_no_files_import_each_other_in_a_circle():
    modules = {module_name(path): path for path in ROOT.glob("cnnfd/**/*.py")}
    graph = {name: imports_of(path, modules) for name, path in modules.items()}
    TopologicalSorter(graph).prepare()  # its CycleError lists the circle


def test_job_files_and_the_command_line_know_the_same_jobs():
    assert set(all_jobs()) == set(cnnfd.JOBS)
