"""A custom head: spectral normalisation of the hidden layer (Gogianu et al., 2021).

qladder train dqn-adam pong --study quick --set network.head=examples.spectral_head:build_head
"""

from torch import nn
from torch.nn.utils.parametrizations import spectral_norm


def build_head(feature_count: int, action_count: int, *, hidden_size: int = 512) -> nn.Module:
    return nn.Sequential(
        spectral_norm(nn.Linear(feature_count, hidden_size)),
        nn.ReLU(),
        nn.Linear(hidden_size, action_count),
    )
