"""The interfaces of buffers and samplers. Either may also define `collect_metrics()`."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from qladder.agents.state import State
from qladder.agents.types import ActorStep, Batch


class Buffer(Protocol):
    def add_step(self, step: ActorStep) -> None:
        """Store one step of every environment."""

    def iterate_batches(self, frames: int) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yield indices and a batch for each update that is due. Called once for each step."""

    def update_priorities(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        """Called after each update if `replay.sampler` is not `uniform`."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Sampler(Protocol):
    size: int

    def add(self, count: int, priorities: np.ndarray | None = None) -> np.ndarray:
        """The indices at which to store `count` new windows."""

    def sample(
        self, batch_size: int, beta: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Indices, and their float32 importance-sampling weights."""

    def update(self, indices: np.ndarray, priorities: np.ndarray) -> None: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...
