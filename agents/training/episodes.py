"""Episode returns in a batch of environments."""

import numpy as np
from numba import njit

from qladder.agents.state import Stateful
from qladder.agents.types import Step


@njit(cache=True)
def _add_rewards(
    returns: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
) -> bool:
    """Returns whether any episode has ended."""
    returns += rewards
    return bool(terminated.any() or truncated.any())


class EpisodeReturns(Stateful):
    """The undiscounted, unclipped return of each environment's current episode."""

    saved = ("returns",)

    def __init__(self, env_count: int) -> None:
        self.returns = np.zeros(env_count)

    def add_step(self, step: Step) -> dict[int, float]:
        """The return of each episode that `step` ends, by environment index."""
        if not _add_rewards(self.returns, step.rewards, step.terminated, step.truncated):
            return {}
        envs = step.ended.nonzero()[0]
        finished = dict(zip(envs.tolist(), self.returns[envs].tolist(), strict=True))
        self.returns[envs] = 0
        return finished
