"""The figures of a study's main grid."""

from typing import TYPE_CHECKING

from qladder.workflow.experiment import (
    Experiment,
    Figure,
    LazyModule,
    Paper,
    RunRows,
    select_all_runs,
)

if TYPE_CHECKING:
    from qladder.workflow.papers import relatives
    from qladder.workflow.papers.benchmark import figures, published_figure
else:
    relatives = LazyModule("qladder.workflow.papers.relatives")
    published_figure = LazyModule("qladder.workflow.papers.benchmark.published_figure")
    figures = LazyModule("qladder.workflow.papers.benchmark.figures")


def _select_multi_game_runs(main_rows: RunRows) -> RunRows:
    return main_rows if len({row["game"] for row in main_rows}) > 1 else []


LEARNING_CURVES = Figure(
    "learning_curves",
    "Learning curves",
    "Raw evaluation score against training frames, one panel a game. A line is the mean over "
    "seeds and its band their range. Look for curves that leave the level of random play, and "
    "for gaps between agents that are wider than the bands.",
    figures.draw_learning_curves,
    select_main_runs=select_all_runs,
)
IQM_CURVES = Figure(
    "iqm_curves",
    "IQM over training",
    "The interquartile mean of the normalised score, over all games and seeds, against training "
    "frames (Agarwal et al. 2021). Look for an agent that reaches a score in fewer frames, and "
    "for a ranking that depends on the budget.",
    figures.draw_iqm_curves,
    source="common_games",
    select_main_runs=_select_multi_game_runs,
)
AGGREGATE_SCORES = Figure(
    "aggregate_scores",
    "Aggregate scores",
    "Aggregates of the normalised score, without those that only repeat the mean, and the "
    "probability that one agent beats another on a random game (Agarwal et al. 2021). Look "
    "for intervals that do not overlap, and for probabilities whose interval excludes 50%.",
    figures.draw_aggregate_scores,
    source="common_games",
    select_main_runs=select_all_runs,
)
PERFORMANCE_PROFILES = Figure(
    "performance_profiles",
    "Performance profiles",
    "The share of runs whose normalised score exceeds each threshold. An agent whose curve "
    "lies above another's everywhere is the better one on any aggregate.",
    figures.draw_performance_profiles,
    source="common_games",
    select_main_runs=select_all_runs,
)
PUBLISHED_COMPARISON = Figure(
    "published_comparison",
    "Beside the published scores",
    "Each agent's score on each game beside the one that its paper prints, by that paper's "
    "statistic. An agent with no published scores here stands beside its nearest relative. Read "
    "the budgets and protocols above each panel before reading the gap.",
    published_figure.draw_published_comparison,
    source="common_games",
    select_main_runs=relatives.select_comparable_runs,
)

BENCHMARK = Paper(
    "Benchmark",
    "Scores, with the statistics of Agarwal et al. (2021)",
    (
        Experiment(
            "benchmark",
            figures=(
                LEARNING_CURVES,
                IQM_CURVES,
                AGGREGATE_SCORES,
                PERFORMANCE_PROFILES,
                PUBLISHED_COMPARISON,
            ),
        ),
    ),
)
