import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import make_paper_config, make_reduced_config

from qladder.agents import build
from qladder.agents.config import Novelty
from qladder.agents.exploration import arms
from qladder.agents.exploration.arm_selectors import SlidingWindowUCB
from qladder.agents.exploration.episodic import (
    EpisodicMemory,
    RunningMoments,
    compute_episodic_reward,
)
from qladder.agents.exploration.intrinsic_reward import IntrinsicReward, compute_intrinsic_reward
from qladder.agents.types import Spaces

CPU = torch.device("cpu")


def get_epsilons(config, frames):
    return build.build_explorer(config, 4).get_epsilons(frames)


def build_novelty_networks(config):
    spaces = Spaces((4,), np.dtype("f4"), 3)
    return build.build_learner(config, spaces, CPU, torch.float32).networks.novelty


def test_epsilon_holds_until_learning_starts_and_then_falls():
    frames = (0, 200_000, 2_200_000, 4_200_000, 10**8)
    assert [get_epsilons(make_paper_config("dqn"), f)[0] for f in frames] == pytest.approx(
        [1, 1, 0.55, 0.1, 0.1]
    )


def test_epsilon_ladders():
    assert get_epsilons(make_paper_config("r2d2"), 0)[[0, 255]] == pytest.approx([0.4, 0.4**8])
    assert get_epsilons(make_paper_config("agent57"), 0)[[0, 51, 255]] == pytest.approx(
        [0.4, 0.4**2.6, 0.4**9]
    )


def test_ngu_arms():
    betas, gammas = arms.build_arm_table(make_paper_config("ngu")).T
    assert betas[[0, 15, 18, 31]] == pytest.approx([0, 0.15, 0.3 / (1 + np.exp(-2)), 0.3])
    assert gammas[[0, 10, 31]] == pytest.approx([0.997, 0.995576, 0.99], abs=1e-6)
    assert (np.diff(betas) > 0).all()


def test_agent57_discounts_fall_from_first_to_last():
    gammas = arms.build_arm_table(make_paper_config("agent57"))[:, 1]
    expected = [0.9999, 0.999896, 0.99845, 0.997, 0.997, 0.994378, 0.99]
    assert gammas[[0, 1, 3, 7, 8, 20, 31]] == pytest.approx(expected, abs=1e-6)
    assert (np.diff(gammas) <= 0).all()
    assert arms.compute_agent57_discounts(8)[[0, -1]] == pytest.approx([0.9999, 0.99])


def test_dqn_has_one_arm():
    assert arms.build_arm_table(make_paper_config("dqn")).tolist() == [[0, pytest.approx(0.99)]]


def compute_rewards(intrinsic, frames):
    return intrinsic.launch(torch.from_numpy(frames)).fetch()["rewards"]


@given(st.integers(0, 2**31), st.integers(1, 12))
def test_the_bandit_matches_a_naive_sliding_window(seed, window):
    rng, bandits, history = np.random.default_rng(seed), SlidingWindowUCB(2, 4, window, 0, 1), []
    for episode in range(40):
        recent = [[score for arm, score in history[-window:] if arm == a] for a in range(4)]
        bounds = [np.mean(s) + len(s) ** -0.5 if s else np.inf for s in recent]
        arm = bandits.select_arm(1, rng)
        assert arm == (episode if episode < 4 else np.argmax(bounds))
        history.append((arm, rng.normal()))
        bandits.record_return(1, *history[-1])
        bandits.record_return(0, 0, 1000)  # another actor's


@pytest.mark.parametrize("seed", range(3))
def test_the_bandit_follows_a_change_of_best_arm(seed):
    rng, bandit = (
        np.random.default_rng(seed),
        build.build_arm_selector(make_paper_config("agent57")),
    )
    for best in (3, 27):
        chosen = []
        for _ in range(600):
            chosen.append(bandit.select_arm(0, rng))
            bandit.record_return(0, chosen[-1], 5 * (chosen[-1] == best) + rng.normal())
        assert np.mean(np.equal(chosen[300:], best)) > 0.4  # half of its choices are random
        assert bandit.get_best_arm() == best


