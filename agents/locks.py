"""File locks (flock). The kernel releases one when its process exits or is killed."""

import fcntl
from pathlib import Path
from typing import IO

RUN_LOCK_NAME = ".lock"


def try_lock(file: IO[bytes], operation: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_lock(path: Path) -> IO[bytes]:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("a+b")


def acquire_lock(path: Path, blocking: bool = False) -> IO[bytes] | None:
    """Return the exclusively locked file, or None if it has another owner and not `blocking`."""
    file = open_lock(path)
    # `is_locked` takes a shared lock for an instant, which must not count as an owner.
    while not blocking and not try_lock(file):
        if is_locked(path):
            file.close()
            return None
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def is_training(run_directory: Path) -> bool:
    """Whether a live training process has locked `run_directory`."""
    return is_locked(run_directory / RUN_LOCK_NAME)
