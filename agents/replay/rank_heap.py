"""A max-heap of priorities whose array order approximates rank (Schaul et al., appendix B.2.1)."""

from typing import NamedTuple

import numpy as np
from numba import njit


class Heap(NamedTuple):
    priorities: np.ndarray  # by rank
    indices: np.ndarray  # by rank
    ranks: np.ndarray  # by index


def create_heap(capacity: int) -> Heap:
    """Unused indices follow the heap in order, so a new index starts at the last rank."""
    order = np.arange(capacity, dtype=np.int32)
    return Heap(np.zeros(capacity, np.float32), order, order.copy())


@njit(cache=True)
def set_priority(heap: Heap, size: int, index: int, priority: float) -> None:
    priorities, indices, ranks = heap
    priority = np.float32(priority)  # type: ignore[assignment]
    rank = np.int64(ranks[index])
    while True:
        parent, child = (rank - 1) // 2, 2 * rank + 1
        if child + 1 < size and priorities[child + 1] > priorities[child]:
            child += 1
        # A tie moves up, so that a new item at the maximum priority ranks first.
        if rank > 0 and priority >= priorities[parent]:
            other = parent
        elif child < size and priorities[child] > priority:
            other = child
        else:
            break
        priorities[rank], indices[rank] = priorities[other], indices[other]
        ranks[indices[rank]] = rank
        rank = other
    priorities[rank], indices[rank], ranks[index] = priority, index, rank


@njit(cache=True)
def set_priorities(heap: Heap, size: int, indices: np.ndarray, priorities: np.ndarray) -> None:
    """`size` is the size beforehand; the heap grows with each new index."""
    for i in range(len(indices)):
        size = max(size, indices[i] + 1)
        set_priority(heap, size, indices[i], priorities[i])


@njit(cache=True)
def sort(heap: Heap, size: int) -> None:
    """Makes the ranks exact. A sorted array is still a heap."""
    order = np.argsort(-heap.priorities[:size], kind="mergesort")
    heap.priorities[:size] = heap.priorities[order]
    heap.indices[:size] = heap.indices[order]
    for rank in range(size):
        heap.ranks[heap.indices[rank]] = rank


def compute_cumulative_mass(capacity: int, alpha: float) -> np.ndarray:
    """Running sum of p^alpha, with p = 1 / rank."""
    return np.cumsum(np.arange(1.0, capacity + 1) ** -alpha)


@njit(cache=True)
def draw_rank(cumulative_mass: np.ndarray, size: int, segment: int, segments: int, u: float) -> int:
    """The rank a fraction `u` into one of `segments` runs of ranks of equal probability."""
    share = cumulative_mass[size - 1] / segments
    low = min(np.searchsorted(cumulative_mass, segment * share, side="right"), size - 1)
    high = np.searchsorted(cumulative_mass, (segment + 1) * share, side="right")
    if segment == segments - 1:
        high = size
    return int(low + u * (high - low))


@njit(cache=True)
def draw_ranks(cumulative_mass: np.ndarray, size: int, uniforms: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(uniforms), np.int64)
    for i in range(len(uniforms)):
        ranks[i] = draw_rank(cumulative_mass, size, i, len(uniforms), uniforms[i])
    return ranks
