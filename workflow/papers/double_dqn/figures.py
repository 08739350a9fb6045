"""The paper's figures 1 to 3."""

from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from qladder.workflow.analysis.confounds import describe_confounds
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import compute_seed_band
from qladder.workflow.analysis.text import format_game_title, format_list, format_range
from qladder.workflow.papers.double_dqn.experiments import DOUBLE_OVER_DQN
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import (
    BLACK,
    GREEN,
    GREY,
    PRESET_STYLES,
    PURPLE,
    Style,
    make_marker_handle,
)
from qladder.workflow.rendering.theme import Drawing

_MAX_COLOR, _DOUBLE_COLOR = PRESET_STYLES["dqn"].color, PRESET_STYLES["double"].color
_PAPER_GAMES = ("alien", "space_invaders", "time_pilot", "zaxxon", "wizard_of_wor", "asterix")
_DIVERGENCE_FACTOR = 10
_CURVE_STYLES = {
    "truth": ("true value", Style(PURPLE)),
    "fit_1": ("a fit", Style(GREEN)),
    "max": ("max of the fits", Style(BLACK, "--")),
    "max_bias": ("error of the max", Style(_MAX_COLOR)),
    "double_bias": ("error of the double estimate", Style(_DOUBLE_COLOR)),
}


def draw_action_bias(results: Results) -> Drawing:
    table = results.read_table("overestimation_actions").sort_values("actions", kind="stable")
    figure, (ax,) = theme.create_panels(1)
    action_counts = table["actions"].unique()
    for estimator, color, offset in (("max", _MAX_COLOR, -0.2), ("double", _DOUBLE_COLOR, 0.2)):
        rows = table[table["estimator"] == estimator]
        x = np.searchsorted(action_counts, rows["actions"]) + offset
        ax.bar(x, rows["bias"], 0.38, yerr=rows["error"], color=color, error_kw={"linewidth": 0.8})
        ax.plot(x, rows["exact"], "D", color=BLACK, markerfacecolor="white", markersize=3, zorder=3)
    ax.axhline(0, color=BLACK, linewidth=0.6)
    ax.set_xticks(range(len(action_counts)), map(str, action_counts))
    ax.grid(axis="x", visible=False)
    ax.set(xlabel="Number of actions", ylabel="Bias")
    legend = {
        "max of the estimates": Patch(color=_MAX_COLOR),
        "double estimate": Patch(color=_DOUBLE_COLOR),
        "exact expectation": make_marker_handle(hollow=True, marker="D"),
    }
    note = (
        f"Simulated here, with {format_range(action_counts, str)} actions. "
        "The estimates have standard normal errors. Whiskers are one standard error."
    )
    return Drawing(figure, table, note, legend)


def _plot_polynomial_row(axes: list[Axes], rows: pd.DataFrame) -> None:
    curves = dict(iter(rows.groupby("curve")))

    def plot_curve(ax: Axes, name: str, **options: Any) -> None:
        _, style = _CURVE_STYLES.get(name, _CURVE_STYLES["fit_1"])
        points = curves[name][["state", "value"]].to_numpy().T
        ax.plot(*points, color=style.color, linestyle=style.linestyle, **options)

    one_fit_ax, all_fits_ax, error_ax = axes
    plot_curve(one_fit_ax, "truth")
    plot_curve(one_fit_ax, "fit_1")
    samples = curves["samples"]
    one_fit_ax.plot(samples["state"], samples["value"], "o", color=GREEN, markersize=3)
    one_fit_ax.set_ylabel(f"{rows['function'].iloc[0]}, degree {rows['degree'].iloc[0]}")
    for name in curves:
        if str(name).startswith("fit_"):
            plot_curve(all_fits_ax, str(name), linewidth=0.6, alpha=0.7)
    plot_curve(all_fits_ax, "max")
    # A fit can be far below the true value where it has no samples, which never affects the max.
    for ax in (one_fit_ax, all_fits_ax):
        ax.set_ylim(bottom=curves["truth"]["value"].min() - 1.5, top=1.1 * ax.dataLim.y1)
    error_ax.axhline(0, color=GREY, linewidth=0.6)
    for name, y in (("max_bias", 0.62), ("double_bias", 0.38)):
        plot_curve(error_ax, name)
        font = {"color": _CURVE_STYLES[name][1].color, "weight": "bold", "va": "center"}
        mean_error = f"{curves[name]['value'].mean():+.2f}"
        error_ax.text(1.03, y, mean_error, font, transform=error_ax.transAxes)


