"""How far one update is from the floor: its counted FLOPs at this machine's matrix rate."""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from qladder.agents import presets
from qladder.agents.build import build_q_learning_agent
from qladder.agents.envs.factory import make_env
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.replay.buffer import ReplayBuffer
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.stopwatch import Stopwatch


class UpdateMeasurement(NamedTuple):
    gigaflop: float
    seconds: float
    floor_seconds: float
    peak_gb: float


def measure_min_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_matmul_flops(hardware: Hardware) -> float:
    """FLOP/s of a large square product in the run's precision."""
    a = torch.randn(2048, 2048, device=hardware.device).to(hardware.dtype)
    return 2 * 2048**3 / measure_min_seconds(lambda: (a @ a)[0, 0].item(), 4)


def count_flops(networks: list[nn.Module], work: Callable[[], object]) -> float:
    """Of the matrix products: forward, and the weight and input gradients that are needed."""
    total = 0.0

    def add_layer_flops(
        layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor
    ) -> None:
        nonlocal total
        output = output[0] if isinstance(output, tuple) else output
        weights = sum(weight.numel() for weight in layer.parameters() if weight.dim() > 1)
        positions = output.numel() / output.shape[1 if isinstance(layer, nn.Conv2d) else -1]
        total += (
            2 * weights * positions * (1 + output.requires_grad * (1 + inputs[0].requires_grad))
        )

    layers = {layer for network in networks for layer in network.modules()}
    kinds = (nn.Conv2d, nn.Linear, nn.LSTM)
    hooks = [
        layer.register_forward_hook(add_layer_flops) for layer in layers if isinstance(layer, kinds)
    ]
    work()
    for hook in hooks:
        hook.remove()
    return total


def measure_update(preset: str, hardware: Hardware) -> UpdateMeasurement:
    """For one update at the paper's size, on real frames, sampling included."""
    settings = {
        "game": "ms_pacman",
        "seed": 0,
        "envs": 2,
        "frames": "1M",
        "arms.chooser": "uniform",
    }
    config = presets.resolve_config(preset, settings)
    envs = VectorEnv(partial(make_env, config), range(config.envs))
    with hardware.configure_process():
        agent = build_q_learning_agent(config, envs.spaces, hardware, Stopwatch())
        for _ in range(300):
            envs.send(agent.act(envs.observations))
            agent.observe(envs.receive())

        buffer, networks = agent.buffer, agent.learner.networks
        assert isinstance(buffer, ReplayBuffer)
        buffer.store_pending_steps()

        def update() -> None:
            indices, weights = buffer.sampler.sample(config.learner.batch, 1, buffer.rng)
            batch, scale = buffer.build_batch(indices, weights), np.array(1.0)
            agent.learner.launch(
                batch, scale, update_count=1, seed=None, with_metrics=False
            ).fetch()

        flops = count_flops([networks.trained, networks.target], update)
        seconds = measure_min_seconds(update, 2 if config.on_sequences else 100)
        peak_kb = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        return UpdateMeasurement(
            flops / 1e9, seconds, flops / measure_matmul_flops(hardware), peak_kb / 1e6
        )
