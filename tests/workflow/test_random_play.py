"""Our emulation against the table of random scores. A wrong scale or sign would show here."""

from functools import partial

import numpy as np
import pytest

from qladder.agents.envs.atari import AtariEnv
from qladder.agents.envs.games import ATARI57
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.training.evaluation import run_episodes
from qladder.workflow.analysis.normalisation import load_baselines

# docs/statistics.md lists these.
GAMES_WITH_LARGE_DEVIATION = {"atlantis", "double_dunk", "krull", "time_pilot", "video_pinball"}


class RandomPlayer:
    def __init__(self, actions):
        self.actions, self.rng = actions, np.random.default_rng(0)

    def act(self, observations):
        return self.rng.integers(self.actions, size=len(observations))

    def observe(self, step):
        pass

    def finish(self, env):
        return {}


@pytest.mark.slow
@pytest.mark.parametrize("game", ATARI57)
def test_random_play_scores_near_zero_when_normalised(game):
    envs = VectorEnv(partial(AtariEnv, game, max_frames=18_000), [0])
    score = np.mean(
        [episode["score"] for episode in run_episodes(RandomPlayer(envs.spaces.actions), envs, 2)]
    )
    random, human = load_baselines().loc[game, ["random", "human"]]
    hns = (score - random) / (human - random)
    assert (abs(hns) > 0.25) == (game in GAMES_WITH_LARGE_DEVIATION), (
        f"{score} against the table's {random}"
    )
