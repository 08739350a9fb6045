"""A study's scores beside the published ones, each by the statistic that its paper used."""

import numpy as np
import pandas as pd

from qladder.agents.envs.games import ATARI57
from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.formats import Table
from qladder.workflow.analysis.grid import SNAPSHOT_LABELS, Grid
from qladder.workflow.analysis.normalisation import (
    BASELINE_SOURCES,
    DEFAULT_BASELINES,
    normalise_scores,
)
from qladder.workflow.analysis.statistics import Scores
from qladder.workflow.analysis.summaries import (
    MIN_MEDIAN_GAME_COUNT,
    SNAPSHOT_DEFINITIONS,
    STATISTIC_LABELS,
    format_agent_label,
    format_game_name,
    format_score,
    format_statistic,
    format_table_note,
)
from qladder.workflow.analysis.text import format_range
from qladder.workflow.experiment import Snapshot
from qladder.workflow.papers import published
from qladder.workflow.papers.catalogue import PUBLISHED_AGENTS
from qladder.workflow.papers.relatives import find_published_relative

_PERCENTILES = {f"p{rank}": rank for rank in (40, 30, 20, 10, 5)}
_AGGREGATES = ("capped_mean", "games_above_human", "mean", "median")
_OWN_SOURCE = "these runs"
_COMPARISON_COLUMNS = (
    *("game", "score", "hns", "published_score", "published_hns", "agent", "snapshot", "frames"),
    *("protocol", "published_agent", "source", "published_frames", "published_protocol"),
)


def _compute_aggregates(hns: Scores) -> dict[str, float]:
    """The rows of Agent57's table 1."""
    aggregates = {name: float(statistics.STATISTICS[name](hns)) for name in _AGGREGATES}
    percentiles = np.percentile(statistics.average_seeds(hns), list(_PERCENTILES.values()))
    return aggregates | dict(zip(_PERCENTILES, percentiles, strict=True))


def list_published_standings(games: list[str], baselines: str) -> list[dict]:
    rows = []
    for name, hns in published.compute_published_hns(games, baselines).items():
        agent = PUBLISHED_AGENTS[str(name)]
        labels = {
            "agent": agent.label,
            "label": f"{agent.label}, published",
            "source": agent.source,
        }
        scale = {
            "snapshot": agent.snapshot,
            "protocol": agent.protocol,
            "frames": published.format_budget(agent),
        }
        aggregates = _compute_aggregates(hns.to_numpy()[:, None])
        rows.append(labels | scale | {"games": len(games)} | aggregates)
    return rows


def _list_own_standings(grid: Grid, snapshot: Snapshot) -> list[dict]:
    rows = []
    for agent in grid.agents:
        agent_grid = grid.select_runs(agent=agent)
        name = f"{agent} (reduced)" if agent_grid.runs["reduced"].any() else agent
        labels = {"agent": name, "label": format_agent_label(grid, agent), "source": _OWN_SOURCE}
        scale = {
            "snapshot": snapshot,
            "protocol": agent_grid.describe_protocol(),
            "frames": format_range(agent_grid.runs["frames"]),
            "games": len(grid.games),
        }
        hns = agent_grid.runs.groupby("game")[[f"{snapshot}_hns"]].mean().to_numpy()
        rows.append(labels | scale | _compute_aggregates(hns))
    return rows


