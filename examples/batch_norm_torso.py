"""A custom torso: Nature's convolutions with batch normalisation.

qladder train dqn-adam pong --study quick --set network.torso=examples.batch_norm_torso:build_torso
"""

from torch import nn


def build_torso(channel_count: int, *, momentum: float = 0.1) -> nn.Module:
    layers = nn.Sequential()
    for output_count, kernel_size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        layers.append(nn.Conv2d(channel_count, output_count, kernel_size, stride, bias=False))
        layers.append(nn.BatchNorm2d(output_count, momentum=momentum))
        layers.append(nn.ReLU())
        channel_count = output_count
    return layers
