import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qladder.agents.errors import DivergedError
from qladder.agents.replay import rank_heap, samplers, sum_tree
from qladder.agents.replay.samplers import SAMPLERS, ProportionalSampler, RankSampler


def make_filled_sampler(kind, priorities, alpha, capacity=None):
    sampler = SAMPLERS[kind](capacity or len(priorities), alpha)
    sampler.add(len(priorities), np.array(priorities, float))
    return sampler


def measure_frequencies(sampler, batch, batches=2000):
    rng = np.random.default_rng(0)
    indices = np.concatenate([sampler.sample(batch, 0, rng)[0] for _ in range(batches)])
    return np.bincount(indices, minlength=sampler.size) / len(indices)


def test_the_sum_tree_does_not_drift_or_find_empty_leaves():
    rng, tree = np.random.default_rng(0), sum_tree.create_tree(1000)
    sum_tree.set_leaves(tree, rng.integers(37, size=100_000), 10 ** rng.uniform(-6, 3, 100_000))
    assert tree[1] == pytest.approx(tree[len(tree) // 2 :].sum(), rel=1e-9)
    assert sum_tree.find_leaves(tree, np.array([0, tree[1], 2 * tree[1]])).tolist() == [0, 36, 36]


def test_a_new_item_gets_the_largest_priority_with_the_exponent_applied_once():
    sampler = make_filled_sampler("proportional", [4.0], 0.5, capacity=2)
    sampler.update(np.array([0]), np.array([1.0]))
    sampler.add(1)
    assert sampler.tree[2:].tolist() == [1, 2]


def test_importance_weights():
    indices, weights = make_filled_sampler("proportional", [1, 3], 1).sample(
        4, 1, np.random.default_rng(0)
    )
    assert indices.tolist() == [0, 1, 1, 1]  # stratified: one draw from each quarter
    assert weights.tolist() == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3])


def test_uniform_and_proportional_frequencies():
    assert measure_frequencies(
        make_filled_sampler("uniform", [1, 2, 3, 9], 0, 10), 8
    ) == pytest.approx([0.25] * 4, abs=0.015)
    expected = np.sqrt([1, 4, 9, 16]) / 10
    assert measure_frequencies(
        make_filled_sampler("proportional", [1, 4, 9, 16], 0.5), 8
    ) == pytest.approx(expected, abs=0.01)


def test_rank_frequencies_and_weights_follow_the_power_law():
    priorities = np.random.default_rng(0).permutation(5000) + 1.0
    sampler = make_filled_sampler("rank", priorities, 0.7)
    rank_heap.sort(sampler.heap, sampler.size)
    law = np.arange(1, 5001) ** -0.7
    by_rank = measure_frequencies(sampler, 32)[np.argsort(-priorities)]
    assert by_rank.cumsum() == pytest.approx(law.cumsum() / law.sum(), abs=0.02)
    indices, weights = sampler.sample(32, 0.5, np.random.default_rng(1))
    ranks = 5001 - priorities[indices]
    assert weights == pytest.approx((ranks / ranks.max()) ** (0.7 * 0.5))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 99), st.integers(0, 5)), min_size=1))
def test_the_heap_stays_a_heap_of_the_latest_priorities(operations):
    sampler, latest = RankSampler(11, 0.7), {}
    for adds, index, priority in operations:
        if adds or not latest:
            index = sampler.add(1, np.array([priority]))[0]
        else:
            sampler.update(np.array([index := index % sampler.size]), np.array([priority]))
        latest[index] = priority
        priorities, indices, ranks = (array[: sampler.size] for array in sampler.heap)
        assert dict(zip(indices, priorities, strict=True)) == latest
        assert (ranks[indices] == np.arange(sampler.size)).all()
        assert (priorities[(np.arange(1, sampler.size) - 1) // 2] >= priorities[1:]).all()


def test_a_new_item_ranks_first_and_the_heap_is_sorted_periodically(monkeypatch):
    monkeypatch.setattr(samplers, "SORT_PERIOD", 52)
    sampler = make_filled_sampler("rank", np.random.default_rng(0).random(50), 0.7, capacity=60)
    assert sampler.add(1) == sampler.heap.indices[0]
    assert (np.diff(sampler.heap.priorities) > 0).any()
    sampler.add(1)
    assert (np.diff(sampler.heap.priorities) <= 0).all()


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("priorities", [[0.0], [0.0] * 5, [1e-9] * 199 + [1e9]])
def test_skewed_priorities_still_give_a_valid_batch(kind, priorities):
    indices, weights = make_filled_sampler(kind, priorities, 1, 256).sample(
        32, 1, np.random.default_rng(0)
    )
    assert ((indices >= 0) & (indices < len(priorities))).all()
    assert ((weights > 0) & (weights <= 1)).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nan_priority_is_rejected(bad):
    sampler = ProportionalSampler(4, 0.6)
    with pytest.raises(DivergedError):
        sampler.update(sampler.add(2), np.array([1, bad]))
    assert sampler.tree[1] == 2
