"""Small tasks that each isolate one difficulty. Their random and optimal scores are exact."""

import random
from typing import Any

import gymnasium as gym
import numpy as np

from qladder.agents.envs.games import TASKS, split_task

Cell = tuple[int, int]
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


class Task(gym.Env[np.ndarray, Any]):
    """Subclasses implement `reset_state`, `apply_action`, `observe` and `random_score`."""

    action_count: int
    max_steps: int
    optimal_score = 1.0

    def __init__(self, size: int) -> None:
        self.size, self.step_count = size, 0
        self.reset_state()
        observation = self.get_observation()
        low, high = (0, 255) if observation.dtype == np.uint8 else (-1, 1)
        self.observation_space = gym.spaces.Box(
            low, high, observation.shape, observation.dtype.type
        )
        self.action_space = gym.spaces.Discrete(self.action_count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.step_count = 0
        self.reset_state()
        return self.get_observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated = self.apply_action(int(action))
        self.step_count += 1
        truncated = not terminated and self.step_count >= self.max_steps
        return self.get_observation(), reward, terminated, truncated, {}

    def reset_state(self) -> None:
        raise NotImplementedError

    def apply_action(self, action: int) -> tuple[float, bool]:
        """Returns the reward, and whether the episode terminated."""
        raise NotImplementedError

    def get_observation(self) -> np.ndarray:
        raise NotImplementedError

    def random_score(self) -> float:
        raise NotImplementedError


class GridTask(Task):
    """Four moves on a grid's open cells. Reaching the goal gives reward 1 and terminates."""

    action_count = 4
    cells: dict[Cell, int]
    agent: Cell
    goal: Cell

    def get_next_cell(self, cell: Cell, action: int) -> Cell:
        target = cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]
        return target if target in self.cells else cell

    def apply_action(self, action: int) -> tuple[float, bool]:
        self.agent = self.get_next_cell(self.agent, action)
        return float(self.agent == self.goal), self.agent == self.goal

    def compute_hitting_probabilities(self) -> np.ndarray:
        """[start, goal]: the probability that a random walk reaches the goal within `max_steps`."""
        next_indices = [
            [self.cells[self.get_next_cell(cell, a)] for a in range(4)] for cell in self.cells
        ]
        probabilities = np.eye(len(self.cells))
        for _ in range(self.max_steps):
            probabilities = probabilities[next_indices].mean(axis=1)
            np.fill_diagonal(probabilities, 1)
        return probabilities


class RandomCoin(GridTask):
    """Agent57's empty room, with agent and coin at random cells. Observes their coordinates."""

    max_steps = 200

    def __init__(self, size: int) -> None:
        self.cells = {divmod(index, size): index for index in range(size * size)}
        super().__init__(size)

    def reset_state(self) -> None:
        agent, goal = self.np_random.choice(len(self.cells), 2, replace=False).tolist()
        self.agent, self.goal = divmod(agent, self.size), divmod(goal, self.size)

    def get_observation(self) -> np.ndarray:
        return np.array([2 * x / (self.size - 1) - 1 for x in self.agent + self.goal], np.float32)

    def random_score(self) -> float:
        return float(
            self.compute_hitting_probabilities()[~np.eye(len(self.cells), dtype=bool)].mean()
        )


class Maze(GridTask):
    """A fixed maze whose goal is the farthest cell. Wall colors are resampled at every step."""

    WALL_COLORS = np.array([[0, 0, 64], [0, 0, 128], [0, 0, 192], [0, 0, 255]], np.uint8)

    def __init__(self, size: int) -> None:
        distances = _generate_maze(size)
        self.cells = {cell: index for index, cell in enumerate(distances)}
        self.goal = max(distances, key=distances.__getitem__)
        self.max_steps = 2 * distances[self.goal]
        self.walls = np.array([i for i in range(size * size) if divmod(i, size) not in self.cells])
        super().__init__(size)

    def reset_state(self) -> None:
        self.agent = (1, 1)

    def get_observation(self) -> np.ndarray:
        image = np.zeros((self.size, self.size, 3), np.uint8)
        colors = self.np_random.integers(len(self.WALL_COLORS), size=len(self.walls))
        image.reshape(-1, 3)[self.walls] = self.WALL_COLORS[colors]
        image[self.agent][0] = image[self.goal][1] = 255
        return image

    def random_score(self) -> float:
        return float(self.compute_hitting_probabilities()[self.cells[1, 1], self.cells[self.goal]])


