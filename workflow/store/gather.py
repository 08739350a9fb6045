"""From run directories to a study's tidy tables, which docs/results.md describes."""

import itertools
import json
import sys
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from qladder.agents import files
from qladder.agents.errors import UserError
from qladder.agents.training.record import RunDirectory
from qladder.workflow.analysis.formats import read_csv, to_csv, unescape_formulas
from qladder.workflow.experiment import MAIN_EXPERIMENT
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.manifest import Manifest
from qladder.workflow.store.paths import RUNS_DIRECTORY, get_marker_path
from qladder.workflow.store.rescoring import get_result_path, read_result
from qladder.workflow.store.tables import (
    COLUMNS,
    RESCORED_COLUMNS,
    RESCORED_FILENAME,
    TableSet,
    open_archived_tables,
    open_study_tables,
)
from qladder.workflow.store.transaction import replace_tables

MAX_METRIC_POINT_COUNT = 25
METRIC_FORMAT = "{:.4g}"
Tables = dict[str, pd.DataFrame]


def gather(plan: dict[str, Any]) -> None:
    """Write the tables of `Layout.plan`, and then the marker."""
    expected = plan["expected_tables"]
    sources = []
    if not plan["retrain"]:
        sources = [open_study_tables(plan["study"], expected), *open_archived_tables(expected)]
    parts = _read_runs(plan["rows"], sources)

    contents = {}
    for filename, columns in COLUMNS.items():
        table = _concatenate([part[filename] for part in parts if filename in part], columns)
        if filename == "runs.csv":
            table = pd.DataFrame(plan["rows"] or {"run": []}).astype({"run": str}).merge(table)
        else:
            table = table.sort_values(["run", "frames"], kind="stable")
        if len(table) or filename != "metrics.csv":
            contents[filename] = to_csv(table).encode()
    if plan["rescore"]:
        contents[RESCORED_FILENAME] = to_csv(_collect_rescores(plan, sources)).encode()
    for name, table_id in plan["pieces"].items():
        cached_table = CachedTable(table_id)
        content = cached_table.find_intact_copy(sources).read_text("utf-8").encode()
        if cached_table.path.exists() and not cached_table.is_verified:
            cached_table.write(content)
        contents[f"{name}.csv"] = content
    manifest = Manifest.create(plan, contents)
    replace_tables(manifest, contents)
    files.write_atomic(get_marker_path(plan["study"]), manifest.checksum)


def _read_runs(rows: Sequence[dict[str, Any]], sources: Sequence[TableSet]) -> list[Tables]:
    """Read each run from its directory, or else from the first verified tables that hold it."""
    parts, missing_run_ids, errors = [], set(), {}
    for run_id in dict.fromkeys(row["run"] for row in rows):
        directory = RunDirectory(RUNS_DIRECTORY / run_id)
        try:
            if directory.is_finished:
                parts.append(_read_run_directory(directory))
                continue
        except UserError as error:
            errors[run_id] = error
        missing_run_ids.add(run_id)
    for tables in sources:
        if missing_run_ids and (run_ids := missing_run_ids & tables.verified_run_ids):
            parts.append(_read_stored_rows(tables, run_ids))
            missing_run_ids -= run_ids
    for run_id, run_error in errors.items():
        if run_id in missing_run_ids:
            raise run_error
        print(f"Using the stored rows of run {run_id}, because: {run_error}", file=sys.stderr)
    if missing_run_ids:
        labels = "; ".join(
            f"{row['agent']} on {row['game']}, seed {row['seed']}"
            for row in rows
            if row["run"] in missing_run_ids
        )
        raise UserError(f"These runs are missing, so nothing was aggregated: {labels}.")
    return parts


def _collect_rescores(plan: dict[str, Any], sources: Sequence[TableSet]) -> pd.DataFrame:
    """Read each result from its file, or else from the first verified tables that hold it."""
    stored_rows = {
        (row["run"], row["recipe"]): row
        for tables in reversed(sources)
        if tables.verified_rescores
        for row in read_csv(tables.directory / RESCORED_FILENAME).to_dict("records")
    }
    run_ids = {row["run"] for row in plan["rows"] if row["experiment"] == MAIN_EXPERIMENT}
    rows = []
    for recipe_id, run_id in itertools.product(plan["rescore"], sorted(run_ids)):
        key = run_id, recipe_id
        is_stored = key in stored_rows and not get_result_path(*key).exists()
        row = stored_rows[key] if is_stored else read_result(*key)
        rows.append(row | {"name": plan["rescore"][recipe_id]})
    return pd.DataFrame(rows, columns=RESCORED_COLUMNS)


