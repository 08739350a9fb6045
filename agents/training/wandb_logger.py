"""Logging a run to Weights & Biases. The package is optional, and its errors stop only logging."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from qladder.agents.errors import UserError
from qladder.agents.training.record import Record, format_agent_label

if TYPE_CHECKING:
    from qladder.agents.training.loop import TrainingLoop

# Bounds the wait for a login, for the start of a run, and for its last upload.
TIMEOUT_SECONDS = 60


def check_wandb(project: str) -> None:
    """Raise `UserError` if the package is missing or rejects the name `project`."""
    try:
        # A log directory named wandb imports as an empty package, so import its members.
        from wandb import Settings
        from wandb.errors import UsageError
    except ImportError as error:
        raise UserError(
            "Logging to Weights & Biases needs the wandb package: pip install 'qladder[wandb]'."
        ) from error
    try:
        Settings(project=project)
    except UsageError as error:
        raise UserError(f"wandb: {error}.") from None


class WandbLogger(contextlib.AbstractContextManager):
    """Logs to the W&B run whose id is the run hash, with frames as its steps.

    Each segment logs every row that W&B lacks, including those from before its checkpoint.
    """

    def __init__(self, project: str, record: Record, path: Path, loop: TrainingLoop) -> None:
        self.loop, self.metric_count, self.episode_count = loop, 0, 0
        self.run: Any = None
        self.has_failed = False
        label = f"{format_agent_label(record['agent'], record['reduced'])} on {record['game']}"
        with self._report_failure():
            import wandb

            self.run = wandb.init(
                project=project,
                id=record["run"],
                resume="allow",
                reinit="create_new",  # a plug-in may have its own run
                name=f"{label}, seed {record['seed']}",
                group=label,
                config=record["config"] | {"agent": record["agent"]},
                dir=os.environ.get("WANDB_DIR") or path,
                settings=wandb.Settings(
                    console="off",
                    quiet=True,
                    login_timeout=TIMEOUT_SECONDS,
                    init_timeout=TIMEOUT_SECONDS,
                    finish_timeout=TIMEOUT_SECONDS,
                ),
            )
            self.run.define_metric("*", step_metric="frames")
            self.first_missing_frames = self.run.step

    def log_new_rows(self) -> None:
        if self.has_failed or self.metric_count == len(self.loop.metrics):
            return
        with self._report_failure():
            for frames, row in sorted(self._collect_new_rows().items()):
                if frames >= self.first_missing_frames:
                    self.run.log(row | {"frames": frames}, step=frames, commit=True)

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self.log_new_rows()
        if self.run is not None:
            with self._report_failure():
                self.run.finish(exit_code=int(error_type is not None))

    def _collect_new_rows(self) -> dict[int, dict[str, float]]:
        metrics, episodes = self.loop.metrics, self.loop.episodes
        rows: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for frames, name, value in metrics[self.metric_count :]:
            rows[frames][name] = value
        scores = defaultdict(list)
        for episode in episodes[self.episode_count :]:
            scores[episode["frames"], f"evaluation/{episode['role']}"].append(episode["score"])
        for (frames, name), values in scores.items():
            rows[frames] |= {
                name: fmean(values),
                f"{name}_min": min(values),
                f"{name}_max": max(values),
            }
        self.metric_count, self.episode_count = len(metrics), len(episodes)
        return rows

    @contextlib.contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                cause = " ".join(f"{type(error).__name__}: {error}".split())
                print(
                    f"qladder: Logging to Weights & Biases stopped ({cause}). "
                    "The run and its files are unaffected.",
                    file=sys.stderr,
                )
            self.has_failed = True
