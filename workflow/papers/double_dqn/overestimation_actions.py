"""The bias of a max over noisy estimates (van Hasselt et al. 2016, figure 1)."""

import numpy as np
import pandas as pd
from scipy.integrate import quad
from scipy.special import ndtr

from qladder.workflow.experiment import list_doublings
from qladder.workflow.papers.double_dqn.settings import OverestimationActions


def compute_double_estimate(q: np.ndarray, q_prime: np.ndarray) -> np.ndarray:
    """Q'(argmax_a Q), from two arrays [..., A]."""
    return np.take_along_axis(q_prime, q.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]


def compute_expected_maximum(m: int) -> float:
    """E max of m standard normals: the integral over x > 0 of P(max > x) - P(max < -x)."""
    return quad(lambda x: 1 - ndtr(x) ** m - ndtr(-x) ** m, 0, np.inf)[0]


def _sample_errors(m: int, rng: np.random.Generator) -> tuple[float, float]:
    """The errors of the max and the double estimate, in a state whose true values are 0."""
    q, q_prime = rng.standard_normal((2, m))
    return q.max(), float(compute_double_estimate(q, q_prime))


def run(settings: OverestimationActions) -> pd.DataFrame:
    rows = []
    for m in list_doublings(2, settings.max_actions):
        rng = np.random.default_rng(m)
        single, double = np.transpose([_sample_errors(m, rng) for _ in range(settings.repetitions)])
        # Q' is independent of the action that Q selects, so its expected error is that of any: 0.
        for name, errors, exact in (
            ("max", single, compute_expected_maximum(m)),
            ("double", double, 0.0),
        ):
            rows.append((m, name, errors.mean(), errors.std(ddof=1) / np.sqrt(len(errors)), exact))
    return pd.DataFrame(rows, columns=["actions", "estimator", "bias", "error", "exact"])
