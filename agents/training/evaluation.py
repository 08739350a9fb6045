"""Scoring an agent on whole episodes, with environments and generators that training never uses."""

from functools import partial
from typing import Any

import numpy as np

from qladder.agents.config import Config
from qladder.agents.envs.factory import make_env
from qladder.agents.envs.vector import IDLE, VectorEnv
from qladder.agents.errors import DivergedError
from qladder.agents.training.episodes import EpisodeReturns
from qladder.agents.training.protocol import Agent, Player
from qladder.agents.training.streams import generator, sample_env_seeds

Episode = dict[str, Any]
# Some games' score counters overflow at a million, which ALE reports as one huge reward.
MIN_FLAGGED_REWARD = 900_000
# A hundred times the return of a reward of a million at every step, at a discount of 0.9999.
MAX_PLAUSIBLE_VALUE = 1e12


def check_value_range(value: float, frames: int) -> None:
    """The Huber loss and clipped gradients stay finite long after the values have diverged."""
    if abs(value) > MAX_PLAUSIBLE_VALUE:
        raise DivergedError(f"the mean Q-value of {value:.3g} at frame {frames:,}")


def make_evaluation_envs(config: Config, worker_count: int = 0) -> VectorEnv:
    env_count = min(config.evaluation.envs, config.evaluation.episodes)
    return VectorEnv(partial(make_env, config, True), range(env_count), worker_count)


def evaluate(agent: Agent, config: Config, envs: VectorEnv, frames: int) -> list[Episode]:
    """The episodes of every trial. They depend only on the agent's weights and on `frames`."""
    rng, episodes = generator(config, "evaluation", frames), []
    for role, player in agent.trials(envs.count, rng):
        envs.reset(sample_env_seeds(rng, envs.count))
        results = run_episodes(player, envs, config.evaluation.episodes)
        episodes += [{"frames": frames, "role": role} | episode for episode in results]
    return episodes


def run_episodes(player: Player, envs: VectorEnv, episode_count: int) -> list[Episode]:
    """Each environment runs a fixed share: taking the first to finish would favour short ones."""
    remaining_counts = np.bincount(np.arange(episode_count) % envs.count, minlength=envs.count)
    returns, step_counts = EpisodeReturns(envs.count), np.zeros(envs.count, int)
    is_flagged = np.zeros(envs.count, bool)
    episodes = []
    while remaining_counts.any():
        envs.send(np.where(remaining_counts > 0, player.act(envs.observations), IDLE))
        step = envs.receive()
        player.observe(step)
        step_counts += 1
        is_flagged |= np.abs(step.rewards) >= MIN_FLAGGED_REWARD
        for env, score in returns.add_step(step).items():
            episode = {
                "score": score,
                "steps": int(step_counts[env]),
                "truncated": int(step.truncated[env]),
                "flagged": int(is_flagged[env]),
            }
            episodes.append(episode | dict(player.finish(env)))
            step_counts[env] = is_flagged[env] = 0
            remaining_counts[env] -= 1
    return episodes
