from functools import partial

import numpy as np
import pytest
from support import (
    CPU,
    ScriptedEnv,
    collect_steps,
    make_agent,
    make_reduced_config,
    make_vector_env,
)

from qladder.agents.envs.atari import AtariEnv
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.training.evaluation import evaluate, run_episodes
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch


def run_evaluation(games, count, preset="dqn", **settings):
    envs = make_vector_env(*games)
    config = make_reduced_config(preset, evaluation__episodes=count, **settings)
    return evaluate(make_agent(config, envs), config, envs, 0)


def test_scores_are_raw_and_returns_are_as_in_training():
    (episode,) = run_evaluation([ScriptedEnv([100, 0, 25])], 1, target__discount=0.5)
    assert episode["score"] == 125
    assert episode["discounted_return"] == pytest.approx((1.25 + 0.5 + 1) / 3)


@pytest.mark.parametrize(("terminal", "returns"), [(True, 1), (False, (1.75 + 1.5 + 1) / 3)])
def test_a_game_of_three_lives_is_one_episode(terminal, returns):
    game = ScriptedEnv([10, 10, 10], deaths=[1, 2, 3])
    episodes = run_evaluation([game], 2, target__life_loss_terminal=terminal, target__discount=0.5)
    assert [(e["score"], e["discounted_return"]) for e in episodes] == [(30, returns)] * 2
    assert game.resets == 2 + 2  # on construction and for the trial, then once for each game


def test_short_games_are_not_favoured():
    episodes = run_evaluation([ScriptedEnv([0] * 9 + [1]), ScriptedEnv([0] * 99 + [10])], 4)
    assert np.mean([episode["score"] for episode in episodes]) == 5.5


def test_a_score_counter_that_overflows_is_flagged():
    episodes = run_evaluation([ScriptedEnv([5, -999_500]), ScriptedEnv([5, 5, 5])], 2)
    assert [episode["flagged"] for episode in episodes] == [1, 0]


def test_the_estimate_is_the_mean_of_max_q():
    envs, config = make_vector_env(ScriptedEnv([0] * 4)), make_reduced_config("dqn")
    agent, maxima = make_agent(config, envs), []
    agent.learner.networks.online.members[0].head.register_forward_hook(
        lambda *call: maxima.append(call[2].max().item())
    )
    (episode,) = run_episodes(next(agent.trials(1, np.random.default_rng(0))).player, envs, 1)
    assert episode["value_estimate"] == pytest.approx(np.mean(maxima))


class NoopPlayer:
    def act(self, observations):
        return np.zeros(len(observations), int)

    def observe(self, step):
        pass

    def finish(self, env):
        return {}


def test_a_stuck_game_stops_at_the_cap_and_counts():
    episodes = run_episodes(
        NoopPlayer(), VectorEnv(partial(AtariEnv, "breakout", max_frames=400), [0]), 2
    )
    assert episodes == [{"score": 0, "steps": 100, "truncated": 1, "flagged": 0}] * 2


def test_the_evaluators_bandit_selects_the_arm_unless_it_is_fixed():
    games = [ScriptedEnv([score]) for score in (0, 1, 7, 2)]
    episodes = run_evaluation(games, 4, "agent57", arms__count=4, evaluation__end_arms=True)
    arms = {
        role: [e["arm"] for e in episodes if e["role"] == role]
        for role in ("bandit", "score", "exploit", "explore")
    }
    assert arms == {
        "bandit": [0, 1, 2, 3],
        "score": [2] * 4,
        "exploit": [0] * 4,
        "explore": [3] * 4,
    }
    fixed = run_evaluation(games, 4, "agent57", arms__count=4, evaluation__arm=1)
    assert [episode["arm"] for episode in fixed] == [1] * 4


def test_actors_bandits_see_whole_extrinsic_returns():
    envs = make_vector_env(ScriptedEnv([2, 3, 4]))
    agent = make_agent(make_reduced_config("agent57", envs=1), envs)
    collect_steps(agent, envs, 7)
    assert agent.actor.arm_selector.window_returns[0, :3].tolist() == [9, 9, 0]


@pytest.mark.parametrize("preset", ["dqn", "agent57"])
def test_evaluating_does_not_change_training(preset):
    def train_weights(period):
        config = make_reduced_config(
            preset, frames=1600, replay__start_frames=800, evaluation__every_frames=period
        )
        loop = TrainingLoop(config, CPU, Stopwatch())
        assert sum(loop.iterate_steps()) == 1600 // period
        return [weight.tolist() for weight in loop.agent.learner.networks.trained.parameters()]

    assert train_weights(400) == train_weights(1600)


@pytest.mark.parametrize("envs", [1, 8])
def test_4000_frames_are_1000_steps(envs):
    config = make_reduced_config(
        "dqn", "pong", "smoke", envs=envs, frames=4000, replay__start_frames=4000
    )
    loop = TrainingLoop(config, CPU, Stopwatch())
    list(loop.iterate_steps())
    assert (loop.agent.step_count, loop.frames) == (1000, 4000)
    assert sorted({episode["frames"] for episode in loop.episodes}) == [1200, 2400, 3600, 4000]
