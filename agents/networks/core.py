"""The recurrent core of R2D2, NGU and Agent57."""

from typing import Self

import torch
from torch import Tensor, nn

from qladder.agents.losses.targets import rescale_value
from qladder.agents.networks.layers import LinearReLU, build_sequential
from qladder.agents.types import NetworkInput


def encode_one_hot(index: Tensor, class_count: int) -> Tensor:
    """Unlike `F.one_hot`, gives zeros for -1 and does not synchronise with the device."""
    return (index[..., None] == torch.arange(class_count, device=index.device)).float()


class RecurrentCore(nn.Module):
    """A hidden layer, then an LSTM that also takes the previous action and rewards, and the arm."""

    def __init__(
        self,
        feature_count: int,
        hidden_size: int,
        lstm_size: int,
        action_count: int,
        arm_count: int,
    ) -> None:
        super().__init__()
        self.action_count, self.arm_count = action_count, arm_count
        self.embed = build_sequential(LinearReLU(feature_count, hidden_size))
        self.lstm = nn.LSTM(hidden_size + action_count + 2 + arm_count, lstm_size)

    def train(self, mode: bool = True) -> Self:
        """cuDNN computes an LSTM's gradient only in train mode, which changes nothing else here."""
        return super().train(True)

    def forward(
        self, features: Tensor, inputs: NetworkInput, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """features [T * B, F] and state [B, 2 * lstm_size] -> outputs [T * B, lstm_size], state."""
        lstm_inputs = [
            self.embed(features).unflatten(0, inputs.arm.shape).float(),
            encode_one_hot(inputs.previous_action, self.action_count),
            rescale_value(inputs.previous_rewards),  # rewards in the thousands saturate the gates
            encode_one_hot(inputs.arm, self.arm_count),
        ]
        x = torch.cat(lstm_inputs, dim=-1)
        if len(x) == 1 and x.is_cpu:  # `self.lstm` would first repack its weights for oneDNN
            h, c = torch.lstm_cell(x[0], state.chunk(2, dim=-1), *self.lstm.all_weights[0])
            return h, torch.cat([h, c], dim=-1)
        h, c = (part.contiguous() for part in state[None].chunk(2, dim=-1))
        outputs, (h, c) = self.lstm(x, (h, c))
        return outputs.flatten(0, 1), torch.cat([h[0], c[0]], dim=-1)
