"""Tests that need a CUDA device. A failed graph capture is an error in all of them."""

import gc

import numpy as np
import pytest
import torch
from support import make_reduced_config

from qladder.agents import build, presets
from qladder.agents.backends import cuda_graph
from qladder.agents.training.contract import check_agent
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
    pytest.mark.filterwarnings("error::qladder.agents.backends.cuda_graph.GraphCaptureWarning"),
]
CUSTOM_COMPONENTS = {
    "network__torso": "examples.batch_norm_torso:build_torso",
    "network__head": "examples.spectral_head:build_head",
    "learner__loss": "examples.munchausen:compute_loss",
    "optimiser__rule": "torch.optim:AdamW",
    "optimiser__schedule": "cosine",
    "target__update": "polyak",
}


def make_config(preset, **settings):
    return make_reduced_config(preset, "pong", "smoke", evaluation__max_frames=40, **settings)


def train(config, device="cuda"):
    hardware = Hardware.find(device, config.precision, 1)
    with hardware.configure_process(), TrainingLoop(config, hardware, Stopwatch()) as loop:
        list(loop.iterate_steps())
    weights = loop.agent.weights().values()
    return loop.agent, np.concatenate([weight.cpu().flatten() for weight in weights])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("preset", presets.PRESETS)
def test_captured_and_uncaptured_runs_are_identical(preset, precision, monkeypatch):
    config = make_config(preset, precision=precision)
    agent, captured_weights = train(config)
    functions = agent.learner.run_step, agent.actor.policy.functions[config.envs]
    assert all(function.graph is not None for function in functions)
    monkeypatch.setattr(cuda_graph, "WARMUP_CALL_COUNT", -1)
    agent, uncaptured_weights = train(config)
    assert agent.learner.run_step.graph is None
    np.testing.assert_array_equal(captured_weights, uncaptured_weights)


@pytest.mark.parametrize("preset", ["dqn", "dueling-per", "r2d2", "m-dqn", "c51", "pqn"])
def test_the_gpu_computes_what_the_cpu_does(preset):
    """With random actions only, both devices see the same data."""
    settings = {"epsilon__rule": "linear", "epsilon__final": 1, "replay__alpha": 0}
    config = make_config(preset, precision="float32", frames=1760, **settings)
    initial = train(config.model_copy(update={"frames": 0}), "cpu")[1]
    gpu_change, cpu_change = (train(config, device)[1] - initial for device in ("cuda", "cpu"))
    assert np.linalg.norm(gpu_change - cpu_change) < 0.2 * np.linalg.norm(cpu_change)


@pytest.mark.parametrize(
    "preset", ["dqn", "dueling-per", "r2d2", "agent57", "der", "iqn", "drq-eps", "pqn"]
)
def test_runs_reproduce_and_resume_exactly(preset):
    check_agent(make_config(preset, frames=4000), "cuda")


def test_custom_components_are_captured_and_resume_exactly():
    check_agent(make_config("dqn-adam", frames=4000, **CUSTOM_COMPONENTS), "cuda")


def test_growing_the_tile_pool_changes_no_result(monkeypatch):
    config = make_reduced_config(
        "dqn-adam", "solaris", "smoke", frames=32_000, learner__every_steps=64
    )
    agent, expected_weights = train(config)
    assert len(agent.buffer.frames.pool.sizes) > 1
    monkeypatch.setattr(build, "estimate_segment_count", lambda config: 1)
    np.testing.assert_array_equal(train(config)[1], expected_weights)


def call_repeatedly(function):
    wrapped = cuda_graph.CudaGraphFunction(
        lambda x: {"y": function(x)}, torch.device("cuda"), "the test"
    )
    outputs = [wrapped(torch.full((2,), float(i))).fetch()["y"].tolist() for i in range(6)]
    assert outputs == [[2.0 * i] * 2 for i in range(6)]
    return wrapped


def test_garbage_is_not_collected_during_a_capture():
    def double(x):
        assert gc.isenabled() != torch.cuda.is_current_stream_capturing()
        return 2 * x

    assert call_repeatedly(double).graph is not None


def test_a_function_that_cannot_be_captured_still_runs():
    with pytest.warns(cuda_graph.GraphCaptureWarning):
        assert call_repeatedly(lambda x: x + x[0].item()).graph is None
    assert torch.rand(2, device="cuda").isfinite().all()
