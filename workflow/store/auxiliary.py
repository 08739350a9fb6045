"""The cache of auxiliary tables (toys and saliency maps), with a checksum beside each."""

from collections.abc import Sequence
from pathlib import Path

from qladder.agents import files
from qladder.agents.errors import UserError
from qladder.workflow.store.consistency import read_complete_rows
from qladder.workflow.store.manifest import compute_checksum
from qladder.workflow.store.paths import AUXILIARY_DIRECTORY
from qladder.workflow.store.tables import TableSet


class CachedTable:
    def __init__(self, table_id: str) -> None:
        self.table_id = table_id
        self.path = AUXILIARY_DIRECTORY / f"{table_id}.csv"
        self.recipe_path = self.path.with_suffix(".json")
        self.checksum_path = self.path.with_suffix(".sha256")

    @property
    def is_verified(self) -> bool:
        return (
            self.path.exists()
            and self.checksum_path.exists()
            and self.checksum_path.read_bytes() == compute_checksum(self.path.read_bytes()).encode()
        )

    def write(self, content: bytes) -> None:
        """At no point does the table disagree with its checksum file."""
        self.checksum_path.unlink(missing_ok=True)
        files.write_atomic(self.path, content)
        files.write_atomic(self.checksum_path, compute_checksum(content))

    def find_intact_copy(self, sources: Sequence[TableSet]) -> Path:
        """A copy that matches a checksum, or else the longest well-formed copy without one."""
        if self.is_verified:
            return self.path
        candidates = []
        for tables in sources:
            if path := tables.verified_auxiliary_paths.get(self.table_id):
                if tables.manifest and tables.manifest.sha256:
                    return path
                candidates.append(path)
        if not self.checksum_path.exists() and read_complete_rows(self.path):
            candidates.append(self.path)
        if not candidates:
            raise UserError(
                f"{self.path} is truncated or altered. Delete it and repeat the command."
            )
        return max(candidates, key=lambda path: len(path.read_bytes().splitlines()))
