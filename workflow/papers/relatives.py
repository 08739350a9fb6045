"""Which published agent a run is compared with. Imports no plotting, pandas or torch."""

from functools import cache

from qladder.workflow.experiment import PublishedAgent, RunRows, select_atari_runs
from qladder.workflow.papers.catalogue import PUBLISHED_AGENTS

MAX_BUDGET_RATIO = 10


@cache
def find_published_relative(preset: str) -> PublishedAgent:
    """The published agent whose name is the longest prefix of `preset`, or else DQN."""
    names = [name for name in PUBLISHED_AGENTS if f"{preset}-".startswith(f"{name}-")]
    return PUBLISHED_AGENTS[max(names, key=len, default="dqn")]


def is_comparable_budget(frames: float, agent: PublishedAgent) -> bool:
    """Whether `agent` trained for at most `MAX_BUDGET_RATIO` times `frames`.

    `frames` is 0 for imported scores of an unknown budget. NGU's budget replaces a variable one.
    """
    published_frames = agent.frames or PUBLISHED_AGENTS["ngu"].frames or 0
    return not frames or MAX_BUDGET_RATIO * frames >= published_frames


def select_comparable_runs(main_rows: RunRows) -> RunRows:
    """The Atari runs of the agents whose budget is comparable with their relative's."""
    rows = select_atari_runs(main_rows)
    agents = {
        row["agent"]
        for row in rows
        if is_comparable_budget(row["frames"], find_published_relative(row["preset"]))
    }
    return [row for row in rows if row["agent"] in agents]
