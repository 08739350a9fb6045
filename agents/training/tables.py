"""A run's episodes and metrics as the content of its CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.record import RunDirectory

EPISODE_COLUMNS = (
    *("frames", "score", "steps", "truncated", "flagged"),
    *("arm", "value_estimate", "discounted_return"),
)


def format_tables(loop: TrainingLoop, directory: RunDirectory) -> dict[Path, bytes]:
    def format_episodes(episodes: list[dict[str, Any]], columns: Sequence[str]) -> bytes:
        return _format_csv(columns, (map(episode.get, columns) for episode in episodes))

    scored_episodes = [episode for episode in loop.episodes if episode["role"] == "score"]
    metrics = ((frames, name, float(value)) for frames, name, value in loop.metrics)
    tables = {
        directory.evaluations: format_episodes(scored_episodes, EPISODE_COLUMNS),
        directory.metrics: _format_csv(("frames", "name", "value"), metrics),
    }
    if other_episodes := [episode for episode in loop.episodes if episode["role"] != "score"]:
        tables[directory.arms] = format_episodes(other_episodes, (*EPISODE_COLUMNS, "role"))
    return tables


def _format_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *rows])
    return text.getvalue().encode()
