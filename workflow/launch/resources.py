"""Estimates of a run's cores, memory and runtime, computed from its config alone."""

import math
from collections.abc import Sequence

from qladder.agents.config import Config
from qladder.agents.replay.memory import estimate_replay_bytes, estimate_tile_pool_bytes

ENVS_PER_CORE, MAX_CORE_COUNT = 16, 16
MIN_PARALLEL_ENV_COUNT = 64

# Assumed frames per second on one GPU, evaluation included. See docs/cluster.md.
SERIAL_FRAME_RATE, PARALLEL_FRAME_RATE = 3_000, 20_000
PACK_FRAME_RATE = 17_000  # the sum over a pack's runs

PROCESS_BYTES, CUDA_BYTES, WORKER_BYTES, ENV_BYTES = 800e6, 2500e6, 200e6, 3e6
SERVER_MEMORY_MB = round((PROCESS_BYTES + CUDA_BYTES) / 1e6)
SNAKEMAKE_MEMORY_MB = 400  # a submitted job runs inside two Snakemake processes
# Assumed GPU memory of a process's context, and of a run's weights, graphs and workspaces.
CUDA_CONTEXT_GPU_MB, RUN_GPU_MB = 600, 300
# GPU memory per frame of a batch, fitted to the measured peaks of r2d2 and agent57.
ACTIVATION_BYTES, SEPARATE_ACTIVATION_BYTES = 400e3, 500e3
# Host RAM per frame of a batch during an update. With a GPU, it holds no activations.
CPU_FRAME_BYTES, GPU_FRAME_BYTES, SMALL_TASK_FRAME_BYTES = 500e3, 100e3, 20e3
# The replay estimate is for random play. A trained agent's frames compress less.
BUFFER_SAFETY_FACTOR = 1.5


def get_core_count(config: Config) -> int:
    """Return 1 for every short run, because the thread count changes rounding on the CPU."""
    if not config.is_long_run or config.envs < MIN_PARALLEL_ENV_COUNT:
        return 1
    return min(config.envs // ENVS_PER_CORE, MAX_CORE_COUNT)


def is_packable(config: Config) -> bool:
    """A user's code could crash the server, and a run with several cores fills a GPU alone."""
    return not (config.factory or config.has_custom_components) and get_core_count(config) == 1


def estimate_gpu_hours(config: Config) -> float:
    is_parallel = config.envs >= MIN_PARALLEL_ENV_COUNT
    return config.frames / (PARALLEL_FRAME_RATE if is_parallel else SERIAL_FRAME_RATE) / 3600


def estimate_job_hours(configs: Sequence[Config]) -> float:
    """Return the duration of a job that trains one run, or a pack of runs, on one GPU."""
    longest_hours = max(map(estimate_gpu_hours, configs))
    if len(configs) == 1:
        return longest_hours
    return max(longest_hours, sum(config.frames for config in configs) / PACK_FRAME_RATE / 3600)


def estimate_runtime_minutes(configs: Sequence[Config]) -> int:
    """Return the time limit to request. A job that needs longer requeues itself."""
    return math.ceil(15 + 3 * 60 * estimate_job_hours(configs))


def estimate_buffer_bytes(config: Config) -> int:
    """Return the final size of the replay buffer plus NGU's episodic memory."""
    return estimate_replay_bytes(config) + _estimate_episodic_bytes(config)


def _estimate_episodic_bytes(config: Config) -> int:
    novelty = config.novelty
    max_episode_frames = min(config.atari.max_frames, config.frames // config.envs)
    max_episode_steps = max_episode_frames // config.frames_per_step
    memory_steps = min(novelty.memory_steps, max_episode_steps) if novelty.enabled else 0
    return memory_steps * config.envs * novelty.embedding * 4


def _count_batch_frames(config: Config) -> int:
    sequence_length = config.replay.burn_in_steps + config.window_steps + 1
    return config.learner.batch * (sequence_length if config.on_sequences else 2)


def estimate_memory_mb(config: Config, has_gpu: bool, is_packed: bool = False) -> int:
    """Return host RAM. A packed run loads no CUDA libraries: they are in `SERVER_MEMORY_MB`."""
    batch_frames = _count_batch_frames(config)
    frame_bytes = GPU_FRAME_BYTES if has_gpu else CPU_FRAME_BYTES * (1 + config.network.separate)
    update_bytes = batch_frames * (frame_bytes if config.is_atari else SMALL_TASK_FRAME_BYTES)
    emulator_bytes = (get_core_count(config) - 1) * WORKER_BYTES + config.envs * ENV_BYTES
    buffer_bytes = BUFFER_SAFETY_FACTOR * estimate_buffer_bytes(config)
    library_bytes = PROCESS_BYTES + (has_gpu and not is_packed) * CUDA_BYTES
    return math.ceil((library_bytes + update_bytes + emulator_bytes + buffer_bytes) / 1e6)


def estimate_gpu_memory_mb(config: Config, is_packed: bool) -> int:
    frame_bytes = SEPARATE_ACTIVATION_BYTES if config.network.separate else ACTIVATION_BYTES
    frame_bytes = frame_bytes if config.is_atari else SMALL_TASK_FRAME_BYTES
    update_bytes = _count_batch_frames(config) * frame_bytes
    stored_bytes = estimate_tile_pool_bytes(config) + _estimate_episodic_bytes(config)
    buffer_bytes = BUFFER_SAFETY_FACTOR * stored_bytes
    context_mb = 0 if is_packed else CUDA_CONTEXT_GPU_MB
    return context_mb + RUN_GPU_MB + math.ceil((update_bytes + buffer_bytes) / 1e6)
