"""The Blind Cliffwalk, and the paper's claims on Atari."""

from functools import partial
from typing import TYPE_CHECKING

from qladder.workflow.experiment import (
    Claim,
    Comparison,
    Experiment,
    Figure,
    LazyModule,
    Paper,
    PublishedAgent,
    ToyTable,
    list_source_files,
)
from qladder.workflow.papers.dqn.experiments import DQN_FRAMES, DUELING_TABLE
from qladder.workflow.papers.dueling.experiments import PER_GAME_IMPROVEMENT
from qladder.workflow.papers.per.settings import Cliffwalk
from qladder.workflow.papers.rainbow.experiments import RAINBOW_TABLE

if TYPE_CHECKING:
    from qladder.workflow.analysis import claims as score_claims
    from qladder.workflow.papers.per import claims, cliffwalk, figures
else:
    score_claims = LazyModule("qladder.workflow.analysis.claims")
    claims = LazyModule("qladder.workflow.papers.per.claims")
    cliffwalk = LazyModule("qladder.workflow.papers.per.cliffwalk")
    figures = LazyModule("qladder.workflow.papers.per.figures")

CLIFFWALK_FIGURE = Figure(
    "cliffwalk",
    "Blind Cliffwalk",
    "Figures 1 and 2. Updates needed to learn the true values, against the size of a memory "
    "that holds one rewarded transition. In the paper the gap between uniform replay and the "
    "oracle grows exponentially, and priorities close much of it. Where the oracle's best "
    "update would stall, as it does with linear features, it replays the largest error.",
    figures.draw_cliffwalk,
    source="table",
)
CLIFFWALK = Experiment(
    CLIFFWALK_FIGURE.name,
    table=ToyTable(
        Cliffwalk,
        cliffwalk.run,
        list_source_files(
            "workflow/papers/per/cliffwalk.py",
            "workflow/papers/per/cliffwalk_replay.py",
            "workflow/papers/per/cliffwalk_task.py",
            "agents/replay/rank_heap.py",
            "agents/replay/samplers.py",
            "agents/replay/sum_tree.py",
        ),
    ),
    figures=(CLIFFWALK_FIGURE,),
    claims=tuple(
        Claim(
            f"{subject} needs fewer updates than uniform replay on the {representation} Cliffwalk",
            partial(claims.evaluate_update_ratio, representation=representation, method=method),
            CLIFFWALK_FIGURE,
            CLIFFWALK_FIGURE.name,
        )
        for subject, representation, method in (
            ("An oracle", "tabular", "oracle"),
            ("Greedy priority", "tabular", "greedy"),
            ("Rank-based priority", "linear", "rank"),
            ("Proportional priority", "linear", "proportional"),
        )
    ),
)

# Section 4 also divides the learning rate by 4, because prioritised gradients are larger.
_PRIORITY_SETTINGS = (
    *("replay.sampler", "replay.alpha", "replay.beta_start", "replay.beta_final"),
    "optimiser.learning_rate",
)
ATARI = Experiment(
    "per_scores",
    claims=tuple(
        Claim(
            f"{subject} priority beats uniform replay on Atari",
            score_claims.evaluate_score_claim,
            PER_GAME_IMPROVEMENT,
            comparison=Comparison(preset, "double-tuned", _PRIORITY_SETTINGS),
        )
        for subject, preset in (("Proportional", "per"), ("Rank-based", "per-rank"))
    ),
)

PER = Paper(
    "PER",
    "Schaul et al. (2016), Prioritized Experience Replay",
    (CLIFFWALK, ATARI),
    (
        PublishedAgent("per", "Prioritized (proportional)", DQN_FRAMES, "run_best", RAINBOW_TABLE),
        PublishedAgent("per-rank", "Prioritized (rank)", DQN_FRAMES, "run_best", DUELING_TABLE),
    ),
)
