"""A sum tree in an array: node i has children 2i and 2i + 1, and the second half are the leaves."""

import numpy as np
from numba import njit


def create_tree(capacity: int) -> np.ndarray:
    return np.zeros(2 << (capacity - 1).bit_length())


def extend_tree(tree: np.ndarray, capacity: int) -> np.ndarray:
    """A tree for `capacity` leaves that starts with those of `tree`."""
    extended, leaves = create_tree(capacity), tree[len(tree) // 2 :]
    if len(extended) == len(tree):
        return tree
    set_leaves(extended, np.arange(len(leaves)), leaves)
    return extended


@njit(cache=True)
def set_leaf(tree: np.ndarray, index: int, value: float) -> None:
    node = len(tree) // 2 + index
    tree[node] = value
    while node > 1:
        node //= 2
        # Summing the children, instead of adding a difference, accumulates no rounding error.
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@njit(cache=True)
def find_leaf(tree: np.ndarray, value: float) -> int:
    """The index at which the prefix sum of the leaves exceeds `value`; never an empty leaf."""
    node = 1
    while node < len(tree) // 2:
        node *= 2
        if value >= tree[node] and tree[node + 1] > 0:
            value -= tree[node]
            node += 1
    return node - len(tree) // 2


@njit(cache=True)
def set_leaves(tree: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(indices)):
        set_leaf(tree, indices[i], values[i])


@njit(cache=True)
def find_leaves(tree: np.ndarray, values: np.ndarray) -> np.ndarray:
    indices = np.empty(len(values), np.int64)
    for i in range(len(values)):
        indices[i] = find_leaf(tree, values[i])
    return indices
