"""The family of (beta, gamma) policies that one network learns. DQN has one arm, with beta 0."""

import numpy as np

from qladder.agents.config import Config


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def compute_betas(arm_count: int, beta: float) -> np.ndarray:
    """NGU, appendix A: 0, then a sigmoid, then `beta`."""
    j = np.arange(arm_count)
    values = beta * _sigmoid(10 * (2 * j - (arm_count - 2)) / max(arm_count - 2, 1))
    values[-1], values[0] = beta, 0
    return values


def _interpolate_discounts(first: float, last: float, fraction: np.ndarray) -> np.ndarray:
    """Discounts whose horizons 1 / (1 - gamma) are evenly spaced on a log scale."""
    return 1 - (1 - first) ** (1 - fraction) * (1 - last) ** fraction


def compute_ngu_discounts(arm_count: int) -> np.ndarray:
    return _interpolate_discounts(0.997, 0.99, np.linspace(0, 1, arm_count))


def compute_agent57_discounts(arm_count: int) -> np.ndarray:
    """From 0.9999 down to 0.99: appendix G.1, with its two misprints corrected.

    The paper has 32 arms; another number of them takes evenly spaced points of the same curve.
    """
    sigmoid = 0.997 + 0.0029 * _sigmoid(-10 * (2 * np.arange(1, 7) - 6) / 6)
    values = np.concatenate([[0.9999], sigmoid, [0.997], compute_ngu_discounts(24)])
    return np.interp(np.linspace(0, 31, arm_count), np.arange(32), values)


def build_arm_table(config: Config) -> np.ndarray:
    """[arms, 2]: beta and gamma."""
    arm_count, scale = config.arms.count, config.arms.horizon_scale
    discounts = {
        "constant": np.full(arm_count, config.target.discount),
        "ngu": 1 - (1 - compute_ngu_discounts(arm_count)) / scale,
        "agent57": 1 - (1 - compute_agent57_discounts(arm_count)) / scale,
    }[config.arms.discounts]
    return np.stack([compute_betas(arm_count, config.arms.beta), discounts], axis=1).astype(
        np.float32
    )
