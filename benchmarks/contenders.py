"""Trainers that run a given number of agent steps at a time, so that they can be interleaved."""

import contextlib
import importlib
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from qladder.agents import presets
from qladder.agents.backends.device_client import DeviceClient
from qladder.agents.envs.atari import AtariEnv
from qladder.agents.replay.buffer import ReplayBuffer
from qladder.agents.training.agent import QLearningAgent
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.run import get_default_worker_count
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.types import STEP_DTYPE, ActorStep

PEER_CLASSES = {"dqn-adam": ("stable_baselines3", "DQN"), "qr-dqn": ("sb3_contrib", "QRDQN")}
START_STEPS = 100
# Mid-training: updates have started, and epsilon is low, so nearly every step runs the network.
STEADY_STATE_SETTINGS: presets.Settings = {
    "seed": 0,
    "frames": 10**9,
    "replay.start_frames": 4 * START_STEPS,
    "epsilon.decay_frames": 1,
    "epsilon.final": 0.01,
    "evaluation.every_frames": 10**9,
}


class QladderTrainer:
    """The loop of `qladder train`."""

    def __init__(
        self,
        preset: str,
        game: str,
        threads: int = 1,
        device: str = "cpu",
        server: DeviceClient | None = None,
        worker_count: int | None = None,
        **settings: Any,
    ) -> None:
        config = presets.resolve_config(preset, STEADY_STATE_SETTINGS | {"game": game} | settings)
        self.hardware = Hardware.find(device, config.precision, threads, server)
        if worker_count is None:
            worker_count = get_default_worker_count(config, self.hardware)
        self.loop = TrainingLoop(config, self.hardware, Stopwatch(), worker_count)
        self.steps = self.loop.iterate_steps()

    @property
    def buffer(self) -> ReplayBuffer:
        agent = self.loop.agent
        assert isinstance(agent, QLearningAgent) and isinstance(agent.buffer, ReplayBuffer)
        return agent.buffer

    def measure_seconds(self, step_count: int) -> float:
        stopwatch = self.loop.stopwatch
        with self.hardware.configure_process():
            stopwatch.switch("setup")
            stopwatch.seconds = dict.fromkeys(stopwatch.seconds, 0.0)
            start = time.perf_counter()
            for _ in range(step_count // self.loop.config.envs):
                next(self.steps)
            seconds = time.perf_counter() - start
            stopwatch.switch("setup")
            return seconds


def copy_buffer(source: ReplayBuffer, target: ReplayBuffer) -> None:
    """Copy `source`'s frames and windows, under random priorities."""
    target.frames.load_state_dict(source.frames.state_dict())
    target.records[...], target.windows[...] = source.records, source.windows
    target.sampler.add(len(source), np.random.default_rng(0).exponential(0.1, len(source)))


def fill_buffer(buffer: ReplayBuffer, game: str, step_count: int) -> None:
    """Store 4,000 steps of random play repeatedly."""
    env, rng = AtariEnv(game), np.random.default_rng(0)
    env.reset(seed=0)
    frames: list[np.ndarray] = []
    while len(frames) < 4001:
        frame, _, terminated, *_ = env.step(int(rng.integers(len(env.actions))))
        frames.append((env.reset()[0] if terminated else frame)[None])
    records, unused = np.zeros(1, STEP_DTYPE), np.zeros(0)
    records["nonterminal"] = True
    for step in range(step_count):
        t = step % 4000
        records["episode_step"], records["ended"] = t, t == 3999 or step == step_count - 1
        buffer.add_step(ActorStep(frames[t], unused, records.copy(), frames[t + 1], unused, unused))
    buffer.store_pending_steps()


class PeerTrainer:
    """The peer of `preset`, in a separate process."""

    def __init__(self, preset: str, game: str, device: str = "cpu") -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        arguments = child_connection, preset, game, device
        self.process = context.Process(target=_serve_peer, args=arguments, daemon=True)
        self.process.start()
        self.threads = 1

    def measure_seconds(self, step_count: int) -> float:
        self.connection.send((step_count, self.threads))
        return self.connection.recv()


def build_peer_model(preset: str, game: str, device: str) -> Any:
    """Stable-Baselines3's DQN for `dqn-adam`, or sb3-contrib's QR-DQN for `qr-dqn`."""
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = make_atari_env(f"{game.title().replace('_', '')}NoFrameskip-v4", seed=0)
    config = presets.resolve_config(preset, {"game": game, "seed": 0})
    module_name, class_name = PEER_CLASSES[preset]
    return getattr(importlib.import_module(module_name), class_name)(
        "CnnPolicy",
        VecFrameStack(env, 4),
        learning_rate=config.optimiser.learning_rate,
        max_grad_norm=10,  # `qr-dqn`'s, and a default that its DQN cannot turn off
        buffer_size=20_000,  # a million would take 56 GB
        learning_starts=START_STEPS,
        batch_size=32,
        train_freq=4,
        target_update_interval=config.target.period_frames // 4,
        exploration_initial_eps=0.01,
        exploration_final_eps=0.01,
        device=device,
    )


def _serve_peer(connection: Connection, preset: str, game: str, device: str) -> None:
    model = build_peer_model(preset, game, device)
    with contextlib.suppress(EOFError):
        while True:
            step_count, threads = connection.recv()
            torch.set_num_threads(threads)
            start = time.perf_counter()
            model.learn(step_count, reset_num_timesteps=False)
            connection.send(time.perf_counter() - start)
