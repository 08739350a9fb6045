import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch

import qladder
from qladder.agents.errors import UserError
from qladder.agents.training.record import RunDirectory
from qladder.agents.training.saved import SavedAgent
from qladder.workflow.cli import main

LAPTOP_TABLES = Path(__file__).parents[2] / "results/laptop"
SETTINGS = {"replay.start_frames": 200, "evaluation.every_frames": 400, "evaluation.episodes": 4}
PLUGIN_SOURCE = """
import gymnasium as gym

open_envs = set()

class OffsetEnv(gym.Env):
    observation_space = gym.spaces.Dict(cue=gym.spaces.Discrete(2))
    action_space = gym.spaces.Discrete(2, start=5)

    def __init__(self):
        open_envs.add(self)

    def close(self):
        open_envs.discard(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"cue": 1}, {}

    def step(self, action):
        return {"cue": 0}, float(action == 6), True, False, {}
"""


def train_with_cli(path, agent="dqn", game="catch"):
    options = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    options += ["--study=small", "--frames=800", "--threads=1", "--device=cpu", f"--out={path}"]
    main(["train", agent, game, *options])
    return path


def capture_process_state():
    return {
        "threads": torch.get_num_threads(),
        "denormal": (torch.tensor(1e-40) * 1).item(),
        "matmul": torch.get_float32_matmul_precision(),
        "cudnn": torch.backends.cudnn.deterministic,
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "torch_rng": torch.get_rng_state().tolist(),
        "numpy_rng": np.random.get_state()[1].tolist(),
        "python_rng": random.getstate(),
        "search_path": list(sys.path),
        "environment": dict(os.environ),
        "matplotlib": repr(matplotlib.rcParams),
    }


@pytest.fixture(scope="module")
def run_path(tmp_path_factory):
    return train_with_cli(tmp_path_factory.mktemp("api") / "run")


def test_train_in_a_thread_matches_the_cli_and_changes_no_process_state(run_path, tmp_path, capsys):
    state = capture_process_state()
    with ThreadPoolExecutor() as executor:
        run = executor.submit(
            qladder.train, "dqn", "catch", frames=800, study="small", settings=SETTINGS,
            out=tmp_path, threads=1, device="cpu",
        ).result()  # fmt: skip
    assert run.record["files"] == qladder.load(run_path).record["files"]
    assert "after 800 frames" in capsys.readouterr().err
    assert run.policy.select_action(run.make_env().reset(seed=0)[0]) in range(3)
    assert capture_process_state() == state


def test_train_raises_user_errors():
    with pytest.raises(UserError, match="Did you mean 'dqn'"):
        qladder.train("dqm", "pong")
    with pytest.raises(UserError, match="Bad value 0 for threads"):
        qladder.train("dqn", "pong", threads=0)
    with pytest.raises(UserError, match="frames is given twice"):
        qladder.train("dqn", "pong", frames="1M", settings={"frames": "2M"})


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_script_without_main_guard_checkpoints_when_stopped(stop_signal, tmp_path):
    (tmp_path / "script.py").write_text(
        "import qladder\n"
        "qladder.train('dqn', 'catch', study='small', frames='1G', out='run', workers=2, threads=1)"
    )
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, stderr=subprocess.PIPE
    ) as process:
        output = b""
        while b"frames" not in output and process.poll() is None:  # the progress bar
            output += process.stderr.read1()
        process.send_signal(stop_signal)
        process.communicate()
    directory = RunDirectory(tmp_path / "run")
    with directory.acquire_lock(directory.read_config(), wait=True):
        assert directory.read_record()["frames"] > 0 and directory.checkpoint.exists()


def test_load_verifies_what_it_reads(run_path, tmp_path):
    run = qladder.load(str(shutil.copytree(run_path, tmp_path / "run")))
    assert run.config.game == "catch"
    scores = run.metrics.query("name == 'evaluation/score'").set_index("frames")["value"]
    assert run.evaluations.groupby("frames")["score"].mean().to_dict() == scores.to_dict()
    for attribute, name in [
        ("evaluations", "evaluations.csv"),
        ("metrics", "metrics.csv"),
        ("policy", "last.safetensors"),
    ]:
        os.truncate(run.path / name, 30)
        with pytest.raises(UserError, match=f"{name} is damaged"):
            getattr(run, attribute)


