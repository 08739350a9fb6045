"""An independent reproduction, a long run, both precisions, and the recurrent agents on Atari."""

from typing import TYPE_CHECKING

from qladder.workflow.experiment import Experiment, Figure, LazyModule, Paper
from qladder.workflow.papers.benchmark.experiments import LEARNING_CURVES

if TYPE_CHECKING:
    from qladder.workflow.papers.checks import figures
else:
    figures = LazyModule("qladder.workflow.papers.checks.figures")

REPRODUCTION = Figure(
    "reproduction",
    "Beside DeepMind's DQN and an independent reproduction",
    "The start of DQN's training. Look for the dqn preset to follow the open circles, which are "
    "DeepMind's. nnabla-rl has larger initial weights and twice the gradient, and starts sooner. "
    "Look for a variant that is matched in these two things to run close to its diamonds.",
    figures.draw_reproduction,
)
MASTERY = Figure(
    "mastery",
    "Learning to win",
    "Reduced agents, with a longer budget than the others. In Pong a score above zero is a won "
    "match, and 21 a match without a point lost.",
    figures.draw_mastery,
)
PRECISION = Figure(
    "precision",
    "bfloat16 against float32",
    "The same agent and seeds in both precisions. Rounding soon makes two runs diverge, so look "
    "for bands that overlap, and not for equal curves.",
    figures.draw_precision,
)
RECURRENT_ATARI = Figure(
    "recurrent_atari",
    "The recurrent agents on Atari",
    "R2D2 and Agent57 on real pixels. Look for curves that leave the level of random play. "
    "At a small budget the gap between them says nothing about the papers' ranking.",
    LEARNING_CURVES.draw,
)

CHECKS = Paper(
    "Checks",
    "No paper's figures: evidence that these agents learn as they should",
    (
        # Its runs are compared with another library's, so a study's reductions must not apply.
        Experiment(
            REPRODUCTION.name, {"agents": ["dqn"]}, figures=(REPRODUCTION,), applies_families=False
        ),
        Experiment(MASTERY.name, {"agents": ["dueling"], "seeds": 1}, figures=(MASTERY,)),
        Experiment(
            PRECISION.name,
            {"agents": ["dqn"], "precision": ["auto", "float32"]},
            figures=(PRECISION,),
        ),
        Experiment(
            RECURRENT_ATARI.name, {"agents": ["r2d2", "agent57"]}, figures=(RECURRENT_ATARI,)
        ),
    ),
)
