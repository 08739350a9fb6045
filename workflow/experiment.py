"""The values that declare a paper's experiments. Imports no plotting, pandas or torch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from qladder.agents import presets
from qladder.agents.config import Config
from qladder.agents.config_types import PositiveInt, Section

if TYPE_CHECKING:
    import pandas as pd

    from qladder.agents.presets import Settings
    from qladder.workflow.analysis.results import Results
    from qladder.workflow.analysis.verdicts import Finding
    from qladder.workflow.rendering.theme import Drawing
    from qladder.workflow.studies.spec import RunSpec

MAIN_EXPERIMENT = "main"
ORIGINAL_SCORING = "original"  # in the report, the name of each run's own last evaluation
# The settings that a `rescore` entry may change, each with its column in runs.csv.
SCORING_COLUMNS = {
    "protocol": "protocol",
    "evaluation.max_frames": "max_frames",
    "evaluation.episodes": "episodes",
    "evaluation.epsilon": "evaluation_epsilon",
}

RunRows = list[dict[str, Any]]  # rows of runs.csv
SeedCount = Annotated[PositiveInt, Field(le=100)]
# final: the last evaluation. best: the maximum over training of the mean over seeds.
# run_best: the mean over seeds of each run's own maximum.
Snapshot = Literal["final", "best", "run_best"]


class LazyModule:
    """A proxy for a module's functions. The module is imported when one of them is called."""

    def __init__(self, module_name: str) -> None:
        self._module_name = module_name

    def __getattr__(self, function_name: str) -> Callable[..., Any]:
        if function_name.startswith("_"):
            raise AttributeError(function_name)

        def call_function(*args: Any, **kwargs: Any) -> Any:
            module = importlib.import_module(self._module_name)
            return getattr(module, function_name)(*args, **kwargs)

        return call_function


@cache
def load_preset_settings(preset: str) -> Settings:
    """Every setting of the unreduced preset, including defaults, by dotted key."""
    config = presets.resolve_config(preset, {"game": "pong", "seed": 0})
    return presets.flatten_settings(config.model_dump())


def list_source_files(*paths: str) -> tuple[Path, ...]:
    """Absolute paths for `paths`, which are relative to the `qladder` package."""
    return tuple(Path(__file__).parents[1] / path for path in paths)


def list_doublings(first: int, limit: int) -> list[int]:
    """`first`, 2 * `first`, 4 * `first` and so on, up to `limit`."""
    return [first << power for power in range((limit // first).bit_length())]


def select_no_runs(main_rows: RunRows) -> RunRows:
    return []


def select_all_runs(main_rows: RunRows) -> RunRows:
    return main_rows


def select_atari_runs(main_rows: RunRows) -> RunRows:
    return [row for row in main_rows if not row["stand_in"]]


def select_multi_agent_runs(main_rows: RunRows) -> RunRows:
    return main_rows if len({row["agent"] for row in main_rows}) > 1 else []


@dataclass(frozen=True)
class Figure:
    """`source` determines the argument of `draw`.

    For "runs" it is a `Grid` of `select_runs`, and for "common_games" that grid restricted to the
    games that all its agents share. For "table" it is the `Results`, which hold the table `name`.
    """

    name: str
    title: str
    caption: str
    draw: Callable[[Any], Drawing]
    source: Literal["runs", "common_games", "table"] = "runs"
    select_main_runs: Callable[[RunRows], RunRows] = select_no_runs

    def select_runs(self, rows: RunRows) -> RunRows:
        """The runs of the experiment `name` if there are any, else the usable main runs."""
        own_rows = [row for row in rows if row["experiment"] == self.name]
        main_rows = [row for row in rows if row["experiment"] == MAIN_EXPERIMENT]
        return own_rows or self.select_main_runs(main_rows)

    def is_supported(self, rows: RunRows, table_names: Collection[str]) -> bool:
        return self.name in table_names if self.source == "table" else bool(self.select_runs(rows))


@dataclass(frozen=True)
class Comparison:
    """Two presets, and the only settings in which their runs may differ.

    If `stated_settings` has `replay.trace_steps`, then `learner.every_steps` and
    `target.period_frames` must scale with it, so that the replay ratio and the target period in
    updates are equal.
    """

    treatment: str
    baseline: str
    stated_settings: tuple[str, ...]

    @property
    def presets(self) -> tuple[str, str]:
        return self.treatment, self.baseline


@dataclass(frozen=True)
class Claim:
    """`evaluate` tests the claim on `table`, and returns None if the study lacks its inputs."""

    text: str
    evaluate: Callable[[Results, Claim], Finding | None]
    figure: Figure
    table: str = "evaluations"
    comparison: Comparison | None = None


@dataclass(frozen=True)
class ToyTable:
    """An auxiliary table that `compute` derives from an instance of `settings_type`."""

    settings_type: type[Section]
    compute: Callable[[Any], pd.DataFrame]
    source_files: tuple[Path, ...]
    version: int = 1  # part of the table's hash: increment it when the output changes


@dataclass(frozen=True)
class RunTable:
    """An auxiliary table that `compute` derives from the directory of each selected run."""

    select_run_ids: Callable[[Sequence[tuple[str, RunSpec]]], list[str]]
    compute: Callable[[Path], pd.DataFrame]
    source_files: tuple[Path, ...]
    version: int = 1


@dataclass(frozen=True)
class Experiment:
    """`name` is its key under a study's `figures`, its label in runs.csv and its table's name."""

    name: str
    runs: Mapping[str, Any] | None = None  # a study block; games default to the study's
    table: ToyTable | RunTable | None = None
    figures: tuple[Figure, ...] = ()
    claims: tuple[Claim, ...] = ()
    applies_families: bool = True  # whether `families` and `small_tasks` apply to its runs
    # From a run's config and the same agent's settings in the main grid, further overrides.
    derive_settings: Callable[[Config, Settings], Settings] | None = None


@dataclass(frozen=True)
class PublishedAgent:
    """A column of a paper's scores.csv. `name` is also the preset, where one exists."""

    name: str
    label: str
    frames: int | None  # None if the budget varies by game
    snapshot: Snapshot
    source: str
    protocol: str = "noop30"


@dataclass(frozen=True)
class Paper:
    name: str
    citation: str
    experiments: tuple[Experiment, ...] = ()
    published_agents: tuple[PublishedAgent, ...] = ()

    @property
    def figures(self) -> list[Figure]:
        return [figure for experiment in self.experiments for figure in experiment.figures]

    @property
    def claims(self) -> list[Claim]:
        return [claim for experiment in self.experiments for claim in experiment.claims]
