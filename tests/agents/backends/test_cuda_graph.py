"""Checks of graph capture that need no GPU. Meta tensors have shapes but no values, so reading
one on the host, or deriving a shape from its values, is an error."""

from functools import partial
from unittest.mock import MagicMock

import pytest
import torch
from support import CPU, make_agent_with_data, make_reduced_config
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from qladder.agents import presets
from qladder.agents.backends.cuda_graph import CudaGraphFunction, GraphCaptureWarning
from qladder.agents.backends.packing import (
    PackedWriter,
    compute_packed_size,
    convert_to_tensors,
    move_to_device,
    view_packed,
)
from qladder.agents.build import build_device_components
from qladder.agents.exploration import intrinsic_reward as intrinsic_reward_module
from qladder.agents.training import acting_policy
from qladder.agents.training import learner as learner_module
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.types import Spaces

META = torch.device("meta")


class OperationRecorder(TorchDispatchMode):
    """Records each operation with its shapes and scalar arguments, which a graph would fix."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        leaves = pytree.tree_leaves((args, kwargs))
        assert all(leaf.is_meta for leaf in leaves if torch.is_tensor(leaf)), operation
        self.operations.append((operation, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        return operation(*args, **kwargs or {})


def record_operations(function, *arguments):
    arguments = move_to_device(convert_to_tensors(arguments), META)
    with OperationRecorder() as recorder:
        function(*arguments)
    return recorder.operations


@pytest.mark.parametrize("preset", presets.PRESETS)
def test_updating_and_acting_can_be_captured(preset):
    base, settings = make_reduced_config(preset), {"learner__batch": 4, "replay__start_frames": 0}
    if base.on_sequences:
        settings |= {"replay__trace_steps": 2, "replay__stride_steps": 2, "target__n_steps": 2}
        settings["replay__burn_in_steps"] = min(base.replay.burn_in_steps, 1)
    if preset == "drq-eps":
        settings["replay__augmentation"] = "drq"
    agent = make_agent_with_data(preset, step_count=24, network__torso="grid", **settings)
    config, spaces = agent.config, Spaces((9, 9, 3), agent.actor.frame_stacks.dtype, 4)
    holds_tiles, scale = config.replay.buffer == "replay", torch.tensor(1.0)
    learner, policy, intrinsic_reward = build_device_components(
        config, spaces, META, torch.bfloat16, holds_tiles
    )
    acting_batch = sample_batch(agent)
    agent.buffer.upload_tiles = MagicMock()
    batches = [sample_batch(agent) for _ in range(2)]
    first, second = (record_operations(learner.step, batch, scale) for batch in batches)
    assert first == second and len(first) > 50
    inputs = acting_batch.inputs.slice_time(0, 1)
    assert record_operations(policy.forward, inputs, acting_batch.recurrent_state)
    if intrinsic_reward:
        function = partial(intrinsic_reward.compute_rewards, config.novelty.memory_steps)
        assert record_operations(function, agent.actor.observations)


def sample_batch(agent):
    buffer = agent.buffer
    if agent.config.replay.buffer == "rollout":
        buffer.length = len(buffer.records)
        return next(buffer.iterate_batches(0))[1]
    return buffer.build_batch(*buffer.sampler.sample(4, 1, buffer.rng))


def test_the_recorder_detects_a_host_read_and_a_host_tensor():
    with pytest.raises(RuntimeError):
        record_operations(lambda x: x.sum().item(), torch.ones(2))
    with pytest.raises(AssertionError):
        record_operations(lambda x: x[torch.arange(2)], torch.ones(2))


@pytest.fixture
def mock_cuda(monkeypatch):
    """Streams and events that do nothing, and captures that fail."""
    for name in ("Event", "CUDAGraph", "stream", "current_stream", "default_stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "graph", MagicMock(side_effect=RuntimeError("not permitted")))
    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *args, pin_memory=False, **kw: empty(*args, **kw))


@pytest.mark.parametrize("preset", ["per", "agent57", "pqn"])
def test_packed_calls_and_a_failed_capture_change_no_result(preset, mock_cuda, monkeypatch):
    def train():
        config = make_reduced_config(
            preset, frames=1600, replay__start_frames=800, evaluation__episodes=2
        )
        loop = TrainingLoop(config, CPU, Stopwatch())
        list(loop.iterate_steps())
        return loop.serialize_weights(), loop.metrics

    def wrap(function, device, name):
        def call_with_metrics(*arguments):
            if name == "the update":
                function.__self__.outputs_metrics = True  # as on CUDA
            return function(*arguments)

        return CudaGraphFunction(call_with_metrics, device, name)

    expected = train()
    for module in (acting_policy, learner_module, intrinsic_reward_module):
        monkeypatch.setattr(module, "wrap_device_function", wrap)
    with pytest.warns(GraphCaptureWarning, match="not permitted"):
        assert train() == expected


def test_pinned_arguments_are_read_in_place(mock_cuda, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: True)
    templates = torch.zeros(3, dtype=torch.uint8), (torch.zeros(2, 0), torch.tensor(0.0))
    buffer = torch.frombuffer(bytearray(compute_packed_size(templates)), dtype=torch.uint8)
    views, writer = view_packed(buffer, templates), PackedWriter(buffer, templates)
    function = CudaGraphFunction(lambda x, rest: {"y": x * rest[1]}, CPU.device, "the test")
    for scale in (2.0, 3.0):
        writer.write((torch.arange(3), (torch.zeros(2, 0), torch.tensor(scale))))
        assert function(*views).fetch()["y"].tolist() == [0, scale, 2 * scale]
    assert function.host_input.data_ptr() == buffer.data_ptr()
