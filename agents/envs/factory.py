"""Creates the environment that a config specifies, and reports its properties."""

import contextlib
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from qladder.agents.config import Config
from qladder.agents.envs.atari import AtariEnv
from qladder.agents.envs.games import is_atari_game, is_external_game
from qladder.agents.envs.loading import make_external_env
from qladder.agents.envs.resume_probe import find_resume_limitation
from qladder.agents.envs.tasks import make_task
from qladder.agents.errors import UserError


def make_env(config: Config, evaluating: bool = False) -> gym.Env:
    game, atari = config.game, config.atari
    max_frames = config.evaluation.max_frames if evaluating else atari.max_frames
    if is_external_game(game):
        if atari.mode is not None or atari.difficulty is not None:
            raise UserError(
                f"atari.mode and atari.difficulty do not apply to {game}. Use env_options.NAME."
            )
        return make_external_env(game, config.env_options, max_frames)
    if config.env_options:
        raise UserError(
            f"env_options.{min(config.env_options)} is set, but the built-in game {game} takes no "
            "arguments. Atari games have atari.mode and atari.difficulty."
        )
    if not config.is_atari:
        return gym.wrappers.TimeLimit(make_task(game), max_frames)
    return AtariEnv(
        game,
        config.protocol,
        config.frames_per_step,
        max_frames,
        atari.full_actions,
        atari.pixels,
        mode=atari.mode,
        difficulty=atari.difficulty,
    )


def get_known_scores(
    game: str, env_options: Mapping[str, Any] | None = None
) -> tuple[float | None, float | None]:
    """The random and optimal scores that the environment declares. Atari games declare none."""
    if is_atari_game(game):
        return None, None
    if not is_external_game(game):
        return _read_known_scores(make_task(game))
    env = make_external_env(game, env_options or {}, sys.maxsize)
    with contextlib.closing(env), env.rngs.activate():
        return _read_known_scores(env.unwrapped)


def describe_resume_limitation(config: Config) -> str | None:
    """A message if a short probe shows that the run could not resume exactly, or else None."""
    if not is_external_game(config.game):
        return None
    limitation = find_resume_limitation(partial(make_env, config))
    return limitation and f"{config.game} {limitation}"


def _read_known_scores(env: gym.Env) -> tuple[float | None, float | None]:
    if hasattr(env, "random_score") and hasattr(env, "optimal_score"):
        return float(env.random_score()), float(env.optimal_score)
    return None, None
