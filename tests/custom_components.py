"""A user's component of each kind, written against documented imports only."""

import numpy as np
import torch
from torch import nn

from qladder.agents.build import build_q_learning_agent, build_replay_buffer
from qladder.agents.replay.samplers import UniformSampler
from qladder.agents.state import Stateful
from qladder.agents.types import LossOutput


def build_dropout_torso(channel_count, *, width: int = 7):
    return nn.Sequential(nn.Linear(channel_count, width), nn.BatchNorm1d(width), nn.Dropout())


class HeadWithUnusedParameter(nn.Linear):
    def __init__(self, feature_count, action_count):
        super().__init__(feature_count, action_count)
        self.unused = nn.Parameter(torch.zeros(3))
        self.modes = set()

    def forward(self, features):
        self.modes.add((self.training, torch.is_grad_enabled()))
        return super().forward(features)

    def collect_metrics(self):
        return {"head_norm": self.weight.detach().norm()}


def build_wrong_head(feature_count, action_count):
    return nn.Linear(feature_count, action_count + 1)


def compute_weight_penalty(networks, batch, *, scale: float):
    penalty = sum(parameter.square().sum() for parameter in networks.online.parameters())
    return LossOutput(scale * penalty.expand(len(batch.weights)))


def compute_scalar_loss(networks, batch):
    return networks.online(batch.observations).q_values.mean()


class RecentSampler(UniformSampler):
    def __init__(self, capacity, alpha, *, window=50):
        super().__init__(capacity, alpha)
        self.window = window

    def draw_indices(self, uniforms):
        ages = (uniforms * min(self.window, self.size)).astype(int)
        return (self.added_count - 1 - ages) % self.capacity, np.ones(len(uniforms))


class RepeatingBuffer(Stateful):
    """Trains twice on each batch."""

    saved = ("buffer",)

    def __init__(self, config, spaces, rng):
        self.buffer = build_replay_buffer(config, spaces, rng)
        self.add_step, self.update_priorities = self.buffer.add_step, self.buffer.update_priorities

    def iterate_batches(self, frames):
        for item in self.buffer.iterate_batches(frames):
            yield from (item, item)


class BoltzmannExplorer(Stateful):
    saved = ("temperature",)

    def __init__(self, env_count, action_count, *, temperature: float = 1.0):
        self.temperature = temperature

    def select_actions(self, get_q_values, frames, rng):
        self.temperature *= 0.99
        probabilities = torch.from_numpy(get_q_values() / self.temperature).double().softmax(-1)
        actions = np.array([rng.choice(len(row), p=row) for row in probabilities.numpy()])
        return actions, probabilities.numpy()[range(len(actions)), actions]


def build_nesterov_sgd(parameters, learning_rate, *, momentum=0.9):
    return torch.optim.SGD(parameters, learning_rate, momentum, nesterov=True)


def warm_up(progress, *, until=0.9):
    return min(1, progress / until)


def average_through_data(online, target, update_count):
    for source, destination in zip(online.parameters(), target.parameters(), strict=True):
        destination.data.lerp_(source.data, 0.5)


def build_default_agent(config, *arguments):
    config.options.get("read_by_factory")
    return build_q_learning_agent(config, *arguments)


def build_agent_without_saved_step_count(*arguments):
    agent = build_q_learning_agent(*arguments)
    agent.saved = tuple(name for name in agent.saved if name != "step_count")
    return agent


def build_agent_that_never_learns(*arguments):
    agent = build_q_learning_agent(*arguments)
    agent.learn = lambda: None
    return agent


def build_agent_whose_evaluation_has_side_effects(*arguments):
    agent = build_q_learning_agent(*arguments)
    trials = agent.trials
    agent.trials = lambda *arguments: (agent.actor.rng.random(), trials(*arguments))[1]
    return agent
