"""The values that components exchange.

Shapes: T time steps, B batch size, E environments, A actions, K networks (2 in Agent57, else 1).
Torch is imported for type checking only, so emulator processes do not load it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qladder.agents.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

# One step of one environment. Checkpoints depend on the order of the fields.
STEP_DTYPE = np.dtype(
    [
        ("episode_step", np.int32),  # 0 at the start of an episode
        ("action", np.int16),
        ("arm", np.int16),
        ("rewards", np.float32, 2),  # extrinsic (after any clipping) and intrinsic
        ("behavior_probability", np.float32),
        ("nonterminal", np.bool_),  # False on termination (discount 0); true on truncation
        ("ended", np.bool_),
    ],
    align=True,
)


class Spaces(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    actions: int


class Step(NamedTuple):
    """The result of one action in each environment. One that ended has already been reset."""

    observations: np.ndarray  # the true next frames, never those after a reset
    rewards: np.ndarray  # unclipped
    terminated: np.ndarray
    truncated: np.ndarray
    life_lost: np.ndarray

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated


class ActorStep(NamedTuple):
    """What a buffer receives at each step. Nothing modifies the arrays afterwards."""

    frames: np.ndarray  # [E, *shape]: those that were acted on
    frame_stacks: np.ndarray  # [E, *shape, stack], newest last
    records: np.ndarray  # [E] of STEP_DTYPE
    next_frames: np.ndarray  # [E, *shape]
    recurrent_states: np.ndarray  # [E, *state_shape], before this step
    q_values: np.ndarray  # [E, K, A]; current only for sequences and rollouts


class NetworkInput(NamedTuple):
    frames: Tensor  # [T, B, *shape, stack], newest last
    previous_action: Tensor  # [T, B]; -1 at the start of an episode
    previous_rewards: Tensor  # [T, B, 2]: extrinsic, intrinsic
    arm: Tensor  # [T, B]

    def slice_time(self, start: int | None, stop: int | None) -> NetworkInput:
        return NetworkInput(*(field[start:stop] for field in self))


class NetworkOutput(NamedTuple):
    """Acting reads only `q_values`. M is the number of atoms or quantiles."""

    q_values: Tensor  # [B, A]
    logits: Tensor | None = None  # [B, M, A]
    atoms: Tensor | None = None  # [M], evenly spaced
    quantiles: Tensor | None = None  # [B, M, A]
    fractions: Tensor | None = None  # [B, M]: the tau of each quantile


class Transitions(NamedTuple):
    """T steps of B windows. A window ends with its episode, and is then padded."""

    actions: Tensor  # [T, B]
    rewards: Tensor  # [T, B, 2]: extrinsic, intrinsic
    discounts: Tensor  # [T, B]; 0 on termination
    behavior_probabilities: Tensor  # [T, B]
    valid: Tensor  # [T, B]; false on padding
    betas: Tensor  # [B]: the weight of the intrinsic reward


class Batch(NamedTuple):
    """For sequences, `inputs` holds the burn-in and then all T + 1 observations. Otherwise it
    holds the first observation and the one to bootstrap from, and the properties describe the
    window as one n-step transition."""

    inputs: NetworkInput
    recurrent_state: Tensor  # [B, *state_shape]: the actor's, at the start of the burn-in
    is_episode_start: Tensor  # [B]; such a window has no burn-in
    transitions: Transitions
    weights: Tensor  # [B]: importance-sampling weights

    @property
    def observations(self) -> Tensor:
        """[B, *shape, stack]"""
        if len(self.inputs.frames) > 2:
            raise UserError("This batch holds sequences: use networks.online.unroll_batch(batch).")
        return self.inputs.frames[0]

    @property
    def next_observations(self) -> Tensor:
        """[B, *shape, stack], n steps later or at the end of the episode."""
        return self.inputs.frames[-1]

    @property
    def actions(self) -> Tensor:
        """[B]"""
        return self.transitions.actions[0]

    @property
    def rewards(self) -> Tensor:
        """[B]: the discounted sum of the window's extrinsic rewards."""
        rewards = self.transitions.rewards[..., 0].where(self.transitions.valid, 0)
        return rewards[0] + (self._compute_cumulative_discounts()[:-1] * rewards[1:]).sum(0)

    @property
    def discounts(self) -> Tensor:
        """[B]: the factor on the value of `next_observations`. It is gamma^n, or 0 if terminal."""
        return self._compute_cumulative_discounts()[-1]

    def drop_trailing_padding(self) -> Batch:
        """For sequences: without the time steps at which every window has ended."""
        *fields, betas = self.transitions
        drop_count = int((~self.transitions.valid.any(1)).sum())
        if not drop_count:
            return self
        transitions = Transitions._make([*(field[:-drop_count] for field in fields), betas])
        return self._replace(inputs=self.inputs.slice_time(0, -drop_count), transitions=transitions)

    def _compute_cumulative_discounts(self) -> Tensor:
        return self.transitions.discounts.where(self.transitions.valid, 1).cumprod(0)


class LossOutput(NamedTuple):
    losses: Tensor  # [B], before importance weights and the reduction over the batch
    priorities: Tensor | None = None  # [B]; by default, the absolute losses
    metrics: Mapping[str, Tensor] = {}  # the mean of each is logged
