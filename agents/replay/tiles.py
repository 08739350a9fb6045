"""Frames as deduplicated tiles, which are small and decode with one gather.

A tile is 4 rows of 12 bytes. The pool holds each distinct tile once for each segment of 65,536
tiles. A frame's code is the 16-bit offsets of its tiles in one segment, then that segment's index.
"""

import math
import mmap
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable

from qladder.agents.errors import UserError
from qladder.agents.state import State, Stateful
from qladder.agents.types import Spaces

TILE_HEIGHT, TILE_ROW_WORDS = 4, 3  # a word is 4 bytes
TILE_WORDS = TILE_HEIGHT * TILE_ROW_WORDS
TILE_BYTES = 4 * TILE_WORDS
SEGMENT_TILE_COUNT = 2**16  # the first tile of a segment is zeros
_HASH_BITS = 17


class TileLayout(NamedTuple):
    """A frame that 4x12 tiles do not cover exactly is flattened and padded to one column."""

    spaces: Spaces
    byte_count: int
    tile_count: int
    column_count: int

    @classmethod
    def create(cls, spaces: Spaces) -> "TileLayout":
        byte_count, height = math.prod(spaces.shape) * spaces.dtype.itemsize, spaces.shape[0]
        tile_count = -(-byte_count // TILE_BYTES)
        if tile_count >= SEGMENT_TILE_COUNT:
            raise UserError(
                f"An observation of shape {spaces.shape} has {byte_count:,} bytes, but the replay "
                f"buffer takes at most {(SEGMENT_TILE_COUNT - 1) * TILE_BYTES:,}. Downscale it."
            )
        column_count, remainder = divmod(byte_count // height, 4 * TILE_ROW_WORDS)
        is_covered = height % TILE_HEIGHT == remainder == 0
        return cls(spaces, byte_count, tile_count, column_count if is_covered else 1)


def allocate_lazily(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that take no memory until they are written, whatever the allocator's settings."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


class TilePool(Stateful):
    """A segment is reused once no frame of the last `retention_steps` time steps refers to it."""

    saved = ("sizes", "last_times", "segment")

    def __init__(self, layout: TileLayout, retention_steps: int, segment_count: int) -> None:
        self.layout, self.retention_steps = layout, retention_steps
        self.tiles = allocate_lazily((segment_count, SEGMENT_TILE_COUNT, TILE_WORDS), np.uint32)
        self.segment = 0  # the one that is being filled
        # For each segment: its tile count, its newest frame's time, and its tiles on the device.
        self.sizes, self.last_times, self.uploaded_sizes = [1], [0], [0]
        self.hash_table = np.zeros(2**_HASH_BITS, np.uint16)

    def encode_frames(self, frames: np.ndarray, time: int, codes: np.ndarray) -> None:
        """Write the codes [N, tile_count + 1] of `frames` [N, *shape], and add their new tiles."""
        layout = self.layout
        data = frames.reshape(len(frames), -1).view(np.uint8)
        assert data.shape == (len(codes), layout.byte_count)  # compiled loops check no bounds
        while True:
            segment = self.segment
            arguments = self.tiles[segment], self.sizes[segment], self.hash_table, segment
            count, self.sizes[segment] = _encode(data, layout.column_count, codes, *arguments)
            self.last_times[segment] = time
            if count == len(data):
                return
            data, codes = data[count:], codes[count:]
            self._start_segment(time)

    def decode_stacks(self, tile_indices: np.ndarray) -> np.ndarray:
        """[..., stack, tile_count] -> channels-last stacks [..., *shape, stack]"""
        *batch_shape, depth, tile_count = tile_indices.shape
        shape, dtype, _ = self.layout.spaces
        stacks = np.empty((math.prod(batch_shape), math.prod(shape) * depth), dtype)
        indices = tile_indices.reshape(-1, depth, tile_count)
        tiles = self.tiles.reshape(-1, TILE_WORDS)
        _decode(tiles, indices, self.layout.column_count, (0,) * depth, stacks)
        return stacks.reshape(*batch_shape, *shape, depth)

    def take_new_tiles(self) -> list[tuple[int, np.ndarray]]:
        """The tiles added since the last call, as pairs of an index and the tiles from there on."""
        ranges = enumerate(zip(self.uploaded_sizes, self.sizes, strict=True))
        self.uploaded_sizes = self.sizes.copy()
        return [
            (segment * SEGMENT_TILE_COUNT + start, self.tiles[segment, start:stop].view(np.int32))
            for segment, (start, stop) in ranges
            if start < stop
        ]

    def state_dict(self) -> State:
        tiles = [self.tiles[segment, :size] for segment, size in enumerate(self.sizes)]
        return super().state_dict() | {"tiles": tiles}

    def load_state_dict(self, state: State) -> None:
        self.sizes, self.last_times = list(state["sizes"]), list(state["last_times"])
        self.segment, self.uploaded_sizes = state["segment"], [0] * len(self.sizes)
        if len(self.sizes) > len(self.tiles):
            self.tiles = allocate_lazily((2 * len(self.sizes), *self.tiles.shape[1:]), np.uint32)
        for segment, tiles in enumerate(state["tiles"]):
            self.tiles[segment, : len(tiles)] = tiles
        _rebuild_hash_table(self.tiles[self.segment], self.sizes[self.segment], self.hash_table)

    def _start_segment(self, time: int) -> None:
        segment = int(np.argmin(self.last_times))
        if self.last_times[segment] >= time - self.retention_steps:
            segment = len(self.sizes)
            for values in (self.sizes, self.last_times, self.uploaded_sizes):
                values.append(0)
        if segment == len(self.tiles):
            tiles = self.tiles
            self.tiles = allocate_lazily((2 * segment, *tiles.shape[1:]), np.uint32)
            self.tiles[:segment] = tiles
        self.segment, self.sizes[segment], self.uploaded_sizes[segment] = segment, 1, 0
        self.hash_table[:] = 0


@register_jitable(forceinline=True)
def write_tile_indices(code: np.ndarray, indices: np.ndarray) -> None:
    """From a frame's code to the indices of its tiles in the whole pool."""
    first_index = np.int32(code[-1]) * SEGMENT_TILE_COUNT
    for tile in range(len(indices)):
        indices[tile] = first_index + code[tile]


@register_jitable(forceinline=True)
def _get_word_index(row: int, column: int, column_count: int, word: int) -> Any:
    """The index in a frame of a tile's `word`. Numba checks no unsigned index for wraparound."""
    y, x = TILE_HEIGHT * row + word // TILE_ROW_WORDS, word % TILE_ROW_WORDS
    return np.uint64((y * column_count + column) * TILE_ROW_WORDS + x)


@register_jitable(forceinline=True)
def _find_or_insert(tiles: np.ndarray, offset: Any, hash_table: np.ndarray) -> Any:
    """The offset of the first tile that equals `tiles[offset]`, by linear probing."""
    digest = np.uint64(0)
    for word in range(TILE_WORDS):
        digest = (digest + tiles[offset, word]) * np.uint64(0x9E3779B97F4A7C15)
    slot = digest >> np.uint64(64 - _HASH_BITS)
    while hash_table[slot]:
        other, difference = hash_table[slot], np.uint32(0)
        for word in range(TILE_WORDS):
            difference |= tiles[other, word] ^ tiles[offset, word]
        if not difference:
            return np.uint64(other)
        slot = (slot + np.uint64(1)) & np.uint64(2**_HASH_BITS - 1)
    hash_table[slot] = offset
    return offset


@njit(cache=True)
def _rebuild_hash_table(tiles: np.ndarray, size: int, hash_table: np.ndarray) -> None:
    hash_table[:] = 0
    for offset in range(1, size):
        _find_or_insert(tiles, np.uint64(offset), hash_table)


@njit(cache=True)
def _encode(
    frames: np.ndarray,
    column_count: int,
    codes: np.ndarray,
    tiles: np.ndarray,
    size: int,
    hash_table: np.ndarray,
    segment: int,
) -> tuple[int, int]:
    """Returns the number of frames that fitted in the segment, and its new size."""
    tile_count = codes.shape[1] - 1
    words = np.zeros(tile_count * TILE_WORDS, np.uint32)
    padded_frame = words.view(np.uint8)
    for i in range(len(frames)):
        if size + tile_count > SEGMENT_TILE_COUNT:
            return i, size
        frame, code = frames[i], codes[i]
        for byte in range(len(frame)):
            padded_frame[byte] = frame[byte]
        for row in range(tile_count // column_count):
            for column in range(column_count):
                end = np.uint64(size)
                for word in range(TILE_WORDS):
                    tiles[end, word] = words[_get_word_index(row, column, column_count, word)]
                offset = _find_or_insert(tiles, end, hash_table)
                code[row * column_count + column] = offset
                size += offset == end
        code[-1] = segment
    return len(frames), size


@njit(cache=True)
def _decode(
    tiles: np.ndarray, indices: np.ndarray, column_count: int, lags: Any, stacks: np.ndarray
) -> None:
    # LLVM vectorises the interleaving only if the depth is a compile-time constant (hence the
    # tuple `lags`), the planes are adjacent, and the index is unsigned.
    depth, tile_count = len(lags), indices.shape[2]
    words = np.empty((depth, tile_count * TILE_WORDS), np.uint32)
    planes = words.view(stacks.dtype)
    for i in range(len(indices)):
        for lag in range(depth):
            for row in range(tile_count // column_count):
                for column in range(column_count):
                    tile = np.uint64(indices[i, lag, np.uint64(row * column_count + column)])
                    for word in range(TILE_WORDS):
                        index = _get_word_index(row, column, column_count, word)
                        words[lag, index] = tiles[tile, word]
        stack = stacks[i]
        for pixel in range(len(stack) // depth):
            for lag in range(depth):
                stack[np.uint64(pixel * depth + lag)] = planes[lag, pixel]
