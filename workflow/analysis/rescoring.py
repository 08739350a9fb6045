"""The tables that summarise rescored.csv, beside the runs' original scores."""

import copy
from collections.abc import Iterator, Mapping

import pandas as pd

from qladder.workflow.analysis.formats import Table
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.normalisation import normalise_scores
from qladder.workflow.analysis.summaries import build_per_game_table, build_summary_table
from qladder.workflow.analysis.text import format_count, format_number, format_range
from qladder.workflow.experiment import ORIGINAL_SCORING, SCORING_COLUMNS


def build_rescoring_tables(grid: Grid) -> list[Table]:
    """The aggregates and per-game scores of the main `grid` under each scoring, if it has any."""
    if not grid.agents or not grid.results.has_table("rescored"):
        return []
    rescored_grids = dict(_iterate_rescored_grids(grid))
    descriptions = [f"{name}: {_describe_scoring(each)}." for name, each in rescored_grids.items()]
    note = (
        f"That describes the rows “{ORIGINAL_SCORING}”. The others score the same final weights "
        f"again. {' '.join(descriptions)}"
    )
    grids = {ORIGINAL_SCORING: grid} | rescored_grids
    return [
        _stack_tables({name: build(each, "final") for name, each in grids.items()}, note)
        for build in (build_summary_table, build_per_game_table)
    ]


def _iterate_rescored_grids(grid: Grid) -> Iterator[tuple[str, Grid]]:
    """Each scoring's name, and `grid` with its scores as the final scores."""
    for name, rows in grid.results.read_table("rescored").groupby("name", sort=False):
        rows_by_run, runs = rows.set_index("run"), grid.runs
        columns = {key: runs["run"].map(rows_by_run[key]) for key in SCORING_COLUMNS.values()}
        scores = runs["run"].map(rows_by_run["score"]).astype(float)
        hns = normalise_scores(scores, runs["random"], runs["human"])
        results = copy.copy(grid.results)
        results.estimate_cache = {}  # its keys identify runs, but not how they were scored
        yield str(name), Grid(results, runs.assign(final=scores, final_hns=hns, **columns))


def _describe_scoring(grid: Grid) -> str:
    runs = grid.runs
    return (
        f"{runs['protocol'].iloc[0]}, {format_number(runs['max_frames'].iloc[0])}-frame cap, "
        f"{format_count(runs['episodes'], 'episode')}, ε={format_range(runs['evaluation_epsilon'])}"
    )


def _stack_tables(tables: Mapping[str, Table], note: str) -> Table:
    """One table, whose first column is the key in `tables`."""
    original = tables[ORIGINAL_SCORING]
    data = pd.concat({name: table.data for name, table in tables.items()}, names=["scoring"])
    cells = pd.concat({name: table.formatted for name, table in tables.items()}, names=["Scoring"])
    rows, columns = list(cells.index), list(cells.columns)
    bold_cells = frozenset(
        (rows.index((name, row)), 1 + columns.index(table.formatted.columns[column]))
        for name, table in tables.items()
        for row, column in table.bold_cells
    )
    return Table(
        f"{original.name}_rescored",
        f"{original.title}, under each scoring",
        f"{original.note} {note}",
        data.reset_index(0).reset_index(drop=True),
        cells.fillna("").reset_index(0, allow_duplicates=True).reset_index(drop=True),
        bold_cells,
        key_column_count=2,
    )
