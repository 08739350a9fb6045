"""The boundary to an external environment: validates its output and isolates its randomness."""

import inspect
import random
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import ALEInterface, ALEState

from qladder.agents.envs.conversion import (
    InvalidValueError,
    ObservationConverter,
    convert_flag,
    convert_reward,
    format_value,
)
from qladder.agents.envs.global_rngs import GlobalRngs
from qladder.agents.errors import UserError

RESET_FIELDS = ("observation", "info")
STEP_FIELDS = ("observation", "reward", "terminated", "truncated", "info")


class ExternalEnv(gym.Wrapper):
    """Returns uint8 or float32 arrays, float rewards and bool flags, and counts actions from 0.

    Each episode seeds the global generators from `seeding`, which is therefore all that a
    checkpoint needs to store of them.
    """

    def __init__(self, name: str, construct: Callable[[], Any], max_episode_steps: int) -> None:
        self.name, self.max_episode_steps = name, max_episode_steps
        self.seeding = {"seed": 0, "episode_index": 0, "seeds_every_reset": False}
        self.step_count = 0
        # The constructor always sees the same state, so that all instances are the same task.
        self.rngs = GlobalRngs()
        with self.rngs.activate():
            env = construct()
        if not isinstance(env, gym.Env):
            raise UserError(f"{name} returned {type(env).__name__}, expected a gymnasium.Env.")
        super().__init__(env)
        try:
            self._convert_spaces()
            _check_reset_signature(env.unwrapped)
        except InvalidValueError as error:
            self.close()
            raise UserError(f"Environment {name}: {error}.") from error

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is None:
            result = self._reset_next_episode(options)
        else:
            result = self._reset_first_episode(seed, options)
        self.step_count = 0
        try:
            observation, _ = _unpack_result(result, RESET_FIELDS)
            return self.converter.convert(observation), {}
        except InvalidValueError as error:
            raise UserError(f"Environment {self.name}, in reset(): {error}.") from error

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        with self.rngs.activate():
            result = self.env.step(action + self.first_action)
        self.step_count += 1
        try:
            observation, reward, terminated, truncated, info = _unpack_result(result, STEP_FIELDS)
            return (
                self.converter.convert(observation),
                convert_reward(reward),
                convert_flag(terminated, "terminated"),
                convert_flag(truncated, "truncated") or self.step_count >= self.max_episode_steps,
                {"life_lost": convert_flag(info.get("life_lost", False), "info['life_lost']")},
            )
        except InvalidValueError as error:
            raise UserError(
                f"Environment {self.name}, at step {self.step_count} of an episode: {error}."
            ) from error

    def close(self) -> None:
        with self.rngs.activate():
            self.env.close()

    def snapshot(self) -> bytes:
        """The state that persists across resets: the environment's own snapshot, or its ALE's."""
        if self._has_snapshot_methods():
            with self.rngs.activate():
                snapshot = self.env.get_wrapper_attr("snapshot")()
            if not isinstance(snapshot, bytes):
                raise UserError(
                    f"Environment {self.name}: snapshot() returned {type(snapshot).__name__}, "
                    "expected bytes."
                )
            return snapshot
        ale = getattr(self.unwrapped, "ale", None)
        if isinstance(ale, ALEInterface):
            return ale.cloneState(include_rng=True).serialize()
        return b""

    def restore(self, snapshot: bytes) -> None:
        if self._has_snapshot_methods():
            with self.rngs.activate():
                self.env.get_wrapper_attr("restore")(snapshot)
        else:
            self.env.get_wrapper_attr("ale").restoreState(ALEState(snapshot))

    def _has_snapshot_methods(self) -> bool:
        return self.env.has_wrapper_attr("snapshot") and self.env.has_wrapper_attr("restore")

    def _convert_spaces(self) -> None:
        action_space = getattr(self.env, "action_space", None)
        if not isinstance(action_space, gym.spaces.Discrete):
            raise InvalidValueError(
                f"action_space is {type(action_space).__name__}, expected Discrete actions"
            )
        self.first_action = int(action_space.start)
        self.action_space = gym.spaces.Discrete(int(action_space.n))
        self.converter = ObservationConverter(getattr(self.env, "observation_space", gym.Space()))
        self.observation_space = self.converter.space

    def _reset_first_episode(self, seed: int, options: dict[str, Any] | None) -> Any:
        self.seeding = {"seed": seed, "episode_index": 0, "seeds_every_reset": False}
        self._seed_episode()
        if isinstance(self.np_random, np.random.Generator):  # in case reset() ignores its seed
            self.np_random = np.random.default_rng(seed)
        fingerprint = self.rngs.get_fingerprint()
        with self.rngs.activate():
            result = self.env.reset(seed=seed, options=options)
        # A reset() that manages other generators than np_random typically passes its seed on, as
        # in np.random.seed(seed). With seed=None that would read entropy from the OS.
        uses_global_rngs = self.rngs.get_fingerprint() != fingerprint
        self.seeding["seeds_every_reset"] = uses_global_rngs or _has_own_rng(self.unwrapped)
        return result

    def _reset_next_episode(self, options: dict[str, Any] | None) -> Any:
        self.seeding = self.seeding | {"episode_index": self.seeding["episode_index"] + 1}
        episode_seed = self._seed_episode()
        seed = episode_seed if self.seeding["seeds_every_reset"] else None
        with self.rngs.activate():
            return self.env.reset(seed=seed, options=options)

    def _seed_episode(self) -> int:
        """Seeds the global generators for this episode, and returns a seed for its reset."""
        sequence = np.random.SeedSequence(
            self.seeding["seed"], spawn_key=[self.seeding["episode_index"]]
        )
        episode_seed, *rng_seeds = sequence.generate_state(4).tolist()
        self.rngs.seed(*rng_seeds)
        return episode_seed % 2**31


def _has_own_rng(env: gym.Env) -> bool:
    """Whether an attribute is a generator that a checkpoint of `np_random` does not cover."""
    return any(
        isinstance(value, np.random.RandomState | random.Random)
        or (isinstance(value, np.random.Generator) and value is not env.np_random)
        for value in list(vars(env).values())
    )


def _check_reset_signature(env: gym.Env) -> None:
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        raise InvalidValueError(
            "reset() must accept seed and options, as in reset(self, *, seed=None, options=None)"
        ) from None


def _unpack_result(result: Any, fields: tuple[str, ...]) -> Any:
    is_sequence = isinstance(result, tuple | list)
    if not is_sequence or len(result) != len(fields):
        actual = f"{len(result)} values" if is_sequence else type(result).__name__
        raise InvalidValueError(
            f"returned {actual}, expected gymnasium's ({', '.join(fields)}) and not the old Gym API"
        )
    if not isinstance(result[-1], Mapping):
        raise InvalidValueError(f"info is {format_value(result[-1])}, expected a dict")
    return result
