"""`qladder status`: the state of each run of a study. It writes nothing."""

import contextlib
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from qladder.agents.errors import UserError
from qladder.agents.locks import is_training
from qladder.workflow.launch import slurm
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.launch.formatting import format_table
from qladder.workflow.store.layout import Layout
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.study import Study

STATES = ("failed", "running", "stopped", "queued", "waiting", "done")
ALWAYS_LISTED_STATES = STATES[:3]
MAX_FULL_LIST_LENGTH, MAX_INSPECTED_RUN_COUNT = 50, 5000
HEADER = ("run", "agent", "game", "seed", "state", "done", "score", "ends")


class RunStatus(NamedTuple):
    spec: RunSpec
    state: str
    frames: int = 0
    score: float | None = None
    end_time: float | None = None
    error: str = ""

    def format_row(self) -> tuple[str, ...]:
        config = self.spec.config
        return (
            self.spec.name,
            self.spec.label,
            config.game,
            str(config.seed),
            self.state,
            f"{min(100, 100 * self.frames // config.frames)}%",
            "-" if self.score is None else f"{self.score:,.1f}",
            time.strftime("%F %H:%M", time.localtime(self.end_time)) if self.end_time else "-",
        )


def get_run_status(spec: RunSpec, is_archived: bool = False, is_queued: bool = False) -> RunStatus:
    attempt = Attempt(RUNS_DIRECTORY / spec.name)
    directory, total_frames = attempt.directory, spec.config.frames
    try:
        record = directory.read_record()
        if record.get("status") == "finished":
            # Hashing every run is too slow, so hash only those for which a job reported an error.
            directory.verify(check_contents=attempt.error_path.exists())
    except UserError as error:
        return RunStatus(spec, "failed", error=str(error))
    frames, score = record.get("frames", 0), record.get("score")
    if record.get("status") == "finished":
        return RunStatus(spec, "done", total_frames, score, directory.record.stat().st_mtime)
    if is_archived:
        return RunStatus(spec, "done", total_frames)
    if is_training(directory.path):
        progress: dict[str, Any] = json.loads(_read_text(directory.progress) or "{}")
        if not (frame_rate := progress.get("frames_per_second")):
            return RunStatus(spec, "running", frames, score)
        end_time = progress["time"] + (total_frames - progress["frames"]) / frame_rate
        return RunStatus(spec, "running", progress["frames"], progress["score"], end_time)
    if is_queued:
        return RunStatus(spec, "queued", frames, score)
    if message := _read_text(attempt.error_path):
        return RunStatus(spec, "failed", frames, score, error=message)
    has_started = record or attempt.log_path.exists()
    return RunStatus(spec, "stopped" if has_started else "waiting", frames, score)


def _iterate_statuses(layout: Layout, trusts_markers: bool) -> Iterator[RunStatus]:
    """With `trusts_markers`, a run that its job marked as done is not inspected."""
    queued_ids = _get_queued_run_ids()
    for run_id, spec in layout.study.runs.items():
        is_archived, is_queued = run_id in layout.archived_ids, run_id in queued_ids
        if run_id in layout.run_directory_names:
            if trusts_markers and Path(f"{RUNS_DIRECTORY}/{run_id}/done").exists():
                yield RunStatus(spec, "done", spec.config.frames)
            else:
                yield get_run_status(spec, is_archived, is_queued)
        elif is_archived:
            yield RunStatus(spec, "done", spec.config.frames)
        else:
            yield RunStatus(spec, "queued" if is_queued else "waiting")


def format_study_status(study: Study, list_all: bool = False) -> str:
    layout = Layout(study)
    layout.print_rescore_notice()
    trusts_markers = not list_all and len(study.runs) > MAX_INSPECTED_RUN_COUNT
    statuses = list(_iterate_statuses(layout, trusts_markers))
    statuses.sort(key=lambda status: (STATES.index(status.state), str(status.spec)))
    state_counts = Counter(status.state for status in statuses)
    summary = [f"{count:,} {state}" for state, count in state_counts.items()]
    lines = [", ".join([f"{study.name}: {len(statuses):,} runs", *summary])]
    list_all = list_all or len(statuses) <= MAX_FULL_LIST_LENGTH
    rows = [s.format_row() for s in statuses if list_all or s.state in ALWAYS_LISTED_STATES]
    if rows:
        lines.append(format_table([HEADER, *rows], text_column_count=5))
    if len(rows) < len(statuses):
        action = "lists and verifies" if trusts_markers else "lists"
        lines.append(f"--all {action} the other {len(statuses) - len(rows):,}.")
    for status in statuses:
        if status.state in ("failed", "stopped"):
            cause = status.error or "it was interrupted or killed, and resumes at the next launch."
            lines += ["", f"{status.spec}: {cause}"]
            lines += [f"  log: {path}" for path in _list_log_paths(status.spec)]
    return "\n".join(lines)


def _read_text(path: Path) -> str:
    """Return "" for a missing file: a running job may delete it at any time."""
    with contextlib.suppress(FileNotFoundError):
        return path.read_text("utf-8")
    return ""


def _list_log_paths(spec: RunSpec) -> list[Path]:
    """Return train.log and the latest SLURM log, which records time-limit and OOM kills."""
    slurm_logs = slurm.LOG_DIRECTORY.glob(f"rule_train/{spec.name}/*.log")
    latest_slurm_logs = sorted(slurm_logs, key=os.path.getmtime)[-1:]
    paths = [Attempt(RUNS_DIRECTORY / spec.name).log_path, *latest_slurm_logs]
    return [path for path in paths if path.exists()]


def _get_queued_run_ids() -> set[str]:
    if not slurm.LOG_DIRECTORY.exists():
        return set()
    try:
        return {job.digest for job in slurm.list_queued_jobs()}
    except UserError as error:
        print(f"Queued runs cannot be identified. {error}", file=sys.stderr)
        return set()
