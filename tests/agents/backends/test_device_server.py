"""A run in the device server ends as it does alone. With a CUDA device, these tests use it."""

import multiprocessing
import os
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch
from support import make_reduced_config

from qladder.agents.backends.device_client import DeviceClient
from qladder.agents.errors import DeviceServerError, DivergedError
from qladder.agents.training import run
from qladder.agents.training.record import RunDirectory

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["qladder.agents.training.run"])
RESULT_NAMES = ("last.safetensors", "evaluations.csv", "metrics.csv")
SETTINGS = {"replay__start_frames": 320, "evaluation__every_frames": 800, "evaluation__episodes": 3}
CONFIGS = {
    "dqn": make_reduced_config("dqn", frames=3200, **SETTINGS),
    "rainbow": make_reduced_config("rainbow", "memory", frames=2400, **SETTINGS),
    "der": make_reduced_config("der", "late_reward", frames=2400, **SETTINGS),
    "agent57": make_reduced_config("agent57", "catch", frames=1600, envs=8, **SETTINGS),
    "pqn": make_reduced_config("pqn", "maze", frames=2400, **SETTINGS),
}


def make_options(**options):
    return run.Options(DEVICE, threads=1, server_directory=Path("server"), **options)


def find_servers():
    processes = psutil.process_iter(["cmdline", "cwd"])
    return [
        process
        for process in processes
        if "qladder.agents.backends.device_server" in (process.info["cmdline"] or [])
        and process.info["cwd"] == str(Path.cwd())
    ]


def start_run(name):
    arguments = CONFIGS[name], Path(name), make_options(checkpoint_seconds=0.1), name, True
    process = CONTEXT.Process(target=run.train, args=arguments)
    process.start()
    return process


def wait_for_checkpoint(name, process):
    while RunDirectory(Path(name)).read_record().get("frames", 0) < 400:
        assert process.is_alive()
        time.sleep(0.005)


def read_results(path):
    return [(path / name).read_bytes() for name in RESULT_NAMES]


@pytest.fixture(scope="module")
def expected_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("alone")
    for name, config in CONFIGS.items():
        run.train(config, directory / name, run.Options(DEVICE, threads=1), name, True)
    return {name: read_results(directory / name) for name in CONFIGS}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for server in find_servers():
        server.kill()


@pytest.mark.slow
def test_runs_join_leave_diverge_and_are_killed_without_changing_each_other(expected_results):
    processes = {name: start_run(name) for name in CONFIGS}
    wait_for_checkpoint("rainbow", processes["rainbow"])
    processes["rainbow"].kill()
    processes["rainbow"].join()
    processes["rainbow"] = start_run("rainbow")
    diverging = make_reduced_config("dqn-2013", optimiser__learning_rate=1e30, **SETTINGS)
    with pytest.raises(DivergedError):
        run.train(diverging, Path("diverging"), make_options(), "diverging", True)
    assert len(find_servers()) == 1
    for name, process in processes.items():
        process.join()
        assert process.exitcode == 0 and read_results(Path(name)) == expected_results[name], name
    assert RunDirectory(Path("rainbow")).read_record()["resumed_from_frames"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "rainbow", "agent57"])
def test_a_killed_server_loses_only_the_work_since_the_checkpoint(name, expected_results):
    process = start_run(name)
    wait_for_checkpoint(name, process)
    os.kill(process.pid, signal.SIGSTOP)
    find_servers()[0].kill()
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert process.exitcode == 1
    record = run.train(CONFIGS[name], Path(name), make_options(), name, True)
    assert record["resumed_from_frames"][0] >= 400
    assert read_results(Path(name)) == expected_results[name]


def test_a_server_that_exits_is_reported_with_its_log():
    with DeviceClient(Path("server"), "no such device") as client:
        with pytest.raises(DeviceServerError, match=r"see server/\w+\.log"):
            client.request("describe", "auto")
        assert "no such device" in client.log_path.read_text()
        assert client.log_path.with_suffix(".sock").stat().st_mode & 0o077 == 0


def test_a_run_with_a_users_code_trains_alone():
    config = make_reduced_config(
        "dqn", frames=400, **SETTINGS, target__update="custom_components:average_through_data"
    )
    assert run.train(config, Path("run"), make_options(), "mine", True)["status"] == "finished"
    assert not Path("server").exists()
