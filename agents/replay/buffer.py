"""The replay buffer. A transition is a short window of stored steps, a sequence a long one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor

from qladder.agents.backends.device_tiles import BATCH_TILE_COUNT, EncodedFrames
from qladder.agents.backends.packing import convert_to_tensors
from qladder.agents.config import Config
from qladder.agents.exploration.arms import build_arm_table
from qladder.agents.metrics import collect_component_metrics
from qladder.agents.plugins import is_plugin
from qladder.agents.replay.frames import FrameStore
from qladder.agents.replay.memory import estimate_segment_count
from qladder.agents.replay.protocol import Sampler
from qladder.agents.replay.tiles import SEGMENT_TILE_COUNT
from qladder.agents.replay.windows import (
    WINDOW_DTYPE,
    gather_inputs,
    gather_transitions,
    store_step,
)
from qladder.agents.state import State, Stateful, extend_array
from qladder.agents.types import STEP_DTYPE, ActorStep, Batch, NetworkInput, Spaces, Transitions

# Storing a few steps at once is faster, because emulation evicts the code from the CPU cache.
MAX_PENDING_STEP_COUNT = 8
_BUDGETED_ARRAYS = ("records", "windows")
# From windows and the actor's Q-values [T + 1, B, K, A] to initial priorities [B].
PriorityFunction = Callable[[Transitions, Tensor], Tensor]
# Stores tiles [N, TILE_WORDS] on the device, at consecutive indices from the first argument.
TileUploader = Callable[[int, np.ndarray], None]


def get_window_capacity(config: Config) -> int:
    """Every episode starts a window, however short it is, but no step starts two."""
    capacity = config.replay.capacity_steps // config.replay.stride
    # A user's sampler could not load its state into a larger budget's capacity.
    return capacity if is_plugin(config.replay.sampler) else min(capacity, config.replay_steps)


class ReplayBuffer(Stateful):
    """A window starts at every `stride`-th step of an episode, and is inserted once complete.

    The newest capacity / stride windows are kept. They span at most the capacity plus one
    window, so the steps of an inserted window are never overwritten.

    With `upload_tiles`, batches hold arrays and `EncodedFrames`, for a learner on another device.
    """

    saved = (
        *("frames", "records", "windows", "window_states", "sampler", "rng"),
        *("pending_states", "q_history", "steps_since_update"),
    )

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        rng: np.random.Generator,
        sampler: Sampler,
        compute_priorities: PriorityFunction | None = None,
        upload_tiles: TileUploader | None = None,
    ) -> None:
        self.config, self.rng, self.sampler = config, rng, sampler
        self.compute_priorities, self.upload_tiles = compute_priorities, upload_tiles
        self.window_length, self.stride = config.window_steps, config.replay.stride
        self.stack, self.burn_in_steps = config.network.stack, config.replay.burn_in_steps
        self.arm_table = build_arm_table(config)
        # The offset of each observation in a batch from its window's start.
        self.offsets = np.array([0, self.window_length])
        if config.on_sequences:
            self.offsets = np.arange(-self.burn_in_steps, self.window_length + 1)
        self.steps_since_update = 0
        self.pending_steps: list[ActorStep] = []

        margin_steps = self.stack + self.burn_in_steps + self.window_length + 2 * self.stride + 1
        self.ring_length = config.replay_steps // config.envs + margin_steps
        segment_count = 2 * estimate_segment_count(config)  # growing would copy the pool
        self.frames = FrameStore(spaces, config.envs, self.ring_length, segment_count)
        self.records = np.zeros((self.ring_length, config.envs), STEP_DTYPE)
        self.windows = np.zeros(get_window_capacity(config), WINDOW_DTYPE)
        self.new_windows = np.zeros(config.envs * (self.window_length + 1), WINDOW_DTYPE)

        self.state_shape = config.network.state_shape
        self.window_states: dict[int, bytes] = {}
        pending_count = (self.burn_in_steps + self.window_length) // self.stride + 2
        self.pending_states = np.zeros((pending_count, config.envs, *self.state_shape), np.float32)
        history_length = self.window_length + 1 if compute_priorities else 0
        q_shape = config.envs, config.network.network_count, spaces.actions
        self.q_history = np.zeros((history_length, *q_shape), np.float32)

    def __len__(self) -> int:
        self.store_pending_steps()
        return self.sampler.size

    def add_step(self, step: ActorStep) -> None:
        """Deferred to `iterate_batches`, which runs while the emulator workers take their step."""
        if len(self.pending_steps) * self.config.envs >= MAX_PENDING_STEP_COUNT:
            self.store_pending_steps()
        self.pending_steps.append(step)

    def store_pending_steps(self) -> None:
        for step in self.pending_steps:
            self._store_step(step)
        self.pending_steps.clear()

    def _store_step(self, step: ActorStep) -> None:
        time, records = self.frames.time, step.records
        self.frames.append(step.frames)
        for env in records["ended"].nonzero()[0].tolist():
            self.frames.add_terminal_frame(env, step.next_frames[env])
        if self.pending_states.size:
            window, offset = np.divmod(records["episode_step"] + self.burn_in_steps, self.stride)
            envs = np.flatnonzero(offset == 0)
            positions = window[envs] % len(self.pending_states)
            self.pending_states[positions, envs] = step.recurrent_states[envs]
        if self.compute_priorities:
            self.q_history[time % len(self.q_history)] = step.q_values
        window_options = self.window_length, self.stride, self.new_windows
        if window_count := store_step(self.records, records, time, *window_options):
            self._insert_windows(self.new_windows[:window_count], time)

    def iterate_batches(self, frames: int) -> Iterator[tuple[np.ndarray, Batch]]:
        config, replay = self.config, self.config.replay
        if config.envs >= MAX_PENDING_STEP_COUNT:
            self.store_pending_steps()
        batch_size = config.learner.batch
        if frames < replay.start_frames or (
            self.sampler.size < batch_size and len(self) < batch_size
        ):
            return
        update_count, self.steps_since_update = divmod(
            self.steps_since_update + config.envs, config.learner.every_steps
        )
        for _ in range(update_count):
            self.store_pending_steps()
            progress = min(1.0, frames / config.schedule_frames)
            beta = replay.beta_start + progress * (replay.beta_final - replay.beta_start)
            indices, weights = self.sampler.sample(batch_size, beta, self.rng)
            yield indices, self.build_batch(indices, weights)

    def update_priorities(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        self.store_pending_steps()
        self.sampler.update(indices, priorities)

    def collect_metrics(self) -> dict[str, float]:
        self.store_pending_steps()
        return collect_component_metrics([self.sampler])

    def build_batch(self, indices: np.ndarray, weights: np.ndarray) -> Batch:
        windows, is_clamped = self.windows.take(indices), not self.config.on_sequences
        tile_indices, *inputs, is_episode_start, terminal_rows = gather_inputs(
            self.records, self.frames.codes, windows, self.offsets, self.stack, is_clamped
        )
        if len(samples := (terminal_rows >= 0).nonzero()[0]):
            terminal = windows.take(samples)
            last_times = terminal["start"] + terminal["length"] - 1
            tile_indices[terminal_rows[samples], samples, -1] = (
                self.frames.get_terminal_tile_indices(terminal["env"], last_times)
            )
        fields = (
            NetworkInput(self._build_frames(tile_indices), *inputs),
            self._gather_states(indices),
            is_episode_start,
            self._gather_transitions(windows),
            weights,
        )
        return Batch._make(fields if self.upload_tiles else convert_to_tensors(fields))

    def state_dict(self) -> State:
        self.store_pending_steps()
        return super().state_dict()

    def load_state_dict(self, state: State) -> None:
        """`state` may be from a smaller budget, whose arrays are shorter and never wrapped."""
        self.pending_steps.clear()
        arrays = {name: extend_array(state[name], getattr(self, name)) for name in _BUDGETED_ARRAYS}
        super().load_state_dict(state | arrays)

    def _build_frames(self, tile_indices: np.ndarray) -> Any:
        pool = self.frames.pool
        if not self.upload_tiles:
            return pool.decode_stacks(tile_indices)
        included_tiles = 0, pool.tiles[0, :0]
        for start, tiles in pool.take_new_tiles():
            # A segment's first tile may need a larger pool, which no graph can allocate.
            if len(tiles) > BATCH_TILE_COUNT or start % SEGMENT_TILE_COUNT == 0:
                self.upload_tiles(start, tiles)
            else:  # only the segment that was current at the last batch
                included_tiles = start, tiles
        return EncodedFrames.create(tile_indices, *included_tiles)

    def _insert_windows(self, windows: np.ndarray, time: int) -> None:
        priorities = None
        if self.compute_priorities:
            start, env = windows["start"], windows["env"]
            # The actor computes no Q-values for a terminal frame, so the previous ones are used.
            times = np.minimum(start + np.arange(self.window_length + 1)[:, None], time)
            q = self.q_history[times % len(self.q_history), env]
            arguments = convert_to_tensors((self._gather_transitions(windows), q))
            priorities = self.compute_priorities(*arguments).numpy()
        indices = self.sampler.add(len(windows), priorities)
        self.windows.put(indices, windows)
        if self.pending_states.size:
            start, env = windows["start"], windows["env"]
            steps = self.records["episode_step"][start % self.ring_length, env]
            states = self.pending_states[steps // self.stride % len(self.pending_states), env]
            states[steps == 0] = 0
            serialized = map(np.ndarray.tobytes, states)
            self.window_states.update(zip(indices.tolist(), serialized, strict=True))

    def _gather_states(self, indices: np.ndarray) -> np.ndarray:
        if not self.window_states:
            return np.zeros((len(indices), *self.state_shape), np.float32)
        joined = bytearray().join(self.window_states[index] for index in indices.tolist())
        return np.frombuffer(joined, np.float32).reshape(len(indices), *self.state_shape)

    def _gather_transitions(self, windows: np.ndarray) -> Transitions:
        """Of arrays."""
        fields = gather_transitions(self.records, windows, self.window_length, self.arm_table)
        return Transitions._make(fields)
