"""Reading study files. A study is a stack of layers, in which each overrides those before it."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from qladder.agents.config_types import (
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Section,
    parse_number,
)
from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.presets import (
    KEYS,
    Settings,
    convert_validation_error,
    flatten_settings,
    get_canonical_preset,
    is_key,
)
from qladder.workflow.studies.search import Range
from qladder.workflow.studies.study_yaml import load_yaml, resolve_setting

STUDIES_DIRECTORY = Path(__file__).parent
STUDIES = sorted(path.stem for path in STUDIES_DIRECTORY.glob("*.yaml"))
DEFAULT_STUDY = "quick"
MAX_SEED_COUNT = MAX_SAMPLE_COUNT = 1000


def _parse_list(value: Any) -> Any:
    """`pong`, `pong, breakout` and `[pong, breakout]` are all lists."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [part for part in value if part is not None] if isinstance(value, list) else value


def _parse_seeds(value: Any) -> Any:
    """A single number is a count of seeds."""
    count = parse_number(value)
    if not isinstance(count, int):
        return _parse_list(value)
    if isinstance(value, str) and "." in value:
        raise ValueError("a number of seeds is an integer without a dot")
    if not 1 <= count <= MAX_SEED_COUNT:
        raise ValueError(
            f"a number of seeds is 1 to {MAX_SEED_COUNT}; for one seed, write [{count}]"
        )
    return list(range(count))


def _parse_agent_entries(value: Any) -> Any:
    items = _parse_list(value)
    if not isinstance(items, list):
        return items
    return [{"name": entry} if isinstance(entry, str) else entry for entry in items]


def _parse_figures(value: Any) -> Any:
    items = _parse_list(value)
    if isinstance(items, list):
        return {str(name): {} for name in items}
    return (
        {name: block or {} for name, block in value.items()} if isinstance(value, dict) else value
    )


def _parse_entries(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


def _check_project_name(name: str) -> str:
    if name.lower() in ("true", "false") or re.search(r"[/\\#?%:]", name):
        raise ValueError("should be the name of a project, without any of / \\ # ? % :")
    return name


Name = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1, max_length=100)]
SampleCount = Annotated[PositiveInt, Field(le=MAX_SAMPLE_COUNT)]
Seeds = Annotated[list[NonNegativeInt], BeforeValidator(_parse_seeds), Field(min_length=1)]


class Block(Section):
    """A mapping whose extra keys are run settings."""

    model_config = ConfigDict(extra="allow")
    seeds: Seeds | None = None

    @cached_property
    def settings(self) -> Settings:
        """By dotted key. A mapping in place of a value, `{uniform: [0, 1]}`, is a `Range`."""
        settings: Settings = {}
        for path, text in flatten_settings(self.model_extra or {}).items():
            parent, _, distribution = path.rpartition(".")
            key, value = path, resolve_setting(path, text)
            if is_key(parent):
                key, value = parent, Range.parse(parent, distribution, value)
            if key in settings:
                raise UserError(f"{key} is given more than one value or range. Keep one.")
            settings[key] = value
        return settings

    @model_validator(mode="after")
    def _check_keys(self) -> "Block":
        for key in self.settings:
            if key in ("game", "seed") or not is_key(key):
                known_keys = KEYS - {"game", "seed"} | type(self).model_fields.keys()
                raise make_unknown_name_error(
                    "key", key, known_keys, "docs/studies.md lists the keys."
                )
        return self


class AgentEntry(Block):
    name: Name
    extends: Name | None = None
    samples: SampleCount | None = None


class Grid(Block):
    samples: SampleCount | None = None
    games: Annotated[list[Name], BeforeValidator(_parse_list)] | None = None
    agents: Annotated[list[AgentEntry], BeforeValidator(_parse_agent_entries)] | None = None


class RescoreEntry(Block):
    name: Name | None = None


