"""Checkpoint state. A class lists the attributes that change during training in `saved`."""

from typing import Any

import numpy as np
import torch

State = dict[str, Any]


class Stateful:
    saved: tuple[str, ...] = ()

    def state_dict(self) -> State:
        """Nested dicts and lists of plain values and arrays. The arrays are not copies."""
        return {name: _export_value(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, _restore_value(getattr(self, name), state[name]))


def extend_array(saved: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """`saved`, followed by the rest of `initial` if that is longer."""
    if len(saved) == len(initial):
        return saved
    extended = initial.copy()
    extended[: len(saved)] = saved
    return extended


def _export_value(value: Any) -> Any:
    if isinstance(value, torch.nn.Module):
        return {name: _export_value(tensor) for name, tensor in value.state_dict().items()}
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, torch.Tensor):
        # NumPy has no bfloat16, and float32 represents it exactly.
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, tuple):
        return [_export_value(item) for item in value]
    return value


def _restore_value(current: Any, saved: Any) -> Any:
    """Restore in place, because other components and CUDA graphs refer to `current`."""
    if isinstance(current, torch.nn.Module):
        current.load_state_dict({name: torch.from_numpy(array) for name, array in saved.items()})
    elif hasattr(current, "load_state_dict"):
        current.load_state_dict(saved)
    elif isinstance(current, torch.Tensor):
        current.copy_(torch.from_numpy(saved))
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
    elif isinstance(current, tuple):
        for item, saved_item in zip(current, saved, strict=True):
            _restore_value(item, saved_item)
    elif isinstance(current, np.ndarray):
        current[...] = saved
    else:
        return saved
    return current
