"""The machine's NVIDIA GPUs, according to the driver. Imports no torch, which takes seconds."""

import os
import re
import subprocess
from itertools import takewhile

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"


def list_visible_gpus() -> list[str]:
    """Return the indices or UUIDs in CUDA_VISIBLE_DEVICES, or if it is unset every GPU's UUID."""
    if VISIBLE_DEVICES_VARIABLE not in os.environ:
        return [line for line in _query_driver().splitlines() if line.startswith("GPU-")]
    names = (name.strip() for name in os.environ[VISIBLE_DEVICES_VARIABLE].split(","))
    # CUDA reads the list up to its first invalid entry, such as -1.
    return list(takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names))


def has_visible_gpu() -> bool:
    """Whether a GPU is installed, even with a broken driver, and not hidden from this process."""
    if VISIBLE_DEVICES_VARIABLE in os.environ and not list_visible_gpus():
        return False
    output = _query_driver()
    return output.startswith("GPU-") or "version mismatch" in output


def read_gpu_memory_mb() -> int | None:
    """Return the memory of the smallest visible GPU, or None if unknown, as for a MIG instance."""
    rows = re.findall(r"^(\d+), (\S+), (\d+)$", _query_driver("index,uuid,memory.total"), re.M)
    sizes_mib = [
        int(size_mib)
        for name in list_visible_gpus()
        for index, uuid, size_mib in rows
        if name == index or uuid.startswith(name)
    ]
    return min(sizes_mib) * 2**20 // 10**6 if sizes_mib else None


def _query_driver(fields: str = "uuid") -> str:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:
        return ""
