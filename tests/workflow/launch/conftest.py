import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import yaml

from qladder.workflow.study import Study

ROOT = Path(__file__).parents[3]
SLURM_SCRIPT = Path(__file__).with_name("local-slurm.sh")
SLURM_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare")
TINY_STUDY = {
    "extends": "small",
    "games": ["catch"],
    "agents": ["dqn"],
    "seeds": 1,
    "frames": 4000,
    "evaluation": {"every_frames": 2000, "episodes": 4},
}
THROTTLED_AGENT_SOURCE = """
import os, time
from qladder.agents.training.protocol import build_agent

class ThrottledAgent:
    def __init__(self, config, *arguments):
        self.agent = build_agent(config.model_copy(update={"factory": None}), *arguments)
        self.step_count = 0
        self.warmup_steps = config.replay.start_frames // config.frames_per_step // config.envs

    def __getattr__(self, name):
        return getattr(self.agent, name)

    def learn(self):
        self.agent.learn()
        self.step_count += 1
        if self.step_count > self.warmup_steps + 8 and os.path.exists("throttle"):
            time.sleep(0.5)
"""


class Workspace:
    """A user's working directory, with the entry points of a clone."""

    def __init__(self, path):
        self.path, self.command_prefix, self.processes = path, [], []
        for name in ("Snakefile", "slurm", "profiles"):
            shutil.copy(ROOT / name, path / name, follow_symlinks=False)
        (path / "workflow").symlink_to(ROOT / "workflow")

    def write_study(self, **settings):
        (self.path / "mine.yaml").write_text(yaml.safe_dump(TINY_STUDY | settings))
        return Study.load([Path("mine.yaml")])

    def write_program(self, name, script):
        """Put a shell script first on PATH."""
        (self.path / "bin").mkdir(exist_ok=True)
        (self.path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.path / "bin" / name).chmod(0o755)

    def run_command(self, *command):
        result = subprocess.run(
            [*self.command_prefix, *command], capture_output=True, text=True, timeout=1500
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start_process(self, *command):
        with (self.path / "processes.log").open("a") as log:
            process = subprocess.Popen([*self.command_prefix, *command], stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def wait_until(self, condition, timeout=600):
        """Return the first true value of `condition()`. Fail if all processes exit first."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            is_running = any(process.poll() is None for process in self.processes)
            assert (is_running and time.monotonic() < deadline) or condition(), self.read_log()
            time.sleep(0.3)
        return result

    def read_log(self):
        return "".join(path.read_text() for path in self.path.glob("processes.log"))


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search_path = [tmp_path / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, search_path)))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    workspace = Workspace(tmp_path)
    yield workspace
    for process in workspace.processes:
        process.kill()
        process.wait()


@pytest.fixture
def slurm_settings():
    """Extra lines for slurm.conf. Override this by parametrizing a test."""
    return ""


@pytest.fixture
def cluster(workspace, slurm_settings):
    """The workspace, with its commands run on a private one-node SLURM."""
    search_path = f"{os.environ['PATH']}:/usr/sbin"
    if missing := [name for name in SLURM_PROGRAMS if not shutil.which(name, path=search_path)]:
        pytest.skip(f"SLURM test skipped: {missing[0]} is not installed (see docs/cluster.md)")
    if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("SLURM test skipped: it needs root, and permission to create namespaces")
    with contextlib.ExitStack() as stack:
        # tmp_path exceeds the length limit of a Unix socket's path.
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm"))
        subprocess.run([SLURM_SCRIPT, "start", directory, slurm_settings], check=True)
        stack.callback(subprocess.run, [SLURM_SCRIPT, "stop", directory], check=True)
        workspace.command_prefix = [SLURM_SCRIPT, "run", directory]
        workspace.controller_pid = int(Path(directory, "slurmctld.id").read_text().split()[0])
        yield workspace


@pytest.fixture
def throttled_agent(workspace):
    """DQN that sleeps after its warm-up while the file `throttle` exists, so its run cannot end."""
    Path("throttled.py").write_text(THROTTLED_AGENT_SOURCE)
    Path("throttle").touch()
    yield {"name": "throttled", "extends": "dqn", "factory": "throttled:ThrottledAgent"}
    (workspace.path / "throttle").unlink(missing_ok=True)
    sys.modules.pop("throttled", None)
