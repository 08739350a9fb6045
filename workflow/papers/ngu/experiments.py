"""NGU's claim and published scores."""

from functools import partial
from typing import TYPE_CHECKING

from qladder.workflow.experiment import (
    Claim,
    Comparison,
    Experiment,
    LazyModule,
    Paper,
    PublishedAgent,
)
from qladder.workflow.papers.benchmark.experiments import LEARNING_CURVES

if TYPE_CHECKING:
    from qladder.workflow.analysis import claims as score_claims
else:
    score_claims = LazyModule("qladder.workflow.analysis.claims")

_FRAMES = 35_000_000_000
_TABLE_10 = "Badia et al. 2020 (NGU), Table 10"

# This compares whole agents, each with its own paper's hyperparameters.
NGU_OVER_R2D2 = Comparison(
    "ngu",
    "r2d2-retrace",
    (
        *("novelty.enabled", "arms.count", "arms.beta", "arms.discounts", "network.stack"),
        *("replay.capacity_steps", "replay.burn_in_steps", "replay.beta_start"),
        *("replay.beta_final", "target.period_frames", "optimiser.epsilon", "evaluation.epsilon"),
    ),
)
BEATS_R2D2 = Claim(
    "NGU beats R2D2 on Pitfall!",
    partial(score_claims.evaluate_score_claim, games=["pitfall"]),
    LEARNING_CURVES,
    comparison=NGU_OVER_R2D2,
)

NGU = Paper(
    "NGU",
    "Badia et al. (2020), Never Give Up: Learning Directed Exploration Strategies",
    (Experiment("ngu_scores", claims=(BEATS_R2D2,)),),
    (
        PublishedAgent("r2d2-retrace", "R2D2 (Retrace)", _FRAMES, "best", _TABLE_10),
        PublishedAgent("ngu", "NGU", _FRAMES, "best", _TABLE_10),
    ),
)
