"""Training logs with fixed columns: TensorBoard's scalar export and dqn_zoo's results."""

import re
from dataclasses import replace
from pathlib import Path

from qladder.workflow.readers.headings import find_headings
from qladder.workflow.readers.long_table import read_long_table
from qladder.workflow.readers.names import get_stem, split_filename
from qladder.workflow.readers.sheet import Sheet
from qladder.workflow.readers.source import ReadOptions, Source

TENSORBOARD_HEADINGS = ("Wall time", "Step", "Value")
DQN_ZOO_HEADINGS = ("frame", "eval_episode_return")


def has_headings(sheet: Sheet, names: tuple[str, ...]) -> bool:
    return all(find_headings(sheet.headings, [name]) for name in names)


def _read_log(
    path: Path, sheet: Sheet, options: ReadOptions, format_name: str, score_heading: str
) -> Source:
    chosen = find_headings(sheet.headings, options.columns.get("score", ()))
    options = replace(
        options,
        game=options.game or split_filename(path)[0],
        frames=None,
        columns={**options.columns, "score": chosen or [score_heading]},
    )
    return replace(read_long_table(sheet, options, format_name, is_log=True), origin=format_name)


def read_tensorboard_export(path: Path, sheet: Sheet, options: ReadOptions) -> Source:
    """One run. TensorBoard may name the file `run-RUN-tag-TAG.csv`."""
    source = _read_log(path, sheet, options, "TensorBoard export", "Value")
    tag = re.search(r"-tag-(.+?)( ?\(\d+\))?$", get_stem(path))
    return replace(source, metric=tag[1]) if tag else source


def read_dqn_zoo_results(path: Path, sheet: Sheet, options: ReadOptions) -> Source:
    """One run, or with a seed column all runs of the agent that the file is named after."""
    if has_headings(sheet, ("seed",)):
        options = replace(options, agent=options.agent or get_stem(path))
    return _read_log(path, sheet, options, "dqn_zoo results", "eval_episode_return")
