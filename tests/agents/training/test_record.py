"""Damaged runs are detected, and intact ones are never reported as damaged."""

import json
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

from qladder.agents.errors import UserError
from qladder.agents.training import checkpoint
from qladder.agents.training.record import RunDirectory
from qladder.agents.training.saved import SavedAgent

RESULT_NAMES = ["evaluations.csv", "metrics.csv", "last.safetensors", "best.safetensors"]


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-3])


def remove_last_row(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def remove_first_evaluation(path):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.startswith("208,")))


def fill_with_nan(path):
    weights = safetensors.numpy.load(path.read_bytes())
    safetensors.numpy.save_file({name: array * np.nan for name, array in weights.items()}, path)


def convert_to_legacy_format(directory):
    record = directory.read_record()
    for key in ("segments", "files", "pending_files", "algorithm_version"):
        del record[key]
    directory.write_record(record)
    directory.metrics.unlink()


@pytest.mark.parametrize("damage", [flip_bit, truncate, os.remove])
@pytest.mark.parametrize("name", RESULT_NAMES)
def test_damaged_file_of_finished_run_is_named(name, damage, finished_run, train_tiny):
    damage(finished_run.path / name)
    with pytest.raises(UserError, match=f"{name} is (damaged|missing)"):
        train_tiny(finished_run.path)
    if damage is flip_bit:
        finished_run.verify(check_contents=False)
    else:
        with pytest.raises(UserError, match=f"{name} is (damaged|missing)"):
            finished_run.verify(check_contents=False)


@pytest.mark.parametrize("damage", [flip_bit, fill_with_nan, os.remove])
@pytest.mark.parametrize("weights", ["last", "best"])
def test_damaged_weights_are_not_loaded(weights, damage, finished_run, stopped_run):
    for directory in (finished_run, stopped_run):
        damage(directory.path / f"{weights}.safetensors")
        with pytest.raises(UserError, match=f"{weights}.safetensors is (damaged|missing)"):
            SavedAgent(directory.path, weights, {})


def test_resume_repairs_result_files(stopped_run, finished_run, train_tiny):
    for name in RESULT_NAMES:
        truncate(stopped_run.path / name)
    assert train_tiny(stopped_run.path)["files"] == finished_run.read_record()["files"]
    stopped_run.verify()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("evaluations.csv", truncate),
        ("evaluations.csv", remove_last_row),
        ("evaluations.csv", remove_first_evaluation),
        ("last.safetensors", flip_bit),
        ("best.safetensors", fill_with_nan),
        ("best.safetensors", truncate),
        ("best.safetensors", os.remove),
    ],
)
def test_damage_to_legacy_run_is_detected(name, damage, finished_run):
    convert_to_legacy_format(finished_run)
    finished_run.verify()
    damage(finished_run.path / name)
    with pytest.raises(UserError, match=f"{name} is (damaged|missing)"):
        finished_run.verify()


def test_legacy_best_weights_are_compared_with_the_last(train_tiny, make_tiny_config, tmp_path):
    train_tiny(tmp_path, make_tiny_config(frames=240, evaluation__every_frames=240))
    directory = RunDirectory(tmp_path)
    convert_to_legacy_format(directory)
    directory.verify()
    flip_bit(directory.best)
    with pytest.raises(UserError, match=r"best\.safetensors is damaged"):
        directory.verify()


def test_arms_table_is_verified(train_tiny, make_tiny_config, tmp_path):
    # Each step of 16 frames crosses several evaluation periods.
    config = make_tiny_config(
        "agent57", frames=40, envs=16, replay__start_frames=20, evaluation__every_frames=7,
        evaluation__end_arms=True, evaluation__max_frames=3,
    )  # fmt: skip
    train_tiny(tmp_path, config)
    directory = RunDirectory(tmp_path)
    content = directory.read_file(directory.arms)
    for is_legacy in (False, True):
        if is_legacy:
            convert_to_legacy_format(directory)
        directory.arms.write_bytes(content)
        directory.verify()
        for damage in (remove_last_row, os.remove):
            damage(directory.arms)
            with pytest.raises(UserError, match=r"arms\.csv is (damaged|missing)"):
                directory.verify()


def test_legacy_run_resumes_without_replacing_foreign_metrics(
    stopped_run, finished_run, train_tiny
):
    convert_to_legacy_format(stopped_run)
    stopped_run.verify()
    stopped_run.metrics.write_text("user data")
    with pytest.raises(UserError, match=r"metrics\.csv was not written by this run"):
        train_tiny(stopped_run.path)
    stopped_run.metrics.unlink()
    record = train_tiny(stopped_run.path)
    assert record["files"] == finished_run.read_record()["files"]
    assert [segment["end_frames"] for segment in record["segments"]] == [416, 800]


def test_edited_config_is_damage(finished_run):
    record = finished_run.read_record()
    record["config"]["evaluation"]["epsilon"] = 0.5
    finished_run.write_record(record)
    with pytest.raises(UserError, match=r"run\.json is damaged: its config has hash"):
        finished_run.verify()


def test_missing_record_key_is_named(finished_run):
    record = finished_run.read_record()
    for key in record.keys() - {"format", "algorithm_version"}:
        finished_run.record.write_text(json.dumps({k: record[k] for k in record.keys() - {key}}))
        with pytest.raises(UserError, match=f"key '{key}' is missing"):
            finished_run.read_record()


def test_run_is_intact_after_a_kill_at_any_write(
    train_tiny, train_until_sigterm, finished_run, tmp_path, monkeypatch
):
    """A copy of the directory at each fsync is what a kill at that moment leaves."""
    path, snapshots = tmp_path / "run", []

    def copy_directory(descriptor):
        snapshots.append(shutil.copytree(path, tmp_path / f"snapshot{len(snapshots)}"))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_directory)
        train_until_sigterm(path, 416)
        train_tiny(path)
    assert len(snapshots) > 50
    config = finished_run.read_config()
    for directory in map(RunDirectory, snapshots):
        directory.check_ownership(config)
        if directory.record.exists():
            directory.verify()
    for snapshot in snapshots[::-17]:
        assert train_tiny(snapshot)["files"] == finished_run.read_record()["files"]
        assert not [*snapshot.glob("*checkpoint*"), *snapshot.glob("*.partial")]


def test_any_damaged_checkpoint_byte_is_detected_or_harmless(tmp_path):
    path = tmp_path / "checkpoint.zip"
    checkpoint.save({"array": np.arange(9000, dtype=np.uint8), "blobs": {3: b"abc"}}, path)
    content = path.read_bytes()
    variants = [content[:-10], b"", content.replace(b"(9000,)", b"(1000,)")]
    for index in [*range(200), *range(9150, len(content))]:
        variants.append(content[:index] + bytes([content[index] ^ 0x81]) + content[index + 1 :])
    for variant in variants:
        path.write_bytes(variant)
        try:
            state = checkpoint.load(path)
        except UserError as error:
            assert "checkpoint.zip is damaged" in str(error) and "\n" not in str(error)
        else:
            assert state["array"].tobytes() == np.arange(9000, dtype=np.uint8).tobytes()
            assert state["blobs"] == {3: b"abc"}
