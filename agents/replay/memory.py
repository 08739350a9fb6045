"""Estimating a buffer's memory before training starts."""

import csv
import math
from functools import cache
from pathlib import Path

import psutil

from qladder.agents.config import Config
from qladder.agents.errors import UserError

# Bytes of new tiles a frame under random play, written by benchmarks/frame_bytes.py.
FRAME_BYTES_PATH = Path(__file__).with_name("frame_bytes.csv")
SMALL_TASK_FRAME_BYTES = 64
STEP_BYTES, WINDOW_BYTES = 24, 16
ENTRY_BYTES = 130  # Python's overhead for a byte string in a dict
ATARI_FRAME_PIXELS = 84 * 84
ATARI_CODE_BYTES = 2 * (147 + 1)  # the offset of each tile, and the segment
SEGMENT_BYTES = 48 * 2**16
SAMPLER_BYTES = {"uniform": 0, "proportional": 24, "rank": 20}


@cache
def _read_frame_bytes() -> dict[str, float]:
    with FRAME_BYTES_PATH.open(newline="") as file:
        return {row["game"]: float(row["tile_bytes"]) for row in csv.DictReader(file)}


def estimate_tile_pool_bytes(config: Config) -> int:
    """The part of a full buffer that is also on the GPU. Skilled play may show more tiles."""
    if config.replay.buffer == "rollout":
        return 0
    measured = _read_frame_bytes()
    unmeasured = max(measured.values()) if config.is_atari else SMALL_TASK_FRAME_BYTES
    return round(config.replay_steps * measured.get(config.game, unmeasured))


def estimate_segment_count(config: Config) -> int:
    """The tile pool's segments, with a margin of a quarter."""
    return math.ceil(1.25 * estimate_tile_pool_bytes(config) / SEGMENT_BYTES) + 1


def estimate_replay_bytes(config: Config) -> int:
    """The host memory of a full buffer."""
    if config.replay.buffer == "rollout":
        raw_bytes = ATARI_FRAME_PIXELS if config.is_atari else SMALL_TASK_FRAME_BYTES
        return config.learner.every_steps * (config.network.stack * raw_bytes + STEP_BYTES)
    sampler_bytes = SAMPLER_BYTES.get(config.replay.sampler, max(SAMPLER_BYTES.values()))
    window_bytes = WINDOW_BYTES + sampler_bytes
    if config.network.lstm:
        window_bytes += 4 * math.prod(config.network.state_shape) + ENTRY_BYTES
    step_bytes = (
        ATARI_CODE_BYTES * config.is_atari + STEP_BYTES + window_bytes / config.replay.stride
    )
    return round(config.replay_steps * step_bytes) + estimate_tile_pool_bytes(config)


def check_replay_fits(config: Config, limit_gb: float | None = None) -> None:
    limit = limit_gb * 1e9 if limit_gb else psutil.virtual_memory().total
    if (required_bytes := estimate_replay_bytes(config)) > limit:
        max_steps = int(config.replay_steps * limit / required_bytes)
        raise UserError(
            f"A replay of {config.replay_steps:,} steps of {config.game} needs "
            f"{required_bytes:,} bytes ({required_bytes / 1e9:.2f} GB), but the limit is "
            f"{limit / 1e9:.2f} GB. Lower replay.capacity_steps below {max_steps:,}."
        )
