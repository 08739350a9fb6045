"""Faulty agents still seem to train, so each must really learn. `small` is the longer study."""

import numpy as np
import pytest
import torch
from support import CPU, FEED_FORWARD, RECURRENT, make_reduced_config

from qladder.agents.envs.tasks import make_task
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.stopwatch import Stopwatch

SEEDS = (1, 2, 3)
# Catch needs neither history nor foresight, and is learned far sooner without them.
CATCH = {"frames": "96k", "evaluation__every_frames": "2k", "evaluation__episodes": 20}
CATCH |= {"network__stack": 1, "target__discount": 0.8}


def train_and_score(config, threshold=np.inf):
    """Normalised evaluation scores, until two in a row have reached `threshold`."""
    task, loop, normalised_scores = (
        make_task(config.game),
        TrainingLoop(config, CPU, Stopwatch()),
        [],
    )
    for _ in filter(None, loop.iterate_steps()):
        normalised_scores.append(
            (loop.scores[-1] - task.random_score()) / (task.optimal_score - task.random_score())
        )
        if len(normalised_scores) > 1 and min(normalised_scores[-2:]) >= threshold:
            break
    return normalised_scores


def mark_if_slow(preset):
    is_slow = preset in ("der", "agent57-burn-in") or preset.startswith("ngu-")
    return pytest.param(preset, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("preset", [mark_if_slow(p) for p in (*FEED_FORWARD, *RECURRENT)])
def test_every_agent_learns_to_catch(preset):
    config = make_reduced_config(preset, **CATCH)
    assert min(train_and_score(config, 0.95)[-2:]) >= 0.95


@pytest.mark.parametrize(
    "settings", [{"precision": "bfloat16"}, {"network__aggregation": "max"}, {"target__n_steps": 3}]
)
def test_variants_learn_too(settings):
    config = make_reduced_config("dueling", **CATCH, **settings)
    assert min(train_and_score(config, 0.95)[-2:]) >= 0.95


@pytest.mark.parametrize("seed", SEEDS)
def test_r2d2_remembers_what_dqn_cannot(seed):
    settings = {"seed": seed, "frames": "32k", "evaluation__every_frames": "4k"}
    assert train_and_score(make_reduced_config("r2d2", "memory", **settings), 1)[-2:] == [1, 1]
    assert abs(np.mean(train_and_score(make_reduced_config("dqn", "memory", **settings)))) < 0.2


@torch.no_grad()
def measure_colour_sensitivity(embedding):
    """Squared distance that new wall colours cause, over the distance that one move causes."""
    maze, embeddings = make_task("maze"), []
    maze.reset(seed=0)
    for maze.agent in [
        (1, 1),
        *(cell for action in range(4) if (cell := maze.get_next_cell((1, 1), action)) != (1, 1)),
    ]:
        embeddings.append(
            embedding(
                torch.from_numpy(np.stack([maze.get_observation() for _ in range(100)]))[..., None]
            )
        )
    start, neighbour = embeddings[:2]
    return (start[:50] - start[50:]).square().sum(1).mean() / (start - neighbour).square().sum(
        1
    ).mean()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_embedding_learns_to_ignore_distractors(seed):
    loop = TrainingLoop(
        make_reduced_config("ngu", "maze", seed=seed, frames="24k"), CPU, Stopwatch()
    )
    embedding = loop.agent.learner.networks.novelty.embedding
    before = measure_colour_sensitivity(embedding)
    list(loop.iterate_steps())
    assert before > 0.5 and measure_colour_sensitivity(embedding) < 0.1
