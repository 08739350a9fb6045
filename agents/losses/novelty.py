"""NGU's inverse-dynamics and RND losses, on the last valid steps of each sequence."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from qladder.agents.config import Novelty
from qladder.agents.networks.novelty import NoveltyNetworks
from qladder.agents.types import Batch


@dataclass(frozen=True)
class NoveltyLoss:
    settings: Novelty
    networks: NoveltyNetworks

    def __call__(self, batch: Batch) -> Tensor:
        networks = self.networks
        frames, actions, valid = self._select_last_steps(batch)
        embeddings = networks.embedding(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])
        pairs = torch.cat([embeddings[:-1], embeddings[1:]], dim=-1).flatten(0, 1)
        losses = F.cross_entropy(networks.classifier(pairs), actions.flatten(), reduction="none")
        losses = losses + networks.compute_rnd_error(frames[1:].flatten(0, 1))
        regularised = (*networks.embedding.parameters(), *networks.classifier.parameters())
        l2 = torch.stack([weight.square().sum() for weight in regularised]).sum()
        mean_loss = torch.where(valid.flatten(), losses, 0).sum() / valid.sum()
        return mean_loss + self.settings.weight_decay * l2

    def _select_last_steps(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Newest frames [n + 1, B, *shape, 1], actions [n, B] and their validity [n, B]."""
        steps = batch.transitions
        (step_count, batch_size), device = steps.valid.shape, steps.valid.device
        n = min(self.settings.train_steps, step_count)
        start = (steps.valid.sum(0) - n).clamp(min=0)
        times = start + torch.arange(n + 1, device=device)[:, None]
        samples = torch.arange(batch_size, device=device)
        frames = batch.inputs.frames[-step_count - 1 :, ..., -1:]
        index = times[:-1], samples
        return frames[times, samples], steps.actions[index], steps.valid[index]