def _generate_maze(size: int) -> dict[Cell, int]:
    """The open cells of a depth-first maze, and each one's path length from cell (1, 1)."""
    rng = random.Random(size)  # random() is stable across Python versions
    distances, path = {(1, 1): 0}, [(1, 1)]
    while path:
        row, column = current = path[-1]
        neighbors = [
            (row + 2 * row_offset, column + 2 * column_offset)
            for row_offset, column_offset in MOVES
        ]
        neighbors = [
            c for c in neighbors if c not in distances and min(c) > 0 and max(c) < size - 1
        ]
        if not neighbors:
            path.pop()
            continue
        next_cell = neighbors[int(rng.random() * len(neighbors))]
        distances[(row + next_cell[0]) // 2, (column + next_cell[1]) // 2] = distances[current] + 1
        distances[next_cell] = distances[current] + 2
        path.append(next_cell)
    return distances


class Memory(Task):
    """Only the first observation has the cue. `size` steps later, its action gives 1, else -1."""

    action_count = 2

    def reset_state(self) -> None:
        self.max_steps = self.size + 1
        self.cue = int(self.np_random.integers(2))

    def apply_action(self, action: int) -> tuple[float, bool]:
        is_query_step = self.step_count == self.size
        return (1.0 if action == self.cue else -1.0) if is_query_step else 0.0, is_query_step

    def get_observation(self) -> np.ndarray:
        cue = 2 * self.cue - 1 if self.step_count == 0 else 0
        return np.array(
            [cue, self.step_count / self.max_steps, self.step_count == self.size], np.float32
        )

    def random_score(self) -> float:
        return 0.0


class LateReward(Task):
    """The first action gives reward 1 at the end if it equals the cue, or else 0.5 immediately.

    The choice remains observable, so this needs a long horizon but no memory.
    """

    action_count = 2
    IMMEDIATE_REWARD = 0.5

    def reset_state(self) -> None:
        self.max_steps = self.size + 1
        self.cue, self.choice = int(self.np_random.integers(2)), 0

    def apply_action(self, action: int) -> tuple[float, bool]:
        if self.step_count == 0:
            self.choice = 1 if action == self.cue else -1
            return self.IMMEDIATE_REWARD * (self.choice < 0), False
        terminated = self.step_count == self.size
        return float(terminated and self.choice > 0), terminated

    def get_observation(self) -> np.ndarray:
        return np.array(
            [2 * self.cue - 1, self.choice, self.step_count / self.max_steps], np.float32
        )

    def random_score(self) -> float:
        return (1 + self.IMMEDIATE_REWARD) / 2


class Catch(Task):
    """A paddle on a ring of lanes. At every step a ball within one move gives reward 1."""

    action_count = 3
    max_steps = 20
    optimal_score = 20.0

    def reset_state(self) -> None:
        self.paddle = 0
        self._spawn_ball()

    def _spawn_ball(self) -> None:
        self.ball = (self.paddle + int(self.np_random.integers(-1, 2))) % self.size

    def apply_action(self, action: int) -> tuple[float, bool]:
        self.paddle = (self.paddle + action - 1) % self.size
        caught = self.paddle == self.ball
        self._spawn_ball()
        return float(caught), False

    def get_observation(self) -> np.ndarray:
        lanes = np.zeros((2, self.size), np.uint8)
        lanes[0, self.paddle] = lanes[1, self.ball] = 255
        return lanes

    def random_score(self) -> float:
        return self.max_steps / 3


TASK_CLASSES: dict[str, type[Task]] = {
    "random_coin": RandomCoin,
    "memory": Memory,
    "maze": Maze,
    "late_reward": LateReward,
    "catch": Catch,
}


def make_task(game: str) -> Task:
    task, size = split_task(game)
    return TASK_CLASSES[task](size)


for _name, _class in TASK_CLASSES.items():
    _entry_point = f"{__name__}:{_class.__name__}"
    gym.register(
        f"qladder/{_class.__name__}-v0", _entry_point, kwargs={"size": TASKS[_name].default}
    )
