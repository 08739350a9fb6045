import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    ScriptedEnv,
    assert_same_state,
    collect_steps,
    get_whole_replay_batch,
    make_agent,
    make_paper_config,
    make_reduced_config,
    make_vector_env,
)

from qladder.agents.build import build_replay_buffer
from qladder.agents.envs.factory import make_env
from qladder.agents.envs.games import ATARI57
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.errors import UserError
from qladder.agents.replay.memory import check_replay_fits, estimate_replay_bytes
from qladder.agents.replay.tiles import TILE_BYTES
from qladder.agents.training import checkpoint
from qladder.agents.types import STEP_DTYPE, ActorStep, Spaces


def test_an_episode_of_five_steps_stores_five_transitions_with_clipped_rewards():
    envs = make_vector_env(ScriptedEnv([100, 0, 25, -3, 0], deaths=[2]))
    agent = make_agent(make_reduced_config("dqn", envs=1, target__n_steps=1), envs)
    collect_steps(agent, envs, 5)
    steps = get_whole_replay_batch(agent).transitions
    assert steps.rewards[0, :, 0].tolist() == [1, 0, 1, -1, 0]
    assert (steps.discounts[0] > 0).tolist() == [True, False, True, True, False]


@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    capacity=st.integers(12, 90),
    step_count=st.integers(60, 260),
    shape=st.sampled_from([(1, 1, 0, 1), (1, 1, 0, 3), (6, 3, 0, 2), (6, 3, 3, 2), (7, 7, 2, 1)]),
    stack=st.integers(1, 4),
)
def test_every_window_is_a_slice_of_one_episode(lengths, capacity, step_count, shape, stack):
    trace, stride, burn_in, n = shape
    config = make_reduced_config(
        "r2d2" if trace > 1 else "dqn",
        envs=len(lengths),
        learner__batch=1,
        network__stack=stack,
        target__n_steps=n,
        target__clip_rewards=False,
        replay__sampler="uniform",
        replay__actor_priorities=False,
        replay__capacity_steps=capacity,
        replay__trace_steps=trace,
        replay__stride_steps=stride,
        replay__burn_in_steps=burn_in,
    )
    envs = make_vector_env(*(ScriptedEnv(range(1, length + 1)) for length in lengths))
    agent = make_agent(config, envs)
    collect_steps(agent, envs, step_count)
    batch, windows = (
        get_whole_replay_batch(agent),
        agent.buffer.windows[: len(agent.buffer)].tolist(),
    )
    assert len(set(windows)) == len(windows)
    for i, (start, env, steps) in enumerate(windows):
        episode, episode_step = divmod(start, lengths[env])
        assert episode_step % stride == 0
        assert (
            steps
            == min(config.window_steps, lengths[env] - episode_step)
            == batch.transitions.valid[:, i].sum()
        )
        assert batch.transitions.rewards[:steps, i, 0].tolist() == list(
            range(episode_step + 1, episode_step + steps + 1)
        )
        offsets = range(-burn_in, steps + 1) if trace > 1 else (0, steps)
        for row, time in enumerate(episode_step + offset for offset in offsets):
            times = range(time - stack + 1, time + 1)
            expected = [[episode % 255 + 1, t + 1] if t >= 0 else [0, 0] for t in times]
            assert batch.inputs.frames[row, i].T.tolist() == expected
            assert batch.inputs.previous_rewards[row, i, 0] == max(time, 0)


def fill_replay(config, steps):
    """The replay, and the bytes that it holds."""
    envs = VectorEnv(partial(make_env, config), range(config.envs))
    rng, history = np.random.default_rng(1), []
    for _ in range(steps):
        frames = envs.observations
        envs.send(rng.integers(envs.spaces.actions, size=config.envs))
        history.append((frames, envs.receive()))
    tracemalloc.start()
    replay, records = (
        build_replay_buffer(config, envs.spaces, rng),
        np.zeros(config.envs, STEP_DTYPE),
    )
    state = np.zeros((config.envs, *replay.state_shape), np.float32)
    for frames, step in history:
        records["ended"] = step.ended
        replay.add_step(ActorStep(frames, None, records.copy(), step.observations, state, None))
        records["episode_step"] = np.where(step.ended, 0, records["episode_step"] + 1)
    replay.store_pending_steps()
    gc.collect()
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    frames = replay.frames  # tracemalloc does not see its memory maps
    mapped_bytes = frames.codes[: frames.time].nbytes + TILE_BYTES * sum(frames.pool.sizes)
    return replay, allocated_bytes + mapped_bytes


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "game"), [("dqn", "zaxxon"), ("agent57", "ms_pacman")])
def test_the_plan_is_within_a_tenth_of_the_measured_size(preset, game):
    config = make_paper_config(
        preset, game, envs=1, replay__capacity_steps=8000, replay__actor_priorities=False
    )
    assert fill_replay(config, 8000)[1] == pytest.approx(estimate_replay_bytes(config), rel=0.1)


def test_plans_at_the_papers_sizes():
    assert (
        np.mean([estimate_replay_bytes(make_paper_config("dueling-per", game)) for game in ATARI57])
        < 0.7e9
    )
    assert max(estimate_replay_bytes(make_paper_config("agent57", game)) for game in ATARI57) < 8e9


def test_a_replay_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match=r"needs [\d,]+ bytes.*Lower replay.capacity_steps"):
        check_replay_fits(make_paper_config("dqn"), 0.1)
    check_replay_fits(make_paper_config("dqn", frames="100k"), 0.1)


def test_saving_and_loading_hold_no_second_copy_of_the_frames(tmp_path):
    config, spaces = (
        make_paper_config("per", replay__capacity_steps=2500),
        Spaces((84, 84), np.dtype("u1"), 4),
    )
    rng, records = np.random.default_rng(0), np.zeros(1, STEP_DTYPE)
    replay, restored = (build_replay_buffer(config, spaces, rng) for _ in range(2))
    for records["episode_step"] in range(2700):
        frames = rng.integers(256, size=(1, 84, 84), dtype=np.uint8)
        replay.add_step(ActorStep(frames, None, records.copy(), frames, None, None))
    restored.load_state_dict(replay.state_dict())  # compiles
    tracemalloc.start()
    checkpoint.save(replay.state_dict(), tmp_path / "replay.zip")
    restored.load_state_dict(checkpoint.load(tmp_path / "replay.zip"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same_state(restored.state_dict(), replay.state_dict())
    assert peak < 0.4 * 2500 * frames.nbytes


@pytest.mark.parametrize("preset", ["dqn", "per", "per-rank", "r2d2"])
@pytest.mark.parametrize("capacity_steps", [150, 300, 10_000])
def test_the_state_of_a_smaller_budget_loads(preset, capacity_steps):
    def start_agent(frames):
        config = make_reduced_config(
            preset, envs=4, frames=frames, replay__capacity_steps=capacity_steps, learner__batch=4
        )
        envs = VectorEnv(partial(make_env, config), range(4))
        agent = make_agent(config, envs)
        collect_steps(agent, envs, 50)
        return agent

    restored, expected = (start_agent(4000).buffer for _ in range(2))
    restored.sampler.update(np.arange(4), np.full(4, 5.0))
    restored.load_state_dict(start_agent(200).buffer.state_dict())
    assert_same_state(restored.state_dict(), expected.state_dict())
