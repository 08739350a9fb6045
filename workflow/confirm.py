"""`qladder confirm`: from a finished sweep to a study of its best points on fresh seeds."""

import os
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from qladder.agents import files, presets
from qladder.agents.errors import UserError
from qladder.workflow.analysis.results import Results
from qladder.workflow.analysis.statistics import MIN_SEED_COUNT
from qladder.workflow.analysis.sweeps import rank_sweep
from qladder.workflow.store.completion import CompletionState
from qladder.workflow.store.tables import open_study_tables
from qladder.workflow.studies.spec import RunSpec
from qladder.workflow.studies.study_file import (
    MAX_SEED_COUNT,
    STUDIES,
    AgentEntry,
    Layer,
    validate_model,
)
from qladder.workflow.study import Study

_HEADER = "# Written by `qladder confirm`: the best point of each sweep, on fresh seeds.\n"


def _format_run_command(path: Path) -> str:
    argument = f"./{path}" if str(path).startswith("-") else str(path)
    return shlex.join(["qladder", "run", "--configfile", argument])


def _find_best_agents(study: Study, path: Path) -> dict[str, str]:
    """By sweep, the agent that ranks first in the study's stored tables."""
    if not study.sweeps:
        raise UserError(f"{path} has no sweep to confirm: no setting is a list or a range.")
    tables = open_study_tables(study.name)
    tables.verify()
    manifest, fingerprint = tables.manifest, CompletionState(study).compute_fingerprint([])
    if not manifest or (manifest.fingerprint, manifest.sweeps) != (fingerprint, study.sweeps):
        raise UserError(
            f"{tables.directory} does not hold the complete results of {path}. "
            f"Run `{_format_run_command(path)}` first."
        )
    results, best_agents = Results(tables.directory), {}
    for name in study.sweeps:
        if not (ranking := rank_sweep(results, name)):
            raise UserError(
                f"The sweep {name!r} has no ranking, because its games have no baselines. "
                "Sweep one game at a time."
            )
        best_agents[name] = ranking.best_agent
    return best_agents


def _choose_fresh_seeds(study: Study, seed_count: int | None) -> list[int]:
    """They start at a multiple of `MAX_SEED_COUNT`, which no count of seeds reaches."""
    if seed_count is None:
        sweep_seeds = {spec.config.seed for spec in study.main_runs if spec.sweep}
        seed_count = max(MIN_SEED_COUNT, len(sweep_seeds))
    elif not MIN_SEED_COUNT <= seed_count <= MAX_SEED_COUNT:
        raise UserError(f"--seeds must be {MIN_SEED_COUNT} to {MAX_SEED_COUNT}, not {seed_count}.")
    last_seed = max(spec.config.seed for spec in study.runs.values())
    first_seed = (last_seed // MAX_SEED_COUNT + 1) * MAX_SEED_COUNT
    return list(range(first_seed, first_seed + seed_count))


def _iterate_kept_agents(
    study: Study, kept_points: Collection[str]
) -> Iterator[tuple[AgentEntry, RunSpec]]:
    """Each unswept agent and each of `kept_points`, with its entry and one of its runs."""
    for entry in study.get_option("agents"):
        entry_study = Study(study.name, [*study.layers, Layer(agents=[entry])])
        specs = {spec.agent: spec for spec in entry_study.main_runs}.values()
        if len({tuple(spec.point) for spec in specs}) > 1:
            raise UserError(
                f"The agent {entry.name!r} sweeps different settings on different games, so it "
                "has no single best point. Put those games in separate studies."
            )
        yield from ((entry, spec) for spec in specs if not spec.sweep or spec.agent in kept_points)


def _is_read(spec: RunSpec, key: str) -> bool:
    try:
        presets.check_setting_is_read(spec.config, key)
    except UserError:
        return False
    return True


def _build_confirmation(study: Study, best_agents: Mapping[str, str]) -> dict[str, Any]:
    """The `agents` and `claims` of the new study, and any top-level settings.

    A best point takes its entry's name if that is free. Other points stay if a claim names them.
    """
    unswept_names = {spec.agent for spec in study.main_runs if not spec.sweep}
    new_names = {agent: name for name, agent in best_agents.items() if name not in unswept_names}
    claimed_names = {claim[side] for claim in study.claims for side in ("better", "than")}
    content: dict[str, Any] = {"agents": [], "claims": []}
    for entry, spec in _iterate_kept_agents(study, {*best_agents.values(), *claimed_names}):
        name = new_names.get(spec.agent, spec.agent)
        item = {"name": name} | ({} if name == spec.preset else {"extends": spec.preset})
        item |= {"factory": spec.config.factory} if spec.config.factory else {}
        for key, value in (entry.settings | spec.point).items():
            # An entry may not set what it does not read, but a top-level sweep reaches it.
            is_inherited = key not in entry.settings and not _is_read(spec, key)
            (content if is_inherited else item)[key] = value
        content["agents"].append(item)
    for claim in study.claims:
        sides = {side: new_names.get(claim[side], claim[side]) for side in ("better", "than")}
        item = {key: value for key, value in claim.items() if value} | sides
        if item["better"] != item["than"] and item not in content["claims"]:
            content["claims"].append(item)
    return content


def _write_new_file(path: Path, text: str) -> None:
    with files.report_write_errors(path):
        if path.is_file() and path.read_bytes() == text.encode():
            return
        if os.path.lexists(path):
            raise UserError(f"{path} exists and would change. Remove it, or choose another --out.")
    files.write_atomic(path, text)


def confirm(path: Path, output_path: Path | None = None, seed_count: int | None = None) -> None:
    """Write a study that extends the one at `path`, and print how to run it."""
    study = Study.load([path])
    output_path = output_path or path.with_name(f"{path.stem}-confirm.yaml")
    if output_path.stem == study.name:
        raise UserError(f"{output_path} would have the sweep's name. Choose another --out.")
    seeds = _choose_fresh_seeds(study, seed_count)
    best_agents = _find_best_agents(study, path)
    parent = os.path.relpath(path.resolve(), output_path.parent.resolve())
    content = {"extends": f"./{parent}" if parent.lower() in STUDIES else parent, "seeds": seeds}
    content |= _build_confirmation(study, best_agents)
    claims = Study(output_path.stem, [*study.layers, validate_model(Layer, content)]).claims
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=1000)
    _write_new_file(output_path, _HEADER + text)
    for name, agent in best_agents.items():
        print(f"The best point of {name} is {agent}.")
    print(f"Wrote {output_path}, with seeds {seeds[0]} to {seeds[-1]}.")
    if not claims:
        print("It has no `claims`: add them before you run it, to get verdicts.")
    print(f"Run it with: {_format_run_command(output_path)}")
