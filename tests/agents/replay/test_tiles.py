import numpy as np
import pytest
import torch
import zstandard
from support import CPU, make_paper_config

from qladder.agents.backends.device_tiles import DeviceTilePool
from qladder.agents.backends.packing import convert_to_tensors
from qladder.agents.build import build_replay_buffer
from qladder.agents.errors import UserError
from qladder.agents.replay.frames import FrameStore, append_to_stacks
from qladder.agents.training import checkpoint
from qladder.agents.training.migration import _migrate_frames
from qladder.agents.types import STEP_DTYPE, ActorStep, Spaces

UINT8, FLOAT32 = np.dtype("u1"), np.dtype("f4")
ATARI = Spaces((84, 84), UINT8, 2)


def generate_frames(spaces, count, env_count=3):
    """Noise, which fills segments quickly, in a third of the steps, and otherwise small edits."""
    rng = np.random.default_rng(0)
    for time in range(count):
        if time % 3 == 0:
            frames = rng.integers(256, size=(env_count, *spaces.shape)).astype(spaces.dtype)
        frames = frames.copy()
        frames.flat[rng.integers(frames.size)] = time % 256
        yield frames


@pytest.mark.parametrize(
    "spaces",
    [ATARI, Spaces((50, 37, 3), UINT8, 2), Spaces((8, 300), FLOAT32, 2), Spaces((5,), FLOAT32, 2)],
)
def test_host_and_device_decode_the_stored_frames_while_segments_are_reused(spaces, tmp_path):
    config = make_paper_config("dqn", envs=3, replay__capacity_steps=1500, network__stack=2)
    host = build_replay_buffer(config, spaces, None)

    def build_remote_buffer():
        device = DeviceTilePool(host.frames.pool.layout, 1, CPU.device)
        return build_replay_buffer(config, spaces, None, device.store_tiles), device

    remote, device = build_remote_buffer()
    history, records = list(generate_frames(spaces, 1801)), np.zeros(3, STEP_DTYPE)
    rng = np.random.default_rng(1)
    for time in range(1800):
        records["episode_step"], records["ended"] = time % 7, time % 7 == 6
        terminal_frames = 255 - history[time]
        for buffer in (host, remote):
            buffer.add_step(ActorStep(history[time], None, records, terminal_frames, None, None))
            buffer.store_pending_steps()
        if time == 1000:
            checkpoint.save(remote.state_dict(), tmp_path / "replay.zip")
            remote, device = build_remote_buffer()
            remote.load_state_dict(checkpoint.load(tmp_path / "replay.zip"))
        if time < 10 or time % 100 > 4:
            continue
        indices, weights = rng.integers(len(host), size=16), np.ones(16, np.float32)
        stacks = host.build_batch(indices, weights).inputs.frames
        encoded = convert_to_tensors(remote.build_batch(indices, weights).inputs.frames)
        assert torch.equal(stacks, device.decode_stacks(encoded))
        for i, (start, env, _) in enumerate(host.windows[indices].tolist()):
            first = history[start][env]
            following = 255 - first if start % 7 == 6 else history[start + 1][env]
            assert np.array_equal(stacks[1, i], np.stack([first, following], -1))
    # Under half of the ring's tiles are distinct, and one segment is partly expired.
    pool = host.frames.pool
    assert len(pool.sizes) <= 1.5 * host.ring_length * pool.layout.tile_count / 2**16 + 2
    assert len(host.frames.terminal_codes) <= 3 * (host.ring_length // 7 + 1)


def test_a_repeated_frame_adds_no_tile():
    store = FrameStore(ATARI, 3, 100)
    frames = next(generate_frames(ATARI, 1))
    for _ in range(5):
        store.append(frames)
    assert store.pool.sizes == [1 + 3 * 147]


def test_an_observation_that_fits_no_segment_is_refused():
    with pytest.raises(UserError, match=r"shape \(2000, 2000\) has 4,000,000 bytes"):
        FrameStore(Spaces((2000, 2000), UINT8, 2), 1, 10)


@pytest.mark.parametrize("depth", [1, 4])
def test_appending_drops_the_oldest_frame(depth):
    stacks, frames = np.arange(30 * depth).reshape(2, 3, 5, depth), -np.arange(30).reshape(2, 3, 5)
    expected = np.concatenate([stacks[..., 1:], frames[..., None]], -1)
    assert np.array_equal(append_to_stacks(stacks, frames), expected)


@pytest.mark.parametrize("step_count", [3, 8, 37, 64])
def test_format_1_frames_migrate_after_the_ring_has_wrapped(step_count):
    ring_length, chunk_length, chunk_count = 10, 4, 4
    history = np.stack(list(generate_frames(ATARI, step_count)))
    state = {
        "tick": step_count,
        "open": np.zeros((3, 4, 84, 84), UINT8),
        "chunks": {},
        "finals": {},
    }
    ended, expected = np.zeros((ring_length, 3), bool), FrameStore(ATARI, 3, ring_length)
    expected.time = max(0, step_count - ring_length)
    for time, frames in enumerate(history):
        state["open"][:, time % chunk_length] = frames
        ended[time % ring_length] = np.arange(3) == time % 5
        if is_kept := time >= step_count - ring_length:
            expected.append(frames)
        for env in range(3):
            if time % chunk_length == chunk_length - 1:
                key = time // chunk_length % chunk_count * 3 + env
                state["chunks"][key] = zstandard.compress(state["open"][env].tobytes())
            if env == time % 5:
                key = time % (chunk_count * chunk_length) * 3 + env
                state["finals"][key] = zstandard.compress((~frames[env]).tobytes())
                if is_kept:
                    expected.add_terminal_frame(env, ~frames[env])
    np.testing.assert_equal(_migrate_frames(state, ended), expected.state_dict())
