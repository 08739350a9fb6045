"""Linear and convolution kernels: torch's results, by the fastest CPU implementation.

This module holds every call of torch's private oneDNN operators.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor

from qladder.agents.backends.bfloat16 import (
    bfloat16_to_float32,
    float32_to_bfloat16,
    view_as_array,
    view_as_bfloat16,
)

ONEDNN_DTYPES: set[torch.dtype] = set()
if torch.backends.mkldnn.is_available():
    ONEDNN_DTYPES.add(torch.float32)
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        ONEDNN_DTYPES.add(torch.bfloat16)
# For smaller layers, the call overhead of these kernels exceeds the time that they save.
MIN_ONEDNN_WEIGHT_COUNT = 2**18
# Without AVX-512, oneDNN's weight gradients take several times as long as MKL's matrix product.
_IS_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
Stride = tuple[int, ...]


def compute_linear(x: Tensor, weight: Tensor, bias: Tensor, relu: bool = False) -> Tensor:
    """x W^T + b for x [N, inputs], optionally followed by a ReLU."""
    is_large = weight.numel() > MIN_ONEDNN_WEIGHT_COUNT
    if not (is_large and x.is_cpu and x.dtype in ONEDNN_DTYPES):
        output = F.linear(x, weight, bias)
    elif x.dtype == torch.bfloat16:
        output = _linear_bfloat16(x, weight, bias)
    elif _IS_AVX2:
        output = F.linear(x, weight, bias)
    elif torch.is_grad_enabled():  # torch would choose MKL, which omits AVX-512 on AMD CPUs
        output = F.linear(x.to_mkldnn(), weight, bias).to_dense()
    else:
        activation = "relu" if relu else "none"
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, activation, [], "")
    return output.relu_() if relu else output


def _linear_bfloat16(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """oneDNN repacks the right operand of a product, so that should be the smaller one."""
    row_count = x.shape[0]
    if row_count == 1 and not torch.is_grad_enabled():
        return view_as_bfloat16(_matvec_bfloat16(*map(view_as_array, (x, weight, bias))))
    if row_count < weight.shape[0]:
        return torch.addmm(bias[:, None], weight, x.T).T
    return F.linear(x, weight, bias)


@njit(cache=True, fastmath={"reassoc", "contract"})
def _matvec_bfloat16(x_bits: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """For acting in one environment, which is limited by reading the weights once."""
    x, output = np.empty(x_bits.shape[1], np.float32), np.empty((1, len(bias)), np.uint16)
    for i in range(len(x)):
        x[i] = bfloat16_to_float32(x_bits[0, i])
    for unit in range(len(weight)):
        total, row = bfloat16_to_float32(bias[unit]), weight[unit]
        for i in range(len(x)):
            total += bfloat16_to_float32(row[i]) * x[i]
        output[0, unit] = float32_to_bfloat16(total)
    return output


def compute_conv2d_relu(x: Tensor, weight: Tensor, bias: Tensor, stride: Stride) -> Tensor:
    """relu(conv2d(x)) for channels-last x [N, C, H, W], without padding."""
    if not (x.is_cpu and x.dtype in ONEDNN_DTYPES):
        x, weight, stride = fold_blocks_into_channels(x, weight, stride)
        return F.conv2d(x, weight, bias, stride).relu_()
    convolve = _Conv2dReLU.apply if torch.is_grad_enabled() else _compute_fused_convolution
    return convolve(x, weight, bias, stride)


def fold_blocks_into_channels(
    x: Tensor, weight: Tensor, stride: Stride
) -> tuple[Tensor, Tensor, Stride]:
    """An equivalent convolution with a stride of 1, over blocks of stride x stride pixels.

    For a first layer only: a GPU's tensor cores would pad its few channels to 8.
    """
    size = stride[0]
    if x.shape[1] >= 8 or any(length % size for length in (*x.shape[2:], *weight.shape[2:])):
        return x, weight, stride

    def fold(images: Tensor) -> Tensor:
        blocks = images.movedim(1, -1).unflatten(2, (-1, size)).unflatten(1, (-1, size))
        return blocks.transpose(2, 3).flatten(3).movedim(-1, 1)

    return fold(x), fold(weight), (1, 1)


def _compute_fused_convolution(x: Tensor, weight: Tensor, bias: Tensor, stride: Stride) -> Tensor:
    if x.shape[1] == 1:  # bfloat16 kernels multiply channels in pairs
        x, weight, stride = _fold_columns_into_channels(x, weight, stride)
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return convolve(x, weight, bias, (0, 0), stride, (1, 1), 1, "relu", [], "")


def _fold_columns_into_channels(
    x: Tensor, weight: Tensor, stride: Stride
) -> tuple[Tensor, Tensor, Stride]:
    """An equivalent convolution on the same memory, with more channels and a column stride of 1."""
    row_stride, column_stride = stride
    if column_stride == 1 or x.shape[3] % column_stride or weight.shape[3] % column_stride:
        return x, weight, stride
    channel_count = x.shape[1] * column_stride
    return _view_channels(x, channel_count), _view_channels(weight, channel_count), (row_stride, 1)


def _view_channels(images: Tensor, channel_count: int) -> Tensor:
    image_count, old_channel_count, height, width = images.shape
    row_length = width * old_channel_count
    return images.contiguous(memory_format=torch.channels_last).as_strided(
        (image_count, channel_count, height, row_length // channel_count),
        (height * row_length, 1, row_length, channel_count),
    )


class _Conv2dReLU(torch.autograd.Function):
    """Torch defines no gradient for the fused convolution."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: Stride) -> Tensor:
        output, ctx.stride = _compute_fused_convolution(x, weight, bias, stride), stride
        ctx.save_for_backward(x, weight, output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, output = ctx.saved_tensors
        gradient = torch.ops.aten.threshold_backward.default(gradient, output, 0)
        *operands, stride = _fold_columns_into_channels(x, weight, ctx.stride)
        geometry = stride, (0, 0), (1, 1), False, (0, 0), 1
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        uses_patches = needs_weight and _IS_AVX2 and x.dtype == torch.float32 and x.shape[1] >= 16
        mask = needs_input, needs_weight and not uses_patches, needs_bias and not uses_patches
        *operand_gradients, bias_gradient = torch.ops.aten.convolution_backward.default(
            gradient, *operands, weight.shape[:1], *geometry, mask
        )
        input_gradient, weight_gradient = (
            g if g is None else _view_channels(g, x.shape[1]) for g in operand_gradients
        )
        if uses_patches:
            weight_gradient, bias_gradient = _multiply_patches(gradient, x, weight, ctx.stride)
        return input_gradient, weight_gradient, bias_gradient, None


def _multiply_patches(
    gradient: Tensor, x: Tensor, weight: Tensor, stride: Stride
) -> tuple[Tensor, Tensor]:
    """The gradients of the weight and the bias, as one matrix product over the patches of `x`."""
    output_count, input_count, height, width = weight.shape
    patches = x.unfold(2, height, stride[0]).unfold(3, width, stride[1]).movedim(1, -1)
    rows = gradient.movedim(1, -1).reshape(-1, output_count)
    product = rows.T @ patches.reshape(len(rows), -1)
    return product.view(output_count, height, width, input_count).movedim(-1, 1), rows.sum(0)
