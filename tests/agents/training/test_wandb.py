"""Weights & Biases, in its offline mode and with its telemetry off."""

import csv
import json
import sys

import pytest

from qladder.agents.errors import UserError

pytestmark = pytest.mark.slow
BLOCK_BYTES, HEADER_BYTES = 32768, 7


@pytest.fixture(autouse=True)
def wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.delenv("WANDB_DIR", raising=False)
    # System metadata and statistics include probes for cloud hosts and accelerators.
    for name in ("META", "STATS", "MACHINE_INFO"):
        monkeypatch.setenv(f"WANDB_X_DISABLE_{name}", "true")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    import wandb

    yield wandb
    wandb.teardown()


def read_offline_log(path):
    """Return the run record and the history rows of a .wandb file, which is a LevelDB log."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, offset, payload, records = path.read_bytes(), HEADER_BYTES, b"", []
    while offset < len(content):
        if (remainder := -offset % BLOCK_BYTES) < HEADER_BYTES:
            offset += remainder
        size, kind = int.from_bytes(content[offset + 4 : offset + 6], "little"), content[offset + 6]
        offset += HEADER_BYTES + size
        payload += content[offset - size : offset]
        if kind in (1, 4):  # a whole record, or its last fragment
            records.append(Record.FromString(payload))
            payload = b""
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    return next(record.run for record in records if record.HasField("run")), rows


def test_resumed_run_logs_every_metric_under_one_id(
    train_tiny, train_until_sigterm, finished_run, tmp_path, capsys
):
    path = tmp_path / "run"
    train_until_sigterm(path, 416, wandb_project="tests")
    (first_path,) = path.glob("wandb/offline-run-*/*.wandb")
    first_run, first_rows = read_offline_log(first_path)
    first_path.parent.rename(tmp_path / "first")
    record = train_tiny(path, wandb_project="tests")
    assert record["files"] == finished_run.read_record()["files"]
    assert "Weights & Biases stopped" not in capsys.readouterr().err

    run, rows = read_offline_log(*path.glob("wandb/offline-run-*/*.wandb"))
    assert first_run.run_id == run.run_id == record["run"] and run.project == "tests"
    config = {item.key: json.loads(item.value_json) for item in run.config.update}
    assert config.items() >= record["config"].items()
    assert first_rows[-1]["frames"] == 416
    assert [row["frames"] for row in rows] == sorted({row["_step"] for row in rows})
    rows_by_frames = {row["frames"]: row for row in rows}
    metrics = list(csv.DictReader(finished_run.metrics.read_text().splitlines()))
    assert len(metrics) > 50
    for metric in metrics:
        assert rows_by_frames[int(metric["frames"])][metric["name"]] == float(metric["value"])
    episodes = csv.DictReader(finished_run.evaluations.read_text().splitlines())
    scores = [float(episode["score"]) for episode in episodes if episode["frames"] == "800"]
    assert rows[-1]["evaluation/score_min"] == min(scores)
    assert rows[-1]["evaluation/score_max"] == max(scores)


def test_rows_that_the_server_has_are_not_logged_again(
    wandb, train_tiny, stopped_run, finished_run, monkeypatch
):
    monkeypatch.setattr(wandb.Run, "step", 501)  # as after resuming online
    train_tiny(stopped_run.path, wandb_project="tests")
    _, rows = read_offline_log(*stopped_run.path.glob("wandb/offline-run-*/*.wandb"))
    metrics = csv.DictReader(finished_run.metrics.read_text().splitlines())
    expected = sorted({int(metric["frames"]) for metric in metrics if int(metric["frames"]) > 500})
    assert [row["frames"] for row in rows] == expected


@pytest.mark.parametrize("target", ["wandb.init", "wandb.Run.log", "wandb.Run.finish"])
def test_failure_does_not_affect_the_run(
    target, train_tiny, stopped_run, finished_run, monkeypatch, capsys
):
    def raise_error(*_, **__):
        raise ConnectionError("no\nroute")

    with monkeypatch.context() as patch:
        patch.setattr(target, raise_error)
        record = train_tiny(stopped_run.path, wandb_project="tests")
    assert record["files"] == finished_run.read_record()["files"]
    assert capsys.readouterr().err.count("stopped (ConnectionError: no route)") == 1


def test_invalid_project_is_refused_before_training(train_tiny, tmp_path):
    with pytest.raises(UserError, match="Invalid project name 'a/b'"):
        train_tiny(tmp_path / "run", wandb_project="a/b")
    assert not (tmp_path / "run").exists()


def test_missing_package_is_refused_before_training(train_tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"qladder\[wandb\]"):
        patch.setitem(sys.modules, "wandb", None)
        train_tiny(tmp_path / "run", wandb_project="tests")
    assert not (tmp_path / "run").exists()
