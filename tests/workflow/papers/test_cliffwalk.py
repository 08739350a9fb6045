from collections import Counter
from itertools import product

import numpy as np
import pytest

from qladder.agents.replay import rank_heap
from qladder.workflow.papers.per import cliffwalk
from qladder.workflow.papers.per import cliffwalk_task as task
from qladder.workflow.papers.per.cliffwalk_replay import build_replay, sample_index, update_priority
from qladder.workflow.papers.per.settings import Cliffwalk


def build_features(n, constant):
    return np.column_stack([np.eye(2 * n), np.full(2 * n, constant)])


def apply_naive_update(theta, phi, transition):
    n = len(phi) // 2
    q = (phi @ theta).reshape(n, 2)
    s, a = divmod(int(transition), 2)
    is_correct = a == s % 2
    target = (1 - 1 / n) * q[s + 1].max() if is_correct and s < n - 1 else float(is_correct)
    delta = target - q[s, a]
    return theta + delta * phi[transition] / 4, delta


def compute_naive_error(theta, phi):
    return np.mean((phi @ theta - task.compute_optimal_values(len(phi) // 2)) ** 2)


def test_optimal_values_match_known_values():
    assert task.compute_optimal_values(3) == pytest.approx([4 / 9, 0, 0, 2 / 3, 1, 0])


@pytest.mark.parametrize("n", [2, 5])
def test_the_memory_holds_every_action_sequence_played_to_its_end(n):
    expected = Counter()
    for actions in product((0, 1), repeat=n):
        for s, a in enumerate(actions):
            expected[2 * s + a] += 1
            if a != s % 2:
                break
    first, second = (
        task.generate_memory(n, np.random.default_rng(seed)).tolist() for seed in (0, 1)
    )
    assert Counter(first) == Counter(second) == expected
    assert len(first) == 2 ** (n + 1) - 2
    assert first != second


@pytest.mark.parametrize("constant", [0.0, 1.0])
def test_an_update_matches_explicit_features(constant):
    theta, phi = np.random.default_rng(0).normal(size=9), build_features(4, constant)
    for transition in range(8):
        expected, delta = apply_naive_update(theta, phi, transition)
        assert task.apply_td_update(theta, constant, transition) == pytest.approx(delta)
        assert theta == pytest.approx(expected)
        error = task.compute_mean_squared_error(theta, constant, task.compute_optimal_values(4))
        assert error == pytest.approx(compute_naive_error(theta, phi))


@pytest.mark.parametrize(("constant", "expects_stall"), [(0.0, False), (1.0, True)])
def test_the_oracle_takes_the_best_update_and_the_largest_error_only_when_stalled(
    constant, expects_stall
):
    theta, phi = np.random.default_rng(0).normal(0, 0.1, 13), build_features(6, constant)
    is_stalled = []
    for _ in range(100):
        outcomes, deltas = zip(*(apply_naive_update(theta, phi, i) for i in range(12)), strict=True)
        errors = [compute_naive_error(outcome, phi) for outcome in outcomes]
        is_stalled.append(min(errors) > 0.999 * compute_naive_error(theta, phi))
        saved_weights = theta.copy()
        choice = task.select_oracle_transition(theta, constant, task.compute_optimal_values(6))
        assert choice == (np.abs(deltas).argmax() if is_stalled[-1] else np.argmin(errors))
        assert (theta == saved_weights).all()
        theta = outcomes[choice]
    assert any(is_stalled) == expects_stall


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("uniform", [1, 1, 1, 1]),
        ("greedy", [0, 1, 0, 0]),
        ("proportional", [0.4**0.5, 0.8**0.5, 0.2**0.5, 0.1**0.5]),
        ("rank", [2**-0.5, 1, 3**-0.5, 4**-0.5]),
    ],
)
def test_samples_follow_the_methods_distribution(method, expected):
    replay = build_replay(method, 4, alpha=0.5, segments=1000)
    for index, priority in [(3, 0.1), (2, 0.2), (0, 0.4), (1, 0.8)]:
        update_priority(replay, index, priority)
    rank_heap.sort(replay.heap, 4)  # the order of a heap only approximates rank
    indices = [sample_index(replay, u, 0.5) for u in (np.arange(1000) + 0.5) / 1000]
    frequencies = np.bincount(indices, minlength=4) / 1000
    assert frequencies == pytest.approx(np.divide(expected, sum(expected)), abs=0.002)


def test_greedy_samples_every_index_before_it_repeats_one():
    replay, sampled_indices = build_replay("greedy", 14, alpha=1.0, segments=32), []
    for _ in range(14):
        sampled_indices.append(sample_index(replay, 0.0, 0.0))
        update_priority(replay, sampled_indices[-1], 5.0)
    assert sorted(sampled_indices) == list(range(14))


@pytest.mark.parametrize("method", ["uniform", "proportional"])
def test_a_whole_run_matches_a_naive_one(method):
    n, seed = 4, 3
    rng = np.random.default_rng([n, seed])
    memory, theta, phi = (
        task.generate_memory(n, rng),
        rng.normal(0, 0.1, 2 * n + 1),
        build_features(n, 1),
    )
    priorities, update_count = np.ones(len(memory)), 0
    while compute_naive_error(theta, phi) >= 1e-3:
        index = np.searchsorted(priorities.cumsum(), rng.random(2)[0] * priorities.sum())
        theta, delta = apply_naive_update(theta, phi, memory[index])
        if method == "proportional":
            priorities[index] = max(abs(delta), 1e-6)
        update_count += 1
    assert cliffwalk.train_to_convergence("linear", method, n, seed, Cliffwalk()) == (
        update_count,
        True,
    )


def test_a_run_stopped_at_max_updates_is_not_converged():
    def train_to_convergence(max_updates):
        return cliffwalk.train_to_convergence(
            "tabular", "uniform", 5, 0, Cliffwalk(max_updates=max_updates)
        )

    required_count, _ = train_to_convergence(10**6)
    assert train_to_convergence(required_count) == (required_count, True)
    assert train_to_convergence(required_count - 1) == (required_count - 1, False)


def test_priorities_fall_between_the_oracle_and_uniform_replay():
    table = cliffwalk.run(Cliffwalk(max_states=9, seeds=5, max_updates=10**6))
    assert table["converged"].all()
    longest_chain = table[table["states"] == 9]
    assert set(longest_chain["transitions"]) == {1022}
    medians = longest_chain.pivot_table("updates", "representation", "method", "median")
    for method in ("greedy", "rank", "proportional"):
        assert (2 * medians["oracle"] < medians[method]).all()
        assert (3 * medians[method] < medians["uniform"]).all()
