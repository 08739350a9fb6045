import json
import os
import subprocess
import time

import pytest

from qladder.agents.errors import StoppedError, UserError
from qladder.agents.training.record import RunDirectory
from qladder.workflow.launch import slurm
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.launch.status import format_study_status, get_run_status
from qladder.workflow.store.paths import RUNS_DIRECTORY


def prepare_attempt(spec):
    spec.save(RUNS_DIRECTORY / spec.name)
    return Attempt(RUNS_DIRECTORY / spec.name)


@pytest.fixture
def requeue_calls(monkeypatch):
    """Simulate a SLURM job whose deadline has passed."""
    calls = []
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(slurm, "get_deadline", lambda: 0)
    monkeypatch.setattr(slurm, "requeue_job", lambda: calls.append("requeue"))
    return calls


def test_status_distinguishes_the_states(workspace, requeue_calls):
    broken = {"name": "broken", "extends": "dqn", "learner.loss": "squared"}
    broken["optimiser"] = {"rule": "adam", "learning_rate": 1e30}
    study = workspace.write_study(agents=[{"name": "dqn", "seeds": 3}, broken])
    done, stopped, _, failed = (spec for _, spec in study.experiment_runs)
    prepare_attempt(done).run_locally(thread_count=8, slot_count=0)
    with pytest.raises(StoppedError):
        prepare_attempt(stopped).run_submitted(thread_count=1, gpu_count=1)
    with pytest.raises(UserError):
        prepare_attempt(failed).run_locally(thread_count=1, slot_count=0)

    record = RunDirectory(RUNS_DIRECTORY / done.name).read_record()
    assert record["hardware"]["threads"] == 1
    assert requeue_calls == ["requeue"]
    output = format_study_status(study)
    rows = {line.split()[0]: line.split()[5:8] for line in output.splitlines()[2:6]}
    assert output.startswith("mine: 4 runs, 1 failed, 1 stopped, 1 waiting, 1 done")
    assert rows[done.name] == ["done", "100%", f"{record['score']:.1f}"]
    assert "broken (reduced) on catch, seed 0: Training diverged" in output
    assert f"log: {RUNS_DIRECTORY / failed.name / 'train.log'}" in output
    assert "Traceback" in (RUNS_DIRECTORY / failed.name / "train.log").read_text()


def test_a_run_is_running_only_while_it_is_locked(workspace):
    (spec,) = workspace.write_study().runs.values()
    attempt, now = prepare_attempt(spec), time.time()
    attempt.write_log("started")
    progress = {"time": now, "frames": 1000, "frames_per_second": 10, "score": 3}
    attempt.directory.progress.write_text(json.dumps(progress))
    with attempt.directory.acquire_lock(spec.config):
        assert get_run_status(spec)[1:5] == ("running", 1000, 3, now + 300)
    assert get_run_status(spec).state == "stopped"
    assert get_run_status(spec, is_queued=True).state == "queued"


def test_a_second_job_does_not_train_in_a_locked_directory(workspace, requeue_calls):
    (spec,) = workspace.write_study().runs.values()
    attempt = prepare_attempt(spec)
    with attempt.directory.acquire_lock(spec.config), pytest.raises(StoppedError):
        attempt.run_submitted(thread_count=1, gpu_count=0)
    assert requeue_calls == ["requeue"]
    assert not attempt.directory.read_record()


def test_a_damaged_run_is_failed_until_it_is_restored(workspace):
    study = workspace.write_study()
    (spec,) = study.runs.values()
    attempt = prepare_attempt(spec)
    attempt.run_locally(thread_count=1, slot_count=0)
    path = attempt.directory.last
    weights = path.read_bytes()

    path.unlink()
    assert "1 failed" in format_study_status(study)
    assert "last.safetensors is missing" in format_study_status(study)
    path.write_bytes(weights[:-1])
    assert "last.safetensors is damaged" in get_run_status(spec).error

    path.write_bytes(weights[:-1] + bytes([weights[-1] ^ 1]))
    with pytest.raises(UserError, match=r"last\.safetensors is damaged"):
        attempt.run_locally(thread_count=1, slot_count=0)
    assert get_run_status(spec).state == "failed"
    path.write_bytes(weights)
    assert get_run_status(spec).state == "done"


def test_status_prints_no_traceback_if_its_reader_has_exited(workspace):
    workspace.write_study()
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor) as pipe:
        command = ["qladder", "status", "--configfile", "mine.yaml"]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (141, "")


def test_a_large_study_omits_waiting_runs_by_default(workspace):
    study = workspace.write_study(seeds=60)
    assert format_study_status(study) == "mine: 60 runs, 60 waiting\n--all lists the other 60."
    assert len(format_study_status(study, list_all=True).splitlines()) == 62


def test_a_large_study_trusts_markers_unless_all_runs_are_listed(workspace, monkeypatch):
    monkeypatch.setattr("qladder.workflow.launch.status.MAX_INSPECTED_RUN_COUNT", 59)
    study = workspace.write_study(agents=["dqn"], seeds=60)
    path = prepare_attempt(study.main_runs[0]).directory.path
    (path / "done").touch()
    (path / "run.json").write_text("{")
    assert format_study_status(study).splitlines() == [
        "mine: 60 runs, 59 waiting, 1 done",
        "--all lists and verifies the other 60.",
    ]
    assert format_study_status(study, list_all=True).startswith("mine: 60 runs, 1 failed, 59 w")
