"""Checks that the rows which a table pools as episodes, curves or seeds are alike."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.text import format_count, format_list
from qladder.workflow.readers.headings import SUMMARY_LABEL, is_episode_attribute, normalise_heading
from qladder.workflow.readers.names import get_game_id
from qladder.workflow.readers.sheet import Sheet, map_distinct, match_cells
from qladder.workflow.readers.source import MEAN_SEED, RUN_KEY

_MEAN_LABELS = ("mean", "avg", "average", "all")
# These say what a row measures, so they must be constant over a run and across its seeds.
_MEASUREMENT_HEADINGS = ("mode", "split", "phase", "tag", "metric")


def drop_summary_rows(sheet: Sheet, roles: Mapping[str, Sequence[str]]) -> tuple[Sheet, list[str]]:
    """Drop rows such as `mean` and `std`. A mean stays if the table has none of its runs."""
    labels = {role: sheet.get_labels(roles[role][0]) for role in RUN_KEY if role in roles}
    matches = {role: match_cells(column, SUMMARY_LABEL) for role, column in labels.items()}
    is_summary = pd.Series(False, sheet.cells.index)
    if "seed" in roles and matches["seed"].any():
        cell_key = [labels[role] for role in ("agent", "game") if role in roles]
        has_runs = (~matches["seed"]).groupby(cell_key or is_summary).transform("any")
        is_summary = matches["seed"] & (has_runs | ~labels["seed"].str.lower().isin(_MEAN_LABELS))
    if "game" in roles:
        is_summary |= matches["game"]
    if "agent" in roles:  # an agent may be called MAX, but then it has a game and a seed
        for role in labels.keys() - {"agent"}:
            is_summary |= matches["agent"] & labels[role].eq("")
    if not is_summary.any():
        return sheet, []
    numbers = list(map(str, sheet.cells.index[is_summary].unique()))
    note = (
        f"{sheet.name}: omitted {format_count(len(numbers), 'summary row')} "
        f"({sheet.unit} {format_list(numbers)})."
    )
    return sheet.filter_rows(~is_summary), [note]


def _normalise_seed(label: str) -> str:
    """A spreadsheet may write seed 1 as 1.0."""
    return MEAN_SEED if label.lower() in _MEAN_LABELS else re.sub(r"^(\d+)[.,]0+$", r"\1", label)


def parse_seeds(sheet: Sheet, heading: str) -> pd.Series:
    """Among numbered seeds, a label without a digit is probably an unknown kind of summary."""
    seeds = map_distinct(sheet.parse_text(heading), _normalise_seed)
    if any(map(str.isdecimal, seeds.unique())):
        is_word = map_distinct(seeds, lambda seed: not re.search(rf"\d|^{MEAN_SEED}$", seed))
        problem = "is not a number, as other seeds are. Number it, or remove it if it is a summary"
        sheet.reject_cells(seeds, is_word, problem)
    return seeds


def reject_unlike_rows(sheet: Sheet, rows: pd.DataFrame, headings: Sequence[str]) -> None:
    """Refuse rows of one evaluation that differ in any of the unused `headings`."""
    key = list(rows.columns.intersection([*RUN_KEY, "frames"]))
    if headings := [heading for heading in headings if not is_episode_attribute(heading)]:
        rows = rows.assign(game=map_distinct(rows["game"], get_game_id).array)
    first_indices_by_key = {}
    for heading in headings:
        is_measurement = normalise_heading(heading) in _MEASUREMENT_HEADINGS
        shared = ["agent", "game"] if is_measurement else key
        values = sheet.get_labels(heading)
        if tuple(shared) not in first_indices_by_key:
            groups = rows.groupby(shared, sort=False).ngroup().to_numpy()
            first_indices_by_key[tuple(shared)] = np.unique(groups, return_index=True)[1][groups]
        first_indices = first_indices_by_key[tuple(shared)]
        codes = values.cat.codes.to_numpy()
        if (differs := codes != codes[first_indices]).any():
            pair = values.iloc[[first_indices[differs.argmax()], differs.argmax()]]
            agent_hint = "--column agent=HEADING for each column that names the agent"
            raise UserError(
                f"{sheet.name}, {sheet.unit}s {pair.index[0]} and {pair.index[1]}: rows with the "
                f"same {', '.join(shared)} differ in {heading!r} ({pair.iloc[0][:40]!r} and "
                f"{pair.iloc[1][:40]!r}). To separate them, give {agent_hint}, or --column "
                f"seed={heading!r}. To average them, give --ignore-column {heading!r}."
            )


def describe_unlike_seeds(sheet: Sheet, rows: pd.DataFrame, headings: Sequence[str]) -> list[str]:
    """A note on the `headings` that split an agent's seeds into groups, as a setting would."""
    if "seed" not in rows or not headings:
        return []
    is_first = ~rows.duplicated(RUN_KEY).to_numpy()
    cells = rows[is_first].groupby(["agent", "game"]).ngroup().to_numpy()
    by_cell = sheet.cells.loc[is_first, list(headings)].groupby(cells)
    value_counts = by_cell.nunique()
    is_split = (value_counts.gt(1) & value_counts.lt(by_cell.size(), axis="index")).any()
    names = [repr(name) for name in headings if is_split[name] and not is_episode_attribute(name)]
    note = (
        f"{sheet.name}: seeds of one agent differ in {format_list(names)}. If that is a setting, "
        "add it to the agent's name with --column agent=HEADING."
    )
    return [note] if names else []


def _has_restart(frames: np.ndarray, is_log: bool) -> bool:
    """Outside a log rows may be in any order, so only an incomplete repeat of a curve counts."""
    increments = np.diff(frames)
    if is_log:
        return bool((increments < 0).any() and (increments > 0).any())
    is_repeat = (frames[1:][increments <= 0] == frames[0]).all() and frames[0] == frames.min()
    return bool(is_repeat and frames[0] < frames[-1] < frames.max())


def resolve_restarts(
    sheet: Sheet, rows: pd.DataFrame, is_log: bool, mode: str | None
) -> pd.DataFrame:
    """Apply `--restarts` where a run's frame count decreases. A superseded row gets -1 frames."""
    if mode == "sort":
        return rows
    all_frames = rows["frames"].to_numpy(copy=True)
    for indices in rows.groupby(list(rows.columns.intersection(RUN_KEY))).indices.values():
        frames = all_frames[indices]
        if not _has_restart(frames, is_log):
            continue
        is_restart = np.diff(frames) < 0
        if mode == "append":
            all_frames[indices[1:]] += np.cumsum(frames[:-1] * is_restart)
        elif mode == "rewind":
            restart_frames = np.append(np.where(is_restart, frames[1:], np.inf), np.inf)
            is_superseded = frames >= np.minimum.accumulate(restart_frames[::-1])[::-1]
            all_frames[np.asarray(indices)[is_superseded]] = -1
        else:
            index = int(is_restart.argmax())
            row_number = rows.index[int(indices[index + 1])]
            raise UserError(
                f"{sheet.name}, {sheet.unit} {row_number}: the frame count "
                f"falls from {frames[index]:,} to {frames[index + 1]:,}. Give --restarts rewind "
                "if the run resumed from a checkpoint, append if its counter was reset, or sort "
                "if the rows are unordered. Several runs need a seed column."
            )
    return rows.assign(frames=all_frames)
