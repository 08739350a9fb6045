"""The fused quantile loss against the plain one, in float64."""

import pytest
import torch

from qladder.agents.backends.quantile_loss import FusedQuantileHuberLoss
from qladder.agents.losses.distributional import compute_quantile_huber_loss


@pytest.mark.parametrize("scale", [0.1, 3])
@pytest.mark.parametrize(("quantile_count", "return_count"), [(1, 1), (7, 19), (200, 200)])
def test_losses_and_gradients(quantile_count, return_count, scale):
    torch.manual_seed(0)
    quantiles = (scale * torch.randn(quantile_count, 5)).T.requires_grad_()
    operands = quantiles, torch.rand(5, quantile_count), scale * torch.randn(5, return_count)
    losses = FusedQuantileHuberLoss.apply(*operands)
    expected_losses = compute_quantile_huber_loss(*(x.double() for x in operands)).float()
    torch.testing.assert_close(losses, expected_losses, rtol=1e-5, atol=1e-6)
    weights = torch.rand(5)
    gradients = (torch.autograd.grad(x @ weights, quantiles) for x in (losses, expected_losses))
    torch.testing.assert_close(*gradients)


def test_a_nan_reaches_the_loss():
    quantiles = torch.tensor([[0.0, torch.nan], [0, 0]])
    losses = FusedQuantileHuberLoss.apply(quantiles, torch.rand(2, 2), torch.ones(2, 2))
    assert losses.isnan().tolist() == [True, False]
