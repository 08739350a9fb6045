"""Measures a few seconds of a run, in a subprocess so that its peak memory is isolated."""

import contextlib
import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any, NamedTuple

import psutil

from qladder.agents.config import Config
from qladder.agents.errors import UserError
from qladder.workflow.launch.resources import estimate_buffer_bytes

UNREACHABLE_FRAMES = 10**13
# An untrained agent's episode is longer only if its policy loops, which training will change.
MAX_EPISODE_FRAMES = 10_000


class Measurement(NamedTuple):
    device: str
    startup_seconds: float
    acting_seconds_per_frame: float  # including emulation
    learning_seconds_per_frame: float  # including sampling
    seconds_per_episode: float  # per unit of evaluation.episodes
    max_seconds_per_episode: float  # if it reaches evaluation.max_frames
    fixed_bytes: float  # peak RAM minus `estimate_buffer_bytes`
    weights_bytes: int

    def estimate_seconds(self, config: Config, worst_case: bool = False) -> float:
        learning_frames = max(0, config.frames - config.replay.start_frames)
        episode_seconds = self.max_seconds_per_episode if worst_case else self.seconds_per_episode
        return (
            self.startup_seconds
            + config.frames * self.acting_seconds_per_frame
            + learning_frames * self.learning_seconds_per_frame
            + count_evaluation_episodes(config) * episode_seconds
        )


def count_evaluation_episodes(config: Config) -> int:
    return math.ceil(config.frames / config.evaluation.every_frames) * config.evaluation.episodes


def measure_run(config: Config, thread_count: int, seconds: float) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_measure_run, config, thread_count, seconds, time.time()).result()
        except BrokenProcessPool:
            raise UserError(
                "The measurement process was killed, probably because it ran out of memory. "
                "Lower learner.batch, replay.trace_steps or envs."
            ) from None


def measure_weights_bytes(config: Config) -> int:
    from qladder.agents.training.hardware import Hardware
    from qladder.agents.training.loop import TrainingLoop
    from qladder.agents.training.stopwatch import Stopwatch

    minimal_config = config.model_copy(update={"envs": 1, "frames": 1})
    with TrainingLoop(minimal_config, Hardware.find("cpu", "float32", 1), Stopwatch()) as loop:
        return len(loop.serialize_weights())


def _override_sections(config: Config, **overrides: dict[str, Any]) -> Config:
    sections = {
        name: getattr(config, name).model_copy(update=values) for name, values in overrides.items()
    }
    return config.model_copy(update=sections)


def _make_steady_state_config(config: Config) -> Config:
    """Skip any replay warm-up and the epsilon decay, and disable periodic evaluation."""
    capacity_steps = max(config.replay_steps, config.learner.batch * config.replay.stride)
    evaluation = config.evaluation
    return _override_sections(
        config.model_copy(update={"frames": UNREACHABLE_FRAMES}),
        replay={"start_frames": 0, "capacity_steps": capacity_steps},
        epsilon={"decay_frames": 0},
        evaluation={
            "every_frames": UNREACHABLE_FRAMES,
            "episodes": min(evaluation.episodes, evaluation.envs),
            "max_frames": min(evaluation.max_frames, MAX_EPISODE_FRAMES),
        },
    )


def _run_steps(steps: Iterator[bool], step_count: int, min_seconds: float = 0) -> None:
    """Run the smallest positive multiple of `step_count` steps that takes `min_seconds`."""
    deadline = time.monotonic() + min_seconds
    while list(islice(steps, step_count)) and time.monotonic() < deadline:
        pass


def _measure_run(
    config: Config, thread_count: int, seconds: float, launch_time: float
) -> Measurement:
    from qladder.agents.training.evaluation import evaluate, make_evaluation_envs
    from qladder.agents.training.hardware import Hardware
    from qladder.agents.training.loop import TrainingLoop
    from qladder.agents.training.run import get_default_worker_count
    from qladder.agents.training.stopwatch import Stopwatch

    probe_config, stopwatch = _make_steady_state_config(config), Stopwatch()
    hardware = Hardware.find("auto", config.precision, thread_count)
    worker_count = get_default_worker_count(config, hardware)
    # Whole update periods are timed, because a rollout agent learns only at the end of each.
    period_steps = math.ceil(config.learner.every_steps / config.envs)
    windows_per_env = math.ceil(config.learner.batch / config.envs)
    first_batch_steps = config.window_steps + 1 + (windows_per_env - 1) * config.replay.stride
    with (
        hardware.configure_process(),
        TrainingLoop(probe_config, hardware, stopwatch, worker_count) as loop,
    ):
        steps = loop.iterate_steps()
        _run_steps(steps, first_batch_steps)
        first_batch_frames = loop.frames
        # The first updates compile kernels and capture CUDA graphs.
        _run_steps(steps, period_steps * (5 if hardware.device.type == "cuda" else 1))
        stopwatch.switch("setup")
        start_time, start_frames, start_seconds = time.time(), loop.frames, dict(stopwatch.seconds)
        _run_steps(steps, period_steps, seconds)
        stopwatch.switch("setup")
        frame_seconds = {
            phase: (total - start_seconds[phase]) / (loop.frames - start_frames)
            for phase, total in stopwatch.seconds.items()
        }
        acting_seconds = frame_seconds["emulator"] + frame_seconds["acting"]
        learning_seconds = frame_seconds["sampling"] + frame_seconds["learning"]
        steady_state_seconds = (
            start_frames * acting_seconds + (start_frames - first_batch_frames) * learning_seconds
        )
        startup_seconds = max(0, start_time - launch_time - steady_state_seconds)

        env_creation_time = time.time()
        with contextlib.closing(make_evaluation_envs(probe_config, worker_count)) as envs:
            evaluation_time = time.time()
            episodes = evaluate(loop.agent, probe_config, envs, loop.frames)
            episode_seconds = (time.time() - evaluation_time) / envs.count
            weights_bytes, peak_bytes = len(loop.serialize_weights()), _get_peak_memory_bytes()
        evaluation_frames = sum(episode["steps"] for episode in episodes) * config.frames_per_step
        max_length_ratio = len(episodes) * config.evaluation.max_frames / evaluation_frames
        buffer_config = probe_config.model_copy(update={"frames": loop.frames})
        return Measurement(
            hardware.describe()["device"],
            startup_seconds + evaluation_time - env_creation_time,
            acting_seconds,
            learning_seconds,
            episode_seconds,
            episode_seconds * (max(1, max_length_ratio) if config.is_atari else 1),
            peak_bytes - estimate_buffer_bytes(buffer_config),
            weights_bytes,
        )


def _get_peak_memory_bytes() -> int:
    maxrss_unit_bytes = 1 if sys.platform == "darwin" else 1024
    worker_bytes = sum(child.memory_full_info().uss for child in psutil.Process().children())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * maxrss_unit_bytes + worker_bytes
