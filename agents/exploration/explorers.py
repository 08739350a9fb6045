"""Explorers: how actors choose actions from Q-values."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numba import njit

# Returns the Q-values [E, A] of the current observations. An explorer that does not call it
# saves a forward pass.
QValueGetter = Callable[[], np.ndarray]


class Explorer(Protocol):
    """May also define `state_dict`, `load_state_dict` and `collect_metrics`."""

    def select_actions(
        self, get_q_values: QValueGetter, frames: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """An action for each environment, and the probability with which it was selected."""


class EpsilonGreedy:
    """`get_epsilons` maps the frame count to an epsilon for each environment.

    With `is_lazy`, a step in which every environment explores needs no Q-values, and its
    probabilities omit the greedy term.
    """

    def __init__(
        self, get_epsilons: Callable[[int], np.ndarray], action_count: int, is_lazy: bool = False
    ) -> None:
        self.get_epsilons, self.action_count, self.is_lazy = get_epsilons, action_count, is_lazy
        self.epsilons = get_epsilons(0)

    def select_actions(
        self, get_q_values: QValueGetter, frames: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        self.epsilons = epsilons = self.get_epsilons(frames)
        samples = rng.random((2, len(epsilons)))
        # The scalar comparison is much faster, and usually decides.
        if self.is_lazy and samples[0, 0] < epsilons[0] and (samples[0] < epsilons).all():
            return (samples[1] * self.action_count).astype(np.int64), epsilons / self.action_count
        return _select_epsilon_greedy(get_q_values(), epsilons, samples)

    def collect_metrics(self) -> dict[str, float]:
        return {"epsilon": float(self.epsilons.mean())}


@njit(cache=True)
def _select_epsilon_greedy(
    q_values: np.ndarray, epsilons: np.ndarray, samples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`samples` [2, E] are uniform: the first row decides to explore, and the second how."""
    env_count, action_count = q_values.shape
    actions, probabilities = np.empty(env_count, np.int64), np.empty(env_count)
    for env, epsilon in enumerate(epsilons):
        greedy_action = q_values[env].argmax()
        explores = samples[0, env] < epsilon
        actions[env] = int(samples[1, env] * action_count) if explores else greedy_action
        probabilities[env] = epsilon / action_count + (1 - epsilon) * (
            actions[env] == greedy_action
        )
    return actions, probabilities


def compute_epsilon_ladder(env_count: int, base: float, exponent: float) -> np.ndarray:
    """epsilon_i = base^(1 + exponent i / (N - 1)), as in Ape-X."""
    return base ** (1 + exponent * np.linspace(0, 1, env_count))


def compute_linear_epsilons(
    env_count: int, start_frames: int, decay_frames: int, final: float, frames: int
) -> np.ndarray:
    """1 until `start_frames`, then linear to `final` over `decay_frames`."""
    progress = (frames - start_frames) / max(decay_frames, 1)
    return np.array([1.0 + min(max(progress, 0), 1) * (final - 1)] * env_count)
