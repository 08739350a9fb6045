"""A copy of the replay's tile pool on the device, so that a batch travels as tile indices."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qladder.agents.replay.tiles import (
    SEGMENT_TILE_COUNT,
    TILE_HEIGHT,
    TILE_ROW_WORDS,
    TILE_WORDS,
    TileLayout,
)

# Enough for the few steps between two of DQN's updates. More tiles go in a call of their own.
BATCH_TILE_COUNT = 256


class EncodedFrames(NamedTuple):
    """Takes the place of `NetworkInput.frames` between the buffer and the learner."""

    tile_indices: Tensor  # [T, B, stack, tile_count]
    new_indices: Tensor  # [BATCH_TILE_COUNT]; padded with 0, the index of a tile of zeros
    new_tiles: Tensor  # [BATCH_TILE_COUNT, TILE_WORDS]; padded with zeros

    @classmethod
    def create(cls, tile_indices: np.ndarray, start: int, tiles: np.ndarray) -> "EncodedFrames":
        """`tiles` are new, and have consecutive indices from `start`."""
        new_indices = np.zeros(BATCH_TILE_COUNT, np.int64)
        new_tiles = np.zeros((BATCH_TILE_COUNT, TILE_WORDS), np.int32)
        new_indices[: len(tiles)] = np.arange(start, start + len(tiles))
        new_tiles[: len(tiles)] = tiles
        return cls._make((tile_indices, new_indices, new_tiles))


class DeviceTilePool:
    def __init__(self, layout: TileLayout, segment_count: int, device: torch.device) -> None:
        self.layout = layout
        self.dtype = torch.from_numpy(np.empty(0, layout.spaces.dtype)).dtype
        shape = segment_count * SEGMENT_TILE_COUNT, TILE_WORDS
        self.tiles = torch.zeros(shape, dtype=torch.int32, device=device)

    def store_tiles(self, start: int, tiles: np.ndarray) -> bool:
        """Returns whether the pool was reallocated, which invalidates the graphs that read it."""
        segment_count = start // SEGMENT_TILE_COUNT + 1
        must_grow = segment_count * SEGMENT_TILE_COUNT > len(self.tiles)
        if must_grow:
            old_tiles = self.tiles
            self.tiles = old_tiles.new_zeros(
                (segment_count + segment_count // 4) * SEGMENT_TILE_COUNT, TILE_WORDS
            )
            self.tiles[: len(old_tiles)] = old_tiles
        self.tiles[start : start + len(tiles)] = torch.from_numpy(tiles)
        return must_grow

    def decode_stacks(self, frames: EncodedFrames) -> Tensor:
        """Store the new tiles, and return channels-last stacks [T, B, *shape, stack]."""
        self.tiles.index_copy_(0, frames.new_indices, frames.new_tiles)
        layout, batch_shape = self.layout, frames.tile_indices.shape[:3]
        tiles = self.tiles.index_select(0, frames.tile_indices.flatten())
        words = tiles.view(-1, layout.column_count, TILE_HEIGHT, TILE_ROW_WORDS).transpose(1, 2)
        data = words.reshape(*batch_shape, -1).view(torch.uint8)[..., : layout.byte_count]
        stacks = data.view(self.dtype).transpose(2, 3).contiguous()
        return stacks.unflatten(2, layout.spaces.shape)
