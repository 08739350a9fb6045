"""bfloat16 computation behind float32 modules.

Parameters are always float32. A built-in layer computes with bfloat16 copies of its parameters,
which receive the gradients and are refreshed whenever the parameters change.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numba.extending import register_jitable
from torch import Tensor, nn


class MixedPrecisionModule(nn.Module):
    """A module that can compute in `compute_dtype`."""

    compute_dtype = torch.float32
    parameter_copies: dict[str, Tensor]

    def get_operand(self, name: str) -> Tensor:
        """The parameter `name`, in `compute_dtype`."""
        if self.compute_dtype == torch.float32:
            return getattr(self, name)
        return self.parameter_copies[name]


def enable_bfloat16(network: nn.Module) -> None:
    """Call once `network` is on its device, and before its optimiser is built."""
    for module in network.modules():
        if isinstance(module, MixedPrecisionModule):
            module.compute_dtype = torch.bfloat16
            module.parameter_copies = {
                name: parameter.detach().bfloat16().requires_grad_(parameter.requires_grad)
                for name, parameter in module.named_parameters(recurse=False)
            }


def find_parameter_copies(network: nn.Module) -> dict[Tensor, Tensor]:
    """The bfloat16 copy of each parameter that has one."""
    return {
        module.get_parameter(name): copy
        for module in network.modules()
        for name, copy in getattr(module, "parameter_copies", {}).items()
    }


class CopyRefresher:
    """Keeps a network's bfloat16 copies equal to its parameters."""

    def __init__(self, network: nn.Module) -> None:
        self.copies = find_parameter_copies(network)
        self.version = self._get_version()

    @torch.no_grad()
    def refresh(self) -> None:
        for parameter, copy in self.copies.items():
            copy.copy_(parameter)
        self.version = self._get_version()

    def refresh_if_modified(self) -> None:
        """Detects any in-place edit, except one through `.data`."""
        if self.copies and self.version != self._get_version():
            self.refresh()

    def _get_version(self) -> int:
        return sum([parameter._version for parameter in self.copies])


# Numba has no bfloat16 type, so kernels see the upper 16 bits of a float32 as uint16.


def view_as_array(tensor: Tensor) -> np.ndarray:
    """The same memory, with bfloat16 as uint16."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def view_as_bfloat16(bits: np.ndarray) -> Tensor:
    return torch.from_numpy(bits).view(torch.bfloat16)


@register_jitable
def bfloat16_to_float32(bits: Any) -> Any:
    return np.uint32(np.uint32(bits) << 16).view(np.float32)


@register_jitable
def float32_to_bfloat16(value: Any) -> Any:
    """Round to nearest, ties to even, as torch does."""
    bits = np.float32(value).view(np.uint32)
    return np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16


@njit(cache=True)
def _scale_pixels_to_bfloat16(frames: np.ndarray) -> np.ndarray:
    pixels, bits = frames.ravel(), np.empty(frames.size, np.uint16)
    for i in range(len(pixels)):
        bits[i] = float32_to_bfloat16(np.float32(pixels[i]) * np.float32(1 / 255))
    return bits.reshape(frames.shape)


def scale_pixels(frames: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert `frames` to `dtype`, scaling uint8 to [0, 1]."""
    if frames.dtype != torch.uint8:
        return frames.to(dtype)
    if dtype == torch.bfloat16 and frames.is_cpu:  # one pass, where torch takes three
        return view_as_bfloat16(_scale_pixels_to_bfloat16(frames.contiguous().numpy()))
    return frames.to(dtype).mul_(1 / 255)
