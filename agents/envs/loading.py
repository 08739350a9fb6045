"""Constructs an external environment from `module:callable` or a gymnasium id, with options."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from qladder.agents import plugins
from qladder.agents.envs.external import ExternalEnv
from qladder.agents.envs.games import get_game_plugin
from qladder.agents.envs.global_rngs import GlobalRngs
from qladder.agents.errors import UserError, make_unknown_name_error


def make_external_env(game: str, options: Mapping[str, Any], max_episode_steps: int) -> ExternalEnv:
    with GlobalRngs().activate():  # importing a module may draw from or seed the global generators
        constructor = _load_constructor(game, options)
    return ExternalEnv(
        game, partial(_call_constructor, game, constructor, options), max_episode_steps
    )


def _load_constructor(game: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    plugin = get_game_plugin(game)
    loaded = plugins.load_plugin(plugin) if plugin else None
    if plugins.is_plugin(game):
        if not callable(loaded):
            raise UserError(f"{game} is not callable, expected an environment class or a function.")
        _check_option_names(game, loaded, options)
        try:
            inspect.signature(loaded).bind(**options)
        except TypeError as error:
            raise UserError(f"Cannot construct {game}: {error}. Set env_options.NAME.") from None
        return loaded
    env_id = game.rpartition(":")[2]
    if env_id not in gym.registry:
        hint = "Write module:ID, where importing the module registers the id."
        raise make_unknown_name_error("gymnasium id", env_id, gym.registry, hint)
    return partial(_make_registered_env, env_id)


def _make_registered_env(env_id: str, /, **options: Any) -> gym.Env:
    entry_point: Any = gym.spec(env_id).entry_point
    if isinstance(entry_point, str):
        entry_point = gym.envs.registration.load_env_creator(entry_point)
    if entry_point:
        _check_option_names(env_id, entry_point, options, "max_episode_steps")
    return gym.make(env_id, disable_env_checker=True, **options)


def _check_option_names(
    game: str, constructor: Callable[..., Any], options: Mapping[str, Any], *extra_names: str
) -> None:
    parameters = inspect.signature(constructor).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    known_names = [*parameters, *extra_names]
    for name in options:
        if name not in known_names:
            hint = "" if known_names else "It takes no arguments."
            raise make_unknown_name_error(f"env_options key of {game}:", name, known_names, hint)


def _call_constructor(
    game: str, constructor: Callable[..., Any], options: Mapping[str, Any]
) -> Any:
    try:
        return constructor(**options)
    except UserError:
        raise
    except Exception as error:
        if not options and not isinstance(error, gym.error.Error | ImportError):
            raise  # a bug in the environment, for which the traceback is needed
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        message = " ".join(str(error).split())
        raise UserError(
            f"Cannot construct {game}({arguments}): {type(error).__name__}: {message}"
        ) from error
