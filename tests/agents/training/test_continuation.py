"""A run continued to a larger budget must equal a run that had that budget from the start."""

import itertools
import os
import shutil

import pytest
from support import make_reduced_config

from qladder.agents.errors import UserError
from qladder.agents.training import continuation, loop
from qladder.agents.training.record import RunDirectory

RECURRENT_SETTINGS = {"envs": 8, "learner__batch": 4, "learner__every_steps": 64}
SETTINGS = {
    "dqn": {},
    "per": {"horizon_frames": 600},
    "per-rank": {"horizon_frames": 900, "optimiser__schedule": "cosine"},
    "agent57": RECURRENT_SETTINGS | {"evaluation__end_arms": True},
    "rainbow": {"horizon_frames": 900},
    "pqn": {"envs": 8, "learner__every_steps": 64, "learner__batch": 32},
}

QUICK_CASES = [("per", 5000), ("agent57", 600)]


def read_files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.fixture
def train_stored(train_tiny, make_tiny_config, tmp_path):
    """Trains in a directory named by the run's hash, as a study does."""

    def train(preset="dqn", keep_checkpoint=True, **settings):
        config = make_tiny_config(preset, **settings)
        return train_tiny(tmp_path / config.run_hash, config, keep_checkpoint=keep_checkpoint)

    return train


@pytest.mark.parametrize(
    ("preset", "capacity_steps"),
    [
        pytest.param(*case, marks=[] if case in QUICK_CASES else [pytest.mark.slow])
        for case in itertools.product(SETTINGS, (256, 600, 5000))
        if case[0] != "pqn" or case[1] == 256
    ],
)
def test_continued_run_is_bit_identical(
    preset, capacity_steps, train_tiny, make_tiny_config, tmp_path
):
    settings = SETTINGS[preset] | {"replay__capacity_steps": capacity_steps}
    # A multiple of the evaluation period, two budgets that end in one step, and the full budget.
    for frames in (416, 497, 499, 700):
        config = make_tiny_config(preset, frames=frames, **settings)
        record = train_tiny(tmp_path / "continued", config, keep_checkpoint=True)
    expected = train_tiny(tmp_path / "direct", config)
    for key in ("run", "config", "status", "frames", "score", "files"):
        assert record[key] == expected[key], key
    assert len(record["continued_from"]) == 3 and min(record["resumed_from_frames"]) >= 400
    RunDirectory(tmp_path / "continued").verify()


@pytest.mark.slow
def test_continued_atari_run_is_bit_identical(train_tiny, tmp_path):
    def train(name, frames):
        config = make_reduced_config(
            "dqn", "breakout", "smoke", frames=frames, protocol="sticky", learner__batch=4,
            replay__start_frames=800, evaluation__every_frames=700, evaluation__max_frames=100,
        )  # fmt: skip
        return train_tiny(tmp_path / name, config, keep_checkpoint=True)

    train("run", 1001)
    record = train("run", 1600)
    assert record["resumed_from_frames"] == [1000]
    assert record["files"] == train("direct", 1600)["files"]


def test_final_evaluation_of_the_smaller_budget_is_discarded(
    train_tiny, make_tiny_config, tmp_path, monkeypatch, read_events
):
    def evaluate(agent, config, envs, frames):
        return [{"frames": frames, "role": "score", "score": 100 * (frames == 500)}]

    monkeypatch.setattr(loop, "evaluate", evaluate)
    train_tiny(tmp_path / "run", make_tiny_config(frames=500), keep_checkpoint=True)
    assert train_tiny(tmp_path / "run")["files"] == train_tiny(tmp_path / "direct")["files"]
    events = read_events(RunDirectory(tmp_path / "run"))
    *_, purge_step = (event.step for event in events if event.HasField("session_log"))
    assert purge_step == 497


def test_checkpoint_is_kept_until_a_run_finishes_without_the_option(
    train_tiny, train_until_sigterm, make_tiny_config, finished_run, tmp_path
):
    directory, short_config = RunDirectory(tmp_path / "run"), make_tiny_config(frames=500)
    train_until_sigterm(directory.path, 208, short_config, keep_checkpoint=True)
    for _ in range(2):
        train_tiny(directory.path, short_config)
        assert directory.has_kept_checkpoint
    assert train_tiny(directory.path)["files"] == finished_run.read_record()["files"]
    assert not directory.checkpoint.exists()


def test_unfinished_run_continues(
    train_tiny, train_until_sigterm, make_tiny_config, finished_run, tmp_path
):
    train_until_sigterm(tmp_path / "run", 416, make_tiny_config(frames=500), keep_checkpoint=True)
    record = train_tiny(tmp_path / "run")
    assert record["resumed_from_frames"] == [416]
    assert record["files"] == finished_run.read_record()["files"]


