import errno
import io
import os
import shutil
from itertools import product
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from qladder.agents.errors import UserError
from qladder.workflow import cli
from qladder.workflow.analysis.formats import read_csv
from qladder.workflow.compare import compare
from qladder.workflow.rendering import export

INPUTS = Path(__file__).with_name("readers") / "inputs"
LAPTOP = Path(__file__).parents[2] / "results/laptop"
HEADER = "agent,game,seed,frames,score"
GRID = list(product(["a", "b"], ["pong", "boxing", "alien"], range(3), [100, 200]))


@pytest.fixture
def write_scores(tmp_path):
    def write(rows, name="mine.csv", header=HEADER):
        (tmp_path / name).write_text(
            "\n".join([header, *(",".join(map(str, row)) for row in rows)])
        )
        return tmp_path / name

    return write


def test_episodes_become_a_report_beside_the_published_agents(write_scores, tmp_path, capsys):
    frames = 200_000_000
    episodes = [("DQN", "Pong", 0, frames, score) for score in (8.6, 14.6, 20.6)]
    path = write_scores(
        [*episodes, ("DQN", "Pong", 1, frames, -20.7), ("DQN", "Doom", 0, frames, 7)]
    )
    output_directory = tmp_path / "out"
    compare([path, path], output_directory)
    mean = read_csv(output_directory / "summary.csv").iloc[0].dropna().tolist()
    assert mean == ["DQN", "mean", pytest.approx(0.5)]
    assert not (output_directory / "games_above_human.png").exists()
    assert read_csv(output_directory / "imported.csv")["score"].tolist() == [14.6, -20.7, 7]
    published_row = read_csv(output_directory / "published_comparison.csv").iloc[0]
    assert (published_row["published_agent"], published_row["published_score"]) == ("DQN", 19.5)
    page = (output_directory / "index.html").read_text()
    assert "Doom: raw scores only" in capsys.readouterr().out
    assert "Doom: raw scores only" in page
    assert 'id="claims"' not in page


@pytest.mark.parametrize(
    ("dropped", "message"),
    [
        (("b", "pong", 1), "1 run missing or short: b on pong, seed 1"),
        (("b", "alien"), "3 runs missing or short: b on alien, all seeds"),
        (("a", "pong", 2, 200), r"a on pong, seed 2 \(short: 100 of 200 frames\)"),
    ],
)
def test_missing_runs_are_listed_and_fail_by_default(write_scores, tmp_path, dropped, message):
    path = write_scores([(*row, 1) for row in GRID if row[: len(dropped)] != dropped])
    with pytest.raises(UserError, match=message):
        compare([path], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_partial_mode_omits_missing_runs(write_scores, tmp_path, capsys, skip_drawing):
    rows = [(*row, 12.1) for row in GRID if row[1] == "boxing" and row != ("a", "boxing", 2, 200)]
    path = write_scores([*rows, *(("a", "pong", seed, 200, -20.7) for seed in range(3))])
    compare([path], tmp_path, partial=True)
    summary = read_csv(tmp_path / "summary.csv")
    assert summary.query("statistic == 'mean'")["value"].tolist() == pytest.approx([1, 1])
    assert "Available runs: a 5, b 3" in capsys.readouterr().out


def test_different_protocols_are_refused(write_scores, tmp_path):
    sticky = write_scores([("a", "pong", 0, 1, 1, "sticky")], "sticky.csv", f"{HEADER},protocol")
    with pytest.raises(UserError, match=r"`protocol`.*sticky\.csv.*noop30"):
        compare([sticky, write_scores([("b", "pong", 0, 1, 1)])], tmp_path, protocol="noop30")


def test_one_run_in_two_files_is_refused(write_scores, tmp_path):
    files = [write_scores([("a", "pong", 0, 1, 1)], name) for name in ("one.csv", "two.csv")]
    with pytest.raises(UserError, match=r"a on pong, seed 0 is in both .*one\.csv and .*two\.csv"):
        compare(files, tmp_path)


def test_an_input_is_never_overwritten(write_scores, tmp_path, skip_drawing):
    path = write_scores([("a", "pong", 0, 1, 1)], "summary.csv")
    with pytest.raises(UserError, match="would overwrite"):
        compare([path], tmp_path)
    assert path.read_text().startswith(HEADER)


def test_too_many_agents_are_refused(write_scores, tmp_path):
    with pytest.raises(UserError, match="41 agents, and the limit is 40"):
        compare([write_scores([(agent, "pong", 0, 1, 1) for agent in range(41)])], tmp_path)


@pytest.fixture
def skip_drawing(monkeypatch):
    """Substitutes one small image for every figure, since drawing is most of the time."""
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "png")

    def render_figure_files(figure, results):
        return {f"{figure.name}.{suffix}": buffer.getvalue() for suffix in ("png", "pdf", "csv")}

    monkeypatch.setattr(export, "render_figure_files", render_figure_files)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    "filename",
    ["index.html", "summary.csv", "standings.tex", "learning_curves.png", "imported.csv"],
)
def test_an_unrelated_file_is_never_replaced(write_scores, tmp_path, skip_drawing, filename):
    path = write_scores([("a", "pong", 0, 1, 1)])
    (tmp_path / filename).write_text("<title>qladder: comparison</title> of my own")
    expected = read_files(tmp_path)
    with pytest.raises(UserError, match=f"{filename} was not written by `qladder compare`"):
        compare([path], tmp_path)
    assert read_files(tmp_path) == expected


