import errno
import os
from unittest.mock import Mock

import numpy as np
import pytest
from synthetic import SyntheticStudy, make_complete_study

from qladder.agents.errors import UserError
from qladder.workflow.analysis.formats import read_csv
from qladder.workflow.analysis.grid import Grid
from qladder.workflow.analysis.results import Results
from qladder.workflow.report import derive_tables, write_figure, write_page

GAMES = ("pong", "breakout", "alien")


def derive_and_read(study, directory, **manifest):
    derive_tables(study.write(directory, **manifest))
    return lambda name: read_csv(directory / f"{name}.csv")


def get_values(summary, statistic):
    return summary[summary["statistic"] == statistic].set_index("agent")["value"].to_dict()


def test_tables_have_their_columns_and_known_values(tmp_path):
    study = (
        SyntheticStudy(seed_count=2, point_count=2, noise=0)
        .add_runs("dqn", ["alien"], 1)
        .add_runs("dqn", ["pong"], 3)
    )
    table = derive_and_read(study, tmp_path)
    assert ",".join(table("scores")) == "agent,game,seed,frames,score,hns,run"
    assert ",".join(table("summary")) == "agent,statistic,value,low,high"
    assert ",".join(table("claims")) == (
        "paper,claim,scale,measured,verdict,figure,table,"
        "p_value,holm_p_value,holm_verdict,seeds_needed"
    )
    assert table("scores").iloc[1].tolist() == ["dqn", "alien", 0, 10**6, 7127.7, 1, "1e000000"]
    assert get_values(table("summary"), "mean") == {"dqn": 2}
    assert table("per_game")[["hns", "capped_hns"]].to_numpy().tolist() == [[1, 1], [3, 1]]
    assert "57-game table of Badia" in (tmp_path / "summary.md").read_text()


def test_final_and_best_snapshot_are_separate_tables(tmp_path):
    table = derive_and_read(SyntheticStudy(noise=0).add_runs("dqn", level=-0.4), tmp_path)
    assert get_values(table("summary"), "median") == {"dqn": pytest.approx(-0.4)}
    assert get_values(table("summary_best"), "median") == {"dqn": pytest.approx(-0.1)}
    assert "best snapshot" in (tmp_path / "summary_best.tex").read_text()


def test_small_tasks_are_normalised_by_their_known_scores(tmp_path):
    study = SyntheticStudy(noise=0).add_runs(
        "dqn", ["catch"], 0.5, random_score=-1, optimal_score=2
    )
    assert get_values(derive_and_read(study, tmp_path)("summary"), "mean") == {"dqn": 0.5}
    assert "stand-in" in (tmp_path / "summary.md").read_text()


def test_reduced_agents_are_labelled(tmp_path):
    derive_and_read(SyntheticStudy().add_runs("dqn", reduced=True).add_runs("double"), tmp_path)
    for name in ("summary.md", "per_game.tex", "standings.md"):
        text = (tmp_path / name).read_text()
        assert "DQN (reduced)" in text
        assert "Double DQN (reduced)" not in text


def test_output_is_the_same_byte_for_byte(tmp_path):
    study = make_complete_study()
    directories = [tmp_path / "a", tmp_path / "b"]
    for directory in directories:
        derive_and_read(study, directory)
        study.evaluations.reverse()
    for path in directories[0].iterdir():
        if path.name != "evaluations.csv":
            assert path.read_bytes() == (directories[1] / path.name).read_bytes(), path.name


