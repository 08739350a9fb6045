"""Sharing the distinct patches of a batch gives the outputs and gradients of plain convolutions."""

from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from qladder.agents.backends.distinct_patches import find_distinct_patches
from qladder.agents.envs.atari import AtariEnv
from qladder.agents.networks import torsos
from qladder.agents.networks.torsos import CONVOLUTIONS, Torso, build_torso_layers


def make_torso(name, shape=(84, 84), stack=4, layer_norm=False, motion_gain=0):
    torch.manual_seed(0)
    return Torso(name, partial(build_torso_layers, name, 8, layer_norm), shape, stack, motion_gain)


@pytest.fixture(scope="module")
def atari_stacks():
    env = AtariEnv("seaquest")
    env.reset(seed=0)
    frames = np.stack([env.step(step % 5)[0] for step in range(60)])
    return torch.from_numpy(sliding_window_view(frames, 4, axis=0)[::12].copy())


def assert_matches_plain_layers(torso, frames):
    """Float frames take the path of plain convolutions."""
    outputs = torso(frames), torso(frames / 255)
    gradients = [torch.autograd.grad(y.square().sum(), list(torso.parameters())) for y in outputs]
    for actual, expected in (outputs, *zip(*gradients, strict=True)):
        assert actual.shape == expected.shape
        assert (actual - expected).abs().max() < 1e-3 * expected.abs().max()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    shape=st.tuples(*(st.integers(*bounds) for bounds in [(1, 3), (4, 9), (4, 12), (1, 4)])),
    size=st.integers(1, 4),
    stride=st.integers(1, 4),
    density=st.sampled_from([0, 0.02, 0.5]),
    dtype=st.sampled_from([np.uint8, np.int32]),
)
def test_each_patch_is_listed_exactly_once(shape, size, stride, density, dtype):
    images = (np.random.default_rng(0).random(shape) < density).astype(dtype)
    patches, indices = find_distinct_patches(images, size, stride)
    windows = sliding_window_view(images, (size, size), (1, 2))[:, ::stride, ::stride]
    expected = np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], -1)
    np.testing.assert_array_equal(patches[indices], expected)
    assert len(patches) == len(np.unique(expected.reshape(indices.size, -1), axis=0))


@pytest.mark.parametrize("options", [{}, {"layer_norm": True}, {"motion_gain": 4}])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_torsos_on_atari_frames(name, options, atari_stacks):
    assert_matches_plain_layers(make_torso(name, **options), atari_stacks)


@pytest.mark.parametrize(("shape", "stack"), [((37, 41), 1), ((39, 50, 3), 2)])
def test_torsos_on_noise_of_any_shape(shape, stack):
    torso = make_torso("nature", shape, stack, motion_gain=2)
    frames = torch.randint(256, (3, *shape, stack), dtype=torch.uint8)
    assert_matches_plain_layers(torso, frames.transpose(1, 2).contiguous().transpose(1, 2))


def test_patches_are_shared_unless_a_layer_has_a_hook(atari_stacks, monkeypatch):
    calls, convolve = [], torsos.convolve_distinct_patches
    monkeypatch.setattr(
        torsos, "convolve_distinct_patches", lambda *a: calls.append("shared") or convolve(*a)
    )
    torso = make_torso("nature")
    torso(atari_stacks)
    torso.layers[1].register_forward_hook(lambda *_: calls.append("hook"))
    torso(atari_stacks)
    assert calls == ["shared", "hook"]


def test_motion_gain_replaces_older_frames_by_scaled_differences():
    stacks = torch.tensor([[1.0, 2, 5, 4]])
    assert torsos.emphasise_motion(stacks, 3).tolist() == [[3, 9, -3, 4]]
    assert torsos.emphasise_motion(stacks[:, :1], 3).tolist() == [[1]]
