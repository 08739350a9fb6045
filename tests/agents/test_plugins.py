"""Loading users' code, and the digest that makes an edit change the run hash."""

import sys

import pytest
from support import make_reduced_config

from qladder.agents import plugins
from qladder.agents.errors import UserError
from qladder.agents.training.contract import check_agent
from qladder.agents.training.run import Options, train
from qladder.agents.training.saved import SavedAgent

SHORT = {"frames": 800, "replay__start_frames": 400, "evaluation__episodes": 4}
SOURCE = """
from torch import nn
import lab_helpers
from .numbers import WIDTH

def build_torso(channel_count):
    return nn.Sequential(nn.Linear(channel_count, WIDTH), nn.LayerNorm(WIDTH), nn.Tanh())
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A user's package in the working directory, which imports a module on PYTHONPATH."""
    path = tmp_path / "project/mylab"
    path.mkdir(parents=True)
    (path / "networks.py").write_text(SOURCE)
    (path / "numbers.py").write_text("WIDTH = 7")
    (path / "unrelated.py").write_text("")
    (tmp_path / "lab_helpers.py").write_text("SCALE = 1")
    monkeypatch.chdir(path.parent)
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    for name in [name for name in sys.modules if name.startswith(("mylab", "lab_helpers"))]:
        del sys.modules[name]


def append_to_source(path, text):
    path.write_text(path.read_text() + text)
    plugins.clear_source_cache()


def make_config(**settings):
    torso = "mylab.networks:build_torso"
    return make_reduced_config("dqn", "memory", network__torso=torso, **SHORT | settings)


def test_the_run_hash_changes_with_imported_code_and_with_nothing_else(package, tmp_path):
    hashes = [make_config().run_hash]
    append_to_source(package / "networks.py", "\n# a comment")
    append_to_source(package / "unrelated.py", "x = 1")
    assert make_config().run_hash == hashes[0]
    for path in (package / "numbers.py", tmp_path / "lab_helpers.py"):
        append_to_source(path, " + 1")
        hashes.append(make_config().run_hash)
    assert len({*hashes, make_config(options__version=1).run_hash}) == 4


def test_installed_libraries_are_not_hashed(package, tmp_path):
    (tmp_path / "lab_helpers-1.0.dist-info").mkdir()
    run_hash = make_config().run_hash
    append_to_source(tmp_path / "lab_helpers.py", " + 1")
    assert make_config().run_hash == run_hash


def test_a_plugin_edited_while_its_job_waits_is_refused(package, tmp_path):
    config = make_config()
    append_to_source(package / "numbers.py", " + 1")
    with pytest.raises(UserError, match="changed after this run was named"):
        train(config, tmp_path / "run", Options("cpu", 1), "mine", True)


@pytest.mark.parametrize(
    ("factory", "message"),
    [("nolab:build", "Cannot find the module"), ("mylab.numbers:build", "Cannot find 'build'")],
)
def test_a_missing_plugin_fails_early(package, factory, message):
    with pytest.raises(UserError, match=message):
        make_reduced_config(factory)


def test_reading_a_run_imports_no_plugin_unless_allowed(package, tmp_path):
    train(make_config(), tmp_path / "run", Options("cpu", 1), "mine", True)
    del sys.modules["mylab.networks"]
    with pytest.raises(UserError, match="add --allow-plugins"):
        SavedAgent(tmp_path / "run", "last", {})
    assert "mylab.networks" not in sys.modules
    with SavedAgent(tmp_path / "run", "last", {}, allow_plugins=True) as saved_agent:
        assert saved_agent.agent.learner.networks.online.members[0].torso.feature_count == 7


@pytest.mark.parametrize("env", ["classic_control:CartPoleEnv", "toy_text:FrozenLakeEnv"])
def test_gymnasium_environments_train_and_resume(env):
    game = f"gymnasium.envs.{env}"
    check_agent(make_reduced_config("dqn", game, evaluation__max_frames=50, **SHORT))
