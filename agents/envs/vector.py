"""Environments stepped synchronously, in this process or in workers, with the same results."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from qladder.agents.envs.shard import (
    IDLE,
    EnvFactory,
    Operation,
    Shard,
    WorkerShard,
    load_envs,
    reset_envs,
    save_envs,
    step_envs,
)
from qladder.agents.envs.shared_steps import SharedSteps, attach_envs, step_attached_envs
from qladder.agents.types import Spaces, Step

__all__ = ["IDLE", "VectorEnv"]


class VectorEnv:
    """`observations` are the frames to act on. Workers step between `send` and `receive`."""

    def __init__(self, make: EnvFactory, seeds: Sequence[int], workers: int = 0) -> None:
        self.count = len(seeds)
        self.local = None if workers else Shard(make, self.count)
        shard_count = min(workers, self.count) or 1
        boundaries = [self.count * index // shard_count for index in range(shard_count + 1)]
        self.shards: list[tuple[Shard | WorkerShard, slice]] = []
        with contextlib.ExitStack() as stack:
            for start, stop in itertools.pairwise(boundaries):
                shard = self.local or WorkerShard(make, stop - start)
                stack.callback(shard.close)
                self.shards.append((shard, slice(start, stop)))
            self.reset(seeds)
            if workers:
                self.shared_steps = shared_steps = SharedSteps(self.spaces, self.count)
                stack.callback(shared_steps.memory.close)
                try:
                    self._call(attach_envs, [(shared_steps, env) for env in range(self.count)])
                finally:
                    shared_steps.memory.unlink()  # it is freed when the last process exits
            self.exit_stack = stack.pop_all()

    def reset(self, seeds: Sequence[int]) -> None:
        observations, action_counts = zip(*self._call(reset_envs, seeds), strict=True)
        self.observations = np.stack(observations)
        self.spaces = Spaces(self.observations.shape[1:], self.observations.dtype, action_counts[0])

    def send(self, actions: np.ndarray) -> None:
        self._send_request(step_envs if self.local else step_attached_envs, actions.tolist())

    def receive(self) -> Step:
        if self.local:
            step, *resets = self.local.receive()
        else:
            resets = [shard.receive() for shard, _ in self.shards]
            step = self.shared_steps.read_step()
        self.observations = step.observations
        if any(resets):
            self.observations = step.observations.copy()
            for (_, env_slice), observations in zip(self.shards, resets, strict=True):
                for index, observation in observations.items():
                    self.observations[env_slice.start + index] = observation
        return step

    def state_dict(self) -> dict[str, Any]:
        return {"envs": self._call(save_envs, [None] * self.count)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.observations = np.stack(self._call(load_envs, state["envs"]))

    def close(self) -> None:
        """Closes every environment, and waits for the workers to exit."""
        for shard, _ in self.shards:
            if isinstance(shard, WorkerShard):
                shard.connection.close()  # so that the workers exit in parallel
        self.exit_stack.close()

    def _call(self, operation: Operation, arguments: Sequence[Any]) -> list[Any]:
        self._send_request(operation, arguments)
        return [result for shard, _ in self.shards for result in shard.receive()]

    def _send_request(self, operation: Operation, arguments: Sequence[Any]) -> None:
        for shard, env_slice in self.shards:
            shard.send(operation, arguments[env_slice])
