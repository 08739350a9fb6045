"""External environments. Each subclass differs from its base in one respect."""

import random
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import torch


class DelayedRewardEnv(gym.Env):
    """Action 1 ends the episode with 0.3. Action 0, five times, ends it with 1."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 1, (6,), np.float32)
    flag_type = bool

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.eye(6, dtype=np.float32)[0], {}

    def step(self, action):
        self.step_count += 1
        reward = 0.3 if action == 1 else float(self.step_count == 5)
        terminated = self.flag_type(action == 1 or self.step_count == 5)
        return np.eye(6, dtype=np.float32)[self.step_count], reward, terminated, False, {}


class IntTerminatedEnv(DelayedRewardEnv):
    flag_type = int


class CueEnv(gym.Env):
    """Ten steps, each observing the rewarded action. Random play scores 5 and optimal play 10."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)

    def sample_cue(self):
        return int(self.np_random.integers(2))

    def get_observation(self):
        return np.eye(2, dtype=self.observation_space.dtype)[self.cue]

    def convert_reward(self, reward):
        return reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.cue = 0, self.sample_cue()
        return self.get_observation(), {}

    def step(self, action):
        reward = self.convert_reward(float(action == self.cue))
        self.step_count, self.cue = self.step_count + 1, self.sample_cue()
        return self.get_observation(), reward, self.step_count == 10, False, {}


class BinaryUint8Env(CueEnv):
    observation_space = gym.spaces.Box(0, 1, (2,), np.uint8)


class GlobalRngEnv(CueEnv):
    def sample_cue(self):
        return int(np.random.randint(2))


class NanRewardEnv(CueEnv):
    def convert_reward(self, reward):
        return float("nan") if self.step_count == 5 else reward


class InfiniteRewardEnv(CueEnv):
    def convert_reward(self, reward):
        return -np.inf if self.step_count == 5 else reward


class ArrayRewardEnv(CueEnv):
    def convert_reward(self, reward):
        return np.array([reward])


class UnflattenableSpace(gym.Space):
    pass


class TextKeyEnv(CueEnv):
    observation_space = gym.spaces.Dict(cue=CueEnv.observation_space, hint=UnflattenableSpace())

    def get_observation(self):
        return {"cue": np.eye(2, dtype=np.float32)[self.cue], "hint": "follow the cue"}


def make_breakout_mode_4():
    gym.register_envs(ale_py)
    return gym.make("ALE/Breakout-v5", mode=4, obs_type="ram")


class NumpyFlagEnv(DelayedRewardEnv):
    def step(self, action):
        observation, reward, terminated, _, _ = super().step(action)
        return observation, reward, np.array([terminated]), np.float32(0), {"life_lost": 0}


class OffsetActionEnv(CueEnv):
    action_space = gym.spaces.Discrete(2, start=-1)

    def step(self, action):
        return super().step(action + 1)


class AllGlobalRngsEnv(CueEnv):
    """Draws from each global generator in its constructor, in reset and in step."""

    observation_space = gym.spaces.Box(-9, 9, (6,), np.float32)

    def __init__(self):
        self.layout = self.sample_noise()

    def sample_noise(self):
        return [random.random(), np.random.randn(), torch.rand(()).item()]

    def get_observation(self):
        return self.layout + self.sample_noise()


class RareGlobalRngEnv(CueEnv):
    def convert_reward(self, reward):
        return np.random.rand() if self.step_count == 8 else reward


class GlobalReseedingEnv(GlobalRngEnv):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset()


class OwnRngEnv(CueEnv):
    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return super().reset()

    def sample_cue(self):
        return int(self.rng.integers(2))


class RandomStateEnv(GlobalRngEnv):
    def reset(self, *, seed=None, options=None):
        self.np_random = np.random.RandomState(seed)
        return super().reset()

    def sample_cue(self):
        return self.np_random.randint(2)


class SeedIgnoringEnv(CueEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class EntropyEnv(CueEnv):
    def convert_reward(self, reward):
        return random.SystemRandom().random()


class CurriculumEnv(CueEnv):
    episode_count = 0

    def reset(self, *, seed=None, options=None):
        self.episode_count += 1
        return super().reset(seed=seed)

    def get_observation(self):
        return super().get_observation() / self.episode_count


class SnapshotCurriculumEnv(CurriculumEnv):
    def snapshot(self):
        return str(self.episode_count).encode()

    def restore(self, snapshot):
        self.episode_count = int(snapshot)


class ScaledRewardEnv(CueEnv):
    def __init__(self, scale, negate=False):
        self.scale = -scale if negate else scale
        self.optimal_score = 10 * self.scale

    def convert_reward(self, reward):
        return self.scale * reward

    def random_score(self):
        return 5 * self.scale


class CloseLoggingEnv(CueEnv):
    """Appends `+` to the file `log` when it is constructed, and `-` when it is closed."""

    def __init__(self, log, failure=""):
        self.log, self.failure = Path(log), failure
        if failure == "constructor" and self.log.exists():
            raise OSError("only one instance is possible")
        if failure == "space":
            self.action_space = gym.spaces.Box(0, 1)
        self.append_to_log("+")

    def append_to_log(self, text):
        with self.log.open("a") as file:
            file.write(text)

    def step(self, action):
        if self.failure == "step":
            raise KeyError("a bug in step")
        return super().step(action)

    def close(self):
        self.append_to_log("-")


class UnseedableEnv(CueEnv):
    def reset(self):
        return super().reset()


gym.register("lab/Scaled-v0", ScaledRewardEnv, kwargs={"scale": 2})
