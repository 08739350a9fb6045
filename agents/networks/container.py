"""All the networks of an agent, with their mode and precision."""

import copy

import torch
from torch import nn

from qladder.agents.backends.bfloat16 import CopyRefresher, enable_bfloat16
from qladder.agents.networks.novelty import NoveltyNetworks
from qladder.agents.networks.q_network import QNetworks
from qladder.agents.networks.torsos import Torso
from qladder.agents.state import State, Stateful


class Networks(Stateful):
    """Every parameter is float32. The networks are in eval mode except during an update.

    Without a target network, `target` is `online`.
    """

    # `target` is restored first, because it may be `online`.
    saved = ("target", "trained")

    def __init__(
        self,
        online: QNetworks,
        novelty: NoveltyNetworks | None,
        has_target: bool,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.online, self.novelty, self.device = online, novelty, device
        self.target = copy.deepcopy(online).requires_grad_(False) if has_target else online
        # These are the keys of stored weights.
        self.trained = nn.ModuleDict({"q": online} | ({"novelty": novelty} if novelty else {}))
        everything = nn.ModuleList([self.trained, self.target]).to(device).eval()
        if dtype == torch.bfloat16:
            enable_bfloat16(everything)
        self.trained_copies = CopyRefresher(self.trained)
        self.target_copies = CopyRefresher(self.target)
        # Built-in modules have no train mode, so only these are switched.
        self.custom_modules = [member.head for member in online if member.is_custom_head]
        self.custom_modules += [
            module.layers
            for module in self.trained.modules()
            if isinstance(module, Torso) and module.is_custom and _is_trainable(module)
        ]

    def set_training(self, is_training: bool) -> None:
        for module in self.custom_modules:
            module.train(is_training)

    def refresh_copies(self) -> None:
        """Bring the bfloat16 copies up to date after any edit of the parameters."""
        self.trained_copies.refresh_if_modified()
        self.target_copies.refresh_if_modified()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.refresh_copies()


def _is_trainable(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())
