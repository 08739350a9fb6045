"""Policy evaluation with one stream and with two (Wang et al. 2016, figure 3)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from qladder.agents.errors import UserError
from qladder.agents.networks.heads import DuelingHead, LayerFactory
from qladder.workflow.experiment import list_doublings
from qladder.workflow.papers.dueling.corridor_task import (
    STATES,
    build_epsilon_greedy_policy,
    build_task,
    compute_optimal_values,
    compute_policy_values,
    compute_td_errors,
)
from qladder.workflow.papers.dueling.settings import SAMPLER_LABELS, Corridor

ARCHITECTURES = ("single", "dueling")
MIN_ACTION_COUNT = 5
HIDDEN_SIZE = 50
MEASUREMENT_COUNT = 60
_MINIBATCH_STREAM = 1
_LEARNING_RATE_KEYS = ("learning_rate", "policy_learning_rate")  # by sampler


def build_network(architecture: str, action_count: int) -> nn.Sequential:
    """A module on the meta device: the weights of all seeds are passed in separately."""
    with torch.device("meta"):
        if architecture == "single":
            head: nn.Module = LayerFactory(HIDDEN_SIZE).build_mlp(HIDDEN_SIZE, action_count)
        else:
            head = DuelingHead(HIDDEN_SIZE, LayerFactory(HIDDEN_SIZE // 2), action_count)
        return nn.Sequential(nn.Linear(len(STATES), HIDDEN_SIZE), nn.ReLU(), head)


def initialise_weights(network: nn.Module, seeds: Sequence[int]) -> dict[str, Tensor]:
    """Each parameter with a leading axis of seeds, from U(±1 / √fan_in) as in the agents."""
    rngs, weights = [np.random.default_rng(seed) for seed in seeds], {}
    for name, parameter in network.named_parameters():
        bound = network.get_parameter(name.replace("bias", "weight")).shape[1] ** -0.5
        samples = np.stack([rng.uniform(-bound, bound, parameter.shape) for rng in rngs])
        weights[name] = torch.tensor(samples, dtype=torch.float32, requires_grad=True)
    return weights


def compute_q_tables(network: nn.Sequential, weights: dict[str, Tensor]) -> Tensor:
    """Q [runs, S, A], from every one-hot state. Each selects a column of the first layer."""
    features = (weights["0.weight"].mT + weights["0.bias"][:, None]).relu()
    head_weights = {name[2:]: value for name, value in weights.items() if name.startswith("2.")}
    return torch.vmap(partial(torch.func.functional_call, network[2], tie_weights=False))(
        head_weights, features
    )


def apply_sgd_step(weights: dict[str, Tensor], q: Tensor, scaled_delta: np.ndarray) -> None:
    """θ ← θ + Σ over (s, a) of `scaled_delta` ∇Q(s, a). Both are [runs, S, A]."""
    parameters = list(weights.values())
    gradients = torch.autograd.grad(q, parameters, torch.from_numpy(scaled_delta).float())
    with torch.no_grad():
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.add_(gradient)


def iterate_minibatches(pi: np.ndarray, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Each pair's count [S, A] in a minibatch of uniform states, with actions drawn from `pi`."""
    rng = np.random.default_rng([seed, _MINIBATCH_STREAM])
    cumulative = np.cumsum(pi / len(pi))[:-1]
    while True:
        indices = cumulative.searchsorted(rng.random(batch_size), side="right")
        yield np.bincount(indices, minlength=pi.size).reshape(pi.shape)


def iterate_step_sizes(
    pi: np.ndarray, seeds: Sequence[int], settings: Corridor
) -> Iterator[np.ndarray]:
    """By update, the learning rate times each pair's share of the loss: [samplers, seeds, S, A]."""
    uniform = np.full((len(seeds), *pi.shape), settings.learning_rate / pi.size)
    streams = [iterate_minibatches(pi, settings.policy_batch, seed) for seed in seeds]
    for counts in zip(*streams, strict=True):
        sampled = np.array(counts) * (settings.policy_learning_rate / settings.policy_batch)
        yield np.array([uniform, sampled])


def iterate_learning_curve(
    architecture: str, action_count: int, seeds: Sequence[int], settings: Corridor
) -> Iterator[tuple[int, np.ndarray]]:
    """The update count and Σ (Q - Q^π)² [samplers, seeds], at 0 and at log-spaced update counts."""
    task = build_task(action_count, settings.discount)
    pi = build_epsilon_greedy_policy(compute_optimal_values(task))
    q_pi = compute_policy_values(task, pi)
    network = build_network(architecture, action_count)
    weights = initialise_weights(network, [*seeds] * len(SAMPLER_LABELS))
    measured_updates = {
        0,
        *np.geomspace(1, settings.updates, MEASUREMENT_COUNT).round().astype(int).tolist(),
    }
    for updates, step_sizes in zip(
        range(settings.updates + 1), iterate_step_sizes(pi, seeds, settings), strict=False
    ):
        q = compute_q_tables(network, weights)
        values = q.detach().numpy().reshape(step_sizes.shape)
        if updates in measured_updates:
            yield updates, ((values - q_pi) ** 2).sum(axis=(2, 3))
        scaled_delta = step_sizes * compute_td_errors(task, pi, values)
        apply_sgd_step(weights, q, scaled_delta.reshape(q.shape))


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """Makes the summation order, and so the table, independent of the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_use_one_thread()
@np.errstate(invalid="ignore", over="ignore")  # divergence raises a UserError
def run(settings: Corridor) -> pd.DataFrame:
    seeds, rows = range(settings.seeds), []
    action_counts = list_doublings(MIN_ACTION_COUNT, settings.max_actions)
    for action_count, architecture in product(action_counts, ARCHITECTURES):
        for updates, errors in iterate_learning_curve(architecture, action_count, seeds, settings):
            for sampler, key, seed_errors in zip(
                SAMPLER_LABELS, _LEARNING_RATE_KEYS, errors, strict=True
            ):
                if not np.isfinite(seed_errors).all():
                    raise UserError(
                        f"The corridor's {architecture} network diverged with {action_count} "
                        f"actions by update {updates}. Lower its {key} from "
                        f"{getattr(settings, key):g}."
                    )
                labels = sampler, action_count, architecture
                rows += [(*labels, seed, updates, seed_errors[seed]) for seed in seeds]
    columns = ["sampler", "actions", "architecture", "seed", "updates", "squared_error"]
    return pd.DataFrame(rows, columns=columns)
