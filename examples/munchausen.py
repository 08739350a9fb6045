"""A custom loss: Munchausen DQN (Vieillard, Pietquin and Geist, 2020), with any target.n_steps."""

import torch
import torch.nn.functional as F

from qladder.agents.networks.container import Networks
from qladder.agents.types import Batch, LossOutput


def compute_loss(
    networks: Networks, batch: Batch, *, alpha: float = 0.9, tau: float = 0.03
) -> LossOutput:
    actions = batch.actions[:, None]
    with torch.no_grad():
        log_policy = (networks.target(batch.observations).q_values / tau).log_softmax(-1)
        bonus = alpha * (tau * log_policy.gather(1, actions)[:, 0]).clamp(-1, 0)
        next_value = tau * (networks.target(batch.next_observations).q_values / tau).logsumexp(-1)
        returns = batch.rewards + bonus + batch.discounts * next_value
    q = networks.online(batch.observations).q_values.gather(1, actions)[:, 0]
    return LossOutput(
        losses=F.huber_loss(q, returns, reduction="none"),
        priorities=(returns - q).abs(),
        metrics={"q_value": q, "munchausen_bonus": bonus},
    )
