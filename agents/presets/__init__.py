"""From a preset's name and overrides to a validated config."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from qladder.agents.config import Config
from qladder.agents.config_rules import find_unmet_condition
from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.plugins import compute_plugin_digest
from qladder.agents.registry import check_option
from qladder.agents.source_digest import find_agent_source_edit

Settings = dict[str, Any]  # flat, with dotted keys

_DIRECTORY = Path(__file__).parent
PRESETS = sorted(path.stem for path in _DIRECTORY.glob("*.yaml"))


def _list_keys(model: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        annotation = field.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            keys += _list_keys(annotation, f"{name}.")
        else:
            keys.append(prefix + name)
    return keys


DIGEST_KEYS = ("plugin_digest", "source_digest")
KEYS = frozenset(_list_keys(Config)) - {"options", "env_options", *DIGEST_KEYS}


def is_key(key: str) -> bool:
    """`options.NAME` and `env_options.NAME` are checked against the chosen components later."""
    return key in KEYS or (key.startswith(("options.", "env_options.")) and key.count(".") == 1)


def check_key(key: str) -> None:
    if not is_key(key):
        raise make_unknown_name_error("setting", key, KEYS, "docs/settings.md lists the settings.")


def flatten_settings(nested: Mapping[str, Any], prefix: str = "") -> Settings:
    """`{"replay": {"alpha": 1}}` and `{"replay.alpha": 1}` both give the second."""
    flat: Settings = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def normalise_agent_name(name: str) -> str:
    """The preset that `name` spells, or else `name` unchanged."""
    preset = str(name).strip().lower().replace("_", "-")
    return preset if preset in PRESETS else name


def get_canonical_preset(name: str) -> str:
    if (preset := normalise_agent_name(name)) not in PRESETS:
        raise make_unknown_name_error("agent", name, PRESETS)
    return preset


@cache
def _read_preset(preset: str) -> Settings:
    return flatten_settings(yaml.safe_load((_DIRECTORY / f"{preset}.yaml").read_bytes()))


def get_lineage(preset: str) -> list[str]:
    """The presets that this one builds on, oldest first, ending with itself."""
    parent = _read_preset(preset).get("extends")
    return [*(get_lineage(parent) if parent else []), preset]


def resolve_config(preset: str, overrides: Settings) -> Config:
    """The config of a run. `overrides` must give at least `game` and `seed`."""
    settings: Settings = {}
    for ancestor in get_lineage(get_canonical_preset(preset)):
        settings |= _read_preset(ancestor)
    settings.pop("extends", None)
    config = validate_settings(settings | overrides)
    return config.model_copy(update=compute_code_digests(config))


def compute_code_digests(config: Config) -> Settings:
    """The values of `DIGEST_KEYS` for the code that would now train `config`."""
    digests = compute_plugin_digest(config.plugins), find_agent_source_edit()
    return dict(zip(DIGEST_KEYS, digests, strict=True))


def check_run_learns(config: Config) -> None:
    """Raise `UserError` if the budget ends before the first update."""
    if not config.factory and config.frames <= config.replay.start_frames:
        raise UserError(
            f"frames={config.frames:,} does not exceed replay.start_frames="
            f"{config.replay.start_frames:,}, so the network would never be updated. "
            "Raise frames or lower replay.start_frames."
        )


def check_setting_is_read(config: Config, key: str) -> None:
    """Raise `UserError` if no component of `config` reads `key`."""
    if key.startswith("options."):
        check_option(config, key.removeprefix("options."))
    elif condition := find_unmet_condition(config, key):
        raise UserError(f"{key} has no effect: it is read only with {condition}.")


def validate_settings(settings: Settings) -> Config:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        check_key(key)
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise convert_validation_error(error) from None


def convert_validation_error(error: ValidationError) -> UserError:
    """The first error of a failed validation, in one line."""
    details = error.errors()[0]
    reason = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not details["loc"]:
        return UserError(f"Conflicting settings: {reason}.")
    key = ".".join(map(str, details["loc"]))
    return UserError(f"Bad value {details['input']!r} for {key}: {reason}.")


@cache
def _get_preset_settings(preset: str) -> Settings:
    return flatten_settings(resolve_config(preset, {"game": "pong", "seed": 0}).model_dump())


def get_changed_settings(preset: str, config: Config) -> Settings:
    """The training settings in which `config` departs from its preset: what makes it "reduced"."""
    original = _get_preset_settings(preset)
    ignored_prefixes = ("game", "seed", "precision", "protocol", "evaluation.", *DIGEST_KEYS)
    return {
        key: value
        for key, value in flatten_settings(config.model_dump()).items()
        if value != original.get(key) and not key.startswith(ignored_prefixes)
    }
