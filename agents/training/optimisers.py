"""Any `torch.optim` optimiser behind the learner's interface, and learning-rate schedules."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from qladder.agents.backends.fused_optimiser import ParameterGroup
from qladder.agents.errors import UserError
from qladder.agents.state import State

# From the fraction of the budget that has passed to a factor on the learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


class Optimiser(Protocol):
    group: ParameterGroup
    is_capturable: bool  # whether `step` can be part of a CUDA graph

    def step(self, learning_rate_scale: Tensor) -> None: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class TorchOptimiser:
    """Each of `optimisers` steps some of the group's float32 parameters."""

    is_capturable = False

    def __init__(
        self, optimisers: list[torch.optim.Optimizer], group: ParameterGroup, clip_norm: float
    ) -> None:
        for optimiser in optimisers:
            if isinstance(optimiser, torch.optim.LBFGS | torch.optim.SparseAdam):
                raise UserError(
                    f"optimiser.rule cannot be {type(optimiser).__name__}: an update provides one "
                    "dense gradient, and no closure."
                )
        self.optimisers, self.group, self.clip_norm = optimisers, group, clip_norm
        self.base_rates = [settings["lr"] for settings in self._get_param_groups()]

    def step(self, learning_rate_scale: Tensor) -> None:
        parameters = self.group.parameters
        # A CUDA graph writes to the same gradient tensors at every replay, so they are put back.
        original_gradients = [parameter.grad for parameter in parameters]
        for parameter, gradient in zip(parameters, self.group.get_gradients(), strict=True):
            parameter.grad = gradient.float()
        if self.clip_norm:
            torch.nn.utils.clip_grad_norm_(parameters, self.clip_norm)
        for settings, base_rate in zip(self._get_param_groups(), self.base_rates, strict=True):
            settings["lr"] = base_rate * learning_rate_scale.item()
        for optimiser in self.optimisers:
            optimiser.step()
        for parameter, original in zip(parameters, original_gradients, strict=True):
            parameter.grad = original

    def state_dict(self) -> State:
        return {"optimisers": _encode([optimiser.state_dict() for optimiser in self.optimisers])}

    def load_state_dict(self, state: State) -> None:
        for optimiser, saved in zip(self.optimisers, _decode(state["optimisers"]), strict=True):
            optimiser.load_state_dict(saved)

    def _get_param_groups(self) -> list[dict[str, Any]]:
        return [settings for optimiser in self.optimisers for settings in optimiser.param_groups]


def _encode(value: Any) -> Any:
    """Torch's state as arrays and JSON values. Dicts become pairs, which keeps integer keys."""
    if isinstance(value, Tensor):
        return value.numpy(force=True)
    if isinstance(value, dict):
        return {"items": [[key, _encode(item)] for key, item in value.items()]}
    return list(map(_encode, value)) if isinstance(value, list | tuple) else value


def _decode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy())
    if isinstance(value, dict):
        return {key: _decode(item) for key, item in value["items"]}
    return list(map(_decode, value)) if isinstance(value, list) else value
