"""The late score against each swept setting."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.labels import format_agent_name, format_setting_value
from qladder.workflow.analysis.late_scores import LATE_SCORE_DEFINITION
from qladder.workflow.analysis.summaries import cache_by_runs
from qladder.workflow.analysis.sweeps import Ranking, rank_sweeps
from qladder.workflow.analysis.text import format_setting, truncate_name
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import BLACK, DARK_GREY, GREY, Style, make_marker_handle
from qladder.workflow.rendering.theme import Drawing

# A setting with at most this many values gets a tick for each, equally spaced.
_MAX_CATEGORY_COUNT = 6
_MAX_REFERENCE_COUNT = 5
_LOG_AXIS_RATIO = 20
_MEAN_STYLE = Style(BLACK)


def _plot_points(ax: Axes, ranking: Ranking, key: str) -> bool:
    """Return whether points share values of `key`, and so have a line through their means."""
    points = ranking.points
    values = points[key]
    is_numeric = pd.api.types.is_numeric_dtype(values) and values.notna().all()
    is_continuous = is_numeric and values.nunique() > _MAX_CATEGORY_COUNT
    if is_continuous:
        x = marker_x = values.to_numpy(float)
    else:
        ordered = values.sort_values() if is_numeric else values
        labels = list(dict.fromkeys(map(format_setting, ordered)))
        x = np.array([labels.index(format_setting(value)) for value in values])
        by_value = points.groupby(x)["value"]  # points that share a value are spread around it
        marker_x = x + 0.4 * ((by_value.cumcount() + 0.5) / by_value.transform("size") - 0.5)
        marker_x = np.asarray(marker_x)
        labels = [truncate_name(format_setting_value(label), 14) for label in labels]
        ax.set_xticks(range(len(labels)), labels)
        ax.tick_params(axis="x", labelrotation=45 * (len("".join(labels)) > 24))
        ax.set_xlim(-0.5, len(labels) - 0.5)
    has_means = len(set(x)) <= len(x) / 2
    if has_means or (is_numeric and len(ranking.keys) == 1):
        sns.lineplot(x=x, y=points["value"].to_numpy(), errorbar=None, color=BLACK, ax=ax)
    ax.vlines(marker_x, points["low"], points["high"], GREY, linewidth=1, alpha=0.6)
    ax.plot(marker_x[1:], points["value"][1:], "o", color=DARK_GREY, markerfacecolor="white")
    ax.plot(marker_x[0], points["value"][0], "*", color=BLACK, markersize=9)
    if is_continuous and 0 < _LOG_AXIS_RATIO * values.min() <= values.max():
        plots.set_log_axis(ax, "x")
        ax.xaxis.set_major_formatter(lambda value, _: format_setting_value(value))
    elif is_continuous:
        plots.set_number_ticks(ax, "x")
    return has_means


def _estimate_references(grid: Grid, ranking: Ranking) -> pd.DataFrame:
    """The scores of the first unswept agents that played all the games of `ranking`."""
    main_grid, games = Grid.from_main_runs(grid.results), ranking.score.grid.games
    runs, rows = main_grid.runs, []
    unswept_grid = main_grid.filter_runs(runs["sweep"].isna() & runs["game"].isin(games))
    for agent in unswept_grid.agents[:_MAX_REFERENCE_COUNT]:
        if len((agent_grid := unswept_grid.select_runs(agent=agent)).games) == len(games):
            rows.append((ranking.name, agent, *ranking.score.estimate_score(agent_grid)))
    return pd.DataFrame(rows, columns=["sweep", "agent", "value", "low", "high"])


def _label_panel(ax: Axes, ranking: Ranking, key: str) -> None:
    plots.set_number_ticks(ax, "y")
    unit = "raw"
    if ranking.score.is_normalised:
        plots.set_percent_ticks(ax, "y")
        unit = f"% of {ranking.score.grid.unit}"
    ax.set(
        title=truncate_name(format_agent_name(ranking.name)),
        xlabel=key,
        ylabel=f"Late score ({unit})",
    )


@cache_by_runs
def _rank_sweeps(grid: Grid) -> list[Ranking]:
    return rank_sweeps(grid.results)


def draw_sensitivity(grid: Grid) -> Drawing:
    if not (rankings := _rank_sweeps(grid)):
        note = "Nothing to draw: the swept runs share no game that can be normalised."
        return Drawing(theme.create_figure(0.1), pd.DataFrame(columns=["agent", "value"]), note)
    figure, axes = theme.create_panels(sum(len(ranking.keys) for ranking in rankings))
    remaining_axes, styles, parts = iter(axes), theme.get_agent_styles(grid), []
    legend: dict[str, Artist] = {
        "best point": make_marker_handle(marker="*", color=BLACK),
        "other points": make_marker_handle(hollow=True),
    }
    for ranking in rankings:
        references = _estimate_references(grid, ranking)
        parts += [ranking.points, references]
        for key, ax in zip(ranking.keys, remaining_axes, strict=False):
            if _plot_points(ax, ranking, key):
                legend["mean over the other settings"] = _MEAN_STYLE.make_legend_handle()
            for agent, value in zip(references["agent"], references["value"], strict=True):
                style = styles[agent]._replace(linestyle="--")
                ax.axhline(value, color=style.color, linestyle=style.linestyle, linewidth=1)
                legend[theme.get_agent_labels(grid)[agent]] = style.make_legend_handle()
            _label_panel(ax, ranking, key)
    labels = "; ".join(dict.fromkeys(ranking.score.label for ranking in rankings))
    explanation = f"{labels}, with 95% intervals over seeds. {LATE_SCORE_DEFINITION}"
    note = theme.format_note(grid, explanation, scale=grid.describe_scale(stand_in_label=""))
    return Drawing(figure, pd.concat([part for part in parts if len(part)]), note, legend)
