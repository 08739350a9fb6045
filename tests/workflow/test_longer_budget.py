"""Continuing to a larger budget through the command, the Python API and a study."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import qladder
from qladder.workflow.cli import main
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.study import Study

pytestmark = pytest.mark.slow
STUDY = """
extends: small
games: catch
agents: [per]
seeds: 1
frames: 500
keep_checkpoint: true
evaluation: {every_frames: 400, episodes: 4}
small_tasks: {dqn: {replay.start_frames: 200, evaluation.every_frames: 400}}
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_api_continues_a_run_of_the_command():
    command = "train dqn catch --study small --frames 500 --set replay.start_frames=200 --out run"
    main([*command.split(), "--threads=1", "--device=cpu", "--keep-checkpoint"])
    options = {"study": "small", "settings": {"replay.start_frames": 200}, "device": "cpu"}
    run = qladder.train("dqn", "catch", frames=900, out="run", keep_checkpoint=True, **options)
    assert run.record["resumed_from_frames"] == [496] and Path("run/checkpoint.zip").exists()
    assert run.evaluations["frames"].unique().tolist() == [900]


def test_study_continues_once_its_horizon_is_fixed():
    def train_study(text):
        Path("mine.yaml").write_text(text)
        command = [sys.executable, "-m", "qladder", "train-many", "mine.yaml"]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        (spec,) = Study.load([Path("mine.yaml")]).runs.values()
        return result, RUNS_DIRECTORY / spec.name

    result, short_path = train_study(STUDY)
    assert result.returncode == 0, result.stderr
    files = {path: path.read_bytes() for path in short_path.rglob("*") if path.is_file()}
    longer_study = STUDY.replace("frames: 500", "frames: 900")
    result, _ = train_study(longer_study)
    assert result.returncode == 1 and "Set horizon_frames=500 " in result.stderr
    result, long_path = train_study(longer_study + "horizon_frames: 500")
    assert result.returncode == 0, result.stderr
    record = qladder.load(long_path).record
    assert record["continued_from"] == [{"run": short_path.name, "frames": 512}]
    assert files == {path: path.read_bytes() for path in files}
    main(["train", "per", "catch", "--study=mine.yaml", "--threads=1", "--device=cpu", "--out=run"])
    assert record["files"] == qladder.load("run").record["files"]
