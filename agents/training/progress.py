"""Progress reporting: the terminal's progress bar, progress.json and TensorBoard logs."""

import contextlib
import json
import time

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar
from tqdm import tqdm

from qladder.agents import files
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.record import PROGRESS_KEYS, RunDirectory

BAR_FORMAT = "{desc} {percentage:3.0f}% {n_fmt}/{total_fmt} frames, {rate_fmt}{postfix}"
ETA_FORMAT = ", {remaining} left, ends {eta:%a %H:%M}"
REPORT_INTERVAL_SECONDS = 10


def get_tensorboard_tag(metric_name: str) -> str:
    return (
        metric_name if "/" in metric_name else f"training/{metric_name.removeprefix('training_')}"
    )


class ProgressReporter(contextlib.ExitStack):
    def __init__(
        self, label: str, directory: RunDirectory, loop: TrainingLoop, interactive: bool = False
    ) -> None:
        """With `interactive`, redraw the bar every second even if stderr is not a terminal."""
        super().__init__()
        self.directory, self.loop = directory, loop
        self.bar = tqdm(
            desc=label,
            total=loop.config.frames,
            initial=loop.frames,
            unit="",
            unit_scale=True,
            bar_format=BAR_FORMAT,
        )
        self.enter_context(self.bar)
        self.bar.bar_format = BAR_FORMAT + ETA_FORMAT  # the ETA is undefined in the first line
        self.bar.miniters, self.bar.dynamic_miniters = 1, False
        self.bar.mininterval = 1 if interactive or self.bar.fp.isatty() else 30
        # A run that continues another's checkpoint starts its log with the earlier metrics.
        self.logged_metric_count = len(loop.metrics) if directory.tensorboard.exists() else 0
        with files.report_write_errors(directory.tensorboard):
            directory.tensorboard.mkdir(exist_ok=True)
            # SummaryWriter queues events, so a kill would lose some from before the checkpoint.
            self.writer = EventsWriter(str(directory.tensorboard / "events"), f".{loop.frames}")
        self.callback(self._close_writer)
        self._log_new_metrics()
        # TensorBoard then discards the events that an earlier process logged after its checkpoint.
        self._write_event(loop.frames + 1, session_log=SessionLog(status=SessionLog.START))
        self.callback(self._log_new_metrics)
        self.report_time, self.report_frames = time.time(), loop.frames
        self.frames_per_second = 0.0

    def report_step(self, evaluated: bool) -> None:
        loop = self.loop
        if evaluated:
            self.bar.set_postfix_str(f"score {loop.scores[-1]:,.1f}", refresh=False)
        self.bar.update(min(loop.frames, loop.config.frames) - self.bar.n)
        self._log_new_metrics()
        if time.time() - self.report_time >= REPORT_INTERVAL_SECONDS:
            self._write_report()

    def _log_new_metrics(self) -> None:
        for frames, name, value in self.loop.metrics[self.logged_metric_count :]:
            self._write_event(frames, summary=scalar(get_tensorboard_tag(name), value))
            self.logged_metric_count += 1

    def _close_writer(self) -> None:
        with files.report_write_errors(self.directory.tensorboard):
            self.writer.close()

    def _write_event(self, frames: int, **fields: object) -> None:
        with files.report_write_errors(self.directory.tensorboard):
            self.writer.write_event(Event(wall_time=time.time(), step=frames, **fields))
            self.writer.flush()

    def _write_report(self) -> None:
        now, frames, scores = time.time(), self.loop.frames, self.loop.scores
        rate = (frames - self.report_frames) / (now - self.report_time)
        self.report_time, self.report_frames = now, frames
        self.frames_per_second = 0.9 * (self.frames_per_second or rate) + 0.1 * rate
        self._write_event(frames, summary=scalar("speed/frames_per_second", rate))
        values = now, frames, self.frames_per_second, scores[-1] if scores else None
        report = dict(zip(PROGRESS_KEYS, values, strict=True))
        files.write_atomic(self.directory.progress, json.dumps(report))
