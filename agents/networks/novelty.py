"""NGU's networks: the inverse-dynamics embedding, and random network distillation (RND)."""

from collections.abc import Callable

from torch import Tensor, nn

from qladder.agents.networks.heads import LayerFactory
from qladder.agents.networks.layers import Float32Linear
from qladder.agents.networks.torsos import Torso

RND_OUTPUT_COUNT = CLASSIFIER_HIDDEN_SIZE = 128


class NoveltyNetworks(nn.Module):
    """The embedding and both RND networks take single frames [N, *shape, 1]."""

    def __init__(
        self, build_torso: Callable[[], Torso], embedding_size: int, action_count: int
    ) -> None:
        super().__init__()

        def build_encoder(output_count: int) -> nn.Sequential:
            torso = build_torso()
            return nn.Sequential(torso, Float32Linear(torso.feature_count, output_count))

        self.embedding = build_encoder(embedding_size).append(nn.ReLU())
        classifier_layers = LayerFactory(CLASSIFIER_HIDDEN_SIZE)
        self.classifier = classifier_layers.build_mlp(2 * embedding_size, action_count)
        self.predictor = build_encoder(RND_OUTPUT_COUNT)
        self.random_target = build_encoder(RND_OUTPUT_COUNT).requires_grad_(False)

    def compute_rnd_error(self, frames: Tensor) -> Tensor:
        return (self.predictor(frames) - self.random_target(frames)).square().sum(-1)
