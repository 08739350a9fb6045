import csv
import errno
import hashlib
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import make_reduced_config

from qladder.agents import locks
from qladder.agents.errors import DivergedError, UserError
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.record import RunDirectory
from qladder.agents.training.saved import SavedAgent


def read_files(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


def test_finished_run_has_its_files_and_is_not_trained_again(train_tiny, tmp_path):
    start_time = time.perf_counter()
    record = train_tiny(tmp_path, checkpoint_seconds=0.05)
    assert sum(record["seconds"].values()) <= time.perf_counter() - start_time + 0.01
    assert all(record["seconds"].values())
    assert (record["status"], record["frames"]) == ("finished", 800)
    assert record["resumed_from_frames"] == []
    files = read_files(tmp_path)
    result_names = {"evaluations.csv", "metrics.csv", "last.safetensors", "best.safetensors"}
    assert files.keys() == {".lock", "run.json", *result_names}
    assert record["files"].keys() == result_names
    assert hashlib.sha256(files["last.safetensors"]).hexdigest() == record["weights_sha256"]
    assert len(list(csv.DictReader(files["evaluations.csv"].decode().splitlines()))) == 4 * 4
    assert train_tiny(tmp_path) == record and read_files(tmp_path) == files


def test_seed_determines_the_weights(train_tiny, make_tiny_config, finished_run, tmp_path):
    expected = finished_run.read_record()["weights_sha256"]
    with ThreadPoolExecutor() as executor:  # where signal handlers cannot be installed
        assert executor.submit(train_tiny, tmp_path / "0").result()["weights_sha256"] == expected
    assert train_tiny(tmp_path / "1", make_tiny_config(seed=1))["weights_sha256"] != expected


def test_best_weights_are_those_of_the_best_evaluation(train_tiny, tmp_path, monkeypatch):
    scores, weights = iter([1, 5, 5, 2]), []

    def evaluate(agent, *_):
        weights.append({name: weight.clone() for name, weight in agent.weights().items()})
        return [{"role": "score", "score": next(scores)}]

    monkeypatch.setattr("qladder.agents.training.loop.evaluate", evaluate)
    train_tiny(tmp_path)
    for name, index in (("best", 1), ("last", 3)):
        loaded_weights = SavedAgent(tmp_path, name, {}).agent.weights()
        torch.testing.assert_close(loaded_weights, weights[index], atol=0, rtol=0)


def test_run_resumes_after_sigterm(train_tiny, stopped_run, finished_run, read_events):
    record = stopped_run.read_record()
    assert (record["status"], record["frames"]) == ("running", 416)
    record = train_tiny(stopped_run.path)
    assert record["resumed_from_frames"] == [416]
    assert record["files"] == finished_run.read_record()["files"]

    events = read_events(stopped_run)
    tagged_steps = [(value.tag, event.step) for event in events for value in event.summary.value]
    assert [step for tag, step in tagged_steps if tag == "evaluation/score"] == [208, 416, 624, 800]
    assert [event.step for event in events if event.HasField("session_log")] == [1, 417]


def test_resume_defaults_to_the_recorded_thread_count(train_tiny, train_until_sigterm, stopped_run):
    train_until_sigterm(stopped_run.path, 624, default_threads=2)
    record = train_tiny(stopped_run.path, threads=2)
    torch.set_num_threads(1)
    assert [
        (segment["start_frames"], segment["end_frames"], segment["hardware"]["threads"])
        for segment in record["segments"]
    ] == [(0, 416, 1), (416, 624, 1), (624, 800, 2)]
    assert all(segment["versions"] == record["versions"] for segment in record["segments"])


@pytest.mark.parametrize(
    ("supports_bfloat16", "expected"),
    [((False, True), ["float32", "float32"]), ((True, False), ["bfloat16", "float32"])],
)
def test_resume_defaults_to_the_recorded_precision(
    supports_bfloat16, expected, train_tiny, train_until_sigterm, make_tiny_config, tmp_path,
    monkeypatch, capsys,
):  # fmt: skip
    config, target = make_tiny_config(precision="auto"), "qladder.agents.training.hardware"
    monkeypatch.setattr(f"{target}.has_bfloat16", lambda device: supports_bfloat16[0])
    train_until_sigterm(tmp_path, 416, config)
    monkeypatch.setattr(f"{target}.has_bfloat16", lambda device: supports_bfloat16[1])
    segments = train_tiny(tmp_path, config)["segments"]
    assert [segment["hardware"]["precision"] for segment in segments] == expected
    assert ("precision bfloat16 -> float32" in capsys.readouterr().err) == supports_bfloat16[0]


def test_metrics_are_written_on_divergence(train_tiny, tmp_path, monkeypatch, read_events):
    def iterate_steps(loop):
        loop.frames = 16
        loop.metrics += [(16, "loss", 0.25), (16, "training_score", 3)]
        yield False
        loop.metrics.append((32, "q_value", 1e19))
        raise DivergedError("a Q-value")

    monkeypatch.setattr(TrainingLoop, "iterate_steps", iterate_steps)
    with pytest.raises(DivergedError, match=r"a Q-value .*metrics\.csv") as raised:
        train_tiny(tmp_path)
    assert "checkpoint of" not in str(raised.value)
    directory = RunDirectory(tmp_path)
    expected = b"frames,name,value\n16,loss,0.25\n16,training_score,3.0\n32,q_value,1e+19\n"
    assert directory.read_file(directory.metrics) == expected
    tags = [value.tag for event in read_events(directory) for value in event.summary.value]
    assert tags == ["training/loss", "training/score", "training/q_value"]
    with pytest.raises(DivergedError, match="checkpoint of frame 16 is kept"):
        train_tiny(tmp_path, checkpoint_seconds=0)


@pytest.mark.parametrize("preset", ["dqn-2013", "agent57"])
def test_divergence_stops_the_run(preset, train_tiny, make_tiny_config, tmp_path):
    with pytest.raises(DivergedError, match="NaN"):
        train_tiny(tmp_path, make_tiny_config(preset, frames=1600, optimiser__learning_rate=1e30))
    assert not RunDirectory(tmp_path).is_finished


def test_different_config_is_refused(train_tiny, make_tiny_config, stopped_run):
    files = read_files(stopped_run.path)
    with pytest.raises(UserError, match=r"holds another run \(seed 0, not 3\)"):
        train_tiny(stopped_run.path, make_tiny_config(seed=3))
    assert read_files(stopped_run.path) == files


def test_second_trainer_is_refused(train_tiny, stopped_run):
    with (stopped_run.path / ".lock").open("wb") as file:  # as version 0.1.0 locks it
        assert locks.try_lock(file) and locks.is_training(stopped_run.path)
        with pytest.raises(UserError, match="Another process is training"):
            train_tiny(stopped_run.path)


@pytest.mark.parametrize(
    "name", ["evaluations.csv", "metrics.csv", "progress.json", "tensorboard", "checkpoint.zip"]
)
def test_new_run_does_not_replace_foreign_files(name, train_tiny, tmp_path):
    (tmp_path / name).write_text("user data")
    with pytest.raises(UserError, match=f"holds {name} but no run.json"):
        train_tiny(tmp_path)
    assert read_files(tmp_path) == {name: b"user data"}


@pytest.mark.parametrize("name", ["arms.csv", "progress.json"])
def test_resumed_run_does_not_replace_foreign_files(name, train_tiny, stopped_run):
    (stopped_run.path / name).write_text("{}")
    with pytest.raises(UserError, match=f"{name} was not written by this run"):
        train_tiny(stopped_run.path)
    assert (stopped_run.path / name).read_text() == "{}"


def test_finished_run_deletes_only_its_own_files(train_tiny, finished_run, stopped_run):
    for path in (finished_run.progress, finished_run.checkpoint):
        path.write_text("{}")
    train_tiny(finished_run.path)
    assert finished_run.progress.read_text() == finished_run.checkpoint.read_text() == "{}"
    shutil.copy(stopped_run.checkpoint, finished_run.checkpoint)
    train_tiny(finished_run.path)
    assert not finished_run.checkpoint.exists()


def test_full_disk_keeps_the_last_checkpoint(train_tiny, stopped_run, monkeypatch):
    def write_array(stream, *_, **__):
        stream.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    files = read_files(stopped_run.path)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left on device"):
        patch.setattr("numpy.lib.format.write_array", write_array)
        train_tiny(stopped_run.path, checkpoint_seconds=0)
    assert read_files(stopped_run.path).keys() == files.keys()
    assert stopped_run.checkpoint.read_bytes() == files["checkpoint.zip"]
    assert train_tiny(stopped_run.path)["status"] == "finished"


def test_checkpoint_of_another_run_is_refused(
    train_tiny, train_until_sigterm, make_tiny_config, stopped_run, tmp_path
):
    train_until_sigterm(tmp_path / "other", 208, make_tiny_config(seed=1))
    shutil.copy(tmp_path / "other/checkpoint.zip", stopped_run.checkpoint)
    with pytest.raises(UserError, match="not a checkpoint of this run"):
        train_tiny(stopped_run.path)


@pytest.mark.parametrize("device", ["cuda:99", "tpu"])
def test_missing_device_fails_before_any_write(device, train_tiny, tmp_path):
    with pytest.raises(UserError, match=f"no device '{device}'"):
        train_tiny(tmp_path / "run", device=device)
    assert not (tmp_path / "run").exists()


def test_run_without_updates_is_refused(train_tiny, make_tiny_config, tmp_path):
    config = make_tiny_config().model_copy(update={"frames": 208})
    with pytest.raises(UserError, match=r"replay\.start_frames"):
        train_tiny(tmp_path / "run", config)
    assert not (tmp_path / "run").exists()


def test_resume_limitation_is_printed(train_tiny, tmp_path, monkeypatch, capsys):
    target = "qladder.agents.training.run.describe_resume_limitation"
    monkeypatch.setattr(target, lambda config: f"{config.game} cannot resume")
    train_tiny(tmp_path)
    assert capsys.readouterr().err.startswith("qladder: catch cannot resume\n")


def test_atari_run_records_its_emulator(train_tiny, tmp_path):
    config = make_reduced_config(
        "dqn", "pong", "smoke", frames=40, replay__start_frames=20, evaluation__max_frames=40
    )
    versions = train_tiny(tmp_path, config)["versions"]
    assert versions["ale-py"].startswith("0.12.") and len(versions["rom_sha256"]) == 64
