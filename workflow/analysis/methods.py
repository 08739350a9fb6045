"""A methods paragraph and a table of hyperparameters, for the main grid of runs.csv."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from qladder.agents import presets
from qladder.agents.config_rules import find_unmet_condition
from qladder.agents.errors import UserError
from qladder.workflow.analysis.formats import Table
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.labels import PRESET_LABELS, format_agent_name
from qladder.workflow.analysis.late_scores import LATE_SCORE_DEFINITION
from qladder.workflow.analysis.statistics import MIN_SEED_COUNT
from qladder.workflow.analysis.text import (
    format_count,
    format_list,
    format_number,
    format_range,
    format_series,
    format_setting,
)
from qladder.workflow.experiment import load_preset_settings

_MAX_LISTED_COUNT = 10
_DISABLED_VALUES = ("0", "false", "none")
_PROTOCOL_DESCRIPTIONS = {
    "noop30": "1 to 30 no-op frames at the start of each episode",
    "sticky": "sticky actions with probability 0.25",
}
_REPORTED_PACKAGES = ("qladder", "torch", "gymnasium", "ale-py")


def _add_entry_column(runs: pd.DataFrame) -> pd.DataFrame:
    """`entry` is the agent's name, which all points of a sweep share."""
    sweeps = runs["sweep"].mask(runs["sweep"].isin(runs["agent"]), runs["sweep"] + " (swept)")
    return runs.assign(entry=sweeps.fillna(runs["agent"]))


def _reconstruct_settings(run: Any) -> presets.Settings:
    """The settings that the components of `run`, a row of runs.csv, read."""
    settings = load_preset_settings(run.preset) | json.loads(run.changes)
    settings = {key: value for key, value in settings.items() if key not in presets.DIGEST_KEYS}
    omitted_prefixes = ["game", "seed", "protocol", "evaluation."]
    if settings["arms.count"] == 1 and not settings["novelty.enabled"]:
        omitted_prefixes.append("arms.")
    with contextlib.suppress(UserError):  # tables of another version may have unknown keys
        config = presets.validate_settings(settings)
        settings = {key: settings[key] for key in settings if not find_unmet_condition(config, key)}
    return {
        key: value
        for key, value in settings.items()
        if not key.startswith(tuple(omitted_prefixes))
        and not (run.stand_in and key.startswith("atari.") and key != "atari.max_frames")
    } | {"frames": run.frames, "precision": run.precision, "evaluation.epsilon": run.epsilon}


def _format_values(values: Sequence[Any]) -> str:
    texts = list(dict.fromkeys(map(format_setting, values)))
    if len(texts) > _MAX_LISTED_COUNT and all(isinstance(v, int | float) for v in values):
        return f"{len(texts)} values, {format_range(values, format_setting)}"
    return ", ".join(texts)


def _collect_settings(grid: Grid) -> pd.DataFrame:
    """The rows of hyperparameters.csv."""
    runs = _add_entry_column(grid.runs.dropna(subset="changes"))
    runs = runs.rename(columns={"evaluation_epsilon": "epsilon"})
    runs = runs.drop_duplicates(["agent", "stand_in", "changes", "precision", "epsilon"])
    values: dict[tuple, list] = defaultdict(list)
    for run in runs.itertuples():
        for key, value in _reconstruct_settings(run).items():
            if pd.notna(value):
                values[run.entry, "other" if run.stand_in else "atari", key].append(value)
    rows = [(*labels, _format_values(items)) for labels, items in values.items()]
    return pd.DataFrame(rows, columns=["agent", "games", "setting", "value"])


def build_hyperparameter_tables(grid: Grid) -> list[Table]:
    """The table `hyperparameters`, if the settings of any run are known."""
    if not grid.agents or (data := _collect_settings(grid)).empty:
        return []
    names = data["agent"].unique()
    labels = data["agent"].map({name: format_agent_name(name, names) for name in names})
    if data["games"].nunique() > 1:
        labels = labels + data["games"].map({"atari": " on Atari", "other": " on other tasks"})
    differing_rows, shared_rows = [], []
    for key, rows in data.assign(label=labels).groupby("setting", sort=False):
        if rows["value"].isin(_DISABLED_VALUES).all() and key != "evaluation.epsilon":
            continue
        for value, agents in rows.groupby("value", sort=False)["label"]:
            if len(agents) == labels.nunique():
                shared_rows.append((key, value, "all"))
            else:
                differing_rows.append((key, value, ", ".join(agents)))
    note = (
        "Settings that differ between agents come first, and a sweep lists its values. Settings "
        "that no agent reads, or that are 0, false or none for all, are omitted."
    )
    formatted = pd.DataFrame(differing_rows + shared_rows, columns=["Setting", "Value", "Agents"])
    return [Table("hyperparameters", "Hyperparameters", note, data, formatted)]


