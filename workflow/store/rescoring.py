"""The job that scores one run's final weights again, and the file in which it caches the result."""

import csv
import json
import statistics
from collections.abc import Collection
from pathlib import Path
from typing import Any

from qladder.agents import files
from qladder.agents.errors import UserError
from qladder.agents.training.record import RunDirectory
from qladder.workflow.experiment import SCORING_COLUMNS
from qladder.workflow.store.auxiliary import CachedTable
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.store.tables import TableSet
from qladder.workflow.studies.spec import RunSpec


def get_result_path(run_id: str, recipe_id: str) -> Path:
    """In the run's directory, so that deleting the run also deletes the scores of its weights."""
    return RUNS_DIRECTORY / run_id / f"{recipe_id}.json"


def rescore_run(result_path: Path) -> None:
    """Run the episodes that `qladder evaluate` would run under the recipe's settings."""
    import torch

    from qladder.agents.training.saved import SavedAgent

    torch.set_num_threads(1)
    directory = result_path.parent
    # A plug-in is imported only if the study names it, which the run's hash then proves.
    if (run_id := RunDirectory(directory).read_config().run_hash) != directory.name:
        raise UserError(f"{directory} holds run {run_id}, expected {directory.name}.")
    settings = json.loads(CachedTable(result_path.stem).recipe_path.read_bytes())
    with SavedAgent(directory, "last", settings, allow_plugins=True) as saved_agent:
        episodes = saved_agent.run_episodes()
    spec = RunSpec("", "", saved_agent.config)
    scoring = {column: spec.get_setting(key) for key, column in SCORING_COLUMNS.items()}
    files.write_atomic(result_path, json.dumps({"scoring": scoring, "episodes": episodes}) + "\n")


def read_result(run_id: str, recipe_id: str) -> dict[str, Any]:
    """The result's row in rescored.csv, without `name`."""
    path = get_result_path(run_id, recipe_id)
    try:
        result = json.loads(path.read_bytes())
        episodes = result["episodes"]
        return {
            "run": run_id,
            "recipe": recipe_id,
            **{column: result["scoring"][column] for column in SCORING_COLUMNS.values()},
            "score": statistics.fmean(episode["score"] for episode in episodes),
            **{key: sum(episode[key] for episode in episodes) for key in ("truncated", "flagged")},
        }
    except (OSError, ValueError, LookupError, TypeError):
        raise UserError(
            f"{path} is missing, truncated or altered. Delete it and repeat the command."
        ) from None


def describe_avoidable_training(specs: Collection[RunSpec], tables: TableSet) -> str:
    """A notice if some `specs` differ from runs in `tables` only in scoring, or else ""."""
    if not specs or not tables.manifest or tables.describe_fault(["runs.csv"]):
        return ""
    rows = list(csv.DictReader(tables.read_bytes("runs.csv").decode().splitlines()))
    stored_rows = {(row["changes"], row["preset"], row["game"], row["seed"]): row for row in rows}
    run_count, example = 0, {}
    for spec in specs:
        config = spec.config
        row = stored_rows.get((spec.changes_json, spec.preset, config.game, str(config.seed)), {})
        settings = {key: spec.get_setting(key) for key in SCORING_COLUMNS} if row else {}
        old_settings = {
            key: type(value)(row.get(SCORING_COLUMNS[key], value))
            for key, value in settings.items()
        }
        if old_settings != settings and _compute_run_hash(spec, old_settings) == row["run"]:
            run_count += 1
            example = {key: value for key, value in settings.items() if value != old_settings[key]}
    if not run_count:
        return ""
    return (
        f"{run_count:,} run(s) to be trained differ from finished ones only in "
        f"{', '.join(example)}. To score the finished weights instead, undo that change and add "
        f"`rescore: {{{', '.join(f'{key}: {value}' for key, value in example.items())}}}`."
    )


def _compute_run_hash(spec: RunSpec, scoring: dict[str, Any]) -> str:
    values = {key.removeprefix("evaluation."): value for key, value in scoring.items()}
    protocol = values.pop("protocol")
    evaluation = spec.config.evaluation.model_copy(update=values)
    return spec.config.model_copy(update={"protocol": protocol, "evaluation": evaluation}).run_hash
