"""The workflow's guarantees, through the real Snakemake, on runs that take a second."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from qladder.workflow.study import Study

ROOT = Path(__file__).parents[2]
STUDY = """
extends: small
games: [catch]
agents: [dqn, {name: "=sum(1)", extends: double}]
seeds: [0]
frames: 2400
evaluation: {every_frames: 1200, episodes: 2}
"""
SCORES = "results/mine/scores.csv"


def run_snakemake(directory, *arguments, target=SCORES, expect_failure=False):
    command = [sys.executable, "-m", "snakemake", *([target] if target else []), "--cores", "1"]
    command += ["-s", ROOT / "Snakefile", "--configfile", "mine.yaml", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert bool(process.returncode) == expect_failure, process.stderr
    return process.stdout + process.stderr


def get_run_file_mtimes(directory):
    paths = [
        *directory.glob("results/runs/*/run.json"),
        *directory.glob("results/runs/*/*.safetensors"),
    ]
    return {path: path.stat().st_mtime_ns for path in paths}


def write_study(directory, overrides=""):
    (directory / "mine.yaml").write_text(
        yaml.safe_dump(yaml.safe_load(STUDY) | (yaml.safe_load(overrides) or {}))
    )


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_study(directory)
    run_snakemake(directory)
    return directory


@pytest.fixture
def directory(finished_directory, tmp_path):
    return shutil.copytree(finished_directory, tmp_path / "copy")


def test_scores_are_the_means_of_the_episodes(finished_directory):
    scores = pd.read_csv(finished_directory / SCORES)
    assert list(scores) == ["agent", "game", "seed", "frames", "score", "hns", "run"]
    assert set(scores["agent"]) == {"dqn", "'=sum(1)"}  # a spreadsheet would run it otherwise
    assert scores["hns"].tolist() == pytest.approx(((scores["score"] - 20 / 3) / (40 / 3)).tolist())
    for row in scores.itertuples():
        episodes = pd.read_csv(finished_directory / "results/runs" / row.run / "evaluations.csv")
        assert row.score == episodes[episodes["frames"] == row.frames]["score"].mean()
    assert "Nothing to be done" in run_snakemake(finished_directory)


def test_no_flag_deletes_or_retrains_a_finished_run(directory):
    before, scores = get_run_file_mtimes(directory), (directory / SCORES).read_bytes()
    run_snakemake(directory, "--forceall")
    run_snakemake(directory, "--delete-all-output")
    shutil.rmtree(directory / ".snakemake")
    run_snakemake(directory, "--rerun-triggers", "mtime")
    assert get_run_file_mtimes(directory) == before and len(before) == 6
    assert (directory / SCORES).read_bytes() == scores


def test_a_dry_run_of_a_changed_study_lists_gather_and_writes_nothing(directory):
    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in directory.glob("results/**/*")}

    mtimes = get_mtimes()
    log = run_snakemake(directory, "-n", "--rerun-triggers", "mtime", "--config", "agents=dqn")
    assert "rule gather" in log and "rule derive" in log and "rule train" not in log
    assert get_mtimes() == mtimes


def test_the_default_target_is_the_report_and_overrides_are_read_as_text(directory):
    log = run_snakemake(directory, "-n", "--config", "study=1.10", target=None)
    assert "reports/1.10/index.html" in log


@pytest.mark.slow
def test_a_truncated_table_is_rebuilt_from_the_run_directories(directory):
    tables = {path: path.read_bytes() for path in (directory / "results/mine").iterdir()}
    evaluations = directory / "results/mine/evaluations.csv"
    evaluations.write_bytes(b"".join(tables[evaluations].splitlines(keepends=True)[:-1]))
    assert "rule train" not in run_snakemake(directory)
    assert {path: path.read_bytes() for path in tables} == tables


@pytest.mark.slow
def test_scores_are_derived_after_an_interruption_that_follows_gather(directory):
    write_study(directory, "agents: [dqn]")
    run_snakemake(directory, target="gather")
    run_snakemake(directory)
    assert set(pd.read_csv(directory / SCORES)["agent"]) == {"dqn"}


@pytest.mark.slow
def test_a_changed_setting_never_reuses_a_run_and_changing_back_trains_nothing(directory):
    old = pd.read_csv(directory / SCORES)
    write_study(directory, "agents: [dqn]\ntarget.discount: 0.5")
    shutil.rmtree(directory / ".snakemake")
    run_snakemake(directory, "--rerun-triggers", "mtime")
    assert set(pd.read_csv(directory / SCORES)["run"]).isdisjoint(old["run"])
    before = get_run_file_mtimes(directory)
    write_study(directory)
    run_snakemake(directory)
    assert get_run_file_mtimes(directory) == before and pd.read_csv(directory / SCORES).equals(old)


@pytest.mark.slow
def test_tables_substitute_for_their_runs_and_survive_a_smaller_study(directory):
    tables = {path.name: path.read_bytes() for path in (directory / "results/mine").iterdir()}
    shutil.rmtree(directory / "results/runs")  # as in a fresh clone
    write_study(directory, "agents: [dqn]")
    run_snakemake(directory, "--forceall")
    assert set(pd.read_csv(directory / SCORES)["agent"]) == {"dqn"}
    write_study(directory)
    run_snakemake(directory)
    assert not get_run_file_mtimes(directory)
    assert {
        path.name: path.read_bytes() for path in (directory / "results/mine").iterdir()
    } == tables


@pytest.mark.slow
def test_retraining_trusts_no_table_and_keeps_the_old_ones(directory):
    expected_scores = pd.read_csv(directory / SCORES)
    shutil.rmtree(directory / "results/runs")  # as in a fresh clone
    evaluations = directory / "results/mine/evaluations.csv"
    pd.read_csv(evaluations, dtype=str).assign(score=-1).to_csv(evaluations, index=False)
    log = run_snakemake(directory, expect_failure=True)
    assert "results/mine/evaluations.csv" in log and "retrain=true" in log
    assert "Traceback" not in log and pd.read_csv(directory / SCORES).equals(expected_scores)
    run_snakemake(directory, "--config", "retrain=true")
    assert pd.read_csv(directory / SCORES).equals(expected_scores)
    (archived_path,) = directory.glob("results/runs/retired/*/evaluations.csv")
    assert set(pd.read_csv(archived_path)["score"]) == {-1}
    before = get_run_file_mtimes(directory)
    assert "Nothing to be done" in run_snakemake(directory, "--config", "retrain=true")
    assert get_run_file_mtimes(directory) == before and len(before) == 6


@pytest.mark.slow
def test_a_failed_run_stops_no_other_and_is_reported_as_missing(directory):
    write_study(
        directory,
        "agents: [{name: diverging, extends: dqn-2013, optimiser.learning_rate: 1e30}, per, dqn]",
    )
    log = run_snakemake(directory, expect_failure=True)
    assert "Training diverged" in log and "1 of 3 runs are missing" in log
    assert "diverging (reduced) on catch, seed 0" in log
    run_snakemake(directory, "--config", "partial=true")
    assert set(pd.read_csv(directory / SCORES)["agent"]) == {"dqn", "per"}
    assert len(json.loads((directory / "results/mine/study.json").read_text())["missing"]) == 1


@pytest.mark.slow
def test_a_killed_run_continues_from_its_checkpoint(directory):
    write_study(directory, "agents: [dqn]\nframes: 60k")
    (run,) = Study.load([directory / "mine.yaml"]).runs
    command = [sys.executable, "-m", "qladder", "train", "dqn", "catch", "--study", "mine.yaml"]
    with subprocess.Popen(
        [*command, "--checkpoint-seconds", "0.1", "--threads", "1"], cwd=directory
    ) as trainer:
        while (
            trainer.poll() is None
            and not (directory / "results/runs" / run / "checkpoint.zip").exists()
        ):
            pass
        trainer.kill()
    run_snakemake(directory, "--rerun-incomplete")
    record = json.loads((directory / "results/runs" / run / "run.json").read_text())
    assert record["status"] == "finished" and len(record["resumed_from_frames"]) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("games: [pog]", "Did you mean 'pong'?"), ("memory_gb: 1e-5", "Lower replay.capacity_steps")],
)
def test_bad_input_fails_before_any_job(tmp_path, overrides, message):
    write_study(tmp_path, overrides)
    log = run_snakemake(tmp_path, expect_failure=True)
    assert message in log and "Traceback" not in log
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_the_example_plugin_learns_and_gets_a_report(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples/munchausen.yaml", tmp_path / "mine.yaml")
    run_snakemake(tmp_path, target=None)
    scores = pd.read_csv(tmp_path / "results/munchausen/scores.csv").query("agent == 'munchausen'")
    assert scores.groupby("seed")["hns"].last().min() > 0.9
    assert "munchausen" in (tmp_path / "reports/munchausen/index.html").read_text("utf-8")


@pytest.mark.slow
def test_claims_and_rescore_train_only_new_runs(directory):
    before = get_run_file_mtimes(directory)
    additions = "rescore: {evaluation.episodes: 3}\nagents: [dqn, per]\n"
    write_study(directory, additions)
    run_snakemake(directory)
    assert pd.read_csv(directory / "results/mine/rescored.csv")["episodes"].tolist() == [3, 3]
    assert before.items() < get_run_file_mtimes(directory).items()
    write_study(directory, additions + "claims: [{better: per, than: dqn}]")
    log = run_snakemake(directory, target=None)
    assert "rule train" not in log and "rule rescore" not in log
    assert pd.read_csv(directory / "results/mine/claims.csv")["claim"].str.contains("PER").any()
    assert "under each scoring" in (directory / "reports/mine/index.html").read_text("utf-8")


@pytest.mark.slow
def test_a_dry_run_of_a_large_study_lists_every_job_only_if_verbose(tmp_path):
    write_study(tmp_path, "seeds: 260")
    log = run_snakemake(tmp_path, "-n")
    assert log.count("rule train:") == 500 and "has 520 train jobs" in log.splitlines()[-1]
    assert run_snakemake(tmp_path, "-n", "--verbose").count("rule train:") == 520
