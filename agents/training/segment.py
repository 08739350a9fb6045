"""The part of a run that one process trains: its checkpoints, logs and result files."""

import contextlib
import hashlib
import math
import platform
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from qladder import __version__
from qladder.agents.config import Config
from qladder.agents.envs.atari import get_rom_path
from qladder.agents.errors import DivergedError, StoppedError, UserError
from qladder.agents.training import checkpoint
from qladder.agents.training.hardware import (
    Hardware,
)
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.progress import ProgressReporter
from qladder.agents.training.record import Record, RunDirectory, format_agent_label
from qladder.agents.training.tables import format_tables
from qladder.agents.training.verification import compute_checksum
from qladder.agents.training.wandb_logger import WandbLogger

LIBRARIES = ("torch", "numpy", "numba", "ale-py", "gymnasium")


@dataclass(frozen=True)
class Options:
    """Execution options. None of them is part of the run hash."""

    device: str = "auto"
    threads: int | None = None  # None: the recorded count, or `default_threads` for a new run
    workers: int | None = None
    checkpoint_seconds: float = 600
    deadline: float = math.inf  # checkpoint and stop at this `time.time()`
    wait: bool = False  # block, instead of failing, while another trainer has the lock
    default_threads: int | None = None  # None: all cores, up to 16
    server_directory: Path | None = None  # of the device server's socket; None: no server
    interactive: bool = False  # redraw the progress bar every second, as on a terminal
    keep_checkpoint: bool = False  # after the run finishes, for a larger budget to continue from
    wandb_project: str | None = None


