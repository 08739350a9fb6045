"""The main grid of one of qladder's own studies."""

from pathlib import Path

from qladder.agents.errors import UserError
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.text import format_count
from qladder.workflow.readers.source import RUN_KEY, Source
from qladder.workflow.store.manifest import MANIFEST_FILENAME
from qladder.workflow.store.tables import TableSet, open_study_tables

RUN_COLUMNS = [
    *("protocol", "max_frames", "preset", "reduced", "stand_in", "random_score", "optimal_score"),
]


def find_study(path: Path) -> TableSet | None:
    """The tables that `path` denotes: their directory, their manifest, or the study's name."""
    if path.name == MANIFEST_FILENAME:
        tables = TableSet(path.parent)
    elif path.is_dir():
        tables = TableSet(path)
    elif path.name == str(path) and not path.exists():
        tables = open_study_tables(path.name)
    else:
        return None
    return tables if tables.exists else None


def read_study(tables: TableSet) -> Source:
    tables.verify()
    results = Results(tables.directory)
    runs = Grid.from_main_runs(results).runs[["run", *RUN_KEY, *RUN_COLUMNS]]
    if runs.empty:
        raise UserError(f"{tables.directory} has no runs in its main grid.")
    rows = runs.merge(results.evaluations[["run", "frames", "score"]], on="run")
    other_experiments = sorted(set(results.runs["experiment"]) - {"main"})
    notes = [
        f"The study {results.name} is partial: {format_count(len(results.missing_runs), 'run')} "
        "missing."
    ]
    return Source(
        str(tables.directory),
        "qladder study",
        rows.drop(columns="run").astype({"seed": str}),
        ignored_columns=[f"experiment {name}" for name in other_experiments],
        notes=notes if results.missing_runs else [],
        origin=tables.directory.resolve().name,
    )
