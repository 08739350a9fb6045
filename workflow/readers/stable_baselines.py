"""Stable-Baselines3's monitor files and `evaluations.npz`, and the directories of its zoo."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from qladder.agents.errors import UserError
from qladder.workflow.analysis.text import format_list
from qladder.workflow.readers.long_table import list_unused_headings, parse_rows
from qladder.workflow.readers.names import get_protocol
from qladder.workflow.readers.pooling import resolve_restarts
from qladder.workflow.readers.sheet import make_record_sheet, read_sheet
from qladder.workflow.readers.source import ReadOptions, Source

MONITOR_POINT_COUNT = 100
# The zoo's benchmark plays 150,000 steps, or 600,000 frames. A longer log is of training.
_MAX_BENCHMARK_LENGTH = 1_000_000
_ALGORITHM = r"(?<![a-z])(a2c|ars|crossq|ddpg|qr-?dqn|dqn|ppo_lstm|ppo|sac|td3|tqc|trpo)(?![a-z])"
_MONITOR_ROLES = {"score": ["r"], "steps": ["l"], "time": ["t"]}
_MONITOR_NOTE = (
    "A monitor point is the mean return of the training episodes that ended in a hundredth of the "
    "run. Files 0.monitor.csv, 1.monitor.csv and so on in one directory are one run's environments."
)
_BENCHMARK_NOTE = (
    "A zoo benchmark's score is the mean of all its episodes, which evaluate one trained agent. "
    "Its files do not state the training budget, which is shown as 0 frames without --frames."
)


def is_monitor(text: str) -> bool:
    return "t_start" in text[:4096] and "env_id" in text[:4096]


def _find_environment_id(path: Path, text: str, options: ReadOptions) -> str:
    match = re.search(r"env_id\W+([\w/-]+)", text[:4096])
    if match and match[1] not in ("null", "None"):
        return match[1]
    return str(options.require_value("game", path))


def _find_zoo_algorithm(path: Path, environment: str) -> tuple[str | None, bool]:
    """The algorithm that the directory names, and whether it is named as a benchmark's is.

    The zoo trains in `ALGORITHM/ENVIRONMENT_NUMBER/`, and benchmarks in `ALGORITHM-ENVIRONMENT/`.
    """
    directory, environment = path.resolve().parent, environment.replace("/", "-")
    if directory.name.startswith(f"{environment}_"):
        return directory.parent.name, False
    algorithm = directory.name.removesuffix(f"-{environment}")
    return (algorithm, True) if algorithm != directory.name else (None, False)


def _name_agents(algorithms: Mapping[Path, str | None], options: ReadOptions) -> dict[Path, str]:
    """Outside the zoo's layout the agent is `sb3`, unless the paths name different algorithms."""
    hints = {
        path: algorithm or " ".join(re.findall(_ALGORITHM, path.as_posix().lower())[-1:])
        for path, algorithm in algorithms.items()
    }
    distinct = sorted(set(hints.values()) - {""})
    if options.agent and len(distinct) > 1:
        raise UserError(
            f"--agent {options.agent} would pool the runs of {format_list(distinct)}. "
            "Omit it, or give the files of one algorithm."
        )
    return {
        path: options.agent or algorithm or (len(distinct) > 1 and hints[path]) or "sb3"
        for path, algorithm in algorithms.items()
    }


