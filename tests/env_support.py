"""Helpers for the tests of external environments."""

import contextlib
import hashlib
from functools import partial

import numpy as np
from support import make_paper_config

from qladder.agents.envs.factory import make_env
from qladder.agents.envs.vector import VectorEnv


def make_game_config(game, **settings):
    """A config for `game`. A class or function stands for its `module:callable`."""
    name = game if isinstance(game, str) else f"{game.__module__}:{game.__name__}"
    return make_paper_config("dqn", name, network__torso="mlp", **settings)


def open_vector_env(game, seeds=(5, 6, 7), workers=0, **settings):
    config = make_game_config(game, **settings)
    return contextlib.closing(VectorEnv(partial(make_env, config), seeds, workers))


def record_trajectory(envs, step_count=25):
    """A digest of the dtypes and values of all that fixed pseudo-random actions produce."""
    digest = hashlib.sha256()
    rng = np.random.default_rng(0)
    for actions in rng.integers(envs.spaces.actions, size=(step_count, envs.count)):
        envs.send(actions)
        for array in (*envs.receive(), envs.observations):
            digest.update(repr((array.dtype, array.shape)).encode() + array.tobytes())
    return digest.hexdigest()[:16]


def record_game(game, **options):
    with open_vector_env(game, **options) as envs:
        return record_trajectory(envs)