def test_repeating_replaces_only_the_earlier_comparison(write_scores, tmp_path, skip_drawing):
    two_agents = write_scores([(agent, "pong", 0, 1, 1) for agent in "ab"], "two.csv")
    one_agent = write_scores([("c", "pong", 0, 1, 1)], "one.csv")
    compare([two_agents], tmp_path)
    compare([one_agent], tmp_path)
    assert set(read_csv(tmp_path / "summary.csv")["agent"]) == {"c"}
    assert two_agents.exists() and not list(tmp_path.glob("per_game_improvement.*"))
    (tmp_path / "per_game_improvement.png").write_text("mine")
    with pytest.raises(UserError, match=r"per_game_improvement\.png was not written"):
        compare([two_agents], tmp_path)


def test_an_output_of_version_0_1_is_replaced(write_scores, tmp_path, skip_drawing):
    """That version's page for one agent on Pong, without images, styles and table rows."""
    page = shutil.copy(Path(__file__).with_name("comparison_0_1.html"), tmp_path / "index.html")
    filenames = ["imported.csv", "summary_best.md", "standings.tex", "games_above_human.pdf"]
    for filename in filenames:
        (tmp_path / filename).write_text("old")
    compare([write_scores([("new-agent", "pong", 0, 1, 1)])], tmp_path)
    assert "new-agent" in page.read_text()
    assert b"old" not in read_files(tmp_path).values()


@pytest.mark.parametrize("successful_sync_count", [0, 8, 30])
def test_a_full_disk_gives_one_line_and_the_command_can_be_repeated(
    write_scores, tmp_path, skip_drawing, monkeypatch, successful_sync_count
):
    path = write_scores([("a", "pong", 0, 1, 1)])
    outcomes = [None] * successful_sync_count + [OSError(errno.ENOSPC, "No space left")]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=outcomes))
        with pytest.raises(UserError, match=r"^Could not write .*No space left.*$"):
            compare([path], tmp_path / "out")
    compare([path], tmp_path / "out")
    assert (tmp_path / "out/performance_profiles.csv").exists()


@pytest.fixture
def run_command(tmp_path, skip_drawing, monkeypatch):
    """Runs `qladder compare` on a pattern in `INPUTS`, followed by options."""
    monkeypatch.setattr(cli, "gc", Mock())

    def run(arguments):
        pattern, *options = arguments.split()
        paths = map(str, sorted(INPUTS.glob(pattern)))
        cli.main(["compare", *paths, *options, "--out", str(tmp_path)])

    return run


ONE_RUN = "--agent dqn --game pong --frames-per-step 4"
BENCHMARK_SCORES = [("a2c", "breakout", 1, 200), ("dqn", "breakout", 1, 300)]


