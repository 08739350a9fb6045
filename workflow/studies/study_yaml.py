"""YAML for study files and `--config`, without YAML 1.1's misleading implicit types.

YAML reads `010` as 8, `1:30` as 90, `500.000` as 500 and the name `no` as false. The loader here
keeps each scalar's text, so that names stay as typed and only settings are converted.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from qladder.agents.errors import UserError

MAX_ALIASED_NODE_COUNT = 100_000
_TAG_PREFIX = "tag:yaml.org,2002:"
# 500.000 is five hundred thousand where the dot separates thousands.
_AMBIGUOUS_INTEGER = re.compile(r"\+?[1-9]\d{0,2}\.000")


class Scalar(str):
    """The text of an unquoted boolean or number, and its `value`."""

    value: bool | int | float

    def __format__(self, specification: str) -> str:
        """A sweep's label shows the value."""
        return format(self.value, specification)


def resolve_setting(key: str, value: Any) -> Any:
    """Replace each `Scalar` by its value, unless only the setting's type can disambiguate it."""
    if isinstance(value, list):
        return [resolve_setting(key, item) for item in value]
    if not isinstance(value, Scalar):
        return value
    is_untyped = key.startswith(("options.", "env_options."))
    return value if _AMBIGUOUS_INTEGER.fullmatch(value) and not is_untyped else value.value


class _StudyLoader(yaml.SafeLoader):
    def construct_text(self, node: yaml.ScalarNode) -> str:
        return node.value

    def construct_typed_scalar(self, node: yaml.ScalarNode) -> str:
        scalar = Scalar(node.value)
        if ":" in scalar:
            return node.value
        if node.tag == f"{_TAG_PREFIX}int" and re.fullmatch(r"[-+]?0[\d_]+", scalar):
            scalar.value = int(scalar.replace("_", ""), 10)
        else:
            scalar.value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return scalar

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _name in ("bool", "int", "float"):
    _StudyLoader.add_constructor(_TAG_PREFIX + _name, _StudyLoader.construct_typed_scalar)
for _name in ("timestamp", "value"):
    _StudyLoader.add_constructor(_TAG_PREFIX + _name, _StudyLoader.construct_text)


def _get_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _count_expanded_nodes(node: yaml.Node, counts: dict[yaml.Node, float]) -> float:
    """The size of `node` with aliases expanded. Fills `counts` with every distinct node."""
    if node not in counts:
        counts[node] = float("inf")  # the size of an alias that contains itself
        counts[node] = 1 + sum(_count_expanded_nodes(item, counts) for item in _get_children(node))
    return counts[node]


def _iterate_keys(node: yaml.MappingNode, prefix: str = "") -> Iterator[tuple[str, int]]:
    """The dotted key and line number of each value that is not itself a mapping."""
    for key, value in node.value:
        if key.tag == f"{_TAG_PREFIX}merge":
            continue
        if isinstance(value, yaml.MappingNode):
            yield from _iterate_keys(value, f"{prefix}{key.value}.")
        else:
            yield f"{prefix}{key.value}", key.start_mark.line + 1


def _reject_duplicate_keys(node: yaml.MappingNode, source: str) -> None:
    """Also rejects one setting that is given both dotted and nested."""
    own_keys = [
        (str(key.value), key.start_mark.line + 1)
        for key, _ in node.value
        if key.tag != f"{_TAG_PREFIX}merge"
    ]
    for keys in (own_keys, _iterate_keys(node)):
        first_lines: dict[str, int] = {}
        for key, line in keys:
            if key in first_lines:
                raise UserError(
                    f"{source}, line {line}: duplicate key {key!r}, first given on line "
                    f"{first_lines[key]}. Merge the two or remove one."
                )
            first_lines[key] = line


def load_yaml(text: str | bytes, source: str, loader_type: Any = _StudyLoader) -> Any:
    """Parse one document. `source` names it in errors."""
    try:
        loader = loader_type(text)
        if (root := loader.get_single_node()) is None:
            return None
        counts: dict[yaml.Node, float] = {}
        if _count_expanded_nodes(root, counts) - len(counts) > MAX_ALIASED_NODE_COUNT:
            raise UserError(
                f"The aliases in {source} expand to more than {MAX_ALIASED_NODE_COUNT:,} values."
            )
        for node in counts:
            if isinstance(node, yaml.MappingNode):
                _reject_duplicate_keys(node, source)
        return loader.construct_document(root)
    except RecursionError:
        raise UserError(f"{source} is nested too deeply.") from None
    # An explicit tag such as `!!int x` raises the last two.
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise UserError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def _merge_values(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merge_values(old.get(key), value) for key, value in new.items()}


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse the `KEY=VALUE` arguments of `--config`. Every scalar stays text."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        if not separator or not re.fullmatch(r"[\w-]+", key):
            raise UserError(
                f"--config takes KEY=VALUE with no dot in KEY, as in study=smoke or "
                f"'replay={{start_frames: 20k}}', not {argument!r}."
            )
        value = load_yaml(text.strip("'\""), f"--config {key}", yaml.BaseLoader)
        overrides = _merge_values(overrides, {key: value})
    return overrides
