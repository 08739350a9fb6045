"""The paper's figures 4 and 5: an agent's improvement over its baseline on each game."""

import textwrap
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from qladder.workflow.analysis.confounds import describe_confounds, find_differing_settings
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.normalisation import DEFAULT_BASELINES, load_baselines
from qladder.workflow.analysis.statistics import Estimate, Sample, average_seeds
from qladder.workflow.analysis.summaries import SNAPSHOT_DEFINITIONS, cache_by_runs
from qladder.workflow.analysis.text import format_game_title, format_list, truncate_name
from qladder.workflow.analysis.verdicts import estimate_contrast
from qladder.workflow.papers.catalogue import CLAIMS, PUBLISHED_AGENTS
from qladder.workflow.papers.published import load_published_scores
from qladder.workflow.papers.relatives import is_comparable_budget
from qladder.workflow.rendering import plots, theme
from qladder.workflow.rendering.styles import BLACK, PRESET_STYLES
from qladder.workflow.rendering.theme import Drawing

_MAX_PAIR_COUNT = 8


class _PublishedPair(NamedTuple):
    title: str
    preset: str
    agent: str
    baseline: str
    baselines: str = DEFAULT_BASELINES


class _Panel(NamedTuple):
    title: str
    color: str
    labels: dict[str, str]
    improvements: pd.DataFrame  # `improvement` by game, with `low` and `high` for runs


_PUBLISHED_PAIRS = (
    _PublishedPair(
        "Double DQN over DQN, human starts",
        *("double", "double-human-starts", "dqn-human-starts", "human_starts"),
    ),
    _PublishedPair("Dueling over Double DQN (tuned)", "dueling", "dueling", "double-tuned"),
    _PublishedPair("Dueling + PER over PER (rank)", "dueling-per", "dueling-per", "per-rank"),
)


def compute_improvements(
    scores: pd.Series, baseline_scores: pd.Series, references: pd.DataFrame
) -> pd.Series:
    """By game, sorted: (score - baseline) / (max(human, baseline) - random)."""
    rows = pd.DataFrame({"score": scores, "baseline": baseline_scores}).join(references).dropna()
    # Video Pinball from human starts has random > human, so the ratio is undefined.
    rows = rows[rows["human"] > rows["random"]]
    denominators = rows[["human", "baseline"]].max(axis="columns") - rows["random"]
    return ((rows["score"] - rows["baseline"]) / denominators).sort_values(kind="stable")


def _select_pairs(grid: Grid) -> tuple[list[tuple[str, str]], str]:
    """Pairs of agent and baseline, and a note on how they differ beyond what the papers state.

    The pairs of the study's claims come first, then those of the papers. The user's other agents,
    or all agents if no claim applies, are compared with the first agent.
    """
    comparisons = {
        comparison.presets: comparison
        for _, claim in CLAIMS
        if (comparison := claim.comparison)
        and comparison.treatment != comparison.baseline
        and set(comparison.presets) <= set(grid.agents)
    }
    claimed_pairs = [
        (claim["better"], claim["than"])
        for claim in grid.results.declared_claims
        if {claim["better"], claim["than"]} <= set(grid.agents)
    ]
    first, *others = grid.agents
    unpaired = [
        agent
        for agent in others
        if (not comparisons or agent not in PRESET_STYLES)
        and not any(agent in pair for pair in claimed_pairs)
    ]
    all_pairs = [*claimed_pairs, *comparisons, *((agent, first) for agent in unpaired)]
    pairs, labels = list(dict.fromkeys(all_pairs))[:_MAX_PAIR_COUNT], theme.get_agent_labels(grid)
    sentences = []
    for pair in pairs:
        if pair in comparisons:
            sentences.append(describe_confounds(grid, [comparisons[pair]]))
        elif keys := find_differing_settings(grid.runs[grid.runs["agent"].isin(pair)]):
            names = " and ".join(truncate_name(labels[agent]) for agent in pair)
            sentences.append(f"{names} differ in {format_list(keys)}.")
    return pairs, " ".join(filter(None, sentences))


