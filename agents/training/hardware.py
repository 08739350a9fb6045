"""The device, precision and thread count of a run. They are recorded, but not hashed."""

import contextlib
import ctypes
import os
import platform
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from qladder.agents.backends.device_client import DeviceClient
from qladder.agents.config import Config
from qladder.agents.errors import UserError
from qladder.agents.gpus import has_visible_gpu

MAX_DEFAULT_THREADS = 16
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def get_usable_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def diagnose_cuda(device_name: str = "cuda") -> str | None:
    """Return why torch cannot compute on this CUDA device, or None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a CPU build"
    try:
        # `is_available` is true for an unsupported architecture, so this launches a kernel.
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device_name).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"torch {torch.__version__} reports: {cause}"
    return None


def find_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cpu" if diagnose_cuda() else "cuda")
    if name == "cpu":
        return torch.device(name)
    cuda_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available_names = ["cpu", *(["cuda", *cuda_names] if cuda_names else [])]
    if name not in available_names:
        cause = diagnose_cuda() if name.startswith("cuda") else None
        raise UserError(
            f"There is no device {name!r} here{f' ({cause})' if cause else ''}. "
            f"Use --device {' or '.join(available_names)}."
        )
    if cause := diagnose_cuda(name):
        raise UserError(f"Cannot use device {name!r} ({cause}).")
    return torch.device(name)


def check_cpu_fallback(config: Config) -> None:
    """Raise `UserError` if device "auto" would train a long run on the CPU despite a GPU."""
    if config.is_long_run and has_visible_gpu() and (cause := diagnose_cuda()):
        raise UserError(
            f"This machine has an NVIDIA GPU that torch cannot use ({cause}), so "
            f"frames={config.frames:,} would train on the CPU. Install a CUDA build of torch that "
            "supports the GPU and its driver. To use the CPU, pass --device cpu, or in a "
            "workflow --resources gpu=0."
        )


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


class Hardware(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    threads: int
    server: DeviceClient | None = None  # with a server, `device` is the CPU

    @classmethod
    def find(
        cls,
        device: str,
        precision: str,
        threads: int | None = None,
        server: DeviceClient | None = None,
    ) -> "Hardware":
        threads = threads or min(get_usable_core_count(), MAX_DEFAULT_THREADS)
        if server:
            return cls(
                torch.device("cpu"), server.request("describe", precision)[0], threads, server
            )
        torch_device = find_device(device)
        use_bfloat16 = precision == "bfloat16" or (
            precision == "auto" and has_bfloat16(torch_device)
        )
        return cls(torch_device, torch.bfloat16 if use_bfloat16 else torch.float32, threads)

    def describe(self) -> dict[str, Any]:
        if self.server:
            precision = str(self.dtype).removeprefix("torch.")
            return self.server.request("describe", precision)[1] | {"threads": self.threads}
        is_cuda = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if is_cuda else "cpu",
            "precision": str(self.dtype).removeprefix("torch."),
            "threads": self.threads,
            "machine": platform.machine(),
            "instructions": torch.backends.cpu.get_cpu_capability(),
        }

    @contextlib.contextmanager
    def configure_process(self) -> Iterator[None]:
        """Set process-wide options for training. The allocator's cannot be restored."""
        is_cuda = self.device.type == "cuda"
        # The optimiser moments of dead units decay into denormals, on which CPUs are slow.
        torch.set_flush_denormal(True)
        torch.set_num_threads(1 if is_cuda or self.server else self.threads)
        if is_cuda:
            torch.cuda.set_device(self.device.index or 0)
            torch.set_float32_matmul_precision("high")
            torch.backends.cudnn.deterministic = True
        if platform.libc_ver()[0] == "glibc":
            # Otherwise each activation's memory is returned to the kernel and page-faulted again.
            ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
