"""Target updates. Each is called after every update, with gradients disabled."""

from collections.abc import Callable

from torch import nn

TargetUpdate = Callable[[nn.Module, nn.Module, int], None]


def copy_periodically(
    online: nn.Module, target: nn.Module, update_count: int, *, period_updates: int
) -> None:
    if update_count % period_updates == 0:
        target.load_state_dict(online.state_dict())


def apply_polyak_average(
    online: nn.Module, target: nn.Module, update_count: int, *, rate: float
) -> None:
    """target <- (1 - rate) target + rate online. Buffers, such as batch statistics, are copied."""
    for target_parameter, parameter in zip(target.parameters(), online.parameters(), strict=True):
        target_parameter.lerp_(parameter, rate)
    for target_buffer, buffer in zip(target.buffers(), online.buffers(), strict=True):
        target_buffer.copy_(buffer)