class ClaimEntry(Section):
    better: Annotated[str, Field(coerce_numbers_to_str=True)]
    than: Annotated[str, Field(coerce_numbers_to_str=True)]
    games: Annotated[list[Name], BeforeValidator(_parse_list), Field(min_length=1)] | None = None
    statistic: Literal["mean", "median", "iqm"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            raise ValueError("should be a mapping, such as {better: mine, than: double}")
        for key in content.keys() - cls.model_fields.keys():
            raise make_unknown_name_error("key of a claim", key, cls.model_fields)
        if not {"better", "than"} <= content.keys():
            raise ValueError("a claim needs `better` and `than`")
        return content


class Layer(Grid):
    study: Annotated[Name, Field(pattern=r"^\w[\w.-]*$")] | None = None
    extends: str | None = None
    families: dict[str, Block] = Field(default_factory=dict)
    small_tasks: dict[str, Block] = Field(default_factory=dict)
    figures: Annotated[dict[str, dict[str, Any]], BeforeValidator(_parse_figures)] | None = None
    claims: Annotated[list[ClaimEntry], BeforeValidator(_parse_entries)] | None = None
    rescore: Annotated[list[RescoreEntry], BeforeValidator(_parse_entries)] | None = None
    keep_checkpoint: bool | None = None
    wandb: Annotated[Name, AfterValidator(_check_project_name)] | None = None
    partial: bool | None = None
    retrain: bool | None = None
    memory_gb: PositiveFloat | None = None
    gpu_memory_gb: PositiveFloat | None = None
    cores_per_gpu: PositiveInt | None = None
    packing: bool | None = None

    @model_validator(mode="after")
    def _check_families(self) -> "Layer":
        for blocks in (self.families, self.small_tasks):
            presets = [get_canonical_preset(name) for name in blocks]
            for preset in presets:
                if presets.count(preset) > 1:
                    raise UserError(f"The family {preset} is given in two spellings. Merge them.")
        return self


def validate_model(model: Any, content: Mapping[str, Any]) -> Any:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise convert_validation_error(error) from None


def read_layer(path: Path) -> Layer:
    try:
        content = load_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold keys and values, such as `games: [pong]`.")
    return validate_model(Layer, content)


def _load_ancestors(
    layer: Layer, directory: Path, visited_paths: tuple[Path, ...] = ()
) -> list[Layer]:
    """The layers that `layer` extends, oldest first, and then `layer`."""
    if not layer.extends:
        return [layer]
    path = find_study(layer.extends, directory)
    if path in visited_paths:
        raise UserError(f"The study {layer.extends!r} extends itself.")
    return [*_load_ancestors(read_layer(path), path.parent, (*visited_paths, path)), layer]


def find_study(name: str, directory: Path = Path()) -> Path:
    """A built-in study by its name, or a study file by its path."""
    if name.lower() in STUDIES:
        return STUDIES_DIRECTORY / f"{name.lower()}.yaml"
    if not (directory / name).is_file():
        raise make_unknown_name_error("study", name, STUDIES)
    return (directory / name).resolve()


def _check_study_name(name: str) -> None:
    """The name is a directory in results/ and part of Snakemake's file patterns."""
    if name.lower() == "runs":
        raise UserError("A study cannot be called 'runs': results/runs holds the runs.")
    if re.search(r"[{}]|^\.+$", name):
        raise UserError(
            f"A study cannot be called {name!r}. Rename its file, or add `study: NAME` to it."
        )


def read_layers(files: Sequence[Path], overrides: Mapping[str, Any]) -> tuple[str, list[Layer]]:
    """The name and layers of the study that `--configfile` and `--config` describe.

    A file inherits only through `extends`. Only `--config study=NAME` selects a built-in study.
    """
    sources = [(read_layer(path), path.parent) for path in files]
    override_layer = validate_model(Layer, overrides)
    sources.append((override_layer, Path()))
    names = [layer.study for layer, _ in sources if layer.study]
    name = names[-1] if names else files[-1].stem if files else DEFAULT_STUDY
    layers = [ancestor for source in sources for ancestor in _load_ancestors(*source)]
    if name.lower() in STUDIES and (override_layer.study or not files):
        name = name.lower()
        return name, _load_ancestors(Layer(extends=name), Path()) + layers
    if not (files or override_layer.extends or override_layer.agents):
        raise make_unknown_name_error("study", name, STUDIES, "For a study file, use --configfile.")
    _check_study_name(name)
    return name, layers
