"""The distributional and Munchausen losses, against loops over samples, atoms and actions."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import (
    ScriptedEnv,
    collect_steps,
    get_whole_replay_batch,
    make_agent,
    make_reduced_config,
    make_vector_env,
    perturb_weights,
)

REWARDS, N_STEPS, DISCOUNT = [1, 0, -1, 1, 1], 3, 0.9
ALPHA, TAU = 0.9, 0.5
MUNCHAUSEN = {"target__munchausen_alpha": ALPHA, "target__munchausen_tau": TAU}


def record_loss(preset, **settings):
    """The loss of one episode's transitions, and the output of every network call that it made."""
    defaults = {"envs": 1, "target__n_steps": N_STEPS, "target__discount": DISCOUNT}
    envs = make_vector_env(ScriptedEnv(REWARDS))
    agent = make_agent(make_reduced_config(preset, **defaults | settings), envs)
    collect_steps(agent, envs, len(REWARDS))
    batch, networks, calls = get_whole_replay_batch(agent), agent.learner.networks, {}
    perturb_weights(networks.online)

    def make_recorder(name):
        def call(observations):
            state = "s" if torch.equal(observations, batch.observations) else "s'"
            output = getattr(networks, name)(observations)
            arrays = {
                k: v.detach().double().numpy() for k, v in output._asdict().items() if v is not None
            }
            calls.setdefault((name, state), []).append(SimpleNamespace(**arrays))
            return output

        return call

    recorders = SimpleNamespace(online=make_recorder("online"), target=make_recorder("target"))
    return agent.learner.loss(recorders, batch), calls, batch.actions.tolist()


def get_transition(t):
    """The n-step reward and the bootstrap discount."""
    reward = sum(DISCOUNT**k * r for k, r in enumerate(REWARDS[t : t + N_STEPS]))
    return reward, DISCOUNT**N_STEPS * (t + N_STEPS < len(REWARDS))


def compute_softmax(x):
    return np.exp(x) / np.exp(x).sum()


def compute_huber(u):
    return u**2 / 2 if abs(u) <= 1 else abs(u) - 0.5


def compute_munchausen_return(calls, t, action, next_values):
    reward, discount = get_transition(t)
    pi, next_pi = (compute_softmax(calls["target", s][0].q_values[t] / TAU) for s in ("s", "s'"))
    bonus = ALPHA * np.clip(TAU * np.log(pi[action]), -1, 0)
    return reward + bonus + discount * sum(next_pi * (next_values - TAU * np.log(next_pi)))


@pytest.mark.parametrize("preset", ["c51", "rainbow", "der"])
def test_categorical_loss(preset):
    support = {"network__atoms": 5, "network__value_min": -2, "network__value_max": 2}
    output, calls, actions = record_loss(preset, **support)
    (online,), (target,) = calls["online", "s"], calls["target", "s'"]
    selector = target if preset == "c51" else calls["online", "s'"][0]
    atoms = np.arange(-2.0, 3)
    for t, action in enumerate(actions):
        reward, discount = get_transition(t)
        values = [atoms @ compute_softmax(selector.logits[t, :, a]) for a in range(3)]
        assert selector.q_values[t] == pytest.approx(values, abs=1e-6)
        p = compute_softmax(target.logits[t, :, np.argmax(values)])
        shifted = np.clip(reward + discount * atoms, -2, 2)
        m = [sum(p * np.maximum(0, 1 - abs(shifted - z))) for z in atoms]
        expected = -sum(m * np.log(compute_softmax(online.logits[t, :, action])))
        assert output.losses[t].item() == pytest.approx(expected, rel=1e-5)
        assert output.priorities[t].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("variant", [{}, {"target__double": True}, MUNCHAUSEN])
@pytest.mark.parametrize("preset", ["qr-dqn", "iqn"])
def test_quantile_loss(preset, variant):
    output, calls, actions = record_loss(preset, network__quantiles=4, **variant)
    (online,), target = calls["online", "s"], calls["target", "s'"][0]
    selector = calls.get(("online", "s'"), calls["target", "s'"])[-1]
    if preset == "qr-dqn":
        assert online.fractions[0].tolist() == [0.125, 0.375, 0.625, 0.875]
    elif variant != MUNCHAUSEN:
        assert len({call.fractions[0, 0] for call in (online, target, selector)}) == 3
    for t, action in enumerate(actions):
        reward, discount = get_transition(t)
        returns = reward + discount * target.quantiles[t, :, selector.quantiles[t].mean(0).argmax()]
        if variant == MUNCHAUSEN:
            returns = [compute_munchausen_return(calls, t, action, z) for z in target.quantiles[t]]
        expected = sum(
            np.mean([abs(tau - (y < theta)) * compute_huber(y - theta) for y in returns])
            for theta, tau in zip(online.quantiles[t, :, action], online.fractions[t], strict=True)
        )
        assert output.losses[t].item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("m-dqn", MUNCHAUSEN),
        ("dqn", {"learner__loss": "examples.munchausen:compute_loss", "options__tau": TAU}),
    ],
)
def test_munchausen_loss_uses_every_reward_of_an_n_step_window(preset, settings):
    output, calls, actions = record_loss(preset, **settings)
    for t, action in enumerate(actions):
        y = compute_munchausen_return(calls, t, action, calls["target", "s'"][0].q_values[t])
        expected = compute_huber(y - calls["online", "s"][0].q_values[t, action])
        assert output.losses[t].item() == pytest.approx(expected, rel=1e-4)
