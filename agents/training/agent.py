"""The agent of every preset: it passes data between an actor, a buffer and a learner."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from qladder.agents.backends.cuda_graph import PendingOutputs
from qladder.agents.config import Config
from qladder.agents.errors import DivergedError
from qladder.agents.exploration.arm_selectors import ArmSelector, SlidingWindowUCB
from qladder.agents.metrics import MetricAverages, collect_component_metrics
from qladder.agents.replay.protocol import Buffer
from qladder.agents.state import State, Stateful
from qladder.agents.training.actor import Actor
from qladder.agents.training.evaluation import check_value_range
from qladder.agents.training.learner import Learner
from qladder.agents.training.migration import BANDIT_KEYS, is_format_1, migrate_agent_state
from qladder.agents.training.noise import sample_seed
from qladder.agents.training.protocol import Player, Trial
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.types import Batch, Step

# Metrics are taken from the first update of each logging interval, and from one in this many.
METRIC_PERIOD_UPDATES = 32


@dataclass(eq=False)
class QLearningAgent(Stateful):
    saved = (
        *("step_count", "update_count", "learner", "buffer", "actor"),
        *("evaluation_bandit", "noise_rng", "metrics"),
    )

    config: Config
    stopwatch: Stopwatch
    actor: Actor
    buffer: Buffer
    learner: Learner
    schedule: Callable[[float], float]
    build_player: Callable[[int, ArmSelector, np.random.Generator], Player]
    evaluation_bandit: SlidingWindowUCB | None
    noise_rng: np.random.Generator | None
    step_count: int = 0
    update_count: int = 0
    metrics: MetricAverages = field(default_factory=MetricAverages)
    pending_update: tuple[np.ndarray, PendingOutputs, bool] | None = None

    @property
    def frames(self) -> int:
        return self.step_count * self._frames_per_step

    @cached_property
    def _frames_per_step(self) -> int:
        return self.config.frames_per_step

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self.actor.select_actions(observations, self.frames)

    def learn(self) -> None:
        """On a GPU, the last update is still running when this returns."""
        switch_phase = self.stopwatch.switch
        switch_phase("sampling")
        for indices, batch in self.buffer.iterate_batches(self.frames):
            switch_phase("learning")
            self._start_update(indices, batch)
            switch_phase("sampling")
            if self.config.replay.is_prioritised and self._is_followed_by_update:
                self.finish_update()

    def observe(self, step: Step) -> None:
        self.finish_update()
        actor_step = self.actor.record_step(step)
        self.buffer.add_step(actor_step)
        self.actor.record_returns(step)
        if self.actor.intrinsic_reward:
            self.metrics.add("intrinsic_reward", float(actor_step.records["rewards"][:, 1].mean()))
        self.step_count += self.config.envs
        if self.config.replay.buffer == "rollout":  # the next action needs the updated weights
            self.learn()
            self.finish_update()

    def finish_update(self) -> None:
        """Wait for the pending update, and apply its priorities before the buffer changes."""
        if not self.pending_update:
            return
        (indices, pending_outputs, with_metrics), self.pending_update = self.pending_update, None
        outputs = pending_outputs.fetch()
        loss, priorities = outputs["loss"], outputs.pop("priorities")
        if with_metrics:
            metrics = {name: float(values.mean(dtype=float)) for name, values in outputs.items()}
            for name, value in metrics.items():
                self.metrics.add(name, value)
            check_value_range(metrics.get("q_value", 0), self.frames)
        if not math.isfinite(loss):
            raise DivergedError(f"the loss at frame {self.frames:,}")
        if self.config.replay.is_prioritised:
            self.buffer.update_priorities(indices, priorities)

    def trials(self, envs: int, rng: np.random.Generator) -> Iterator[Trial]:
        def build_trial(role: str, arm: int) -> Trial:
            return Trial(role, self.build_player(envs, ArmSelector(np.full(envs, arm)), rng))

        arm = self.config.evaluation.arm
        if arm is None and self.evaluation_bandit:
            yield Trial("bandit", self.build_player(envs, self.evaluation_bandit, rng))
            arm = self.evaluation_bandit.get_best_arm()
        yield build_trial("score", arm or 0)
        if self.config.evaluation.end_arms:
            yield build_trial("exploit", 0)
            yield build_trial("explore", self.config.arms.count - 1)

    def collect_metrics(self) -> dict[str, float]:
        components = self.metrics, self.actor.explorer, self.buffer, self.learner
        return collect_component_metrics(components)

    def weights(self) -> dict[str, Tensor]:
        weights = self.learner.get_weights() | self._get_bandit_tensors()
        if self.actor.intrinsic_reward:
            weights |= self.actor.intrinsic_reward.get_weights()
        return weights

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, tensor in self._get_bandit_tensors().items():
            tensor.copy_(weights[name])
        if self.actor.intrinsic_reward:
            self.actor.intrinsic_reward.load_weights(weights)
        statistics = ("bandit.", "bonus.")
        self.learner.load_weights(
            {k: v for k, v in weights.items() if not k.startswith(statistics)}
        )

    def load_state_dict(self, state: State) -> None:
        is_old = is_format_1(state)
        super().load_state_dict(migrate_agent_state(state, self.state_dict()) if is_old else state)

    @property
    def _is_followed_by_update(self) -> bool:
        """Whether a step may have several updates, each needing the priorities of the last."""
        config = self.config
        return config.envs > config.learner.every_steps or config.replay.buffer != "replay"

    def _start_update(self, indices: np.ndarray, batch: Batch) -> None:
        self.finish_update()
        seed, is_first = sample_seed(self.noise_rng), "loss" not in self.metrics.totals
        if is_first:
            share = self.learner.measure_dormant_share(batch, seed)
            if share is not None:
                self.metrics.add("dormant_share", share)
        with_metrics = is_first or self.update_count % METRIC_PERIOD_UPDATES == 0
        scale = np.array(self.schedule(min(1.0, self.frames / self.config.schedule_frames)), float)
        self.update_count += 1
        pending_outputs = self.learner.launch(
            batch,
            scale,
            update_count=self.update_count,
            seed=seed,
            with_metrics=with_metrics,
        )
        self.pending_update = indices, pending_outputs, with_metrics

    def _get_bandit_tensors(self) -> dict[str, Tensor]:
        """Views of the evaluation bandit's state, by their keys in weight files."""
        bandit, keys = self.evaluation_bandit, BANDIT_KEYS.items()
        return {f"bandit.{k}": torch.from_numpy(getattr(bandit, n)) for k, n in keys if bandit}
