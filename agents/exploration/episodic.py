"""NGU's episodic reward: the novelty of a state within its episode."""

import numpy as np
import torch
from torch import Tensor

from qladder.agents.config import Novelty
from qladder.agents.state import State, Stateful

PSEUDO_COUNT = 0.001  # c
MAX_SIMILARITY = 8.0  # s_m
SEARCH_CHUNK_STEPS = 1024  # limits the search's temporary memory


class RunningMoments(Stateful):
    """The mean and standard deviation of all values so far."""

    saved = ("sums",)

    def __init__(self, device: torch.device) -> None:
        self.sums = torch.zeros(3, dtype=torch.float64, device=device)  # of 1, x and x^2

    def update(self, values: Tensor, mask: Tensor) -> None:
        x = torch.where(mask, values, 0).double()
        self.sums += torch.stack([mask.sum(), x.sum(), x.square().sum()])

    @property
    def mean(self) -> Tensor:
        return (self.sums[1] / self.sums[0].clamp(min=1)).float()

    @property
    def std(self) -> Tensor:
        mean, mean_square = self.sums[1:] / self.sums[0].clamp(min=1)
        return (mean_square - mean.square()).clamp(min=0).sqrt().float()


def compute_episodic_reward(squared_distances: Tensor, mean: Tensor, settings: Novelty) -> Tensor:
    """Algorithm 1 of NGU. [actors, k] -> [actors]; a missing neighbour is infinitely far."""
    d = (squared_distances / mean.clamp(min=1e-12) - settings.cluster_distance).clamp(min=0)
    kernel = settings.kernel_epsilon / (d + settings.kernel_epsilon)
    similarity = kernel.sum(-1).sqrt() + PSEUDO_COUNT
    return torch.where(similarity > MAX_SIMILARITY, 0, 1 / similarity)


class EpisodicMemory(Stateful):
    """A ring of embeddings for each actor, searched for all of them at once."""

    saved = ("counts",)

    def __init__(self, settings: Novelty, actor_count: int, device: torch.device) -> None:
        self.settings = settings
        self.counts = np.zeros(actor_count, np.int64)
        self.device_counts = torch.zeros(actor_count, dtype=torch.int64, device=device)
        # Time comes first, so that pages which no episode has reached are never touched.
        shape = (settings.memory_steps, actor_count, settings.embedding)
        self.embeddings = torch.from_numpy(np.zeros(shape, np.float32)).to(device)

    def start_episodes(self, actors: np.ndarray, embeddings: Tensor) -> None:
        self._get_filled_embeddings()[:, actors] = 0
        self.embeddings[0, actors], self.counts[actors] = embeddings, 1

    def prepare_step(self) -> int:
        """The host's part of `search_and_add`. Returns its `length`, a power of two on a GPU."""
        length = int(self.counts.max())
        self.device_counts.copy_(torch.from_numpy(self.counts), non_blocking=True)
        self.counts = self.counts + 1
        if not self.embeddings.is_cpu:
            length = max(SEARCH_CHUNK_STEPS, 1 << (length - 1).bit_length())
        return min(length, len(self.embeddings))

    def search_and_add(self, embeddings: Tensor, length: int) -> Tensor:
        """Squared distances [actors, k] to each actor's nearest embeddings, before adding these."""
        # The faster form |a|^2 + |b|^2 - 2ab loses the small distances that matter here.
        chunks = self.embeddings[:length].split(SEARCH_CHUNK_STEPS)
        distances = torch.cat([torch.linalg.vector_norm(c - embeddings, dim=-1) for c in chunks]).T
        counts, device = self.device_counts, embeddings.device
        is_stored = torch.arange(length, device=device) < counts[:, None]
        squared = torch.where(is_stored, distances.square(), torch.inf)
        index = (counts % len(self.embeddings))[None, :, None].expand(1, *embeddings.shape)
        self.embeddings.scatter_(0, index, embeddings[None])
        return squared.topk(min(self.settings.neighbours, length), largest=False).values

    def state_dict(self) -> State:
        return super().state_dict() | {
            "embeddings": self._get_filled_embeddings().numpy(force=True)
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._get_filled_embeddings().copy_(torch.from_numpy(state["embeddings"]))

    def _get_filled_embeddings(self) -> Tensor:
        return self.embeddings[: self.counts.max()]
