"""DQN's claim and published scores."""

from functools import partial
from typing import TYPE_CHECKING

from qladder.workflow.experiment import Claim, Experiment, LazyModule, Paper, PublishedAgent
from qladder.workflow.papers.benchmark.experiments import LEARNING_CURVES

if TYPE_CHECKING:
    from qladder.workflow.analysis import claims as score_claims
else:
    score_claims = LazyModule("qladder.workflow.analysis.claims")

DQN_FRAMES = 200_000_000
# It has DQN and four successors on all 57 games under one protocol.
DUELING_TABLE = "Wang et al. 2016, no-op table"

BEATS_RANDOM_PLAY = Claim(
    "DQN learns from pixels to beat random play on Atari",
    partial(score_claims.evaluate_score_claim, preset="dqn"),
    LEARNING_CURVES,
)

DQN = Paper(
    "DQN",
    "Mnih et al. (2015), Human-level Control through Deep Reinforcement Learning",
    (Experiment("dqn_scores", claims=(BEATS_RANDOM_PLAY,)),),
    (PublishedAgent("dqn", "DQN", DQN_FRAMES, "run_best", DUELING_TABLE),),
)
