"""The losses of C51, QR-DQN and IQN. M is the number of atoms or quantiles."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from qladder.agents.backends.quantile_loss import FusedQuantileHuberLoss
from qladder.agents.config import Target
from qladder.agents.losses.targets import gather_action_values, project_distribution
from qladder.agents.losses.td import compute_munchausen_targets
from qladder.agents.networks.container import Networks
from qladder.agents.types import Batch, LossOutput

MAX_PRIORITY = 100.0  # as in DeepMind's DQN Zoo


@dataclass(frozen=True)
class CategoricalLoss:
    """C51: -sum_i m_i log p_i(s, a), where m is the projected distribution of r + gamma z."""

    settings: Target

    def __call__(self, networks: Networks, batch: Batch) -> LossOutput:
        with torch.no_grad():
            output_t = networks.target(batch.next_observations)
            selector_t = (
                networks.online(batch.next_observations) if self.settings.double else output_t
            )
            a_t = selector_t.q_values.argmax(-1, keepdim=True)
            p_t = gather_action_values(output_t.logits, a_t).softmax(-1)
            values = batch.rewards[:, None] + batch.discounts[:, None] * output_t.atoms
            m = project_distribution(values, p_t, output_t.atoms)
        output = networks.online(batch.observations)
        log_p = gather_action_values(output.logits, batch.actions[:, None]).log_softmax(-1)
        losses = -(m * log_p).sum(-1)
        return _build_output(losses, batch, output.q_values, (m * output.atoms).sum(-1))


@dataclass(frozen=True)
class QuantileLoss:
    """QR-DQN and IQN: quantile regression towards r + gamma theta(s', a*)."""

    settings: Target
    resamples_fractions: bool  # IQN chooses a* with samples of tau independent of the target's

    def __call__(self, networks: Networks, batch: Batch) -> LossOutput:
        with torch.no_grad():
            returns = self._compute_returns(networks, batch)
        output = networks.online(batch.observations)
        quantiles = gather_action_values(output.quantiles, batch.actions[:, None])
        is_fusable = quantiles.is_cpu and not output.fractions.requires_grad
        compute = FusedQuantileHuberLoss.apply if is_fusable else compute_quantile_huber_loss
        losses = compute(quantiles.float(), output.fractions.expand_as(quantiles), returns)
        return _build_output(losses, batch, output.q_values, returns.mean(-1))

    def _compute_returns(self, networks: Networks, batch: Batch) -> Tensor:
        if self.settings.munchausen_alpha:
            return compute_munchausen_targets(self.settings, networks, batch, on_quantiles=True)
        output_t = selector_t = networks.target(batch.next_observations)
        if self.settings.double:
            selector_t = networks.online(batch.next_observations)
        elif self.resamples_fractions:
            selector_t = networks.target(batch.next_observations)
        a_t = selector_t.q_values.argmax(-1, keepdim=True)
        quantiles_t = gather_action_values(output_t.quantiles, a_t)
        return batch.rewards[:, None] + batch.discounts[:, None] * quantiles_t


def compute_quantile_huber_loss(quantiles: Tensor, fractions: Tensor, returns: Tensor) -> Tensor:
    """sum_i mean_j |tau_i - 1[u_ij < 0]| Huber(u_ij), where u_ij = return_j - quantile_i.

    Each argument is [B, M]. Returns [B].
    """
    quantile_i, return_j = torch.broadcast_tensors(quantiles[:, :, None], returns[:, None])
    tau_i = fractions[:, :, None]
    weights = torch.where(return_j < quantile_i, 1 - tau_i, tau_i)
    return (weights * F.huber_loss(quantile_i, return_j, reduction="none")).mean(2).sum(1)


def _build_output(losses: Tensor, batch: Batch, q_values: Tensor, returns: Tensor) -> LossOutput:
    q_values = q_values.detach()
    errors = returns - gather_action_values(q_values, batch.actions)
    metrics = {"td_error": errors.abs(), "q_value": q_values}
    return LossOutput(losses, losses.detach().clamp(0, MAX_PRIORITY), metrics)
