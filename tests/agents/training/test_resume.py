"""An interrupted run must give exactly the results of an uninterrupted one."""

import itertools
import json
import multiprocessing
import os
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same_state, make_reduced_config

from qladder.agents import presets
from qladder.agents.training import checkpoint
from qladder.agents.training.hardware import Hardware
from qladder.agents.training.loop import TrainingLoop
from qladder.agents.training.run import Options, train
from qladder.agents.training.stopwatch import Stopwatch

RESULT_NAMES = ("evaluations.csv", "metrics.csv", "last.safetensors", "best.safetensors")
# The fork server imports torch once for all training processes.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["qladder.agents.training.run"])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("preset", presets.PRESETS)
def test_all_state_survives_a_checkpoint(preset, precision, tmp_path):
    config = make_reduced_config(
        preset, "random_coin_4", frames=2000, envs=8, precision=precision, learner__batch=4,
        learner__every_steps=32, replay__start_frames=200, replay__capacity_steps=600,
        target__period_frames=200 * make_reduced_config(preset).target.has_network,
        evaluation__every_frames=700,
        evaluation__episodes=2, evaluation__max_frames=20, atari__max_frames=50,
    )  # fmt: skip
    hardware = Hardware.find("cpu", precision, 1)
    uninterrupted, resumed = (TrainingLoop(config, hardware, Stopwatch()) for _ in range(2))
    initial_weights = uninterrupted.serialize_weights()
    for _ in uninterrupted.iterate_steps():
        if uninterrupted.frames == 1000:
            checkpoint.save(uninterrupted.state_dict(), tmp_path / "checkpoint.zip")
    resumed.load_state_dict(checkpoint.load(tmp_path / "checkpoint.zip"))
    list(resumed.iterate_steps())
    assert uninterrupted.serialize_weights() != initial_weights
    assert_same_state(uninterrupted.state_dict(), resumed.state_dict())


def train_until_killed(config, path, fatal_fsync_index, workers=0):
    """Checkpoints at every 40th step. Counts fsync calls from the first checkpoint on."""
    sys.modules["qladder.agents.training.segment"].time = SimpleNamespace(
        monotonic=itertools.count().__next__, time=int
    )
    fsync_indices, fsync = itertools.count(), os.fsync

    def fsync_or_kill(descriptor):
        if (path / "checkpoint.zip").exists() and next(fsync_indices) == fatal_fsync_index:
            os.kill(os.getpid(), signal.SIGKILL)
        fsync(descriptor)

    os.fsync = fsync_or_kill
    train(config, path, Options("cpu", 1, workers, checkpoint_seconds=40), "agent", True)


def run_training_process(*arguments):
    process = CONTEXT.Process(target=exec, args=(SOURCE, {"arguments": arguments}))
    process.start()
    process.join()
    return process.exitcode


# A child process cannot import a test module by name, so it runs this file.
SOURCE = f"import runpy; runpy.run_path({__file__!r})['train_until_killed'](*arguments)"
FIXED_ARM_PRESETS = ("ngu", "ngu-burn-in", "ngu-separate")
QUICK_CASES = [("dqn", 1), ("dueling-per", 3), ("r2d2", 1), ("agent57", 3)]
ALL_CASES = [
    pytest.param(preset, envs, marks=[] if (preset, envs) in QUICK_CASES else [pytest.mark.slow])
    for preset in presets.PRESETS
    for envs in (1, 3)
    if envs == 3 or preset in ("dqn", "per", "r2d2", "agent57", "der", "pqn")
]


@pytest.mark.parametrize(("preset", "envs"), ALL_CASES)
def test_sigkill_on_real_atari(preset, envs, tmp_path):
    arms = {"arms__chooser": "uniform"} if preset in FIXED_ARM_PRESETS and envs == 1 else {}
    config = make_reduced_config(
        preset, "breakout", "smoke", envs=envs, protocol="sticky", frames=600 * envs,
        atari__max_frames=200, replay__start_frames=200 * envs, learner__batch=4,
        learner__every_steps=8 * envs, evaluation__every_frames=250 * envs,
        evaluation__max_frames=100, evaluation__episodes=1, **arms,
    )  # fmt: skip
    assert run_training_process(config, tmp_path / "uninterrupted", None) == 0
    rng = np.random.default_rng([presets.PRESETS.index(preset), envs])
    for fsync_index in rng.integers(24, size=2):
        assert (
            run_training_process(config, tmp_path / "interrupted", fsync_index) == -signal.SIGKILL
        )
    workers = 2 if (preset, envs) == QUICK_CASES[-1] else 0
    assert run_training_process(config, tmp_path / "interrupted", None, workers) == 0
    for name in RESULT_NAMES:
        assert (tmp_path / "interrupted" / name).read_bytes() == (
            tmp_path / "uninterrupted" / name
        ).read_bytes()
    assert not list((tmp_path / "interrupted").glob("*checkpoint*"))
    assert (
        json.loads((tmp_path / "interrupted/run.json").read_text())["resumed_from_frames"][-1] > 0
    )
