"""The input gradients of a trained network's value and advantages (Wang et al., figure 2)."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from qladder.agents.networks.heads import DuelingHead
from qladder.agents.networks.q_network import QNetwork
from qladder.agents.training.evaluator import Evaluator
from qladder.agents.training.noise import seed_global_generator
from qladder.agents.training.saved import SavedAgent

MAX_STEP_COUNT = 1000


def compute_value_and_advantages(network: QNetwork, features: Tensor) -> tuple[Tensor, Tensor]:
    """A dueling head's streams. For any other head, V is the mean of Q, and A is Q - V."""
    if isinstance(network.head, DuelingHead):
        return network.head.compute_streams(features)
    q = network.apply_head(features).q_values
    value = q.mean(-1, keepdim=True)
    return value, q - value


def compute_input_gradients(network: QNetwork, stack: np.ndarray) -> list[np.ndarray]:
    """|dV/ds| and |dA(s, argmax A)/ds| for a stack [1, H, W, frames], summed over its frames."""
    pixels = (torch.from_numpy(stack) / 255).requires_grad_()
    with seed_global_generator(pixels.device, 0):
        streams = compute_value_and_advantages(network, network.torso(pixels))
    maps = [torch.autograd.grad(stream.max(), pixels, retain_graph=True)[0] for stream in streams]
    return [gradient[0].abs().sum(-1).numpy() for gradient in maps]


def compute_saliency_table(run_directory: Path) -> pd.DataFrame:
    """At the two steps of an episode with the smallest and the largest range of Q-values."""
    with SavedAgent(run_directory, "best", {"evaluation.episodes": 1}) as saved_agent:
        player, candidates = saved_agent.create_player(), []
        assert isinstance(player, Evaluator)
        actor = player.actor
        for step, _ in zip(
            range(MAX_STEP_COUNT), saved_agent.iterate_episode(player), strict=False
        ):
            q_range = float(np.ptp(actor.output.q_values))
            candidates.append((q_range, step, actor.frame_stacks))
    # The first steps of an episode often show a static screen.
    candidates = sorted(candidates[len(candidates) // 10 :], key=lambda item: item[:2])
    network, tables = next(iter(actor.policy.networks.online)), []
    for moment, (_, step, stack) in enumerate([candidates[0], candidates[-1]]):
        value, advantage = compute_input_gradients(network, stack)
        row, column = np.indices(value.shape)
        images: dict[str, Any] = {"row": row, "column": column, "pixel": stack[0, ..., -1]}
        for name, image in (("value", value), ("advantage", advantage)):
            images[name] = (image / (image.max() or 1)).round(3)
        labels = {"run": run_directory.name, "moment": moment, "step": step}
        tables.append(pd.DataFrame(labels | {name: np.ravel(im) for name, im in images.items()}))
    return pd.concat(tables)
