"""From stacked observations to feature vectors."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from qladder.agents.backends.bfloat16 import MixedPrecisionModule, scale_pixels
from qladder.agents.backends.distinct_patches import convolve_distinct_patches
from qladder.agents.errors import UserError
from qladder.agents.networks.layers import Conv2dReLU, LinearReLU, build_sequential
from qladder.agents.plugins import is_plugin

# (channels, kernel size, stride) of each convolution
_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
CONVOLUTIONS = {
    "nips": [(16, 8, 4), (32, 4, 2)],  # Mnih et al. (2013)
    "nature": _NATURE,  # Mnih et al. (2015)
    "nature_padded": _NATURE,  # Dopamine's, with SAME padding
    "data_efficient": [(32, 5, 5), (64, 5, 5)],  # van Hasselt, Hessel and Aslanides (2019)
    "compact": [(16, 8, 4), (32, 4, 2), (32, 3, 2)],  # ours: `nips`, then a fifth as many features
    "grid": [(16, 3, 1), (32, 3, 1)],  # Badia et al. (2020), the disco maze
}
# On a CPU, larger batches are split so that their activations fit in the cache.
MAX_CPU_CHUNK_ELEMENTS = 2**20


def build_torso_layers(
    name: str, hidden_size: int, layer_norm: bool, channel_count: int
) -> nn.Module:
    if name == "mlp":
        return build_sequential(LinearReLU(channel_count, hidden_size, layer_norm))
    layers = []
    for output_channels, kernel_size, stride in CONVOLUTIONS[name]:
        options = name == "nature_padded", layer_norm
        layers.append(Conv2dReLU(channel_count, output_channels, kernel_size, stride, *options))
        channel_count = output_channels
    return build_sequential(*layers)


def emphasise_motion(stacks: Tensor, gain: float) -> Tensor:
    """[..., stack]: keeps the newest frame, and replaces each other x_t by gain (x_{t+1} - x_t)."""
    identity = torch.eye(stacks.shape[-1], device=stacks.device)
    return stacks @ torch.cat([gain * identity.diff(), identity[:, -1:]], dim=1)


class Torso(MixedPrecisionModule):
    """[N, *shape, stack] -> [N, feature_count]. Scales uint8 to [0, 1].

    `build_layers(channel_count)` returns a module for [N, channels, H, W] or [N, channels].
    """

    def __init__(
        self,
        name: str,
        build_layers: Callable[[int], nn.Module],
        shape: tuple[int, ...],
        stack: int,
        motion_gain: float = 0.0,
    ) -> None:
        super().__init__()
        self.stack, self.motion_gain = stack, motion_gain
        self.is_custom = is_plugin(name)
        self.takes_images = name != "mlp" and len(shape) > 1
        self.layers = build_layers(math.prod(shape[2:] if self.takes_images else shape) * stack)
        self.eval()  # so that the probe changes no running statistics
        try:
            with torch.no_grad():
                self.feature_count = self._encode(torch.zeros(1, *shape, stack)).shape[1]
        except (RuntimeError, ValueError, IndexError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"network.torso={name} cannot take observations of shape {shape}: {cause}"
            ) from error
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: Tensor) -> Tensor:
        # Splitting would change the batch statistics of a custom torso.
        if self.is_custom or not frames.is_cpu or frames.numel() <= MAX_CPU_CHUNK_ELEMENTS:
            return self._encode(frames)
        chunk_size = max(1, MAX_CPU_CHUNK_ELEMENTS // frames[0].numel())
        return torch.cat([self._encode(chunk) for chunk in frames.split(chunk_size)])

    def _encode(self, frames: Tensor) -> Tensor:
        if self.is_custom:
            is_enabled, device = self.compute_dtype == torch.bfloat16, frames.device.type
            with torch.autocast(device, torch.bfloat16, is_enabled, cache_enabled=False):
                return self._apply_layers(self._convert_pixels(frames))
        if frames.is_cpu and frames.dtype == torch.uint8 and self._can_share_patches():
            layers: Any = self.layers
            images = frames.flatten(3)
            return convolve_distinct_patches(images, self._convert_pixels, layers).flatten(1)
        return self._apply_layers(self._convert_pixels(frames))

    def _convert_pixels(self, frames: Tensor) -> Tensor:
        """The last axis of `frames` holds whole stacks."""
        dtype = torch.float32 if self.is_custom else self.compute_dtype
        if not self.motion_gain:
            return scale_pixels(frames, dtype)
        stacks = scale_pixels(frames, torch.float32).unflatten(-1, (-1, self.stack))
        return emphasise_motion(stacks, self.motion_gain).flatten(-2).to(dtype)

    def _can_share_patches(self) -> bool:
        """A hook needs its layer's `forward` to run."""
        if not self.takes_images or self.compute_dtype != torch.float32:
            return False
        return all(
            type(layer) is Conv2dReLU
            and not (layer.same_padding or layer._forward_hooks or layer._forward_pre_hooks)
            for layer in self.layers.children()
        )

    def _apply_layers(self, x: Tensor) -> Tensor:
        if not self.takes_images:
            return self.layers(x.flatten(1))
        # Neither permutation copies: the memory is channels-last throughout.
        return self.layers(x.flatten(3).permute(0, 3, 1, 2)).movedim(1, -1).flatten(1)
