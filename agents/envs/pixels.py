"""Converts ALE screens to grayscale frames. The result equals Pillow's exactly, and is faster."""

from functools import cache

import numpy as np
from numba import njit

FRAME_SIZE = 84
FRACTION_BITS = 22  # of the fixed-point filter weights
ROUNDING_OFFSET = 1 << (FRACTION_BITS - 1)
LUMA_WEIGHTS = np.array([19595, 38470, 7471])  # ITU-R 601, with 16 fraction bits


class Palette:
    """The colors of palette indices. ALE does not expose them, so they are read from screens."""

    def __init__(self) -> None:
        self.colors = np.zeros((256, 3), np.uint8)
        self.is_known = np.zeros(256, bool)
        self.pooled_luma = np.zeros((256, 256), np.uint8)  # of the RGB maximum of two indices

    def has_unknown_index(self, screen: np.ndarray) -> bool:
        return _has_unknown_index(screen, self.is_known)

    def add_colors(self, screen: np.ndarray, rgb_screen: np.ndarray) -> None:
        """Records the colors of one screen, given as indices [H, W] and as RGB [H, W, 3]."""
        self.colors[screen], self.is_known[screen] = rgb_screen, True
        colors = self.colors[self.is_known]
        luma = (np.maximum(colors[:, None], colors) @ LUMA_WEIGHTS + (1 << 15)) >> 16
        self.pooled_luma[np.ix_(self.is_known, self.is_known)] = luma


def preprocess(screens: np.ndarray, palette: Palette, pixels: str) -> np.ndarray:
    """The last two screens as palette indices [2, H, W] -> one grayscale frame [84, 84]."""
    _, height, width = screens.shape
    horizontal_filter = _compute_bilinear_filter(width, FRAME_SIZE)
    if pixels == "crop":  # 2013: no pooling; resize to 110x84 and crop to the playing area
        luma = _look_up_luma(screens[1], screens[1], palette.pooled_luma)
        return _resize(luma, *horizontal_filter, *_compute_bilinear_filter(height, 110))[18:102]
    luma = _look_up_luma(screens[0], screens[1], palette.pooled_luma)
    return _resize(luma, *horizontal_filter, *_compute_bilinear_filter(height, FRAME_SIZE))


@cache
def _compute_bilinear_filter(input_size: int, output_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The source indices [output_size, taps] of each output pixel, and their triangle weights."""
    scale = input_size / output_size
    centers = (np.arange(output_size)[:, None] + 0.5) * scale
    sources = np.floor(centers - scale + 0.5) + np.arange(np.ceil(2 * scale))
    weights = (1 - abs(sources + 0.5 - centers) / scale).clip(0)
    weights[(sources < 0) | (sources >= input_size)] = 0
    weights *= (1 << FRACTION_BITS) / weights.sum(1, keepdims=True)
    return sources.clip(0, input_size - 1).astype(np.uint32), (weights + 0.5).astype(np.uint32)


@njit(cache=True)
def _has_unknown_index(screen: np.ndarray, is_known: np.ndarray) -> bool:
    indices = screen.ravel()
    words = indices.view(np.uint64)  # most groups of 8 pixels repeat the previous group
    for word in range(len(words)):
        if word == 0 or words[word] != words[word - 1]:
            for i in range(8 * word, 8 * word + 8):
                if not is_known[indices[i]]:
                    return True
    return False


@njit(cache=True)
def _look_up_luma(first: np.ndarray, second: np.ndarray, pooled_luma: np.ndarray) -> np.ndarray:
    first_indices, second_indices = first.ravel(), second.ravel()
    luma = np.empty(first.size, np.uint8)
    for i in range(len(luma)):
        luma[i] = pooled_luma[first_indices[i], second_indices[i]]
    return luma.reshape(first.shape)


@njit(cache=True)
def _resize(
    image: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
) -> np.ndarray:
    return _resample_rows(_resample_rows(image.T, columns, column_weights).T, rows, row_weights)


@njit(cache=True)
def _resample_rows(image: np.ndarray, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    image = np.ascontiguousarray(image)  # so that the loops over a row vectorize
    output = np.empty((len(sources), image.shape[1]), np.uint8)
    total = np.empty(image.shape[1], np.uint32)
    for row in range(len(sources)):
        total[:] = ROUNDING_OFFSET
        for tap in range(sources.shape[1]):
            source, weight = image[sources[row, tap]], weights[row, tap]
            for i in range(len(total)):
                total[i] += source[i] * weight
        for i in range(len(total)):
            output[row, i] = total[i] >> FRACTION_BITS
    return output
