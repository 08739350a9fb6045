from types import SimpleNamespace

import pytest
import torch
from support import (
    ScriptedEnv,
    collect_steps,
    get_whole_replay_batch,
    make_agent,
    make_agent_with_data,
    make_reduced_config,
    make_vector_env,
    perturb_weights,
    run_update,
)

from qladder.agents.losses.targets import gather_action_values, rescale_value, unrescale_value
from qladder.agents.types import NetworkOutput


def value_last_frame_at_ten(observations):
    """Q is 10 at the last frame of a five-step `ScriptedEnv`, and 0 elsewhere."""
    return NetworkOutput((10.0 * (observations[:, 1, -1] == 6))[:, None].expand(-1, 3))


def compute_errors(agent, batch):
    loss = agent.learner.loss
    evaluate = loss._evaluate_sequences if loss.on_sequences else loss._evaluate_transitions
    return loss.compute_errors(batch.transitions, *evaluate(agent.learner.networks, batch))


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("truncates", [True, False])
def test_a_time_limit_bootstraps_from_the_true_last_frame(n, truncates):
    envs = make_vector_env(ScriptedEnv([1] * 5, truncates=truncates))
    settings = {"target__n_steps": n, "target__discount": 0.99, "replay__capacity_steps": 35}
    agent = make_agent(make_reduced_config("dqn", envs=1, learner__batch=4, **settings), envs)
    collect_steps(agent, envs, 500)  # wraps the ring many times
    agent.learner.networks = SimpleNamespace(
        online=value_last_frame_at_ten, target=value_last_frame_at_ten
    )
    batch = get_whole_replay_batch(agent)
    remaining_steps = 6 - batch.inputs.frames[0, :, 1, -1].long()
    for remaining, error in zip(
        remaining_steps.tolist(), compute_errors(agent, batch).flatten(), strict=True
    ):
        bootstrap = 10 * 0.99**remaining if truncates and remaining <= n else 0
        assert error.item() == pytest.approx(
            sum(0.99**k for k in range(min(n, remaining))) + bootstrap
        )
    # A custom loss sees the same transition.
    next_values = value_last_frame_at_ten(batch.next_observations).q_values[:, 0]
    returns = batch.rewards + batch.discounts * next_values
    torch.testing.assert_close(returns, compute_errors(agent, batch).flatten())


@pytest.mark.parametrize("preset", ["dqn-2013", "dqn", "double", "per"])
def test_one_step_loss_matches_a_naive_version(preset):
    agent = make_agent_with_data(preset, "catch", step_count=10, target__n_steps=1)
    learner, batch, config = agent.learner, get_whole_replay_batch(agent), agent.config
    perturb_weights(learner.networks.online)
    batch = batch._replace(weights=torch.linspace(0.1, 1, len(batch.weights)))
    online, target = (
        net.unroll(batch.inputs, batch.recurrent_state)[0][:, :, 0]
        for net in (learner.networks.online, learner.networks.target)
    )
    target = online if preset == "dqn-2013" else target
    loss, deltas = 0, []
    for i, weight in enumerate(batch.weights):
        best = (online if config.target.double else target)[1, i].argmax()
        y = batch.transitions.rewards[0, i, 0] + config.target.discount * target[1, i, best]
        deltas.append(delta := abs(y - online[0, i, batch.transitions.actions[0, i]]).item())
        loss += weight * (delta**2 / 2 if delta < 1 or preset == "dqn-2013" else delta - 0.5)
    assert min(deltas) < 1 < max(deltas)
    outputs = run_update(agent, batch)
    actual, priorities = outputs["loss"], outputs["priorities"]
    assert config.learner.reduction == "sum"
    assert actual == pytest.approx(loss.item(), rel=1e-5)
    if preset == "per":
        assert priorities.tolist() == pytest.approx([min(d, 1) for d in deltas], abs=1e-5)


def test_r2d2_target_matches_the_papers_formula():
    agent = make_agent_with_data("r2d2", "catch", replay__trace_steps=8, replay__burn_in_steps=0)
    learner, batch = agent.learner, get_whole_replay_batch(agent)
    perturb_weights(learner.networks.online)
    q, q_target = (
        net.unroll_batch(batch)[:, 0, 0]
        for net in (learner.networks.online, learner.networks.target)
    )
    r, a, gamma = batch.transitions.rewards[:, 0, 0], batch.transitions.actions[:, 0], 0.97
    for t in range(4):
        tail = gamma**5 * unrescale_value(q_target[t + 5, q[t + 5].argmax()])
        y = rescale_value(sum(gamma**k * r[t + k] for k in range(5)) + tail)
        assert compute_errors(agent, batch)[t, 0, 0].item() == pytest.approx(
            (y - q[t, a[t]]).item(), abs=1e-5
        )


@pytest.mark.parametrize("burn_in", [0, 40])
@pytest.mark.parametrize("preset", ["r2d2", "agent57"])
def test_unrolling_from_the_stored_state_gives_the_actors_q_values(preset, burn_in):
    settings = {"replay__trace_steps": 80, "replay__burn_in_steps": burn_in, "network__stack": 4}
    config = make_reduced_config(preset, envs=2, arms__chooser="uniform", **settings)
    envs = make_vector_env(ScriptedEnv(range(190), truncates=True), ScriptedEnv(range(55)))
    agent, actor_q = make_agent(config, envs), []
    perturb_weights(agent.learner.networks.online)
    for _ in range(400):
        collect_steps(agent, envs, 1)
        actor_q.append(torch.from_numpy(agent.actor.output.q_values))
    q, actor_q = (
        agent.learner.networks.online.unroll_batch(get_whole_replay_batch(agent)),
        torch.stack(actor_q),
    )
    assert len(agent.buffer) > 20
    for i, (start, env, steps) in enumerate(agent.buffer.windows[: len(agent.buffer)].tolist()):
        torch.testing.assert_close(
            q[:steps, i], actor_q[start : start + steps, env], atol=1e-5, rtol=0
        )


