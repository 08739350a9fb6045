"""Joins all sources into one table, keeping apart the runs that are not seeds of one agent."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.text import format_list, format_run_title
from qladder.workflow.readers.headings import find_headings
from qladder.workflow.readers.inputs import read_sources
from qladder.workflow.readers.names import normalise_agents, normalise_games
from qladder.workflow.readers.source import MEAN_SEED, RUN_KEY, ReadOptions, Source


class ImportedScores(NamedTuple):
    """`rows` has one evaluation each: a `Source`'s columns, and its name as `file`."""

    rows: pd.DataFrame
    descriptions: list[str]
    notes: list[str]


def _average_episodes(source: Source) -> pd.DataFrame:
    rows = source.rows.reset_index(drop=True)
    source.rows = rows.assign(game=normalise_games(source).array)
    rows = source.rows.assign(agent=normalise_agents(source))
    key = list(rows.columns.drop("score"))
    means = rows.groupby(key, sort=False, dropna=False, as_index=False).agg({"score": "mean"})
    return means.astype(dict.fromkeys(means.columns.intersection(RUN_KEY), "category"))


def _require_chosen_columns(sources: Sequence[Source], options: ReadOptions) -> None:
    for role, names in options.columns.items():
        used = [heading for source in sources for heading in source.used_columns.get(role, ())]
        for name in names:
            if not find_headings(used, [name]):
                raise UserError(f"--column {role}={name}: no input has a column of that name.")


def _separate_origins(sources: Sequence[Source]) -> None:
    """An agent name that two tools use on one game gets each tool's name as a suffix."""
    cells = pd.concat(
        source.rows[["agent", "game"]].drop_duplicates().assign(origin=source.origin)
        for source in sources
    ).drop_duplicates()
    if shared_agents := set(cells.loc[cells.duplicated(["agent", "game"]), "agent"]):
        for source in sources:
            agents = source.rows["agent"].astype(str)
            labels = agents + f" ({source.origin})"
            source.rows["agent"] = labels.where(agents.isin(shared_agents), agents)


def _number_seeds(sources: Sequence[Source]) -> None:
    """Each source without seeds is the next run of its agent on each of its games."""
    cell_sources: dict[tuple[str, str], list[Source]] = defaultdict(list)
    for source in sources:
        if "seed" in (rows := source.rows):
            continue
        agent, seeds = rows["agent"].iloc[0], {}
        for game in rows["game"].unique():
            seeds[game] = str(len(siblings := cell_sources[agent, game]))
            siblings.append(source)
            if (first := siblings[0]).metric != source.metric:
                raise UserError(
                    f"{first.name} holds {first.metric!r} and {source.name} holds "
                    f"{source.metric!r}, so they are not seeds of {agent}. Give the files of one "
                    "metric."
                )
        rows["seed"] = rows["game"].map(seeds)


def _reject_duplicates(runs: pd.DataFrame) -> None:
    """`runs` has a row per run and file."""
    for run, rows in runs[runs.duplicated(RUN_KEY, keep=False)].groupby(RUN_KEY, sort=False):
        raise UserError(
            f"{format_run_title(*map(str, run))} is in both {' and '.join(rows['file'][:2])}. "
            "Give the two runs different agents or seeds, or leave one file out."
        )
    is_pooled = runs.duplicated(["agent", "game"], keep=False)
    for mean in runs[is_pooled & (runs["seed"] == MEAN_SEED)].to_dict("records"):
        raise UserError(
            f"{mean['file']} has a mean of {mean['agent']} on {mean['game']}, and another file "
            "has its runs. Rename one of the agents, or leave one file out."
        )


def read_scores(inputs: Sequence[Path] | pd.DataFrame, options: ReadOptions) -> ImportedScores:
    sources, notes = read_sources(inputs, options)
    _require_chosen_columns(sources, options)
    for source in sources:
        source.rows = _average_episodes(source)
        notes += source.notes
    _separate_origins(sources)
    _number_seeds(sources)
    rows = pd.concat([source.rows.assign(file=source.name) for source in sources])
    runs = rows[[*RUN_KEY, "file"]].drop_duplicates().astype(str)
    _reject_duplicates(runs)
    if agents := runs.loc[runs["seed"] == MEAN_SEED, "agent"].unique().tolist():
        notes.append(
            f"The scores of {format_list(agents, 12)} come without seeds. Each counts as one run, "
            "and has no interval."
        )
    descriptions = [source.describe() for source in sources]
    return ImportedScores(rows.reset_index(drop=True), descriptions, list(dict.fromkeys(notes)))