def test_both_readings_of_the_evaluators_window():
    assert build.build_evaluation_bandit(make_paper_config("agent57")).window_size == 3600
    assert (
        build.build_evaluation_bandit(
            make_paper_config("agent57", bandit__evaluator_window_episodes=3200)
        ).window_size
        == 3200
    )


def test_episodic_reward_matches_worked_values():
    distances = torch.tensor([[0.0] * 10, [2.0] * 10, [torch.inf] * 10])
    rewards = compute_episodic_reward(distances, torch.tensor(2.0), Novelty())
    at_the_mean = 1 / (np.sqrt(10 * 1e-4 / (0.992 + 1e-4)) + 0.001)
    assert rewards.tolist() == pytest.approx([1 / (10**0.5 + 0.001), at_the_mean, 1000])
    assert compute_episodic_reward(torch.zeros(1, 100), torch.tensor(1.0), Novelty()) == 0


@given(st.integers(0, 2**31))
def test_episodic_memory_matches_a_naive_search(seed):
    rng, stored = np.random.default_rng(seed), [[], [], []]
    memory = EpisodicMemory(Novelty(embedding=2, memory_steps=6, neighbours=3), 3, CPU)
    for step in range(20):
        first, new = torch.from_numpy(rng.normal(size=(2, 3, 2))).float()
        actors = np.flatnonzero(rng.random(3) < (0.15 if step else 1))
        memory.start_episodes(actors, first[actors])
        for actor in actors:
            stored[actor] = [first[actor]]
        # A GPU searches further than any episode has reached.
        length = int(rng.integers(memory.prepare_step(), 7))
        for actor, nearest in enumerate(memory.search_and_add(new, length)):
            naive = sorted((new[actor] - e).square().sum().item() for e in stored[actor][-6:])[:3]
            assert nearest[nearest.isfinite()].tolist() == pytest.approx(naive, rel=1e-5)
            stored[actor].append(new[actor])


def test_running_moments_skip_masked_values():
    moments, values = RunningMoments(CPU), torch.tensor([[1.0, 2, torch.inf], [6, 7, 9]])
    for batch in values:
        moments.update(batch, batch.isfinite())
    assert (moments.mean, moments.std) == pytest.approx((5, np.std([1, 2, 6, 7, 9])))


def test_the_life_long_multiplier_is_clipped():
    assert compute_intrinsic_reward(torch.ones(3), torch.tensor([0.3, 2, 9]), 5).tolist() == [
        1,
        2,
        5,
    ]


@torch.no_grad()
def test_a_repeated_state_earns_less_until_the_episode_ends():
    torch.manual_seed(0)
    config, actor = make_reduced_config("ngu", novelty__max_multiplier=1), np.array([0])
    intrinsic = IntrinsicReward(config.novelty, build_novelty_networks(config), 1)
    start, state = np.eye(4, dtype=np.float32)[:2, None]
    intrinsic.start_episodes(actor, start)
    rewards = [compute_rewards(intrinsic, state)[0] for _ in range(5)]
    assert (np.diff(rewards) < 0).all()
    intrinsic.start_episodes(actor, start)
    assert compute_rewards(intrinsic, state)[0] > 5 * rewards[1]


@torch.no_grad()
def test_the_multiplier_is_the_standardised_rnd_error():
    torch.manual_seed(0)
    config, frames = (
        make_reduced_config("ngu"),
        np.random.default_rng(0).normal(size=(2, 50, 4)).astype("f4"),
    )
    networks, rewards = build_novelty_networks(config), []
    for limit in (1, 5):
        intrinsic = IntrinsicReward(
            config.novelty.model_copy(update={"max_multiplier": limit}), networks, 50
        )
        intrinsic.start_episodes(np.arange(50), frames[0])
        rewards.append(compute_rewards(intrinsic, frames[1]))
    x = torch.from_numpy(frames[1, ..., None])
    error = np.square((networks.predictor(x) - networks.random_target(x)).numpy()).sum(1)
    alpha = 1 + (error - error.mean()) / error.std()
    assert rewards[1] / rewards[0] == pytest.approx(alpha.clip(1, 5), rel=1e-4)