@cache_by_runs
def _estimate_improvements(grid: Grid, agent: str, baseline: str) -> pd.DataFrame:
    """By game, with Welch's interval of the numerator. The denominator is taken as exact."""
    references = grid.runs.groupby("game")[["random", "human"]].first()  # sorted, as in a sample
    scores, baseline_scores = (
        grid.select_runs(agent=name).build_sample("run_best").scores for name in (agent, baseline)
    )
    differences = pd.DataFrame(
        [
            estimate_contrast([(1, Sample(row[None])), (-1, Sample(baseline_row[None]))])
            for row, baseline_row in zip(scores, baseline_scores, strict=True)
        ],
        references.index,
    )
    differences.loc[np.isclose(differences["low"], differences["high"]), ["low", "high"]] = np.nan
    means = pd.Series(average_seeds(baseline_scores), references.index)
    improvement, low, high = (
        compute_improvements(means + differences[field], means, references)
        for field in Estimate._fields
    )
    return improvement.to_frame("improvement").assign(low=low, high=high)


def _build_run_panels(grid: Grid, pairs: list[tuple[str, str]]) -> list[_Panel]:
    labels = theme.get_agent_labels(grid)
    short_labels = dict(zip(labels, theme.shorten_labels(list(labels.values()), 26), strict=True))
    return [
        _Panel(
            f"{short_labels[agent]} over {short_labels[baseline]}",
            theme.get_agent_styles(grid)[agent].color,
            {"source": "runs", "agent": agent, "baseline": baseline},
            _estimate_improvements(grid, agent, baseline),
        )
        for agent, baseline in pairs
    ]


def _build_published_panels(grid: Grid) -> list[_Panel]:
    """On the games of `grid`, for the presets that it trains for a comparable budget."""
    scores, panels = load_published_scores().reindex(grid.games), []
    for title, preset, agent, baseline, baselines in _PUBLISHED_PAIRS:
        if preset in grid.agents and is_comparable_budget(
            grid.budgets[preset], PUBLISHED_AGENTS[preset]
        ):
            values = compute_improvements(
                scores[agent], scores[baseline], load_baselines(baselines)
            )
            labels = {"source": "published", "agent": agent, "baseline": baseline}
            color = PRESET_STYLES[preset].color
            panels.append(
                _Panel(f"Published: {title}", color, labels, values.to_frame("improvement"))
            )
    return [panel for panel in panels if len(panel.improvements)]


def _plot_panel(ax: Axes, panel: _Panel) -> pd.DataFrame:
    rows = panel.improvements.iloc[::-1]
    values, y = rows["improvement"], range(len(rows))
    ax.barh(y, values, 0.75, color=[panel.color if value > 0 else "#aaaaaa" for value in values])
    ax.axvline(0, color=BLACK, linewidth=0.6)
    summary = f"higher on {(values > 0).sum()} of {len(rows)}"
    if "low" in rows:
        ax.hlines(y, rows["low"], rows["high"], BLACK, linewidth=0.8)
    plots.set_row_labels(ax, [format_game_title(game) for game in rows.index])
    ax.use_sticky_edges = False
    plots.set_hns_axis(ax, "x")
    ax.set_title(f"{textwrap.fill(panel.title, 34)}\n{summary}", size="medium")
    return panel.improvements.reset_index(names="game").assign(**panel.labels)


def draw_per_game_improvement(grid: Grid) -> Drawing:
    pairs, differences = _select_pairs(grid)
    published_panels = _build_published_panels(grid)
    panels = _build_run_panels(grid, pairs) + published_panels
    figure, axes = theme.create_row_panels(len(panels), len(grid.games), title_line_count=3)
    data = pd.concat(map(_plot_panel, axes, panels))
    theme.label_panels(axes, "Improvement (%)")
    explanation = (
        f"{SNAPSHOT_DEFINITIONS['run_best']} That is the papers' statistic. Whiskers are 95% t "
        f"intervals, each for one game alone, where both agents have several seeds. {differences}"
    )
    if published_panels:
        explanation += (
            " Published panels are recomputed from the per-game scores at 200M frames in "
            "Nair et al. 2015, van Hasselt et al. 2016 and Wang et al. 2016."
        )
    columns = ["source", "agent", "baseline", "game", "improvement", "low", "high"]
    return Drawing(figure, data[columns], theme.format_note(grid, explanation, normalised=True))
