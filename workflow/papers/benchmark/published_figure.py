"""Each agent's score on each game, beside the score that its paper prints."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from qladder.workflow.analysis.grid import SNAPSHOT_LABELS, Grid
from qladder.workflow.analysis.summaries import MIN_MEDIAN_GAME_COUNT, SNAPSHOT_DEFINITIONS
from qladder.workflow.analysis.text import (
    format_game_title,
    format_number,
    format_range,
    truncate_name,
)
from qladder.workflow.papers.benchmark.tables import compare_with_published
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import DARK_GREY, GREY, Style, make_marker_handle
from qladder.workflow.rendering.theme import Drawing


def _format_title(grid: Grid, agent: str, rows: pd.DataFrame) -> str:
    runs, row = grid.select_runs(agent=agent).runs, rows.iloc[0]
    label = truncate_name(theme.get_agent_labels(grid)[agent], 24)
    budget = f"{format_range(runs['frames'])} frames{', reduced' * bool(runs['reduced'].any())}"
    frames = row["published_frames"]
    published_budget = f"{format_number(frames)} frames" if frames else "no single budget"
    lines = [
        f"{label}: {budget}",
        f"Published {row['published_agent']}:",
        f"{published_budget}, {row['published_protocol']}",
    ]
    if len(paired := rows.dropna(subset="published_hns")) > 1:
        name = "median" if len(paired) >= MIN_MEDIAN_GAME_COUNT else "mean"
        own_value, published_value = paired[["hns", "published_hns"]].agg(name)
        lines.append(f"{name.capitalize()} {own_value:z.1%} against {published_value:z.1%}")
    return "\n".join(lines)


def _plot_panel(ax: Axes, grid: Grid, agent: str) -> pd.DataFrame:
    rows, style = compare_with_published(grid, agent), theme.get_agent_styles(grid)[agent]
    y = np.arange(len(rows))
    ax.axvline(1, color=GREY, linestyle="--", linewidth=0.8)
    ax.hlines(y, rows["hns"], rows["published_hns"], color="#cccccc", linewidth=1)
    ax.plot(rows["published_hns"], y, "o", color=DARK_GREY, markerfacecolor="white")
    ax.plot(rows["hns"], y, "o", color=style.color)
    ax.update_datalim([(0, 0)])
    # All panels have the same games, so only the first column names them.
    titles = [format_game_title(game) for game in rows["game"]]
    plots.set_row_labels(ax, titles, visible=theme.is_in_first_column(ax))
    plots.set_hns_axis(ax, "x")
    ax.set_title(_format_title(grid, agent, rows), size="small")
    ax.set_xlabel(f"{SNAPSHOT_LABELS[rows['snapshot'][0]].capitalize()} (% of human)")
    return rows


def draw_published_comparison(grid: Grid) -> Drawing:
    figure, axes = theme.create_row_panels(len(grid.agents), len(grid.games), title_line_count=4)
    data = pd.concat(
        _plot_panel(ax, grid, agent) for ax, agent in zip(axes, grid.agents, strict=True)
    )
    legend = {
        "these runs": make_marker_handle(),
        "published": make_marker_handle(hollow=True),
        "human": Style(GREY, "--").make_legend_handle(),
    }
    definitions = " ".join(SNAPSHOT_DEFINITIONS[name] for name in data["snapshot"].unique())
    sources = "; ".join(data["source"].unique())
    explanation = f"{definitions} Published scores are cited, not rerun: {sources}."
    return Drawing(figure, data, theme.format_note(grid, explanation, normalised=True), legend)
