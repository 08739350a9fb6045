"""The settings that name components, and the lookup of users' components with their options.

A user's component is a callable. Its leading parameters are supplied by `build.py`, and each
remaining parameter `NAME` is an option, set as `options.NAME`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from qladder.agents import plugins
from qladder.agents.errors import UserError, make_unknown_name_error

if TYPE_CHECKING:
    from qladder.agents.config import Config

# The positional arguments that the component of each setting is called with.
POSITIONAL_ARGUMENTS = {
    "network.torso": ("channel_count",),
    "network.head": ("feature_count", "action_count"),
    "learner.loss": ("networks", "batch"),
    "replay.buffer": ("config", "spaces", "rng"),
    "replay.sampler": ("capacity", "alpha"),
    "epsilon.rule": ("env_count", "action_count"),
    "optimiser.rule": ("parameters", "learning_rate"),
    "optimiser.schedule": ("progress",),
    "target.update": ("online", "target", "update_count"),
}
# Changes the run hash and nothing else, for changes that the source digest cannot see.
_VERSION_OPTION = "version"


def get_component_names(config: Config) -> dict[str, str]:
    return {key: attrgetter(key)(config) for key in POSITIONAL_ARGUMENTS}


def load_component(config: Config, key: str, **defaults: Any) -> Callable[..., Any]:
    """The user's callable that the setting `key` names, with its options bound.

    Each of `defaults` is passed if the callable has a parameter of that name and no option sets it.
    """
    name = attrgetter(key)(config)
    component = plugins.load_plugin(name)
    arguments = {}
    for option, parameter in _get_option_parameters(name, key).items():
        if option in config.options:
            arguments[option] = _convert_option(name, parameter, config.options[option])
        elif option in defaults and not isinstance(parameter.default, tuple):
            arguments[option] = defaults[option]
        elif parameter.default is parameter.empty:
            raise UserError(f"{key}={name} requires options.{option}.")
    return partial(component, **arguments)


def get_declared_options(config: Config) -> set[str]:
    """The names that are valid after `options.`. Imports the users' components."""
    names = {_VERSION_OPTION}
    for key, name in get_component_names(config).items():
        if plugins.is_plugin(name):
            names |= _get_option_parameters(name, key).keys()
    # These receive the whole config, so they read `config.options` and declare no parameters.
    for name in filter(plugins.is_plugin, (config.factory or "", config.replay.buffer)):
        names |= {option for option in config.options if plugins.mentions_name(name, option)}
    return names


def check_option(config: Config, option: str) -> None:
    """Raise `UserError` unless a component declares `option` and accepts its value."""
    declared = get_declared_options(config)
    if option not in declared:
        hint = f"The chosen components declare: {', '.join(sorted(declared))}."
        raise make_unknown_name_error("option", option, declared, hint)
    for key, name in get_component_names(config).items():
        if plugins.is_plugin(name):
            load_component(config, key)


def _get_option_parameters(name: str, key: str) -> dict[str, inspect.Parameter]:
    expected = POSITIONAL_ARGUMENTS[key]
    try:
        signature = inspect.signature(plugins.load_plugin(name))
        supplied = signature.bind_partial(*expected).arguments
    except TypeError:
        raise UserError(f"{key}={name} must be callable with ({', '.join(expected)}).") from None
    return {
        option: parameter
        for option, parameter in signature.parameters.items()
        if option not in supplied
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def _convert_option(name: str, parameter: inspect.Parameter, value: Any) -> Any:
    """Convert `value` to the parameter's annotated type, or else to that of its default."""
    default = parameter.default
    expected_type: Any = parameter.annotation
    if isinstance(default, tuple):  # a list in a study file would be a sweep
        expected_type, value = tuple[*map(type, default)], str(value).split(",")  # type: ignore[misc]
    elif expected_type not in (bool, int, float, str):
        # An unannotated default of 0 often stands for a float, as in torch.optim.
        is_number = type(default) in (int, float)
        expected_type = int | float if is_number else type(default)
        if expected_type not in (bool, int | float, str):
            return value
    try:
        return TypeAdapter(expected_type).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Input ")
        raise UserError(
            f"Bad value {value!r} for options.{parameter.name} of {name}: {reason}."
        ) from None
