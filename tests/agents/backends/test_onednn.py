"""Every CPU kernel against torch's plain layer, in float64."""

import pytest
import torch
import torch.nn.functional as F

from qladder.agents.backends import onednn
from qladder.agents.backends.onednn import (
    compute_conv2d_relu,
    compute_linear,
    fold_blocks_into_channels,
)

each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def assert_matches_reference(kernel, reference, *operands):
    operands = [tensor.detach().requires_grad_() for tensor in operands]
    exact = [tensor.detach().double().requires_grad_() for tensor in operands]
    with torch.no_grad():
        no_grad_output = kernel(*operands)
    output, expected_output = kernel(*operands), reference(*exact)
    # The square has zero slope at the ReLU's kink, where rounding may fall either way.
    gradients = torch.autograd.grad(output.square().sum(), operands)
    expected_gradients = torch.autograd.grad(expected_output.square().sum(), exact)
    tolerance = 1e-5 if operands[0].dtype == torch.float32 else 2e-2
    for actual, expected in zip(
        (no_grad_output, output, *gradients),
        (expected_output, expected_output, *expected_gradients),
        strict=True,
    ):
        assert actual.dtype == operands[0].dtype and actual.shape == expected.shape
        assert (actual - expected).abs().max() < tolerance * expected.abs().max()


@each_precision
@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize("row_count", [1, 8, 520])
@pytest.mark.parametrize("input_count", [30, 601])
@pytest.mark.parametrize("is_avx2", [False, True])
def test_linear(input_count, row_count, relu, dtype, is_avx2, monkeypatch):
    monkeypatch.setattr(onednn, "_IS_AVX2", is_avx2)
    torch.manual_seed(0)
    layer = torch.nn.Linear(input_count, 500).to(dtype)
    assert_matches_reference(
        lambda *operands: compute_linear(*operands, relu),
        lambda *operands: F.linear(*operands).relu() if relu else F.linear(*operands),
        torch.randn(row_count, input_count).to(dtype),
        *layer.parameters(),
    )


@each_precision
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "height", "width"),
    [(4, 8, 4, 84, 84), (1, 8, 4, 30, 44), (32, 4, 2, 20, 20), (3, 3, 1, 9, 7), (1, 4, 2, 8, 11)],
)
@pytest.mark.parametrize("is_avx2", [False, True])
def test_conv2d_relu(channels, kernel, stride, height, width, layout, dtype, is_avx2, monkeypatch):
    monkeypatch.setattr(onednn, "_IS_AVX2", is_avx2)
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(channels, 16, kernel, stride).to(dtype, memory_format=layout)
    assert_matches_reference(
        lambda *operands: compute_conv2d_relu(*operands, layer.stride),
        lambda *operands: F.conv2d(*operands, stride).relu(),
        torch.randn(3, channels, height, width).to(dtype, memory_format=layout),
        *layer.parameters(),
    )


@pytest.mark.parametrize(
    ("channel_count", "size", "expected_channel_count"), [(4, 84, 64), (1, 84, 16), (4, 86, 4)]
)
def test_folding_blocks_changes_no_output_or_gradient(channel_count, size, expected_channel_count):
    torch.manual_seed(0)
    x = torch.randn(2, size, size, channel_count, dtype=torch.float64).movedim(-1, 1)
    weight = torch.randn(3, channel_count, 8, 8, dtype=torch.float64, requires_grad=True)
    folded_x, folded_weight, stride = fold_blocks_into_channels(x, weight, (4, 4))
    assert folded_x.shape[1] == expected_channel_count
    assert folded_x.is_contiguous(memory_format=torch.channels_last)
    outputs = [F.conv2d(folded_x, folded_weight, None, stride), F.conv2d(x, weight, None, 4)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), weight) for y in outputs))
