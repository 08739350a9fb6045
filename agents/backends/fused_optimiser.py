"""Centred RMSProp and Adam. Each rule is written once, and runs in Numba or in torch."""

import math
from typing import Any

import numpy as np
import torch
from numba import njit
from numba.extending import overload, register_jitable
from torch import Tensor

from qladder.agents.backends.bfloat16 import (
    bfloat16_to_float32,
    float32_to_bfloat16,
    view_as_array,
)
from qladder.agents.config import Optimiser as OptimiserSettings
from qladder.agents.state import Stateful

# The decay rates of the running means of g and of g^2.
DECAY_RATES = {"rmsprop": (0.95, 0.95), "adam": (0.9, 0.999)}


def sqrt(x: Any) -> Any:
    return x.sqrt()


@overload(sqrt)
def _overload_sqrt(x: Any) -> Any:
    def scalar_sqrt(x: Any) -> Any:
        return math.sqrt(x)

    return scalar_sqrt


@register_jitable(error_model="numpy")
def compute_update(is_adam: bool, g: Any, m: Any, v: Any, constants: Any) -> tuple[Any, Any, Any]:
    """The step to subtract from the weights, and the new running means of g and g^2."""
    learning_rate, epsilon, m_rate, v_rate = constants
    m = m + m_rate * (g - m)
    v = v + v_rate * (g * g - v)
    if is_adam:
        return learning_rate * m / (sqrt(v) + epsilon), m, v
    # Nature DQN: no momentum, and epsilon is inside the root. abs() only undoes rounding.
    return learning_rate * g / sqrt(abs(v - m * m) + epsilon), m, v


@njit(cache=True, error_model="numpy")
def _step_in_one_pass(
    is_adam: bool, gradient: Any, scalars: Any, weight: Any, m: Any, v: Any, copy: Any
) -> None:
    """If `copy` is given, it and `gradient` hold bfloat16 bits."""
    gradient_scale, weight_scale, constants = scalars
    for i in range(len(weight)):
        g = np.float32(gradient[i]) if copy is None else bfloat16_to_float32(gradient[i])
        step, m[i], v[i] = compute_update(is_adam, g * gradient_scale, m[i], v[i], constants)
        weight[i] = updated = weight[i] * weight_scale - step
        if copy is not None:
            copy[i] = float32_to_bfloat16(updated)


def _flatten_in_memory_order(tensor: Tensor) -> Tensor:
    """A view. Parameters are dense but may be channels-last, and their gradients match them."""
    return tensor.detach().as_strided((tensor.numel(),), (1,))


class ParameterGroup:
    """The trainable parameters of one network, with their bfloat16 copies."""

    def __init__(self, parameters: list[Tensor], copies: dict[Tensor, Tensor]) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.copies = [copies.get(parameter) for parameter in self.parameters]

    def zero_grad(self) -> None:
        for tensor in (*self.parameters, *self.copies):
            if tensor is not None:
                tensor.grad = None

    def get_gradients(self) -> list[Tensor]:
        """For each parameter, the gradient in its copy's dtype. An unused parameter has zeros."""
        gradients = []
        for parameter, copy in zip(self.parameters, self.copies, strict=True):
            operand = parameter if copy is None else copy
            gradient = torch.zeros_like(operand) if operand.grad is None else operand.grad
            if copy is not None and parameter.grad is not None:  # as from a weight penalty
                gradient = gradient + parameter.grad.to(copy.dtype)
            gradients.append(gradient)
        return gradients


