import numpy as np
import pytest
import torch
from support import ScriptedEnv, make_agent, make_reduced_config, make_vector_env, run_update

REWARDS = [1, 0, -1, 1, 1]


@pytest.mark.parametrize("truncates", [True, False])
def test_pqn_trains_on_lambda_returns_from_the_weights_that_acted(truncates):
    settings = {"learner__every_steps": 8, "learner__batch": 4, "network__stack": 1}
    config = make_reduced_config("pqn", envs=1, target__discount=0.9, **settings)
    envs = make_vector_env(ScriptedEnv(REWARDS, deaths=[2], truncates=truncates))
    agent, batches = make_agent(config, envs), []
    launch = agent.learner.launch
    agent.learner.launch = lambda *args, **kwargs: (
        batches.append(args[0]) or launch(*args, **kwargs)
    )

    for _ in range(2):  # the second rollout starts in mid-episode, with updated weights
        history = []
        batches.clear()
        for _ in range(8):
            observation, actions = envs.observations[0].tolist(), agent.act(envs.observations)
            envs.send(actions)
            agent.learn()
            step = envs.receive()
            next_q = agent.learner.networks.online(torch.from_numpy(step.observations)[..., None])
            history.append((observation, actions[0], step, next_q.q_values.max().item()))
            assert not batches
            agent.observe(step)

        expected, next_return = [], None
        for observation, action, step, value in reversed(history):
            is_last = next_return is None or step.ended[0]
            bootstrap = value if is_last else 0.65 * next_return + 0.35 * value
            is_terminal = step.terminated[0] or step.life_lost[0]
            next_return = step.rewards[0] + 0.9 * (not is_terminal) * bootstrap
            expected.append([*observation, action, next_return])
        assert len(batches) == 2 * 2
        for epoch in (batches[:2], batches[2:]):
            columns = [(b.observations[..., 0], b.actions, b.rewards) for b in epoch]
            actual = sorted(torch.cat([torch.column_stack(c) for c in columns]).tolist())
            np.testing.assert_allclose(actual, sorted(expected), atol=1e-5)


def test_the_loss_is_half_the_squared_error_against_the_stored_return():
    config = make_reduced_config("pqn", envs=1, learner__every_steps=4, learner__batch=4)
    envs = make_vector_env(ScriptedEnv(REWARDS))
    agent = make_agent(config, envs)
    for _ in range(4):
        envs.send(agent.act(envs.observations))
        agent.buffer.add_step(agent.actor.record_step(envs.receive()))
    _, batch = next(agent.buffer.iterate_batches(0))
    q = agent.learner.networks.online(batch.observations).q_values[range(4), batch.actions]
    expected = ((batch.rewards - q) ** 2 / 2).mean().item()
    assert run_update(agent, batch)["loss"] == pytest.approx(expected)
