"""Tiny configs and stub environments for the agents' tests."""

from functools import partial

import gymnasium as gym
import numpy as np
import torch

from qladder.agents import presets
from qladder.agents.envs.factory import make_env
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.protocol import build_agent
from qladder.agents.training.stopwatch import Stopwatch
from qladder.workflow.study import Study

CPU = Hardware(torch.device("cpu"), torch.float32, 1)
RECURRENT = [name for name in presets.PRESETS if "r2d2" in presets.get_lineage(name)]
FEED_FORWARD = [name for name in presets.PRESETS if name not in RECURRENT]


def convert_to_dotted_keys(settings):
    return {key.replace("__", "."): value for key, value in settings.items()}


def make_paper_config(preset, game="pong", **settings):
    """A preset's config. Write `replay.alpha` as `replay__alpha`."""
    return presets.resolve_config(
        preset, {"game": game, "seed": 0} | convert_to_dotted_keys(settings)
    )


def make_reduced_config(preset, game="catch", study="small", seed=0, **settings):
    """Unlike a study, this accepts settings that the preset does not read."""
    base = Study.load(overrides={"study": study}).single(preset, game, seed, {})
    changes = base.changes | {"precision": base.config.precision, "protocol": base.config.protocol}
    evaluation = presets.flatten_settings({"evaluation": base.config.evaluation.model_dump()})
    overrides = changes | evaluation | {"game": game, "seed": seed}
    return presets.resolve_config(base.preset, overrides | convert_to_dotted_keys(settings))


class ScriptedEnv(gym.Env):
    """Returns a list of rewards. An observation is (episode number, step number), both from 1."""

    observation_space = gym.spaces.Box(0, 255, (2,), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, rewards, deaths=(), truncates=False):
        self.rewards, self.deaths, self.truncates = rewards, deaths, truncates
        self.resets = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.time = 0
        return self.get_observation(), {}

    def step(self, action):
        self.time += 1
        is_last = self.time == len(self.rewards)
        flags = is_last and not self.truncates, is_last and self.truncates
        info = {"life_lost": self.time in self.deaths}
        return self.get_observation(), self.rewards[self.time - 1], *flags, info

    def get_observation(self):
        return np.array([(self.resets - 1) % 255 + 1, self.time + 1], np.uint8)


def make_vector_env(*envs):
    return VectorEnv(iter(envs).__next__, range(len(envs)))


def make_agent(config, envs, hardware=CPU):
    return build_agent(config, envs.spaces, hardware, Stopwatch())


def collect_steps(agent, envs, step_count):
    """Acts and stores without learning."""
    for _ in range(step_count):
        envs.send(agent.act(envs.observations))
        agent.observe(envs.receive())
    agent.buffer.state_dict()  # stores any pending steps


def get_whole_replay_batch(agent):
    indices = np.arange(len(agent.buffer))
    return agent.buffer.build_batch(indices, np.ones(len(indices), np.float32))


def make_agent_with_data(preset, game="maze", step_count=150, hardware=CPU, **settings):
    """An untrained agent whose buffer holds `step_count` steps of 8 environments."""
    defaults = {"envs": 8, "arms__chooser": "uniform"}
    config = make_reduced_config(preset, game, **defaults | settings)
    envs = VectorEnv(partial(make_env, config), range(config.envs))
    agent = make_agent(config, envs, hardware)
    collect_steps(agent, envs, step_count)
    return agent


def run_update(agent, batch):
    """The outputs of one update, with its metrics."""
    options = {"update_count": 1, "seed": None, "with_metrics": True}
    return agent.learner.launch(batch, torch.tensor(1.0, dtype=torch.float64), **options).fetch()


@torch.no_grad()
def perturb_weights(network):
    for weight in network.parameters():
        weight += 0.2 * torch.randn(weight.shape, generator=torch.manual_seed(weight.numel()))


def assert_same_state(a, b, path=""):
    if isinstance(a, dict):
        assert a.keys() == b.keys(), path
        for key in a:
            assert_same_state(a[key], b[key], f"{path}/{key}")
    elif isinstance(a, list):
        for index, pair in enumerate(zip(a, b, strict=True)):
            assert_same_state(*pair, f"{path}/{index}")
    else:
        assert np.array_equal(a, b), path