@pytest.mark.parametrize(
    ("arguments", "frames", "expected"),
    [
        (
            "wandb_two_scores.csv --agent mine --frames 400k --column score=GameScore",
            400_000,
            [("mine", "seaquest", 2, 700)],
        ),
        ("zoo_benchmark/*/0.monitor.csv", 0, BENCHMARK_SCORES),
        ("zoo_benchmark --frames 40M", 40e6, BENCHMARK_SCORES),
        ("monitor_appended/0.monitor.csv", 36_000, [("sb3", "pong", 1, 18)]),
        (
            "extra_column.csv --column agent=agent --column agent=lr",
            1e6,
            [("dqn lr=0.1", "pong", 1, -20), ("dqn lr=0.0001", "pong", 1, 20)],
        ),
        ("mean_rows.csv", 1e6, [("dqn", "pong", 2, 19)]),
        ("dopamine_glob/*.json", 2e6, [("DQN", "pong", 2, 11)]),
        ("dopamine_by_iteration/pong_small.json", 3e6, [("DQN", "pong", 3, 14)]),
        (f"evaluations.npz {ONE_RUN}", 200_000, [("dqn", "pong", 1, 12)]),
        (
            "game_to_scores.json --agent mine --frames 400k",
            400_000,
            [("mine", "pong", 2, 12), ("mine", "boxing", 2, 65)],
        ),
        ("curves.json.gz", 400_000, [("mine", "pong", 2, 12)]),
        ("mean_curve.json --game pong --frames-per-step 4", 400_000, [("dqn", "pong", 1, 12)]),
        (
            "wide.csv --frames 200M",
            200e6,
            [
                *(("First", "pong", 1, 10), ("First", "boxing", 1, 60)),
                *(("Second", "pong", 1, 14), ("Second", "boxing", 1, 70)),
            ],
        ),
        (
            "score_heading.csv --agent mine --frames 400k --column score=GameScoreAverage",
            400_000,
            [("mine", "pong", 2, 12)],
        ),
        (
            f"one_run_steps.tsv {ONE_RUN} --column steps=iteration --column score=mean",
            2e6,
            [("dqn", "pong", 1, 12)],
        ),
    ],
)
def test_published_shapes_give_their_values(run_command, tmp_path, arguments, frames, expected):
    run_command(arguments)
    per_game = read_csv(tmp_path / "per_game.csv")[["agent", "game", "seeds", "score"]]
    assert list(per_game.itertuples(index=False)) == expected
    assert read_csv(tmp_path / "imported.csv")["frames"].max() == frames
    has_interval = read_csv(tmp_path / "summary.csv")["low"].notna()
    assert has_interval.any() == (per_game["seeds"].min() > 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("wandb_two_scores.csv --agent mine --frames 400k", "'GameScore', 'Return'? Choose with"),
        ("extra_column.csv", "differ in 'lr' ('0.1' and '0.0001')"),
        ("mean_rows.csv --column score", "--column takes ROLE=HEADING"),
        ("mean_rows.csv --column scores=x", "Did you mean 'score'"),
    ],
)
def test_an_ambiguous_input_is_refused_with_its_cause(run_command, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run_command(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("dopamine_glob/*.json", "pong.vg.json"),
        ("mean_rows.csv", "omitted 2 summary rows (line 4, 5)"),
        (
            "wandb_two_scores.csv --agent mine --frames 400k --column score=GameScore",
            "wandb_two_scores.csv: table; 1 agent (mine); 1 game (seaquest); 2 seeds; 400k frames; "
            "used game=game, seed=seed, score=GameScore; ignored Name, Return.",
        ),
    ],
)
def test_what_was_read_is_reported(run_command, tmp_path, capsys, arguments, text):
    run_command(arguments)
    assert text in capsys.readouterr().out
    assert text in (tmp_path / "index.html").read_text()


def test_a_study_keeps_its_scores_beside_another_tool(write_scores, tmp_path, skip_drawing):
    expected = read_csv(LAPTOP / "per_game.csv")
    other_tool = write_scores([("dqn", game, 99, 100, 1) for game in expected["game"].unique()])
    compare([LAPTOP, other_tool], tmp_path)
    per_game = read_csv(tmp_path / "per_game.csv")
    assert per_game["hns"][: len(expected)].tolist() == pytest.approx(expected["hns"].tolist())
    assert {"dqn (laptop)", "dqn (table)"} <= set(per_game["agent"])
    assert "dqn (laptop) (reduced)" in (tmp_path / "summary.md").read_text()


def test_a_damaged_study_is_refused(tmp_path):
    study = shutil.copytree(LAPTOP, tmp_path / "laptop")
    (study / "evaluations.csv").write_text("run,frames,score\n")
    with pytest.raises(UserError, match="checksum"):
        compare([study], tmp_path / "out")


def test_two_protocols_within_one_run_are_refused(write_scores, tmp_path):
    rows = [("a", "pong", 0, 1, 1, protocol) for protocol in ("sticky", "noop30")]
    with pytest.raises(UserError, match="different `protocol`"):
        compare([write_scores(rows, header=f"{HEADER},protocol")], tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_write_the_same_files_as_one_process(write_scores, tmp_path):
    """With over ten agents, whose curves are drawn as collections."""
    path = write_scores([(f"a{index}", "Doom", 0, 1, index) for index in range(11)])
    compare([path], tmp_path / "serial")
    compare([path], tmp_path / "parallel", use_workers=True)
    assert read_files(tmp_path / "parallel") == read_files(tmp_path / "serial")
    assert read_csv(tmp_path / "serial/learning_curves.csv")["value"].tolist() == list(range(11))
