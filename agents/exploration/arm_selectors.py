"""Which arm each actor uses for its next episode."""

import numpy as np

from qladder.agents.state import Stateful


class ArmSelector(Stateful):
    """Actor i always uses `arms[i]`, as in NGU."""

    def __init__(self, arms: np.ndarray) -> None:
        self.arms = arms

    def select_arm(self, actor: int, rng: np.random.Generator) -> int:
        return int(self.arms[actor])

    def record_return(self, actor: int, arm: int, episode_return: float) -> None:
        """Called with each episode's undiscounted extrinsic return."""


class UniformArmSelector(ArmSelector):
    def select_arm(self, actor: int, rng: np.random.Generator) -> int:
        return int(rng.choice(self.arms))


class SlidingWindowUCB(ArmSelector):
    """Agent57's meta-controller: a bandit for each actor, or one that all actors share."""

    saved = ("episode_counts", "return_counts", "window_arms", "window_returns")

    def __init__(
        self, bandit_count: int, arm_count: int, window_size: int, epsilon: float, bonus: float
    ) -> None:
        super().__init__(np.arange(arm_count))
        self.window_size, self.epsilon, self.bonus = window_size, epsilon, bonus
        self.episode_counts, self.return_counts = np.zeros((2, bandit_count), np.int64)
        self.window_arms = np.zeros((bandit_count, window_size), np.int64)
        self.window_returns = np.zeros((bandit_count, window_size))

    def select_arm(self, actor: int, rng: np.random.Generator) -> int:
        """Each arm once; then epsilon-greedy in mean(a) + bonus sqrt(1 / n(a)) over the window."""
        bandit = actor % len(self.episode_counts)
        self.episode_counts[bandit] += 1
        if self.episode_counts[bandit] <= len(self.arms):
            return int(self.episode_counts[bandit]) - 1
        if rng.random() < self.epsilon:
            return int(rng.choice(self.arms))
        means, counts = self._compute_statistics(bandit)
        bounds = means + self.bonus / np.sqrt(np.maximum(counts, 1))
        return int(np.where(counts > 0, bounds, np.inf).argmax())

    def record_return(self, actor: int, arm: int, episode_return: float) -> None:
        bandit = actor % len(self.episode_counts)
        index = self.return_counts[bandit] % self.window_size
        self.window_arms[bandit, index], self.window_returns[bandit, index] = arm, episode_return
        self.return_counts[bandit] += 1

    def get_best_arm(self) -> int:
        means, counts = self._compute_statistics(0)
        return int(np.where(counts > 0, means, -np.inf).argmax())

    def _compute_statistics(self, bandit: int) -> tuple[np.ndarray, np.ndarray]:
        """Each arm's mean return and count over the window."""
        filled = slice(self.return_counts[bandit])
        arms, returns = self.window_arms[bandit, filled], self.window_returns[bandit, filled]
        counts = np.bincount(arms, minlength=len(self.arms))
        return np.bincount(arms, returns, len(self.arms)) / np.maximum(counts, 1), counts
