"""Learning curves, aggregates and performance profiles."""

from collections import defaultdict
from itertools import batched, combinations

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from qladder.workflow.analysis import statistics
from qladder.workflow.analysis.grid import MAX_POINT_COUNT, SNAPSHOT_LABELS, SUMMARY_SNAPSHOTS, Grid
from qladder.workflow.analysis.statistics import MIN_SEED_COUNT, Array, Band, Estimate
from qladder.workflow.analysis.summaries import (
    SNAPSHOT_DEFINITIONS,
    STATISTIC_LABELS,
    build_summary_table,
    cache_by_runs,
    list_informative_statistics,
)
from qladder.workflow.analysis.text import format_game_title
from qladder.workflow.experiment import Snapshot
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import GREY, Style, make_marker_handle
from qladder.workflow.rendering.theme import Drawing

_AGGREGATES = ("median", "iqm", "mean", "optimality_gap")
_MAX_AGENTS_FOR_ALL_PAIRS = 5
_MAX_IQM_POINT_COUNT = 41
_MAX_LABEL_LENGTH = 30


def plot_learning_curves(grid: Grid) -> tuple[Drawing, dict[str, Axes]]:
    """The drawing, and its panels by game."""
    figure, panels = theme.create_game_panels(grid)
    styles = theme.get_agent_styles(grid)
    legend: dict[str, Artist] = {}
    run_ids, curves, rows = grid.runs["run"].to_numpy(), defaultdict(list), []
    for agent, game, indices in grid.list_cell_indices():
        frames, scores = grid.results.align_curves(run_ids[indices], "score", MAX_POINT_COUNT)
        band = statistics.compute_seed_band(scores)
        curves[game].append((frames, band, styles[agent]))
        rows += [(agent, game, len(indices), *point) for point in zip(frames, *band, strict=True)]
    first_runs = grid.runs.drop_duplicates("game")
    for index, (game, ax) in enumerate(panels.items()):
        plots.plot_bands(ax, curves[game])
        legend |= plots.plot_baselines(ax, first_runs.iloc[[index]])
        ax.set_title(format_game_title(game))
        plots.set_frames_axis(ax, grid)
        plots.set_number_ticks(ax, "y")
    theme.label_panels(list(panels.values()), theme.FRAMES_LABEL, "Score (raw)")
    note = theme.format_note(grid, theme.describe_seed_band(grid))
    data = pd.DataFrame(rows, columns=["agent", "game", "seeds", "frames", *Band._fields])
    legend = theme.build_agent_legend(grid, plots.has_markers(ax)) | legend
    return Drawing(figure, data, note, legend), panels


def draw_learning_curves(grid: Grid) -> Drawing:
    return plot_learning_curves(grid)[0]


@cache_by_runs
def _estimate_iqm_curve(grid: Grid, agent: str) -> tuple[Array, Band]:
    runs = grid.select_runs(agent=agent).runs.sort_values(["game", "seed"])
    frames, hns = grid.results.align_curves(runs["run"], "hns", _MAX_IQM_POINT_COUNT)
    games = [hns[indices] for indices in runs.groupby("game").indices.values()]
    return frames, statistics.estimate_iqm_curve(games, statistics.make_rng())


def draw_iqm_curves(grid: Grid) -> Drawing:
    figure, (ax,) = theme.create_panels(1, size=(3.6, 3.0))
    styles = theme.get_agent_styles(grid)
    curves = {agent: _estimate_iqm_curve(grid, agent) for agent in grid.agents}
    plots.plot_bands(ax, [(*curve, styles[agent]) for agent, curve in curves.items()])
    plots.set_frames_axis(ax, grid)
    plots.set_hns_axis(ax, "y")
    ax.set(xlabel=theme.FRAMES_LABEL, ylabel=f"IQM (% of {grid.unit})")
    data = pd.concat(
        plots.tabulate_band(band, agent=agent, frames=frames)
        for agent, (frames, band) in curves.items()
    )
    note = theme.format_note(grid, f"Pointwise {theme.INTERVAL_NOTE}", normalised=True)
    return Drawing(figure, data, note, theme.build_agent_legend(grid, plots.has_markers(ax)))


