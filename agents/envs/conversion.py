"""Validation and conversion of the values that an external environment returns."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

FLOAT32_MAX = float(np.finfo(np.float32).max)


class InvalidValueError(ValueError):
    """The message names a value and its defect. The caller adds the environment's name."""


def format_value(value: object) -> str:
    return " ".join(reprlib.repr(value).split())


def convert_reward(value: Any) -> float:
    reward = _convert_scalar(value, "reward")
    if not abs(reward) <= FLOAT32_MAX:
        raise InvalidValueError(f"reward is {reward}, expected a finite number in float32's range")
    return reward


def convert_flag(value: Any, name: str) -> bool:
    if isinstance(value, bool):
        return value
    number = _convert_scalar(value, name)
    if np.isnan(number):
        raise InvalidValueError(f"{name} is nan, expected a boolean")
    return bool(number)


def _convert_scalar(value: Any, name: str) -> float:
    if isinstance(value, float):
        return float(value)
    array = _convert_array(value, name)
    if array.size != 1:
        raise InvalidValueError(f"{name} has shape {array.shape}, expected a scalar")
    return float(array.item())


def _convert_array(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # ragged lists; GPU or autograd tensors
        raise InvalidValueError(f"{name} is not convertible to an array ({error})") from error
    if array.dtype.kind not in "biuf":
        raise InvalidValueError(f"{name} is {format_value(value)}, expected a numeric value")
    return array


class ObservationConverter:
    """Converts observations to new arrays of `space`: uint8 in 0..255, or float32."""

    def __init__(self, source_space: spaces.Space) -> None:
        self.source_space = source_space
        _check_flattenable(source_space, "observation_space")
        self.flattens = not (isinstance(source_space, spaces.Box) and source_space.shape)
        box: Any = spaces.flatten_space(source_space) if self.flattens else source_space
        self.box = box
        # Networks divide uint8 by 255, so narrower bounds are stretched to 0..255.
        self.rescales = box.dtype == np.uint8 and (box.low.any() or (box.high < 255).any())
        if box.dtype == np.uint8:
            self.space: spaces.Box = spaces.Box(0, 255, box.shape, np.uint8)
            self.scale = 255 / np.maximum(box.high - box.low, 1)
        else:
            self.space = spaces.Box(-np.inf, np.inf, box.shape, np.float32)

    def convert(self, observation: Any) -> np.ndarray:
        _check_observation(self.source_space, observation, "observation")
        if self.flattens:
            observation = spaces.flatten(self.source_space, observation)
        if self.rescales:
            observation = np.rint((observation - self.box.low) * self.scale)
        return np.array(observation, self.space.dtype, order="C").reshape(self.space.shape)


def _iterate_subspaces(space: spaces.Space) -> Iterator[tuple[Any, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        yield from space.spaces.items()
    elif isinstance(space, spaces.Tuple):
        yield from enumerate(space.spaces)


def _check_flattenable(space: spaces.Space, name: str) -> None:
    for key, subspace in _iterate_subspaces(space):
        _check_flattenable(subspace, f"{name}[{key!r}]")
    try:
        is_flattenable = isinstance(spaces.flatten_space(space), spaces.Box)
    except (NotImplementedError, TypeError, ValueError):
        is_flattenable = False
    if not is_flattenable:
        raise InvalidValueError(
            f"{name} ({type(space).__name__}) cannot be flattened to an array. "
            "Remove or encode it in a wrapper, such as gymnasium's FilterObservation"
        )


def _check_observation(space: spaces.Space, value: Any, name: str) -> None:
    if isinstance(space, spaces.Box):
        _check_box_value(space, value, name)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in _iterate_subspaces(space):
            try:
                item = value[key]
            except (LookupError, TypeError):
                raise InvalidValueError(f"{name}[{key!r}] is missing") from None
            _check_observation(subspace, item, f"{name}[{key!r}]")
        if not isinstance(value, Mapping) and len(value) != len(space):
            raise InvalidValueError(f"{name} has {len(value)} items, expected {len(space)}")
    elif isinstance(space, spaces.Discrete):
        if _convert_array(value, name).dtype.kind == "f" or not (
            space.start <= _convert_scalar(value, name) < int(space.start) + int(space.n)
        ):
            raise InvalidValueError(f"{name} is {format_value(value)}, which is not in {space}")
    elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        array = _convert_array(value, name)
        if not (np.array_equal(array, array // 1) and space.contains(array.astype(space.dtype))):
            raise InvalidValueError(f"{name} is {format_value(value)}, which is not in {space}")


def _check_box_value(space: spaces.Box, value: Any, name: str) -> None:
    """Bounds are enforced for uint8 alone, where they determine the scale."""
    array = _convert_array(value, name)
    if array.shape != space.shape and not array.size == space.low.size == 1:
        raise InvalidValueError(f"{name} has shape {array.shape}, expected {space.shape}")
    if array.dtype.kind == "f" and not float(np.abs(array).max(initial=0)) <= FLOAT32_MAX:
        raise InvalidValueError(f"{name} contains NaN, infinity or a value beyond float32's range")
    if space.dtype == np.uint8:
        is_invalid = (array < space.low) | (array > space.high)
        if array.dtype.kind == "f":
            is_invalid |= array != np.rint(array)
        if is_invalid.any():
            raise InvalidValueError(
                f"{name} contains {array.ravel()[is_invalid.argmax()]}, "
                "expected integers within the bounds of its uint8 space"
            )
