"""The tables of aggregate and per-game scores, and the notices that accompany them."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate

import numpy as np
import pandas as pd

from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.formats import Table
from qladder.workflow.analysis.grid import SNAPSHOT_LABELS, SUMMARY_SNAPSHOTS, Grid
from qladder.workflow.analysis.labels import build_agent_labels
from qladder.workflow.analysis.normalisation import BASELINE_SOURCES
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import Estimate
from qladder.workflow.analysis.text import (
    format_count,
    format_game_title,
    format_list,
    format_run_title,
)
from qladder.workflow.experiment import Snapshot

STATISTIC_LABELS = {
    "mean": "Mean",
    "median": "Median",
    "iqm": "IQM",
    "capped_mean": "Capped mean",
    "optimality_gap": "Optimality gap",
    "games_above_human": "Games above human",
}
SNAPSHOT_DEFINITIONS: dict[Snapshot, str] = {
    "final": "A final score is the last evaluation.",
    "best": "A best snapshot is the maximum over training of the mean over seeds.",
    "run_best": "Each run's best is its highest evaluation, averaged over seeds.",
}
MIN_MEDIAN_GAME_COUNT = 3
_MIN_TRIMMED_RUN_COUNT = 4
_BOLD_NOTE = " Bold marks the best value, not a significant difference."


def cache_by_runs[**P, T](
    function: Callable[Concatenate[Grid, P], T],
) -> Callable[Concatenate[Grid, P], T]:
    """Cache `function` in the grid's `Results`, by its runs and the other arguments."""

    @wraps(function)
    def call_cached(grid: Grid, /, *args: P.args, **kwargs: P.kwargs) -> T:
        cache: dict[Hashable, Any] = grid.results.estimate_cache
        key = (function, args, *kwargs.items(), *grid.runs.index.tolist())
        if key not in cache:
            cache[key] = function(grid, *args, **kwargs)
        return cache[key]

    return call_cached


def format_statistic(name: str, value: float, decimals: int = 1) -> str:
    return f"{value:.0f}" if name == "games_above_human" else f"{100 * value:z.{decimals}f}"


def format_score(score: float, hns: float, std: float = np.nan) -> str:
    if np.isnan(score):
        return "missing"
    decimals = 0 if abs(score) >= 1000 else 2 if abs(score) < 1 else 1
    numbers = [f"{number:z,.{decimals}f}" for number in (score, std) if not np.isnan(number)]
    return " ± ".join(numbers) + ("" if np.isnan(hns) else f" ({100 * hns:z.0f}%)")


def _format_estimate(name: str, estimate: Estimate) -> str:
    value, low, high = (format_statistic(name, number) for number in estimate)
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"


def get_agent_labels(results: Results) -> dict[str, str]:
    """Labels are resolved over the whole study, so an agent has the same one everywhere."""
    cache: dict[Hashable, Any] = results.estimate_cache
    if build_agent_labels not in cache:
        cache[build_agent_labels] = build_agent_labels(results.runs)
    return cache[build_agent_labels]


def format_agent_label(grid: Grid, agent: str) -> str:
    label = get_agent_labels(grid.results)[agent]
    return f"{label} (reduced)" if grid.select_runs(agent=agent).runs["reduced"].any() else label


def format_table_note(grid: Grid, explanation: str) -> str:
    if not grid.agents:
        return "No game has runs of every agent to compare."
    return f"{explanation} Scale: {grid.describe_scale()}. {grid.describe_normalisation()}"


def _get_table_name(stem: str, snapshot: Snapshot) -> str:
    return stem if snapshot == "final" else f"{stem}_{snapshot}"


def collect_evaluation_scores(grid: Grid) -> pd.DataFrame:
    runs = grid.runs[["agent", "game", "seed", "run"]]
    rows = runs.merge(grid.results.evaluations[["run", "frames", "score", "hns"]], on="run")
    return rows[["agent", "game", "seed", "frames", "score", "hns", "run"]]


@cache_by_runs
def _estimate_aggregates(agent_grid: Grid, snapshot: Snapshot) -> dict[str, Estimate]:
    sample = agent_grid.build_sample(f"{snapshot}_hns")
    return statistics.estimate_statistics(sample, statistics.make_rng())


def list_informative_statistics(grid: Grid, *snapshots: Snapshot) -> list[str]:
    """The statistics that, at one of `snapshots`, are neither constant nor a copy of the mean."""
    columns = [f"{snapshot}_hns" for snapshot in snapshots]
    game_means = grid.runs.groupby(["agent", "game"])[columns].mean().to_numpy()
    is_any_game_above = (game_means > 1).any()
    conditions = {
        "median": len(grid.games) >= MIN_MEDIAN_GAME_COUNT,
        "iqm": grid.runs["agent"].value_counts().max() >= _MIN_TRIMMED_RUN_COUNT,
        "capped_mean": len(grid.games) > 1 and (is_any_game_above or (game_means < 0).any()),
        "optimality_gap": (grid.runs[columns].to_numpy() > 1).any(),
        "games_above_human": len(grid.games) >= MIN_MEDIAN_GAME_COUNT and is_any_game_above,
    }
    return [name for name in STATISTIC_LABELS if conditions.get(name, True)]


def _find_best_indices(values: pd.Series) -> list[int]:
    """The positions of the maximum of `values`, or none if all are equal."""
    is_best = np.isclose(values, values.max(), rtol=1e-9, atol=1e-12)
    return np.flatnonzero(is_best).tolist() if is_best.sum() < values.count() else []


