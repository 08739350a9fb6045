"""R2D2's claims and published scores."""

from functools import partial
from typing import TYPE_CHECKING

from qladder.workflow.experiment import Claim, Experiment, LazyModule, Paper, PublishedAgent
from qladder.workflow.papers.benchmark.experiments import PUBLISHED_COMPARISON
from qladder.workflow.papers.checks.experiments import RECURRENT_ATARI

if TYPE_CHECKING:
    from qladder.workflow.analysis import claims as score_claims
else:
    score_claims = LazyModule("qladder.workflow.analysis.claims")

CLAIMS = (
    Claim(
        "R2D2 learns from pixels to beat random play on Atari",
        partial(score_claims.evaluate_score_claim, preset="r2d2"),
        RECURRENT_ATARI,
    ),
    Claim(
        "R2D2 is above human on 52 of the 57 games",
        partial(
            score_claims.evaluate_above_human_claim,
            preset="r2d2",
            game_count=52,
            min_frames=35_000_000_000,
            snapshot="final",
        ),
        PUBLISHED_COMPARISON,
    ),
)

R2D2 = Paper(
    "R2D2",
    "Kapturowski et al. (2019), Recurrent Experience Replay in Distributed Reinforcement Learning",
    (Experiment("r2d2_scores", claims=CLAIMS),),
    (PublishedAgent("r2d2", "R2D2", 37_500_000_000, "final", "Kapturowski et al. 2019, Table 4"),),
)
