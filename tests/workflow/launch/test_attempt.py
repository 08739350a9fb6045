"""The device and thread count with which a job trains."""

import math
import re

import pytest

from qladder.agents.errors import DeviceServerError, StoppedError, UserError
from qladder.agents.training import hardware, run
from qladder.workflow.launch import slurm
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.launch.packs import Pack
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study

LONG_STUDY = {"games": "pong", "agents": "dqn", "frames": "200M"}
WORKING_DRIVER = "echo GPU-a"
BROKEN_DRIVER = "echo Failed to initialize NVML: Driver/library version mismatch; exit 18"


def prepare_attempt(study):
    (spec,) = study.runs.values()
    spec.save(RUNS_DIRECTORY / spec.name)
    return Attempt(RUNS_DIRECTORY / spec.name)


@pytest.fixture
def long_attempt(workspace, monkeypatch):
    """A 200M-frame run on a host where torch cannot use CUDA."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(slurm, "get_deadline", lambda: 0)
    monkeypatch.setattr(hardware, "diagnose_cuda", lambda name="cuda": "the driver is too old")
    monkeypatch.setattr(hardware.torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(run, "TrainingLoop", lambda *_: pytest.fail("training started"))
    return prepare_attempt(Study.load([], LONG_STUDY))


@pytest.mark.parametrize("driver_script", [WORKING_DRIVER, BROKEN_DRIVER])
def test_a_local_long_run_is_refused_if_the_gpu_is_unusable(workspace, long_attempt, driver_script):
    workspace.write_program("nvidia-smi", driver_script)
    with pytest.raises(UserError, match="the driver is too old"):
        long_attempt.run_locally(thread_count=1, slot_count=1)
    assert not long_attempt.directory.read_record()


def test_a_submitted_long_run_is_refused_even_if_the_driver_lists_no_gpu(workspace, long_attempt):
    workspace.write_program("nvidia-smi", "echo No devices were found; exit 6")
    with pytest.raises(UserError, match="the driver is too old"):
        long_attempt.run_submitted(thread_count=1, gpu_count=1)


def test_a_packed_long_run_names_the_cause_if_its_server_cannot_start(long_attempt, monkeypatch):
    def connect(*_):
        raise DeviceServerError("The device server exited.")

    monkeypatch.setattr(run, "DeviceClient", connect)
    with pytest.raises(UserError, match="the driver is too old"):
        long_attempt.run_in_pack(Pack("0"), deadline=math.inf)


def test_zero_slots_or_gpus_select_the_cpu(workspace, long_attempt, monkeypatch):
    workspace.write_program("nvidia-smi", BROKEN_DRIVER)
    devices = []
    monkeypatch.setattr(
        run, "train", lambda _, path, options, *rest: devices.append(options.device)
    )
    long_attempt.run_locally(thread_count=1, slot_count=0)
    long_attempt.run_submitted(thread_count=1, gpu_count=0)
    assert devices == ["cpu", "cpu"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "slot_count"),
    [([], 1), (["--resources", "gpu=0"], 0), (["--set-resources", "train:gpu=0"], 0)],
)
def test_only_the_user_selects_the_cpu(workspace, monkeypatch, arguments, slot_count):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    workspace.write_program("nvidia-smi", BROKEN_DRIVER)
    workspace.write_study()
    command = ["snakemake", "--dry-run", "--printshellcmds", "--configfile", "mine.yaml"]
    output = workspace.run_command(*command, *arguments)
    assert re.findall(r"/done 1 (\d+)", output) == [str(slot_count)]


def test_a_job_resumes_with_the_recorded_thread_count(workspace):
    study = workspace.write_study()
    (spec,), attempt = study.runs.values(), prepare_attempt(study)
    with pytest.raises(StoppedError):
        options = run.Options(threads=2, deadline=0)
        run.train(spec.config, attempt.directory.path, options, spec.agent, True)
    attempt.run_locally(thread_count=1, slot_count=0)
    segments = attempt.directory.read_record()["segments"]
    assert [segment["hardware"]["threads"] for segment in segments] == [2, 2]


def test_a_job_passes_on_the_options_of_its_study(workspace, monkeypatch):
    calls = []
    monkeypatch.setattr(run, "train", lambda _, path, options, *rest: calls.append(options))
    attempt = prepare_attempt(workspace.write_study(keep_checkpoint=True, wandb="lab"))
    attempt.run_locally(thread_count=1, slot_count=0)
    assert [(each.keep_checkpoint, each.wandb_project) for each in calls] == [(True, "lab")]