def _list_distinct_snapshots(grid: Grid) -> tuple[Snapshot, ...]:
    """The best snapshot is omitted if it is the final score of every run."""
    return SUMMARY_SNAPSHOTS if (grid.runs["best"] != grid.runs["final"]).any() else ("final",)


def _plot_intervals(ax: Axes, rows: pd.DataFrame, styles: dict[str, Style]) -> None:
    """One interval a row. A best snapshot is hollow, and offset below its final score."""
    for snapshot, snapshot_rows in rows.groupby("snapshot"):
        is_best = snapshot == "best"
        offset = (0.19 if is_best else -0.19) * (rows["snapshot"].nunique() > 1)
        ys = np.arange(len(snapshot_rows)) + offset
        row_styles = [styles[agent] for agent in snapshot_rows["agent"]]
        colors = [style.color for style in row_styles]
        ax.hlines(ys, snapshot_rows["low"], snapshot_rows["high"], colors, linewidth=3, alpha=0.4)
        for value, y, style in zip(snapshot_rows["value"], ys, row_styles, strict=True):
            face_color = "white" if is_best else style.color
            ax.plot(value, y, style.marker, color=style.color, markerfacecolor=face_color)
    plots.set_number_ticks(ax, "x")
    plots.set_percent_ticks(ax, "x")


@cache_by_runs
def _estimate_improvement_probabilities(grid: Grid) -> pd.DataFrame:
    """For all pairs of agents, or with many agents, for each against the first.

    A pair is omitted if it has too few seeds for an interval, without which 100% would mislead.
    """
    pairs = list(combinations(grid.agents, 2))
    if len(grid.agents) > _MAX_AGENTS_FOR_ALL_PAIRS:
        pairs = pairs[: len(grid.agents) - 1]
    scores = {agent: grid.build_hns_sample(agent, "final").scores for agent in grid.agents}
    estimate = statistics.estimate_improvement_probability
    rows = [
        (agent, baseline, *estimate(scores[agent], scores[baseline])) for baseline, agent in pairs
    ]
    table = pd.DataFrame(rows, columns=["agent", "baseline", *Estimate._fields]).dropna(
        subset="low"
    )
    return table.assign(statistic="probability_of_improvement", snapshot="final")


def _format_pair_labels(pairs: pd.DataFrame, labels: dict[str, str]) -> list[str]:
    texts = [f"{labels[a]} > {labels[b]}" for a, b in pairs[["agent", "baseline"]].to_numpy()]
    if theme.is_one_column() and max(map(len, texts), default=0) > _MAX_LABEL_LENGTH:
        if pairs["baseline"].nunique() == 1:  # the axis label names it
            return [labels[agent] for agent in pairs["agent"]]
        return [text.replace(" > ", "\n> ") for text in texts]
    return texts


