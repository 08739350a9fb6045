"""Runs, checkpoints and tables written by commit 1cac340 still open.

format_1.zip holds the study `stored.yaml` as that commit finished it, in results/, and each of its
runs stopped at frame 640, in stopped/. Never regenerate it with later code.
"""

import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import qladder
from qladder.workflow.cli import main
from qladder.workflow.store.gather import gather
from qladder.workflow.store.layout import Layout
from qladder.workflow.study import Study

RUN_HASHES = {
    "dqn": "591bf1c6978b9b0a",
    "dueling-per": "504c5ee7a94927fe",
    "agent57": "fbeb05c10679bc99",
}


@pytest.fixture(autouse=True)
def stored_files(tmp_path, monkeypatch):
    zipfile.ZipFile(Path(__file__).with_name("format_1.zip")).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def load_study():
    return Study.load([Path("stored.yaml")])


def test_the_study_has_the_same_run_hashes_and_nothing_to_train():
    study = load_study()
    assert {spec.agent: name for name, spec in study.runs.items()} == RUN_HASHES
    assert Layout(study).missing_run_ids == []


@pytest.mark.parametrize("agent", RUN_HASHES)
def test_a_finished_run_loads_and_is_scored(agent, capsys):
    path = Path("results/runs", RUN_HASHES[agent])
    run = qladder.load(path)
    assert len(run.evaluations) == 3 * 4 and run.metrics.empty
    main(["evaluate", str(path), "--weights", "best", "--episodes", "2"])
    assert "over 2 episodes" in capsys.readouterr().out


@pytest.mark.parametrize("agent", RUN_HASHES)
def test_a_checkpoint_resumes_to_the_uninterrupted_result(agent):
    resumed, finished = Path("stopped", agent), Path("results/runs", RUN_HASHES[agent])
    main(["train", agent, "catch", "--study", "stored.yaml", "--seed", "1", "--out", str(resumed)])
    assert qladder.load(resumed).record["resumed_from_frames"] == [640]
    # The tolerances allow for another processor's rounding.
    weights = [safetensors.torch.load_file(p / "last.safetensors") for p in (resumed, finished)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
    evaluations = [pd.read_csv(path / "evaluations.csv") for path in (resumed, finished)]
    pd.testing.assert_frame_equal(*evaluations, rtol=1e-3)


@pytest.mark.parametrize("has_run_directories", [True, False])
def test_tables_load_and_gather_to_the_same_scores(has_run_directories):
    expected = pd.read_csv("results/stored/evaluations.csv")
    if not has_run_directories:
        shutil.rmtree("results/runs")
    assert qladder.load_results("stored").evaluations["score"].equals(expected["score"])
    layout = Layout(load_study())
    assert layout.missing_run_ids == []
    gather(layout.plan)
    pd.testing.assert_frame_equal(pd.read_csv("results/stored/evaluations.csv"), expected)