def _describe_training(grid: Grid) -> list[str]:
    runs = _add_entry_column(grid.runs)
    agents = [
        label if entry == preset else f"{entry} (based on {label})"
        for entry, preset in runs[["entry", "preset"]].drop_duplicates().to_numpy()
        for label in [PRESET_LABELS.get(preset, preset)]
    ]
    games = format_count(len(grid.games), "game")
    if len(grid.games) <= _MAX_LISTED_COUNT:
        games = format_series(grid.games)
    seeds = format_count(runs.groupby(["agent", "game"]).size(), "seed")
    sentences = [
        f"We trained {format_series(agents)} on {games} for {format_range(runs['frames'])} frames, "
        f"with {seeds} for each agent and game ({format_count(runs['run'].nunique(), 'run')})."
    ]
    if missing_runs := grid.results.missing_runs:
        sentences.append(f"The results omit {format_count(len(missing_runs), 'unfinished run')}.")
    if runs["reduced"].any():
        sentences.append(
            "The hyperparameters are not those of the original papers; the table lists them."
        )
    for name, keys in grid.results.sweeps.items():
        if point_count := len(grid.select_runs(sweep=name).agents):
            sentences.append(
                f"For {format_agent_name(name)} we tried {format_count(point_count, 'setting')} of "
                f"{format_series(keys)}, and ranked them by late score."
            )
    return sentences


def _describe_evaluation(grid: Grid) -> list[str]:
    runs = grid.runs
    evaluation_counts = grid.results.evaluations.groupby("run").size()[runs["run"]]
    epsilons = runs["evaluation_epsilon"].dropna()
    policy = f" with an exploration rate of {format_range(epsilons)}" if len(epsilons) else ""
    sentences = [
        f"Each run had {format_count(evaluation_counts, 'evaluation')} of "
        f"{format_count(runs['episodes'], 'episode')}{policy}."
    ]
    for protocol, max_frames in runs.loc[~runs["stand_in"], ["protocol", "max_frames"]].values[:1]:
        sentences.append(
            f"Atari games used {_PROTOCOL_DESCRIPTIONS.get(protocol, protocol)}, and evaluation "
            f"episodes were capped at {format_number(max_frames)} frames."
        )
    if runs["human"].notna().any():
        sentences.append(grid.filter_runs(runs["human"].notna()).describe_normalisation())
    if raw_games := runs.loc[runs["human"].isna(), "game"].unique().tolist():
        sentences.append(f"Scores on {format_list(raw_games)} are raw.")
    return sentences


def _describe_statistics(grid: Grid, has_tested_claims: bool) -> list[str]:
    sentences = []
    if grid.runs.groupby(["agent", "game"]).size().min() >= MIN_SEED_COUNT:
        sentences.append(
            "Aggregate scores have 95% intervals from a bootstrap over seeds, stratified by game "
            "(Agarwal et al. 2021)."
        )
    if has_tested_claims or grid.results.sweeps:
        sentences.append(LATE_SCORE_DEFINITION)
    if has_tested_claims:
        sentences.append(
            "Agents were compared by a two-sided 95% t interval of the difference in late score, "
            "with a bootstrap standard error and Welch-Satterthwaite degrees of freedom, before "
            "and after Holm's correction for multiple comparisons."
        )
    return sentences


def _describe_computation(grid: Grid) -> str:
    runs = grid.runs.drop_duplicates("run")
    versions = [json.loads(text) for text in runs["versions"].dropna().unique()]
    packages = dict.fromkeys(
        f"{name} {entry[name]}"
        for name in _REPORTED_PACKAGES
        for entry in versions
        if name in entry
    )
    minutes = runs["seconds"].sum() / 60
    duration = f"{minutes:.1f} minutes" if minutes < 120 else f"{minutes / 60:,.1f} hours"
    devices = format_list(runs["device"].dropna().unique().tolist())
    software = format_series(list(packages))
    return f"The runs took {duration} in total (device: {devices}), with {software}."


def describe_methods(grid: Grid, claims: Table) -> str:
    """One paragraph of plain text, or an empty string if `grid` has no runs."""
    if not grid.agents:
        return ""
    has_tested_claims = bool(claims.data.loc[claims.formatted.index, "p_value"].notna().any())
    sentences = _describe_training(grid) + _describe_evaluation(grid)
    sentences += _describe_statistics(grid, has_tested_claims)
    return " ".join([*sentences, _describe_computation(grid)])
