"""Dopamine's baselines: a JSON file per game, with records of Agent, Iteration and Value."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from qladder.workflow.readers import pooling
from qladder.workflow.readers.headings import find_candidates, find_headings
from qladder.workflow.readers.long_table import list_unused_headings, parse_rows
from qladder.workflow.readers.names import get_stem, split_filename
from qladder.workflow.readers.sheet import Sheet
from qladder.workflow.readers.source import ReadOptions, Source

HEADINGS = ("Agent", "Iteration", "Value")
FORMAT_NAME = "Dopamine JSON"
ITERATION_FRAMES = 1_000_000
_NOTE = (
    "A Dopamine point is the mean training return over an iteration of 1M frames, with sticky "
    "actions. Its runs are numbered in the order of the file."
)


def _number_runs(frames: pd.Series) -> pd.Series:
    """In records ordered by run `frames` restarts, and in those ordered by iteration it repeats."""
    blocks = frames.diff().lt(0).cumsum()
    repeats = frames.groupby([blocks, frames]).cumcount()
    return frames.groupby([blocks, repeats]).ngroup()


def read_dopamine_records(path: Path, sheet: Sheet, options: ReadOptions) -> Source:
    defaults = {"agent": ["Agent"], "steps": ["Iteration"], "score": ["Value"]}
    chosen = {
        role: names
        for role, names in options.columns.items()
        if role != "frames" and find_headings(sheet.headings, names)
    }
    options = replace(
        options,
        game=options.game or split_filename(path)[0] or get_stem(path),
        protocol="sticky",
        frames_per_step=ITERATION_FRAMES,
        columns=defaults | chosen,
    )
    roles = find_candidates(sheet.headings, options)
    rows = parse_rows(sheet, roles, options)
    rows["frames"] += ITERATION_FRAMES
    unused = list_unused_headings(sheet, roles)
    ignored = find_headings(unused, options.ignore_columns)
    pooling.reject_unlike_rows(sheet, rows, [name for name in unused if name not in ignored])
    if "seed" not in roles:
        by_cell = rows.groupby(["agent", "game"])["frames"]
        rows["seed"] = by_cell.transform(_number_runs).astype(str)
    roles["frames"] = roles.pop("steps")
    return Source(sheet.name, FORMAT_NAME, rows, roles, unused, [_NOTE], origin="Dopamine")


def label_variants(sources: Mapping[Path, Source]) -> None:
    """If a game has `pong.json` and `pong_Impala.json`, append each file's suffix to its agents."""
    names = {path: split_filename(path) for path in sources if sources[path].format == FORMAT_NAME}
    if len(set(names.values())) > len({game for game, _ in names.values()}):
        for path, (_, suffix) in names.items():
            if suffix:
                rows = sources[path].rows
                rows["agent"] = rows["agent"].astype(str) + f" ({suffix})"
