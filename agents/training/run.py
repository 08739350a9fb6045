"""Training in a run directory: validate the request, and start, resume or continue the run."""

import contextlib
from dataclasses import replace
from pathlib import Path

from qladder.agents import presets
from qladder.agents.backends.device_client import DeviceClient
from qladder.agents.config import ALGORITHM_VERSION, Config
from qladder.agents.envs.factory import describe_resume_limitation
from qladder.agents.errors import UserError
from qladder.agents.training import continuation
from qladder.agents.training.hardware import (
    Hardware,
    check_cpu_fallback,
    find_device,
    get_usable_core_count,
)
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.record import FORMAT, Record, RunDirectory
from qladder.agents.training.segment import Options, Segment, print_notice
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.training.wandb_logger import WandbLogger, check_wandb


def train(
    config: Config, output_directory: Path, options: Options, agent: str, reduced: bool
) -> Record:
    """Start, resume or continue the run, or verify it if it is finished. Return its record."""
    stopwatch, directory = Stopwatch(), RunDirectory(output_directory)
    directory.check_ownership(config)
    with contextlib.ExitStack() as resources:
        server = None
        if not _is_finished(directory, config):
            _check_trainable(config)
            _find_predecessor(config, directory, options)  # may refuse, before any write
            if options.wandb_project:
                check_wandb(options.wandb_project)
            server = _connect_to_server(config, options, resources)
            if (
                not server
                and find_device(options.device).type == "cpu"
                and options.device == "auto"
            ):
                check_cpu_fallback(config)
            if limitation := describe_resume_limitation(config):
                print_notice(limitation)
        resources.enter_context(directory.acquire_lock(config, options.wait))
        if _is_finished(directory, config):
            directory.verify()
            if options.keep_checkpoint and not directory.has_kept_checkpoint:
                print_notice(f"The run in {directory.path} is finished, and kept no checkpoint.")
        else:
            predecessor = _find_predecessor(config, directory, options)
            record = _prepare_record(_create_record(config, agent, reduced), directory, predecessor)
            if options.keep_checkpoint:
                record["keep_checkpoint"] = True
                continuation.add_to_index(config, directory.path)
            if predecessor and config.is_long_run and not predecessor.read_config().is_long_run:
                # A study gives a short run one thread, which would leave a long one's cores idle.
                options = replace(options, threads=options.threads or options.default_threads)
            hardware = _select_hardware(config, options, record, server)
            workers = options.workers
            workers = get_default_worker_count(config, hardware) if workers is None else workers
            resources.enter_context(hardware.configure_process())
            loop = resources.enter_context(TrainingLoop(config, hardware, stopwatch, workers))
            checkpoint_path = (predecessor or directory).checkpoint
            segment, logger = Segment(directory, record, loop, hardware, checkpoint_path), None
            if project := options.wandb_project:
                logger = resources.enter_context(WandbLogger(project, record, directory.path, loop))
            segment.train_to_completion(options, logger)
        directory.remove_transient_files()
    return directory.read_record()


def _is_finished(directory: RunDirectory, config: Config) -> bool:
    """False for a finished run of a smaller budget."""
    return directory.is_finished and directory.read_record()["run"] == config.run_hash


def _find_predecessor(
    config: Config, directory: RunDirectory, options: Options
) -> RunDirectory | None:
    """Return the run that `config` is to continue, which may be that in `directory`."""
    if directory.read_record().get("run", config.run_hash) != config.run_hash:
        return directory
    if directory.checkpoint.exists():
        return None
    return continuation.find_predecessor(config, directory.path, options.keep_checkpoint)


def _prepare_record(
    new_record: Record, directory: RunDirectory, predecessor: RunDirectory | None
) -> Record:
    """Writes nothing, so that a checkpoint that fails to load leaves the directory unchanged."""
    record = directory.read_record() or new_record
    if record["run"] != new_record["run"]:
        record = new_record | {key: record[key] for key in ("files", "pending_files")}
    if not (predecessor and predecessor.checkpoint.exists()):
        return record
    record = continuation.inherit_history(record, predecessor.read_record())
    print_notice(f"Continuing the run of {record['frames']:,} frames in {predecessor.path}.")
    return record


def _connect_to_server(
    config: Config, options: Options, resources: contextlib.ExitStack
) -> DeviceClient | None:
    """None for a run that trains alone: a user's code could crash the other runs' server."""
    if not options.server_directory or config.factory or config.has_custom_components:
        return None
    server = resources.enter_context(DeviceClient(options.server_directory, options.device))
    has_gpu = server.request("describe", "float32")[1]["device"] != "cpu"
    return server if has_gpu or options.device == "cpu" else None


def get_default_worker_count(config: Config, hardware: Hardware) -> int:
    """Workers are faster only if each has a core and at least four Atari environments."""
    core_count = min(hardware.threads, get_usable_core_count())
    workers = min(core_count, config.envs // 4) if config.is_atari else 0
    return workers if workers > 1 else 0


def _check_trainable(config: Config) -> None:
    """Raise `UserError`, before anything is written, if the run cannot train as requested."""
    presets.check_run_learns(config)
    for key, digest in presets.compute_code_digests(config).items():
        if digest != getattr(config, key):
            code = " or ".join(config.plugins) if key == "plugin_digest" else "qladder's source"
            raise UserError(f"{code} changed after this run was named. Start the study again.")


def _select_hardware(
    config: Config, options: Options, record: Record, server: DeviceClient | None
) -> Hardware:
    """Default to the recorded thread count and precision, because both affect rounding."""
    segments = [
        each for each in record.get("segments", []) if each["end_frames"] > each["start_frames"]
    ]
    recorded = (segments[-1] if segments else record).get("hardware", {})
    threads = options.threads or recorded.get("threads") or options.default_threads
    keep_float32 = config.precision == "auto" and recorded.get("precision") == "float32"
    hardware = Hardware.find(
        options.device, "float32" if keep_float32 else config.precision, threads, server
    )
    if record["frames"]:
        current = hardware.describe()
        changes = [
            f"{key} {recorded[key]} -> {current[key]}"
            for key in current
            if recorded.get(key, current[key]) != current[key]
        ]
        if changes:
            print_notice(
                f"Resuming with other hardware ({', '.join(changes)}), "
                "so the result can differ from that of an uninterrupted run."
            )
    return hardware


def _create_record(config: Config, agent: str, reduced: bool) -> Record:
    return {
        "format": FORMAT,
        "status": "running",
        "run": config.run_hash,
        "algorithm_version": ALGORITHM_VERSION,
        "agent": agent,
        "reduced": reduced,
        "game": config.game,
        "seed": config.seed,
        "frames": 0,
        "resumed_from_frames": [],
        "weights_sha256": None,
        "config": config.model_dump(),
        "segments": [],
        "files": {},
        "pending_files": {},
    }
