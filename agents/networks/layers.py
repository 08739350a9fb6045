"""The layers of the built-in networks."""

import math
from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from qladder.agents.backends.bfloat16 import MixedPrecisionModule
from qladder.agents.backends.onednn import compute_conv2d_relu, compute_linear

# Compensates for the variance that truncating a normal distribution at two deviations removes.
_TRUNCATED_NORMAL_STD = 0.87962566


def build_sequential(*layers: nn.Module) -> nn.Sequential:
    """Index the layers 0, 2, 4, as the keys of stored weights do."""
    return nn.Sequential(OrderedDict((str(2 * i), layer) for i, layer in enumerate(layers)))


class LinearReLU(nn.Linear, MixedPrecisionModule):
    """[N, inputs] -> relu(x W^T + b), with an optional LayerNorm before the ReLU."""

    def __init__(self, input_count: int, output_count: int, layer_norm: bool = False) -> None:
        super().__init__(input_count, output_count)
        self.norm = nn.LayerNorm(output_count, eps=1e-6) if layer_norm else None

    def forward(self, input: Tensor) -> Tensor:
        x, norm = input.to(self.compute_dtype), self.norm
        x = compute_linear(x, self.get_operand("weight"), self.get_operand("bias"), norm is None)
        return x if norm is None else norm(x.float()).relu()


class Conv2dReLU(nn.Conv2d, MixedPrecisionModule):
    """[N, C, H, W] -> relu(conv(x)), with an optional LayerNorm over the channels."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel_size: int,
        stride: int,
        same_padding: bool = False,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(input_channels, output_channels, kernel_size, stride)
        self.same_padding = same_padding
        self.norm = nn.LayerNorm(output_channels, eps=1e-6) if layer_norm else None

    def forward(self, input: Tensor) -> Tensor:
        x = input.to(self.compute_dtype)
        if self.same_padding:
            x = F.pad(x, [*self._get_padding(x.shape[3]), *self._get_padding(x.shape[2])])
        operands = x, self.get_operand("weight"), self.get_operand("bias"), self.stride
        if self.norm is None:
            return compute_conv2d_relu(*operands)
        return self.norm(F.conv2d(*operands).movedim(1, -1).float()).relu().movedim(-1, 1)

    def transform_patches(self, patches: Tensor) -> Tensor:
        """The float32 output at each of the channels-last `patches`: [P, K] -> [P, channels]."""
        x = F.linear(patches, self.weight.movedim(1, -1).flatten(1), self.bias)
        return x.relu_() if self.norm is None else self.norm(x).relu()

    def _get_padding(self, length: int) -> tuple[int, int]:
        """TensorFlow's SAME: the output has ceil(length / stride) pixels."""
        total = max(self.kernel_size[0] - (length % self.stride[0] or self.stride[0]), 0)
        return total // 2, total - total // 2


class Float32Linear(nn.Linear):
    """An output layer. bfloat16 has three significant digits, and action gaps are smaller."""

    def __init__(self, input_count: int, output_count: int, shared_bias: bool = False) -> None:
        super().__init__(input_count, output_count)
        if shared_bias:
            self.bias = nn.Parameter(self.bias.detach()[:1].clone())

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.float())


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise (Fortunato et al., 2018), drawn once for each forward pass.

    W = mu + sigma * f(e_out) f(e_in)^T and b = mu_b + sigma_b * f(e_out), where
    f(x) = sign(x) sqrt(|x|). `weight` and `bias` are the means. This class computes in float32.
    """

    def __init__(self, input_count: int, output_count: int, initial_sigma: float) -> None:
        super().__init__(input_count, output_count)
        sigma = initial_sigma / math.sqrt(input_count)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))

    def forward(self, input: Tensor) -> Tensor:
        operands = self.weight, self.bias, self.weight_sigma, self.bias_sigma
        return compute_noisy_linear(input.float(), *operands)


class NoisyLinearReLU(NoisyLinear, MixedPrecisionModule):
    def forward(self, input: Tensor) -> Tensor:
        operands = map(self.get_operand, ("weight", "bias", "weight_sigma", "bias_sigma"))
        return compute_noisy_linear(input.to(self.compute_dtype), *operands).relu()


def compute_noisy_linear(
    x: Tensor, weight: Tensor, bias: Tensor, weight_sigma: Tensor, bias_sigma: Tensor
) -> Tensor:
    """Applies the noise to the inputs and outputs, which is cheaper than forming W."""
    noise = torch.randn(sum(weight.shape), device=x.device)
    output_noise, input_noise = noise.abs().sqrt().copysign(noise).to(x.dtype).split(weight.shape)
    deviation = compute_linear(x * input_noise, weight_sigma, bias_sigma)
    return torch.addcmul(compute_linear(x, weight, bias), deviation, output_noise)


RELU_LAYERS = (LinearReLU, Conv2dReLU, NoisyLinearReLU, nn.ReLU)


class _ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.scale, None


def scale_gradient(x: Tensor, scale: float) -> Tensor:
    """The identity in the forward pass. Multiplies the gradient by `scale`."""
    return _ScaleGradient.apply(x, scale) if scale != 1 and x.requires_grad else x


def initialise_weights(network: nn.Module, scheme: str) -> None:
    """Apply `network.initialisation`. `fan_in` is torch's default, U(+-1 / sqrt(fan_in))."""
    for layer in network.modules():
        if scheme == "fan_in" or not isinstance(layer, nn.Conv2d | nn.Linear):
            continue
        is_output_layer = type(layer) in (Float32Linear, NoisyLinear)
        if scheme == "he":
            if not is_output_layer:
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            continue
        if scheme == "xavier":
            nn.init.xavier_uniform_(layer.weight)
        else:  # Flax's he_normal, and its default lecun_normal for the output layer
            variance = (1 if is_output_layer else 2) / layer.weight[0].numel()
            std = math.sqrt(variance) / _TRUNCATED_NORMAL_STD
            nn.init.trunc_normal_(layer.weight, std=std, a=-2 * std, b=2 * std)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
