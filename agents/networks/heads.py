"""Heads: from features [N, F] to float32 Q-values [N, A], or to a `NetworkOutput`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qladder.agents.networks.layers import (
    Float32Linear,
    LinearReLU,
    NoisyLinear,
    NoisyLinearReLU,
    build_sequential,
)
from qladder.agents.types import NetworkOutput

COSINE_COUNT = 64  # IQN's embedding dimension


class LayerFactory(NamedTuple):
    """Builds a head's fully connected layers."""

    hidden_size: int
    noisy_sigma: float = 0.0
    layer_norm: bool = False

    def build_hidden_layer(self, input_count: int) -> nn.Module:
        if self.noisy_sigma:
            return NoisyLinearReLU(input_count, self.hidden_size, self.noisy_sigma)
        return LinearReLU(input_count, self.hidden_size, self.layer_norm)

    def build_output_layer(self, output_count: int, shared_bias: bool = False) -> nn.Module:
        if self.noisy_sigma:
            return NoisyLinear(self.hidden_size, output_count, self.noisy_sigma)
        return Float32Linear(self.hidden_size, output_count, shared_bias)

    def build_mlp(
        self, input_count: int, output_count: int, shared_bias: bool = False
    ) -> nn.Module:
        """One hidden layer and an output layer: DQN's head."""
        hidden_layer = self.build_hidden_layer(input_count)
        return build_sequential(hidden_layer, self.build_output_layer(output_count, shared_bias))


def combine_dueling_streams(value: Tensor, advantage: Tensor, aggregation: str = "mean") -> Tensor:
    """Q = V + A - mean A (Wang et al., equation 9), or - max A (equation 8). V is [..., 1]."""
    reduce = advantage.mean if aggregation == "mean" else advantage.amax
    return value + advantage - reduce(dim=-1, keepdim=True)


class DuelingHead(nn.Module):
    """[N, F] -> [N, M * A], for M outputs an action. The streams may share their hidden layer."""

    def __init__(
        self,
        feature_count: int,
        layers: LayerFactory,
        action_count: int,
        outputs_per_action: int = 1,
        aggregation: str = "mean",
        shares_hidden_layer: bool = False,
    ) -> None:
        super().__init__()
        self.aggregation = aggregation
        output_counts = outputs_per_action, outputs_per_action * action_count
        self.shared = layers.build_hidden_layer(feature_count) if shares_hidden_layer else None
        self.value, self.advantage = (
            layers.build_output_layer(count)
            if shares_hidden_layer
            else layers.build_mlp(feature_count, count)
            for count in output_counts
        )

    def compute_streams(self, features: Tensor) -> tuple[Tensor, Tensor]:
        if self.shared is not None:
            features = self.shared(features)
        return self.value(features), self.advantage(features)

    def forward(self, features: Tensor) -> Tensor:
        value, advantage = self.compute_streams(features)
        if value.shape[-1] == 1:
            return combine_dueling_streams(value, advantage, self.aggregation)
        advantage = advantage.unflatten(-1, (value.shape[-1], -1))
        return combine_dueling_streams(value[..., None], advantage, self.aggregation).flatten(-2)


# Takes M, and returns a module for [N, F] -> [N, M * A].
StreamBuilder = Callable[[int], nn.Module]


class CategoricalHead(nn.Module):
    """C51: Q = sum_i z_i p_i. Dueling streams are combined before the softmax."""

    atoms: Tensor

    def __init__(
        self, build_streams: StreamBuilder, atom_count: int, value_min: float, value_max: float
    ) -> None:
        super().__init__()
        self.streams = build_streams(atom_count)
        atoms = torch.linspace(value_min, value_max, atom_count)
        self.register_buffer("atoms", atoms, persistent=False)

    def forward(self, features: Tensor) -> NetworkOutput:
        logits = self.streams(features).unflatten(1, (len(self.atoms), -1))
        q_values = (logits.softmax(1) * self.atoms[:, None]).sum(1)
        return NetworkOutput(q_values, logits=logits, atoms=self.atoms)


class QuantileHead(nn.Module):
    """QR-DQN: M quantiles at tau_i = (i - 1/2) / M. Q is their mean."""

    fractions: Tensor

    def __init__(self, build_streams: StreamBuilder, quantile_count: int) -> None:
        super().__init__()
        self.streams = build_streams(quantile_count)
        fractions = (torch.arange(quantile_count) + 0.5) / quantile_count
        self.register_buffer("fractions", fractions, persistent=False)

    def forward(self, features: Tensor) -> NetworkOutput:
        quantiles = self.streams(features).unflatten(1, (len(self.fractions), -1))
        fractions = self.fractions.expand(len(features), -1)
        return NetworkOutput(quantiles.mean(1), quantiles=quantiles, fractions=fractions)


class ImplicitQuantileHead(nn.Module):
    """IQN: for M samples tau ~ U(0, 1), the features are multiplied by
    phi(tau) = relu(W cos(pi i tau) + b), i = 1..64."""

    def __init__(self, build_streams: StreamBuilder, feature_count: int, sample_count: int) -> None:
        super().__init__()
        self.sample_count = sample_count
        self.embedding = LinearReLU(COSINE_COUNT, feature_count)
        self.streams = build_streams(1)

    def forward(self, features: Tensor) -> NetworkOutput:
        fractions = torch.rand(len(features), self.sample_count, device=features.device)
        frequencies = math.pi * torch.arange(1, COSINE_COUNT + 1, device=features.device)
        phi = self.embedding(torch.cos(fractions.view(-1, 1) * frequencies))
        products = features[:, None] * phi.unflatten(0, fractions.shape)
        quantiles = self.streams(products.flatten(0, 1)).unflatten(0, fractions.shape)
        return NetworkOutput(quantiles.mean(1), quantiles=quantiles, fractions=fractions)
