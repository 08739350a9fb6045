"""A directory of gathered tables, verified against its manifest. Imports no pandas."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from qladder.agents.errors import UserError
from qladder.workflow.store.consistency import find_inconsistencies
from qladder.workflow.store.manifest import (
    MANIFEST_FILENAME,
    REQUIRED_FILENAMES,
    Manifest,
    compute_checksum,
)
from qladder.workflow.store.paths import ARCHIVE_DIRECTORY, RESULTS_DIRECTORY, get_pending_directory

PROVENANCE_COLUMNS = ["weights_sha256", "device", "precision", "seconds", "versions"]
# runs.csv also has the columns of `RunSpec.describe`, which come from the study.
COLUMNS = {
    "runs.csv": ["run", "random_score", "optimal_score", *PROVENANCE_COLUMNS],
    "evaluations.csv": [
        *("run", "frames", "score", "episodes", "truncated", "flagged"),
        *("arm", "value_estimate", "discounted_return"),
    ],
    "arms.csv": ["run", "frames", "role", "arm", "score"],
    "metrics.csv": ["run", "frames", "name", "value"],
}
RESCORED_FILENAME = "rescored.csv"
RESCORED_COLUMNS = [
    *("run", "recipe", "name", "protocol", "max_frames", "episodes", "evaluation_epsilon"),
    *("score", "truncated", "flagged"),
]


class TableSet:
    """`expected` serves tables without checksums: see `find_inconsistencies`."""

    def __init__(self, directory: Path, expected: Mapping[str, Any] = {}) -> None:
        self.directory, self.expected = directory, expected
        self.manifest = Manifest.read(directory)

    def read_bytes(self, filename: str) -> bytes:
        """A missing file is empty."""
        path = self.directory / filename
        return path.read_bytes() if path.is_file() else b""

    @cached_property
    def exists(self) -> bool:
        """Whether qladder gathered tables here. Without a manifest, their headers tell."""
        return self.manifest is not None or any(
            ",".join(COLUMNS[filename][1:]).encode() in self.read_bytes(filename)[:1000]
            for filename in ("evaluations.csv", "runs.csv")
        )

    @cached_property
    def faults(self) -> dict[str, str]:
        """What is wrong with each damaged file, by file name."""
        if self.manifest is None:
            return {MANIFEST_FILENAME: "is missing, truncated or altered"} if self.exists else {}
        if not self.manifest.sha256:
            return find_inconsistencies(self.directory, self.manifest, self.expected)
        return {
            filename: f"is missing or does not match its checksum in {MANIFEST_FILENAME}"
            for filename, checksum in self.manifest.sha256.items()
            if compute_checksum(self.read_bytes(filename)) != checksum
        }

    def describe_fault(self, filenames: Iterable[str]) -> str:
        """The first fault among these files and the manifest, or an empty string."""
        for filename in (MANIFEST_FILENAME, *filenames):
            if filename in self.faults:
                return f"{self.directory / filename} {self.faults[filename]}"
        return ""

    def verify(self) -> None:
        if fault := self.describe_fault(self.faults):
            raise UserError(f"{fault}. Restore the file, or run the study to rebuild it.")

    @cached_property
    def listed_run_ids(self) -> set[str]:
        """The runs that the tables mention, even if they are damaged."""
        content = b"\n".join(map(self.read_bytes, REQUIRED_FILENAMES)) if self.exists else b""
        return {match.decode() for match in re.findall(rb"(?m)^([0-9a-f]{16}),", content)}

    @property
    def verified_run_ids(self) -> set[str]:
        return set() if self.describe_fault(COLUMNS) else self.listed_run_ids

    @cached_property
    def verified_rescores(self) -> set[tuple[str, str]]:
        """The run id and recipe id of each row of an undamaged rescored.csv."""
        is_listed = self.manifest and RESCORED_FILENAME in self.manifest.sha256
        if not is_listed or self.describe_fault([RESCORED_FILENAME]):
            return set()
        text = self.read_bytes(RESCORED_FILENAME).decode()
        return set(re.findall(r"(?m)^([0-9a-f]{16}),(rescore-[0-9a-f]{16}),", text))

    @property
    def verified_auxiliary_paths(self) -> dict[str, Path]:
        """The file of each undamaged auxiliary table, by the table's id."""
        return {
            table_id: self.directory / f"{name}.csv"
            for name, table_id in (self.manifest.pieces if self.manifest else {}).items()
            if not self.describe_fault([f"{name}.csv"])
        }


def open_study_tables(study_name: str, expected: Mapping[str, Any] = {}) -> TableSet:
    """The study's last committed tables, even if their installation was interrupted."""
    pending_directory = get_pending_directory(study_name)
    is_pending = pending_directory.exists()
    return TableSet(pending_directory if is_pending else RESULTS_DIRECTORY / study_name, expected)


def open_archived_tables(expected: Mapping[str, Any] = {}) -> list[TableSet]:
    return [TableSet(path, expected) for path in sorted(ARCHIVE_DIRECTORY.glob("[!.]*/"))]
