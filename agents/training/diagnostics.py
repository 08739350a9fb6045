"""Measurements of a network that change nothing in it."""

import contextlib

import torch
from torch import Tensor, nn

from qladder.agents.networks.layers import RELU_LAYERS
from qladder.agents.networks.q_network import QNetworks
from qladder.agents.types import Batch, NetworkInput

DORMANT_THRESHOLD = 0.025
# A CPU would split a larger batch, and each layer would be recorded more than once.
PROBE_SAMPLE_COUNT = 32


def select_probe_samples(batch: Batch) -> tuple[NetworkInput, Tensor]:
    """The first trained observation, which is never padding, of the first windows."""
    t = max(0, len(batch.inputs.frames) - len(batch.transitions.valid) - 1)
    inputs = NetworkInput(*(x[t : t + 1, :PROBE_SAMPLE_COUNT] for x in batch.inputs))
    return inputs, batch.recurrent_state[:PROBE_SAMPLE_COUNT]


@torch.no_grad()
def measure_dormant_share(network: QNetworks, inputs: NetworkInput, state: Tensor) -> float | None:
    """The share of ReLU units whose mean activation is at most 0.025 of their layer's mean.

    The definition is that of Sokar et al. (2023). Returns None for a network without ReLU modules.
    """
    dormant_masks = []

    def record_activations(module: nn.Module, arguments: object, output: Tensor) -> None:
        unit_means = output.float().movedim(1, -1).flatten(0, -2).mean(0)
        dormant_masks.append(unit_means <= DORMANT_THRESHOLD * unit_means.mean())

    with contextlib.ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, RELU_LAYERS):
                hooks.enter_context(module.register_forward_hook(record_activations))
        network.unroll(inputs, state)
    return torch.cat(dormant_masks).float().mean().item() if dormant_masks else None
