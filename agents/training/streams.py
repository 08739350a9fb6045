"""Independent random streams of one seed. No two runs or environments share one."""

import zlib

import numpy as np

from qladder.agents.config import Config


def generator(config: Config, purpose: str, number: int = 0) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), number)
    return np.random.default_rng(np.random.SeedSequence(config.seed, spawn_key=key))


def sample_env_seeds(rng: np.random.Generator, count: int) -> list[int]:
    return rng.integers(2**31, size=count).tolist()
