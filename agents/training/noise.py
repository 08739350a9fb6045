"""Reproducible noise for networks that draw from torch's global generator."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np
import torch

from qladder.agents.config import Config
from qladder.agents.training.streams import generator

_GENERATOR_LOCK = threading.RLock()


def sample_seed(rng: np.random.Generator | None) -> int | None:
    """`rng` and the seed are None for an agent that draws no noise."""
    return None if rng is None else int(rng.integers(2**63))


@contextlib.contextmanager
def seed_global_generator(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch's global generator of `device` for one thread at a time, and then restore it."""
    torch_generator = torch.default_generator
    if device.type == "cuda":
        current_index = torch.cuda.current_device()  # also initialises the generators
        index = current_index if device.index is None else device.index
        torch_generator = torch.cuda.default_generators[index]
    with _GENERATOR_LOCK:
        state = torch_generator.get_state()
        torch_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch_generator.set_state(state)


@contextlib.contextmanager
def seed_initialisation(config: Config, device: torch.device) -> Iterator[None]:
    """Seed the CPU's and the device's generator from the run's seed, while networks are built."""
    seed = int(generator(config, "weights").integers(2**63))
    with seed_global_generator(torch.device("cpu"), seed), seed_global_generator(device, seed):
        yield


def seed_noise(device: torch.device, seed: int | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if seed is None else seed_global_generator(device, seed)
