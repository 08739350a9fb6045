import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qladder.agents.losses import targets

seeds = st.integers(0, 2**31)


def test_h_is_the_papers_formula():
    x = torch.tensor([-1e6, -8, -0.01, 0, 3, 99, 1e6], dtype=torch.float64)
    torch.testing.assert_close(
        targets.rescale_value(x), x.sign() * ((x.abs() + 1).sqrt() - 1) + 1e-3 * x
    )
    assert targets.rescale_value(torch.tensor(3.0)).item() == pytest.approx(1.003)


def test_h_inverse_is_exact_in_float32_up_to_a_million():
    magnitudes = torch.logspace(-8, 6, 2000)
    x = torch.cat([-magnitudes, torch.zeros(1), magnitudes])
    torch.testing.assert_close(
        targets.unrescale_value(targets.rescale_value(x)), x, rtol=1e-6, atol=0
    )


def test_double_q_selects_with_one_network_and_values_with_the_other():
    online, target = torch.tensor([[1.0, 5, 2]]), torch.tensor([[9.0, 3, 4]])
    assert targets.compute_double_q_values(target, online).item() == 3
    assert targets.compute_double_q_values(target, target).item() == 9


@given(seeds, st.integers(1, 9), st.integers(1, 9), st.integers(1, 9))
def test_n_step_returns_match_a_naive_sum(seed, steps, length, n):
    rng, length = np.random.default_rng(seed), min(length, steps)
    r, v = rng.normal(size=(2, steps))
    discount = rng.choice([0, 0.9, 0.9], steps)
    valid = np.arange(steps) < length
    actual = targets.compute_n_step_returns(*map(torch.from_numpy, (r, discount, v, valid)), n)
    for t in range(length):
        end = min(t + n, length)
        rewards = sum(np.prod(discount[t:k]) * r[k] for k in range(t, end))
        assert actual[t].item() == pytest.approx(rewards + np.prod(discount[t:end]) * v[end - 1])


@given(seeds, st.integers(1, 20), st.integers(1, 20), st.sampled_from([0, 0.95, 1]))
def test_retrace_matches_the_papers_double_sum(seed, steps, length, lambda_):
    rng, length = np.random.default_rng(seed), min(length, steps)
    q, pi = rng.normal(size=(steps + 1, 3)), rng.dirichlet(np.ones(3), steps + 1)
    r, a, mu = rng.normal(size=steps), rng.integers(3, size=steps), rng.uniform(0.05, 1, steps)
    gamma = rng.choice([0, 0.9, 0.9, 0.9], steps)
    arguments = r, gamma, q[1:], pi[1:], a, mu, np.arange(steps) < length
    actual = targets.compute_retrace_returns(*map(torch.from_numpy, arguments), lambda_)
    c = [lambda_ * min(1, pi[s, a[s]] / mu[s]) for s in range(length)]
    delta = [r[s] + gamma[s] * pi[s + 1] @ q[s + 1] - q[s, a[s]] for s in range(length)]
    for t in range(length):
        terms = (
            np.prod(gamma[t:s]) * np.prod(c[t + 1 : s + 1]) * delta[s] for s in range(t, length)
        )
        assert actual[t].item() == pytest.approx(q[t, a[t]] + sum(terms))


def test_epsilon_greedy():
    pi = targets.compute_epsilon_greedy_policy(torch.tensor([0.0, 2, 1, 2]), 0.2)
    assert pi.tolist() == pytest.approx([0.05, 0.85, 0.05, 0.05])


def test_both_mixes():
    raw, beta = torch.tensor([[[3.0], [10.0]]]), torch.tensor([0.5])
    assert targets.combine_q_values(raw, beta).item() == 8
    assert targets.combine_q_values(
        targets.rescale_value(raw), beta, is_rescaled=True
    ).item() == pytest.approx(2.008)


def test_priority_mixes_max_and_mean_of_the_valid_steps():
    errors, valid = torch.tensor([[1.0], [-3], [99]]), torch.tensor([[True], [True], [False]])
    assert targets.compute_sequence_priorities(errors, valid, 0.9).item() == pytest.approx(
        0.9 * 3 + 0.1 * 2
    )


@given(seeds, st.integers(1, 20), st.sampled_from([0, 0.65, 1]))
def test_lambda_returns_match_a_naive_recursion(seed, step_count, lambda_):
    rng = np.random.default_rng(seed)
    r, v = rng.normal(size=(2, step_count))
    discount, is_last = rng.choice([0, 0.9, 0.9], step_count), rng.random(step_count) < 0.2
    is_last[-1] = True
    actual = targets.compute_lambda_returns(
        *map(torch.from_numpy, (r, discount, v, is_last)), lambda_
    )
    expected = 0
    for t in reversed(range(step_count)):
        bootstrap = v[t] if is_last[t] else lambda_ * expected + (1 - lambda_) * v[t]
        expected = r[t] + discount[t] * bootstrap
        assert actual[t].item() == pytest.approx(expected, abs=1e-5)


@given(seeds, st.sampled_from([0, 1, -2, 0.3, 7]), st.sampled_from([0, 0.5, 1]))
def test_the_projection_matches_the_papers_algorithm_and_keeps_all_mass(seed, reward, discount):
    """Integer rewards land exactly on atoms, where the paper's floor and ceiling coincide."""
    atoms, p = np.linspace(-3, 3, 7), np.random.default_rng(seed).dirichlet(np.ones(7))
    expected = np.zeros(7)
    for z, mass in zip(atoms, p, strict=True):
        position = np.clip(reward + discount * z, -3, 3) + 3
        lower = int(position)
        expected[lower] += mass * (1 - (position - lower))
        expected[min(lower + 1, 6)] += mass * (position - lower)
    arguments = (reward + discount * atoms)[None], p[None], atoms
    actual = targets.project_distribution(*map(torch.from_numpy, arguments))[0]
    assert actual.tolist() == pytest.approx(expected) and actual.sum() == pytest.approx(1)
