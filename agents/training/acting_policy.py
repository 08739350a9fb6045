"""Q-values for acting. The policy is on the device, and keeps no state between calls."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qladder.agents.backends.cuda_graph import PendingOutputs, wrap_device_function
from qladder.agents.losses.targets import combine_q_values
from qladder.agents.networks.container import Networks
from qladder.agents.training.noise import seed_noise
from qladder.agents.types import STEP_DTYPE, NetworkInput


class ActingPolicy:
    def __init__(self, networks: Networks, betas: np.ndarray, mixes_rescaled_values: bool) -> None:
        self.networks, self.mixes_rescaled_values = networks, mixes_rescaled_values
        self.betas = torch.from_numpy(betas.copy()).to(networks.device)
        self.functions: dict[int, Callable[..., PendingOutputs]] = {}  # by environment count

    def launch(
        self, inputs: NetworkInput, state: np.ndarray, *, seed: int | None
    ) -> PendingOutputs:
        device, env_count = self.networks.device, state.shape[0]
        if env_count not in self.functions:
            self.functions[env_count] = wrap_device_function(self.forward, device, "acting")
        self.networks.refresh_copies()
        with seed_noise(device, seed):
            return self.functions[env_count](inputs, state)

    @torch.no_grad()
    def forward(self, inputs: NetworkInput, state: Tensor) -> dict[str, Tensor]:
        q_values, state = self.networks.online.unroll(inputs, state)
        outputs = {"q_values": q_values[0], "state": state}
        if q_values.shape[2] > 1:
            betas = self.betas[inputs.arm[0]]
            outputs["combined"] = combine_q_values(q_values[0], betas, self.mixes_rescaled_values)
        return outputs


class PolicyOutput(NamedTuple):
    q_values: np.ndarray  # [E, K, A]
    action_values: np.ndarray  # [E, A]: those that each environment's arm maximises
    recurrent_states: np.ndarray  # [E, *state_shape]


def _convert_records(records: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fields of `NetworkInput` that follow the frames."""
    actions, arms = records["action"].astype(np.int64), records["arm"].astype(np.int64)
    return actions, records["rewards"].copy(), arms


@cache
def _get_blank_fields(env_count: int) -> tuple[np.ndarray, ...]:
    return _convert_records(np.zeros((1, env_count), STEP_DTYPE))


def run_policy(
    policy: ActingPolicy,
    stacks: np.ndarray,
    previous: np.ndarray,
    states: np.ndarray,
    seed: int | None,
) -> PolicyOutput:
    """`stacks` is [E, *shape, stack], and `previous` holds each environment's last record."""
    # Only a recurrent core, or the choice between two networks, reads the last record.
    is_unread = states.shape[1:] == (1, 0)
    fields = _get_blank_fields(len(stacks)) if is_unread else _convert_records(previous[None])
    outputs = policy.launch(NetworkInput._make((stacks[None], *fields)), states, seed=seed).fetch()
    q_values = outputs["q_values"]
    return PolicyOutput(q_values, outputs.get("combined", q_values[:, 0]), outputs["state"])
