"""A short test of whether an environment is reproducible and resumes exactly."""

import zlib
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from qladder.agents.envs.resumable import ChecksumMismatchError, Resumable

EPISODE_COUNT = 3  # before the checkpoint, and again after it
MAX_EPISODE_STEPS = 25

NOT_REPRODUCIBLE = (
    "is not deterministic for a given seed, so this run can be neither reproduced nor resumed "
    "exactly. Draw its random numbers from self.np_random."
)
NOT_RESUMABLE = (
    "keeps state across reset(), so this run cannot be resumed exactly if it stops. "
    "Implement snapshot() -> bytes and restore(bytes)."
)


def find_resume_limitation(make_env: Callable[[], gym.Env]) -> str | None:
    """Compares one instance with a second that resumes its checkpoint and a third that reruns."""
    with Resumable(make_env()) as env:
        env.reset(seed=0)
        expected_before = _run_episodes(env)
        state = env.state_dict()
        expected_after = _run_episodes(env)
    with Resumable(make_env()) as env:
        env.reset(seed=0)
        try:
            env.load_state_dict(state)
            is_resumable = _run_episodes(env) == expected_after
        except ChecksumMismatchError:
            is_resumable = False
    with Resumable(make_env()) as env:
        env.reset(seed=0)
        if [_run_episodes(env), _run_episodes(env)] != [expected_before, expected_after]:
            return NOT_REPRODUCIBLE
    return None if is_resumable else NOT_RESUMABLE


def _run_episodes(env: Resumable) -> list[object]:
    """Plays fixed pseudo-random actions, and returns a trace of the results. Ends with a reset."""
    action_count = env.action_space.n  # type: ignore[attr-defined]
    actions = np.random.default_rng(0).integers(
        action_count, size=(EPISODE_COUNT, MAX_EPISODE_STEPS)
    )
    trace: list[object] = []
    for episode_actions in actions.tolist():
        for action in episode_actions:
            observation, reward, terminated, truncated, info = env.step(action)
            trace.append((zlib.crc32(observation), reward, terminated, truncated, info))
            if terminated or truncated:
                break
        trace.append(zlib.crc32(env.reset()[0]))
    return trace
