"""The published scores that the `atari100k` study is compared with."""

from qladder.workflow.experiment import Paper, PublishedAgent

_FRAMES = 400_000

ATARI100K = Paper(
    "Atari 100k",
    "van Hasselt et al. (2019), When to Use Parametric Models in Reinforcement Learning?",
    published_agents=(
        # Agarwal et al. reran a DER with other settings, which is not this one.
        PublishedAgent("der", "DER", _FRAMES, "final", "van Hasselt et al. 2019, Table 1"),
        PublishedAgent(
            "drq-eps", "DrQ(ε)", _FRAMES, "final", "Agarwal et al. 2021, mean of its 100 runs"
        ),
    ),
)