@pytest.mark.parametrize("agent", ["dqn", pytest.param("agent57", marks=pytest.mark.slow)])
def test_policy_matches_the_evaluation_player(agent, run_path, tmp_path):
    path = run_path if agent == "dqn" else train_with_cli(tmp_path, agent, "random_coin_4")
    policy, step_count = qladder.load(path).load_policy(epsilon=0), 0
    with SavedAgent(path, "last", {"evaluation.episodes": 1, "evaluation.epsilon": 0}) as saved:
        for _ in range(2):
            player = saved.create_player()
            policy.reset()
            for actions, step in saved.iterate_episode(player):
                observation, reward = saved.envs.observations[0], step and step.rewards[0]
                policy.compute_q_values(np.zeros_like(observation), 5)
                q_values = policy.compute_q_values(observation, reward)
                np.testing.assert_array_equal(q_values, player.get_action_values()[0])
                assert policy.select_action(observation, reward) == actions[0] == q_values.argmax()
                step_count += 1
    assert step_count > 4
    with pytest.raises(UserError, match="observation has shape"):
        policy.select_action(np.zeros((210, 160, 3), np.uint8))
    if agent == "agent57":
        with pytest.warns(UserWarning, match="pass reward"):
            policy.select_action(observation)


def test_plugin_is_imported_only_if_allowed(tmp_path, monkeypatch):
    (tmp_path / "api_test_env.py").write_text(PLUGIN_SOURCE)
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        train_with_cli("run", game="api_test_env:OffsetEnv")
    del sys.modules["api_test_env"]
    run, state = qladder.load("run"), capture_process_state()
    assert len(run.evaluations) == 8
    for load_plugin in (run.load_policy, run.make_env):
        with pytest.raises(UserError, match="allow_plugins=True"):
            load_plugin()
    assert "api_test_env" not in sys.modules
    run = qladder.load("run", allow_plugins=True)
    with run.make_env() as env:
        observation, _ = env.reset(seed=0)
    assert observation == {"cue": 1} and run.policy.select_action(observation) in (5, 6)
    assert not sys.modules["api_test_env"].open_envs
    assert capture_process_state() == state


def test_load_results_verifies_the_tables(tmp_path, monkeypatch):
    path = shutil.copytree(LAPTOP_TABLES, tmp_path / "results/laptop")
    monkeypatch.chdir(tmp_path)
    results = qladder.load_results("laptop")
    assert set(results.evaluations["run"]) == set(results["runs"]["run"])
    assert qladder.load_results(path).runs.equals(results.runs)
    os.truncate(path / "evaluations.csv", 5000)
    with pytest.raises(UserError, match=r"evaluations\.csv"):
        qladder.load_results("laptop")
    with pytest.raises(UserError, match=r"results/absent has no study\.json"):
        qladder.load_results("absent")


@pytest.mark.slow
def test_load_results_derives_tables():
    results = qladder.load_results(LAPTOP_TABLES)
    assert {"scores", "summary", "claims"} <= set(results)
    assert results.scores["score"].equals(pd.read_csv(LAPTOP_TABLES / "scores.csv")["score"])


def test_compare_accepts_a_dataframe(tmp_path):
    scores = pd.DataFrame({"agent": "mine", "seed": [0, 1], "score": [12.125, 14.375]})
    state = capture_process_state()
    report_path = qladder.compare(
        scores.set_index("agent"), out=tmp_path, game="pong", frames="400k"
    )
    imported = pd.read_csv(tmp_path / "imported.csv")
    assert imported[["agent", "frames", "score"]].to_numpy().tolist() == [
        ["mine", 400_000, 12.125],
        ["mine", 400_000, 14.375],
    ]
    assert report_path.is_file() and capture_process_state() == state
