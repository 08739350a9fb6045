"""The paper's figures 1 to 4, with their claims."""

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
    RunRows,
    ToyTable,
    list_source_files,
)
from qladder.workflow.papers.double_dqn.settings import (
    OverestimationActions,
    OverestimationPolynomials,
)
from qladder.workflow.papers.dqn.experiments import DQN_FRAMES, DUELING_TABLE
from qladder.workflow.papers.dueling.experiments import PER_GAME_IMPROVEMENT

if TYPE_CHECKING:
    from qladder.workflow.analysis import claims as score_claims
    from qladder.workflow.papers.double_dqn import (
        claims,
        figures,
        overestimation_actions,
        overestimation_polynomials,
    )
else:
    _PACKAGE = "qladder.workflow.papers.double_dqn"
    score_claims = LazyModule("qladder.workflow.analysis.claims")
    claims = LazyModule(f"{_PACKAGE}.claims")
    figures = LazyModule(f"{_PACKAGE}.figures")
    overestimation_actions = LazyModule(f"{_PACKAGE}.overestimation_actions")
    overestimation_polynomials = LazyModule(f"{_PACKAGE}.overestimation_polynomials")

DOUBLE_OVER_DQN = Comparison("double", "dqn", ("target.double",))
_ACTIONS_SOURCE = "workflow/papers/double_dqn/overestimation_actions.py"
_POLYNOMIALS_SOURCE = "workflow/papers/double_dqn/overestimation_polynomials.py"


def _select_feed_forward_runs(main_rows: RunRows) -> RunRows:
    return [row for row in main_rows if not (row["trace_steps"] or 0) > 1]


FIGURE_1 = Figure(
    "overestimation_actions",
    "Overestimation grows with the number of actions",
    "Figure 1. All actions are equally good, and their estimates carry standard normal "
    "errors. Look for the bias of the max rising with the number of actions, while the "
    "double estimate stays near zero.",
    figures.draw_action_bias,
    source="table",
)
ACTIONS = Experiment(
    FIGURE_1.name,
    table=ToyTable(
        OverestimationActions, overestimation_actions.run, list_source_files(_ACTIONS_SOURCE)
    ),
    figures=(FIGURE_1,),
    claims=(
        Claim(
            "The bias of the max grows with the number of actions",
            claims.evaluate_bias_growth,
            FIGURE_1,
            FIGURE_1.name,
        ),
        Claim(
            "The double estimator is unbiased when all actions are equal",
            claims.evaluate_double_estimator_bias,
            FIGURE_1,
            FIGURE_1.name,
        ),
    ),
)

FIGURE_2 = Figure(
    "overestimation_polynomials",
    "Overestimation from function approximation",
    "Figure 2. Ten actions share one true value, and each is fitted by a polynomial to "
    "noiseless samples. Look for the max of the fits lying above the truth almost everywhere, "
    "while the errors of the double estimate average near zero.",
    figures.draw_polynomial_fits,
    source="table",
)
POLYNOMIALS = Experiment(
    FIGURE_2.name,
    table=ToyTable(
        OverestimationPolynomials,
        overestimation_polynomials.run,
        list_source_files(_POLYNOMIALS_SOURCE, _ACTIONS_SOURCE),
    ),
    figures=(FIGURE_2,),
    claims=(
        Claim(
            "Fitted values overestimate under the max, but not the double estimate",
            claims.evaluate_polynomial_errors,
            FIGURE_2,
            FIGURE_2.name,
        ),
    ),
)

FIGURE_3 = Figure(
    "overestimation_atari",
    "Value estimates against true returns",
    "Figure 3. The mean of max Q over evaluation states, beside the discounted return that the "
    "best policy really obtained (flat lines). In the paper DQN ends far above its line and "
    "Double DQN near its own, and DQN's score falls where its values diverge.",
    figures.draw_value_estimates,
    select_main_runs=_select_feed_forward_runs,
)
ATARI = Experiment(
    FIGURE_3.name,
    {"agents": ["dqn", "double"]},
    figures=(FIGURE_3,),
    claims=(
        Claim(
            "DQN overestimates its return on Atari",
            partial(claims.evaluate_overestimation, presets=["dqn"]),
            FIGURE_3,
        ),
        Claim(
            "Double DQN overestimates less than DQN on Atari",
            partial(claims.evaluate_overestimation, presets=["dqn", "double"]),
            FIGURE_3,
            comparison=DOUBLE_OVER_DQN,
        ),
        Claim(
            "Double DQN scores higher than DQN on Atari",
            score_claims.evaluate_score_claim,
            PER_GAME_IMPROVEMENT,
            comparison=DOUBLE_OVER_DQN,
        ),
    ),
)

DOUBLE_DQN = Paper(
    "Double DQN",
    "van Hasselt et al. (2016), Deep Reinforcement Learning with Double Q-learning",
    (ACTIONS, POLYNOMIALS, ATARI),
    (
        PublishedAgent(
            "double",
            "Double DQN",
            DQN_FRAMES,
            "run_best",
            "van Hasselt et al. 2016, no-op table",
            protocol="noop30, 5 minutes",
        ),
        PublishedAgent("double-tuned", "Double DQN (tuned)", DQN_FRAMES, "run_best", DUELING_TABLE),
    ),
)
