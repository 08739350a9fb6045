"""An agent with the weights in a run directory, on the CPU. No file of the run is executed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch

from qladder.agents import presets
from qladder.agents.config import Config
from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.training.evaluation import Episode, make_evaluation_envs, run_episodes
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.protocol import Agent, Player, build_agent
from qladder.agents.training.record import RunDirectory, format_agent_label
from qladder.agents.training.stopwatch import Stopwatch
from qladder.agents.training.streams import generator, sample_env_seeds
from qladder.agents.types import Step


def check_plugins_allowed(config: Config, allow_plugins: bool) -> None:
    if config.plugins and not allow_plugins:
        raise UserError(
            f"This run needs code from {', '.join(config.plugins)}. If you trust that code, "
            "add --allow-plugins (in Python, allow_plugins=True)."
        )


def create_scoring_player(agent: Agent, env_count: int, rng: np.random.Generator) -> Player:
    """Return the player whose episodes are the agent's score."""
    return next(player for role, player in agent.trials(env_count, rng) if role == "score")


class SavedAgent(contextlib.ExitStack):
    """Closing it closes its environments."""

    def __init__(
        self, path: Path, weights: str, overrides: presets.Settings, allow_plugins: bool = False
    ) -> None:
        """`weights` is "best" or "last". `overrides` may change the evaluation settings."""
        super().__init__()
        directory = RunDirectory(path)
        stored_config, record = directory.read_config(), directory.read_record()
        check_plugins_allowed(stored_config, allow_plugins)
        weight_paths = {"last": directory.last, "best": directory.best}
        if weights not in weight_paths:
            raise make_unknown_name_error("weights", weights, weight_paths)
        content = directory.read_file(weight_paths[weights])
        self.label = format_agent_label(record["agent"], record["reduced"])
        stored_settings = presets.flatten_settings(stored_config.model_dump())
        settings = {key: value for key, value in stored_settings.items() if presets.is_key(key)}
        # With frames=1 no replay is allocated.
        self.config = presets.validate_settings(settings | overrides | {"frames": 1})
        self.rng = generator(self.config, "saved agent")
        with contextlib.ExitStack() as stack:
            self.envs = make_evaluation_envs(self.config)
            stack.callback(self.envs.close)
            hardware = Hardware.find("cpu", "float32")
            self.agent = build_agent(self.config, self.envs.spaces, hardware, Stopwatch())
            try:
                self.agent.load_weights(safetensors.torch.load(content))
            except (safetensors.SafetensorError, RuntimeError, KeyError) as error:
                raise UserError(
                    f"{weight_paths[weights]} does not hold the weights of this run's agent."
                ) from error
            self.push(stack.pop_all())

    def create_player(self) -> Player:
        """Return the scoring player, and reset the environments for it."""
        player = create_scoring_player(self.agent, self.envs.count, self.rng)
        self.envs.reset(sample_env_seeds(self.rng, self.envs.count))
        return player

    def run_episodes(self) -> list[Episode]:
        return run_episodes(self.create_player(), self.envs, self.config.evaluation.episodes)

    def describe(self, episodes: list[Episode]) -> str:
        config, scores = self.config, [episode["score"] for episode in episodes]
        truncated_count = sum(episode["truncated"] for episode in episodes)
        flagged_count = sum(episode["flagged"] for episode in episodes)
        return (
            f"{self.label} on {config.game}: mean score {np.mean(scores):,.1f}, "
            f"from {min(scores):,.1f} to {max(scores):,.1f} over {len(scores)} episodes\n"
            f"protocol {config.protocol}, epsilon {config.evaluation.epsilon}, {truncated_count} "
            f"truncated at {config.evaluation.max_frames:,} frames, {flagged_count} flagged"
        )

    def iterate_episode(self, player: Player) -> Iterator[tuple[np.ndarray, Step | None]]:
        """Run one episode. Yield the selected actions, and the step that preceded them."""
        step = None
        while step is None or not step.ended[0]:
            actions = player.act(self.envs.observations)
            yield actions, step
            self.envs.send(actions)
            player.observe(step := self.envs.receive())
