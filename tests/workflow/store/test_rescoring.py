"""Scoring a finished study's weights again."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from qladder.agents.errors import UserError
from qladder.agents.training.saved import SavedAgent
from qladder.workflow.launch.status import format_study_status
from qladder.workflow.report import derive_tables
from qladder.workflow.store.paths import RUNS_DIRECTORY
from qladder.workflow.store.rescoring import rescore_run

SETTINGS = {"evaluation.episodes": 3, "evaluation.epsilon": 0.5}
RESCORE = [{"name": "=noisy"} | SETTINGS, {"evaluation": {"max_frames": "5"}}]


def rescore_study(workspace, **overrides):
    layout = workspace.load_layout(rescore=RESCORE, **overrides)
    layout.write_job_files()
    for path in layout.rescore_paths:
        rescore_run(path)
    workspace.gather(rescore=RESCORE, **overrides)
    return layout


def test_scores_are_those_of_evaluate_and_are_summarised(workspace):
    run_ids, tables = workspace.load_layout().study.runs.keys(), workspace.read_tables()
    assert not workspace.load_layout(rescore=RESCORE).is_gathered
    assert rescore_study(workspace, figures=[]).study.runs.keys() == run_ids
    assert workspace.read_tables()["evaluations.csv"] == tables["evaluations.csv"]
    rows = pd.read_csv(workspace.tables / "rescored.csv", dtype={"run": str})
    assert rows["name"].tolist() == 2 * ["'=noisy"] + 2 * ["max_frames=5"]
    assert rows["episodes"].tolist() == [3, 3, 2, 2]
    assert rows["score"][2:].max() <= 5 < rows["score"][:2].max()  # at most 1 point a frame
    for row in rows[:2].itertuples():
        with SavedAgent(RUNS_DIRECTORY / row.run, "last", SETTINGS) as saved_agent:
            scores = [episode["score"] for episode in saved_agent.run_episodes()]
        assert row.score == pytest.approx(sum(scores) / 3)

    derive_tables(workspace.tables)
    runs = pd.read_csv(workspace.tables / "runs.csv", dtype={"run": str})
    expected = rows.merge(runs, on="run").set_index(["name", "agent"])
    per_game, summary = (
        pd.read_csv(workspace.tables / f"{name}_rescored.csv").set_index(["scoring", "agent"])
        for name in ("per_game", "summary")
    )
    hns = (expected["score"] - 20 / 3) / (40 / 3)
    assert per_game["score"].drop("original", level=0).to_dict() == expected["score"].to_dict()
    means = summary.query("statistic == 'mean'")["value"].drop("original", level=0)
    assert means.to_dict() == pytest.approx(hns.to_dict())

    workspace.gather(figures=[])
    derive_tables(workspace.tables)
    assert not list(workspace.tables.glob("*rescored*"))


def test_stored_scores_need_no_weights_but_new_ones_do(workspace):
    rescore_study(workspace)
    expected = workspace.read_tables()
    workspace.remove_run_directories()
    assert workspace.load_layout(rescore=RESCORE).required_inputs == []
    workspace.gather(rescore=RESCORE)
    assert workspace.read_tables() == expected
    with pytest.raises(UserError, match=r"final weights of 2 run.*last.safetensors.*retrain=true"):
        workspace.gather(rescore={"protocol": "sticky"})
    assert workspace.read_tables() == expected


def test_a_truncated_result_is_named(workspace):
    path = rescore_study(workspace).rescore_paths[0]
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(UserError, match=f"{path} is missing, truncated or altered"):
        workspace.gather(rescore=RESCORE)


def test_a_directory_that_holds_another_run_is_refused(workspace):
    first, second = workspace.load_layout(rescore=SETTINGS).rescore_paths
    (first.parent / "run.json").write_bytes((second.parent / "run.json").read_bytes())
    with pytest.raises(UserError, match=f"holds run {second.parent.name}"):
        rescore_run(first)


@pytest.mark.parametrize(("is_partial", "expected_count"), [(False, 4), (True, 2)])
def test_runs_that_are_still_to_be_trained_are_scored_too(workspace, is_partial, expected_count):
    layout = workspace.load_layout(rescore=SETTINGS, seeds=2, partial=is_partial)
    assert len(layout.rescore_paths) == expected_count


@pytest.mark.parametrize(
    ("overrides", "notice"),
    [
        ({"evaluation.episodes": 3}, "2 run(s) to be trained differ"),
        ({"protocol": "sticky"}, "`rescore: {protocol: sticky}`"),
        ({"evaluation.episodes": 3, "evaluation.every_frames": 600}, ""),
        ({"seeds": 2}, ""),
    ],
)
def test_status_suggests_rescore_if_only_scoring_changed(workspace, capsys, overrides, notice):
    evaluation = json.loads(Path("mine.json").read_bytes())["evaluation"]
    evaluation |= {key.partition(".")[2]: overrides[key] for key in overrides if "." in key}
    overrides = {key: value for key, value in overrides.items() if "." not in key}
    format_study_status(workspace.load_layout(evaluation=evaluation, **overrides).study)
    output = capsys.readouterr().err
    assert notice in output and bool(output) == bool(notice)


@pytest.mark.parametrize(
    ("rescore", "message"),
    [
        ({"frames": 5}, "sets one or more of protocol"),
        ({"name": "empty"}, "sets one or more of protocol"),
        ({"episodes": 5}, "Did you mean 'evaluation.episodes'"),
        ({"evaluation.episodes": 0}, "rescore: Bad value 0 for evaluation.episodes"),
        ({"evaluation.episodes": [1, 2]}, "takes one value"),
        ([{"evaluation.episodes": 1000}, {"evaluation.episodes": "1k"}], "repeats"),
        ({"name": "original", "protocol": "sticky"}, "is reserved"),
    ],
)
def test_a_bad_entry_fails_before_any_job(workspace, rescore, message):
    with pytest.raises(UserError, match=re.escape(message)):
        workspace.load_layout(rescore=rescore)