def build_summary_table(grid: Grid, snapshot: Snapshot) -> Table:
    grid = grid.select_common_games()
    names = list_informative_statistics(grid, snapshot)
    rows, formatted_rows = [], []
    for agent in grid.agents:
        agent_grid = grid.select_runs(agent=agent)
        estimates = _estimate_aggregates(agent_grid, snapshot)
        rows += [(agent, name, *estimate) for name, estimate in estimates.items()]
        cells = [_format_estimate(name, estimates[name]) for name in names]
        formatted_rows.append([format_agent_label(grid, agent), str(len(agent_grid.runs)), *cells])
    data = pd.DataFrame(rows, columns=["agent", "statistic", "value", "low", "high"])
    values = (
        data["value"].astype(float).where(data["statistic"] != "optimality_gap", -data["value"])
    )
    bold_cells = frozenset(
        (row, column)
        for column, name in enumerate(names, 2)
        for row in _find_best_indices(values[data["statistic"] == name])
    )
    explanation = (
        f"Percent of {grid.unit}, with 95% bootstrap intervals where every game has "
        f"{statistics.MIN_SEED_COUNT} seeds or more and the statistic varies over them. "
        f"{SNAPSHOT_DEFINITIONS[snapshot]}{_BOLD_NOTE * bool(bold_cells)}"
    )
    return Table(
        _get_table_name("summary", snapshot),
        f"Aggregates, {SNAPSHOT_LABELS[snapshot]}",
        format_table_note(grid, explanation),
        data,
        pd.DataFrame(formatted_rows, columns=["Agent", "Runs", *map(STATISTIC_LABELS.get, names)]),
        bold_cells,
    )


def format_game_name(game: str) -> str:
    """A title for an identifier such as `kung_fu_master`. Other names are kept as typed."""
    return format_game_title(game) if game.islower() and game.isidentifier() else game


def build_per_game_table(grid: Grid, snapshot: Snapshot) -> Table:
    by_cell = grid.runs.groupby(["agent", "game"], sort=False)
    data = by_cell.agg(
        seeds=("seed", "size"), score=(snapshot, "mean"), hns=(f"{snapshot}_hns", "mean")
    ).reset_index()
    data = data.assign(capped_hns=data["hns"].clip(0, 1), std=by_cell[snapshot].std().to_numpy())
    cells = {
        (agent, game): format_score(score, hns, std)
        for agent, game, _, score, hns, _, std in data.itertuples(index=False)
    }
    formatted = pd.DataFrame(
        [
            [
                format_game_name(game),
                *(cells.get((agent, game), "missing") for agent in grid.agents),
            ]
            for game in grid.games
        ],
        columns=["Game", *(format_agent_label(grid, agent) for agent in grid.agents)],
    )
    scores = data.set_index(["agent", "game"])["score"].unstack().reindex(grid.agents)
    bold_cells = frozenset(
        (row, 1 + index)
        for row, game in enumerate(grid.games)
        for index in _find_best_indices(scores[game])
    )
    spread = " ± their standard deviation" if data["std"].notna().any() else ""
    explanation = (
        f"The mean raw score over seeds{spread}, and in brackets the mean as a percentage of "
        f"{grid.unit}. {SNAPSHOT_DEFINITIONS[snapshot]}{_BOLD_NOTE * bool(bold_cells)}"
    )
    return Table(
        _get_table_name("per_game", snapshot),
        f"Each game, {SNAPSHOT_LABELS[snapshot]}",
        format_table_note(grid, explanation),
        data,
        formatted,
        bold_cells,
    )


def build_score_tables(grid: Grid) -> list[Table]:
    builders = (build_summary_table, build_per_game_table)
    return [build(grid, snapshot) for build in builders for snapshot in SUMMARY_SNAPSHOTS]


def collect_notices(results: Results) -> list[str]:
    """Warnings about omitted or suspect data, for the terminal and the top of the report."""
    grid, notices = Grid.from_main_runs(results), list(results.notes)
    if missing_runs := results.missing_runs:
        run_counts = grid.runs["agent"].value_counts(sort=False)
        available = ", ".join(f"{agent} {count}" for agent, count in run_counts.items())
        notices.append(
            f"Partial results: {format_count(len(missing_runs), 'run')} missing, and nothing is "
            f"imputed: {format_list(missing_runs, separator='; ')}. Available runs: {available}."
        )
    raw_games = grid.runs.loc[grid.runs["human"].isna(), "game"].unique().tolist()
    if raw_games:
        notices.append(
            f"No entry in {BASELINE_SOURCES[results.baselines]} for {format_list(raw_games, 20)}: "
            "raw scores only, excluded from the aggregates."
        )
    common_games = grid.select_common_games().games
    if unshared_games := [game for game in grid.games if game not in common_games + raw_games]:
        notices.append(
            f"Agents are compared on the {format_count(len(common_games), 'game')} that all have "
            f"played, without {format_list(unshared_games, 20)}."
        )
    flagged_runs = results.runs[results.runs["flagged"] > 0].drop_duplicates("run")
    if len(flagged_runs):
        titles = [
            f"{format_run_title(run['agent'], run['game'], run['seed'])} ({run['flagged']:.0f})"
            for run in flagged_runs.to_dict("records")
        ]
        notices.append(
            "Flagged episodes, with a reward of 900,000 or more in one step (a score counter "
            f"overflow), are counted as scored: {format_list(titles, 50, '; ')}."
        )
    return notices
