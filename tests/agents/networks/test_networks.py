import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    ScriptedEnv,
    collect_steps,
    get_whole_replay_batch,
    make_agent,
    make_paper_config,
    make_vector_env,
)

from qladder.agents.backends.bfloat16 import enable_bfloat16, scale_pixels
from qladder.agents.build import build_q_network
from qladder.agents.networks.heads import combine_dueling_streams
from qladder.agents.networks.layers import Conv2dReLU, NoisyLinear
from qladder.agents.types import Spaces

NATURE_TORSO = 8224 + 32832 + 36928


def build_network(preset, **settings):
    torch.manual_seed(0)
    return build_q_network(make_paper_config(preset, **settings), Spaces((84, 84), np.uint8, 6))


def sample_frames(count):
    return torch.randint(256, (count, 84, 84, 4), generator=torch.manual_seed(1), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("preset", "parameter_count"),
    [
        ("dqn-2013", 4112 + 8224 + 2593 * 256 + 257 * 6),
        ("dqn", NATURE_TORSO + 3137 * 512 + 513 * 6),
        ("double-tuned", NATURE_TORSO + 3137 * 512 + 512 * 6 + 1),
        ("dueling", NATURE_TORSO + 2 * 3137 * 512 + 513 * 7),
        ("c51", NATURE_TORSO + 3137 * 512 + 513 * 6 * 51),
        ("qr-dqn", NATURE_TORSO + 3137 * 512 + 513 * 6 * 200),
        ("iqn", NATURE_TORSO + 65 * 3136 + 3137 * 512 + 513 * 6),
        ("noisy", NATURE_TORSO + 2 * (3137 * 512 + 513 * 6)),
        ("rainbow", NATURE_TORSO + 2 * (2 * 3137 * 512 + 513 * 7 * 51)),
        ("der", 101 * 32 + 801 * 64 + 2 * (2 * 577 * 256 + 257 * 7 * 51)),
        ("drq-eps", NATURE_TORSO + 7745 * 512 + 513 * 7),
        ("pqn", NATURE_TORSO + 3137 * 512 + 513 * 6 + 2 * (32 + 64 + 64 + 512)),
    ],
)
def test_parameter_counts(preset, parameter_count):
    assert sum(weight.numel() for weight in build_network(preset).parameters()) == parameter_count


def test_dueling_aggregation():
    value, advantage = torch.zeros(2, 1), torch.tensor([[1.0, 2], [-2, 3]])
    assert combine_dueling_streams(value, advantage).tolist() == [[-0.5, 0.5], [-2.5, 2.5]]
    assert combine_dueling_streams(value + 1, advantage, "max").tolist() == [[0, 1], [-4, 1]]
    assert combine_dueling_streams(value[1:], advantage[1:]).tolist() == [[-2.5, 2.5]]


def test_rainbows_streams_are_combined_for_each_atom_before_the_softmax():
    head = build_network("rainbow", network__noisy_sigma=0).head
    features = torch.randn(2, 3136)
    value, advantage = head.streams.compute_streams(features)
    advantage = advantage.view(2, 51, 6)
    expected = value[..., None] + advantage - advantage.mean(2, keepdim=True)
    torch.testing.assert_close(head(features).logits, expected)


def test_iqn_multiplies_features_by_a_cosine_embedding():
    head, features = build_network("iqn").head, torch.randn(2, 3136)
    output = head(features)
    tau = output.fractions[1, 5].item()
    cosines = torch.tensor([math.cos(math.pi * i * tau) for i in range(1, 65)])
    phi = F.linear(cosines, head.embedding.weight, head.embedding.bias).relu()
    expected = head.streams((features[1] * phi)[None])[0]
    torch.testing.assert_close(output.quantiles[1, 5], expected, atol=1e-4, rtol=0)


def test_a_noisy_layer_equals_a_linear_layer_with_factorised_noise():
    layer, x = NoisyLinear(16, 3, 0.5), torch.randn(4, 16)
    assert (layer.weight_sigma == 0.125).all() and (layer.bias_sigma == 0.125).all()
    torch.nn.init.uniform_(layer.weight_sigma)
    noise = torch.randn(19, generator=torch.manual_seed(2))
    f_out, f_in = (noise.sign() * noise.abs().sqrt()).split([3, 16])
    weight = layer.weight + layer.weight_sigma * torch.outer(f_out, f_in)
    torch.manual_seed(2)
    torch.testing.assert_close(layer(x), F.linear(x, weight, layer.bias + layer.bias_sigma * f_out))
    assert not torch.equal(layer(x), layer(x))


