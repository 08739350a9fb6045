"""Atomic file writes: after a kill or a full disk, a path has its old or its new content."""

import contextlib
import fcntl
import glob
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from qladder.agents.errors import UserError
from qladder.agents.locks import try_lock


@contextlib.contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror}. Files saved earlier are intact; "
            "fix the cause and repeat the command."
        ) from error


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block completes."""
    with report_write_errors(path):
        remove_stale_temporary_files(path)
        with _create_temporary_file(path) as file:
            temporary_path = Path(file.name)
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
        sync_directory(path.parent)


def write_atomic(path: Path, content: str | bytes) -> None:
    with open_atomic(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def sync_directory(directory: Path) -> None:
    """Make the renames and deletions in `directory` durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_stale_temporary_files(path: Path) -> None:
    """Delete the temporary files of killed writers of `path`. A live writer has its file locked."""
    prefix = glob.escape(f".{path.name}")
    # Version 0.1.0 used the name without a token.
    for pattern in (f"{prefix}.{'[0-9a-f]' * 8}.partial", f"{prefix}.partial"):
        for candidate in path.parent.glob(pattern):
            with (
                contextlib.suppress(FileNotFoundError, PermissionError),
                candidate.open("r+b") as file,
            ):
                if try_lock(file):
                    candidate.unlink()


def _create_temporary_file(path: Path) -> BinaryIO:
    while True:
        temporary_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        file = temporary_path.open("xb")
        fcntl.flock(file, fcntl.LOCK_EX)
        if temporary_path.exists():  # else another writer removed it before it was locked
            return file
        file.close()
