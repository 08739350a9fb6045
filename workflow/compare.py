"""`qladder compare`: a study's statistics, figures and report, for scores made by other tools."""

import functools
import importlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from qladder.agents.errors import UserError
from qladder.agents.files import report_write_errors
from qladder.workflow.analysis.formats import to_csv
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.normalisation import DEFAULT_BASELINES
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.summaries import collect_evaluation_scores, collect_notices
from qladder.workflow.background import call_in_background
from qladder.workflow.experiment import LazyModule
from qladder.workflow.papers import catalogue
from qladder.workflow.readers.imported_study import build_imported_results
from qladder.workflow.readers.merge import read_scores
from qladder.workflow.readers.source import ReadOptions
from qladder.workflow.report import build_tables, write_files

if TYPE_CHECKING:
    from qladder.workflow.rendering import export, page
else:
    export = LazyModule("qladder.workflow.rendering.export")
    page = LazyModule("qladder.workflow.rendering.page")

# Imported while a worker reads the scores, so that no figure's worker has to import them.
_RENDERING_MODULES = ("qladder.workflow.rendering.page", "scipy.special")
_NORMALISED_FIGURES = (
    *("aggregate_scores", "performance_profiles", "published_comparison", "games_above_human"),
    "per_game_improvement",
)
_PAGE = "index.html"
# Every version's page of a comparison has both. A study's report lacks the second.
_PAGE_SIGNATURES = (b"<title>qladder: comparison</title>", b"<p>Scores made by other tools")
# These are written even when empty, and the page then omits them.
_UNCONDITIONAL_TABLES = ("summary", "summary_best")


def _select_figures(grid: Grid) -> list[str]:
    common_indices = set(grid.select_common_games().runs.index)
    rows = [row for row in grid.results.run_rows if row["index"] in common_indices]
    figures = [catalogue.FIGURES[name] for name in _NORMALISED_FIGURES]
    return ["learning_curves", *(f.name for f in figures if f.is_supported(rows, ()))]


def _render_comparison(results: Results, use_workers: bool) -> tuple[dict[str, bytes], str]:
    """The contents of each output file, starting with the page, and the text for the terminal."""
    grid = Grid.from_main_runs(results)
    figure_names = _select_figures(grid)
    # `aggregate_scores` reuses the tables' bootstrap, and so stays in this process.
    renderers = [
        functools.partial(export.render_figure_files, catalogue.FIGURES[name], results)
        for name in figure_names
        if name != "aggregate_scores"
    ]
    with call_in_background(renderers, use_workers) as worker_files:
        tables = build_tables(grid)
        imported_scores = collect_evaluation_scores(grid).drop(columns="run")
        contents = {"imported.csv": to_csv(imported_scores).encode()}
        for table in tables:
            if len(table.formatted) or table.name in _UNCONDITIONAL_TABLES:
                contents |= table.render_files()
        if "aggregate_scores" in figure_names:
            contents |= export.render_figure_files(catalogue.FIGURES["aggregate_scores"], results)
        for files in worker_files:
            contents |= files
    images = {name: contents[f"{name}.png"] for name in figure_names}
    html = page.render_page(results, catalogue.PAPERS, images, tables)
    sources = "\n".join(results.source_descriptions)
    summary = "\n\n".join([sources, *collect_notices(results), tables[0].to_markdown()])
    return {_PAGE: html} | contents, summary


def _list_owned_files(directory: Path) -> set[str]:
    """The file names of an earlier comparison in `directory`, as its page lists them."""
    page_path = directory / _PAGE
    html = page_path.read_bytes() if page_path.is_file() else b""
    if not all(signature in html for signature in _PAGE_SIGNATURES):
        return set()
    text = html.decode(errors="replace")
    table_names = [*_UNCONDITIONAL_TABLES, *re.findall(r'<h3 id="(\w+)"', text)]
    figure_names = re.findall(r'<figure id="(\w+)"', text)
    return {
        _PAGE,
        "imported.csv",
        *(f"{name}.{suffix}" for name in table_names for suffix in ("csv", "md", "tex")),
        *(f"{name}.{suffix}" for name in figure_names for suffix in ("png", "pdf", "csv")),
    }


def _replace_comparison(
    directory: Path, contents: Mapping[str, bytes], input_paths: Sequence[Path]
) -> None:
    """Write `contents`, replacing or deleting only the files of an earlier comparison.

    The page records which files are ours. It is written after the obsolete ones are deleted and
    before the new ones are written, so an interrupted command can be repeated.
    """
    resolved_inputs = {path.resolve() for path in input_paths}
    with report_write_errors(directory):
        owned_filenames = _list_owned_files(directory)
        for filename in contents:
            path = directory / filename
            if path.resolve() in resolved_inputs:
                raise UserError(f"The results would overwrite {path}. Choose another --out.")
            if path.is_symlink() or (path.exists() and filename not in owned_filenames):
                raise UserError(
                    f"{path} was not written by `qladder compare` and would be replaced. "
                    "Move it, or choose another --out."
                )
        for filename in sorted(owned_filenames - contents.keys()):
            if (directory / filename).resolve() not in resolved_inputs:
                (directory / filename).unlink(missing_ok=True)
    write_files(directory, contents)


def compare(
    inputs: Sequence[Path] | pd.DataFrame,
    out: Path,
    *,
    partial: bool = False,
    baselines: str = DEFAULT_BASELINES,
    use_workers: bool = False,
    **read_options: Any,
) -> None:
    """Write tables, figures and `index.html` into `out`. See docs/compare.md for the options."""
    if (out / "study.json").exists():
        raise UserError(f"{out} holds a study's tables. Choose another --out.")
    read = functools.partial(read_scores, inputs, ReadOptions(**read_options))
    with call_in_background([read], use_workers) as outputs:
        for name in _RENDERING_MODULES if use_workers else ():
            importlib.import_module(name)
        (scores,) = outputs
    results = build_imported_results(scores, baselines, partial)
    contents, summary = _render_comparison(results, use_workers)
    _replace_comparison(out, contents, [] if isinstance(inputs, pd.DataFrame) else inputs)
    print(summary, f"Report: {out / _PAGE}", sep="\n\n")
