"""The keys of run.json, and their types."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationError


class _Schema(BaseModel, strict=True, defer_build=True):
    pass


class _ChecksumSchema(_Schema):
    bytes: int
    sha256: str


class _HardwareSchema(_Schema):
    device: str
    precision: str
    threads: int


class _SegmentSchema(_Schema):
    start_frames: int
    end_frames: int
    hardware: _HardwareSchema


class _PredecessorSchema(_Schema):
    run: str
    frames: int


class _RecordSchema(_Schema):
    status: Literal["running", "finished"]
    run: str
    agent: str
    reduced: bool
    game: str
    seed: int
    frames: int
    resumed_from_frames: list[int]
    weights_sha256: str | None
    config: dict[str, Any]
    versions: dict[str, str]
    hardware: _HardwareSchema
    keep_checkpoint: bool = False
    continued_from: list[_PredecessorSchema] = []


class _ResultSchema(_Schema):
    """The keys that a finished run also has."""

    score: float
    weights_sha256: str
    seconds: dict[str, float]


class _ChecksumsSchema(_Schema):
    """The keys that version 0.1.0 did not write."""

    segments: list[_SegmentSchema]
    files: dict[str, _ChecksumSchema]
    pending_files: dict[str, list[_ChecksumSchema]]


def check_record(record: dict[str, Any]) -> str | None:
    """Return a description of the first missing or invalid key, or None."""
    try:
        _RecordSchema.model_validate(record)
        if record["status"] == "finished":
            _ResultSchema.model_validate(record)
        if record.keys() & _ChecksumsSchema.model_fields.keys():
            _ChecksumsSchema.model_validate(record)
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"]))
        return f"key {key!r} is {'missing' if detail['type'] == 'missing' else 'invalid'}"
    return None
