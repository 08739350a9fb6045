"""A stack of convolutions that computes each distinct patch of a batch once, on a CPU.

In a batch of 32 Atari observations, only 8 to 43% of the first layer's patches are distinct. Equal
patches have equal outputs, so a feature map is a table of distinct rows and a map of indices into
it. A patch of the next layer is then a patch of those indices.
"""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
import torch
from numba import njit
from torch import Tensor

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


class Convolution(Protocol):
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]

    def transform_patches(self, patches: Tensor) -> Tensor: ...


def convolve_distinct_patches(
    frames: Tensor, convert_pixels: Callable[[Tensor], Tensor], layers: Iterable[Convolution]
) -> Tensor:
    """uint8 [N, H, W, C] -> float32 [N, H', W', C']. `convert_pixels` takes uint8 [P, size^2 C]."""
    images, table = frames.contiguous().numpy(), None
    for layer in layers:
        patches, indices = find_distinct_patches(images, layer.kernel_size[0], layer.stride[0])
        if table is None:
            inputs = convert_pixels(torch.from_numpy(patches))
        else:
            inputs = _gather_rows(table, patches).flatten(1)
        table, images = layer.transform_patches(inputs), indices[..., None]
    assert table is not None
    return _gather_rows(table, indices)


def find_distinct_patches(
    images: np.ndarray, size: int, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """[N, H, W, C] -> the distinct patches [P, size * size * C], and their indices [N, H', W']."""
    image_count, height, width, _ = images.shape
    pixel_bytes = images.strides[2]
    word_bytes = int(np.gcd.reduce([8, *(pixel_bytes * n for n in (width, size, stride))]))
    words = images.reshape(image_count, height, -1).view(f"u{word_bytes}")
    size_words, stride_words = (pixel_bytes * n // word_bytes for n in (size, stride))
    patches, indices = _deduplicate_patches(words, size, size_words, stride, stride_words)
    return patches.view(images.dtype), indices


@njit(cache=True)
def _deduplicate_patches(
    words: np.ndarray, height: int, width: int, row_stride: int, column_stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Patches are numbered in order of appearance, through a hash table with linear probing."""
    row_count = (words.shape[1] - height) // row_stride + 1
    column_count = (words.shape[2] - width) // column_stride + 1
    indices = np.empty((len(words), row_count, column_count), np.int32)
    patches, patch_count = np.empty((indices.size, height * width), words.dtype), 0
    slot_bits = int(np.log2(indices.size)) + 2
    slots = np.full(1 << slot_bits, -1, np.int32)
    # Unsigned indices spare Numba the checks for negative ones.
    offsets = (np.arange(height)[:, None] * words.shape[2] + np.arange(width)).ravel()
    offsets, source = offsets.astype(np.uint64), words.ravel()
    multipliers = np.cumprod(np.full(len(offsets), _HASH_MULTIPLIER))
    for image, row, column in np.ndindex(indices.shape):
        top = image * words.shape[1] + row * row_stride
        start, digest = np.uint64(top * words.shape[2] + column * column_stride), np.uint64(0)
        for i in range(len(offsets)):
            patches[np.uint64(patch_count), i] = word = source[start + offsets[i]]
            digest += (np.uint64(word) ^ (np.uint64(word) >> np.uint64(29))) * multipliers[i]
        slot = np.int64(digest >> np.uint64(64 - slot_bits))
        while slots[slot] >= 0 and not _are_rows_equal(patches, slots[slot], patch_count):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], patch_count = patch_count, patch_count + 1
        indices[image, row, column] = slots[slot]
    return patches[:patch_count], indices


@njit(cache=True, inline="always")
def _are_rows_equal(rows: np.ndarray, first: int, second: int) -> bool:
    """Has no early exit, so that it vectorises."""
    difference = np.uint64(0)
    for i in range(rows.shape[1]):
        difference |= np.uint64(rows[np.uint64(first), i] ^ rows[np.uint64(second), i])
    return bool(difference == 0)


def _gather_rows(table: Tensor, indices: np.ndarray) -> Tensor:
    rows = _GatherRows.apply(table, indices.ravel())
    return rows.view(*indices.shape, -1)


class _GatherRows(torch.autograd.Function):
    """`index_select`, with a faster gradient than torch's."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, indices: np.ndarray) -> Tensor:
        ctx.indices, ctx.row_count = indices, len(table)
        return table.index_select(0, torch.from_numpy(indices))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        sums = _sum_rows_by_index(gradient.contiguous().numpy(), ctx.indices, ctx.row_count)
        return torch.from_numpy(sums), None


@njit(cache=True)
def _sum_rows_by_index(rows: np.ndarray, indices: np.ndarray, sum_count: int) -> np.ndarray:
    sums = np.zeros((sum_count, rows.shape[1]), rows.dtype)
    for i, index in enumerate(indices):
        for column in range(rows.shape[1]):
            sums[np.uint64(index), column] += rows[i, column]
    return sums
