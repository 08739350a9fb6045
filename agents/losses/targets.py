"""Learning targets, as pure functions. Time is the first axis; `_t` follows a transition."""

import torch
from torch import Tensor

RESCALING_EPSILON = 1e-3
MIN_SCALED_LOG_POLICY = -1.0  # Munchausen's l_0


def rescale_value(x: Tensor) -> Tensor:
    """h(x) = sign(x)(sqrt(|x| + 1) - 1) + eps x, in a form without cancellation."""
    return x / (torch.sqrt(x.abs() + 1) + 1) + RESCALING_EPSILON * x


def unrescale_value(x: Tensor) -> Tensor:
    """y = h^-1(x). With w = sqrt(|y| + 1) - 1: |x| = eps w^2 + (1 + 2 eps) w, |y| = w (w + 2)."""
    b = 1 + 2 * RESCALING_EPSILON
    signed_w = 2 * x / (torch.sqrt(b * b + 4 * RESCALING_EPSILON * x.abs()) + b)
    return signed_w * (signed_w.abs() + 2)


def gather_action_values(values: Tensor, actions: Tensor) -> Tensor:
    """values [..., A] at actions [...], which may broadcast."""
    return values.gather(-1, actions[..., None].expand(*values.shape[:-1], 1))[..., 0]


def compute_double_q_values(q_target: Tensor, q_selector: Tensor) -> Tensor:
    """Q(s, argmax_a Q_selector(s, a)). With the target network as selector, this is Q-learning."""
    return gather_action_values(q_target, q_selector.argmax(-1))


def compute_epsilon_greedy_policy(q: Tensor, epsilon: float) -> Tensor:
    """Action probabilities [..., A]."""
    greedy = torch.zeros_like(q).scatter_(-1, q.argmax(-1, keepdim=True), 1.0)
    return (1 - epsilon) * greedy + epsilon / q.shape[-1]


def shift_time(x: Tensor, step_count: int = 1) -> Tensor:
    """x[t + step_count], with zeros past the end."""
    return torch.cat([x[step_count:], torch.zeros_like(x[:step_count])])


def compute_n_step_returns(
    r_t: Tensor, discount_t: Tensor, v_t: Tensor, valid: Tensor, n: int
) -> Tensor:
    """sum_{k<n} gamma^k r_{t+k} + gamma^n v_{t+n}, shortened where the valid steps end. [T, ...]"""
    returns = r_t + discount_t * v_t
    for _ in range(n - 1):
        returns = r_t + discount_t * torch.where(shift_time(valid), shift_time(returns), v_t)
    return returns


def compute_retrace_returns(
    r_t: Tensor,
    discount_t: Tensor,
    q_t: Tensor,
    pi_t: Tensor,
    actions: Tensor,
    mu: Tensor,
    valid: Tensor,
    lambda_: float,
) -> Tensor:
    """Retrace (Munos et al., 2016): G_t = r + gamma (E_pi q' + c' (G_{t+1} - q'(a'))).

    A prime marks the next step, and c = lambda min(1, pi(a) / mu). `q_t` and `pi_t` are
    [T, ..., A]. `actions` and their behaviour probabilities `mu` are those of each transition.
    """
    a_t = shift_time(actions)
    ratio_t = gather_action_values(pi_t, a_t) / shift_time(mu)
    c_t = torch.where(shift_time(valid), lambda_ * ratio_t.clamp(max=1), 0)
    correction_t = (pi_t * q_t).sum(-1) - c_t * gather_action_values(q_t, a_t)
    return compute_discounted_sums(r_t + discount_t * correction_t, discount_t * c_t)


def compute_lambda_returns(
    r_t: Tensor, discount_t: Tensor, v_t: Tensor, is_last: Tensor, lambda_: float
) -> Tensor:
    """Peng's Q(lambda): G_t = r + gamma (lambda G_{t+1} + (1 - lambda) v'). [T, ...]

    Where `is_last` marks the end of an episode or of the rollout, G_t = r + gamma v'.
    """
    lambda_t = torch.where(is_last, 0, lambda_)
    return compute_discounted_sums(r_t + discount_t * (1 - lambda_t) * v_t, discount_t * lambda_t)


def compute_discounted_sums(x: Tensor, discount: Tensor) -> Tensor:
    """Solve y_t = x_t + discount_t y_{t+1} by recursive doubling, in log T operations."""
    span = 1
    while span < len(x):
        x, discount = x + discount * shift_time(x, span), discount * shift_time(discount, span)
        span *= 2
    return x


def project_distribution(values: Tensor, probabilities: Tensor, atoms: Tensor) -> Tensor:
    """C51's projection of `probabilities` [B, M] at `values` [B, M] onto `atoms` [M].

    m_i = sum_j p_j max(0, 1 - |clip(value_j) - z_i| / dz)
    """
    spacing = (atoms[-1] - atoms[0]) / (len(atoms) - 1)
    distances = (values.clamp(atoms[0], atoms[-1])[:, None] - atoms[:, None]).abs()
    return ((1 - distances / spacing).clamp(min=0) * probabilities[:, None]).sum(-1)


def compute_munchausen_returns(
    r_t: Tensor,
    discount_t: Tensor,
    actions: Tensor,
    q_tm1: Tensor,
    q_t: Tensor,
    z_t: Tensor,
    alpha: float,
    tau: float,
) -> Tensor:
    """r + alpha clip(tau ln pi(a|s), l_0, 0) + gamma E_{a'~pi}[z(s', a') - tau ln pi(a'|s')]

    pi = softmax(q / tau), from the target network's `q_tm1` and `q_t` [B, A]. `z_t` [B, M, A]
    holds its quantiles, or its Q-values with M = 1. Returns [B, M].
    """
    log_pi_tm1, log_pi_t = (q_tm1 / tau).log_softmax(-1), (q_t / tau).log_softmax(-1)[:, None]
    bonus = (tau * gather_action_values(log_pi_tm1, actions)).clamp(MIN_SCALED_LOG_POLICY, 0)
    soft_value_t = (log_pi_t.exp() * (z_t - tau * log_pi_t)).sum(-1)
    return (r_t + alpha * bonus)[:, None] + discount_t[:, None] * soft_value_t


def combine_q_values(q: Tensor, beta: Tensor, is_rescaled: bool = False) -> Tensor:
    """Agent57's Q^e + beta Q^i, or h(h^-1(Q^e) + beta h^-1(Q^i)). q [..., B, K, A], beta [B]."""
    if q.shape[-2] == 1:
        return q[..., 0, :]
    extrinsic, intrinsic = (unrescale_value(q) if is_rescaled else q).unbind(-2)
    combined = extrinsic + beta[:, None] * intrinsic
    return rescale_value(combined) if is_rescaled else combined


def compute_sequence_priorities(errors: Tensor, valid: Tensor, eta: float) -> Tensor:
    """eta max |delta| + (1 - eta) mean |delta| over the valid steps. [T, B] -> [B]"""
    magnitudes = torch.where(valid, errors.abs(), 0)
    return eta * magnitudes.amax(0) + (1 - eta) * magnitudes.sum(0) / valid.sum(0)
