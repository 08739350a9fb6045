import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from qladder.agents.errors import UserError

MONITOR = '#{"t_start": 1.5, "env_id": "%s"}\nr,l,t\r\n'
PONG_MONITOR = MONITOR % "PongNoFrameskip-v4"
TENSORBOARD = "Wall time,Step,Value\n1.5,10,%s\n"
ONE_RUN = {"agent": "a", "game": "pong", "frames_per_step": 4}


def encode_dopamine(points, **fields):
    keys = ("Agent", "Iteration", "Value")
    return json.dumps([dict(zip(keys, point, strict=True)) | fields for point in points])


def encode_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def build_wandb_chart(*series):
    suffixes = ("", "__MIN", "__MAX")
    header = ["global_step", *(name + suffix for name in series for suffix in suffixes)]
    values = [str(index + 1) for index in range(len(series)) for _ in suffixes]
    return "\n".join(map(",".join, [header, ["10", *values], ["20", "7", "7", "7"]]))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pong.json": "[{"}, "line 1: not JSON"),
        ({"pong.json": "3"}, "neither a list of records nor a mapping"),
        ({"pong.json": "[]"}, "no rows"),
        ({"pong.json": '{"Pong": [1], "Pong": [2]}'}, "the key 'Pong' is repeated"),
        ({"pong.json": '{"Pong": [1]}'}, "--frames"),
        ({"pong.json": encode_dopamine([("a", 0, None)])}, "record 1: Value is empty"),
        ({"pong.json": '[{"xs": [1, 2], "ys": [1]}]'}, "matching element counts"),
        ({"pong.vg.json": '{"$schema": "vega"}'}, "hold no scores"),
        ({"scores.npz": "text"}, "not an .npz file"),
        ({"events.out.tfevents.1": "x"}, "Download its scalar"),
        (MONITOR % "ALE/Pong-v5" + "1,2,3", "--frames-per-step"),
        ('#{"t_start": 1, "env_id": null}\nr,l,t\n1,2,3', "--game"),
        (build_wandb_chart("a - return", "a - length"), "which column is the score"),
    ],
)
def test_a_bad_or_ambiguous_file_raises_a_user_error(read_rows, files, message):
    with pytest.raises(UserError, match=message):
        read_rows(files)


class FileCreator:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["scores.pkl", "scores.npz", "evaluations.npz", "scores.csv"])
def test_nothing_is_unpickled(read_rows, tmp_path, name):
    value = FileCreator(tmp_path / "unpickled")
    archive = encode_npz(timesteps=[1], results=np.array([value]))
    with pytest.raises(UserError):
        read_rows({name: archive if name == "evaluations.npz" else pickle.dumps(value)}, **ONE_RUN)
    assert not value.path.exists()


def test_dopamine_runs_start_where_the_iteration_restarts(read_rows):
    points = [("DQN", 0, 1), ("DQN", 1, 2), ("C51", 0, 3), ("DQN", 0, 4)]
    assert read_rows({"dopamine_bankheist (1).json": encode_dopamine(points)}) == [
        ["DQN", "bank_heist", "0", 1_000_000, 1],
        ["DQN", "bank_heist", "0", 2_000_000, 2],
        ["C51", "bank_heist", "0", 1_000_000, 3],
        ["DQN", "bank_heist", "1", 1_000_000, 4],
    ]


def test_dopamine_files_of_one_game_are_separate_agents(read_rows):
    names = ("mspacman.json", "ms_pacman_Impala.json", "airraid_Impala.json")
    rows = read_rows(dict.fromkeys(names, encode_dopamine([("DQN", 0, 1)])))
    assert [row[:2] for row in rows] == [
        ["DQN", "ms_pacman"],
        ["DQN (Impala)", "ms_pacman"],
        ["DQN (Impala)", "air_raid"],
    ]


def test_dopamine_records_that_differ_in_another_field_are_not_seeds(read_rows):
    records = [{"Agent": "a", "Iteration": 0, "Value": 1, "Network": name} for name in "xy"]
    with pytest.raises(UserError, match="differ in 'Network'"):
        read_rows({"pong.json": json.dumps(records)})


def test_monitors_in_one_directory_are_one_run_and_directories_are_seeds(read_rows):
    directory_prefix = "qrdqn/PongNoFrameskip-v4_"
    files = {
        f"{directory_prefix}1/0.monitor.csv": PONG_MONITOR + "-21,100,1.0\n-19,300,3.0\n",
        f"{directory_prefix}1/1.monitor.csv": PONG_MONITOR + "-20,200,2.0\n",
        f"{directory_prefix}2/0.monitor.csv": PONG_MONITOR + "5,600,9.0\n",
    }
    assert read_rows(files) == [
        ["qrdqn", "pong", "0", 100, -21],
        ["qrdqn", "pong", "0", 300, -20],
        ["qrdqn", "pong", "0", 600, -19],
        ["qrdqn", "pong", "1", 600, 5],
    ]


