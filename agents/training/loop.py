"""The training loop. It depends on environments and the `Agent` protocol, and on no algorithm."""

import contextlib
from collections.abc import Iterator
from functools import cached_property, partial
from statistics import fmean

import numpy as np
import safetensors.torch
import torch

from qladder.agents.config import Config
from qladder.agents.envs.factory import make_env
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.errors import DivergedError
from qladder.agents.metrics import MetricAverages, collect_component_metrics
from qladder.agents.state import State
from qladder.agents.training.episodes import EpisodeReturns
from qladder.agents.training.evaluation import (
    Episode,
    check_value_range,
    evaluate,
    make_evaluation_envs,
)
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.protocol import Agent, build_agent
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.training.streams import generator, sample_env_seeds

METRIC_INTERVALS_PER_EVALUATION = 10


class TrainingLoop(contextlib.ExitStack):
    """Closing it closes the environments."""

    def __init__(
        self, config: Config, hardware: Hardware, stopwatch: Stopwatch, worker_count: int = 0
    ) -> None:
        super().__init__()
        self.config, self.stopwatch, self.worker_count = config, stopwatch, worker_count
        with contextlib.ExitStack() as on_error:
            seeds = sample_env_seeds(generator(config, "envs"), config.envs)
            self.envs = VectorEnv(partial(make_env, config), seeds, worker_count)
            on_error.callback(self.envs.close)
            self.agent: Agent = build_agent(config, self.envs.spaces, hardware, stopwatch)
            self.push(on_error.pop_all())
        self.frames = 0
        self.episodes: list[Episode] = []
        self.scores: list[float] = []  # the mean of each evaluation
        self.best_weights = b""
        self.metrics: list[tuple[int, str, float]] = []  # (frames, name, value); only appended to
        self.metric_averages = MetricAverages()
        self.episode_returns = EpisodeReturns(config.envs)

    def iterate_steps(self) -> Iterator[bool]:
        """Run to the budget. After each step, where a checkpoint is exact, yield whether it
        included an evaluation."""
        config, agent, envs, switch = self.config, self.agent, self.envs, self.stopwatch.switch
        evaluation_period = config.evaluation.every_frames
        metric_period = max(1, evaluation_period // METRIC_INTERVALS_PER_EVALUATION)
        frames_per_step = envs.count * config.frames_per_step
        while self.frames < config.frames:
            switch("acting")
            envs.send(agent.act(envs.observations))
            agent.learn()
            switch("emulator")
            step = envs.receive()
            switch("acting")
            agent.observe(step)
            for episode_return in self.episode_returns.add_step(step).values():
                self.metric_averages.add("training_score", episode_return)
            previous_frames, self.frames = self.frames, self.frames + frames_per_step
            if (due_frames := self._get_last_due_frames(metric_period)) > previous_frames:
                metrics = collect_component_metrics([self.metric_averages, agent])
                self.metrics += [(due_frames, name, metrics[name]) for name in sorted(metrics)]
            if (due_frames := self._get_last_due_frames(evaluation_period)) > previous_frames:
                switch("evaluation")
                self._evaluate(due_frames)
            yield due_frames > previous_frames

    def serialize_weights(self) -> bytes:
        weights = self.agent.weights()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise DivergedError("a weight")
        layout = torch.contiguous_format
        return safetensors.torch.save(
            {name: w.to("cpu", memory_format=layout, copy=True) for name, w in weights.items()}
        )

    def state_dict(self) -> State:
        return {
            "frames": self.frames,
            "episodes": self.episodes,
            "scores": self.scores,
            "metrics": [list(row) for row in self.metrics],
            "metric_totals": self.metric_averages.totals,
            "running_scores": self.episode_returns.returns,
            "best_weights": np.frombuffer(self.best_weights, np.uint8),
            "envs": self.envs.state_dict(),
            "agent": self.agent.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.frames, self.episodes = state["frames"], state["episodes"]
        self.scores, self.episode_returns.returns = state["scores"], state["running_scores"]
        # Format 1 has no metrics.
        self.metrics = [tuple(row) for row in state.get("metrics", [])]
        self.metric_averages.totals = state.get("metric_totals", {})
        self.best_weights = state["best_weights"].tobytes()
        self.envs.load_state_dict(state["envs"])
        self.agent.load_state_dict(state["agent"])

    def _get_last_due_frames(self, period: int) -> int:
        """The latest multiple of `period`, or the budget once it is reached."""
        budget = self.config.frames
        return budget if self.frames >= budget else self.frames // period * period

    @cached_property
    def _evaluation_envs(self) -> VectorEnv:
        envs = make_evaluation_envs(self.config, self.worker_count)
        self.callback(envs.close)
        return envs

    def _evaluate(self, frames: int) -> None:
        episodes = evaluate(self.agent, self.config, self._evaluation_envs, frames)
        for episode in episodes:
            check_value_range(episode.get("value_estimate") or 0, frames)
        score = fmean(episode["score"] for episode in episodes if episode["role"] == "score")
        if all(score > earlier_score for earlier_score in self.scores):
            self.best_weights = self.serialize_weights()
        self.episodes += episodes
        self.scores.append(score)
        self.metrics.append((frames, "evaluation/score", score))
