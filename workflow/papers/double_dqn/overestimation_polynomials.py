"""Overestimation from function approximation alone (van Hasselt et al. 2016, figure 2)."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from qladder.workflow.papers.double_dqn.overestimation_actions import compute_double_estimate
from qladder.workflow.papers.double_dqn.settings import OverestimationPolynomials

Function = Callable[[np.ndarray], np.ndarray]

ACTIONS = range(1, 11)
MAX_STATE = 6


def compute_bell_curve(s: np.ndarray) -> np.ndarray:
    return 2 * np.exp(-(s**2))


ROWS: tuple[tuple[str, Function, int], ...] = (
    ("sin(s)", np.sin, 6),
    ("2 exp(-s²)", compute_bell_curve, 6),
    ("2 exp(-s²)", compute_bell_curve, 9),
)


def list_sampled_states(action: int) -> np.ndarray:
    """The integers from -6 to 6, without `action` - 6 and `action` - 5."""
    return np.setdiff1d(
        np.arange(-MAX_STATE, MAX_STATE + 1.0), [action - MAX_STATE, action - MAX_STATE + 1]
    )


def fit_polynomial(true_value: Function, degree: int, action: int) -> Polynomial:
    states = list_sampled_states(action)
    return Polynomial.fit(states, true_value(states), degree)


def compute_curves(true_value: Function, degree: int, states: np.ndarray) -> dict[str, np.ndarray]:
    q = np.stack(
        [fit_polynomial(true_value, degree, action)(states) for action in ACTIONS], axis=-1
    )
    # An action's second estimate is the fit of the action five away, which lacks other samples.
    q_prime = np.roll(q, len(ACTIONS) // 2, axis=-1)
    return {
        "truth": true_value(states),
        **{f"fit_{action}": q[:, action - 1] for action in ACTIONS},
        "max": q.max(axis=-1),
        "max_bias": q.max(axis=-1) - true_value(states),
        "double_bias": compute_double_estimate(q, q_prime) - true_value(states),
    }


def run(settings: OverestimationPolynomials) -> pd.DataFrame:
    grid, samples = (
        np.linspace(-MAX_STATE, MAX_STATE, settings.points),
        list_sampled_states(ACTIONS[0]),
    )
    parts = []
    for row, (function, true_value, degree) in enumerate(ROWS):
        lines = [
            (curve, grid, values)
            for curve, values in compute_curves(true_value, degree, grid).items()
        ]
        for curve, states, values in [("samples", samples, true_value(samples)), *lines]:
            labels = {"row": row, "function": function, "degree": degree, "curve": curve}
            parts.append(pd.DataFrame(labels | {"state": states, "value": values}))
    return pd.concat(parts, ignore_index=True)
