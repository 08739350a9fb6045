"""Slot allocation on a host with two mock GPUs."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from qladder.agents.gpus import list_visible_gpus, read_gpu_memory_mb
from qladder.agents.locks import is_locked
from qladder.workflow.store.paths import RUNS_DIRECTORY

JOB_SOURCE = """
import os, pathlib, sys
from qladder.workflow.launch.gpu_slots import Reservation, acquire_gpu
with acquire_gpu(int(sys.argv[2]), pathlib.Path("slots"), Reservation(int(sys.argv[3]), 100)):
    pathlib.Path(f"{sys.argv[1]}-on-{os.environ['CUDA_VISIBLE_DEVICES']}").touch()
    sys.stdin.read()
"""


@pytest.fixture
def start_job(workspace, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")

    def start_job(job_index, slot_count=4, memory_mb=1):
        command = [sys.executable, "-c", JOB_SOURCE, *map(str, (job_index, slot_count, memory_mb))]
        workspace.processes.append(subprocess.Popen(command, stdin=subprocess.PIPE))

    return start_job


def read_assignments():
    pairs = (path.name.split("-on-") for path in Path().glob("*-on-*"))
    return {int(job_index): gpu_id for job_index, gpu_id in pairs}


@pytest.mark.parametrize(
    ("value", "expected"),
    [("", []), ("-1", []), ("2, 0", ["2", "0"]), ("1,-1,0", ["1"]), ("GPU-ab", ["GPU-ab"])],
)
def test_cuda_visible_devices_selects_the_gpus(monkeypatch, value, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert list_visible_gpus() == expected


def test_nvidia_smi_lists_the_gpus_by_default(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert list_visible_gpus() == []
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a\necho GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert list_visible_gpus() == ["GPU-a", "GPU-b"]


def test_slots_are_round_robin_and_released_by_a_kill(workspace, start_job):
    for job_index in range(4):
        start_job(job_index)
        workspace.wait_until(lambda job_index=job_index: job_index in read_assignments())
    assert read_assignments() == {0: "3", 1: "5", 2: "3", 3: "5"}
    start_job(4)
    start_job(5)
    for killed_index, gpu_id in ((1, "5"), (2, "3")):
        previous = read_assignments()
        workspace.processes[killed_index].kill()
        added = workspace.wait_until(
            lambda previous=previous: read_assignments().items() - previous.items()
        )
        assert [assigned_id for _, assigned_id in added] == [gpu_id]


def test_a_run_waits_for_gpu_memory_and_is_not_overtaken(workspace, start_job):
    for job_index, memory_mb in enumerate((90, 40, 40)):
        start_job(job_index, 64, memory_mb)
        workspace.wait_until(lambda job_index=job_index: job_index in read_assignments())
    assert read_assignments() == {0: "3", 1: "5", 2: "5"}
    start_job(3, 64, 95)
    workspace.wait_until(lambda: is_locked(next(Path().glob("slots/*/queue"))))
    start_job(4, 64, 10)
    workspace.processes[0].kill()
    workspace.wait_until(lambda: len(read_assignments()) == 5)
    assert read_assignments() == {0: "3", 1: "5", 2: "5", 3: "3", 4: "5"}


@pytest.mark.parametrize(
    ("visible_devices", "expected_mb"),
    [("0", 85520), ("0,1", 17179), ("GPU-a", 85520), ("MIG-c", None)],
)
def test_gpu_memory_is_that_of_the_smallest_visible_gpu(
    workspace, monkeypatch, visible_devices, expected_mb
):
    workspace.write_program("nvidia-smi", "echo 0, GPU-a1, 81559; echo 1, GPU-b2, 16384")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert read_gpu_memory_mb() == expected_mb


def test_zero_slots_hides_the_gpus(workspace, start_job):
    start_job(0, slot_count=0)
    assert workspace.wait_until(read_assignments) == {0: ""}


@pytest.mark.parametrize(
    ("arguments", "gpu_count"),
    [
        (["--resources", "mem_mb=9000", "--set-resources", "train:runtime=5"], 1),
        (["--resources", "gpu=0"], 0),
    ],
)
def test_training_requests_a_gpu_unless_the_cpu_is_selected(
    workspace, monkeypatch, arguments, gpu_count
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    workspace.write_study()
    output = workspace.run_command(
        "snakemake", "--dry-run", "--configfile", "mine.yaml", *arguments
    )
    assert re.findall(r"gpu=(\d)", output)[-1] == str(gpu_count)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("limit", "expected_counts"),
    [
        (["--resources", "gpu=4"], {"3": 2, "5": 2}),
        (["--config", "memory_gb=7"], {"3": 1, "5": 1}),
    ],
)
def test_concurrency_is_limited_by_slots_and_memory(
    workspace, throttled_agent, monkeypatch, limit, expected_counts
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    workspace.write_study(agents=[throttled_agent], seeds=6)
    command = ["snakemake", "--cores", "8", "--configfile", "mine.yaml", "--until", "train"]
    snakemake = workspace.start_process(*command, *limit)
    expected_counts = Counter(expected_counts)
    workspace.wait_until(
        lambda: len(list(RUNS_DIRECTORY.glob("*/progress.json"))) >= expected_counts.total()
    )
    logs = "".join(log.read_text() for log in RUNS_DIRECTORY.glob("*/train.log"))
    assert Counter(re.findall(r"acquired GPU (\d)", logs)) == expected_counts
    assert logs.count("started") == expected_counts.total()
    Path("throttle").unlink()
    assert snakemake.wait() == 0, workspace.read_log()