def _concatenate(parts: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    nonempty_parts = [part[columns] for part in parts if len(part)]
    if not nonempty_parts:
        return pd.DataFrame(columns=columns).astype({"run": str})
    return pd.concat(nonempty_parts)


def _read_run_directory(directory: RunDirectory) -> Tables:
    directory.verify()
    tables = {
        "runs.csv": pd.DataFrame([_read_provenance(directory)]),
        "evaluations.csv": _aggregate_episodes(read_csv(directory.evaluations)),
    }
    if directory.arms.exists():
        episodes = read_csv(directory.arms).query("role != 'bandit'")
        by_arm = episodes.groupby(["frames", "role", "arm"], as_index=False)
        tables["arms.csv"] = by_arm[["score"]].mean()
    if directory.metrics in directory.list_result_files(directory.read_record()):
        tables["metrics.csv"] = downsample_metrics(_read_metrics(directory.metrics))
    return {filename: table.assign(run=directory.path.name) for filename, table in tables.items()}


def _aggregate_episodes(episodes: pd.DataFrame) -> pd.DataFrame:
    """Value columns are means over states, so each episode is weighted by its length."""
    value_columns = ["value_estimate", "discounted_return"]
    weights = episodes["steps"] / episodes.groupby("frames")["steps"].transform("sum")
    episodes[value_columns] = episodes[value_columns].mul(weights, axis=0)
    by_frames = episodes.groupby("frames")
    table = by_frames.agg(
        score=("score", "mean"),
        episodes=("score", "size"),
        truncated=("truncated", "sum"),
        flagged=("flagged", "sum"),
        arm=("arm", "first"),
    )
    # A user's agent need not measure the values: they then stay empty.
    return table.join(by_frames[value_columns].sum(min_count=1)).reset_index()


def _read_metrics(path: Path) -> pd.DataFrame:
    types = {"run": "str", "frames": "int64", "name": "str", "value": "float64"}
    metrics = pd.read_csv(
        path, dtype=types, keep_default_na=False, na_values={"value": ["", "nan"]}
    )
    return metrics.assign(name=unescape_formulas(metrics["name"]))


def downsample_metrics(metrics: pd.DataFrame) -> pd.DataFrame:
    """Average each metric within equal intervals of frames, labelled with their last sample."""
    last_frame = max(1, metrics["frames"].max())
    intervals = (metrics["frames"].clip(lower=1) * MAX_METRIC_POINT_COUNT - 1) // last_frame
    table = metrics.groupby(["name", intervals.rename("interval")]).agg(
        frames=("frames", "max"), value=("value", "mean")
    )
    return table.assign(value=table["value"].map(METRIC_FORMAT.format).astype(float)).reset_index()


def _read_provenance(directory: RunDirectory) -> dict[str, Any]:
    record = directory.read_record()
    config = directory.read_config()
    random_score = optimal_score = None
    if not config.is_atari:
        random_score, optimal_score = _get_known_scores(config.game, *config.env_options.items())
    return {
        "random_score": random_score,
        "optimal_score": optimal_score,
        "weights_sha256": record["weights_sha256"],
        "device": record["hardware"]["device"],
        "precision": record["hardware"]["precision"],
        "seconds": round(sum(record["seconds"].values()), 1),
        "versions": json.dumps(record["versions"]),
    }


@cache
def _get_known_scores(
    game: str, *env_options: tuple[str, Any]
) -> tuple[float | None, float | None]:
    from qladder.agents.envs.factory import get_known_scores

    return get_known_scores(game, dict(env_options))


def _read_stored_rows(source: TableSet, run_ids: Collection[str]) -> Tables:
    assert source.manifest
    tables = {
        filename: (_read_metrics if filename == "metrics.csv" else read_csv)(
            source.directory / filename
        )
        for filename in COLUMNS
        if filename in source.manifest.filenames
    }
    tables["runs.csv"] = tables["runs.csv"].drop_duplicates("run")
    return {filename: table[table["run"].isin(run_ids)] for filename, table in tables.items()}
