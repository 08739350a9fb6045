"""A saved agent's policy, for an environment that the caller steps."""

import copy
import warnings
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np

from qladder.agents.config import Config
from qladder.agents.envs.conversion import (
    InvalidValueError,
    ObservationConverter,
    convert_reward,
)
from qladder.agents.envs.external import ExternalEnv
from qladder.agents.envs.factory import make_env
from qladder.agents.errors import UserError
from qladder.agents.state import State
from qladder.agents.training.saved import SavedAgent, create_scoring_player
from qladder.agents.types import Step


@runtime_checkable
class QValuePlayer(Protocol):
    """What `Policy.compute_q_values` needs of a player, besides the `Player` protocol."""

    def get_action_values(self) -> np.ndarray: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


def make_policy_env(config: Config) -> gym.Env:
    """Return an evaluation environment. An external one keeps its original spaces."""
    env = make_env(config, evaluating=True)
    if isinstance(env, ExternalEnv):
        return gym.wrappers.TimeLimit(env.env, config.evaluation.max_frames)
    return env


class Policy:
    """Keeps the episode's frame stack and recurrent state, so call `reset` between episodes.

    `reward` is the reward that `env.step` returned with `observation`. Only recurrent agents
    read it.
    """

    def __init__(self, saved_agent: SavedAgent) -> None:
        self._agent, self._rng = saved_agent.agent, saved_agent.rng
        self._needs_reward = bool(saved_agent.config.network.lstm)
        assert saved_agent.envs.local
        env = saved_agent.envs.local.envs[0].env
        if isinstance(env, ExternalEnv):
            self._converter, self._first_action = env.converter, env.first_action
        else:
            self._converter, self._first_action = ObservationConverter(env.observation_space), 0
        self.reset()

    def reset(self) -> None:
        """Start a new episode."""
        self._player = create_scoring_player(self._agent, 1, self._rng)
        self._is_episode_start = True

    def select_action(self, observation: Any, reward: float | None = None) -> int:
        """Advance by one step, and return an epsilon-greedy action."""
        action = self._step_player(observation, reward)
        self._is_episode_start = False
        return action + self._first_action

    def compute_q_values(self, observation: Any, reward: float | None = None) -> np.ndarray:
        """Return the Q-values [actions] that `select_action` would use. Changes no state."""
        player = self._player
        if not isinstance(player, QValuePlayer):
            raise UserError(
                f"compute_q_values needs {type(player).__name__} to have get_action_values, "
                "state_dict and load_state_dict."
            )
        state = copy.deepcopy(player.state_dict())
        try:
            self._step_player(observation, reward)
            return player.get_action_values()[0].copy()
        finally:
            player.load_state_dict(state)

    def _step_player(self, observation: Any, reward: float | None) -> int:
        try:
            observations = self._converter.convert(observation)[None]
            rewards = np.array([0.0 if reward is None else convert_reward(reward)])
        except InvalidValueError as error:
            raise UserError(
                f"Invalid policy input: {error}. Run.make_env() returns a matching environment."
            ) from None
        if not self._is_episode_start:
            if reward is None and self._needs_reward:
                message = "This recurrent agent reads the previous reward: pass reward. Using 0."
                warnings.warn(message, stacklevel=3)
            terminated, truncated, life_lost = np.zeros((3, 1), bool)
            self._player.observe(Step(observations, rewards, terminated, truncated, life_lost))
        return int(self._player.act(observations)[0])
