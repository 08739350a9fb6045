"""Updates to solve the Blind Cliffwalk, by replay method (Schaul et al. 2016, figures 1 and 2)."""

from itertools import product

import numpy as np
import pandas as pd
from numba import njit

from qladder.workflow.papers.per.cliffwalk_replay import (
    METHODS,
    ORACLE,
    Replay,
    build_replay,
    sample_index,
    update_priority,
)
from qladder.workflow.papers.per.cliffwalk_task import (
    apply_td_update,
    compute_mean_squared_error,
    compute_optimal_values,
    generate_memory,
    select_oracle_transition,
)
from qladder.workflow.papers.per.settings import Cliffwalk

CONSTANT_FEATURE = {"tabular": 0.0, "linear": 1.0}
INITIAL_STANDARD_DEVIATION = 0.1
TOLERANCE = 1e-3


@njit(cache=True)
def _run_updates(
    theta: np.ndarray,
    constant: float,
    q_star: np.ndarray,
    memory: np.ndarray,
    replay: Replay,
    max_updates: int,
    rng: np.random.Generator,
) -> tuple[int, bool]:
    for update_count in range(max_updates):
        if compute_mean_squared_error(theta, constant, q_star) < TOLERANCE:
            return update_count, True
        if replay.method == ORACLE:
            apply_td_update(theta, constant, select_oracle_transition(theta, constant, q_star))
        else:
            index = sample_index(replay, rng.random(), rng.random())
            delta = apply_td_update(theta, constant, np.int64(memory[index]))
            update_priority(replay, index, abs(delta))
    return max_updates, compute_mean_squared_error(theta, constant, q_star) < TOLERANCE


def train_to_convergence(
    representation: str, method: str, n: int, seed: int, settings: Cliffwalk
) -> tuple[int, bool]:
    """The update count, and whether it converged. Methods share a seed's memory and initial θ."""
    rng = np.random.default_rng([n, seed])
    memory = generate_memory(n, rng)
    theta = rng.normal(0, INITIAL_STANDARD_DEVIATION, 2 * n + 1)
    replay = build_replay(method, len(memory), settings.alpha, settings.segments)
    constant = CONSTANT_FEATURE[representation]
    return _run_updates(
        theta, constant, compute_optimal_values(n), memory, replay, settings.max_updates, rng
    )


def run(settings: Cliffwalk) -> pd.DataFrame:
    state_counts, rows = range(2, settings.max_states + 1), []
    for representation, method, n in product(CONSTANT_FEATURE, METHODS, state_counts):
        for seed in range(settings.seeds):
            outcome = train_to_convergence(representation, method, n, seed, settings)
            rows.append((representation, method, n, 2 ** (n + 1) - 2, seed, *outcome))
    columns = ["representation", "method", "states", "transitions", "seed", "updates", "converged"]
    return pd.DataFrame(rows, columns=columns)
