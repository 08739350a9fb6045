import multiprocessing
from functools import partial

import numpy as np
import pytest
import user_envs
from env_support import make_game_config, open_vector_env, record_game, record_trajectory

from qladder.agents.envs.atari import AtariEnv
from qladder.agents.envs.factory import describe_resume_limitation, get_known_scores
from qladder.agents.envs.vector import VectorEnv
from qladder.agents.errors import UserError

LOGGING_ENV = "user_envs:CloseLoggingEnv"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def run_logging_env(log, failure="", workers=0):
    options = {"env_options__log": str(log), "env_options__failure": failure}
    record_game(LOGGING_ENV, seeds=[0, 1], workers=workers, **options)


def test_workers_do_not_change_atari_trajectories():
    make = partial(AtariEnv, "breakout", "sticky", max_frames=80)
    local, remote = VectorEnv(make, [5, 6, 7]), VectorEnv(make, [5, 6, 7], workers=2)
    try:
        assert record_trajectory(remote) == record_trajectory(local)
        record_trajectory(local, 7)
        remote.load_state_dict(local.state_dict())
        assert record_trajectory(remote) == record_trajectory(local)
    finally:
        remote.close()
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_workers_do_not_change_trajectories_that_use_global_rngs():
    game = user_envs.AllGlobalRngsEnv
    assert record_game(game, workers=2) == record_game(game)


def test_every_environment_is_closed(log):
    run_logging_env(log)
    get_known_scores(LOGGING_ENV, {"log": str(log)})
    describe_resume_limitation(make_game_config(LOGGING_ENV, env_options__log=str(log)))
    assert log.read_text() == "++--" + "+-" * 4


@pytest.mark.parametrize("failure", ["constructor", "space"])
def test_environments_are_closed_when_construction_fails(log, failure):
    with pytest.raises(UserError):
        run_logging_env(log, failure)
    assert log.read_text() == "+-"


@pytest.mark.slow
def test_an_exception_in_a_worker_is_raised_with_its_traceback(log):
    with pytest.raises(RuntimeError, match=r"(?s)user_envs\.py.*KeyError: 'a bug in step'"):
        run_logging_env(log, "step", workers=1)
    assert log.read_text() == "++--"


def test_a_construction_error_in_a_worker_is_a_user_error():
    with pytest.raises(UserError, match=r"atari\.mode=3 is not valid"):
        record_game("breakout", workers=1, atari__mode=3)
    assert not multiprocessing.active_children()


def test_a_killed_worker_is_reported_in_one_line():
    with open_vector_env("catch", workers=1) as envs:
        envs.shards[0][0].process.kill()
        envs.send(np.zeros(envs.count, int))
        with pytest.raises(UserError, match=r"^Environment worker \d+ was killed by signal 9.*\.$"):
            envs.receive()
