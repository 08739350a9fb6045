"""The paper's figures 1, 3, 4 and 7, whose scores are aggregated over games."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.confounds import describe_confounds
from qladder.workflow.analysis.grid import SNAPSHOT_LABELS, Grid
from qladder.workflow.analysis.statistics import Array
from qladder.workflow.analysis.summaries import SNAPSHOT_DEFINITIONS, build_summary_table
from qladder.workflow.analysis.text import (
    format_count,
    format_game_title,
    format_number,
)
from qladder.workflow.experiment import Comparison, PublishedAgent, Snapshot
from qladder.workflow.papers.agent57 import comparisons
from qladder.workflow.papers.catalogue import PUBLISHED_AGENTS
from qladder.workflow.papers.dqn.experiments import DQN_FRAMES
from qladder.workflow.papers.published import compute_published_hns, format_budget
from qladder.workflow.papers.relatives import is_comparable_budget
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import BLACK, GREY, PRESET_STYLES, Style
from qladder.workflow.rendering.theme import Drawing, PagedFigure

_TABLE_1_AGENTS = ["r2d2", "r2d2-retrace", "r2d2-bandit", "ngu", "muzero", "agent57"]
_MARKED_GAME_COUNT = 6
# Label suffixes for published scores that are not this paper's statistic.
_SNAPSHOT_MARKS: dict[Snapshot, str] = {"best": "", "run_best": " *", "final": " †"}


def _create_panel_pairs(
    pair_count: int, bar_count: int
) -> tuple[PagedFigure, list[tuple[Axes, Axes | None]]]:
    """Panels for curves, each with one for `bar_count` bars beside it or, in one column, below."""
    bar_height = theme.estimate_rows_height(bar_count) + 0.6
    if not bar_count:
        figure, axes = theme.create_panels(pair_count, size=(3.6, 2.5))
        return figure, [(ax, None) for ax in axes]
    if theme.is_one_column():
        figure, sections = theme.create_sections([1.8, bar_height] * pair_count)
        axes = [section.subplots() for section in sections]
        return figure, list(zip(axes[::2], axes[1::2], strict=True))
    figure, sections = theme.create_sections([max(2.2, bar_height)] * pair_count, 7.8)
    return figure, [tuple(section.subplots(1, 2, width_ratios=[2, 1])) for section in sections]


def _plot_bars(ax: Axes, rows: pd.DataFrame, template: str, limit: int) -> pd.DataFrame:
    """A bar for each row's `label`, `color` and `value`, with `low` and `high` if present.

    Returns the rows for the figure's CSV file.
    """
    # Beside the curves, the panel's height does not shrink with the number of bars.
    thickness = 0.7 if theme.is_one_column() else min(0.7, 0.15 * len(rows))
    ax.barh(range(len(rows)), rows["value"], thickness, color=rows["color"])
    if "low" in rows:
        ax.hlines(range(len(rows)), rows["low"], rows["high"], color="#aaaaaa", linewidth=1.5)
    for index, value in enumerate(rows["value"]):
        ax.text(1.04 * limit, index, template.format(value), va="center", size="small")
    plots.set_row_labels(ax, theme.shorten_labels(rows["label"].tolist(), 32))
    ax.set_xlim(0, 1.02 * limit)
    return rows.drop(columns=["label", "color"])


def _format_published_label(agent: PublishedAgent) -> str:
    budget = f" at {format_budget(agent)}" if agent.frames and agent.frames < DQN_FRAMES else ""
    return f"{agent.label}{budget}{_SNAPSHOT_MARKS[agent.snapshot]}"


def _select_published_hns(grid: Grid, names: Collection[str] = PUBLISHED_AGENTS) -> pd.DataFrame:
    """HNS, agents by games, of those `names` that have all games and a comparable budget."""
    hns = compute_published_hns(grid.games, grid.results.baselines).T
    frames = grid.budgets.max()
    return hns.loc[
        [
            name in names and is_comparable_budget(frames, PUBLISHED_AGENTS[name])
            for name in hns.index
        ]
    ]


def _tabulate_published_bars(values: pd.Series) -> pd.DataFrame:
    """Rows for `_plot_bars`, from `values` indexed by the names of published agents."""
    rows = [
        (
            *(agent.label, value, agent.source, agent.snapshot, _format_published_label(agent)),
            PRESET_STYLES.get(agent.name, Style(GREY)).color,
        )
        for agent, value in zip(
            map(PUBLISHED_AGENTS.__getitem__, values.index), values, strict=True
        )
    ]
    return pd.DataFrame(rows, columns=["agent", "value", "source", "snapshot", "label", "color"])


def _describe_published_bars(names: list[str]) -> str:
    if not names:
        return ""
    text = (
        "Published bars are recomputed from the papers' per-game scores, at "
        f"{format_number(DQN_FRAMES)} frames or more unless labelled"
    )
    snapshots = {PUBLISHED_AGENTS[name].snapshot for name in names}
    marks = [
        f"{mark} marks {SNAPSHOT_LABELS[snapshot]}"
        for snapshot, mark in _SNAPSHOT_MARKS.items()
        if mark and snapshot in snapshots
    ]
    return f"{'; '.join([text, *marks])}."


def _compute_best_so_far(grid: Grid, agent: str) -> tuple[Array, pd.DataFrame]:
    """Frames, and by game the running maximum of the mean HNS over seeds (section 4)."""
    agent_grid = grid.select_runs(agent=agent)
    frames, _ = grid.align_curves(agent_grid.runs, "hns")
    run_ids, best = agent_grid.runs["run"].to_numpy(), {}
    for _, game, indices in agent_grid.list_cell_indices():
        # The maximum is taken before downsampling, which could skip the peak.
        game_frames, hns = grid.results.align_curves(run_ids[indices], "hns")
        best[game] = np.interp(frames, game_frames, np.maximum.accumulate(hns.mean(axis=0)))
    return frames, pd.DataFrame(best)


def _count_games_above_human(hns: pd.DataFrame) -> pd.Series:
    return (hns > 1).sum(axis="columns")


def _compute_capped_mean(hns: pd.DataFrame) -> pd.Series:
    return hns.clip(0, 1).mean(axis="columns")


def _mark_last_games(ax: Axes, frames: Array, best: pd.DataFrame) -> pd.DataFrame:
    """Circle, on the capped mean, the last games to exceed the human score."""
    is_above = best.loc[:, best.iloc[-1] > 1] > 1
    indices = is_above.idxmax().sort_values(kind="stable").tail(_MARKED_GAME_COUNT).astype(int)
    values = _compute_capped_mean(best).to_numpy()[indices]
    ax.plot(frames[indices], values, "o", color=BLACK, markerfacecolor="white", zorder=5)
    return pd.DataFrame({"game": indices.index, "frames": frames[indices], "value": values})


def draw_games_above_human(grid: Grid) -> Drawing:
    styles, game_count, rows = theme.get_agent_styles(grid), len(grid.games), []
    progress = {agent: _compute_best_so_far(grid, agent) for agent in grid.agents}
    published_hns = _select_published_hns(grid)
    quantities = [
        (
            "Games above human",
            _count_games_above_human,
            "{:.0f}",
            game_count,
            plots.set_integer_ticks,
        ),
        ("Capped mean (% of human)", _compute_capped_mean, "{:.1%}", 1, plots.set_percent_ticks),
    ]
    is_any_above = any((best > 1).any(axis=None) for _, best in progress.values())
    quantities = quantities if is_any_above else quantities[1:]
    figure, panels = _create_panel_pairs(len(quantities), len(published_hns))
    for (ax, published_ax), quantity in zip(panels, quantities, strict=True):
        label, aggregate, template, limit, set_ticks = quantity
        for agent, (frames, best) in progress.items():
            band = statistics.compute_seed_band(aggregate(best).to_numpy(float)[None])
            plots.plot_band(ax, frames, band, styles[agent], len(progress), drawstyle="steps-post")
            labels = {"source": "runs", "agent": agent, "quantity": label, "frames": frames}
            rows.append(pd.DataFrame(labels | {"value": band.value}))
        ax.set(xlabel=theme.FRAMES_LABEL, ylabel=label, ylim=(-0.03 * limit, 1.04 * limit))
        plots.set_frames_axis(ax, grid)
        set_ticks(ax, "y")
        if published_ax:
            bars = _tabulate_published_bars(aggregate(published_hns))
            rows.append(_plot_bars(published_ax, bars, template, limit).assign(quantity=label))
            title = f"Published, same {format_count(game_count, 'game')}"
            published_ax.set(title=title, xlabel=label)
            set_ticks(published_ax, "x")
            ax.set_title("These runs")
    leader = max(progress, key=lambda agent: _compute_capped_mean(progress[agent][1]).iloc[-1])
    last_games = _mark_last_games(panels[-1][0], *progress[leader])
    rows.append(last_games.assign(source="runs", agent=leader, quantity="Passes human"))
    explanation = "The best so far of each game's mean over seeds. "
    if not is_any_above:
        explanation += "No agent is above human on any game. "
    if len(last_games):
        explanation += (
            f"Circles mark the last games on which {theme.get_agent_labels(grid)[leader]} passed "
            f"human, in order: {', '.join(map(format_game_title, last_games['game']))}. "
        )
    explanation += _describe_published_bars(list(published_hns.index))
    note = theme.format_note(grid, explanation, normalised=True)
    return Drawing(figure, pd.concat(rows), note, theme.build_agent_legend(grid))


def _draw_capped_means(
    grid: Grid, snapshot: Snapshot, published_hns: pd.DataFrame, pairs: Sequence[Comparison]
) -> Drawing:
    """Curves, and bars at `snapshot` above those of `published_hns`, which may be empty."""
    figure, ((curve_ax, bar_ax),) = _create_panel_pairs(1, len(grid.agents) + len(published_hns))
    assert bar_ax
    styles, rows = theme.get_agent_styles(grid), []
    for agent in grid.agents:
        frames, games = grid.align_hns_curves(agent)
        band = statistics.estimate_capped_mean_curve(list(games.values()), statistics.make_rng())
        plots.plot_band(curve_ax, frames, band, styles[agent], len(grid.agents))
        rows.append(plots.tabulate_band(band, source="runs", agent=agent, frames=frames))
    label, is_stand_in = f"Capped mean (% of {grid.unit})", grid.runs["stand_in"].any()
    title = (
        "Stand-in: small tasks, not Atari"
        if is_stand_in
        else format_count(len(grid.games), "Atari game")
    )
    curve_ax.set(title=title, xlabel=theme.FRAMES_LABEL, ylabel=label, ylim=(-0.02, 1.02))
    plots.set_frames_axis(curve_ax, grid)
    plots.set_percent_ticks(curve_ax, "y")
    summary = build_summary_table(grid, snapshot).data
    bars = summary[summary["statistic"] == "capped_mean"].drop(columns="statistic")
    bars = bars.assign(
        source=f"runs, {SNAPSHOT_LABELS[snapshot]}",
        label=bars["agent"].map(theme.get_agent_labels(grid)),
        color=[styles[agent].color for agent in bars["agent"]],
    )
    if len(published_hns):
        published = _tabulate_published_bars(_compute_capped_mean(published_hns))
        bars = pd.concat(
            [bars, published.assign(label="Published " + published["label"], color=GREY)]
        )
    rows.append(_plot_bars(bar_ax, bars, "{:.1%}", 1))
    bar_ax.set(title=SNAPSHOT_LABELS[snapshot].capitalize(), xlabel=label)
    plots.set_percent_ticks(bar_ax, "x")
    explanation = (
        f"{theme.INTERVAL_NOTE} {SNAPSHOT_DEFINITIONS[snapshot]} "
        f"{_describe_published_bars(list(published_hns.index))} {describe_confounds(grid, pairs)}"
    )
    note = theme.format_note(grid, explanation, normalised=True)
    legend = theme.build_agent_legend(grid, plots.has_markers(curve_ax))
    return Drawing(figure, pd.concat(rows), note, legend)


def draw_challenging_set(grid: Grid) -> Drawing:
    pairs = [comparisons.AGENT57_OVER_NGU, comparisons.SEPARATE_OVER_NGU]
    return _draw_capped_means(grid, "best", _select_published_hns(grid, _TABLE_1_AGENTS), pairs)


def draw_bandit_ablation(grid: Grid) -> Drawing:
    return _draw_capped_means(grid, "final", pd.DataFrame(), comparisons.BANDIT_COMPARISONS)