class Segment:
    """Starts from `checkpoint_path`, which may be a predecessor's, or else from frame 0."""

    def __init__(
        self,
        directory: RunDirectory,
        record: Record,
        loop: TrainingLoop,
        hardware: Hardware,
        checkpoint_path: Path,
    ) -> None:
        self.directory, self.record, self.loop = directory, record, loop
        if "files" not in record:
            _upgrade_legacy_record(directory, record)
        if checkpoint_path.exists():
            self._load_checkpoint(checkpoint_path)
        elif record["frames"]:
            record.pop("continued_from", None)
            print_notice(f"{directory.checkpoint} is missing, so the run restarts at frame 0.")
        # A segment that was killed before its first checkpoint has no effect on the result.
        segments = [each for each in record["segments"] if each["start_frames"] < loop.frames]
        if segments:
            segments[-1]["end_frames"] = loop.frames
        provenance = {"versions": _get_versions(loop.config), "hardware": hardware.describe()}
        segments.append({"start_frames": loop.frames, "end_frames": loop.frames} | provenance)
        record |= provenance | {"segments": segments, "frames": loop.frames}
        # The files can be ahead of the checkpoint.
        if loop.frames:
            self._write_results(loop.serialize_weights())
        else:
            self._write_results()

    def train_to_completion(self, options: Options, logger: WandbLogger | None) -> None:
        try:
            self._run_loop(options, logger)
            self._write_results(self.loop.serialize_weights(), status="finished")
        except DivergedError as error:
            self._write_results()
            details = f"See {self.directory.metrics}."
            if self.directory.checkpoint.exists():
                details += f" The checkpoint of frame {self.record['frames']:,} is kept."
            raise DivergedError(error.what, details) from error
        except StoppedError:
            raise
        except Exception:
            with contextlib.suppress(UserError):  # the error can be a full disk
                self._write_results()
            raise

    def _run_loop(self, options: Options, logger: WandbLogger | None) -> None:
        loop, record, checkpoint_time = self.loop, self.record, time.monotonic()
        label = f"{format_agent_label(record['agent'], record['reduced'])} on {record['game']}"
        with (
            _defer_signals() as signals,
            ProgressReporter(label, self.directory, loop, options.interactive) as progress,
        ):
            if self._is_kept_checkpoint_due:
                self._save_checkpoint()
            for evaluated in loop.iterate_steps():
                progress.report_step(evaluated)
                if logger:
                    logger.log_new_rows()
                if loop.frames >= loop.config.frames:
                    break
                should_stop = signals or time.time() >= options.deadline
                is_due = time.monotonic() - checkpoint_time >= options.checkpoint_seconds
                if should_stop or is_due or self._is_kept_checkpoint_due:
                    self._save_checkpoint()
                    checkpoint_time = time.monotonic()
                elif evaluated:
                    self._write_results()
                if should_stop:
                    raise StoppedError(loop.frames)

    @property
    def _is_kept_checkpoint_due(self) -> bool:
        """It precedes the last step, because that step's metrics and evaluation are forced."""
        config = self.loop.config
        is_last = self.loop.frames + config.envs * config.frames_per_step >= config.frames
        return is_last and self.record.get("keep_checkpoint", False)

    def _load_checkpoint(self, path: Path) -> None:
        state = checkpoint.load(path)
        run_hashes = [run["run"] for run in (self.record, *self.record.get("continued_from", []))]
        if "seconds" not in state or state.get("run", run_hashes[0]) not in run_hashes:
            raise UserError(
                f"{path} is not a checkpoint of this run. "
                "Restore the right one, or remove it to restart the run."
            )
        self.loop.load_state_dict(state)
        for phase, seconds in state["seconds"].items():
            self.loop.stopwatch.seconds[phase] += seconds
        self.record["resumed_from_frames"].append(self.loop.frames)

    def _save_checkpoint(self) -> None:
        self.loop.stopwatch.switch("saving")
        weights = self.loop.serialize_weights()  # raises before a diverged state is saved
        extras = {"run": self.record["run"], "seconds": self.loop.stopwatch.seconds}
        checkpoint.save(self.loop.state_dict() | extras, self.directory.checkpoint)
        self._write_results(weights)

    def _write_results(self, last_weights: bytes | None = None, status: str = "running") -> None:
        """Write the tables and best weights. With `last_weights`, also advance the record."""
        loop, directory = self.loop, self.directory
        loop.stopwatch.switch("saving")
        contents = format_tables(loop, directory)
        if loop.best_weights:
            contents[directory.best] = loop.best_weights
        if last_weights is None:
            directory.write_files(self.record, contents)
            return
        *earlier_segments, segment = self.record["segments"]
        directory.write_files(
            self.record,
            contents | {directory.last: last_weights},
            status=status,
            frames=loop.frames,
            score=loop.scores[-1] if loop.scores else None,
            weights_sha256=hashlib.sha256(last_weights).hexdigest(),
            seconds={phase: round(value, 3) for phase, value in loop.stopwatch.seconds.items()},
            segments=[*earlier_segments, segment | {"end_frames": loop.frames}],
        )


@contextlib.contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in the yielded list. A second SIGINT interrupts immediately."""
    received: list[int] = []

    def record_signal(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, record_signal))
        yield received


def _upgrade_legacy_record(directory: RunDirectory, record: Record) -> None:
    """Add the keys that version 0.1.0 did not write. It recorded only its last segment."""
    paths = [path for path in directory.list_result_files(record) if path.is_file()]
    segment = {
        "start_frames": max(record["resumed_from_frames"], default=0),
        "end_frames": record["frames"],
        "versions": record["versions"],
        "hardware": record["hardware"],
    }
    record |= {
        "segments": [segment],
        "files": {path.name: compute_checksum(path.read_bytes()) for path in paths},
        "pending_files": {},
    }


def _get_versions(config: Config) -> dict[str, str]:
    versions = {name: metadata.version(name) for name in LIBRARIES}
    if config.is_atari:
        versions["rom_sha256"] = hashlib.sha256(get_rom_path(config.game).read_bytes()).hexdigest()
    return {"qladder": __version__, "python": platform.python_version()} | versions


def print_notice(message: str) -> None:
    print(f"qladder: {message}", file=sys.stderr)
