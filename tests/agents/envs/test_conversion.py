import re

import gymnasium as gym
import numpy as np
import pytest
import torch
import user_envs
from env_support import record_game
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple

from qladder.agents.envs.external import ExternalEnv
from qladder.agents.errors import UserError

VECTOR = Box(0, 1, (2,))


class ConstantEnv(gym.Env):
    action_space = Discrete(2)

    def __init__(self, space=VECTOR, **fields):
        self.observation_space = space
        defaults = {"observation": [0, 1], "reward": 0, "terminated": False, "truncated": False}
        self.step_result = tuple((defaults | {"info": {}} | fields).values())
        self.reset_result = self.step_result[0], {}

    def reset(self, *, seed=None, options=None):
        return self.reset_result

    def step(self, action):
        return self.step_result


def run_one_step(env):
    wrapped = ExternalEnv("lab:Env", lambda: env, 100)
    wrapped.reset(seed=0)
    return wrapped.step(0)


@pytest.mark.parametrize(
    ("game", "equivalent"),
    [
        (user_envs.IntTerminatedEnv, user_envs.DelayedRewardEnv),
        (user_envs.NumpyFlagEnv, user_envs.DelayedRewardEnv),
        (user_envs.ArrayRewardEnv, user_envs.CueEnv),
        (user_envs.OffsetActionEnv, user_envs.CueEnv),
    ],
)
def test_equivalent_environments_have_equal_trajectories(game, equivalent):
    assert record_game(game) == record_game(equivalent)


@pytest.mark.parametrize("value", [1, 1.0, np.True_, np.int8(1), np.array([1]), torch.tensor(1)])
def test_flags_become_bool_and_rewards_become_float(value):
    env = ConstantEnv(reward=value, terminated=value, truncated=value, info={"life_lost": value})
    assert repr(run_one_step(env)[1:]) == "(1.0, True, True, {'life_lost': True})"


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (Box(0, 1, (2,), np.uint8), np.uint8([0, 1]), np.uint8([0, 255])),
        (Box(2, 7, (3,), np.uint8), [2, 3, 7], np.uint8([0, 51, 255])),
        (Box(0, np.uint8([0, 5, 255]), dtype=np.uint8), [0, 1, 9], np.uint8([0, 51, 9])),
        (Box(0, 255, (1, 2), np.uint8), np.float64([[3, 200]]), np.uint8([[3, 200]])),
        (Dict(a=Box(0, 1, (1,), np.uint8)), {"a": [1]}, np.uint8([255])),
        (Box(0, 1000, (2,), np.int64), np.int64([3, 999]), np.float32([3, 999])),
        (Box(0, 1, (2,), bool), [True, False], np.float32([1, 0])),
        (Box(0, 1, (2,), np.float64), np.float64([0.5, 7]), np.float32([0.5, 7])),
        (Box(0, 1, ()), 0.5, np.float32([0.5])),
        (Box(0, 1, (1,)), 0.5, np.float32([0.5])),
        (Discrete(3, start=1), 3, np.float32([0, 0, 1])),
        (MultiBinary(2), [1, 0], np.float32([1, 0])),
        (Tuple([MultiDiscrete([2, 2]), VECTOR]), ([1, 0], [3, 4]), np.float32([0, 1, 1, 0, 3, 4])),
    ],
)
def test_observations_are_converted(space, observation, expected):
    actual = run_one_step(ConstantEnv(space, observation=observation))[0]
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_observations_are_copied():
    buffer = np.zeros(2, np.float32)
    assert not np.shares_memory(run_one_step(ConstantEnv(observation=buffer))[0], buffer)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"reward": 1e39}, "reward is 1e+39"),
        ({"reward": None}, "reward is None"),
        ({"reward": "1"}, "reward is '1'"),
        ({"reward": np.ones(2)}, "reward has shape (2,)"),
        ({"terminated": "False"}, "terminated is 'False'"),
        ({"truncated": np.nan}, "truncated is nan"),
        ({"info": {"life_lost": [0, 1]}}, "info['life_lost'] has shape (2,)"),
        ({"info": None}, "info is None"),
        ({"observation": [0, 1, 2]}, "observation has shape (3,), expected (2,)"),
        ({"observation": [0, [1, 2]]}, "observation is not convertible"),
        ({"observation": [0, np.nan]}, "observation contains NaN"),
        ({"observation": [0, -1e39]}, "beyond float32"),
        ({"observation": np.float16([0, np.inf])}, "infinity"),
        ({"observation": [0, 1j]}, "expected a numeric value"),
        ({"space": Box(0, 1, (2,), np.uint8), "observation": [0, 2]}, "contains 2,"),
        ({"space": Box(0, 255, (2,), np.uint8), "observation": [0, 256]}, "contains 256,"),
        ({"space": Box(0, 255, (2,), np.uint8), "observation": [0, 0.5]}, "contains 0.5,"),
        ({"space": Discrete(3), "observation": -1}, "-1, which is not in Discrete(3)"),
        ({"space": MultiDiscrete([2, 2]), "observation": [2, 0]}, "not in MultiDiscrete"),
        ({"space": Dict(a=VECTOR), "observation": {}}, "observation['a'] is missing"),
        ({"space": Dict(a=VECTOR), "observation": {"a": [0, np.inf]}}, "observation['a'] contains"),
        ({"space": Tuple([Discrete(2)]), "observation": (0, 0)}, "has 2 items, expected 1"),
        ({"space": Dict(a=Tuple([Sequence(VECTOR)]))}, "observation_space['a'][0] (Sequence)"),
    ],
)
def test_invalid_values_are_rejected_in_one_line(fields, message):
    with pytest.raises(UserError, match=f"lab:Env.*{re.escape(message)}") as error:
        run_one_step(ConstantEnv(**fields))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("attribute", "result", "message"),
    [
        ("reset_result", np.zeros(2), "returned ndarray"),
        ("step_result", ([0, 1], 0, False, {}), "returned 4 values"),
    ],
)
def test_old_gym_results_are_rejected(attribute, result, message):
    env = ConstantEnv()
    setattr(env, attribute, result)
    with pytest.raises(UserError, match=f"{message}.*old Gym API"):
        run_one_step(env)


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (user_envs.NanRewardEnv, "user_envs:NanRewardEnv, at step 6 .* reward is nan"),
        (user_envs.InfiniteRewardEnv, "reward is -inf"),
        (user_envs.TextKeyEnv, r"observation_space\['hint'\]"),
        (user_envs.UnseedableEnv, "must accept seed and options"),
        ("Pendulum-v1", "action_space is Box, expected Discrete actions"),
        ("user_envs:UnflattenableSpace", "expected a gymnasium.Env"),
    ],
)
def test_invalid_environments_are_rejected(game, message):
    with pytest.raises(UserError, match=message):
        record_game(game)
