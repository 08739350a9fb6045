import copy

import pytest
import torch
from support import (
    CPU,
    get_whole_replay_batch,
    make_agent_with_data,
    make_paper_config,
    make_reduced_config,
    run_update,
)
from torch import nn

from qladder.agents.backends.bfloat16 import enable_bfloat16, find_parameter_copies
from qladder.agents.build import build_optimiser
from qladder.agents.errors import UserError
from qladder.agents.networks.layers import Conv2dReLU, Float32Linear, LinearReLU
from qladder.agents.training.acting_policy import run_policy
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch

ONE = torch.tensor(1.0, dtype=torch.float64)
TORCH_OPTIMISERS = [
    name
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and name not in ("Optimizer", "LBFGS", "SparseAdam")
]


def build_model():
    torch.manual_seed(0)
    layers = nn.Sequential(Conv2dReLU(3, 5, 2, 1), LinearReLU(7, 4), Float32Linear(4, 2))
    return layers.to(memory_format=torch.channels_last)


def make_optimiser(network, preset="dqn", **settings):
    config = make_paper_config(preset, **settings)
    return build_optimiser(config, config.optimiser, network)


def set_gradients(seed, *networks):
    """Equal for all networks, and exact in bfloat16."""
    for network in networks:
        generator, copies = torch.manual_seed(seed), find_parameter_copies(network)
        for parameter in network.parameters():
            gradient = torch.randn(parameter.shape, generator=generator).bfloat16()
            operand = copies.get(parameter, parameter)
            operand.grad = torch.empty_like(operand).copy_(gradient)


@pytest.mark.parametrize("uses_numba", [True, False])
def test_rmsprop_has_its_constant_inside_the_root_and_no_momentum(uses_numba):
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    optimiser = make_optimiser(layer)
    optimiser.uses_numba = uses_numba
    for gradient in (1.0, 0.0):
        layer.weight.grad = torch.full((1, 1), gradient)
        optimiser.step(ONE)
        assert layer.weight.item() == pytest.approx(-1.0426e-3, rel=1e-4)


@pytest.mark.parametrize("backend", ["numba", "flat", "torch.optim:AdamW"])
@pytest.mark.parametrize("is_bfloat16", [False, True])
@pytest.mark.parametrize(("clip_norm", "weight_decay"), [(0, 0), (2, 0.1), (1000, 0)])
def test_adam_with_clipping_decay_and_a_schedule_matches_torch(
    backend, is_bfloat16, clip_norm, weight_decay
):
    network = build_model()
    reference = copy.deepcopy(network)
    if is_bfloat16:
        enable_bfloat16(network)
    optimiser = make_optimiser(
        network, "r2d2", optimiser__learning_rate=0.01, optimiser__clip_norm=clip_norm,
        optimiser__weight_decay=weight_decay, optimiser__rule=backend if ":" in backend else "adam",
    )  # fmt: skip
    optimiser.uses_numba = backend == "numba"
    expected = torch.optim.AdamW(reference.parameters(), eps=1e-3, weight_decay=weight_decay)
    for step in range(20):
        set_gradients(step, network, reference)
        nn.utils.clip_grad_norm_(reference.parameters(), clip_norm or torch.inf)
        expected.param_groups[0]["lr"] = 0.01 * (1 - step / 20)
        optimiser.step(ONE * (1 - step / 20))
        expected.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-6, rtol=0)
    if optimiser.is_capturable:
        for parameter, parameter_copy in find_parameter_copies(network).items():
            assert torch.equal(parameter.bfloat16(), parameter_copy)


def test_frozen_and_unused_parameters_do_not_change():
    network = build_model()
    network[0].requires_grad_(False)
    optimiser = make_optimiser(network)
    set_gradients(0, network[2])
    optimiser.step(ONE)
    pairs = zip(network, build_model(), strict=True)
    assert [torch.equal(a.weight, b.weight) for a, b in pairs] == [True, True, False]


@pytest.mark.parametrize("name", TORCH_OPTIMISERS)
def test_a_torch_optimiser_updates_every_weight_and_resumes_exactly(name):
    networks = build_model(), build_model()
    first, resumed = (make_optimiser(n, optimiser__rule=f"torch.optim:{name}") for n in networks)
    for step in range(4):
        if step == 2:
            networks[1].load_state_dict(networks[0].state_dict())
            resumed.load_state_dict(first.state_dict())
        set_gradients(step, *networks)
        first.step(ONE)
        resumed.step(ONE)
    torch.testing.assert_close(*(network.state_dict() for network in networks), atol=0, rtol=0)
    assert not any(map(torch.equal, networks[0].parameters(), build_model().parameters()))


def test_options_reach_a_torch_optimiser():
    options = {"options__betas": "0.5, 0.75", "options__amsgrad": "true"}
    optimiser = make_optimiser(build_model(), optimiser__rule="torch.optim:Adam", **options)
    defaults = optimiser.optimisers[0].defaults
    assert (defaults["betas"], defaults["amsgrad"], defaults["eps"]) == ((0.5, 0.75), True, 0.01)


def test_an_optimiser_that_needs_a_closure_is_refused():
    with pytest.raises(UserError, match="cannot be LBFGS"):
        make_optimiser(build_model(), optimiser__rule="torch.optim:LBFGS")


@pytest.mark.parametrize(
    ("schedule", "scales"),
    [("constant", [1, 1, 1]), ("linear", [0.75, 0.5, 0.25]), ("cosine", [0.8536, 0.5, 0.1464])],
)
def test_a_schedule_spans_the_budget(schedule, scales):
    config = make_reduced_config(
        "dqn", frames=400, envs=4, replay__start_frames=100, learner__every_steps=4,
        optimiser__schedule=schedule,
    )  # fmt: skip
    loop, recorded = TrainingLoop(config, CPU, Stopwatch()), []
    loop.agent.learner.optimisers[0].step = lambda scale: recorded.append(scale.item())
    list(loop.iterate_steps())
    assert recorded[::25] == pytest.approx(scales, abs=1e-4)


def test_polyak_target():
    agent = make_agent_with_data(
        "dqn", "catch", 10, target__update="polyak", target__polyak_rate=0.25
    )
    networks = agent.learner.networks
    initial = [parameter.clone() for parameter in networks.target.parameters()]
    run_update(agent, get_whole_replay_batch(agent))
    for old, online, target in zip(
        initial, networks.online.parameters(), networks.target.parameters(), strict=True
    ):
        assert not torch.equal(old, target)
        torch.testing.assert_close(target, 0.75 * old + 0.25 * online)


@pytest.mark.parametrize("rule", ["adam", "torch.optim:SGD"])
def test_an_edit_of_the_weights_takes_effect_in_bfloat16(rule):
    hardware = CPU._replace(dtype=torch.bfloat16)
    settings = {"optimiser__rule": rule, "optimiser__learning_rate": 1e-12}
    agent = make_agent_with_data("dqn", "catch", 10, hardware, **settings)
    actor, online = agent.actor, agent.learner.networks.online
    hidden_layer, output_layer = online.members[0].head

    def depends_on_the_observation():
        arguments = actor.frame_stacks, actor.records, actor.recurrent_states, None
        q = torch.from_numpy(run_policy(actor.policy, *arguments).action_values)
        return not torch.allclose(q, output_layer.bias.expand_as(q), atol=1e-6)

    assert depends_on_the_observation()
    with torch.no_grad():
        hidden_layer.bias.fill_(-100)
    assert not depends_on_the_observation()
    hidden_layer.bias.data.fill_(1)  # undetectable until the next update
    run_update(agent, get_whole_replay_batch(agent))
    assert depends_on_the_observation()
