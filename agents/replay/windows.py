"""Compiled loops that find windows in the ring of step records, and gather their fields.

`records` is [ring_length, E] of STEP_DTYPE, and `windows` is [B] of WINDOW_DTYPE.
"""

from typing import Any

import numpy as np
from numba import njit

from qladder.agents.replay.tiles import write_tile_indices

WINDOW_DTYPE = np.dtype([("start", np.int64), ("env", np.int32), ("length", np.int32)])


@njit(cache=True)
def store_step(
    records: Any, step_records: Any, time: int, window_length: int, stride: int, windows: Any
) -> int:
    """Store the records of `time`, and write each window whose last observation is now stored.

    Returns the number of those windows.
    """
    count = 0
    for env, record in enumerate(step_records):
        records[time % len(records), env] = record
        step = record.episode_step
        oldest = step - window_length
        for first in range(max(oldest, 0), (step if record.ended else oldest) + 1):
            if first % stride == 0:
                window = windows[count]
                window.start, window.env = time - step + first, env
                window.length = min(window_length, step - first + 1)
                count += 1
    return count


@njit(cache=True)
def gather_transitions(
    records: Any, windows: Any, window_length: int, arm_table: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The fields of `Transitions`. `arm_table` holds each arm's beta and discount."""
    shape = window_length, len(windows)
    actions, valid = np.empty(shape, np.int64), np.empty(shape, np.bool_)
    discounts, probabilities = np.empty(shape, np.float32), np.empty(shape, np.float32)
    rewards, betas = np.empty((*shape, 2), np.float32), np.empty(len(windows), np.float32)
    for i, window in enumerate(windows):
        for t in range(window_length):
            # Padding repeats the last step, so that it holds no data of another episode.
            record = records[(window.start + min(t, window.length - 1)) % len(records), window.env]
            actions[t, i], probabilities[t, i] = record.action, record.behavior_probability
            rewards[t, i, 0], rewards[t, i, 1] = record.rewards[0], record.rewards[1]
            betas[i] = arm_table[record.arm, 0]
            discounts[t, i] = arm_table[record.arm, 1] if record.nonterminal else 0
            valid[t, i] = t < window.length
    return actions, rewards, discounts, probabilities, valid, betas


@njit(cache=True)
def gather_inputs(
    records: Any, codes: np.ndarray, windows: Any, offsets: np.ndarray, depth: int, is_clamped: bool
) -> tuple[np.ndarray, ...]:
    """The fields of `NetworkInput`, with tile indices [rows, B, depth, tile_count] as its frames.

    Row r is `offsets[r]` steps after the window's start; with `is_clamped`, at most its length.
    Frames outside the window's episode are zeros. Also returns whether each window starts an
    episode, and the row whose newest frame is terminal, or -1. The caller writes that frame.
    """
    shape = len(offsets), len(windows)
    tile_indices = np.zeros((*shape, depth, codes.shape[2] - 1), np.int32)
    actions, arms = np.full(shape, -1, np.int64), np.empty(shape, np.int64)
    rewards = np.zeros((*shape, 2), np.float32)
    is_episode_start, terminal_rows = np.empty(len(windows), np.bool_), np.full(len(windows), -1)
    for i, window in enumerate(windows):
        start, env, length = window.start, window.env, window.length
        first = records[start % len(records), env]
        ends_episode = records[(start + length - 1) % len(records), env].ended
        is_episode_start[i] = first.episode_step == 0
        for row, offset in enumerate(offsets):
            offset = min(offset, length) if is_clamped else offset
            arms[row, i] = first.arm
            if offset > length:
                continue
            for lag in range(depth):
                frame_offset = offset + lag + 1 - depth
                if frame_offset == length and ends_episode:
                    terminal_rows[i] = row
                elif frame_offset >= -first.episode_step:
                    code = codes[(start + frame_offset) % len(codes), env]
                    write_tile_indices(code, tile_indices[row, i, lag])
            if offset > -first.episode_step:
                previous = records[(start + offset - 1) % len(records), env]
                actions[row, i] = previous.action
                rewards[row, i, 0], rewards[row, i, 1] = previous.rewards[0], previous.rewards[1]
    return tile_indices, actions, rewards, arms, is_episode_start, terminal_rows
