"""The host side's share of the bare emulator's rate, with a stub device that answers at once."""

import pickle
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.contenders import QladderTrainer
from benchmarks.interfaces import Row
from qladder.agents.backends.cuda_graph import Outputs
from qladder.agents.backends.packing import PackedWriter, compute_packed_size
from qladder.agents.config import Config
from qladder.agents.envs.atari import AtariEnv
from qladder.agents.types import Batch, NetworkInput

STEP_COUNT, ROUND_COUNT = 1000, 7
RECURRENT_WORKER_COUNT = 15
RECURRENT_ROUND_STEPS = 12_800  # one update of agent57, and two of r2d2


class StubDevice:
    """Replaces the acting policy, the learner and the intrinsic reward.

    It pays for copying each call's arguments, as the real ones do.
    """

    def __init__(self, config: Config, action_count: int) -> None:
        shape = 97, config.envs, config.network.network_count, action_count
        self.q_values = np.random.default_rng(0).standard_normal(shape, np.float32)
        self.priorities = np.linspace(0.1, 1, config.learner.batch, dtype=np.float32)
        self.rewards = np.zeros(config.envs, np.float32)
        self.writers: dict[type, PackedWriter] = {}
        self.call_count = 0

    def launch(self, *arguments: Any, **options: Any) -> "StubDevice":
        if (kind := type(arguments[0])) not in self.writers:
            buffer = torch.empty(compute_packed_size(arguments), dtype=torch.uint8)
            self.writers[kind] = PackedWriter(buffer, arguments)
        self.writers[kind].write(arguments)
        self.call_count += 1
        if kind is Batch:
            self.outputs = {"loss": self.rewards[0], "priorities": self.priorities}
        elif kind is NetworkInput:
            state = arguments[1].copy()
            self.outputs = {"q_values": self.q_values[self.call_count % 97], "state": state}
        else:
            self.outputs = {"rewards": self.rewards}
        return self

    def fetch(self) -> Outputs:
        return self.outputs

    def store_tiles(self, start: int, tiles: np.ndarray) -> None:
        pickle.dumps(tiles)

    def start_episodes(self, *arguments: Any) -> None:
        """There is no episodic memory to clear."""

    def measure_dormant_share(self, *arguments: Any) -> None:
        """There is no network to measure."""


def build_stubbed_trainer(preset: str, game: str, worker_count: int = 0) -> QladderTrainer:
    trainer = QladderTrainer(preset, game, worker_count=worker_count)
    agent: Any = trainer.loop.agent
    stub = StubDevice(agent.config, trainer.loop.envs.spaces.actions)
    agent.learner = agent.actor.policy = stub
    agent.actor.intrinsic_reward = agent.actor.intrinsic_reward and stub
    trainer.buffer.upload_tiles = stub.store_tiles
    return trainer


def compare_with_emulator() -> Iterator[Row]:
    yield "Agent", "Game", "Share of the bare emulator's rate"
    for preset in ("dqn-adam", "dueling-per"):
        for game in ("pong", "ms_pacman"):
            trainer, env, shares = build_stubbed_trainer(preset, game), AtariEnv(game), []
            env.reset(seed=0)
            trainer.measure_seconds(4 * STEP_COUNT)
            for _ in range(ROUND_COUNT):
                start = time.process_time()
                for action in torch.randint(len(env.actions), (STEP_COUNT,)).tolist():
                    if env.step(action)[2]:
                        env.reset()
                middle = time.process_time()
                trainer.measure_seconds(STEP_COUNT)
                shares.append((middle - start) / (time.process_time() - middle))
            yield preset, game, f"{statistics.median(shares):.0%}"


def compare_with_workers() -> Iterator[Row]:
    """At the papers' settings, with 256 environments of Ms. Pac-Man."""
    yield "Agent", "Main process, µs a step", "Workers, µs a step", "Workers / main"
    for preset in ("r2d2", "agent57"):
        trainer = build_stubbed_trainer(preset, "ms_pacman", RECURRENT_WORKER_COUNT)
        config = trainer.loop.config
        with trainer.loop:
            trainer.measure_seconds(config.envs * (config.window_steps + 1) + RECURRENT_ROUND_STEPS)
            before = _measure_cpu_seconds()
            trainer.measure_seconds(2 * RECURRENT_ROUND_STEPS)
            main, workers = (_measure_cpu_seconds() - before) / (2 * RECURRENT_ROUND_STEPS) * 1e6
        yield preset, f"{main:.0f}", f"{workers:.0f}", f"{workers / main:.1f}"


def _measure_cpu_seconds() -> np.ndarray:
    """Of this process, and of its children."""
    children = psutil.Process().children()
    return np.array([time.process_time(), sum(sum(child.cpu_times()[:2]) for child in children)])