def test_another_agent_changes_no_interval(tmp_path):
    study = SyntheticStudy().add_runs("dqn", GAMES)
    alone = derive_and_read(study, tmp_path / "alone")("summary")
    study.add_runs("double", GAMES, seed_count=1)
    study.runs.reverse()
    both = derive_and_read(study, tmp_path / "both")("summary")
    assert both[both["agent"] == "dqn"].reset_index(drop=True).equals(alone)
    assert both[both["agent"] == "double"][["low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize(
    "study", [SyntheticStudy(), SyntheticStudy().add_runs("dqn", experiment="overestimation_atari")]
)
def test_a_study_may_have_no_main_grid(tmp_path, study):
    table = derive_and_read(study, tmp_path)
    assert table("scores").empty
    assert table("summary").empty
    assert "not run" in set(table("claims")["verdict"])


@pytest.mark.parametrize(("field", "value"), [("protocol", "sticky"), ("max_frames", 18_000)])
def test_protocols_are_never_pooled(tmp_path, field, value):
    with pytest.raises(UserError, match=f"`{field}`.*{value}"):
        derive_and_read(
            SyntheticStudy().add_runs("dqn").add_runs("double", **{field: value}), tmp_path
        )
    assert not (tmp_path / "summary.csv").exists()


def test_partial_results_compare_common_games_and_print_counts(tmp_path, capsys):
    study = SyntheticStudy(noise=0).add_runs("dqn", GAMES[:2], 0.5).add_runs("dqn", ["alien"], 9)
    study.add_runs("double", ["pong"], 0.2, seed_count=2).add_runs("double", ["breakout"], 0.4)
    missing = ["double on pong, seed 2", *(f"double on alien, seed {seed}" for seed in range(3))]
    table = derive_and_read(study, tmp_path, missing=missing)
    assert get_values(table("summary"), "mean") == pytest.approx({"dqn": 0.5, "double": 0.3})
    assert len(table("per_game")) == 5
    printed = capsys.readouterr().out
    for expected_text in ("4 runs missing", "dqn 9, double 5", "2 games", "without alien"):
        assert expected_text in printed


def test_a_game_with_no_baseline_keeps_raw_scores(tmp_path, capsys):
    study = SyntheticStudy().add_runs("dqn", ["pong", "skiing"])
    scores = (
        derive_and_read(study, tmp_path, baselines="nature2015")("scores").groupby("game").count()
    )
    assert scores.loc["skiing", ["score", "hns"]].tolist() == [12, 0]
    assert "No entry in the 49-game table" in capsys.readouterr().out


def test_a_run_without_evaluations_is_named(tmp_path):
    study = SyntheticStudy(seed_count=2, point_count=1).add_runs("dqn")
    study.evaluations.pop()
    with pytest.raises(UserError, match="no score for run 1e000001"):
        derive_and_read(study, tmp_path)


def test_curves_are_aligned_on_the_frames_that_all_runs_cover(tmp_path):
    study = SyntheticStudy(seed_count=1, point_count=2, noise=0)
    study.add_runs("dqn", ["catch"], 1, frames=100).add_runs(
        "dqn", ["catch"], 3, frames=150, seed=1
    )
    grid = Grid.from_main_runs(Results(study.write(tmp_path)))
    frames, scores = grid.align_curves(grid.runs, "score")
    assert frames.tolist() == [75, 100]
    assert scores == pytest.approx(np.array([[0.75, 1], [1.5, 2]]))


@pytest.mark.parametrize(
    ("name", "cell", "markdown", "latex"),
    [
        ("NA", "NA", "NA", "NA"),
        ("=1+1", "'=1+1", "=1+1", "=1+1"),
        ("'-x", "''-x", "'-x", "'-x"),
        ("a|b_$<i>", "a|b_$<i>", r"a\|b\_\$\<i\>", r"a\textbar{}b\_\$\textless{}i\textgreater{}"),
    ],
)
def test_a_name_stays_text_in_every_format(tmp_path, name, cell, markdown, latex):
    assert set(derive_and_read(SyntheticStudy().add_runs(name), tmp_path)("summary")["agent"]) == {
        name
    }
    assert f"\n{cell},mean," in (tmp_path / "summary.csv").read_text()
    assert f"\n| {markdown} |" in (tmp_path / "summary.md").read_text()
    assert f"\n{latex} &" in (tmp_path / "summary.tex").read_text()


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("study.json", '{"format": 1, "stu', "study.json is not valid JSON"),
        ("study.json", "", "study.json is not valid JSON"),
        ("study.json", "[]", "study.json has no key 'study'"),
        ("runs.csv", "", "runs.csv is not valid CSV"),
        ("runs.csv", 'run,changes\na,"{', "runs.csv is not valid CSV"),
    ],
)
def test_a_truncated_file_gives_one_line(tmp_path, filename, content, message):
    SyntheticStudy().add_runs("dqn").write(tmp_path)
    (tmp_path / filename).write_text(content)
    with pytest.raises(UserError, match=message) as error_info:
        derive_tables(tmp_path)
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(
    "write",
    [
        derive_tables,
        lambda directory: write_figure("learning_curves", directory, directory),
        lambda directory: write_page(directory, directory, []),
    ],
)
def test_a_full_disk_leaves_every_previous_output_intact(tmp_path, monkeypatch, write):
    write(SyntheticStudy().add_runs("dqn").write(tmp_path))
    SyntheticStudy().add_runs("double").write(tmp_path)
    expected = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(UserError, match=r"Could not write .*No space left"):
        write(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == expected


def test_another_mode_is_not_normalised_by_the_default_modes_baselines(tmp_path):
    study = SyntheticStudy().add_runs("dqn").add_runs("double", changes={"atari.mode": 1})
    runs = Results(study.write(tmp_path)).runs
    assert runs["final"].notna().all()
    assert runs["final_hns"].isna().tolist() == (runs["agent"] == "double").tolist()