class FusedOptimiser(Stateful):
    """On a CPU, one pass over each parameter. On a GPU, a few kernels over one flat buffer."""

    saved = ("step_count", "exp_avg", "exp_avg_sq")
    is_capturable = True

    def __init__(self, settings: OptimiserSettings, group: ParameterGroup) -> None:
        self.settings, self.group = settings, group
        self.is_adam = settings.rule == "adam"
        self.weights = [_flatten_in_memory_order(parameter) for parameter in group.parameters]
        self.copies = [c if c is None else _flatten_in_memory_order(c) for c in group.copies]
        self.sizes = [len(weight) for weight in self.weights]
        self.step_count = self.weights[0].new_zeros((), dtype=torch.float64)
        self.moments = self.weights[0].new_zeros(2, sum(self.sizes))
        self.exp_avg, self.exp_avg_sq = (moment.split(self.sizes) for moment in self.moments)
        self.uses_numba = self.step_count.is_cpu
        if self.uses_numba:
            buffers = zip(self.weights, self.exp_avg, self.exp_avg_sq, self.copies, strict=True)
            self.arrays = [[t if t is None else view_as_array(t) for t in row] for row in buffers]

    def step(self, learning_rate_scale: Tensor) -> None:
        gradients = [_flatten_in_memory_order(g) for g in self.group.get_gradients()]
        self.step_count += 1
        if self.uses_numba:
            self._step_with_numba(gradients, learning_rate_scale.item())
        else:
            self._step_with_torch(gradients, learning_rate_scale)

    def _step_with_numba(self, gradients: list[Tensor], learning_rate_scale: float) -> None:
        weight_scale, constants = self._compute_scalars(self.step_count.item(), learning_rate_scale)
        scalars = (
            np.float32(self._compute_clip_scale(gradients)),
            np.float32(weight_scale),
            tuple(map(np.float32, constants)),
        )
        for gradient, arrays in zip(gradients, self.arrays, strict=True):
            _step_in_one_pass(self.is_adam, view_as_array(gradient), scalars, *arrays)

    def _step_with_torch(self, gradients: list[Tensor], learning_rate_scale: Tensor) -> None:
        weight_scale, constants = self._compute_scalars(self.step_count, learning_rate_scale)
        gradient = torch.cat(gradients).float()
        if self.settings.clip_norm:
            gradient *= self._compute_clip_scale([gradient])
        step, m, v = compute_update(self.is_adam, gradient, *self.moments.unbind(), constants)
        torch.stack([m, v], out=self.moments)
        if self.settings.weight_decay:
            torch._foreach_mul_(self.weights, weight_scale.float())
        torch._foreach_sub_(self.weights, step.split(self.sizes))
        pairs = [(c, w) for c, w in zip(self.copies, self.weights, strict=True) if c is not None]
        if pairs:
            torch._foreach_copy_([copy for copy, _ in pairs], [weight for _, weight in pairs])

    def _compute_clip_scale(self, gradients: list[Tensor]) -> Any:
        if not self.settings.clip_norm:
            return 1.0
        return (self.settings.clip_norm / compute_gradient_norm(gradients)).clamp(max=1)

    def _compute_scalars(self, step_count: Any, learning_rate_scale: Any) -> tuple[Any, Any]:
        """The factor of decoupled weight decay, and the constants of `compute_update`."""
        m_decay, v_decay = DECAY_RATES[self.settings.rule]
        learning_rate = self.settings.learning_rate * learning_rate_scale
        weight_scale = 1 - learning_rate * self.settings.weight_decay
        epsilon = self.settings.epsilon
        if self.is_adam:  # both bias corrections, applied to the two scalars
            correction = (1 - v_decay**step_count) ** 0.5
            learning_rate = learning_rate * correction / (1 - m_decay**step_count)
            epsilon = epsilon * correction
        return weight_scale, (learning_rate, epsilon, 1 - m_decay, 1 - v_decay)


def compute_gradient_norm(gradients: list[Tensor]) -> Tensor:
    vectors = [_flatten_in_memory_order(gradient) for gradient in gradients]
    if len(vectors) > 1 and not vectors[0].is_cpu:  # fewer kernels
        vectors = [torch.cat(vectors)]
    return (
        torch.stack([torch.dot(vector, vector) for vector in map(Tensor.float, vectors)])
        .sum()
        .sqrt()
    )
