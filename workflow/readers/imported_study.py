"""Check imported scores for missing runs, and present them as the tables of a study."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.grid import require_one_protocol
from qladder.workflow.analysis.normalisation import load_baselines
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.text import (
    format_count,
    format_list,
    format_number,
    format_run_title,
)
from qladder.workflow.readers.merge import ImportedScores
from qladder.workflow.readers.source import RUN_KEY
from qladder.workflow.readers.stored_study import RUN_COLUMNS

LIMITS = {"agents": 40, "games": 120, "seeds on one game": 200, "runs": 20_000}
# A run that ends before this fraction of the frames of its longest sibling seed is short.
MIN_LENGTH_FRACTION = 0.9


class MissingRuns(NamedTuple):
    description: str
    titles: list[str]


class ImportedResults(Results):
    """Tables in memory, in place of a study's directory."""

    def __init__(self, manifest: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
        self._manifest, self._tables = manifest, tables
        super().__init__(Path(manifest["study"]))

    def _read_manifest(self) -> dict[str, Any]:
        return self._manifest

    def has_table(self, name: str) -> bool:
        return name in self._tables

    def _load_table(self, name: str) -> pd.DataFrame:
        return self._tables[name]


def _check_limits(runs: pd.DataFrame) -> None:
    seeds = runs.groupby(["agent", "game"])["seed"].nunique()
    counts = (runs["agent"].nunique(), runs["game"].nunique(), seeds.max(), seeds.sum())
    for (quantity, limit), actual_count in zip(LIMITS.items(), counts, strict=True):
        if actual_count > limit:
            raise UserError(
                f"The files hold {actual_count:,} {quantity}, and the limit is {limit:,}."
            )


def _find_missing_runs(runs: pd.DataFrame, games: list[str]) -> Iterator[MissingRuns]:
    """Runs that stop early, and games with no seeds or with fewer than the agent's others."""
    for run in runs[runs["is_short"]].to_dict("records"):
        title = format_run_title(run["agent"], run["game"], run["seed"])
        frames, full_frames = format_number(run["frames"]), format_number(run["full_frames"])
        text = f"{title} (short: {frames} of {full_frames} frames)"
        yield MissingRuns(text, [text])
    for name, agent_runs in runs.groupby("agent", sort=False):
        agent, seeds_by_game = str(name), agent_runs.groupby("game")["seed"].agg(set).to_dict()
        seeds = agent_runs["seed"].unique().tolist()
        max_seed_count = max(map(len, seeds_by_game.values()))
        missing_titles = {}
        for game in games:
            present = seeds_by_game.get(game, set())
            # If seeds differ between games, only the number of missing ones is known.
            unknown_seeds = ["unknown"] * (max_seed_count - len(present))
            labels = seeds if len(seeds) == max_seed_count else unknown_seeds
            missing_titles[game] = [
                format_run_title(agent, game, seed) for seed in labels if seed not in present
            ]
        yield from (
            MissingRuns(run, [run])
            for game in games
            if game in seeds_by_game
            for run in missing_titles[game]
        )
        if missing_games := [game for game in games if game not in seeds_by_game]:
            text = f"{agent} on {format_list(missing_games)}, all seeds"
            yield MissingRuns(text, [run for game in missing_games for run in missing_titles[game]])


def _collect_warnings(runs: pd.DataFrame) -> list[str]:
    warnings, max_frames = [], runs["frames"].max()
    shorter_runs = runs[runs["frames"] < MIN_LENGTH_FRACTION * max_frames]
    if budgets := [
        f"{run['agent']} on {run['game']} at {format_number(run['frames'])}"
        for run in shorter_runs.drop_duplicates(["agent", "game"]).to_dict("records")
    ]:
        warnings.append(
            f"Budgets differ. The longest is {format_number(max_frames)} frames, but these end "
            f"sooner: {format_list(budgets, 12)}."
        )
    files_without_protocol = runs.loc[runs["protocol"].isna(), "file"].unique().tolist()
    if files_without_protocol and runs["protocol"].notna().any():
        warnings.append(
            f"No protocol is stated for {format_list(files_without_protocol)}. The comparison "
            f"holds only if it is {runs['protocol'].dropna().iloc[0]} too; "
            "--protocol states it."
        )
    return warnings


def build_imported_results(imported: ImportedScores, baselines: str, partial: bool) -> Results:
    scores = imported.rows
    scores = scores.assign(run=scores.groupby(RUN_KEY, sort=False).ngroup())
    attributes = scores.drop(columns=["frames", "score"]).drop_duplicates()
    runs = attributes.reindex(columns=["run", *RUN_KEY, *RUN_COLUMNS, "file"])
    runs = runs.astype(dict.fromkeys([*RUN_KEY, "protocol", "preset"], "str")).reset_index(
        drop=True
    )
    require_one_protocol(runs, label_column="file")
    _check_limits(runs)
    runs["frames"] = runs["run"].map(scores.groupby("run")["frames"].max())

    has_baseline = runs["game"].isin(load_baselines(baselines).index)
    runs["full_frames"] = runs.groupby(["agent", "game"])["frames"].transform("max")
    runs["is_short"] = runs["frames"] < MIN_LENGTH_FRACTION * runs["full_frames"]
    groups = list(_find_missing_runs(runs, runs.loc[has_baseline, "game"].unique().tolist()))
    missing = [run for group in groups for run in group.titles]
    if missing and not partial:
        unknown_games = runs.loc[~has_baseline, "game"].unique().tolist()
        raise UserError(
            f"{format_count(len(missing), 'run')} missing or short: "
            f"{format_list([group.description for group in groups], 12, '; ')}. "
            + (f"Unknown games: {format_list(unknown_games)}. " if unknown_games else "")
            + "With --partial, these are left out and agents are compared on the games they share."
        )

    runs = runs[~runs["is_short"]].assign(experiment="main")
    runs[["reduced", "stand_in"]] = runs[["reduced", "stand_in"]].eq(True)
    if runs["seed"].str.fullmatch(r"[0-9]{1,18}").all():  # the bootstrap orders runs by seed
        runs["seed"] = runs["seed"].astype(int)
    presets = runs["agent"].str.lower().str.replace(r"[^a-z0-9]+", "-", regex=True)
    runs["preset"] = runs["preset"].fillna(presets)
    evaluations = scores.loc[scores["run"].isin(runs["run"]), ["run", "frames", "score"]]
    manifest = {
        "study": "comparison",
        "baselines": baselines,
        "missing": missing,
        "sources": imported.descriptions,
        "notes": imported.notes + _collect_warnings(runs),
    }
    tables = {"runs": runs.reset_index(drop=True), "evaluations": evaluations}
    return ImportedResults(manifest, tables)
