"""The Blind Cliffwalk chain, and Q-learning on it (Schaul et al. 2016, appendix B.1).

The chain is deterministic, so a transition is named by its state and action: `2 * s + a`.
The right action in state s is `s % 2`, and gamma is 1 - 1/n. θ holds a weight for each transition,
then that of a feature whose value, `constant`, is 1 if the representation is linear, 0 if tabular.
"""

import numpy as np
from numba import njit

ETA = 0.25
# The oracle has stalled when its best update would remove less than this fraction of the error.
STALL_THRESHOLD = 1e-3


def compute_optimal_values(n: int) -> np.ndarray:
    """Q* by transition: gamma^(n - 1 - s) for the right action, and 0 for the wrong."""
    states = np.arange(n)
    q_star = np.zeros(2 * n)
    q_star[2 * states + states % 2] = (1 - 1 / n) ** (n - 1 - states)
    return q_star


def generate_memory(n: int, rng: np.random.Generator) -> np.ndarray:
    """The transitions of all 2^n action sequences, each played to its end, in a random order."""
    states = np.arange(n, dtype=np.int32)
    actions = (rng.permutation(2**n).astype(np.int32)[:, None] >> states) & 1
    is_reached = np.ones(actions.shape, bool)
    is_reached[:, 1:] = np.logical_and.accumulate(actions == states % 2, axis=1)[:, :-1]
    return (2 * states + actions)[is_reached].astype(np.uint8)


@njit(cache=True)
def compute_q_value(theta: np.ndarray, constant: float, transition: int) -> float:
    """Q = θᵀφ(s, a)."""
    return theta[transition] + constant * theta[-1]


@njit(cache=True)
def compute_td_error(theta: np.ndarray, constant: float, transition: int) -> float:
    """δ = r + gamma max_a Q(s', a) - Q(s, a)."""
    n, s, a = len(theta) // 2, transition // 2, transition % 2
    if a != s % 2:
        target = 0.0
    elif s == n - 1:
        target = 1.0
    else:
        max_q = max(
            compute_q_value(theta, constant, 2 * s + 2), compute_q_value(theta, constant, 2 * s + 3)
        )
        target = (1 - 1 / n) * max_q
    return target - compute_q_value(theta, constant, transition)


@njit(cache=True)
def apply_td_update(theta: np.ndarray, constant: float, transition: int) -> float:
    """θ ← θ + η δ φ(s, a), in place. Returns δ."""
    delta = compute_td_error(theta, constant, transition)
    theta[transition] += ETA * delta
    theta[-1] += ETA * delta * constant
    return delta


@njit(cache=True)
def compute_mean_squared_error(theta: np.ndarray, constant: float, q_star: np.ndarray) -> float:
    total = 0.0
    for transition in range(len(q_star)):
        total += (compute_q_value(theta, constant, transition) - q_star[transition]) ** 2
    return total / len(q_star)


@njit(cache=True)
def select_oracle_transition(theta: np.ndarray, constant: float, q_star: np.ndarray) -> int:
    """The transition whose update minimises the error, found by applying and reverting each.

    The constant feature makes local minima, where every real update raises the error and that rule
    would replay a solved transition for ever. There the oracle takes the largest |δ| instead.
    """
    best_transition, min_error = 0, np.inf
    max_delta_transition, max_delta = 0, 0.0
    for transition in range(len(q_star)):
        saved_weights = theta[transition], theta[-1]
        delta = abs(apply_td_update(theta, constant, transition))
        error = compute_mean_squared_error(theta, constant, q_star)
        theta[transition], theta[-1] = saved_weights
        if error < min_error:
            best_transition, min_error = transition, error
        if delta > max_delta:
            max_delta_transition, max_delta = transition, delta
    is_stalled = min_error > (1 - STALL_THRESHOLD) * compute_mean_squared_error(
        theta, constant, q_star
    )
    return max_delta_transition if is_stalled else best_transition