def test_convolution_with_same_padding_and_layer_norm():
    layer, x = Conv2dReLU(3, 5, 4, 2, same_padding=True, layer_norm=True), torch.randn(2, 3, 21, 20)
    y = F.conv2d(F.pad(x, (1, 1, 1, 2)), layer.weight, layer.bias, 2)
    y = (y - y.mean(1, keepdim=True)) / (y.var(1, correction=0, keepdim=True) + 1e-6).sqrt()
    torch.testing.assert_close(layer(x), y.relu(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("preset", "variance"), [("dqn", 1 / (3 * 3136)), ("pqn", 2 / 3136), ("drq-eps", 2 / 8256)]
)
def test_initial_variance_of_the_hidden_layer(preset, variance):
    weight = next(build_network(preset).head.parameters())
    assert weight.var().item() == pytest.approx(variance, rel=0.01)


def test_the_dueling_gradient_is_scaled_as_it_enters_the_convolutions():
    scaled = build_network("dueling")
    plain = build_network("dueling", network__torso_gradient_scale=1)
    outputs = [network(sample_frames(2)).q_values for network in (scaled, plain)]
    assert torch.equal(*outputs)
    sum(outputs).square().sum().backward()
    for (name, actual), unscaled in zip(scaled.named_parameters(), plain.parameters(), strict=True):
        factor = 2**-0.5 if name.startswith("torso") else 1
        torch.testing.assert_close(actual.grad, factor * unscaled.grad)


class WhiteEnv(ScriptedEnv):
    def get_observation(self):
        return np.full((84, 84), 255, np.uint8)


def test_pixel_255_is_1_in_acting_and_in_replay():
    envs = make_vector_env(WhiteEnv([0] * 20))
    settings = {"replay__start_frames": 0, "epsilon__final": 0, "epsilon__decay_frames": 1}
    agent = make_agent(make_paper_config("dqn", frames=400, **settings), envs)
    collect_steps(agent, envs, 8)
    online = agent.learner.networks.online
    w, x = [weight.detach() for weight in online.parameters()], torch.ones(1, 4, 84, 84)
    for layer, stride in enumerate((4, 2, 1)):
        x = F.conv2d(x, w[2 * layer], w[2 * layer + 1], stride).relu()
    expected = F.linear(F.linear(x.permute(0, 2, 3, 1).flatten(), w[6], w[7]).relu(), w[8], w[9])
    torch.testing.assert_close(torch.from_numpy(agent.actor.output.action_values[0]), expected)
    observations = get_whole_replay_batch(agent).observations
    torch.testing.assert_close(online(observations).q_values[-1], expected)


@pytest.mark.parametrize("preset", ["dueling", "der", "pqn"])
def test_bfloat16_keeps_float32_parameters_and_q_values(preset):
    network = build_network(preset)
    expected = network(sample_frames(4)).q_values
    enable_bfloat16(network)
    actual = network(sample_frames(4)).q_values
    assert {tensor.dtype for tensor in (actual, *network.parameters())} == {torch.float32}
    assert not torch.equal(actual, expected) and not torch.equal(actual, actual.bfloat16().float())
    torch.testing.assert_close(actual, expected, atol=0.02 * expected.abs().max().item(), rtol=0)


def test_the_fused_pixel_cast_equals_torchs():
    pixels = torch.arange(256, dtype=torch.uint8).view(16, 16).T
    assert torch.equal(scale_pixels(pixels, torch.bfloat16), (pixels / 255).bfloat16())


def test_splitting_a_large_batch_does_not_change_its_rows():
    torso, frames = build_network("dqn").torso, sample_frames(160)
    torch.testing.assert_close(torso(frames)[-3:], torso(frames[-3:]))


def test_the_lstm_stays_in_the_mode_in_which_cudnn_has_a_gradient():
    assert build_network("r2d2").eval().core.lstm.training


def test_weights_have_the_keys_of_stored_runs():
    assert [name for name in build_network("r2d2").state_dict() if name.endswith(".weight")] == [
        *("torso.layers.0.weight", "torso.layers.2.weight", "torso.layers.4.weight"),
        *("core.embed.0.weight", "head.value.0.weight", "head.value.2.weight"),
        *("head.advantage.0.weight", "head.advantage.2.weight"),
    ]
