"""Nested tuples of tensors as views of one byte buffer, so that one copy moves them all.

On the host, a leaf may be a NumPy array, which is cheaper to create and to copy.

This module holds every use of torch's private pytree API.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

_ALIGNMENT_BYTES = 256


def move_to_device(values: Any, device: torch.device | str) -> Any:
    """Move each tensor in nested tuples, lists and dicts."""
    return pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device), values)


def convert_to_tensors(values: Any) -> Any:
    """Tensors that share the memory of the arrays in nested tuples."""
    if isinstance(values, tuple):
        return tuple.__new__(type(values), map(convert_to_tensors, values))
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values


def list_leaves(values: tuple[Any, ...]) -> list[Any]:
    """The leaves of nested tuples, faster than pytree finds them."""
    leaves: list[Any] = []
    for value in values:
        leaves += list_leaves(value) if isinstance(value, tuple) else (value,)
    return leaves


def _compute_offsets(templates: tuple[Any, ...]) -> list[int]:
    sizes = (tensor.nbytes for tensor in list_leaves(templates))
    return [0, *accumulate(-(-size // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES for size in sizes)]


def compute_packed_size(templates: tuple[Any, ...]) -> int:
    return _compute_offsets(templates)[-1]


def view_packed(buffer: Tensor, templates: tuple[Any, ...]) -> tuple[Any, ...]:
    """Views of the uint8 `buffer` with the structure, shapes and dtypes of `templates`."""
    offsets = iter(_compute_offsets(templates))

    def view_next(template: Tensor) -> Tensor:
        offset = next(offsets)
        return buffer[offset : offset + template.nbytes].view(template.dtype).view(template.shape)

    return pytree.tree_map(view_next, convert_to_tensors(templates))


class PackedWriter:
    """Copies values that match `templates` into a CPU buffer."""

    def __init__(self, buffer: Tensor, templates: tuple[Any, ...]) -> None:
        self.arrays = [view.numpy() for view in list_leaves(view_packed(buffer, templates))]

    def write(self, values: tuple[Any, ...]) -> None:
        for array, leaf in zip(self.arrays, list_leaves(values), strict=True):
            array[...] = leaf if isinstance(leaf, np.ndarray) else leaf.numpy()