def _read_episodes(path: Path, text: str, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
    """Columns r, l, t and `session`, which counts the restarts of `t`; and the unused headings."""
    columns = {"score": ["r"], "steps": ["l"], "seed": ["t"]}
    sheet = read_sheet(str(path), text, ReadOptions(decimal=options.decimal, columns=columns))
    sheet = replace(sheet, cells=sheet.cells.rename(columns=str.lower))
    if any(sheet.headings.count(heading) != 1 for heading in "rlt"):
        raise UserError(f"{path} is a monitor file, but its header is not r,l,t.")
    episodes = pd.DataFrame(
        {"l": sheet.parse_counts("l")} | {name: sheet.parse_numbers(name) for name in "rt"}
    )
    episodes["session"] = episodes["t"].diff().lt(0).cumsum()
    return episodes, list_unused_headings(sheet, _MONITOR_ROLES)


def _read_monitor_run(
    texts: Mapping[Path, str], environment: str, agent: str, options: ReadOptions
) -> Source:
    """One run, from the files of its environments."""
    path, *other_paths = texts
    parts, unused = zip(*(_read_episodes(*item, options) for item in texts.items()), strict=True)
    episodes = pd.concat(parts).sort_values(["session", "t"], kind="stable", ignore_index=True)
    rows = pd.DataFrame({"agent": agent, "game": environment, "score": episodes["r"]})
    rows["protocol"] = options.protocol or get_protocol(environment)
    is_short = all(part["l"].sum() <= _MAX_BENCHMARK_LENGTH for part in parts)
    if _find_zoo_algorithm(path, environment)[1] and is_short:
        format_name, note = "SB3 zoo benchmark", _BENCHMARK_NOTE
        rows["frames"] = options.frames or 0
    else:
        format_name, note = "SB3 monitor", _MONITOR_NOTE
        end_frames = options.convert_steps(episodes["l"].cumsum(), path)
        bins = np.ceil(MONITOR_POINT_COUNT * end_frames / max(1, end_frames.max()))
        rows["frames"] = end_frames.groupby(bins).transform("max")
    name = ", ".join([str(path), *(other.name for other in other_paths)])
    return Source(name, format_name, rows, _MONITOR_ROLES, unused[0], [note], origin=format_name)


def read_monitors(
    texts: Mapping[Path, str], options: ReadOptions, others_count_steps: bool
) -> dict[Path, Source]:
    """A source per run, by the path of its first file.

    The `l` of a NoFrameskip environment counts frames. `--frames-per-step` overrides that only if
    no other input needs the option.
    """
    runs: dict[tuple[str, Path], dict[Path, str]] = defaultdict(dict)
    for path, text in texts.items():
        run = path.resolve().parent if re.match(r"\d+\.monitor\.csv", path.name) else path
        runs[_find_environment_id(path, text, options), run][path] = text
    by_path = {next(iter(files)): (files, key[0]) for key, files in runs.items()}
    algorithms = {path: _find_zoo_algorithm(path, run[1])[0] for path, run in by_path.items()}
    agents = _name_agents(algorithms, options)
    is_shared = others_count_steps or any("NoFrameskip" not in name for name, _ in runs)
    frame_options = replace(
        options, frames_per_step=(not is_shared and options.frames_per_step) or 1
    )
    return {
        path: _read_monitor_run(
            files, name, agents[path], frame_options if "NoFrameskip" in name else options
        )
        for path, (files, name) in by_path.items()
    }


def _read_evaluation_run(
    path: Path, arrays: Mapping[str, np.ndarray], environment: str, agent: str, options: ReadOptions
) -> Source:
    steps, scores = arrays["timesteps"], arrays["results"]
    if steps.ndim != 1 or scores.shape[:1] != steps.shape or not scores.size:
        raise UserError(
            f"{path}: results has shape {scores.shape}, and needs a row for each of timesteps, "
            f"of shape {steps.shape}."
        )
    steps = steps.repeat(scores.size // len(steps))
    records = pd.DataFrame({"timesteps": steps, "results": scores.ravel()})
    protocol = options.protocol or get_protocol(environment)
    options = replace(options, agent=agent, game=environment, protocol=protocol)
    sheet = make_record_sheet(str(path), records, "episode")
    roles = {"steps": ["timesteps"], "score": ["results"]}
    rows = resolve_restarts(sheet, parse_rows(sheet, roles, options), True, options.restarts)
    unused = [name for name in arrays if name not in records]
    format_name = "SB3 evaluations"
    rows = rows[rows["frames"] >= 0]
    return Source(str(path), format_name, rows, roles, unused, origin=format_name)


def read_evaluations(
    archives: Mapping[Path, Mapping[str, np.ndarray]], options: ReadOptions
) -> dict[Path, Source]:
    """A source per `evaluations.npz`, whose game is stated only by the zoo's directory."""
    environments = {}
    for path in archives:
        match = re.match(r"(.+-v\d+)_\d+", path.resolve().parent.name)
        environments[path] = (
            re.sub("^ALE-", "ALE/", match[1]) if match else str(options.require_value("game", path))
        )
    algorithms = {path: _find_zoo_algorithm(path, environments[path])[0] for path in archives}
    agents = _name_agents(algorithms, options)
    return {
        path: _read_evaluation_run(path, arrays, environments[path], agents[path], options)
        for path, arrays in archives.items()
    }
