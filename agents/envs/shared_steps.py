"""Shared memory in which environment workers write their steps, so that no frame is pickled."""

from collections.abc import Sequence
from multiprocessing.shared_memory import SharedMemory

import numpy as np

from qladder.agents.envs.resumable import Resumable
from qladder.agents.envs.shard import step_envs
from qladder.agents.types import Spaces, Step


class SharedSteps:
    """One `Step` of `env_count` environments. A pickled copy maps the same memory."""

    def __init__(self, spaces: Spaces, env_count: int) -> None:
        formats = (spaces.dtype, spaces.shape), np.float64, bool, bool, bool
        self.dtype = np.dtype(list(zip(Step._fields, formats, strict=True)), align=True)
        self.env_count = env_count
        self.memory = SharedMemory(create=True, size=env_count * self.dtype.itemsize)

    def write_step(self, step: Step, first_env: int) -> None:
        rows = self._view_rows()[first_env : first_env + len(step.rewards)]
        for name, values in zip(Step._fields, step, strict=True):
            rows[name] = values

    def read_step(self) -> Step:
        rows = self._view_rows()
        return Step._make(rows[name].copy() for name in Step._fields)

    def _view_rows(self) -> np.ndarray:
        """Not kept, because the memory cannot be closed while a view exists."""
        return np.ndarray(self.env_count, self.dtype, self.memory.buf)


_destination: tuple[SharedSteps, int]  # in a worker: the memory, and its first environment


def attach_envs(_: list[Resumable], destinations: Sequence[tuple[SharedSteps, int]]) -> list[None]:
    global _destination
    _destination = destinations[0]
    return []


def step_attached_envs(envs: list[Resumable], actions: Sequence[int]) -> dict[int, np.ndarray]:
    """Like `step_envs`, but returns only the reset observations."""
    step, reset_observations = step_envs(envs, actions)
    shared_steps, first_env = _destination
    shared_steps.write_step(step, first_env)
    return reset_observations
