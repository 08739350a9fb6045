"""Frame stacking, and a store that holds each frame once, as tiles."""

from typing import Any

import numpy as np
from numba import njit

from qladder.agents.replay.tiles import (
    TileLayout,
    TilePool,
    allocate_lazily,
    write_tile_indices,
)
from qladder.agents.state import State, Stateful
from qladder.agents.types import Spaces


@njit(cache=True)
def _shift_stacks(stacks: np.ndarray, frames: np.ndarray, lags: Any) -> np.ndarray:
    """The tuple `lags` makes the depth a compile-time constant, so that LLVM vectorises this."""
    depth, shifted = len(lags), np.empty_like(stacks)
    old, new, pixels = stacks.ravel(), shifted.ravel(), frames.ravel()
    for pixel in range(len(pixels)):
        for lag in range(depth - 1):
            new[np.uint64(pixel * depth + lag)] = old[np.uint64(pixel * depth + lag + 1)]
        new[np.uint64(pixel * depth + depth - 1)] = pixels[pixel]
    return shifted


def append_to_stacks(stacks: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """New stacks [N, *shape, stack], without the oldest frames and with `frames` [N, *shape]."""
    assert frames.shape == stacks.shape[:-1]  # compiled loops check no bounds
    return _shift_stacks(stacks, frames, (0,) * stacks.shape[-1])


class FrameStore(Stateful):
    """A ring of `ring_length` frames for each environment.

    An episode's terminal frame has no time index of its own, and is keyed by the step before it.
    """

    saved = ("time", "pool", "terminal_codes")

    def __init__(
        self, spaces: Spaces, env_count: int, ring_length: int, segment_count: int = 1
    ) -> None:
        """`segment_count` is reserved, but takes memory only as it fills."""
        layout = TileLayout.create(spaces)
        self.time, self.env_count, self.ring_length = 0, env_count, ring_length
        self.pool = TilePool(layout, ring_length, segment_count)
        self.codes = allocate_lazily((ring_length, env_count, layout.tile_count + 1), np.uint16)
        self.terminal_codes: dict[int, bytes] = {}  # by time * env_count + env, oldest first

    def append(self, frames: np.ndarray) -> None:
        self.pool.encode_frames(frames, self.time, self.codes[self.time % self.ring_length])
        self.time += 1

    def add_terminal_frame(self, env: int, frame: np.ndarray) -> None:
        """The frame that follows the newest one of `env`, and ends its episode."""
        code, time = np.empty_like(self.codes[0, :1]), self.time - 1
        self.pool.encode_frames(frame[None], time, code)
        self.terminal_codes[time * self.env_count + env] = code.tobytes()
        while (key := next(iter(self.terminal_codes))) < (time - self.ring_length) * self.env_count:
            del self.terminal_codes[key]

    def get_terminal_tile_indices(self, envs: np.ndarray, times: np.ndarray) -> np.ndarray:
        """[N, tile_count], for the episodes whose last steps were at `times`."""
        keys = (times * self.env_count + envs).tolist()
        codes = np.frombuffer(b"".join(map(self.terminal_codes.__getitem__, keys)), np.uint16)
        return _convert_codes(codes.reshape(len(keys), -1))

    def state_dict(self) -> State:
        return super().state_dict() | {"codes": self.codes[: self.time]}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.terminal_codes = dict(self.terminal_codes)
        self.codes[: len(state["codes"])] = state["codes"]


@njit(cache=True)
def _convert_codes(codes: np.ndarray) -> np.ndarray:
    indices = np.empty((len(codes), codes.shape[1] - 1), np.int32)
    for i in range(len(codes)):
        write_tile_indices(codes[i], indices[i])
    return indices
