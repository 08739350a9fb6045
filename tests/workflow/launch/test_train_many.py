import subprocess
import sys
from pathlib import Path

import pytest

from qladder.agents.errors import DeviceServerError
from qladder.agents.training import run
from qladder.workflow.launch.attempt import Attempt
from qladder.workflow.store.layout import Layout
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study

STUDY = """
extends: small
games: catch
agents: [dqn, rainbow, {name: diverging, extends: dqn-2013, optimiser.learning_rate: 1e30}]
seeds: 1
frames: 2400
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(STUDY)
    return Study.load([Path("mine.yaml")])


@pytest.mark.slow
def test_train_many_finishes_every_run_that_can_finish_without_snakemake(study):
    Path("snakemake.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "qladder", "train-many", "mine.yaml", "--cores", "2"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "1 of 3 runs are not finished" in result.stderr
    assert [study.runs[name].agent for name in Layout(study).missing_run_ids] == ["diverging"]
    result = subprocess.run([*command, "--config", "agents=dqn,rainbow"], capture_output=True)
    assert result.returncode == 0 and b"0 of 2 runs to train" in result.stdout


def test_a_job_on_a_gpu_uses_the_server_and_resumes_if_it_exits(study, monkeypatch):
    directories = []

    def train(config, path, options, *labels):
        directories.append(options.server_directory)
        if len(directories) == 1:
            raise DeviceServerError("The device server exited.")

    monkeypatch.setattr(run, "train", train)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    name, spec = study.runs.popitem()
    spec.save(RUNS_DIRECTORY / name)
    Attempt(RUNS_DIRECTORY / name).run_locally(1, 16, has_server=True)
    assert directories == [RUNS_DIRECTORY / "slots"] * 2