@pytest.mark.parametrize("preset", ["r2d2", "ngu-burn-in", "agent57-burn-in"])
def test_noise_outside_an_episode_changes_nothing(preset):
    agents = [make_agent_with_data(preset, replay__burn_in_steps=5) for _ in range(2)]
    clean, noisy = map(get_whole_replay_batch, agents)
    steps = noisy.transitions
    outside = torch.cat([noisy.is_episode_start.expand(5, -1), ~steps.valid[:1], ~steps.valid])
    assert outside[0].any() and outside[-1].any()
    for field, mask, values in [
        *((field, outside, 3) for field in noisy.inputs),
        *((field, ~steps.valid, 2) for field in (steps.actions, steps.rewards, steps.discounts)),
    ]:
        field[mask] = torch.randint(values, field[mask].shape).to(field.dtype)
    results = [
        run_update(agent, batch) for agent, batch in zip(agents, (clean, noisy), strict=True)
    ]
    torch.testing.assert_close(*results, atol=0, rtol=0)
    torch.testing.assert_close(*(agent.weights() for agent in agents), atol=0, rtol=0)


def test_burn_in_frames_matter_but_get_no_gradient():
    agent = make_agent_with_data("r2d2", "memory_30", replay__burn_in_steps=5)
    batch = get_whole_replay_batch(agent)
    frames = batch.inputs.frames.requires_grad_()
    before = compute_errors(agent, batch)
    before.sum().backward()
    assert not frames.grad[:5].any() and frames.grad[5].any()
    frames.data[:5] += 1
    assert not torch.equal(compute_errors(agent, batch), before)


@pytest.mark.parametrize("mix", ["identity", "h"])
def test_each_of_two_networks_learns_its_own_reward_under_one_policy(mix):
    agent = make_agent_with_data("agent57", "catch", network__mix=mix)
    learner, batch = agent.learner, get_whole_replay_batch(agent)
    q, steps = learner.networks.online.unroll_batch(batch)[1:].detach(), batch.transitions
    returns = learner.loss.compute_returns(steps, q, q)
    for changed in (0, 1):
        rewards = steps.rewards.clone()
        rewards[..., changed] += 1
        is_changed = learner.loss.compute_returns(steps._replace(rewards=rewards), q, q) != returns
        assert is_changed[..., changed].all() and not is_changed[..., 1 - changed].any()
    # Intrinsic values change the shared policy, and so the extrinsic target, except at beta 0.
    modified_q = q.clone()
    modified_q[:, :, 1, 0] += 100
    is_changed = (learner.loss.compute_returns(steps, modified_q, q) != returns)[..., 0].any(0)
    assert (
        is_changed[batch.inputs.arm[0] > 2].any() and not is_changed[batch.inputs.arm[0] == 0].any()
    )


def test_one_network_learns_the_reward_of_its_arm():
    agent = make_agent_with_data("ngu", "catch", target__rescale=False)
    loss, steps = agent.learner.loss, get_whole_replay_batch(agent).transitions
    q = torch.zeros(*steps.actions.shape, 1, 3)
    returns = loss.compute_returns(steps._replace(discounts=0 * steps.discounts), q, q)
    expected = steps.rewards[..., 0] + steps.betas * steps.rewards[..., 1]
    torch.testing.assert_close(returns[..., 0], expected)


@pytest.mark.parametrize("preset", ["r2d2", "agent57"])
def test_initial_priorities_are_the_learners_for_frozen_weights(preset):
    agent = make_agent_with_data(
        preset, "memory_30"
    )  # it terminates, so no last frame's value is needed
    batch, tree = get_whole_replay_batch(agent), agent.buffer.sampler.tree
    stored = tree[len(tree) // 2 :][: len(agent.buffer)] ** (1 / 0.9)
    assert stored == pytest.approx(run_update(agent, batch)["priorities"], rel=1e-3, abs=1e-5)


def test_stored_behaviour_probabilities():
    agent = make_agent_with_data(
        "r2d2-retrace", "catch", epsilon__ladder_exponent=0, epsilon__ladder_base=0.3
    )
    batch = get_whole_replay_batch(agent)
    q, steps = agent.learner.networks.online.unroll_batch(batch)[:-1, :, 0], batch.transitions
    greedy = gather_action_values(q, steps.actions) == q.amax(-1)
    torch.testing.assert_close(
        steps.behavior_probabilities[steps.valid], torch.where(greedy, 0.8, 0.1)[steps.valid]
    )


def test_an_update_trains_all_but_the_random_target():
    agent = make_agent_with_data("agent57")
    before = {
        name: weight.clone() for name, weight in agent.learner.networks.trained.state_dict().items()
    }
    run_update(agent, get_whole_replay_batch(agent))
    for name, weight in agent.learner.networks.trained.state_dict().items():
        assert torch.equal(weight, before[name]) == ("random_target" in name), name


def test_updates_and_target_copies_keep_their_schedule():
    settings = {"replay__start_frames": 40, "learner__every_steps": 4, "target__period_frames": 20}
    envs = make_vector_env(ScriptedEnv([1] * 9))
    agent, copies = make_agent(make_reduced_config("dqn", envs=1, **settings), envs), []
    learner = agent.learner
    learner.networks.target.register_load_state_dict_post_hook(
        lambda *_: copies.append(agent.update_count)
    )
    for _ in range(100):
        agent.learn()
        collect_steps(agent, envs, 1)
    assert (agent.update_count, copies) == (15, [5, 10, 15])
