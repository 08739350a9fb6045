"""The quantile Huber loss and its gradient in one pass on a CPU, with no [B, M, M] temporaries."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor


class FusedQuantileHuberLoss(torch.autograd.Function):
    """`compute_quantile_huber_loss`, differentiable in `quantiles` only."""

    @staticmethod
    def forward(ctx: Any, quantiles: Tensor, fractions: Tensor, returns: Tensor) -> Tensor:
        arrays = (x.detach().contiguous().numpy() for x in (quantiles, fractions, returns))
        losses, ctx.gradients = map(torch.from_numpy, _compute_losses_and_gradients(*arrays))
        return losses

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[:, None] * ctx.gradients, None, None


@njit(cache=True, fastmath={"reassoc", "contract"})
def _compute_losses_and_gradients(
    quantiles: np.ndarray, fractions: np.ndarray, returns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    losses, gradients = np.zeros(len(quantiles), np.float32), np.empty_like(quantiles)
    one, half, return_count = np.float32(1), np.float32(0.5), returns.shape[1]
    for sample, i in np.ndindex(quantiles.shape):
        quantile, tau = quantiles[sample, i], fractions[sample, i]
        loss = gradient = np.float32(0)
        for j in range(return_count):
            error = returns[sample, j] - quantile
            clipped_error = one if error > one else -one if error < -one else error
            slope = clipped_error * (one - tau if error < 0 else tau)
            loss += slope * (error - half * clipped_error)
            gradient -= slope
        losses[sample] += loss / return_count
        gradients[sample, i] = gradient / return_count
    return losses, gradients
