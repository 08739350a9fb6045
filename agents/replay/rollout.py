"""PQN's buffer: one on-policy rollout, trained for a few epochs and then discarded."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from qladder.agents.config import Config
from qladder.agents.exploration.arms import build_arm_table
from qladder.agents.losses.targets import compute_lambda_returns
from qladder.agents.replay.frames import append_to_stacks
from qladder.agents.state import Stateful
from qladder.agents.types import STEP_DTYPE, ActorStep, Batch, NetworkInput, Spaces, Transitions


class RolloutBuffer(Stateful):
    """A sample is one observation, with its lambda-return as the reward and a discount of 0."""

    saved = ("length", "frame_stacks", "records", "next_values", "rng")

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        rng: np.random.Generator,
        compute_q_values: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """`compute_q_values` maps frame stacks [E, *shape, stack] to Q-values [E, A]."""
        self.config, self.rng, self.compute_q_values = config, rng, compute_q_values
        shape = config.learner.every_steps // config.envs, config.envs
        self.length = 0
        self.frame_stacks = np.zeros((*shape, *spaces.shape, config.network.stack), spaces.dtype)
        self.records = np.zeros(shape, STEP_DTYPE)
        self.next_values = np.zeros(shape, np.float32)  # max_a Q(s_{t+1}, a)

    def add_step(self, step: ActorStep) -> None:
        t, records = self.length, step.records
        self.frame_stacks[t], self.records[t] = step.frame_stacks, records
        self.length += 1
        if t:
            continues = ~self.records["ended"][t - 1]
            self.next_values[t - 1, continues] = step.q_values[continues, 0].max(-1)
        # The actor never evaluates a truncated episode's last frame, and evaluates the frame after
        # the rollout only with updated weights.
        if self.length == len(self.records) or (records["ended"] & records["nonterminal"]).any():
            next_stacks = append_to_stacks(step.frame_stacks, step.next_frames)
            self.next_values[t] = self.compute_q_values(next_stacks).max(-1)

    def iterate_batches(self, frames: int) -> Iterator[tuple[np.ndarray, Batch]]:
        if self.length < len(self.records):
            return
        self.length, learner = 0, self.config.learner
        returns = self.compute_returns().ravel()
        for _ in range(learner.epochs):
            for indices in self.rng.permutation(len(returns)).reshape(-1, learner.batch):
                yield indices, self._build_batch(indices, returns[indices])

    def update_priorities(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        """Rollouts are sampled uniformly."""

    def compute_returns(self) -> np.ndarray:
        """The lambda-returns [T, E], from the Q-values of the weights that acted."""
        records, is_last = self.records, self.records["ended"].copy()
        is_last[-1] = True
        discounts = build_arm_table(self.config)[0, 1] * records["nonterminal"]
        arrays = records["rewards"][..., 0].copy(), discounts, self.next_values, is_last
        r_t, discount_t, v_t, is_last_t = map(torch.from_numpy, arrays)
        lambda_ = self.config.target.q_lambda
        return compute_lambda_returns(r_t, discount_t, v_t, is_last_t, lambda_).numpy()

    def _build_batch(self, indices: np.ndarray, returns: np.ndarray) -> Batch:
        size, records = len(indices), self.records.ravel()[indices]
        stacks = self.frame_stacks.reshape(-1, *self.frame_stacks.shape[2:])[indices]
        zeros, no_index = torch.zeros(1, size), torch.zeros(1, size, dtype=torch.int64)
        frames = torch.from_numpy(stacks)[None]
        transitions = Transitions(
            actions=torch.from_numpy(records["action"].astype(np.int64))[None],
            rewards=torch.stack([torch.from_numpy(returns)[None], zeros], dim=-1),
            discounts=zeros,
            behavior_probabilities=torch.from_numpy(records["behavior_probability"].copy())[None],
            valid=torch.ones(1, size, dtype=torch.bool),
            betas=zeros[0],
        )
        return Batch(
            NetworkInput(frames, no_index, torch.zeros(1, size, 2), no_index),
            torch.zeros(size, *self.config.network.state_shape),
            torch.from_numpy(records["episode_step"] == 0),
            transitions,
            torch.ones(size),
        )
