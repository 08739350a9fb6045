import numpy as np
import pytest
import torch
from support import (
    CPU,
    get_whole_replay_batch,
    make_agent_with_data,
    make_reduced_config,
    run_update,
)

from qladder.agents.errors import DivergedError
from qladder.agents.training import agent as agent_module
from qladder.agents.training import loop as loop_module
from qladder.agents.training.stopwatch import Stopwatch

SHORT = {"frames": 1600, "replay__start_frames": 640, "evaluation__every_frames": 1600}
COMMON_NAMES = {"loss", "td_error", "q_value", "gradient_norm", "dormant_share", "epsilon"}
COMMON_NAMES |= {"training_score", "evaluation/score"}


def train(preset, **settings):
    config = make_reduced_config(preset, **SHORT | settings)
    loop = loop_module.TrainingLoop(config, CPU, Stopwatch())
    list(loop.iterate_steps())
    return loop


@pytest.mark.parametrize(
    ("preset", "extra_names"),
    [("dqn", []), ("rainbow", []), ("pqn", []), ("ngu", ["intrinsic_reward", "novelty_loss"])],
)
def test_every_metric_is_logged_at_intervals_of_frames(preset, extra_names):
    frames, names, values = zip(*train(preset).metrics, strict=True)
    assert set(names) == COMMON_NAMES.union(extra_names)
    assert set(frames) == set(range(160, 1601, 160)) and np.isfinite(values).all()


@pytest.mark.parametrize("preset", ["dueling-per", "rainbow"])
def test_logging_does_not_change_training(preset, monkeypatch):
    expected = train(preset).serialize_weights()
    monkeypatch.setattr(loop_module, "METRIC_INTERVALS_PER_EVALUATION", 77)
    monkeypatch.setattr(agent_module, "METRIC_PERIOD_UPDATES", 1)
    assert train(preset).serialize_weights() == expected


def test_metric_values_match_a_direct_computation():
    agent = make_agent_with_data("dqn", "catch", 10, optimiser__clip_norm=0.01)
    batch, online = get_whole_replay_batch(agent), agent.learner.networks.online
    q, next_q = online(batch.observations).q_values, online(batch.next_observations).q_values
    returns = batch.rewards + batch.discounts * next_q.detach().amax(-1)
    q_taken = q[range(len(q)), batch.actions]
    loss = torch.nn.functional.huber_loss(q_taken, returns, reduction="sum")
    gradients = torch.autograd.grad(loss, list(online.parameters()))
    expected = {
        "td_error": (returns - q_taken).abs().mean().item(),
        "q_value": q.mean().item(),
        "gradient_norm": torch.nn.utils.get_total_norm(gradients).item(),
    }
    outputs = run_update(agent, batch)
    assert {name: outputs[name].mean() for name in expected} == pytest.approx(expected, 1e-4)


@torch.no_grad()
def test_dormant_share_counts_units_that_never_activate():
    agent = make_agent_with_data("dqn", "catch", 10)
    network = agent.learner.networks.online.members[0]
    network.torso.layers[0].bias.fill_(10)
    network.head[0].bias.copy_(torch.tensor([-1000] * 16 + [1000] * 48))
    assert agent.learner.measure_dormant_share(get_whole_replay_batch(agent), None) == 16 / 128


@pytest.mark.parametrize("start_frames", [640, 10_000])
def test_huge_finite_values_are_divergence(start_frames):
    """They are detected in an update, and in an evaluation if no update precedes it."""
    config = make_reduced_config("dqn", **SHORT | {"replay__start_frames": start_frames})
    loop = loop_module.TrainingLoop(config, CPU, Stopwatch())
    loop.agent.learner.networks.online.members[0].head[1].bias.data.fill_(1e19)
    with pytest.raises(DivergedError, match=r"Q-value of 1e\+19 at frame (640|656|1,600)"):
        list(loop.iterate_steps())
