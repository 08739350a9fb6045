"""The paper's figures 1 and 3 to 8, with their claims."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from qladder.agents.envs.games import SETS
from qladder.workflow.experiment import (
    Claim,
    Comparison,
    Experiment,
    Figure,
    LazyModule,
    Paper,
    PublishedAgent,
    RunRows,
    select_atari_runs,
    select_multi_agent_runs,
)
from qladder.workflow.papers.agent57 import comparisons
from qladder.workflow.papers.checks.experiments import RECURRENT_ATARI

if TYPE_CHECKING:
    from qladder.workflow.analysis import claims as score_claims
    from qladder.workflow.papers.agent57 import claims, component_figures, score_figures
else:
    score_claims = LazyModule("qladder.workflow.analysis.claims")
    claims = LazyModule("qladder.workflow.papers.agent57.claims")
    component_figures = LazyModule("qladder.workflow.papers.agent57.component_figures")
    score_figures = LazyModule("qladder.workflow.papers.agent57.score_figures")

_ABLATION_AGENTS = ["ngu", "ngu-separate", "ngu-bandit", "ngu-separate-bandit", "agent57"]
_BANDIT_PAIRS = [(pair.baseline, pair.treatment) for pair in comparisons.BANDIT_COMPARISONS]
_MIN_COUNTED_GAME_COUNT = 5
_APPENDIX = "Badia et al. 2020 (Agent57), appendix H.4"


def _select_ablation_runs(main_rows: RunRows, agents: Collection[str]) -> RunRows:
    """Runs of two or more `agents`, on games of the challenging set or else on small tasks."""
    rows = [row for row in main_rows if row["agent"] in agents]
    challenging_rows = [row for row in rows if row["game"] in SETS["challenging"]]
    return select_multi_agent_runs(challenging_rows or [row for row in rows if row["stand_in"]])


def _select_countable_runs(main_rows: RunRows) -> RunRows:
    rows = select_atari_runs(main_rows)
    return rows if len({row["game"] for row in rows}) >= _MIN_COUNTED_GAME_COUNT else []


def _select_bandit_pair_runs(main_rows: RunRows) -> RunRows:
    return [row for pair in _BANDIT_PAIRS for row in _select_ablation_runs(main_rows, pair)]


def _select_bandit_runs(main_rows: RunRows) -> RunRows:
    return [row for row in main_rows if row["chooser"] == "bandit"]


def _select_multi_window_runs(main_rows: RunRows) -> RunRows:
    windows = defaultdict(set)
    for row in main_rows:
        if (row["trace_steps"] or 0) > 1:
            windows[row["preset"]].add(row["trace_steps"])
    return [row for row in main_rows if len(windows[row["preset"]]) > 1]


def _make_ablation_claims(text: str, figure: Figure, comparison: Comparison) -> tuple[Claim, Claim]:
    """The claim on Atari, and its stand-in on small tasks."""
    evaluate = partial(score_claims.evaluate_score_claim, statistic="capped_mean")
    make_claim = partial(Claim, figure=figure, comparison=comparison)
    return (
        make_claim(f"{text} on the challenging set", partial(evaluate, games=SETS["challenging"])),
        make_claim(f"Stand-in: {text} on small tasks", partial(evaluate, stand_in=True)),
    )


FIGURES_1_AND_3 = Figure(
    "games_above_human",
    "Games above human",
    "Figures 1 and 3. The number of games whose best score so far is above human, and the "
    "capped mean, which gives no credit for going beyond it. In the paper most games fall "
    "early, and the last few take most of the training.",
    score_figures.draw_games_above_human,
    source="common_games",
    select_main_runs=_select_countable_runs,
)
GAMES_ABOVE_HUMAN = Experiment(
    FIGURES_1_AND_3.name,
    figures=(FIGURES_1_AND_3,),
    claims=(
        Claim(
            "Agent57 learns from pixels to beat random play on Atari",
            partial(score_claims.evaluate_score_claim, preset="agent57"),
            RECURRENT_ATARI,
        ),
        Claim(
            "Agent57 is above human on all 57 games",
            partial(
                score_claims.evaluate_above_human_claim,
                preset="agent57",
                game_count=57,
                min_frames=78_000_000_000,
                snapshot="best",
            ),
            FIGURES_1_AND_3,
        ),
    ),
)

FIGURE_4 = Figure(
    "challenging_set",
    "From NGU to Agent57",
    "Figure 4. The capped mean score as separate networks, the bandit and the long window are "
    "added to NGU. In the paper, on ten hard Atari games, each helps and only "
    "Agent57 holds 100%.",
    score_figures.draw_challenging_set,
    source="common_games",
    select_main_runs=partial(_select_ablation_runs, agents=_ABLATION_AGENTS),
)
CHALLENGING_SET = Experiment(
    FIGURE_4.name,
    {"agents": _ABLATION_AGENTS},
    figures=(FIGURE_4,),
    claims=_make_ablation_claims("Agent57 beats NGU", FIGURE_4, comparisons.AGENT57_OVER_NGU)
    + _make_ablation_claims(
        "Separate networks improve NGU", FIGURE_4, comparisons.SEPARATE_OVER_NGU
    ),
)

FIGURE_5 = Figure(
    "beta_gridworld",
    "One network or two, as the intrinsic reward grows",
    "Figure 5. Score on random coin of the most exploitative and the most exploratory arm, "
    "against the largest beta. In the paper the exploratory arm learns to avoid the coin, and "
    "the exploitative arm degrades with one network but not with two.",
    component_figures.draw_beta_gridworld,
)
BETA_GRIDWORLD = Experiment(
    FIGURE_5.name,
    {
        "agents": ["ngu", "ngu-separate"],
        "games": ["random_coin"],
        "arms.beta": [0.1, 0.3, 1, 3, 10],
        "evaluation.end_arms": True,
    },
    figures=(FIGURE_5,),
    claims=(
        Claim(
            "On random coin, the last arm takes the coin less often than the first",
            claims.evaluate_arm_gap,
            FIGURE_5,
            "arms",
        ),
        Claim(
            "On random coin, one network's first arm degrades as beta grows",
            claims.evaluate_beta_degradation,
            FIGURE_5,
            "arms",
            comparisons.LARGE_OVER_SMALL_BETA,
        ),
        Claim(
            "On random coin, separate networks protect the first arm at large beta",
            claims.evaluate_separate_networks,
            FIGURE_5,
            "arms",
            comparisons.SEPARATE_OVER_NGU,
        ),
    ),
)

FIGURE_6 = Figure(
    "bptt_window",
    "The window of backpropagation through time",
    "Figure 6. Learning curves with a short and a long window. In the paper, on Solaris, the "
    "long window starts more slowly, is steadier and ends higher.",
    component_figures.draw_bptt_window,
    select_main_runs=_select_multi_window_runs,
)
BPTT_WINDOW = Experiment(
    FIGURE_6.name,
    {"agents": ["r2d2", "agent57"], "replay.trace_steps": [80, 160]},
    figures=(FIGURE_6,),
    claims=tuple(
        Claim(
            f"{prefix}{label} ends higher with the longer BPTT window on {task}",
            partial(claims.evaluate_window_length, preset=preset, spanning_count=spanning_count),
            FIGURE_6,
            comparison=comparisons.make_window_comparison(preset),
        )
        for preset, label in (("r2d2", "R2D2"), ("agent57", "Agent57"))
        for prefix, task, spanning_count in (
            ("", "Solaris", None),
            ("Stand-in: ", "a memory task whose delay fits in both windows", 2),
            ("Stand-in: ", "a memory task whose delay fits only in that window", 1),
        )
    ),
    derive_settings=comparisons.scale_with_window,
)

FIGURE_7 = Figure(
    "bandit_ablation",
    "With and without the bandit",
    "Figure 7. The capped mean score with and without a bandit that chooses the arm. In the "
    "paper R2D2 (Retrace) gains nearly 20 points, and NGU with separate networks gains less.",
    score_figures.draw_bandit_ablation,
    source="common_games",
    select_main_runs=_select_bandit_pair_runs,
)
BANDIT_ABLATION = Experiment(
    FIGURE_7.name,
    {"agents": [agent for pair in _BANDIT_PAIRS for agent in pair]},
    figures=(FIGURE_7,),
    claims=tuple(
        claim
        for label, comparison in zip(
            ("R2D2", "NGU with separate networks"), comparisons.BANDIT_COMPARISONS, strict=True
        )
        for claim in _make_ablation_claims(f"The bandit improves {label}", FIGURE_7, comparison)
    ),
)

FIGURE_8 = Figure(
    "best_arm",
    "The best arm over training",
    "Figure 8. The arm that the evaluator's bandit finds best. Arm 0 has no intrinsic reward "
    "and the longest horizon. In the paper Skiing prefers early arms and Hero late ones, and "
    "many games move from late to early.",
    component_figures.draw_best_arm,
    select_main_runs=_select_bandit_runs,
)
BEST_ARM = Experiment(
    FIGURE_8.name,
    {"agents": ["agent57"]},
    figures=(FIGURE_8,),
    claims=(
        Claim(
            "The bandit prefers a later, more exploratory arm on Hero than on Skiing",
            partial(claims.evaluate_arm_preference, games=["hero", "skiing"], stand_in=False),
            FIGURE_8,
        ),
        Claim(
            "Stand-in: The bandit prefers a later arm on the maze than on late reward",
            partial(claims.evaluate_arm_preference, games=["maze", "late_reward"], stand_in=True),
            FIGURE_8,
        ),
    ),
)

AGENT57 = Paper(
    "Agent57",
    "Badia et al. (2020), Agent57: Outperforming the Atari Human Benchmark",
    (GAMES_ABOVE_HUMAN, CHALLENGING_SET, BETA_GRIDWORLD, BPTT_WINDOW, BANDIT_ABLATION, BEST_ARM),
    (
        PublishedAgent("r2d2-bandit", "R2D2 (bandit)", None, "best", _APPENDIX),
        PublishedAgent(
            "muzero", "MuZero", 20_000_000_000, "final", "Schrittwieser et al. 2020, Table S1"
        ),
        PublishedAgent("agent57", "Agent57", None, "best", _APPENDIX),
    ),
)
