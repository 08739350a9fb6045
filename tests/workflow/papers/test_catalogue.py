"""The experiments' declarations, and the direction of imports around them."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from qladder import workflow
from qladder.workflow.experiment import ToyTable
from qladder.workflow.papers import catalogue

WORKFLOW = Path(workflow.__file__).parent
TABLES = {name: each.table for name, each in catalogue.EXPERIMENTS.items() if each.table}


def list_imported_modules(path):
    """For `from a import b`, both `a` and `a.b`."""
    modules = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.update([node.module, *(f"{node.module}.{alias.name}" for alias in node.names)])
    return modules


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        (
            "from qladder.workflow.study import Study; s = Study.load([], {'study': 'smoke'});"
            "s.get_figure_names(s.rows, s.auxiliary_tables)",
            "numpy pandas scipy matplotlib torch numba",
        ),
        ("import qladder.workflow.report", "matplotlib torch snakemake"),
        ("import qladder.workflow.compare", "torch snakemake"),
    ],
)
def test_heavy_libraries_are_imported_only_where_needed(code, forbidden_modules):
    script = f"{code}; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(forbidden_modules.split()) & set(modules)


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("analysis", "experiment"),
        ("readers", "analysis store"),
        ("rendering", "experiment analysis"),
        ("papers", "experiment studies analysis rendering"),
    ],
)
def test_imports_follow_the_data(package, allowed):
    imported = {
        module.split(".")[2]
        for path in (WORKFLOW / package).rglob("*.py")
        for module in list_imported_modules(path)
        if module.startswith("qladder.workflow.")
    }
    assert imported - {package} == set(allowed.split())


def test_names_are_unique():
    papers = catalogue.PAPERS
    assert len(catalogue.EXPERIMENTS) == sum(len(paper.experiments) for paper in papers)
    assert len(catalogue.FIGURES) == sum(len(paper.figures) for paper in papers)
    assert len({claim.text for _, claim in catalogue.CLAIMS}) == len(catalogue.CLAIMS)


def test_every_claim_names_a_declared_figure_and_table():
    for _, claim in catalogue.CLAIMS:
        assert catalogue.FIGURES[claim.figure.name] is claim.figure
        assert claim.table in ("evaluations", "arms", *TABLES)


@pytest.mark.parametrize("name", TABLES)
def test_an_auxiliary_table_lists_its_source_files(name):
    """A toy lists its own modules, and the learning code that they import."""
    paths = set(TABLES[name].source_files)
    assert all(path.is_file() for path in paths) and name in {path.stem for path in paths}
    if isinstance(TABLES[name], ToyTable):
        imported_paths = {
            WORKFLOW.parents[1] / f"{module.replace('.', '/')}.py"
            for path in paths
            if path.is_relative_to(WORKFLOW)
            for module in list_imported_modules(path)
        }
        unlisted = {path.stem for path in imported_paths - paths if path.is_file()}
        assert unlisted <= {"settings", "errors", "experiment"}