def draw_polynomial_fits(results: Results) -> Drawing:
    table = results.read_table("overestimation_polynomials")
    figure, axes = theme.create_panels(3 * table["row"].nunique(), 3, size=(1.9, 1.55))
    for index, (_, rows) in enumerate(table.groupby("row")):
        _plot_polynomial_row(axes[3 * index : 3 * index + 3], rows)
    titles = ("The truth and one fit", "All fits and their max", "Errors, and their means")
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title)
    theme.label_panels(axes, "State")
    legend = {label: style.make_legend_handle() for label, style in _CURVE_STYLES.values()}
    note = (
        "Computed exactly. Dots are the samples behind the fit at the left. Deep dips are cut off."
    )
    return Drawing(figure, table, note, legend)


def _format_value_axes(value_ax: Axes, score_ax: Axes, grid: Grid, game: str) -> None:
    for ax, label in ((score_ax, "Score (raw)"), (value_ax, "Value")):
        plots.set_frames_axis(ax, grid)
        ax.set(title=format_game_title(game), ylabel=label)
        plots.set_number_ticks(ax, "y")
    value_ax.set_xlim(score_ax.get_xlim())  # it has no x range if no values were recorded


def draw_value_estimates(grid: Grid) -> Drawing:
    games = sorted(grid.games, key=lambda game: game not in _PAPER_GAMES)[: len(_PAPER_GAMES)]
    shown_grid = grid.filter_runs(grid.runs["game"].isin(games))
    figure, axes = theme.create_panels(2 * len(games), 4 if len(games) > 3 else 2, (2.2, 1.8))
    panels = dict(zip(games, batched(axes, 2, strict=True), strict=True))
    styles, rows = theme.get_agent_styles(grid), []
    for agent, game, runs in shown_grid.iterate_cells():
        labels = {"agent": agent, "game": game}
        for column, ax in zip(("value_estimate", "score"), panels[game], strict=True):
            frames, values = grid.align_curves(runs, column)
            band = compute_seed_band(values, (0.1, 0.9), use_median=True)
            rows.append(plots.tabulate_band(band, **labels, quantity=column, frames=frames))
            plots.plot_band(ax, frames, band, styles[agent], len(grid.agents))
        true_return = runs["run_best_return"].mean()
        rows.append(pd.DataFrame([labels | {"quantity": "true_return", "value": true_return}]))
        panels[game][0].axhline(true_return, color=styles[agent].color, dashes=(1, 1), linewidth=1)
    for game, (value_ax, score_ax) in panels.items():
        _format_value_axes(value_ax, score_ax, grid, game)
        # The paper's second row: a diverging estimate would flatten the other curves.
        max_return = shown_grid.select_runs(game=game).runs["run_best_return"].abs().max()
        if value_ax.dataLim.y1 > _DIVERGENCE_FACTOR * max_return > 0:
            plots.set_log_axis(value_ax, "y")
            value_ax.set_ylabel("Value (log scale)")
    theme.label_panels(axes, theme.FRAMES_LABEL)
    explanation = theme.describe_seed_band(grid, "Median", "the 10% to 90% band")
    if agents := shown_grid.filter_runs(shown_grid.runs["run_best_return"].isna()).agents:
        names = [theme.get_agent_labels(grid)[agent] for agent in agents]
        explanation += f" No values were recorded by {format_list(names)}."
    if len(games) < len(grid.games):
        explanation += f" Showing {len(games)} of {len(grid.games)} games, the paper's first."
    explanation += f" {describe_confounds(shown_grid, [DOUBLE_OVER_DQN])}"
    legend = theme.build_agent_legend(grid, plots.has_markers(axes[1]))
    legend["best policy's return"] = Style(GREY, ":").make_legend_handle()
    return Drawing(figure, pd.concat(rows), theme.format_note(shown_grid, explanation), legend)
