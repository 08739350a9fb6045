import pytest
import user_envs
from env_support import make_game_config, record_game

from qladder.agents.envs.factory import get_known_scores, make_env
from qladder.agents.errors import UserError


def test_a_gymnasium_id_equals_its_class():
    assert record_game("CartPole-v1") == record_game("gymnasium.envs.classic_control:CartPoleEnv")


def test_an_ale_id_with_its_module_is_an_external_environment():
    config = make_game_config("ale_py:ALE/Breakout-v5", env_options__obs_type="ram")
    assert make_env(config).reset(seed=0)[0].shape == (128,)


def test_options_reach_a_callable_and_override_registered_arguments():
    expected = record_game(user_envs.ScaledRewardEnv, env_options__scale=-3)
    options = {"env_options__scale": "3", "env_options__negate": "true"}
    assert record_game("user_envs:lab/Scaled-v0", **options) == expected
    assert record_game("user_envs:lab/Scaled-v0") != expected


@pytest.mark.parametrize("key", ["env_options__max_episode_steps", "atari__max_frames"])
def test_episodes_are_truncated(key):
    env = make_env(make_game_config("MountainCar-v0", **{key: 3}))
    for seed in (0, None):
        env.reset(seed=seed)
        assert [env.step(0)[3] for _ in range(3)] == [False, False, True]


def test_known_scores_depend_on_options():
    assert get_known_scores("user_envs:lab/Scaled-v0") == (10, 20)
    assert get_known_scores("user_envs:ScaledRewardEnv", {"scale": 3}) == (15, 30)
    assert get_known_scores("CartPole-v1") == get_known_scores("tetris") == (None, None)


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("FrozenLake-v1", {"env_options__slippery": False}, "Did you mean 'is_slippery'"),
        ("FrozenLake-v1", {"env_options__map_name": "9x9"}, r"\(map_name='9x9'\): KeyError"),
        ("user_envs:ScaledRewardEnv", {"env_options__scael": 1}, "Did you mean 'scale'"),
        ("user_envs:ScaledRewardEnv", {}, "missing a required argument: 'scale'"),
        ("user_envs:CueEnv", {"env_options__size": 1}, "'size'. It takes no arguments"),
        ("user_envs:lab/Scaled-v1", {}, "Did you mean 'lab/Scaled-v0'"),
        ("catch", {"env_options__size": 3}, "env_options.size is set"),
        ("CartPole-v1", {"atari__mode": 1}, "atari.mode and atari.difficulty do not apply"),
    ],
)
def test_invalid_options_are_rejected_in_one_line(game, settings, message):
    with pytest.raises(UserError, match=message) as error:
        make_env(make_game_config(game, **settings))
    assert "\n" not in str(error.value)
