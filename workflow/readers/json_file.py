"""JSON: records, curves with `xs` and `ys`, and rliable's mappings from game to scores."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.readers.headings import find_candidates, find_headings
from qladder.workflow.readers.logs import TENSORBOARD_HEADINGS
from qladder.workflow.readers.long_table import read_long_table
from qladder.workflow.readers.names import get_stem
from qladder.workflow.readers.sheet import Sheet, make_record_sheet
from qladder.workflow.readers.source import MEAN_SEED, ReadOptions, Source

_MAPPING_NOTE = (
    "The values of a game-to-scores mapping are read as raw scores, not normalised ones."
)


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep only the last value of a repeated key."""
    if len(mapping := dict(pairs)) < len(pairs):
        keys = pd.Index([key for key, _ in pairs])
        raise ValueError(f"the key {keys[keys.duplicated()][0]!r} is repeated")
    return mapping


def parse_json(path: Path, text: str, is_json_lines: bool) -> Any:
    if is_json_lines:
        text = "[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]"
    try:
        return json.loads(text, object_pairs_hook=_build_object)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def is_chart(document: Any) -> bool:
    """Whether `document` is a Vega specification, as Dopamine keeps beside each game's scores."""
    return isinstance(document, dict) and "vega" in str(document.get("$schema"))


def is_mapping(document: Any, options: ReadOptions) -> bool:
    """Whether the keys are games or agents, and not the headings of a table."""
    return isinstance(document, dict) and not find_candidates(list(document), options)


def make_json_sheet(path: Path, document: Any) -> Sheet:
    """From a list of records, a mapping of columns, or TensorBoard's list of triples."""
    try:
        if isinstance(document, list) and all(isinstance(row, list) for row in document):
            records = pd.DataFrame(document, columns=TENSORBOARD_HEADINGS, dtype=object)
        else:
            records = pd.DataFrame(document, dtype=object).reset_index(drop=True)
        if curve_headings := find_headings(list(map(str, records.columns)), ["xs", "ys"]):
            records = records.explode(curve_headings)
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is neither a list of records nor a mapping from game to scores ({error})."
        ) from None
    return make_record_sheet(str(path), records)


def read_mapping(path: Path, mapping: dict[str, Any], options: ReadOptions) -> Source:
    """`{game: scores}` or `{agent: {game: scores}}`. `scores` has one per run, or is a mean."""
    is_nested = all(isinstance(value, dict) for value in mapping.values())
    agents = mapping if is_nested else {options.agent or get_stem(path): mapping}
    records = pd.DataFrame(
        [
            (agent, game, seed, score)
            for agent, games in agents.items()
            for game, scores in games.items()
            for seed, score in (
                enumerate(scores or [None]) if isinstance(scores, list) else [(MEAN_SEED, scores)]
            )
        ],
        columns=["agent", "game", "seed", "score"],
        dtype=object,
    )
    sheet = make_record_sheet(str(path), records)
    sheet = replace(sheet, cells=sheet.cells.set_axis(sheet.cells["game"].array), unit="key")
    options.require_value("frames", path)
    source = read_long_table(sheet, replace(options, columns={}), "game-to-scores mapping")
    return replace(source, used_columns={}, notes=[*source.notes, _MAPPING_NOTE])
