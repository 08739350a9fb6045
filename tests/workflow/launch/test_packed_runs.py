"""Runs that the workflow packs into a device server on the CPU end as they do alone."""

import os
from pathlib import Path

import psutil
import pytest
import yaml

from qladder.agents.training import run
from qladder.agents.training.record import RunDirectory
from qladder.workflow.launch.attempt import SERVER_DEVICE_VARIABLE
from qladder.workflow.launch.packs import PACKS_DIRECTORY
from qladder.workflow.store.paths import RUNS_DIRECTORY

pytestmark = pytest.mark.slow

SERVER_MODULE = "qladder.agents.backends.device_server"
SNAKEMAKE = ("snakemake", "--cores", "4", "--configfile", "mine.yaml", "--until", "train")
STATUS = ("qladder", "status", "--configfile", "mine.yaml")
DIVERGING_AGENT = {"name": "diverging", "extends": "dqn-2013", "optimiser.learning_rate": 1e30}
THROTTLE_FRAMES = 3000
# A factory agent is not packed, so the trainers are throttled from sitecustomize.
THROTTLE_SOURCE = f"""
import os, sys, time

if "qladder.workflow.launch.training_jobs" in sys.orig_argv and "submitted" not in sys.orig_argv:
    from qladder.agents.training.progress import ProgressReporter

    def report_step(self, evaluated, original=ProgressReporter.report_step):
        original(self, evaluated)
        if self.loop.frames > {THROTTLE_FRAMES} and os.path.exists("throttle"):
            (self.directory.path / "pid").write_text(str(os.getpid()))
            time.sleep(2)

    ProgressReporter.report_step = report_step
"""


@pytest.fixture(autouse=True)
def throttle_trainers(workspace, monkeypatch):
    """While the file `throttle` exists, each trainer slows down and writes its PID."""
    Path("hooks").mkdir()
    Path("hooks/sitecustomize.py").write_text(THROTTLE_SOURCE)
    Path("throttle").touch()
    monkeypatch.setenv("PYTHONPATH", str(Path("hooks").resolve()), prepend=os.pathsep)
    monkeypatch.setenv(SERVER_DEVICE_VARIABLE, "cpu")
    yield
    (workspace.path / "throttle").unlink(missing_ok=True)
    for server in find_servers():
        server.kill()


def find_servers():
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if SERVER_MODULE in (process.info["cmdline"] or [])
        and process.info["cwd"] == str(Path.cwd())
    ]


def read_record(spec):
    return RunDirectory(RUNS_DIRECTORY / spec.name).read_record()


def read_log(spec):
    return (RUNS_DIRECTORY / spec.name / "train.log").read_text()


def wait_for_trainer(workspace, spec, excluded_pid=None):
    def read_pid():
        path = RUNS_DIRECTORY / spec.name / "pid"
        pid = int((path.exists() and path.read_text()) or 0)
        return pid != excluded_pid and pid

    return workspace.wait_until(read_pid, timeout=300)


def check_weights(spec):
    expected = run.train(spec.config, Path(spec.agent), run.Options("cpu", 1), spec.agent, True)
    assert read_record(spec)["weights_sha256"] == expected["weights_sha256"], spec


@pytest.mark.parametrize(
    "interruption", ["preemption", pytest.param("time_limit", marks=pytest.mark.long)]
)
def test_a_pack_survives_a_requeue_and_kills_of_a_run_and_the_server(cluster, interruption):
    study = cluster.write_study(agents=["dqn", "per", "r2d2", DIVERGING_AGENT], frames="12k")
    diverging, *specs = sorted(study.runs.values(), key=lambda spec: spec.agent)
    site_profile = {
        "retries": 0,
        "default-resources": {"runtime": 2 if interruption == "time_limit" else 60},
    }
    Path("site.yaml").write_text(yaml.safe_dump(site_profile))
    cluster.start_process(*SNAKEMAKE, "--profile", "slurm", "--profile", "site.yaml")
    pids = [wait_for_trainer(cluster, spec) for spec in specs]
    cluster.wait_until(lambda: list(PACKS_DIRECTORY.glob("*/*.failed")))
    assert cluster.run_command("squeue", "--noheader", "--format=%C").split() == ["4"]
    assert "1 failed, 3 running" in cluster.run_command(*STATUS)

    if interruption == "preemption":
        cluster.run_command("srun", "--partition=urgent", "--cpus-per-task=16", "true")
    pids = [wait_for_trainer(cluster, *pair) for pair in zip(specs, pids, strict=True)]
    psutil.Process(pids[0]).kill()
    wait_for_trainer(cluster, specs[0], pids[0])
    (server,) = find_servers()
    server.kill()
    Path("throttle").unlink()

    cluster.wait_until(lambda: all(read_record(spec)["status"] == "finished" for spec in specs))
    for spec in specs:
        check_weights(spec)
        assert min(read_record(spec)["resumed_from_frames"]) > THROTTLE_FRAMES
        assert "The device server exited" in read_log(spec)
    assert [read_log(spec).count("started") for spec in (diverging, *specs)] == [1, 3, 2, 2]
    states = ("squeue", "--noheader", "--states=all", "--partition=main", "--format=%T")
    cluster.wait_until(lambda: cluster.run_command(*states).split() == ["FAILED"])
    assert "1 failed, 3 done" in cluster.run_command(*STATUS)


@pytest.mark.long
def test_a_retry_requests_cores_only_for_the_unfinished_runs(cluster):
    Path("throttle").unlink()
    study = cluster.write_study(agents=["dqn", DIVERGING_AGENT])
    snakemake = cluster.start_process(*SNAKEMAKE, "--profile", "slurm", "--retries", "1")
    assert snakemake.wait(timeout=600) == 1
    core_counts = cluster.run_command("squeue", "--noheader", "-tall", "--sort=i", "--format=%C")
    assert core_counts.split() == ["2", "1"]
    start_counts = {spec.agent: read_log(spec).count("started") for spec in study.runs.values()}
    assert start_counts == {"dqn": 1, "diverging": 2}


def test_a_gpu_machine_packs_by_default(workspace, throttled_agent, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    study = workspace.write_study(agents=["dqn", "r2d2", throttled_agent], memory_gb=16)
    *packed_specs, unpacked_spec = sorted(study.runs.values(), key=lambda spec: spec.agent)
    snakemake = workspace.start_process(*SNAKEMAKE)
    for spec in packed_specs:
        wait_for_trainer(workspace, spec)
    (server,) = find_servers()
    server.kill()
    Path("throttle").unlink()
    assert snakemake.wait(timeout=300) == 0, workspace.read_log()
    for spec in packed_specs:
        check_weights(spec)
        assert "The device server exited" in read_log(spec)
    assert "device server" not in read_log(unpacked_spec)
