import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from qladder.agents.networks.q_network import QNetwork
from qladder.workflow.cli import main
from qladder.workflow.papers.dueling.saliency import (
    compute_saliency_table,
    compute_value_and_advantages,
)


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "qladder", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.fixture(scope="module")
def run_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "run"
    command = "train dueling ALE/Breakout-v5 --study smoke --frames 2k --seed 010 --set envs=1"
    main([*command.split(), "--threads", "1", "--out", str(path)])
    return path


def test_train(run_path):
    record = json.loads((run_path / "run.json").read_text())
    assert (record["game"], record["frames"], record["seed"], record["reduced"]) == (
        "breakout",
        2000,
        10,
        True,
    )
    assert record["config"]["envs"] == 1
    assert list((run_path / "tensorboard").glob("events.*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train dqm pong", "Did you mean 'dqn'?"),
        ("train dqn pog", "Did you mean 'pong'?"),
        ("train dqn pong --frames soon", "'soon' for frames"),
        ("train dqn pong --frames 500.000", "write 500000"),
        ("train dqn pong --seed -1", "for seed"),
        ("train dqn pong --set envs", "KEY=VALUE"),
        ("train dqn pong --set epsilon.finall=1", "Did you mean 'epsilon.final'"),
        ("train dqn pong --set games=alien", "Unknown setting 'games'"),
        ("train dqn pong --study quik", "Did you mean 'quick'?"),
        ("train dqn pong --memory-gb 0.1", "Lower replay.capacity_steps"),
        ("train dqn pong --set replay.capacity_steps=1e12 --frames 1e13", "Lower replay.capacity"),
        ("train dqn pong --set envs=1 --set envs=2", "envs is given twice"),
        ("train dqn pong --frames 1M --set frames=2M", "frames is given twice"),
        ("train dqn pong --set seed=2", "seed is an argument"),
        ("train dqn pong --frames=", "'' for frames"),
        ("train dqn pong --frames 500", "replay.start_frames"),
        ("evaluate nowhere", "holds no run"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_commands_import_only_what_they_need(run_path):
    slow_modules = {"torch", "numpy", "pandas", "snakemake", "matplotlib"}
    assert not list_imported_modules("--help") & (slow_modules | {"pydantic"})
    assert not list_imported_modules("train", "dqn", "pog") & slow_modules
    assert list_imported_modules("train", "dqn", "pong", "--device", "tpu") & slow_modules == {
        "torch",
        "numpy",
    }


@pytest.mark.parametrize("protocol", ["noop30", "sticky"])
def test_evaluate(run_path, protocol, capsys):
    for _ in range(2):
        main(
            [
                "evaluate",
                str(run_path),
                "--weights",
                "best",
                "--protocol",
                protocol,
                "--episodes",
                "3",
            ]
        )
    first, second = np.array_split(capsys.readouterr().out.splitlines(), 2)
    assert list(first) == list(second)
    assert "dueling (reduced) on breakout" in first[0] and "over 3 episodes" in first[0]
    assert f"protocol {protocol}" in first[1]


def test_video(run_path, tmp_path):
    main(
        [
            "video",
            str(run_path),
            "--seconds",
            "3",
            "--epsilon",
            "1",
            "--out",
            str(tmp_path / "a.gif"),
        ]
    )
    with Image.open(tmp_path / "a.gif") as video:
        assert (video.size, video.n_frames) == ((580, 420), 45)
        red, green, _ = np.array(video.convert("RGB"))[:, :320].T
        assert (red != green).any()


def test_video_replaces_only_its_own_files(run_path, tmp_path, capsys):
    path = tmp_path / "video.gif"
    arguments = ["video", str(run_path), "--seconds", "0.1", "--out", str(path)]
    main(arguments)
    main(arguments)
    Image.new("P", (580, 420)).save(path)
    content = path.read_bytes()
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    assert "not marked as a qladder video" in capsys.readouterr().err
    assert path.read_bytes() == content


def test_saliency(run_path):
    table = compute_saliency_table(run_path)
    assert len(table) == 2 * 84 * 84
    assert (table.groupby("moment")[["value", "advantage"]].max() == 1).all(axis=None)
    assert not table["value"].equals(table["advantage"])


def test_saliency_splits_a_single_stream_around_its_mean():
    value, advantages = compute_value_and_advantages(
        QNetwork(None, None, torch.nn.Identity()), torch.tensor([[1.0, 2.0, 6.0]])
    )
    assert (value.tolist(), advantages.tolist()) == ([[3]], [[-2, -1, 3]])
