"""A run's directory: its record, lock and checksummed files. Imports no torch."""

import contextlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qladder.agents import files, locks
from qladder.agents.config import ALGORITHM_VERSION, Config
from qladder.agents.config_rules import describe_horizon_conflict
from qladder.agents.errors import UserError
from qladder.agents.presets import convert_validation_error, flatten_settings
from qladder.agents.training import record_schema, verification

FORMAT = 1
PROGRESS_KEYS = ("time", "frames", "frames_per_second", "score")
Record = dict[str, Any]  # the content of run.json


def format_agent_label(agent: object, reduced: object) -> str:
    return f"{agent} (reduced)" if reduced else str(agent)


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.evaluations, self.arms = path / "evaluations.csv", path / "arms.csv"
        self.metrics = path / "metrics.csv"
        self.last, self.best = path / "last.safetensors", path / "best.safetensors"
        self.checkpoint = path / "checkpoint.zip"
        self.progress, self.tensorboard = path / "progress.json", path / "tensorboard"
        self.result_paths = (self.evaluations, self.arms, self.last, self.best, self.metrics)

    def read_record(self) -> Record:
        """Return the validated content of run.json, or {} if the run has not started."""
        try:
            record = json.loads(self.record.read_bytes())
            version = record["format"]
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise UserError(f"Cannot read {self.record}: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.record} is damaged, or is not the record of a qladder run."
            ) from error
        if version != FORMAT:
            raise UserError(f"{self.record} has format {version}: upgrade qladder to read it.")
        if cause := record_schema.check_record(record):
            raise self._make_damage_error(self.record, cause)
        return record

    def write_record(self, record: Record) -> None:
        files.write_atomic(self.record, json.dumps(record, indent=2) + "\n")

    def read_config(self) -> Config:
        record = self._require_record()
        try:
            config = Config.model_validate(record["config"])
        except ValidationError as error:
            raise UserError(
                f"{self.record} cannot be read. {convert_validation_error(error)}"
            ) from None
        is_comparable = record.get("algorithm_version", 1) == ALGORITHM_VERSION
        if is_comparable and config.run_hash != record["run"]:
            cause = f"its config has hash {config.run_hash}, expected {record['run']}"
            raise self._make_damage_error(self.record, cause)
        return config

    @property
    def is_finished(self) -> bool:
        return self.read_record().get("status") == "finished"

    @property
    def has_kept_checkpoint(self) -> bool:
        """Whether the run is finished, and a larger budget can continue from its checkpoint."""
        return self.checkpoint.exists() and self.is_finished and not self.has_unneeded_checkpoint

    @property
    def has_unneeded_checkpoint(self) -> bool:
        """Whether the run is finished, and its trainer was killed before it removed the file."""
        record = self.read_record()
        is_needed = record.get("status") != "finished" or record.get("keep_checkpoint")
        return not is_needed and self.checkpoint.exists()

    def verify(self, check_contents: bool = True) -> None:
        """Raise `UserError` if a result file is missing or damaged.

        With `check_contents=False`, check only presence and, in a finished run, size.
        """
        record = self._require_record()
        if check_contents:
            self.read_config()
        for path in self.list_result_files(record):
            if check_contents:
                self.read_file(path)
            elif not path.is_file():
                raise self._make_missing_error(path)
            elif record["status"] == "finished" and path.name in record.get("files", {}):
                expected = record["files"][path.name]
                if cause := verification.check_size(path.stat().st_size, expected):
                    raise self._make_damage_error(path, cause)

    def list_result_files(self, record: Record) -> list[Path]:
        """Return the result files that the run has written, whether or not they still exist."""
        paths = (
            {self.evaluations, self.last, self.best} if record["status"] == "finished" else set()
        )
        if "files" in record:
            paths |= {self.path / name for name in record["files"]}
        else:
            paths |= {path for path in self.result_paths if path != self.metrics and path.exists()}
            if self.is_finished and verification.count_legacy_arm_trials(self.read_config()):
                paths.add(self.arms)
        return [path for path in self.result_paths if path in paths]

    def read_file(self, path: Path) -> bytes:
        """Return the verified content of one of `result_paths`."""
        while True:
            record = self._require_record()
            if path not in self.list_result_files(record):
                raise UserError(f"The run in {self.path} has not written {path.name}.")
            try:
                content = path.read_bytes()
            except FileNotFoundError:
                raise self._make_missing_error(path) from None
            except OSError as error:
                raise UserError(f"Cannot read {path}: {error.strerror}.") from error
            if not (cause := self._check_content(record, path, content)):
                return content
            if self.read_record() == record:  # else a live trainer replaced the file meanwhile
                raise self._make_damage_error(path, cause)

    def write_files(self, record: Record, contents: Mapping[Path, bytes], **updates: Any) -> None:
        """Write result files, then commit their checksums and `updates` to `record` and run.json.

        The checksums are first recorded as pending, so that after a kill at any point each file
        matches its committed checksum or a pending one.
        """
        checksums = {
            path.name: verification.compute_checksum(content) for path, content in contents.items()
        }
        for name, checksum in checksums.items():
            record["pending_files"].setdefault(name, []).append(checksum)
        self.write_record(record)
        for path, content in contents.items():
            files.write_atomic(path, content)
        for name, checksum in checksums.items():
            record["files"][name] = checksum
            del record["pending_files"][name]
        record |= updates
        self.write_record(record)

    def remove_transient_files(self) -> None:
        """Delete what only an unfinished run needs, but no other file with the same name."""
        with files.report_write_errors(self.path):
            if self.has_unneeded_checkpoint and self._has_checkpoint():
                self.checkpoint.unlink()
            if self._has_progress_report():
                self.progress.unlink()
            for path in (self.record, self.checkpoint, self.progress, *self.result_paths):
                files.remove_stale_temporary_files(path)

    @contextlib.contextmanager
    def acquire_lock(self, config: Config, wait: bool = False) -> Iterator[None]:
        """Lock the directory for the run of `config`. With `wait`, block while it is locked."""
        self.check_ownership(config)
        try:
            lock = locks.acquire_lock(self.path / locks.RUN_LOCK_NAME, wait)
        except OSError as error:
            raise UserError(f"Cannot use {self.path} as a directory: {error.strerror}.") from error
        if not lock:
            raise UserError(
                f"Another process is training in {self.path}. Let it finish, or stop it first."
            )
        with lock:
            self.check_ownership(config)
            yield

    def check_ownership(self, config: Config) -> None:
        """Raise `UserError` if training `config` here would replace another run or other files."""
        # Listed before the record is read, because a live trainer records a file before writing it.
        candidates = (*self.result_paths, self.checkpoint, self.tensorboard)
        existing_paths = [path for path in candidates if path.exists(follow_symlinks=False)]
        if self.progress.exists() and not self._has_progress_report():
            existing_paths.append(self.progress)
        if not (record := self.read_record()):
            if existing_paths:
                raise UserError(
                    f"{self.path} holds {existing_paths[0].name} but no run.json. "
                    "Choose another --out."
                )
            return
        stored_config = self.read_config()
        is_current = record.get("algorithm_version", 1) == ALGORITHM_VERSION
        if is_current and config.extends_budget_of(stored_config):
            self._check_continuable(record, stored_config, config)
        elif record["run"] != config.run_hash:
            old, new = (flatten_settings(each.model_dump()) for each in (stored_config, config))
            changes = [
                f"{key} {old.get(key)}, not {new.get(key)}"
                for key in new | old
                if old.get(key) != new.get(key)
            ]
            cause = "; ".join(changes[:3]) or "another version of the algorithms"
            raise UserError(f"{self.path} holds another run ({cause}). Choose another --out.")
        elif record["status"] == "finished":
            return
        own_paths = {self.checkpoint, self.tensorboard, *self.list_result_files(record)}
        own_paths |= {self.path / name for name in record.get("pending_files", {})}
        if foreign_paths := [path for path in existing_paths if path not in own_paths]:
            raise UserError(
                f"{foreign_paths[0]} was not written by this run, which would replace it. "
                "Move it and repeat the command."
            )

    def _check_continuable(self, record: Record, stored_config: Config, config: Config) -> None:
        """Raise `UserError` unless `config`, a larger budget, may replace the stored run."""
        change = f"frames {stored_config.frames}, not {config.frames}"
        refusal = f"{self.path} holds another run ({change})"
        if self.path.resolve().name == record["run"]:
            raise UserError(f"{refusal}, which studies may share. Omit --out.")
        is_removed = record["status"] == "finished" and not self.checkpoint.exists()
        if is_removed or not record.get("keep_checkpoint"):
            raise UserError(
                f"{refusal}, which has no kept checkpoint (--keep-checkpoint) to continue from. "
                "Choose another --out."
            )
        if conflict := describe_horizon_conflict(stored_config, config):
            raise UserError(f"Cannot continue {self.path}: {conflict} Or choose another --out.")

    def _require_record(self) -> Record:
        if not (record := self.read_record()):
            raise UserError(f"{self.path} holds no run: it has no run.json.")
        return record

    def _has_checkpoint(self) -> bool:
        try:
            with zipfile.ZipFile(self.checkpoint) as archive:
                return "state.json" in archive.namelist()
        except (OSError, zipfile.BadZipFile):
            return False

    def _has_progress_report(self) -> bool:
        try:
            return json.loads(self.progress.read_bytes()).keys() == set(PROGRESS_KEYS)
        except (OSError, ValueError, AttributeError):
            return False

    def _check_content(self, record: Record, path: Path, content: bytes) -> str | None:
        if "files" in record:
            if path.name not in record["files"]:
                return "run.json has no checksum for it"
            pending = record["pending_files"].get(path.name, [])
            return verification.check_checksum(content, [record["files"][path.name], *pending])
        is_finished = record["status"] == "finished"
        if path in (self.last, self.best):
            # In an unfinished run, the last weights can be newer than the record.
            equals_last = is_finished and (
                path == self.last
                or verification.is_final_evaluation_best(self.read_file(self.evaluations))
            )
            sha256 = record["weights_sha256"] if equals_last else None
            return verification.check_legacy_weights(content, sha256)
        config = self.read_config()
        if not is_finished:
            return verification.check_legacy_episodes(content, config, None, None)
        if path == self.arms:
            trial_count = verification.count_legacy_arm_trials(config)
            return verification.check_legacy_episodes(content, config, trial_count, None)
        return verification.check_legacy_episodes(content, config, 1, record["score"])

    def _make_damage_error(self, path: Path, cause: str) -> UserError:
        return UserError(f"{path} is damaged: {cause}. {self._describe_recovery()}")

    def _make_missing_error(self, path: Path) -> UserError:
        return UserError(f"{path} is missing. {self._describe_recovery()}")

    def _describe_recovery(self) -> str:
        return f"Restore it, or move {self.path} elsewhere to train the run again."
