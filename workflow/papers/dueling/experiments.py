"""The paper's figures 2 to 5, with their claims."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from qladder.workflow.experiment import (
    MAIN_EXPERIMENT,
    Claim,
    Comparison,
    Experiment,
    Figure,
    LazyModule,
    Paper,
    PublishedAgent,
    RunTable,
    ToyTable,
    list_source_files,
    select_multi_agent_runs,
)
from qladder.workflow.papers.dqn.experiments import DQN_FRAMES, DUELING_TABLE
from qladder.workflow.papers.dueling.settings import SAMPLER_LABELS, Corridor
from qladder.workflow.studies.spec import RunSpec

if TYPE_CHECKING:
    from qladder.workflow.analysis import claims as score_claims
    from qladder.workflow.papers.dueling import claims, corridor, figures, improvement, saliency
else:
    score_claims = LazyModule("qladder.workflow.analysis.claims")
    claims = LazyModule("qladder.workflow.papers.dueling.claims")
    corridor = LazyModule("qladder.workflow.papers.dueling.corridor")
    figures = LazyModule("qladder.workflow.papers.dueling.figures")
    improvement = LazyModule("qladder.workflow.papers.dueling.improvement")
    saliency = LazyModule("qladder.workflow.papers.dueling.saliency")

CORRIDOR_FIGURE = Figure(
    "corridor",
    "Policy evaluation in the corridor",
    "Figure 3. Squared error of the action values as redundant actions are added. In the "
    "paper the two networks are level at 5 actions, and the dueling one pulls ahead at 10 "
    "and 20. The paper does not state its sampler, so each row shows one.",
    figures.draw_corridor,
    source="table",
)
CORRIDOR = Experiment(
    CORRIDOR_FIGURE.name,
    table=ToyTable(
        Corridor,
        corridor.run,
        list_source_files(
            "workflow/papers/dueling/corridor.py",
            "workflow/papers/dueling/corridor_task.py",
            "agents/networks/heads.py",
            "agents/networks/layers.py",
        ),
        version=2,
    ),
    figures=(CORRIDOR_FIGURE,),
    claims=tuple(
        Claim(
            f"{text}, training on {label}",
            partial(evaluate, sampler=sampler),
            CORRIDOR_FIGURE,
            CORRIDOR_FIGURE.name,
        )
        for sampler, label in SAMPLER_LABELS.items()
        for text, evaluate in (
            (
                "With many actions, a dueling network evaluates the corridor faster",
                claims.evaluate_error_ratio,
            ),
            (
                "The dueling network's lead grows with the number of actions",
                claims.evaluate_error_ratio_growth,
            ),
        )
    ),
)

SALIENCY_FIGURE = Figure(
    "saliency",
    "What the value and the advantage look at",
    "Figure 2. The absolute gradient of the value and of the best action's advantage, in red "
    "over the frame. In the paper's Enduro the value attends to the horizon and the score, and "
    "the advantage responds only when a collision is near. For a network with one stream, the "
    "value is the mean of Q over the actions, and the advantage is the rest.",
    figures.draw_saliency,
    source="table",
)


def _select_saliency_runs(experiment_runs: Sequence[tuple[str, RunSpec]]) -> list[str]:
    """The experiment's own feed-forward runs, or else the first dueling one in the main grid."""
    supported = [
        (experiment, spec)
        for experiment, spec in experiment_runs
        if spec.config.is_atari and not spec.config.network.lstm and not spec.config.plugins
    ]
    own_ids = [spec.name for experiment, spec in supported if experiment == SALIENCY_FIGURE.name]
    main_specs = [spec for experiment, spec in supported if experiment == MAIN_EXPERIMENT]
    dueling_ids = [spec.name for spec in main_specs if spec.config.network.head == "dueling"]
    return own_ids or dueling_ids[:1]


SALIENCY = Experiment(
    SALIENCY_FIGURE.name,
    {"agents": ["dueling"], "seeds": 1},
    RunTable(
        _select_saliency_runs,
        saliency.compute_saliency_table,
        list_source_files("workflow/papers/dueling/saliency.py"),
    ),
    figures=(SALIENCY_FIGURE,),
)

PER_GAME_IMPROVEMENT = Figure(
    "per_game_improvement",
    "Improvement on each game",
    "Figures 4 and 5, and Double DQN's figure 4. An agent's gain over its baseline, as a "
    "share of the better of the baseline and the human. Look at how many bars are positive "
    "more than at the longest.",
    improvement.draw_per_game_improvement,
    source="common_games",
    select_main_runs=select_multi_agent_runs,
)
# Section 4.2: the value stream replaces the shared bias, and gradients are rescaled and clipped.
_DUELING_SETTINGS = (
    *("network.head", "network.shared_bias", "network.torso_gradient_scale"),
    "optimiser.clip_norm",
)
ATARI = Experiment(
    PER_GAME_IMPROVEMENT.name,
    figures=(PER_GAME_IMPROVEMENT,),
    claims=(
        Claim(
            "The dueling network beats a single stream on Atari",
            score_claims.evaluate_score_claim,
            PER_GAME_IMPROVEMENT,
            comparison=Comparison(
                "dueling", "double-tuned", (*_DUELING_SETTINGS, "optimiser.learning_rate")
            ),
        ),
        Claim(
            "The dueling network adds to prioritised replay on Atari",
            score_claims.evaluate_score_claim,
            PER_GAME_IMPROVEMENT,
            comparison=Comparison("dueling-per", "per-rank", _DUELING_SETTINGS),
        ),
    ),
)

DUELING = Paper(
    "Dueling",
    "Wang et al. (2016), Dueling Network Architectures for Deep Reinforcement Learning",
    (CORRIDOR, SALIENCY, ATARI),
    (
        PublishedAgent("dueling", "Dueling", DQN_FRAMES, "run_best", DUELING_TABLE),
        PublishedAgent("dueling-per", "Prioritized dueling", DQN_FRAMES, "run_best", DUELING_TABLE),
    ),
)
