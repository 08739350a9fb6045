"""Which stored windows to replay. Indices fill from 0 upwards and are then reused, oldest first."""

import math

import numpy as np
from numba import njit

from qladder.agents.errors import DivergedError
from qladder.agents.replay import rank_heap, sum_tree
from qladder.agents.state import State, Stateful, extend_array

# Keeps the probability of a window with zero error positive. The paper gives no value.
PRIORITY_FLOOR = 1e-6
SORT_PERIOD = 1_000_000


class UniformSampler(Stateful):
    """A subclass overrides `draw_indices`, and `store_priorities` if it uses priorities."""

    saved: tuple[str, ...] = ("size", "added_count", "max_priority")

    def __init__(self, capacity: int, alpha: float = 0.0) -> None:
        self.capacity, self.alpha = capacity, alpha
        self.size = self.added_count = 0
        self.max_priority = 1.0

    def add(self, count: int, priorities: np.ndarray | None = None) -> np.ndarray:
        """Allocate `count` indices. `priorities` defaults to the maximum so far."""
        indices = np.arange(self.added_count, self.added_count + count) % self.capacity
        if priorities is None:
            self.store_priorities(indices, np.array([self.max_priority] * count))
        else:
            self.update(indices, priorities)
        self.added_count += count
        self.size = min(self.added_count, self.capacity)
        return indices

    def update(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        max_priority = float(priorities.max())
        if not math.isfinite(max_priority):
            raise DivergedError("a priority")
        self.max_priority = max(self.max_priority, max_priority)
        self.store_priorities(indices, priorities.astype(np.float64))

    def sample(
        self, batch_size: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Indices, and importance weights (N P(i))^-beta divided by the batch's maximum."""
        indices, probabilities = self.draw_indices(rng.random(batch_size))
        return indices, ((probabilities / probabilities.min()) ** -beta).astype(np.float32)

    def store_priorities(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        """Uniform sampling ignores priorities."""

    def draw_indices(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An index for each U(0, 1) sample, and its unnormalised probability."""
        return (uniforms * self.size).astype(np.int64), np.ones(len(uniforms))


@njit(cache=True)
def _store_proportional(
    tree: np.ndarray, indices: np.ndarray, priorities: np.ndarray, alpha: float
) -> None:
    sum_tree.set_leaves(tree, indices, np.maximum(priorities, PRIORITY_FLOOR) ** alpha)


@njit(cache=True)
def _draw_proportional(tree: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fractions = (np.arange(len(uniforms)) + uniforms) / len(uniforms)
    indices = sum_tree.find_leaves(tree, fractions * tree[1])
    return indices, tree[len(tree) // 2 + indices]


class ProportionalSampler(UniformSampler):
    """P(i) is proportional to p_i^alpha, with one draw from each equal segment of the total."""

    saved = (*UniformSampler.saved, "tree")

    def __init__(self, capacity: int, alpha: float) -> None:
        super().__init__(capacity, alpha)
        self.tree = sum_tree.create_tree(capacity)

    def store_priorities(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        _store_proportional(self.tree, indices, priorities, self.alpha)

    def draw_indices(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _draw_proportional(self.tree, uniforms)

    def load_state_dict(self, state: State) -> None:
        """`state` may be that of a smaller capacity."""
        tree = sum_tree.extend_tree(state["tree"], self.capacity)
        super().load_state_dict(state | {"tree": tree})


class RankSampler(UniformSampler):
    """P(i) is proportional to rank(i)^-alpha, with one draw from each equally likely segment."""

    saved = (*UniformSampler.saved, "heap")

    def __init__(self, capacity: int, alpha: float) -> None:
        super().__init__(capacity, alpha)
        self.heap = rank_heap.create_heap(capacity)
        self.cumulative_mass = rank_heap.compute_cumulative_mass(capacity, alpha)

    def add(self, count: int, priorities: np.ndarray | None = None) -> np.ndarray:
        indices = super().add(count, priorities)
        if self.added_count % SORT_PERIOD < count:
            rank_heap.sort(self.heap, self.size)
        return indices

    def store_priorities(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        rank_heap.set_priorities(self.heap, self.size, indices, priorities)

    def draw_indices(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranks = rank_heap.draw_ranks(self.cumulative_mass, self.size, uniforms)
        return self.heap.indices[ranks].astype(np.int64), (ranks + 1.0) ** -self.alpha

    def load_state_dict(self, state: State) -> None:
        """`state` may be that of a smaller capacity."""
        heap = list(map(extend_array, state["heap"], rank_heap.create_heap(self.capacity)))
        super().load_state_dict(state | {"heap": heap})


SAMPLERS = {"uniform": UniformSampler, "proportional": ProportionalSampler, "rank": RankSampler}
