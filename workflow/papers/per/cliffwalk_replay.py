"""The agents' samplers, one sample at a time, callable from a Numba loop."""

from typing import NamedTuple

import numpy as np
from numba import njit

from qladder.agents.replay.rank_heap import Heap, draw_rank, set_priority
from qladder.agents.replay.samplers import PRIORITY_FLOOR, ProportionalSampler, RankSampler
from qladder.agents.replay.sum_tree import find_leaf, set_leaf

METHODS = ("uniform", "oracle", "greedy", "rank", "proportional")
UNIFORM, ORACLE, GREEDY, RANK, PROPORTIONAL = range(len(METHODS))


class Replay(NamedTuple):
    method: int
    size: int
    alpha: float
    segments: int
    tree: np.ndarray
    heap: Heap
    cumulative_mass: np.ndarray


def build_replay(method: str, size: int, alpha: float, segments: int) -> Replay:
    """`size` entries at the samplers' initial priority, which for greedy exceeds any error."""
    proportional, rank = ProportionalSampler(size, alpha), RankSampler(size, alpha)
    if method == "proportional":
        proportional.add(size)
    elif method == "rank":
        rank.add(size)
    elif method == "greedy":
        rank.add(size, np.full(size, np.finfo(np.float32).max))
    return Replay(
        METHODS.index(method),
        size,
        alpha,
        segments,
        proportional.tree,
        rank.heap,
        rank.cumulative_mass,
    )


@njit(cache=True)
def sample_index(replay: Replay, u: float, segment_offset: float) -> int:
    """From two uniform variates. A batch has one sample a segment; here `u` picks the segment."""
    if replay.method == PROPORTIONAL:
        return find_leaf(replay.tree, u * replay.tree[1])
    if replay.method == RANK:
        segment = int(u * replay.segments)
        rank = draw_rank(
            replay.cumulative_mass, replay.size, segment, replay.segments, segment_offset
        )
        return replay.heap.indices[rank]
    if replay.method == GREEDY:
        return replay.heap.indices[0]
    return int(u * replay.size)


@njit(cache=True)
def update_priority(replay: Replay, index: int, priority: float) -> None:
    if replay.method == PROPORTIONAL:
        set_leaf(replay.tree, index, max(priority, PRIORITY_FLOOR) ** replay.alpha)
    elif replay.method == RANK or replay.method == GREEDY:
        set_priority(replay.heap, replay.size, index, priority)
