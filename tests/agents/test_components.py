"""Presets, combinations of components, and users' components."""

import re
from pathlib import Path

import pytest
import torch
from support import (
    CPU,
    get_whole_replay_batch,
    make_agent_with_data,
    make_reduced_config,
    run_update,
)

from qladder.agents import presets
from qladder.agents.errors import UserError
from qladder.agents.training.contract import check_agent
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch

ROOT = Path(__file__).parents[2]
SHORT = {"frames": 800, "replay__start_frames": 400, "evaluation__episodes": 2}
CUSTOM_COMPONENTS = {
    "network.torso": "build_dropout_torso",
    "network.head": "HeadWithUnusedParameter",
    "replay.sampler": "RecentSampler",
    "replay.buffer": "RepeatingBuffer",
    "epsilon.rule": "BoltzmannExplorer",
    "optimiser.rule": "build_nesterov_sgd",
    "optimiser.schedule": "warm_up",
    "target.update": "average_through_data",
}


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        *((name, {}) for name in ("dqn", "agent57", "c51", "qr-dqn", "iqn", "noisy", "rainbow")),
        *((name, {}) for name in ("m-dqn", "der", "pqn")),
        ("drq-eps", {"replay__augmentation": "drq"}),
        ("iqn", {"target__munchausen_alpha": 0.9, "target__n_steps": 3}),
        ("c51", {"replay__sampler": "rank", "replay__alpha": 0.7}),
        ("r2d2", {"network__noisy_sigma": 0.5, "target__update": "polyak"}),
    ],
)
def test_presets_and_combinations_pass_check_agent(preset, settings):
    check_agent(make_reduced_config(preset, **SHORT | settings))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("key", CUSTOM_COMPONENTS)
def test_a_custom_component_changes_training_and_passes_check_agent(key, precision):
    def train(config):
        loop = TrainingLoop(config, CPU, Stopwatch())
        list(loop.iterate_steps())
        return loop.serialize_weights()

    name = f"custom_components:{CUSTOM_COMPONENTS[key]}"
    config = make_reduced_config("dqn", "memory", precision=precision, **SHORT, **{key: name})
    check_agent(config)
    assert train(config) != train(make_reduced_config("dqn", "memory", **SHORT))


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("learner.loss", "munchausen:compute_loss"),
        ("network.head", "spectral_head:build_head"),
        ("network.torso", "batch_norm_torso:build_torso"),
    ],
)
def test_an_example_is_short_uses_documented_imports_and_passes_check_agent(key, name):
    source = (ROOT / "examples" / f"{name.partition(':')[0]}.py").read_text()
    assert len(source.splitlines()) < 30
    manual = (ROOT / "docs/extending.md").read_text("utf-8")
    assert all(module in manual for module in re.findall(r"from (qladder\S+) import", source))
    settings = {"frames": 160, "replay.start_frames": 40, "learner.batch": 2, "envs": 1}
    settings |= {"evaluation.max_frames": 8, "evaluation.episodes": 1, key: f"examples.{name}"}
    check_agent(make_reduced_config("dqn-adam", "pong", "smoke", **settings))


def test_a_custom_module_is_in_train_mode_during_updates_only():
    name = "custom_components:HeadWithUnusedParameter"
    loop = TrainingLoop(make_reduced_config("dqn", network__head=name, **SHORT), CPU, Stopwatch())
    list(loop.iterate_steps())
    networks = loop.agent.learner.networks
    assert networks.online.members[0].head.modes == {(True, True), (False, False)}
    assert networks.target.members[0].head.modes == {(False, False)}
    assert "head_norm" in {name for _, name, _ in loop.metrics}


def test_a_penalty_on_the_parameters_is_learned_in_bfloat16():
    settings = {"learner__loss": "custom_components:compute_weight_penalty", "options__scale": 1}
    agent = make_agent_with_data(
        "dqn-adam", "catch", 5, CPU._replace(dtype=torch.bfloat16), **settings
    )
    weight = next(agent.learner.networks.online.parameters())
    initial = weight.detach().clone()
    run_update(agent, get_whole_replay_batch(agent))
    torch.testing.assert_close(weight.detach(), initial - 1e-3 * initial.sign(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("factory", "requirement"),
    [
        ("build_agent_without_saved_step_count", "`state_dict` must hold"),
        ("build_agent_that_never_learns", "must change"),
        ("build_agent_whose_evaluation_has_side_effects", "evaluating must"),
    ],
)
def test_check_agent_detects_broken_agents(factory, requirement):
    with pytest.raises(AssertionError, match=requirement):
        check_agent(make_reduced_config("dqn", factory=f"custom_components:{factory}", **SHORT))


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("network.head", "build_wrong_head", "shape (2, 3) for a batch of 2, not (2, 4)"),
        ("learner.loss", "compute_scalar_loss", "one loss for each sample"),
        ("learner.loss", "compute_weight_penalty", "requires options.scale"),
        ("learner.loss", "warm_up", "must be callable with (networks, batch)"),
    ],
)
def test_a_broken_component_is_named(key, name, message):
    config = make_reduced_config("dqn", **SHORT, **{key: f"custom_components:{name}"})
    with pytest.raises(UserError, match=re.escape(message)):
        list(TrainingLoop(config, CPU, Stopwatch()).iterate_steps())


def test_a_distributional_loss_names_what_a_custom_head_lacks():
    head = "custom_components:HeadWithUnusedParameter"
    config = make_reduced_config("c51", network__head=head, network__distribution="none")
    with pytest.raises(UserError, match="must output `logits`"):
        TrainingLoop(config, CPU, Stopwatch())


MUNCHAUSEN = {"learner.loss": "examples.munchausen:compute_loss"}
FACTORY = {"factory": "custom_components:build_default_agent"}


@pytest.mark.parametrize(
    ("components", "key", "value", "message"),
    [
        (MUNCHAUSEN, "options.tau", 5, None),
        (MUNCHAUSEN, "options.tua", 5, "Did you mean 'tau'"),
        (MUNCHAUSEN, "options.tau", "low", "Bad value 'low' for options.tau"),
        ({}, "options.tau", 5, "Unknown option 'tau'"),
        ({}, "options.version", 2, None),
        (FACTORY, "options.read_by_factory", 1, None),
        (FACTORY, "options.raed_by_factory", 1, "Unknown option"),
        ({"optimiser.rule": "torch.optim:SGD"}, "options.momentum", 0.9, None),
        ({"optimiser.rule": "torch.optim:SGD"}, "options.betas", 0.9, "Unknown option 'betas'"),
        ({}, "replay.alpha", 0.5, "read only with a replay.sampler other than uniform"),
        ({"replay.sampler": "rank"}, "replay.alpha", 0.5, None),
        ({}, "network.atoms", 11, "read only with network.distribution=categorical"),
        ({}, "bandit.bonus", 2, "read only with arms.chooser=bandit"),
    ],
)
def test_a_setting_that_no_component_reads_is_refused(components, key, value, message):
    config = make_reduced_config("dqn", **components, **{key: value})
    if message:
        with pytest.raises(UserError, match=re.escape(message)):
            presets.check_setting_is_read(config, key)
    else:
        assert presets.check_setting_is_read(config, key) is None
