"""Training diagnostics from metrics.csv: a figure for each agent, with a panel for each metric."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.text import format_game_title, format_list, truncate_name
from qladder.workflow.experiment import MAIN_EXPERIMENT
from qladder.workflow.rendering import annotations, plots, theme
from qladder.workflow.rendering.styles import BLACK, GREY, PALETTE, Style
from qladder.workflow.rendering.theme import Drawing

MAX_PANEL_COUNT = 24
MAX_POINT_COUNT = 100
MAX_COLORED_GAME_COUNT = 10
# These come first, in this order. Other metrics follow alphabetically.
_STANDARD_METRICS = (
    *("training_score", "loss", "td_error", "q_value"),
    *("gradient_norm", "dormant_share", "epsilon", "intrinsic_reward"),
)
_GAME_STYLE, _MEDIAN_STYLE = Style(GREY), Style(BLACK)


def _average_metrics(metrics: pd.DataFrame) -> pd.DataFrame:
    """By metric and game, means over seeds in at most `MAX_POINT_COUNT` bins of frames."""
    bins = np.ceil(MAX_POINT_COUNT * metrics["frames"] / max(1, metrics["frames"].max()))
    by_bin = metrics.assign(bin=bins).groupby(["name", "game", "bin"], as_index=False)
    return by_bin[["frames", "value"]].mean()


def _plot_metric(ax: Axes, rows: pd.DataFrame, game_styles: dict[str, Style]) -> None:
    points = rows[["frames", "value"]].to_numpy()
    if game_styles:
        for game, indices in rows.groupby("game").indices.items():
            color, marker = game_styles[str(game)].color, "." if len(indices) <= 8 else ""
            ax.plot(*points[indices].T, color=color, marker=marker, linewidth=0.9)
    else:
        lines = [points[indices] for indices in rows.groupby("game").indices.values()]
        ax.add_collection(LineCollection(lines, colors=GREY, linewidths=0.4, alpha=0.5))
        median = rows.groupby("bin")[["frames", "value"]].median().to_numpy()
        ax.plot(*median.T, color=_MEDIAN_STYLE.color, marker="." if len(median) <= 8 else "")
    # A log scale keeps a panel readable when games, or a diverging run, span orders of magnitude.
    low, high = points[:, 1].min(), points[:, 1].max()
    if low > 0 and high > 1000 * low:
        plots.set_log_axis(ax, "y")
    else:
        plots.set_number_ticks(ax, "y")


def _draw_agent_metrics(grid: Grid, metrics: pd.DataFrame) -> Drawing:
    data = _average_metrics(metrics)
    by_name = {str(name): rows for name, rows in data.groupby("name")}
    names = [name for name in dict.fromkeys([*_STANDARD_METRICS, *by_name]) if name in by_name]
    explanation = "A line is one game's mean over seeds."
    if omitted_names := names[MAX_PANEL_COUNT:]:
        explanation += f" Only in metrics.csv: {format_list(omitted_names)}."
    if len(grid.games) <= MAX_COLORED_GAME_COUNT:
        game_styles = dict(zip(grid.games, map(Style, PALETTE), strict=False))
        legend_styles = {format_game_title(game): style for game, style in game_styles.items()}
    else:
        game_styles, legend_styles = {}, {"a game": _GAME_STYLE, "median of games": _MEDIAN_STYLE}
    figure, axes = theme.create_panels(len(names[:MAX_PANEL_COUNT]), 4, size=(2.2, 1.6))
    for ax, name in zip(axes, names, strict=False):
        _plot_metric(ax, by_name[name], game_styles)
        plots.set_frames_axis(ax, grid)
        ax.set_title(truncate_name(name, 30))
    theme.label_panels(axes, theme.FRAMES_LABEL)
    legend = {label: style.make_legend_handle() for label, style in legend_styles.items()}
    return Drawing(figure, data, theme.format_note(grid, explanation), legend)


def draw_diagnostics(results: Results) -> Iterator[tuple[str, Drawing]]:
    """A title and a figure for each agent of each experiment that logged a finite value.

    A run that several experiments share appears under the first.
    """
    if not results.has_table("metrics"):
        return
    metrics = results.read_table("metrics").astype({"frames": float, "value": float})
    metrics = metrics[np.isfinite(metrics["value"])]
    indices_by_run = metrics.groupby("run").indices
    runs = results.runs[results.runs["run"].isin(indices_by_run)].drop_duplicates("run")
    for (experiment, agent), agent_runs in runs.groupby(["experiment", "agent"], sort=False):
        rows = metrics.iloc[np.concatenate([indices_by_run[run] for run in agent_runs["run"]])]
        rows = rows.merge(agent_runs[["run", "game"]], on="run")
        grid = Grid(results, agent_runs)
        drawing, label = _draw_agent_metrics(grid, rows), theme.get_agent_labels(grid)[str(agent)]
        title = label if experiment == MAIN_EXPERIMENT else f"{label} ({experiment})"
        annotations.add_annotations(drawing, f"Diagnostics of {truncate_name(title, 60)}")
        yield title, drawing
