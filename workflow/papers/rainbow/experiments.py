"""Rainbow's published scores."""

from qladder.workflow.experiment import Paper, PublishedAgent
from qladder.workflow.papers.dqn.experiments import DQN_FRAMES

RAINBOW_TABLE = "Hessel et al. 2018, no-op table"

RAINBOW = Paper(
    "Rainbow",
    "Hessel et al. (2018), Rainbow: Combining Improvements in Deep Reinforcement Learning",
    published_agents=(PublishedAgent("rainbow", "Rainbow", DQN_FRAMES, "run_best", RAINBOW_TABLE),),
)
