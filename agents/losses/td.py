"""The Huber or squared TD loss, on transitions or sequences. Without sequences, T is 1."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from qladder.agents.config import Target
from qladder.agents.losses import targets
from qladder.agents.networks.container import Networks
from qladder.agents.types import Batch, LossOutput, Transitions


@dataclass(frozen=True)
class TDLoss:
    settings: Target
    is_huber: bool
    on_sequences: bool
    mixes_rescaled_values: bool
    priority_eta: float | None  # None where the sampler takes no priorities

    def __call__(self, networks: Networks, batch: Batch) -> LossOutput:
        if self.on_sequences and batch.weights.is_cpu:  # a CUDA graph needs fixed shapes
            batch = batch.drop_trailing_padding()
        compute = self._evaluate_sequences if self.on_sequences else self._evaluate_transitions
        q_tm1, returns = compute(networks, batch)
        errors = self.compute_errors(batch.transitions, q_tm1, returns)
        if self.is_huber:
            losses = F.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        else:
            losses = errors.square() / 2
        priorities = None
        if self.priority_eta is not None:
            priorities = self.compute_priorities(batch.transitions, errors.detach())
        # The first step of a window is never padding.
        metrics = {"td_error": errors.detach()[0].abs(), "q_value": q_tm1.detach()[0, :, 0]}
        return LossOutput(losses.sum((0, 2)), priorities, metrics)

    def _evaluate_sequences(self, networks: Networks, batch: Batch) -> tuple[Tensor, Tensor]:
        """The online Q-values [T, B, K, A], and their targets [T, B, K]."""
        q = networks.online.unroll_batch(batch)
        with torch.no_grad():
            q_target_t = networks.target.unroll_batch(batch)[1:]
            selector_t = q[1:] if self.settings.double else q_target_t
            return_t = self.compute_returns(batch.transitions, selector_t, q_target_t)
        return q[:-1], return_t

    def _evaluate_transitions(self, networks: Networks, batch: Batch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            if self.settings.returns == "q_lambda":  # computed by the rollout buffer
                return_t = batch.transitions.rewards[..., :1]
            elif self.settings.munchausen_alpha:
                return_t = compute_munchausen_targets(self.settings, networks, batch)[None]
            else:
                q_target_t = selector_t = networks.target(batch.next_observations).q_values
                if self.settings.double:
                    selector_t = networks.online(batch.next_observations).q_values
                return_t = self.compute_returns(
                    batch.transitions, selector_t[None, :, None], q_target_t[None, :, None]
                )
        return networks.online(batch.observations).q_values[None, :, None], return_t

    def compute_returns(self, steps: Transitions, selector_t: Tensor, q_target_t: Tensor) -> Tensor:
        """Targets [T, B, K]. All K networks follow one policy: greedy in the mixed `selector_t`."""
        settings, r_t = self.settings, steps.rewards
        if q_target_t.shape[2] == 1:
            r_t = r_t[..., :1] + steps.betas[:, None] * r_t[..., 1:]
        discount_t, valid = steps.discounts[..., None], steps.valid[..., None]
        selector_t = targets.combine_q_values(selector_t, steps.betas, self.mixes_rescaled_values)
        q_t = targets.unrescale_value(q_target_t) if settings.rescale else q_target_t
        if settings.returns == "retrace":
            pi_t = targets.compute_epsilon_greedy_policy(selector_t, settings.policy_epsilon)
            actions, mu = steps.actions[..., None], steps.behavior_probabilities[..., None]
            returns = targets.compute_retrace_returns(
                r_t, discount_t, q_t, pi_t[:, :, None], actions, mu, valid, settings.retrace_lambda
            )
        else:
            v_t = targets.compute_double_q_values(q_t, selector_t[:, :, None])
            returns = targets.compute_n_step_returns(r_t, discount_t, v_t, valid, settings.n_steps)
        return (targets.rescale_value(returns) if settings.rescale else returns)[: len(q_t)]

    def compute_errors(self, steps: Transitions, q_tm1: Tensor, returns: Tensor) -> Tensor:
        """TD errors [T, B, K]; zero on padding."""
        step_count = len(q_tm1)
        q_taken = targets.gather_action_values(q_tm1, steps.actions[:step_count, :, None])
        return torch.where(steps.valid[:step_count, :, None], returns - q_taken, 0)

    def compute_priorities(self, steps: Transitions, errors: Tensor) -> Tensor:
        combined = targets.combine_q_values(errors[..., None], steps.betas)[..., 0]
        if self.is_huber:  # its gradient is the clipped error
            combined = combined.clamp(-1, 1)
        valid = steps.valid[: len(errors)]
        return targets.compute_sequence_priorities(combined, valid, self.priority_eta or 0)

    def compute_actor_priorities(self, steps: Transitions, q: Tensor) -> Tensor:
        """Initial priorities, with the actor's Q-values [T + 1, B, K, A] for both networks."""
        errors = self.compute_errors(steps, q[:-1], self.compute_returns(steps, q[1:], q[1:]))
        return self.compute_priorities(steps, errors)


def compute_munchausen_targets(
    settings: Target, networks: Networks, batch: Batch, on_quantiles: bool = False
) -> Tensor:
    """Targets [B, 1], or [B, M] for quantiles. Only a window's first action earns the bonus."""
    q_tm1 = networks.target(batch.observations).q_values
    output_t = networks.target(batch.next_observations)
    return targets.compute_munchausen_returns(
        batch.rewards,
        batch.discounts,
        batch.actions,
        q_tm1,
        output_t.q_values,
        output_t.quantiles if on_quantiles else output_t.q_values[:, None],
        settings.munchausen_alpha,
        settings.munchausen_tau,
    )
