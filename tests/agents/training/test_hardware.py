import pytest
import torch
from support import make_paper_config

from qladder.agents import gpus
from qladder.agents.errors import UserError
from qladder.agents.training.hardware import check_cpu_fallback, find_device

DRIVER_ERROR = "The NVIDIA driver on your system is too old (found version 11040). Please update"
ARCHITECTURE_ERROR = "CUDA error: no kernel image is available for execution on the device\nMore"


@pytest.fixture
def set_driver_output(tmp_path, monkeypatch):
    """Puts a mock nvidia-smi that lists one GPU on PATH, beside a CPU build of torch."""

    def set_output(output):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    set_output("GPU-1234")
    return set_output


@pytest.mark.parametrize(
    ("cuda_error", "cause"),
    [(None, "CPU build"), (DRIVER_ERROR, "too old"), (ARCHITECTURE_ERROR, "no kernel image")],
)
def test_long_run_is_refused_if_the_gpu_is_unusable(
    cuda_error, cause, set_driver_output, train_tiny, tmp_path, monkeypatch
):
    def raise_cuda_error(*_, **__):
        raise RuntimeError(cuda_error)

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: bool(cuda_error))
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    with pytest.raises(UserError, match=f"{cause}.*--device cpu"):
        train_tiny(tmp_path / "run", make_paper_config("dqn", frames="10M"), device="auto")
    assert not (tmp_path / "run").exists()
    assert find_device("auto").type == "cpu"


def test_short_runs_fall_back_to_the_cpu(set_driver_output):
    assert gpus.has_visible_gpu()
    check_cpu_fallback(make_paper_config("dqn", frames=9_999_999))
    check_cpu_fallback(make_paper_config("dqn", "catch", network__torso="mlp"))


@pytest.mark.parametrize(
    ("output", "visible_devices", "has_gpu", "expected_names"),
    [
        ("GPU-1\nGPU-2", None, True, ["GPU-1", "GPU-2"]),
        ("GPU-1\nGPU-2", "1,-1,0", True, ["1"]),
        ("GPU-1", "", False, []),
        ("No devices were found", None, False, []),
        ("No devices were found", "0", False, ["0"]),
        ("Failed to initialize NVML: Driver/library version mismatch", None, True, []),
    ],
)
def test_gpu_detection(
    output, visible_devices, has_gpu, expected_names, set_driver_output, monkeypatch
):
    set_driver_output(output)
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert (gpus.has_visible_gpu(), gpus.list_visible_gpus()) == (has_gpu, expected_names)
