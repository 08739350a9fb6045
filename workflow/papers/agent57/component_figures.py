"""The paper's figures 5, 6 and 8, each on one component of the agent."""

from itertools import product

import pandas as pd

from qladder.workflow.analysis.confounds import describe_confounds
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.labels import format_agent_name
from qladder.workflow.analysis.statistics import compute_seed_band
from qladder.workflow.analysis.text import format_game_title
from qladder.workflow.papers.agent57.claims import describe_coin_scale
from qladder.workflow.papers.agent57.comparisons import make_window_comparison
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import BLUE, VERMILION, Style, list_distinct_styles
from qladder.workflow.rendering.theme import Drawing

_ROLE_STYLES = {"exploit": Style(BLUE), "explore": Style(VERMILION, "--", "s")}


def draw_beta_gridworld(grid: Grid) -> Drawing:
    roles = list(_ROLE_STYLES)
    runs = grid.runs.join(grid.results.end_arm_scores[roles], on="run")
    scores = runs.melt(["game", "separate", "beta"], roles, "role")
    by_beta = scores.groupby(["game", "separate", "role", "beta"])["value"]
    data = by_beta.agg(seeds="count", value="mean", low="min", high="max").reset_index()
    cases = list(product(grid.games, sorted(data["separate"].unique())))
    figure, axes = theme.create_panels(len(cases), 2, size=(3.6, 2.5))
    legend = {
        f"{role} arm": style.make_legend_handle(with_marker=True)
        for role, style in _ROLE_STYLES.items()
    }
    betas = sorted(data["beta"].unique())
    scores["beta_index"] = scores["beta"].map(betas.index)
    for ax, (game, separate) in zip(axes, cases, strict=True):
        rows = scores[(scores["game"] == game) & (scores["separate"] == separate)]
        plots.plot_seed_ranges(
            ax, rows, "beta_index", "value", "role", _ROLE_STYLES, estimator="mean"
        )
        ax.set_ylim(-0.04, 1.04)
        legend |= plots.plot_baselines(ax, grid.select_runs(game=game).runs)
        ax.set_xticks(range(len(betas)), [f"{beta:g}" for beta in betas])
        architecture = "Separate networks" if separate else "One network"
        suffix = f", {format_game_title(game)}" if len(grid.games) > 1 else ""
        ax.set_title(architecture + suffix)
    theme.label_panels(axes, "Largest β", "Coins per episode")
    explanation = f"Scores of the last quarter of training. {theme.describe_seed_band(grid)}"
    note = theme.format_note(grid, explanation, scale=describe_coin_scale(grid))
    return Drawing(figure, data, note, legend)


def _label_windows(grid: Grid) -> dict[str, str]:
    """By agent, its window; or its own label if another agent has its preset and window."""
    agents = grid.runs.drop_duplicates("agent").sort_values("trace_steps", kind="stable")
    labels = agents["trace_steps"].map("{:.0f} steps".format)
    is_ambiguous = agents.duplicated(["preset", "trace_steps"], keep=False)
    names = agents["agent"].map(theme.get_agent_labels(grid))
    return dict(zip(agents["agent"], labels.mask(is_ambiguous, names + ", " + labels), strict=True))


def draw_bptt_window(grid: Grid) -> Drawing:
    presets = grid.runs["preset"].unique().tolist()
    cases = list(product(grid.games, presets))
    column_count = len(presets) * max(1, round((len(grid.games) / len(presets)) ** 0.5) - 1)
    figure, axes = theme.create_panels(len(cases), column_count if len(presets) > 1 else 0)
    panels, labels = dict(zip(cases, axes, strict=True)), _label_windows(grid)
    series_labels = list(dict.fromkeys(labels.values()))
    styles = dict(zip(series_labels, list_distinct_styles(len(series_labels)), strict=True))
    legend = {label: style.make_legend_handle(with_marker=True) for label, style in styles.items()}
    rows = []
    for agent, game, runs in grid.iterate_cells():
        frames, scores = grid.align_curves(runs, "score")
        band, style = compute_seed_band(scores), styles[labels[agent]]
        ax, window = panels[game, runs["preset"].iloc[0]], runs["trace_steps"].iloc[0]
        plots.plot_band(
            ax, frames, band, style, marker=style.marker, markevery=1 + len(frames) // 9
        )
        rows.append(
            plots.tabulate_band(band, agent=agent, game=game, trace_steps=window, frames=frames)
        )
    for (game, preset), ax in panels.items():
        runs = grid.select_runs(game=game).runs
        legend |= plots.plot_baselines(ax, runs)
        suffix = " (stand-in)" if runs["stand_in"].any() else ""
        ax.set_title(f"{format_agent_name(preset)}, {format_game_title(game)}{suffix}")
        plots.set_frames_axis(ax, grid)
        plots.set_number_ticks(ax, "y")
    theme.label_panels(axes, theme.FRAMES_LABEL, "Score (raw)")
    confounds = describe_confounds(grid, map(make_window_comparison, presets))
    note = theme.format_note(grid, f"{theme.describe_seed_band(grid)} {confounds}")
    return Drawing(figure, pd.concat(rows), note, legend)


def draw_best_arm(grid: Grid) -> Drawing:
    figure, panels = theme.create_game_panels(grid)
    styles, rows = theme.get_agent_styles(grid), []
    for agent, game, runs in grid.iterate_cells():
        frames, arms = grid.align_curves(runs, "arm")
        band = compute_seed_band(arms, use_median=True)
        plots.plot_band(panels[game], frames, band, styles[agent], len(grid.agents))
        rows.append(plots.tabulate_band(band, agent=agent, game=game, frames=frames))
    last_arm = max(1, grid.runs["arms"].max() - 1)
    for game, ax in panels.items():
        ax.set(title=format_game_title(game), ylim=(-0.04 * last_arm, 1.04 * last_arm))
        plots.set_frames_axis(ax, grid)
        plots.set_integer_ticks(ax, "y")
    theme.label_panels(list(panels.values()), theme.FRAMES_LABEL, "Best arm (index)")
    explanation = (
        f"{theme.describe_seed_band(grid, 'Median')} "
        "A later arm has a shorter horizon, and more of any intrinsic reward."
    )
    note = theme.format_note(grid, explanation)
    return Drawing(
        figure, pd.concat(rows), note, theme.build_agent_legend(grid, plots.has_markers(ax))
    )
