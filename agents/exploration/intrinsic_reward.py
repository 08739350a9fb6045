"""NGU's intrinsic reward: episodic novelty, multiplied by life-long novelty."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from qladder.agents.backends.cuda_graph import PendingOutputs, wrap_device_function
from qladder.agents.config import Novelty
from qladder.agents.exploration.episodic import (
    EpisodicMemory,
    RunningMoments,
    compute_episodic_reward,
)
from qladder.agents.networks.novelty import NoveltyNetworks
from qladder.agents.state import Stateful


def compute_intrinsic_reward(episodic: Tensor, alpha: Tensor, max_multiplier: float) -> Tensor:
    """Equation 1 of NGU."""
    return episodic * alpha.clamp(1, max_multiplier)


class IntrinsicReward(Stateful):
    """Runs on the device. Its methods' arguments are on the host."""

    saved = ("memory", "distances", "errors")

    def __init__(self, settings: Novelty, networks: NoveltyNetworks, env_count: int) -> None:
        self.settings, self.networks = settings, networks
        self.device = next(networks.parameters()).device
        self.memory = EpisodicMemory(settings, env_count, self.device)
        self.distances, self.errors = RunningMoments(self.device), RunningMoments(self.device)
        self.updates_statistics = True
        self.functions: dict[int, Callable[..., PendingOutputs]] = {}  # by the searched length

    def copy_for_evaluation(self, env_count: int) -> "IntrinsicReward":
        """A copy with its own episodic memory, which only reads the running statistics."""
        copy = IntrinsicReward(self.settings, self.networks, env_count)
        copy.distances, copy.errors, copy.updates_statistics = self.distances, self.errors, False
        return copy

    @torch.no_grad()
    def start_episodes(self, envs: np.ndarray, first_frames: np.ndarray) -> None:
        frames = torch.from_numpy(first_frames[..., None]).to(self.device)
        self.memory.start_episodes(envs, self.networks.embedding(frames))

    def launch(self, frames: np.ndarray) -> PendingOutputs:
        """Outputs `rewards`, for arriving at `frames` [E, *shape], and adds those to the memory."""
        length = self.memory.prepare_step()
        if length not in self.functions:
            function = partial(self.compute_rewards, length)
            self.functions[length] = wrap_device_function(function, self.device, "the novelty")
        return self.functions[length](frames)

    @torch.no_grad()
    def compute_rewards(self, length: int, frames: Tensor) -> dict[str, Tensor]:
        x = frames[..., None]
        embeddings, error = self.networks.embedding(x), self.networks.compute_rnd_error(x)
        squared_distances = self.memory.search_and_add(embeddings, length)
        if self.updates_statistics:
            self.distances.update(squared_distances, squared_distances.isfinite())
            self.errors.update(error, error.isfinite())
        episodic = compute_episodic_reward(squared_distances, self.distances.mean, self.settings)
        alpha = 1 + (error - self.errors.mean) / self.errors.std.clamp(min=1e-12)
        return {"rewards": compute_intrinsic_reward(episodic, alpha, self.settings.max_multiplier)}

    def get_weights(self) -> dict[str, Tensor]:
        """The running statistics, by their keys in weight files."""
        return {"bonus.distances": self.distances.sums, "bonus.errors": self.errors.sums}

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, tensor in self.get_weights().items():
            tensor.copy_(weights[name])