def test_stored_run_continues_the_largest_smaller_budget(
    train_stored, finished_run, tmp_path, read_events
):
    records = {frames: train_stored(frames=frames) for frames in (900, 480, 320)}
    train_stored(frames=640, seed=1)
    train_stored(frames=640, keep_checkpoint=False)
    files = read_files(tmp_path)
    record = train_stored(frames=800)
    assert record["continued_from"] == [{"run": records[480]["run"], "frames": 480}]
    assert record["files"] == finished_run.read_record()["files"]
    spans = [(segment["start_frames"], segment["end_frames"]) for segment in record["segments"]]
    assert spans == [(0, 464), (464, 800)]
    assert files.items() <= read_files(tmp_path).items()
    events = read_events(RunDirectory(tmp_path / record["run"]))
    tagged_steps = [(value.tag, event.step) for event in events for value in event.summary.value]
    assert [step for tag, step in tagged_steps if tag == "evaluation/score"] == [208, 416, 624, 800]


def test_index_entry_of_a_removed_run_is_ignored(train_stored, tmp_path):
    shutil.rmtree(tmp_path / train_stored(frames=320)["run"])
    assert train_stored(frames=400)["resumed_from_frames"] == []


def test_stored_run_is_not_replaced(train_stored, train_tiny, tmp_path):
    path = tmp_path / train_stored(frames=320)["run"]
    files = read_files(tmp_path)
    with pytest.raises(UserError, match="Omit --out"):
        train_tiny(path)
    assert read_files(tmp_path) == files


@pytest.mark.parametrize(
    ("preset", "settings", "key"),
    [
        ("per", {}, "replay.beta_final"),
        ("dqn", {"optimiser__schedule": "linear"}, "optimiser.schedule"),
    ],
)
def test_schedule_needs_a_fixed_horizon(
    preset, settings, key, train_tiny, make_tiny_config, tmp_path
):
    def train(name, **changes):
        config = make_tiny_config(preset, **settings, **changes)
        return train_tiny(tmp_path / name, config, keep_checkpoint=True)

    train("run", frames=320)
    files = read_files(tmp_path)
    with pytest.raises(UserError, match=f"{key} would change .* Set horizon_frames=320 "):
        train("run", frames=480)
    assert read_files(tmp_path) == files
    records = [train(name, frames=480, horizon_frames=320) for name in ("run", "direct")]
    assert records[0]["files"] == records[1]["files"]


def test_stored_run_with_another_horizon_is_not_continued(train_stored, make_tiny_config, tmp_path):
    path = tmp_path / train_stored("per", frames=320)["run"]
    files = read_files(tmp_path)
    with pytest.raises(UserError, match="Set horizon_frames=320 "):
        train_stored("per", frames=480)
    assert read_files(tmp_path) == files

    def find_predecessor(is_required, **settings):
        config = make_tiny_config("per", frames=480, **settings)
        return continuation.find_predecessor(config, tmp_path / config.run_hash, is_required)

    assert find_predecessor(False) is None
    assert find_predecessor(True, horizon_frames=480) is None
    assert find_predecessor(True, horizon_frames=320).path == path


def test_refusal_changes_nothing(train_tiny, make_tiny_config, finished_run, tmp_path):
    directory = RunDirectory(tmp_path / "run")
    train_tiny(directory.path, make_tiny_config(frames=320), keep_checkpoint=True)
    directory.checkpoint.write_bytes(directory.checkpoint.read_bytes()[:1000])
    files = read_files(tmp_path)
    for path, settings, message in [
        (finished_run.path, {"frames": 900}, "no kept checkpoint"),
        (directory.path, {"frames": 300}, r"another run \(frames 320, not 300\)"),
        (directory.path, {"seed": 1}, "another run .*seed 0, not 1"),
        (directory.path, {}, "checkpoint.zip is damaged"),
    ]:
        with pytest.raises(UserError, match=message):
            train_tiny(path, make_tiny_config(**settings), keep_checkpoint=True)
    assert read_files(tmp_path) == files


@pytest.mark.slow
@pytest.mark.parametrize("is_stored", [False, True])
def test_interruption_at_every_write_loses_nothing(
    is_stored, train_tiny, make_tiny_config, tmp_path, monkeypatch
):
    configs = [make_tiny_config(frames=frames) for frames in (250, 300)]
    expected = train_tiny(tmp_path / "direct", configs[1])["files"]

    def train(root, config):
        path = root / (config.run_hash if is_stored else "run")
        return train_tiny(path, config, keep_checkpoint=True)

    def interrupt_at(fatal_index):
        indices = itertools.count()

        def fsync(descriptor):
            if next(indices) == fatal_index:
                raise SystemExit  # no handler writes a file

        monkeypatch.setattr(os, "fsync", fsync)

    train(tmp_path / "template", configs[0])
    for fatal_index in itertools.count():
        root = shutil.copytree(tmp_path / "template", tmp_path / str(fatal_index))
        interrupt_at(fatal_index)
        try:
            train(root, configs[1])
            break
        except SystemExit:
            for path in root.glob("*/run.json"):
                RunDirectory(path.parent).verify()
        record = train(root, configs[1])
        assert record["files"] == expected and min(record["resumed_from_frames"]) == 240
    assert fatal_index > 20
