"""The device side of learning: loss, gradient, optimiser step and target update."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qladder.agents.backends.cuda_graph import PendingOutputs, wrap_device_function
from qladder.agents.backends.device_tiles import DeviceTilePool
from qladder.agents.backends.fused_optimiser import compute_gradient_norm
from qladder.agents.backends.packing import convert_to_tensors, move_to_device
from qladder.agents.errors import UserError
from qladder.agents.metrics import collect_component_metrics
from qladder.agents.networks.container import Networks
from qladder.agents.state import Stateful
from qladder.agents.training.diagnostics import measure_dormant_share, select_probe_samples
from qladder.agents.training.noise import seed_noise
from qladder.agents.training.optimisers import Optimiser
from qladder.agents.training.target_updates import TargetUpdate
from qladder.agents.types import Batch, LossOutput

Loss = Callable[[Networks, Batch], LossOutput]


class Learner(Stateful):
    saved = ("networks", "optimisers")

    def __init__(
        self,
        networks: Networks,
        loss: Loss,
        optimisers: list[Optimiser],
        target_update: TargetUpdate | None,
        reduction: str,
        novelty_loss: Callable[[Batch], Tensor] | None = None,
        augment_batch: Callable[[Batch], Batch] | None = None,
        tile_pool: DeviceTilePool | None = None,
    ) -> None:
        self.networks, self.loss, self.optimisers = networks, loss, tuple(optimisers)
        self.target_update, self.reduction = target_update, reduction
        self.novelty_loss, self.augment_batch = novelty_loss, augment_batch
        self.tile_pool, self.outputs_metrics = tile_pool, True
        self.run_step = wrap_device_function(self.step, networks.device, "the update")

    def launch(
        self,
        batch: Batch,
        learning_rate_scale: np.ndarray,
        *,
        update_count: int,
        seed: int | None,
        with_metrics: bool,
    ) -> PendingOutputs:
        """Start an update. It outputs `loss`, `priorities`, and any metrics as unreduced arrays."""
        networks = self.networks
        # A graph's outputs cannot vary between calls.
        self.outputs_metrics = with_metrics or networks.device.type == "cuda"
        networks.refresh_copies()
        with seed_noise(networks.device, seed):
            networks.set_training(True)
            pending_outputs = self.run_step(batch, learning_rate_scale)
            networks.set_training(False)
            self._finish_update(learning_rate_scale, update_count)
        return pending_outputs

    def step(self, batch: Batch, learning_rate_scale: Tensor) -> dict[str, Tensor]:
        """The part of an update that has fixed shapes and never synchronises with the host."""
        for optimiser in self.optimisers:
            optimiser.group.zero_grad()
        batch = self._decode_batch(batch)
        if self.augment_batch:
            batch = self.augment_batch(batch)
        output = self.loss(self.networks, batch)
        if not isinstance(output, LossOutput) or output.losses.shape != batch.weights.shape:
            raise UserError(
                "learner.loss must return a LossOutput with one loss for each sample: "
                f"`losses` must have shape {tuple(batch.weights.shape)}."
            )
        loss = (output.losses * batch.weights).sum()
        if self.reduction == "mean":
            loss = loss / len(batch.weights)
        loss.backward()
        metrics = {name: torch.as_tensor(value) for name, value in output.metrics.items()}
        if self.novelty_loss:
            metrics["novelty_loss"] = self.novelty_loss(batch)
            metrics["novelty_loss"].backward()
        priorities = output.losses.abs() if output.priorities is None else output.priorities
        outputs = {"loss": loss, "priorities": priorities}
        if self.outputs_metrics:
            outputs = metrics | outputs | {"gradient_norm": self._compute_gradient_norm()}
        for optimiser in self.optimisers:
            if optimiser.is_capturable:
                optimiser.step(learning_rate_scale)
        return {name: tensor.detach().float() for name, tensor in outputs.items()}

    def store_tiles(self, start: int, tiles: np.ndarray) -> None:
        assert self.tile_pool
        if self.tile_pool.store_tiles(start, tiles):
            self.run_step = wrap_device_function(self.step, self.networks.device, "the update")

    def measure_dormant_share(self, batch: Batch, seed: int | None) -> float | None:
        device = self.networks.device
        batch = move_to_device(convert_to_tensors(batch), device)
        samples = select_probe_samples(self._decode_batch(batch))
        with seed_noise(device, seed):
            return measure_dormant_share(self.networks.online, *samples)

    def collect_metrics(self) -> dict[str, float]:
        modules = self.networks.custom_modules
        return collect_component_metrics(child for m in modules for child in m.modules())

    def get_weights(self) -> dict[str, Tensor]:
        return self.networks.trained.state_dict()

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        self.networks.trained.load_state_dict(weights)
        self.networks.refresh_copies()

    def _decode_batch(self, batch: Batch) -> Batch:
        if not self.tile_pool:
            return batch
        frames = self.tile_pool.decode_stacks(batch.inputs.frames)  # type: ignore[arg-type]
        return batch._replace(inputs=batch.inputs._replace(frames=frames))

    @torch.no_grad()
    def _finish_update(self, learning_rate_scale: np.ndarray, update_count: int) -> None:
        networks = self.networks
        for optimiser in self.optimisers:
            if not optimiser.is_capturable:
                optimiser.step(torch.as_tensor(learning_rate_scale))
                networks.trained_copies.refresh()  # unconditional: it may have edited `.data`
        if self.target_update:
            self.target_update(networks.online, networks.target, update_count)

    def _compute_gradient_norm(self) -> Tensor:
        """Of the Q-networks, before clipping."""
        optimisers = self.optimisers[: len(self.networks.online.members)]
        gradients = [g for optimiser in optimisers for g in optimiser.group.get_gradients()]
        return compute_gradient_norm(gradients)
