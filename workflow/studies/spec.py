"""The specification of one run of a study: its label and its config."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from qladder.agents import files, presets
from qladder.agents.config import Config
from qladder.agents.errors import UserError
from qladder.agents.training.record import format_agent_label


@dataclass(frozen=True)
class RunSpec:
    agent: str
    preset: str
    config: Config
    # The fields below are outside the run's hash.
    keep_checkpoint: bool = False
    wandb_project: str | None = None
    # The swept entry's name and this run's swept values as typed. spec.json stores neither.
    sweep: str = ""
    point: presets.Settings = field(default_factory=dict, compare=False)

    @property
    def job_options(self) -> dict[str, Any]:
        return {"keep_checkpoint": self.keep_checkpoint, "wandb_project": self.wandb_project}

    @property
    def label(self) -> str:
        return format_agent_label(self.agent, self.changes)

    def __str__(self) -> str:
        return f"{self.label} on {self.config.game}, seed {self.config.seed}"

    @cached_property
    def name(self) -> str:
        return self.config.run_hash

    @cached_property
    def changes(self) -> presets.Settings:
        return presets.get_changed_settings(self.preset, self.config)

    @cached_property
    def changes_json(self) -> str:
        return json.dumps(self.changes)

    def copy_for(self, game: str, seed: int) -> "RunSpec":
        """The same run on another seed, or on another Atari game, without validating it again."""
        spec = replace(self, config=self.config.model_copy(update={"game": game, "seed": seed}))
        vars(spec).update(changes=self.changes, changes_json=self.changes_json)  # cached properties
        return spec

    def get_setting(self, key: str) -> Any:
        """The value of the dotted `key`, or None for an option that the run does not have."""
        section_name, _, name = key.rpartition(".")
        section = getattr(self.config, section_name) if section_name else self.config
        return section.get(name) if isinstance(section, dict) else getattr(section, name)

    def describe(self) -> dict[str, Any]:
        """The run's columns in runs.csv."""
        config = self.config
        return {
            "agent": self.agent,
            "preset": self.preset,
            "game": config.game,
            "seed": config.seed,
            "frames": config.frames,
            "reduced": bool(self.changes),
            "changes": self.changes_json,
            "stand_in": not config.is_atari,
            "protocol": config.protocol,
            "max_frames": config.evaluation.max_frames,
            "episodes": config.evaluation.episodes,
            "trace_steps": config.replay.trace_steps,
            "arms": config.arms.count,
            "beta": config.arms.beta,
            "separate": config.network.separate,
            "chooser": config.arms.chooser,
        }

    def save(self, directory: Path) -> None:
        with files.report_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        content = {"agent": self.agent, "preset": self.preset, "config": self.config.model_dump()}
        content |= self.job_options
        files.write_atomic(directory / "spec.json", json.dumps(content, indent=2) + "\n")

    @classmethod
    def load(cls, directory: Path) -> "RunSpec":
        """A queued job trains from this file, so editing the study meanwhile cannot affect it."""
        path = directory / "spec.json"
        remedy = "Start the study again, which rewrites it."
        try:
            content = json.loads(path.read_bytes())
            config = Config.model_validate(content["config"])
            options = content.get("keep_checkpoint", False), content.get("wandb_project")
            spec = cls(content["agent"], content["preset"], config, *options)
        except (OSError, ValueError, LookupError, TypeError):
            raise UserError(f"{path} is missing or corrupt. {remedy}") from None
        if spec.name != directory.name:
            raise UserError(f"{path} describes run {spec.name}, not {directory.name}. {remedy}")
        return spec
