"""The Q-network of every agent: a torso, an optional recurrent core, and a head."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from qladder.agents.errors import UserError
from qladder.agents.networks.core import RecurrentCore
from qladder.agents.networks.layers import scale_gradient
from qladder.agents.networks.torsos import Torso
from qladder.agents.types import Batch, NetworkInput, NetworkOutput


class QNetwork(nn.Module):
    def __init__(
        self,
        torso: Torso,
        core: RecurrentCore | None,
        head: nn.Module,
        torso_gradient_scale: float = 1.0,
        is_custom_head: bool = False,
    ) -> None:
        super().__init__()
        self.torso, self.core, self.head = torso, core, head
        self.torso_gradient_scale, self.is_custom_head = torso_gradient_scale, is_custom_head

    def forward(self, observations: Tensor) -> NetworkOutput:
        """For a feed-forward network, and observations [B, *shape, stack]."""
        if self.core is not None:
            raise UserError("This network is recurrent: use networks.online.unroll_batch(batch).")
        return self.apply_head(self._compute_features(observations))

    def unroll(self, inputs: NetworkInput, state: Tensor) -> tuple[Tensor, Tensor]:
        """Q-values [T, B, A], and the recurrent state after the last step."""
        features = self._compute_features(inputs.frames.flatten(0, 1))
        if self.core is not None:
            features, state = self.core(features, inputs, state)
        return self.apply_head(features).q_values.unflatten(0, inputs.frames.shape[:2]), state

    def apply_head(self, features: Tensor) -> NetworkOutput:
        output = self.head(features.float() if self.is_custom_head else features)
        return NetworkOutput(output) if isinstance(output, Tensor) else output

    def _compute_features(self, observations: Tensor) -> Tensor:
        return scale_gradient(self.torso(observations), self.torso_gradient_scale)


class QNetworks(nn.Module):
    """K networks: one, or Agent57's extrinsic and intrinsic pair."""

    def __init__(self, members: list[QNetwork]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def __iter__(self) -> Iterator[QNetwork]:
        return iter(self.members)  # type: ignore[arg-type]

    def forward(self, observations: Tensor) -> NetworkOutput:
        return next(iter(self))(observations)

    def unroll(self, inputs: NetworkInput, state: Tensor) -> tuple[Tensor, Tensor]:
        """state [B, *state_shape] -> Q-values [T, B, K, A], state."""
        outputs = [member.unroll(inputs, state[:, k]) for k, member in enumerate(self)]
        q_values, states = zip(*outputs, strict=True)
        return torch.stack(q_values, dim=2), torch.stack(states, dim=1)

    def unroll_batch(self, batch: Batch) -> Tensor:
        """Q-values [T + 1, B, K, A] of a batch of sequences. The burn-in gets no gradient."""
        state = batch.recurrent_state
        burn_in_steps = len(batch.inputs.frames) - len(batch.transitions.valid) - 1
        if burn_in_steps:
            with torch.no_grad():
                burn_in_state = self.unroll(batch.inputs.slice_time(0, burn_in_steps), state)[1]
            state = torch.where(batch.is_episode_start[:, None, None], state, burn_in_state)
        return self.unroll(batch.inputs.slice_time(burn_in_steps, None), state)[0]
