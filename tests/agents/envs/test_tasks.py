import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from qladder.agents.envs.tasks import TASK_CLASSES, _generate_maze, make_task


def compute_mean_score(task, policy, episode_count):
    task.reset(seed=0)
    total = 0.0
    for _ in range(episode_count):
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = task.step(policy(task))
            total, ended = total + reward, terminated or truncated
        task.reset()
    return total / episode_count


def select_action_towards_coin(task):
    return min(
        range(4),
        key=lambda a: np.abs(np.subtract(task.get_next_cell(task.agent, a), task.goal)).sum(),
    )


def select_action_towards_goal(task):
    distances, cell = _generate_maze(task.size), task.goal
    while distances[cell] > distances[task.agent] + 1:
        cell = min((task.get_next_cell(cell, action) for action in range(4)), key=distances.get)
    return next(action for action in range(4) if task.get_next_cell(task.agent, action) == cell)


OPTIMAL_POLICIES = {
    "random_coin": select_action_towards_coin,
    "maze": select_action_towards_goal,
    "memory": lambda task: task.cue,
    "late_reward": lambda task: task.cue,
    "catch": lambda task: (task.ball - task.paddle + 1) % task.size,
}


@pytest.mark.parametrize("task", TASK_CLASSES.values())
def test_is_a_registered_gymnasium_environment(task):
    check_env(gym.make(f"qladder/{task.__name__}-v0").unwrapped)


@pytest.mark.parametrize("game", ["random_coin_9", "maze_5", "memory_2", "late_reward_2", "catch"])
def test_random_score(game):
    task, rng = make_task(game), np.random.default_rng(1)
    measured = compute_mean_score(task, lambda task: rng.integers(task.action_count), 1000)
    assert measured == pytest.approx(task.random_score(), rel=0.04, abs=0.05)


@pytest.mark.parametrize("game", OPTIMAL_POLICIES)
def test_optimal_score(game):
    task = make_task(game)
    assert compute_mean_score(task, OPTIMAL_POLICIES[game], 20) == task.optimal_score


def test_only_the_first_observation_depends_on_the_cue():
    task, observations_by_cue = make_task("memory_7"), {}
    for seed in range(8):
        first = task.reset(seed=seed)[0]
        observations_by_cue[first[0]] = [task.step(0)[0].tolist() for _ in range(7)]
    assert observations_by_cue[1] == observations_by_cue[-1]
    assert [frame[2] for frame in observations_by_cue[1]] == [0] * 6 + [1]


def test_only_wall_colors_change_when_the_agent_does_not_move():
    task = make_task("maze")
    before, after = task.reset(seed=0)[0], task.step(0)[0]
    assert np.array_equal(before[..., :2], after[..., :2])
    assert (before[..., 2] != after[..., 2]).sum() > len(task.walls) / 2
