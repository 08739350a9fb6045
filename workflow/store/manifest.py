"""study.json, which identifies a study's tables and records their checksums."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from qladder.agents.config import compute_digest
from qladder.agents.config_types import Section
from qladder.agents.errors import UserError

FORMAT = 1
MANIFEST_FILENAME = "study.json"
REPORT_KEYS = ("claims", "figures", "sweeps")
REQUIRED_FILENAMES = ("runs.csv", "evaluations.csv", "arms.csv")


def compute_checksum(content: bytes) -> str:
    """SHA-256 with LF line endings, so that a checkout may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


class Manifest(Section):
    """qladder 0.1 wrote neither `sha256` nor `checksum`. The `REPORT_KEYS` are optional."""

    format: int
    study: str
    fingerprint: Annotated[str, Field(pattern=r"^\w+$")]
    pieces: dict[Annotated[str, Field(pattern=r"^\w+$")], str]
    missing: list[str]
    claims: list[dict[str, Any]] | None = None
    figures: list[str] | None = None
    sweeps: dict[str, list[str]] | None = None
    sha256: dict[str, str] = Field(default_factory=dict)
    checksum: str = ""

    @classmethod
    def create(cls, plan: Mapping[str, Any], contents: Mapping[str, bytes]) -> Self:
        manifest = cls(
            format=FORMAT,
            sha256={filename: compute_checksum(content) for filename, content in contents.items()},
            **{
                key: plan[key]
                for key in ("study", "fingerprint", "pieces", "missing", *REPORT_KEYS)
            },
        )
        return manifest.model_copy(update={"checksum": manifest._compute_own_checksum()})

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Return None if the file is missing or corrupt."""
        path = directory / MANIFEST_FILENAME
        try:
            content = json.loads(path.read_bytes())
            if content["format"] > FORMAT:
                raise UserError(
                    f"{path} has format {content['format']}: upgrade qladder to read it."
                )
            manifest = cls.model_validate(content)
        except (OSError, ValueError, LookupError, TypeError):
            return None
        has_checksums = manifest.sha256 or manifest.checksum
        if has_checksums and manifest.checksum != manifest._compute_own_checksum():
            return None
        return manifest

    @property
    def filenames(self) -> list[str]:
        return list(self.sha256) or [*REQUIRED_FILENAMES, *(f"{name}.csv" for name in self.pieces)]

    def serialize(self) -> bytes:
        return f"{self.model_dump_json(indent=2)}\n".encode()

    def _compute_own_checksum(self) -> str:
        absent_keys = {key for key in REPORT_KEYS if getattr(self, key) is None}
        return compute_digest(self.model_dump(exclude={"checksum", *absent_keys}))
