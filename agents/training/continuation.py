"""Finding the run whose kept checkpoint a larger budget continues from. Imports no torch.

Runs in directories named by their hashes are listed in an index beside those directories: the
empty file `continuations/<Config.continuation_hash>/<run hash>`. An entry is only a candidate,
which the run's record confirms.
"""

from pathlib import Path

from qladder.agents import files
from qladder.agents.config import Config
from qladder.agents.config_rules import describe_horizon_conflict
from qladder.agents.errors import UserError
from qladder.agents.training.record import Record, RunDirectory

_INHERITED_KEYS = ("frames", "resumed_from_frames", "segments")


def add_to_index(config: Config, path: Path) -> None:
    if index_directory := _get_index_directory(config, path):
        with files.report_write_errors(index_directory):
            index_directory.mkdir(parents=True, exist_ok=True)
            (index_directory / config.run_hash).touch()
            files.sync_directory(index_directory)


def find_predecessor(config: Config, path: Path, is_required: bool) -> RunDirectory | None:
    """Return the finished sibling of `path` with the largest budget that `config` continues.

    With `is_required`, raise `UserError` if a new run has none only for lack of `horizon_frames`.
    """
    index_directory = _get_index_directory(config, path)
    if not (index_directory and index_directory.is_dir()):
        return None
    candidates = []
    for entry in index_directory.glob("[!.]*"):
        directory = RunDirectory(index_directory.parents[1] / entry.name)
        if entry.name != config.run_hash and directory.has_kept_checkpoint:
            earlier = directory.read_config()
            if config.extends_budget_of(earlier):
                candidates.append((earlier, directory))
    conflicts = []
    for earlier, directory in sorted(candidates, key=lambda pair: (-pair[0].frames, pair[1].path)):
        if not (conflict := describe_horizon_conflict(earlier, config)):
            return directory
        conflicts.append(f"Cannot continue {directory.path}: {conflict}")
    if conflicts and is_required and not (config.horizon_frames or (path / "run.json").exists()):
        raise UserError(
            f"{conflicts[0]} With horizon_frames={config.frames}, training restarts at frame 0."
        )
    return None


def inherit_history(record: Record, predecessor: Record) -> Record:
    """Return `record` with the provenance of the frames that `predecessor` trained."""
    link = {"run": predecessor["run"], "frames": predecessor["frames"]}
    history = {key: predecessor[key] for key in _INHERITED_KEYS}
    return record | history | {"continued_from": [*predecessor.get("continued_from", []), link]}


def _get_index_directory(config: Config, path: Path) -> Path | None:
    if path.name != config.run_hash:
        return None
    return path.parent / "continuations" / config.continuation_hash