def build_standings_table(grid: Grid) -> Table:
    """For each snapshot, these runs and the papers that report it; then the papers on 57 games."""
    grid = grid.select_runs(stand_in=False).select_common_games()
    published_rows = []
    if grid.games:
        published_rows = list_published_standings(grid.games, grid.results.baselines)
    rows = []
    for snapshot in SNAPSHOT_LABELS:
        rows += _list_own_standings(grid, snapshot)
        rows += [row for row in published_rows if row["snapshot"] == snapshot]
    if set(grid.games) != set(ATARI57):
        rows += list_published_standings(list(ATARI57), DEFAULT_BASELINES)
    data = pd.DataFrame(rows)
    formatted = data[["games", "frames"]].astype(str).rename(columns=str.capitalize)
    formatted.insert(0, "Agent", data.pop("label"))
    formatted["Snapshot"] = data["snapshot"].map(SNAPSHOT_LABELS)
    for name in (*_AGGREGATES, *_PERCENTILES):
        heading = STATISTIC_LABELS.get(name, name.upper())
        formatted[heading] = [format_statistic(name, value, decimals=2) for value in data[name]]
        if name == "median" or name in _PERCENTILES:
            formatted.loc[data["games"] < MIN_MEDIAN_GAME_COUNT, heading] = ""
    formatted[["Protocol", "Source"]] = data[["protocol", "source"]]
    note = (
        "Percent of human, recomputed from per-game scores; P40 is their 40th percentile. Compare "
        "rows with the same games and snapshot, and check the budgets and protocols. "
        f"{' '.join(SNAPSHOT_DEFINITIONS.values())} The medians that the NGU paper prints do not "
        "follow from its per-game table."
    )
    if set(grid.games) != set(ATARI57):
        note += f" Published rows over 57 games use {BASELINE_SOURCES[DEFAULT_BASELINES]}."
    if grid.agents:
        note += f" These runs: {grid.describe_scale()}. {grid.describe_normalisation()}"
    title = "Aggregates beside the published agents (Agent57's table 1)"
    return Table("standings", title, note, data, formatted, key_column_count=4)


def compare_with_published(grid: Grid, agent: str) -> pd.DataFrame:
    """By game, the agent's mean over seeds and its published relative's score, NaN if absent."""
    grid = grid.select_runs(agent=agent)
    relative = find_published_relative(grid.runs["preset"].iloc[0])
    rows = grid.runs.groupby("game").agg(
        score=(relative.snapshot, "mean"),
        hns=(f"{relative.snapshot}_hns", "mean"),
        random=("random", "first"),
        human=("human", "first"),
    )
    published_scores = published.load_published_scores()[relative.name].reindex(rows.index)
    rows = rows.assign(
        published_score=published_scores,
        published_hns=normalise_scores(published_scores, rows["random"], rows["human"]),
        agent=agent,
        snapshot=relative.snapshot,
        frames=grid.runs["frames"].max(),
        protocol=grid.describe_protocol(),
        published_agent=relative.label,
        source=relative.source,
        published_frames=relative.frames,
        published_protocol=relative.protocol,
    )
    return rows.reset_index()[list(_COMPARISON_COLUMNS)]


def _format_scores_column(rows: pd.DataFrame, prefix: str) -> dict[str, str]:
    """A cell for each game, then the aggregates over the games that have both scores."""
    scores = rows[["game", f"{prefix}score", f"{prefix}hns"]].itertuples(index=False)
    cells = {game: format_score(score, hns) for game, score, hns in scores}
    paired_hns = rows.dropna(subset="published_hns")[f"{prefix}hns"]
    if paired_hns.empty:
        return cells
    return cells | {"Mean": f"{paired_hns.mean():z.1%}", "Median": f"{paired_hns.median():z.1%}"}


def build_published_scores_table(grid: Grid) -> Table:
    grid = grid.filter_runs(~grid.runs["stand_in"] & grid.runs["human"].notna())
    parts = [compare_with_published(grid, agent) for agent in grid.agents]
    aggregates = ["Mean", "Median"] if len(grid.games) >= MIN_MEDIAN_GAME_COUNT else ["Mean"]
    labels = [*sorted(grid.games), *aggregates] if parts else []
    headings, columns = ["Game"], [list(map(format_game_name, labels))]
    for agent, rows in zip(grid.agents, parts, strict=True):
        headings.append(
            f"{format_agent_label(grid, agent)}, {SNAPSHOT_LABELS[rows['snapshot'][0]]}"
        )
        headings.append(f"{rows['published_agent'][0]}, published")
        for prefix in ("", "published_"):
            cells = _format_scores_column(rows, prefix)
            columns.append([cells.get(label, "missing") for label in labels])
    data = pd.concat(parts) if parts else pd.DataFrame(columns=_COMPARISON_COLUMNS)
    explanation = (
        "Raw scores, and in brackets as a percentage of human. Each agent has the statistic that "
        "its paper reports. Aggregates are over the games that both columns have. "
        f"Published scores: {'; '.join(data['source'].unique())}."
    )
    return Table(
        "per_game_published",
        "Each game beside the published score",
        format_table_note(grid, explanation),
        data,
        pd.DataFrame(zip(*columns, strict=True), columns=headings),
    )
