import random

import numpy as np
import pytest
import torch
import user_envs
from env_support import make_game_config, open_vector_env, record_game, record_trajectory

from qladder.agents.envs.factory import describe_resume_limitation
from qladder.agents.errors import UserError
from qladder.agents.training import checkpoint

RANDOM_ENVS = [
    user_envs.CueEnv,
    user_envs.GlobalRngEnv,
    user_envs.AllGlobalRngsEnv,
    user_envs.RareGlobalRngEnv,
    user_envs.GlobalReseedingEnv,
    user_envs.OwnRngEnv,
    user_envs.RandomStateEnv,
    user_envs.SeedIgnoringEnv,
]


def seed_global_rngs(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def sample_global_rngs():
    return random.gauss(), np.random.randn(), torch.randn(()).item()


@pytest.mark.parametrize("game", RANDOM_ENVS)
def test_the_trajectory_depends_on_the_seeds_alone(game):
    seed_global_rngs(1)
    expected = record_game(game)
    seed_global_rngs(2)
    assert record_game(game) == expected
    assert record_game(game, seeds=(5, 6, 8)) != expected


def test_episodes_and_environments_get_distinct_random_numbers():
    with open_vector_env(user_envs.AllGlobalRngsEnv) as envs:
        observations = []
        for _ in range(25):
            envs.send(np.zeros(envs.count, int))
            observations.extend(envs.receive().observations)
    layouts, noise = np.split(np.array(observations), 2, axis=1)
    assert len(np.unique(layouts, axis=0)) == 1
    assert len(np.unique(noise)) == noise.size


@pytest.mark.parametrize("step_count", [4, 25])
@pytest.mark.parametrize("game", [*RANDOM_ENVS, user_envs.SnapshotCurriculumEnv, "CartPole-v1"])
def test_resume_is_exact(game, step_count, tmp_path):
    with open_vector_env(game) as envs, open_vector_env(game, seeds=(0, 1, 2)) as resumed:
        record_trajectory(envs, step_count)
        checkpoint.save(envs.state_dict(), tmp_path / "checkpoint")
        resumed.load_state_dict(checkpoint.load(tmp_path / "checkpoint"))
        assert record_trajectory(resumed) == record_trajectory(envs)


def test_a_checkpoint_without_seeding_resumes():
    with open_vector_env("CartPole-v1") as envs, open_vector_env("CartPole-v1") as resumed:
        record_trajectory(envs, 50)
        state = envs.state_dict()
        for env_state in state["envs"]:
            del env_state["seeding"]
        resumed.load_state_dict(state)
        assert record_trajectory(resumed, 50) == record_trajectory(envs, 50)


def test_ale_from_gym_make_resumes_exactly():
    game = user_envs.make_breakout_mode_4
    with open_vector_env(game, [3]) as envs, open_vector_env(game, [3]) as resumed:
        for _ in range(3):
            record_trajectory(envs, 20)
            resumed.load_state_dict(envs.state_dict())
            assert record_trajectory(resumed, 200) == record_trajectory(envs, 200)
        assert envs.state_dict()["envs"][0]["seeding"]["episode_index"] > 0


def test_other_users_of_the_global_rngs_do_not_affect_an_environment():
    game = user_envs.AllGlobalRngsEnv
    with open_vector_env(game) as envs:
        expected = [record_trajectory(envs, 7) for _ in range(2)]
    with open_vector_env(game) as envs:
        first = record_trajectory(envs, 7)
        record_game(game, seeds=[9]), sample_global_rngs()
        assert [first, record_trajectory(envs, 7)] == expected


@pytest.mark.parametrize("game", [user_envs.AllGlobalRngsEnv, user_envs.GlobalReseedingEnv])
def test_the_process_rngs_are_preserved(game):
    seed_global_rngs(3)
    expected = [sample_global_rngs() for _ in range(3)]
    seed_global_rngs(3)
    first = sample_global_rngs()  # leaves a cached normal sample in `random` and NumPy
    record_game(game)
    assert [first, sample_global_rngs(), sample_global_rngs()] == expected


@pytest.mark.parametrize(
    "game",
    ["pong", "catch", "Taxi-v4", user_envs.SnapshotCurriculumEnv, *RANDOM_ENVS],
)
def test_resumable_environments_have_no_limitation(game):
    assert describe_resume_limitation(make_game_config(game)) is None


@pytest.mark.parametrize(
    ("game", "message"),
    [(user_envs.CurriculumEnv, "keeps state across"), (user_envs.EntropyEnv, "not deterministic")],
)
def test_a_resume_limitation_is_described(game, message):
    assert message in describe_resume_limitation(make_game_config(game))


def test_a_checksum_mismatch_names_the_environment():
    game = user_envs.CurriculumEnv
    with open_vector_env(game) as envs, open_vector_env(game) as resumed:
        record_trajectory(envs)
        with pytest.raises(UserError, match=r"checksum mismatch.*CurriculumEnv") as error:
            resumed.load_state_dict(envs.state_dict())
    assert "version" not in str(error.value)