def draw_aggregate_scores(grid: Grid) -> Drawing:
    styles, pairs = theme.get_agent_styles(grid), _estimate_improvement_probabilities(grid)
    snapshots = _list_distinct_snapshots(grid)
    data = pd.concat(
        build_summary_table(grid, snapshot).data.assign(snapshot=snapshot) for snapshot in snapshots
    )
    informative_names = list_informative_statistics(grid, *snapshots)
    names = [name for name in _AGGREGATES if name in informative_names]
    data = data[data["statistic"].isin(names)]
    labels = [theme.get_agent_labels(grid)[agent] for agent in grid.agents]
    labels = theme.shorten_labels(labels, _MAX_LABEL_LENGTH)
    pair_labels = _format_pair_labels(pairs, dict(zip(grid.agents, labels, strict=True)))
    label_width = theme.estimate_text_width(max(map(len, labels)))
    width = theme.get_figure_width(6.4 + label_width)
    column_count = next((n for n in (4, 2) if label_width + 0.9 * n <= width), 1)
    name_rows = list(batched(names, column_count, strict=False))
    heights = [1.25 * theme.estimate_rows_height(len(labels)) + 0.6] * len(name_rows)
    if pair_labels:
        heights.append(
            theme.estimate_rows_height(len(pairs), len(pair_labels[0].splitlines())) + 0.4
        )
    figure, sections = theme.create_sections(heights, width)
    for section, row_names in zip(sections, name_rows, strict=False):
        (axes,) = section.subplots(1, len(name_rows[0]), squeeze=False)
        for ax, name in zip(axes, row_names, strict=False):
            _plot_intervals(ax, data[data["statistic"] == name], styles)
            plots.set_row_labels(ax, labels, visible=name == row_names[0])
            ax.set(title=STATISTIC_LABELS[name], xlabel=f"% of {grid.unit}")
        for ax in axes[len(row_names) :]:
            ax.set_axis_off()
    sentences = [theme.INTERVAL_NOTE]
    if pair_labels:
        ax = sections[-1].subplots()
        _plot_intervals(ax, pairs, styles)
        plots.set_row_labels(ax, pair_labels)
        ax.axvline(0.5, color=GREY, linewidth=0.8)
        baseline = (
            ""
            if "> " in pair_labels[0]
            else f" over {theme.get_agent_labels(grid)[pairs['baseline'].iloc[0]]}"
        )
        ax.set(xlabel=f"Probability of improvement{baseline} (%)", xlim=(-0.03, 1.03))
    elif len(grid.agents) > 1:
        sentences.append(f"A probability of improvement needs {MIN_SEED_COUNT} seeds too.")
    legend = {}
    if "best" in snapshots:
        sentences.append(SNAPSHOT_DEFINITIONS["best"])
        legend = {SNAPSHOT_LABELS[name]: make_marker_handle(name == "best") for name in snapshots}
    else:
        sentences.append(SNAPSHOT_DEFINITIONS["final"])
    if "optimality_gap" in names:
        sentences.append("A smaller optimality gap is better.")
    note = theme.format_note(grid, " ".join(sentences), normalised=True)
    return Drawing(figure, pd.concat([data, pairs]), note, legend)


@cache_by_runs
def _estimate_profiles(grid: Grid, snapshot: Snapshot) -> tuple[Array, list[Band]]:
    """The thresholds, and each agent's profile."""
    hns = grid.runs[["final_hns", "best_hns"]].to_numpy()
    low, high = min(0, hns.min()), max(0.01, hns.max())
    # Equally spaced on an axis that is linear up to the human score and logarithmic above it.
    first, last = np.arcsinh([low - 0.02 * min(high, 1), 1.02 * high])
    thresholds = np.sinh(np.linspace(first, last, 200))
    return thresholds, [
        statistics.estimate_performance_profile(
            grid.build_hns_sample(agent, snapshot), thresholds, statistics.make_rng()
        )
        for agent in grid.agents
    ]


def draw_performance_profiles(grid: Grid) -> Drawing:
    snapshots = _list_distinct_snapshots(grid)
    figure, axes = theme.create_panels(len(snapshots), size=(3.6, 2.5))
    styles, rows = theme.get_agent_styles(grid), []
    for ax, snapshot in zip(axes, snapshots, strict=True):
        thresholds, bands = _estimate_profiles(grid, snapshot)
        for agent, band in zip(grid.agents, bands, strict=True):
            plots.plot_band(ax, thresholds, band, styles[agent], len(grid.agents))
            labels = {"agent": agent, "snapshot": snapshot}
            rows.append(plots.tabulate_band(band, **labels, threshold=thresholds))
        plots.set_hns_axis(ax, "x")
        plots.set_percent_ticks(ax, "y")
        ax.set(title=SNAPSHOT_LABELS[snapshot].capitalize(), ylim=(-0.02, 1.02))
    theme.label_panels(axes, f"Threshold (% of {grid.unit})", "Runs above the threshold (%)")
    note = theme.format_note(grid, f"Pointwise {theme.INTERVAL_NOTE}", normalised=True)
    return Drawing(figure, pd.concat(rows), note, theme.build_agent_legend(grid))
