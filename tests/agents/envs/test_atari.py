import hashlib

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image
from support import make_paper_config

from qladder.agents.envs.atari import AtariEnv
from qladder.agents.envs.factory import make_env
from qladder.agents.envs.games import ATARI57
from qladder.agents.envs.resumable import Resumable
from qladder.agents.errors import UserError

SAMPLE_GAMES = ["adventure", "carnival", "pooyan", "tetris"]  # one of each of four screen heights


def hash_trajectory(env, actions):
    """A digest of all results of `actions`, across resets."""
    digest = hashlib.sha256()
    for action in actions:
        frame, reward, terminated, truncated, info = env.step(int(action) % env.action_space.n)
        digest.update(frame.tobytes() + repr((reward, terminated, truncated, info)).encode())
        if terminated or truncated:
            digest.update(env.reset()[0].tobytes())
    return digest.hexdigest()[:16]


def test_passes_the_gymnasium_checker():
    check_env(AtariEnv("breakout"), skip_render_check=True)


def test_a_step_emulates_four_frames_and_max_pools_the_last_two():
    env, reference = AtariEnv("demon_attack"), AtariEnv("demon_attack")
    env.reset(seed=1), reference.reset(seed=1)
    flickered = False
    for _ in range(60):
        frame_number = env.ale.getEpisodeFrameNumber()
        observation = env.step(1)[0]
        assert env.ale.getEpisodeFrameNumber() == frame_number + 4
        screens = [
            (reference.ale.act(reference.actions[1]), reference.ale.getScreenRGB())[1]
            for _ in range(4)
        ]
        flickered |= (screens[2] > screens[3]).any()
        luma = np.maximum(screens[2], screens[3]) @ np.array([0.299, 0.587, 0.114], np.float32)
        expected = Image.fromarray(luma).resize((84, 84), Image.Resampling.BILINEAR)
        assert np.abs(observation - np.array(expected)).max() < 1.6  # three roundings
    assert flickered


def test_episodes_start_with_1_to_30_no_ops():
    env = AtariEnv("pong")
    env.reset(seed=0)
    assert {(env.reset(), env.ale.getEpisodeFrameNumber())[1] for _ in range(200)} == {
        *range(1, 31)
    }


def test_sticky_actions_repeat_with_probability_one_quarter():
    env = AtariEnv("pong", "sticky", action_repeat=1)
    env.reset(seed=0)
    repeats = []
    for _ in range(2000):
        previous_action = env.previous_action
        env.step(2 if previous_action != env.actions[2] else 3)
        repeats.append(env.previous_action == previous_action)
    assert np.mean(repeats) == pytest.approx(0.25, abs=0.03)


def test_pixels_and_rewards_match_the_reference_digest():
    env = AtariEnv("breakout")
    env.reset(seed=0)
    assert hash_trajectory(env, [step * step // 7 for step in range(500)]) == "dad56ce3371c4486"


def test_lost_lives_are_reported_without_terminating():
    env, lost_life_count, terminated = AtariEnv("breakout"), 0, False
    env.reset(seed=0)
    while not terminated:
        *_, terminated, _, info = env.step(1)
        lost_life_count += info["life_lost"]
    assert lost_life_count == 5


def test_max_frames_spans_all_lives():
    env = AtariEnv("breakout", max_frames=400)
    env.reset(seed=0)
    steps = [env.step(1) for _ in range(100)]
    assert any(info["life_lost"] for *_, info in steps)
    assert [truncated for *_, truncated, _ in steps] == [False] * 99 + [True]


def test_no_op_rewards_are_added_to_the_first_step():
    env = AtariEnv("skiing")
    env.reset(seed=0)
    frames = env.ale.getEpisodeFrameNumber() + 4
    assert env.step(0)[1] == pytest.approx(-frames * 100 / 60, abs=3)


def test_an_out_of_range_action_is_rejected():
    with pytest.raises(ValueError, match="Action -1"):
        AtariEnv("pong").step(-1)


def test_the_2013_agent_has_its_own_pixels_and_repeat():
    env = make_env(make_paper_config("dqn-2013", "space_invaders"))
    assert env.action_repeat == 3
    assert env.reset(seed=0)[0].shape == (84, 84)


@pytest.mark.parametrize(
    "game", [*SAMPLE_GAMES, *(pytest.param(game, marks=pytest.mark.slow) for game in ATARI57)]
)
def test_games_resume_in_another_emulator(game):
    rng = np.random.default_rng(0)
    env, resumed = (Resumable(AtariEnv(game, "sticky", max_frames=160)) for _ in range(2))
    env.reset(seed=0)
    for steps in (15, 30):  # in the first episode, and in a later one
        hash_trajectory(env, rng.integers(18, size=steps))
        resumed.load_state_dict(env.state_dict())
        actions = rng.integers(18, size=45)
        assert hash_trajectory(resumed, actions) == hash_trajectory(env, actions)


@pytest.mark.parametrize("game", ["breakout", "qbert"])
def test_resume_from_50_points_of_real_games(game):
    rng = np.random.default_rng(0)
    env, resumed = (Resumable(AtariEnv(game, "sticky")) for _ in range(2))
    env.reset(seed=0)
    for _ in range(50):
        env.step(1)
        resumed.load_state_dict(env.state_dict())
        actions = rng.integers(18, size=50)
        assert hash_trajectory(resumed, actions) == hash_trajectory(env, actions)


@pytest.mark.parametrize("game", ["qbert", "assault", "berzerk", "tennis"])
def test_a_seeded_reset_is_independent_of_earlier_episodes(game):
    env, actions = AtariEnv(game), np.random.default_rng(0).integers(18, size=200)
    first, second = ((env.reset(seed=3), hash_trajectory(env, actions))[1] for _ in range(2))
    assert first == second


def test_an_inexact_resume_raises_a_checksum_mismatch():
    env = Resumable(AtariEnv("pong"))
    env.reset(seed=0)
    hash_trajectory(env, [2] * 30)
    with pytest.raises(UserError, match="checksum mismatch after replaying 29"):
        env.load_state_dict(env.state_dict() | {"actions": np.full(29, 2)})


def test_mode_and_difficulty_change_the_game_and_resume_exactly():
    digests, actions = set(), np.random.default_rng(0).integers(18, size=60)
    for settings in ({}, {"atari__mode": 12}, {"atari__difficulty": 1}):
        config = make_paper_config("dqn", "breakout", atari__max_frames=160, **settings)
        env, resumed = Resumable(make_env(config)), Resumable(make_env(config))
        env.reset(seed=0)
        digests.add(hash_trajectory(env, actions))
        resumed.load_state_dict(env.state_dict())
        assert hash_trajectory(resumed, actions) == hash_trajectory(env, actions)
    assert len(digests) == 3


def test_an_invalid_mode_or_difficulty_lists_the_valid_values():
    with pytest.raises(UserError, match=r"atari\.mode=1 .* breakout\. Choose from 0, 4, 8, "):
        AtariEnv("breakout", mode=1)
    with pytest.raises(UserError, match=r"atari\.difficulty=2 .* Choose from 0, 1\.$"):
        AtariEnv("breakout", difficulty=2)
