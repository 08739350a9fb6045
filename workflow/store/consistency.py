"""Checks for tables that have no recorded checksum, such as those of qladder 0.1."""

import csv
import io
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qladder.agents.config import Config
from qladder.workflow.store.manifest import MANIFEST_FILENAME, REQUIRED_FILENAMES, Manifest

Rows = list[dict[str, str]]


def read_complete_rows(path: Path) -> Rows | None:
    """Return None if the CSV file is missing, ends within a line, or has a malformed row."""
    try:
        text = path.read_text("utf-8-sig")
        header, *rows = csv.reader(io.StringIO(text), strict=True)
        return [dict(zip(header, row, strict=True)) for row in rows] if text[-1] == "\n" else None
    except (OSError, ValueError, csv.Error):
        return None


def compute_row_counts(config: Config) -> dict[str, int]:
    """The number of rows that qladder 0.1 gathered from a run, by file name."""
    step_frames = config.envs * config.frames_per_step
    earlier_steps = (config.frames - 1) // step_frames
    count = 1 + min(earlier_steps, earlier_steps * step_frames // config.evaluation.every_frames)
    has_arm_rows = config.evaluation.end_arms and not config.factory
    return {"evaluations.csv": count} | ({"arms.csv": 2 * count} if has_arm_rows else {})


def find_inconsistencies(
    directory: Path, manifest: Manifest, expected: Mapping[str, Any]
) -> dict[str, str]:
    """The fault of each file that contradicts the others, or `expected`.

    `expected` may give the `fingerprint`, `pieces` and `row_counts` of the study that is read.
    """
    faults, tables = {}, {}
    for filename in manifest.filenames:
        rows = read_complete_rows(directory / filename)
        if rows is None:
            faults[filename] = "is missing or truncated"
        elif filename in REQUIRED_FILENAMES and rows and not {"run", "frames"} <= rows[0].keys():
            faults[filename] = "lacks the column run or frames"
        else:
            tables[filename] = rows
    if not faults.keys().isdisjoint(REQUIRED_FILENAMES):
        return faults

    budgets = {row["run"]: row["frames"] for row in tables["runs.csv"]}
    final_frames = {row["run"]: row["frames"] for row in tables["evaluations.csv"]}
    expected_run_ids = set(final_frames)
    if manifest.fingerprint == expected.get("fingerprint"):
        expected_run_ids.update(expected["row_counts"])
        if manifest.pieces != expected["pieces"]:
            faults[MANIFEST_FILENAME] = "lists pieces that contradict its fingerprint"
    if absent_run_ids := expected_run_ids - budgets.keys():
        faults["runs.csv"] = f"lacks run {min(absent_run_ids)}"
    actual_counts = {
        filename: Counter(row["run"] for row in tables[filename]) for filename in REQUIRED_FILENAMES
    }
    for run_id, budget in budgets.items():
        if final_frames.get(run_id) != budget:
            faults["evaluations.csv"] = f"does not end at frame {budget} for run {run_id}"
        for filename, count in expected.get("row_counts", {}).get(run_id, {}).items():
            if (actual_count := actual_counts[filename][run_id]) != count:
                faults[filename] = f"has {actual_count} rows for run {run_id}, expected {count}"
    return faults