def test_monitor_steps_become_frames(read_rows):
    rows = read_rows(MONITOR % "ALE/Pong-v5" + "1,25,3", frames_per_step=4, agent="mine")
    assert rows == [["mine", "pong", "0", 100, 1]]


def test_frames_per_step_applies_to_a_noframeskip_monitor_on_its_own(read_rows):
    assert read_rows(PONG_MONITOR + "1,25,3", frames_per_step=4)[0][3] == 100


def test_monitors_of_different_algorithms_are_never_seeds(read_rows):
    files = dict.fromkeys(["ppo_1/monitor.csv", "dqn_1/monitor.csv"], PONG_MONITOR + "1,2,3")
    assert [row[0] for row in read_rows(files)] == ["ppo", "dqn"]
    with pytest.raises(UserError, match="would pool the runs of dqn, ppo"):
        read_rows(files, agent="mine")


def test_a_long_log_in_a_benchmark_directory_is_a_training_curve(read_rows):
    files = {"dqn-PongNoFrameskip-v4/0.monitor.csv": PONG_MONITOR + "1,1M,1\n3,1M,2"}
    assert read_rows(files)[-1] == ["dqn", "pong", "0", 2_000_000, 3]


def test_training_and_evaluation_scores_of_one_run_are_separate_agents(read_rows):
    files = {
        "dqn/PongNoFrameskip-v4_1/0.monitor.csv": PONG_MONITOR + "1,2,3",
        "dqn/PongNoFrameskip-v4_1/evaluations.npz": encode_npz(timesteps=[2], results=[[4, 6]]),
    }
    assert read_rows(files, frames_per_step=4) == [
        ["dqn (SB3 monitor)", "pong", "0", 2, 1],
        ["dqn (SB3 evaluations)", "pong", "0", 8, 5],
    ]


def test_tensorboard_exports_of_one_tag_are_seeds(read_rows):
    files = {"run-1-tag-eval.csv": TENSORBOARD % 1, "run-2-tag-eval.json": "[[1.5, 10, 2]]"}
    assert read_rows(files, **ONE_RUN) == [["a", "pong", "0", 40, 1], ["a", "pong", "1", 40, 2]]
    with pytest.raises(UserError, match=r"holds 'eval' and .* holds 'train'"):
        read_rows(files | {"run-1-tag-train.csv": TENSORBOARD % 3}, **ONE_RUN)


@pytest.mark.parametrize(
    ("runs", "options", "expected"),
    [
        (["x", "y"], ONE_RUN, [["a", "pong", "x"], ["a", "pong", "y"]]),
        (["x", "y"], ONE_RUN | {"agent": None}, [["x", "pong", "0"], ["y", "pong", "0"]]),
        (["lr: 1", "lr: 2"], ONE_RUN, [["lr: 1", "pong", "mean"], ["lr: 2", "pong", "mean"]]),
        (
            ["PongNoFrameskip-v4__dqn_atari__1__170", "BoxingNoFrameskip-v4__c51__2__171"],
            {"frames_per_step": 4},
            [["dqn_atari", "pong", "1"], ["c51", "boxing", "2"]],
        ),
    ],
)
def test_a_wandb_chart_has_a_curve_per_run(read_rows, runs, options, expected):
    chart = build_wandb_chart(*(f"{run} - charts/episodic_return" for run in runs))
    first, second = expected
    assert read_rows(chart, **options) == [[*first, 40, 1], [*first, 80, 7], [*second, 40, 2]]


def test_a_wandb_metric_can_be_chosen(read_rows):
    chart = build_wandb_chart("x - _step", "x - length", "x - eval")
    assert read_rows(chart, **ONE_RUN, columns={"score": ["eval"]}) == [["a", "pong", "x", 40, 3]]


def test_dqn_zoo_results_use_the_evaluation_return(read_rows):
    header = "iteration,frame,eval_episode_return,train_episode_return,normalized_return"
    one_run = f"{header}\n0,0,-21,nan,0\n1,1000000,-20,-19,0.1"
    assert read_rows(one_run, agent="a", game="pong")[-1] == ["a", "pong", "0", 1_000_000, -20]
    all_runs = f"environment_name,seed,{header}\npong,3,1,1000000,-20,-19,0.1"
    assert read_rows({"iqn.csv": all_runs}) == [["iqn", "pong", "3", 1_000_000, -20]]


@pytest.mark.parametrize(
    ("name", "content", "seed"),
    [
        ("SPR.json", '{"Pong": [5]}', "0"),
        ("SPR.json", '{"Pong": 5}', "mean"),
        ("all.json", '{"SPR": {"Pong": [5]}}', "0"),
        ("SPR.npz", encode_npz(Pong=[5.0]), "0"),
        ("all.json", '{"agent": ["SPR"], "game": ["Pong"], "score": [5]}', "mean"),
        ("all.jsonl", '{"agent": "SPR", "game": "Pong", "seed": 2, "score": 5}\n\n', "2"),
    ],
)
def test_mappings_and_records_give_the_same_row(read_rows, name, content, seed):
    assert read_rows({name: content}, frames=9) == [["SPR", "pong", seed, 9, 5]]
