import os
import shutil
import signal

import pytest
from support import make_reduced_config
from tensorboardX.proto.event_pb2 import Event

from qladder.agents.errors import StoppedError
from qladder.agents.training import loop, run
from qladder.agents.training.record import RunDirectory


@pytest.fixture(scope="session")
def make_tiny_config():
    def make_config(preset="dqn", **settings):
        defaults = {
            "frames": 800,
            "replay__start_frames": 208,
            "evaluation__every_frames": 208,
            "evaluation__episodes": 4,
        }
        return make_reduced_config(preset, **defaults | settings)

    return make_config


@pytest.fixture(scope="session")
def train_tiny(make_tiny_config):
    def train(path, config=None, **options):
        options = run.Options(**{"device": "cpu", "default_threads": 1} | options)
        return run.train(config or make_tiny_config(), path, options, "dqn", True)

    return train


@pytest.fixture(scope="session")
def train_until_sigterm(train_tiny):
    """Sends SIGTERM during the evaluation at `stop_frames`."""

    def train(path, stop_frames, config=None, **options):
        evaluate = loop.evaluate

        def evaluate_and_signal(agent, config, envs, frames):
            if frames == stop_frames:
                os.kill(os.getpid(), signal.SIGTERM)
            return evaluate(agent, config, envs, frames)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loop, "evaluate", evaluate_and_signal)
            with pytest.raises(StoppedError, match=f"saved at frame {stop_frames}"):
                train_tiny(path, config, **options)

    return train


@pytest.fixture(scope="session")
def run_templates(tmp_path_factory, train_tiny, train_until_sigterm):
    path = tmp_path_factory.mktemp("templates")
    train_tiny(path / "finished")
    train_until_sigterm(path / "stopped", 416)
    return path


@pytest.fixture
def finished_run(run_templates, tmp_path):
    return RunDirectory(shutil.copytree(run_templates / "finished", tmp_path / "finished"))


@pytest.fixture
def stopped_run(run_templates, tmp_path):
    """The same run, stopped at frame 416."""
    return RunDirectory(shutil.copytree(run_templates / "stopped", tmp_path / "stopped"))


@pytest.fixture(scope="session")
def read_events():
    def read_tensorboard_events(directory):
        events = []
        for path in sorted(directory.tensorboard.iterdir()):
            with path.open(
                "rb"
            ) as file:  # a record is its length, a checksum, an event, a checksum
                while header := file.read(12):
                    payload = file.read(int.from_bytes(header[:8], "little") + 4)
                    events.append(Event.FromString(payload[:-4]))
        return events

    return read_tensorboard_events
