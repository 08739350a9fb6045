"""GPU allocation on one host. Snakemake only counts jobs, so lock files assign the devices.

A slot is a locked file that contains the megabytes of GPU memory that its run has reserved.
"""

import contextlib
import os
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from qladder.agents.gpus import VISIBLE_DEVICES_VARIABLE, list_visible_gpus
from qladder.agents.locks import acquire_lock, is_locked


class Reservation(NamedTuple):
    memory_mb: int
    capacity_mb: int  # the limit on the sum of one GPU's reservations


def are_gpus_hidden() -> bool:
    """Return whether CUDA_VISIBLE_DEVICES is set and selects no GPU."""
    return VISIBLE_DEVICES_VARIABLE in os.environ and not list_visible_gpus()


@contextlib.contextmanager
def acquire_gpu(
    slot_count: int, lock_directory: Path, reservation: Reservation | None = None
) -> Iterator[str]:
    """Wait for a free slot, and set CUDA_VISIBLE_DEVICES to its GPU, or to "" if there is none."""
    gpu_ids, gpu_id = list_visible_gpus(), ""
    with contextlib.ExitStack() as stack:
        if gpu_ids:
            if slot_count:
                directory = lock_directory / platform.node()
                gpu_id, lock = _acquire_slot(gpu_ids, slot_count, directory, reservation)
                stack.enter_context(lock)
            os.environ[VISIBLE_DEVICES_VARIABLE] = gpu_id
        yield gpu_id


def _acquire_slot(
    gpu_ids: list[str], slot_count: int, directory: Path, reservation: Reservation | None
) -> tuple[str, IO[bytes]]:
    # A waiting run keeps this lock, so that smaller runs cannot starve it.
    with acquire_lock(directory / "queue", blocking=True) or contextlib.nullcontext():
        while True:
            available_ids = [each for each in gpu_ids if _has_room(directory, each, reservation)]
            # Round-robin order: every GPU's first slot precedes any GPU's second.
            for index in range(slot_count):
                gpu_id = gpu_ids[index % len(gpu_ids)]
                path = directory / f"{gpu_id}.{index // len(gpu_ids)}"
                if gpu_id in available_ids and (lock := acquire_lock(path)):
                    lock.truncate(0)
                    lock.write(b"%d" % (reservation.memory_mb if reservation else 0))
                    lock.flush()
                    return gpu_id, lock
            time.sleep(0.5)


def _has_room(directory: Path, gpu_id: str, reservation: Reservation | None) -> bool:
    paths = filter(is_locked, directory.glob(f"{gpu_id}.*"))
    reserved_mb = sum(int(path.read_bytes() or 0) for path in paths)
    return not reservation or reserved_mb + reservation.memory_mb <= reservation.capacity_mb
