"""Expands a study's layers into the runs and auxiliary tables that it needs."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from qladder.agents import presets
from qladder.agents.config import Config, Evaluation, compute_digest
from qladder.agents.envs.games import expand_games, get_canonical_game, is_atari_game
from qladder.agents.errors import UserError, make_unknown_name_error
from qladder.agents.plugins import is_plugin
from qladder.agents.presets import Settings
from qladder.agents.source_digest import find_source_edit
from qladder.workflow.experiment import (
    MAIN_EXPERIMENT,
    Experiment,
    RunRows,
    RunTable,
    ToyTable,
    load_preset_settings,
)
from qladder.workflow.papers import catalogue
from qladder.workflow.store.tables import COLUMNS
from qladder.workflow.studies.claims import resolve_claims
from qladder.workflow.studies.rescoring import Rescoring, resolve_rescorings
from qladder.workflow.studies.search import Range, is_swept, list_points
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.studies.study_file import (
    STUDIES,
    AgentEntry,
    Grid,
    Layer,
    read_layers,
    validate_model,
)

MAX_RUN_COUNT = 100_000
_TOO_MANY_RUNS = f"A study may have {MAX_RUN_COUNT:,} runs. Split this one."
# These must be equal for all agents of a study, or their scores are not comparable.
_SCORING_DEFAULTS = {
    "protocol": Config.model_fields["protocol"].default,
    "evaluation.max_frames": Evaluation.model_fields["max_frames"].default,
    "evaluation.episodes": Evaluation.model_fields["episodes"].default,
}
_MAIN_GRID = Experiment(MAIN_EXPERIMENT, runs={})


def _get_last_value(layers: Sequence[Any], field: str) -> Any:
    values = [value for layer in layers if (value := getattr(layer, field)) is not None]
    return values[-1] if values else None


def _reject_scoring_keys(settings: Settings, owner: str) -> Settings:
    for key in filter(settings.__contains__, _SCORING_DEFAULTS):
        raise UserError(
            f"{key}={settings[key]} is set {owner}. "
            "Set one value at the study's top level: it must be equal for all agents."
        )
    return settings


def _check_some_config_reads(keys: Iterable[str], configs: list[Config]) -> None:
    for key in keys:
        errors = []
        for config in configs:
            try:
                presets.check_setting_is_read(config, key)
                break
            except UserError as error:
                errors.append((not config.plugins, str(error)))
        else:
            raise UserError(min(errors)[1])  # a plug-in's error lists its options


def _get_figure_block(layer: Layer, experiment: Experiment) -> Grid:
    return validate_model(Grid, (layer.figures or {}).get(experiment.name, {}))


def _check_figure_block(name: str, block: Mapping[str, Any]) -> None:
    if name not in catalogue.FIGURES:
        raise make_unknown_name_error("figure", name, catalogue.FIGURES)
    experiment = catalogue.EXPERIMENTS.get(name)
    if block and not (experiment and (experiment.runs or experiment.table)):
        raise UserError(f"The figure {name} draws the main runs and takes no settings.")


@dataclass
class Study:
    name: str
    layers: list[Layer]
    is_comparison: bool = True  # if false, a preset keeps its paper's scoring

    @classmethod
    def load(cls, files: Sequence[Path] = (), overrides: Mapping[str, Any] = {}) -> "Study":
        return cls(*read_layers(files, overrides))

    @property
    def is_built_in(self) -> bool:
        return self.name in STUDIES

    def get_option(self, name: str) -> Any:
        return _get_last_value(self.layers, name)

    @cached_property
    def requested_figures(self) -> dict[str, dict[str, Any]]:
        """The merged `figures` blocks. A layer that sets `games` or `agents` inherits none."""
        blocks: dict[str, dict[str, Any]] = {}
        for layer in self.layers:
            if layer.games is not None or layer.agents is not None:
                blocks = {}
            for name, block in (layer.figures or {}).items():
                _check_figure_block(name, block)
                blocks[name] = blocks.get(name, {}) | block
        return blocks

    @cached_property
    def _requested_experiments(self) -> list[Experiment]:
        experiments = catalogue.EXPERIMENTS
        return [experiments[name] for name in self.requested_figures if name in experiments]

    @cached_property
    def experiment_runs(self) -> list[tuple[str, RunSpec]]:
        """Pairs of an experiment's name and one of its runs. Experiments may share a run."""
        pairs = [
            (experiment.name, spec)
            for experiment in (_MAIN_GRID, *self._requested_experiments)
            if experiment.runs is not None
            for spec in self._expand_experiment(experiment)
        ]
        if not pairs and not self.get_option("figures"):
            raise UserError(f"The study {self.name!r} needs `games` and `agents`, or `extends`.")
        return pairs

    @cached_property
    def runs(self) -> dict[str, RunSpec]:
        return {spec.name: spec for _, spec in reversed(self.experiment_runs)}

    @cached_property
    def main_runs(self) -> list[RunSpec]:
        return [spec for name, spec in self.experiment_runs if name == MAIN_EXPERIMENT]

    @cached_property
    def sweeps(self) -> dict[str, list[str]]:
        """The swept keys of each swept entry of the main grid, by the entry's name."""
        sweeps: dict[str, list[str]] = {}
        for name, keys in dict.fromkeys((s.sweep, (*s.point,)) for s in self.main_runs if s.sweep):
            sweeps[name] = list(dict.fromkeys([*sweeps.get(name, []), *keys]))
        return sweeps

    @cached_property
    def claims(self) -> list[dict[str, Any]]:
        """The validated `claims`. A layer that sets `agents` inherits none."""
        return resolve_claims(
            _get_last_value(self._layers_since_agents, "claims") or [],
            dict.fromkeys(spec.agent for spec in self.main_runs),
            {spec.config.game for spec in self.main_runs},
        )

    @cached_property
    def rescorings(self) -> list[Rescoring]:
        return resolve_rescorings(self.get_option("rescore") or [])

    @property
    def _layers_since_agents(self) -> list[Layer]:
        """The last layer that sets `agents`, and those after it."""
        indices = [index for index, layer in enumerate(self.layers) if layer.agents is not None]
        return self.layers[max(indices, default=0) :]

    @cached_property
    def _identifying_rows(self) -> RunRows:
        return [
            {"run": spec.name, "experiment": name} | spec.describe()
            for name, spec in self.experiment_runs
        ]

    @cached_property
    def rows(self) -> RunRows:
        """The study's runs.csv, without provenance.

        `changes` omits evaluation settings, so the check for confounds needs `evaluation_epsilon`.
        The added columns follow from the others, so they stay out of the fingerprint.
        """
        swept_keys = dict.fromkeys(itertools.chain(*self.sweeps.values()))
        setting_columns = [key for key in swept_keys if key not in COLUMNS["runs.csv"]]
        return [
            row
            | {
                "evaluation_epsilon": spec.config.evaluation.epsilon,
                "sweep": spec.sweep if name == MAIN_EXPERIMENT else "",
            }
            | {key: spec.get_setting(key) for key in setting_columns}
            for row, (name, spec) in zip(self._identifying_rows, self.experiment_runs, strict=True)
        ]

    @cached_property
    def auxiliary_tables(self) -> dict[str, dict[str, Any]]:
        """By name, the recipe of each toy and saliency table. Its digest is the table's hash."""
        recipes: dict[str, dict[str, Any]] = {}
        for experiment in self._requested_experiments:
            if isinstance(table := experiment.table, ToyTable):
                block = self.requested_figures[experiment.name]
                fields = table.settings_type.model_fields
                for key in block.keys() - fields.keys():
                    raise make_unknown_name_error(f"setting of {experiment.name}", key, fields)
                settings = validate_model(table.settings_type, block).model_dump()
                recipes[experiment.name] = {"version": table.version, "settings": settings}
        # A built-in study also gets every table that its main runs support.
        experiments = catalogue.EXPERIMENTS.values()
        for experiment in experiments if self.is_built_in else self._requested_experiments:
            name, table = experiment.name, experiment.table
            if isinstance(table, RunTable) and (ids := table.select_run_ids(self.experiment_runs)):
                recipes[name] = {"version": table.version, "runs": ids}
        for name, recipe in recipes.items():
            table = catalogue.EXPERIMENTS[name].table
            if table and (digest := find_source_edit(name, table.source_files)):
                recipe["source_digest"] = digest
        return recipes

    @cached_property
    def fingerprint(self) -> str:
        rescorings = [(rescoring.name, rescoring.recipe_id) for rescoring in self.rescorings]
        return compute_digest([self._identifying_rows, self.auxiliary_tables, *rescorings])

    def get_figure_names(self, rows: RunRows, tables: Collection[str]) -> list[str]:
        """The figures that these rows of runs.csv and these auxiliary tables support."""
        return catalogue.list_supported_figures(rows, tables)

    def check_settings_are_read(self, run_ids: Collection[str]) -> None:
        """Raise `UserError` for a setting that none of the runs that it applies to reads.

        Only settings that apply to one of `run_ids` are checked, so that finished studies open.
        Top-level settings of a layer are exempt once a later layer has chosen other agents.
        """
        shared_keys = [key for layer in self._layers_since_agents for key in layer.settings]
        groups = [(shared_keys, list(self.runs.values()))]
        for entry in self.get_option("agents") or []:
            specs = [s for s in self.runs.values() if s.agent.partition("[")[0] == entry.name]
            groups.append((list(entry.settings), specs))
        for keys, specs in groups:
            if any(spec.name in run_ids for spec in specs):
                configs = {(spec.agent, spec.config.is_atari): spec.config for spec in specs}
                _check_some_config_reads(keys, list(configs.values()))

    def single(self, agent: str, game: str, seed: int, overrides: Settings) -> RunSpec:
        """The one run that `qladder train --study` trains."""
        spec = self.find_single(agent, game, seed, overrides)
        self.check_single(agent, spec, overrides)
        return spec

    def check_single(self, agent: str, spec: RunSpec, overrides: Settings) -> None:
        """Raise `UserError` if `spec` does not read one of `overrides` or of the agent's entry."""
        _check_some_config_reads({**self._find_entry(agent).settings, **overrides}, [spec.config])

    def find_single(self, agent: str, game: str, seed: int, overrides: Settings) -> RunSpec:
        for key in overrides:
            presets.check_key(key)
        entry = self._find_entry(agent)
        study = Study(
            self.name, [*self.layers, validate_model(Layer, overrides)], bool(self.layers)
        )
        settings = {key: value for key, value in entry.settings.items() if key not in overrides}
        sample_count = entry.samples or self.get_option("samples")
        entry = AgentEntry(name=entry.name, extends=entry.extends, **settings)
        game = get_canonical_game(game)
        spec, *other_specs = study._expand_sweep(entry, game, seed, _MAIN_GRID, sample_count)
        if other_specs:
            raise UserError(f"The study sweeps {spec.agent}: pick one value with --set.")
        return spec

    def _find_entry(self, agent: str) -> AgentEntry:
        """The entry called `agent`, in any spelling of a preset, or else one without settings."""
        entries = self.get_option("agents") or []
        for normalise in (str, presets.normalise_agent_name):
            matches = [entry for entry in entries if normalise(entry.name) == normalise(agent)]
            if matches:
                return matches[-1]
        return AgentEntry(name=agent)

    def _expand_experiment(self, experiment: Experiment) -> Iterator[RunSpec]:
        grids: list[Grid] = [*self.layers, validate_model(Grid, experiment.runs or {})]
        grids += [_get_figure_block(layer, experiment) for layer in self.layers]
        games = expand_games(_get_last_value(grids, "games") or [])
        entries = _get_last_value(grids, "agents") or []
        if bool(games) != bool(entries):
            raise UserError(f"The study {self.name!r} needs `{'agents' if games else 'games'}`.")
        seeds = _get_last_value(grids, "seeds") or [0]
        if len(games) * sum(len(entry.seeds or seeds) for entry in entries) > MAX_RUN_COUNT:
            raise UserError(_TOO_MANY_RUNS)
        sample_count = _get_last_value(grids, "samples")
        known_specs: dict[tuple[str, str, int], RunSpec] = {}
        templates: dict[tuple[int, str], list[RunSpec]] = {}
        for (index, entry), game in itertools.product(enumerate(entries), games):
            # Resolving a config is slow, and its result is the same on every seed and Atari game.
            key = index, "atari" if is_atari_game(game) and not experiment.derive_settings else game
            if key not in templates:
                templates[key] = list(self._expand_sweep(entry, game, 0, experiment, sample_count))
            for seed, template in itertools.product(entry.seeds or seeds, templates[key]):
                spec = template.copy_for(game, seed)
                known_spec = known_specs.setdefault((spec.agent, game, seed), spec)
                if known_spec is spec:
                    yield spec
                elif known_spec.config != spec.config:
                    raise UserError(f"Two agents are called {spec.agent!r}. Rename one.")
                if len(known_specs) > MAX_RUN_COUNT:
                    raise UserError(_TOO_MANY_RUNS)

    def _expand_sweep(
        self,
        entry: AgentEntry,
        game: str,
        seed: int,
        experiment: Experiment,
        sample_count: int | None,
    ) -> Iterator[RunSpec]:
        """One run, or one for each point if some settings are lists or ranges."""
        # A user's agent takes the training loop's settings from DQN unless it extends a preset.
        factory = {"factory": entry.name} if is_plugin(entry.name) else {}
        base = entry.extends or ("dqn" if factory or "factory" in entry.settings else None)
        preset = presets.get_canonical_preset(base or entry.name)
        name = entry.name if base else preset
        settings = self._merge_settings(entry, preset, game, experiment) | factory
        swept = {key: value for key, value in settings.items() if is_swept(value)}
        _reject_scoring_keys(swept, "as a sweep")
        if entry.samples and not any(isinstance(value, Range) for value in swept.values()):
            raise UserError(
                f"{name}: samples={entry.samples} needs a setting that is a range, "
                "such as {log_uniform: [1e-5, 1e-3]}."
            )
        job_options = bool(self.get_option("keep_checkpoint")), self.get_option("wandb")
        label = name
        try:
            for point in list_points(swept, entry.samples or sample_count, MAX_RUN_COUNT):
                if point:
                    label = f"{name}[{','.join(f'{key}={value}' for key, value in point.items())}]"
                overrides = settings | point | {"game": game, "seed": seed}
                config = presets.resolve_config(preset, overrides)
                if experiment.derive_settings:
                    main_settings = self._merge_main_settings(entry, preset, game)
                    overrides |= experiment.derive_settings(config, main_settings)
                    config = presets.resolve_config(preset, overrides)
                yield RunSpec(label, preset, config, *job_options, name if point else "", point)
        except UserError as error:
            raise UserError(f"{label}: {error}") from None

    def _merge_settings(
        self, entry: AgentEntry, preset: str, game: str, experiment: Experiment
    ) -> Settings:
        """In each layer: the top level, the preset's families, the figure. The entry is last."""
        experiment_settings = validate_model(Grid, experiment.runs or {}).settings
        settings = (_SCORING_DEFAULTS if self.is_comparison else {}) | experiment_settings
        lineage = presets.get_lineage(preset) if experiment.applies_families else []
        for layer in self.layers:
            blocks = layer.families if is_atari_game(game) else layer.small_tasks
            families = {presets.get_canonical_preset(name): block for name, block in blocks.items()}
            inherited = dict(layer.settings)
            for family in filter(families.__contains__, lineage):
                family_settings = families[family].settings
                inherited |= _reject_scoring_keys(family_settings, f"for the family {family}")
            settings |= {key: inherited[key] for key in inherited if key not in experiment_settings}
            settings |= _get_figure_block(layer, experiment).settings
        return settings | _reject_scoring_keys(entry.settings, f"for the agent {entry.name}")

    def _merge_main_settings(self, entry: AgentEntry, preset: str, game: str) -> Settings:
        """All the agent's settings in the main grid. A swept one has its preset's value."""
        settings = self._merge_settings(entry, preset, game, _MAIN_GRID)
        unswept = {key: value for key, value in settings.items() if not is_swept(value)}
        return load_preset_settings(preset) | unswept
