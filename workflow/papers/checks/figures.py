"""Learning curves, each with the extra marks or note of one check."""

from pathlib import Path

import pandas as pd

from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.text import format_list, format_range
from qladder.workflow.papers.benchmark.figures import draw_learning_curves, plot_learning_curves
from qladder.workflow.rendering import theme
from qladder.workflow.rendering.styles import BLACK, make_marker_handle
from qladder.workflow.rendering.theme import Drawing

_EARLY_SCORES_PATH = Path(__file__).with_name("early_scores.csv")
# By `agent` in that file: the marker, and the source.
_REFERENCES = {
    "DeepMind": (
        "o",
        "Open circles are one run of DeepMind's DQN, recovered from figure 7 of Schaul et al. "
        "2016 by undoing its smoothing; a mean over several evaluations is drawn at their "
        "midpoint.",
    ),
    "nnabla-rl": (
        "D",
        "Diamonds are the median and range of 3 runs of nnabla-rl's DQN "
        "(github.com/sony/nnabla-rl, commit d6c9999, Apache-2.0).",
    ),
}


def draw_reproduction(grid: Grid) -> Drawing:
    drawing, panels = plot_learning_curves(grid)
    budget, scores = grid.runs["frames"].max(), pd.read_csv(_EARLY_SCORES_PATH)
    scores = scores[scores["game"].isin(grid.games) & (scores["frames"] <= max(budget, 3e6))]
    for agent, (marker, source) in _REFERENCES.items() if len(scores) else ():
        for game, ax in panels.items():
            rows = scores[(scores["agent"] == agent) & (scores["game"] == game)]
            ax.vlines(rows["frames"], rows["low"], rows["high"], BLACK, linewidth=0.8)
            ax.plot(rows["frames"], rows["value"], marker, color=BLACK, markerfacecolor="white")
            ax.set_xlim(0, 1.05 * budget)
        drawing.legend[agent] = make_marker_handle(hollow=True, marker=marker, color=BLACK)
        drawing.note += f" {source}"
    drawing.data = pd.concat([drawing.data, scores])
    return drawing


def draw_mastery(grid: Grid) -> Drawing:
    drawing, runs = draw_learning_curves(grid), grid.runs
    minutes = format_range(runs["seconds"] / 60, "{:,.0f}".format)
    drawing.note += f" Minutes a run: {minutes}, on {format_list(list(runs['device'].unique()))}."
    return drawing


def draw_precision(grid: Grid) -> Drawing:
    drawing = draw_learning_curves(grid)
    precisions = grid.runs.groupby("agent", sort=False)["precision"].unique()
    labels = theme.get_agent_labels(grid)
    drawing.note += "".join(
        f" {labels[str(agent)]} ran in {' and '.join(names)}."
        for agent, names in precisions.items()
    )
    return drawing
