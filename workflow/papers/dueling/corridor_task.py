"""The corridor of Wang et al. (2016, section 4.1), and its exact action values.

r                R      Two arms of 10 cells rise from the ends of a floor of 50.
.                .      S is the start. Arriving at r or R pays, and ends the episode.
S . . . . . . . ..
"""

from typing import NamedTuple

import numpy as np

LENGTH, HEIGHT = 50, 10
REWARDS = {(0, HEIGHT): 0.05, (LENGTH - 1, HEIGHT): 1.0}
# The cells in which the agent acts, as (x, y); the start comes first.
STATES = [(x, 0) for x in range(LENGTH)] + [
    (x, y) for x in (0, LENGTH - 1) for y in range(1, HEIGHT)
]
MOVES = ((0, 1), (0, -1), (-1, 0), (1, 0))  # up, down, left, right; every later action is a no-op
EPSILON = 0.001


class Task(NamedTuple):
    """The outcome of each state and action, as arrays [S, A]."""

    reward: np.ndarray
    discount: np.ndarray  # 0 where the episode ends
    successor: np.ndarray


def build_task(action_count: int, gamma: float) -> Task:
    shape = len(STATES), action_count
    self_loops = np.repeat(np.arange(len(STATES))[:, None], action_count, axis=1)
    task = Task(np.zeros(shape), np.full(shape, gamma), self_loops)
    for s, (x, y) in enumerate(STATES):
        for a, (dx, dy) in enumerate(MOVES):
            cell = x + dx, y + dy
            if cell in REWARDS:
                task.reward[s, a], task.discount[s, a] = REWARDS[cell], 0
            elif cell in STATES:
                task.successor[s, a] = STATES.index(cell)
    return task


def apply_bellman_backup(task: Task, v: np.ndarray) -> np.ndarray:
    """Q(s, a) = r + gamma V(s'), from V [..., S]."""
    return task.reward + task.discount * v[..., task.successor]


def compute_optimal_values(task: Task) -> np.ndarray:
    """Q* [S, A]. No best path enters a state twice, so value iteration ends in S + 1 sweeps."""
    q = np.zeros_like(task.reward)
    for _ in range(len(q) + 1):
        q = apply_bellman_backup(task, q.max(axis=1))
    return q


def build_epsilon_greedy_policy(q: np.ndarray, epsilon: float = EPSILON) -> np.ndarray:
    """π(a | s) as [S, A]."""
    action_count = q.shape[1]
    return (1 - epsilon) * np.eye(action_count)[q.argmax(axis=1)] + epsilon / action_count


def compute_policy_values(task: Task, pi: np.ndarray) -> np.ndarray:
    """Q^π [S, A], by solving V = r_π + gamma P_π V."""
    identity = np.eye(len(pi))
    discounted_moves = np.einsum("sa,sat->st", pi * task.discount, identity[task.successor])
    v = np.linalg.solve(identity - discounted_moves, (pi * task.reward).sum(axis=1))
    return apply_bellman_backup(task, v)


def compute_td_errors(task: Task, pi: np.ndarray, q: np.ndarray) -> np.ndarray:
    """δ = r + gamma E_π Q(s', a') - Q(s, a), for Q [..., S, A]."""
    return apply_bellman_backup(task, np.einsum("...sa,sa->...s", q, pi)) - q
