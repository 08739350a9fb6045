"""From a study's gathered tables to its derived tables, figures and page, for all papers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from qladder.agents import files
from qladder.agents.errors import make_unknown_name_error
from qladder.workflow.analysis.claims import build_claims_table
from qladder.workflow.analysis.formats import Table, to_csv
from qladder.workflow.analysis.grid import Grid, require_one_protocol
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.summaries import (
    build_score_tables,
    collect_evaluation_scores,
    collect_notices,
)
from qladder.workflow.papers import catalogue
from qladder.workflow.papers.benchmark.tables import (
    build_published_scores_table,
    build_standings_table,
)


def build_tables(grid: Grid) -> list[Table]:
    """The derived tables of the main grid, in the report's order."""
    published_tables = [build_published_scores_table(grid), build_standings_table(grid)]
    return [*build_score_tables(grid), *published_tables]


def write_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write each of `contents`, by file name, atomically and in order."""
    with files.report_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    for filename, content in contents.items():
        files.write_atomic(directory / filename, content)


def derive_tables(tables_directory: Path) -> None:
    """Write scores, summaries and claims beside the gathered tables, and print any notices."""
    results = Results(tables_directory)
    for _, runs in results.runs.groupby("experiment"):
        require_one_protocol(runs)
    grid = Grid.from_main_runs(results)
    contents = {"scores.csv": to_csv(collect_evaluation_scores(grid)).encode()}
    for table in (*build_tables(grid), build_claims_table(results, catalogue.CLAIMS)):
        contents |= table.render_files()
    write_files(tables_directory, contents)
    for notice in collect_notices(results):
        print(notice)


def write_figure(name: str, tables_directory: Path, output_directory: Path) -> None:
    """Write `<name>.png`, `.pdf` and `.csv`."""
    # Imported here so that `derive_tables` does not load matplotlib.
    from qladder.workflow.rendering.export import render_figure_files

    if name not in catalogue.FIGURES:
        raise make_unknown_name_error("figure", name, catalogue.FIGURES)
    contents = render_figure_files(catalogue.FIGURES[name], Results(tables_directory))
    write_files(output_directory, contents)


def write_page(tables_directory: Path, output_directory: Path, figure_names: Sequence[str]) -> None:
    """Write index.html, embedding `figure_names`, whose PNG files are in `output_directory`."""
    from qladder.workflow.rendering.page import render_page

    results = Results(tables_directory)
    page = render_page(
        results,
        catalogue.PAPERS,
        {name: (output_directory / f"{name}.png").read_bytes() for name in figure_names},
        build_tables(Grid.from_main_runs(results)),
        build_claims_table(results, catalogue.CLAIMS),
    )
    write_files(output_directory, {"index.html": page})
